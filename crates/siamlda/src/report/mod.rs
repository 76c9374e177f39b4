//! Figures as SVG, and the report: one HTML file that needs no network.

mod bars;
mod colour;
mod compose;
mod curves;
mod heat_map;
mod input;
mod matrices;
mod page;
mod plot;
mod projection;
mod selection;
mod svg;
#[cfg(test)]
mod tests;

pub(crate) use compose::{Context, Examined, training_sample};
pub(crate) use heat_map::heat_map_svg;
pub(crate) use input::{HistoryRow, Mistake, Picture, Point, Report};
pub(crate) use matrices::kl_figure;
pub(crate) use projection::{projection_figure, projection_svg};
pub(crate) use selection::sample_rows;
