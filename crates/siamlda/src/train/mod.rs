//! Training: the data of a job, the loop, optimisers and checkpoints.

mod bench;
mod checkpoint;
mod cross_fit;
mod epochs;
mod job;
mod memory;
mod muon;
mod optimizer;
mod splits;
#[cfg(test)]
mod tests;
mod trainer;

pub use bench::{Benchmark, LayerTime, benchmark};
pub use epochs::Epoch;
pub(crate) use epochs::{Checkpoints, duration_in_words};
pub(crate) use job::{Job, Outcome};
pub(crate) use splits::Splits;
pub(crate) use trainer::{Progress, Trainer};
