//! Scores for classification, retrieval and verification, from plain arrays.

mod classification;
mod display;
mod metrics;
mod pairs;
mod retrieval;
#[cfg(test)]
mod tests;

pub use classification::ReliabilityBin;
pub use metrics::Metrics;
pub(crate) use metrics::{Scored, evaluate};
pub use pairs::{OperatingPoint, PairMetrics};
pub(crate) use pairs::{auroc, pair_metrics};
pub(crate) use retrieval::retrieval;
