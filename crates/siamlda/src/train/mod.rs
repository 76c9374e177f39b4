//! Training: the data of a job, the loop, optimisers and checkpoints.

pub(crate) mod batch;
mod bench;
mod checkpoint;
mod cross_fit;
mod epochs;
mod fit;
mod job;
mod memory;
mod muon;
mod optimizer;
pub(crate) mod settings;
mod splits;
#[cfg(test)]
mod tests;
mod trainer;

pub use bench::{Benchmark, LayerTime, benchmark};
pub use epochs::Epoch;
pub(crate) use epochs::{Checkpoints, duration_in_words};
pub(crate) use job::{Job, Outcome};
pub use settings::{Augment, Dropout, LossKind, OptimizerKind, Preset, Settings};
pub(crate) use splits::Splits;
pub(crate) use trainer::{Progress, Trainer};
