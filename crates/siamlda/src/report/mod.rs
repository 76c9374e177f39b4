//! Figures as SVG, and the report: one HTML file that needs no network.
//!
//! `compose` leads. It enters the images in a `catalogue`, draws up the `lists`, and finds their
//! `neighbours` and `pictures`. `page` then fills in the template, and the scripts in `web` show
//! the images, draw the figures and keep the user's decisions about labels. The figures that are
//! drawn here, with `svg`, are those that a run or a sweep saves as files.

mod catalogue;
mod colour;
mod compose;
mod heat_map;
mod input;
mod kl_figure;
mod lists;
mod map;
mod neighbours;
mod page;
mod pictures;
mod plot;
mod projection;
mod scores;
mod search;
mod selection;
mod summary;
mod suspects;
mod svg;
#[cfg(test)]
mod tests;
mod thresholds;

pub(crate) use compose::{compose, compose_beside, compose_for};
pub(crate) use heat_map::heat_map_svg;
pub(crate) use input::{
    BranchRecord, Context, Effort, Examined, Findings, HistoryRow, Oddest, Subject,
};
pub(crate) use kl_figure::kl_figure;
pub(crate) use projection::projection_figure;
pub(crate) use selection::{sure_errors, training_sample};
