//! Training: the settings, the data of a job, the loop, and the fit after it.

mod batch;
mod bench;
mod budget;
mod checkpoint;
mod cross_fit;
mod fit;
mod held_out;
mod history;
mod job;
mod join;
mod memory;
mod origin;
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
pub(crate) use budget::Pace;
pub(crate) use checkpoint::Checkpoints;
pub use history::Epoch;
pub(crate) use history::{Progress, duration_in_words};
pub(crate) use job::{Job, Outcome};
pub(crate) use join::{Candidate, Joined, join};
pub(crate) use screening::Screened;
pub use settings::{Augment, Dropout, LossKind, Preset, SettingFlag, Settings, TimeBudget};
pub(crate) use splits::{Folds, Splits};
pub(crate) use start::initial_state;
pub(crate) use trainer::{Learned, Trainer, loss_of_step};
pub(crate) use trial::Trial;
