//! Training: from the user's settings to a plan, and from each of its candidates to a branch.
//!
//! [`Settings`] and a [`DataProfile`] give a [`Plan`]. Each candidate of it becomes a [`Job`], which
//! the [`Trainer`] learns. [`conclude`] joins the results, and calibrates and scores the model.

mod batch;
mod bench;
mod budget;
mod checkpoint;
mod conclude;
mod cross_fit;
mod fit;
mod folds;
mod good_parts;
mod handedness;
mod held_out;
mod history;
mod job;
mod join;
mod memory;
mod new_classes;
mod patches;
mod plan;
mod quiet;
mod recipe;
mod refit;
mod screening;
pub(crate) mod settings;
mod splits;
mod start;
#[cfg(test)]
mod tests;
mod trainer;
mod trial;

pub(crate) use batch::Batches;
pub use bench::{Benchmark, LayerTime, benchmark};
pub(crate) use checkpoint::Checkpoint;
pub(crate) use conclude::{Outcome, conclude};
pub(crate) use folds::{Fold, Folds};
pub(crate) use good_parts::GoodParts;
pub use history::Epoch;
pub(crate) use history::{Progress, duration_in_words};
pub(crate) use job::{Job, TrainedBranch};
pub(crate) use plan::{DataProfile, Plan};
pub(crate) use quiet::{without_notes, without_repeats};
pub(crate) use recipe::Recipe;
pub(crate) use screening::Screened;
pub use settings::{Augment, Dropout, LossKind, Preset, SettingFlag, Settings, TimeBudget};
pub(crate) use settings::{NONE, is_a_record, read_table};
pub(crate) use splits::Splits;
pub(crate) use start::initial_state;
pub(crate) use trainer::{Learned, Trainer, loss_of_step};
