//! A softmax layer beside the descriptor, during training only.
//!
//! Both are linear in the same features, so the network simply has more outputs: the descriptor,
//! and then the logits. The KL loss alone is less accurate than softmax in long runs, on photographs
//! and on many small classes, and the layer closes that gap.

use siamlda_linalg::Matrix;

use super::{Loss, LossValue, softmax};
use crate::Result;

/// Beyond this many classes, several share a logit, so that the layer stays cheap. The descriptor's
/// own loss still tells them apart.
const MOST_LOGITS: usize = 1000;
const LABEL_SMOOTHING: f64 = 0.5;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Auxiliary {
    /// Against 1 for the descriptor's loss.
    weight: f64,
    pub logits: usize,
}

impl Auxiliary {
    pub(crate) fn new(weight: f64, classes: usize) -> Self {
        Self {
            weight,
            logits: classes.min(MOST_LOGITS),
        }
    }

    /// The weighted mean of the descriptors' `loss` and the logits' cross-entropy.
    pub(crate) fn evaluate(
        &self,
        loss: &Loss,
        outputs: &Matrix,
        labels: &[usize],
    ) -> Result<LossValue> {
        let rows = outputs.rows();
        let dim = outputs.cols() - self.logits;
        let descriptors = Matrix::from_fn(rows, dim, |row, axis| outputs[(row, axis)]);
        let logits = Matrix::from_fn(rows, self.logits, |row, at| outputs[(row, dim + at)]);
        let targets: Vec<usize> = labels.iter().map(|label| label % self.logits).collect();
        let own = loss.evaluate(descriptors, labels)?;
        let cross_entropy = softmax::loss(&logits, &targets, LABEL_SMOOTHING);

        let own_share = 1.0 / (1.0 + self.weight);
        let softmax_share = 1.0 - own_share;
        let gradient = Matrix::from_fn(rows, outputs.cols(), |row, column| {
            match column.checked_sub(dim) {
                None => own_share * own.gradient[row * dim + column],
                Some(at) => softmax_share * cross_entropy.gradient[row * self.logits + at],
            }
        });
        let value = own_share * own.value + softmax_share * cross_entropy.value;
        Ok(LossValue::new(value, gradient))
    }
}
