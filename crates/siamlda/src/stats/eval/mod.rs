//! Scores for classification, retrieval and verification, from plain arrays.

mod classification;
mod display;
mod metrics;
mod pairs;
mod retrieval;
#[cfg(test)]
mod tests;
mod unknowns;

pub use classification::ReliabilityBin;
pub use metrics::Metrics;
pub(crate) use metrics::{Scored, evaluate};
pub use pairs::{OperatingPoint, PairMetrics};
pub use unknowns::UnknownMetrics;
