//! Cross-entropy with label smoothing.

use siamlda_linalg::Matrix;

use super::LossValue;

/// The mean over the rows of `logits`, which is images × classes. The share `smoothing` of each
/// target is spread evenly over all classes.
pub(super) fn loss(logits: &Matrix, labels: &[usize], smoothing: f64) -> LossValue {
    let rows = logits.rows();
    let classes = logits.cols();
    let mut total = 0.0;
    let mut gradient = Matrix::zeros(rows, classes);
    for (row, &label) in labels.iter().enumerate() {
        let normaliser = log_sum_exp(logits.row(row).iter().copied());
        for (class, logit) in logits.row(row).iter().enumerate() {
            let label_share = if class == label { 1.0 - smoothing } else { 0.0 };
            let target = smoothing / classes as f64 + label_share;
            let log_probability = logit - normaliser;
            total -= target * log_probability;
            gradient[(row, class)] = (log_probability.exp() - target) / rows as f64;
        }
    }
    LossValue::new(total / rows as f64, gradient)
}

/// `log Σ exp(value)`, with the largest value taken out so that nothing overflows.
pub(crate) fn log_sum_exp(values: impl Iterator<Item = f64> + Clone) -> f64 {
    let largest = values.clone().fold(f64::NEG_INFINITY, f64::max);
    let sum: f64 = values.map(|value| (value - largest).exp()).sum();
    largest + sum.ln()
}
