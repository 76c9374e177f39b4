//! Probabilities and thresholds, fitted on held-out images and stored in the model file.

mod escape;
mod posterior;
mod scale;
mod threshold;
mod verifier;

use crate::base::lists::grouped;
pub(crate) use escape::EscapeThreshold;
pub(crate) use posterior::Posterior;
pub(crate) use threshold::{Threshold, without_rare_classes};
pub(crate) use verifier::{Verifier, distance, sigmoid};

/// The rows of each class that has any, in the order of the labels.
fn rows_by_class(labels: &[usize]) -> Vec<Vec<usize>> {
    Vec::from_iter(grouped(labels.iter().zip(0..)).into_values())
}
