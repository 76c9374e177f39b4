//! Scores for classification, inspection, retrieval and verification, from plain arrays.

mod classification;
mod display;
mod enrolment;
mod inspection;
mod interval;
mod metrics;
mod pairs;
mod retrieval;
mod separation;
#[cfg(test)]
mod tests;
mod unknowns;
mod verdicts;

pub use classification::{Confusion, ReliabilityBin};
pub use enrolment::EnrolmentMetrics;
pub(crate) use inspection::Inspected;
pub use inspection::{InspectionMetrics, TradeOff};
pub(crate) use interval::Share;
pub(crate) use metrics::MOST_MATRIX_CLASSES;
pub use metrics::Metrics;
pub use pairs::{OperatingPoint, PairMetrics};
pub(crate) use retrieval::{MOST_QUERIES, Retrieval};
pub use separation::NearClass;
pub(crate) use separation::{Separation, nearest_classes};
pub use unknowns::UnknownMetrics;
pub(crate) use verdicts::{Classifier, Verdict, likeliest};

use super::descriptors::Labelled;
