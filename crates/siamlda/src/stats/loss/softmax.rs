//! Cross-entropy with label smoothing.

use siamlda_linalg::Matrix;

use super::LossValue;

pub(super) fn loss(logits: &Matrix, labels: &[usize], smoothing: f64) -> LossValue {
    let (rows, classes) = (logits.rows(), logits.cols());
    let (mut total, mut gradient) = (0.0, Matrix::zeros(rows, classes));
    for (row, &label) in labels.iter().enumerate() {
        let normaliser = log_sum_exp(logits.row(row).iter().copied());
        for (class, logit) in logits.row(row).iter().enumerate() {
            let target =
                smoothing / classes as f64 + if class == label { 1.0 - smoothing } else { 0.0 };
            total -= target * (logit - normaliser);
            gradient[(row, class)] = ((logit - normaliser).exp() - target) / rows as f64;
        }
    }
    LossValue::new(total / rows as f64, gradient)
}

pub(super) fn log_sum_exp(values: impl Iterator<Item = f64> + Clone) -> f64 {
    let peak = values.clone().fold(f64::NEG_INFINITY, f64::max);
    peak + values.map(|value| (value - peak).exp()).sum::<f64>().ln()
}
