//! The supervised contrastive loss (Khosla et al. 2020), with the mean over positives outside the
//! logarithm. An anchor's positives are the other images of its class.

use siamlda_linalg::Matrix;

use super::LossValue;
use super::softmax::log_sum_exp;
use super::sphere::on_cosines;

pub(super) fn loss(descriptors: Matrix, labels: &[usize], temperature: f64) -> LossValue {
    let others = |anchor: usize| (0..labels.len()).filter(move |&row| row != anchor);
    // Each row that has positives, and their number.
    let mut anchors = Vec::new();
    for (anchor, &label) in labels.iter().enumerate() {
        let positives = others(anchor).filter(|&row| labels[row] == label).count();
        if positives > 0 {
            anchors.push((anchor, positives));
        }
    }
    let anchor_weight = 1.0 / anchors.len() as f64;

    on_cosines(descriptors, |cosines, cosine_gradient| {
        let mut total = 0.0;
        for &(anchor, positives) in &anchors {
            // A cross-entropy over the other rows, whose target is spread over the positives.
            let logit = |row: usize| cosines[(anchor, row)] / temperature;
            let normaliser = log_sum_exp(others(anchor).map(logit));
            for row in others(anchor) {
                let target = f64::from(labels[row] == labels[anchor]) / positives as f64;
                let log_probability = logit(row) - normaliser;
                total -= anchor_weight * target * log_probability;
                cosine_gradient[(anchor, row)] =
                    anchor_weight * (log_probability.exp() - target) / temperature;
            }
        }
        total
    })
}
