//! Probabilities and thresholds, fitted on held-out images and stored in the model file.

mod escape;
mod posterior;
mod scale;
mod threshold;
mod verifier;

pub(crate) use escape::EscapeThreshold;
pub(crate) use posterior::Posterior;
pub(crate) use threshold::{Threshold, without_rare_classes};
pub(crate) use verifier::{Verifier, distance};

/// The rows of each class that has any, in the order of the labels.
fn rows_by_class(labels: &[usize]) -> Vec<Vec<usize>> {
    let mut rows: Vec<usize> = (0..labels.len()).collect();
    rows.sort_by_key(|&row| labels[row]);
    rows.chunk_by(|&a, &b| labels[a] == labels[b])
        .map(<[usize]>::to_vec)
        .collect()
}
