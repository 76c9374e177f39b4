//! The supervised contrastive loss (Khosla et al. 2020), with the mean over positives outside the logarithm.

use siamlda_linalg::Matrix;

use super::LossValue;
use super::softmax::log_sum_exp;
use super::sphere::on_cosines;

pub(super) fn loss(descriptors: Matrix, labels: &[usize], temperature: f64) -> LossValue {
    let others = |anchor: usize| (0..labels.len()).filter(move |&row| row != anchor);
    let positives = |anchor: usize| {
        others(anchor)
            .filter(|&row| labels[row] == labels[anchor])
            .count()
    };
    let anchors: Vec<(usize, usize)> = (0..labels.len())
        .map(|anchor| (anchor, positives(anchor)))
        .filter(|&(_, count)| count > 0)
        .collect();
    on_cosines(descriptors, |cosines, slopes| {
        let (mut total, share) = (0.0, 1.0 / anchors.len() as f64);
        for &(anchor, positives) in &anchors {
            let logit = |row: usize| cosines[(anchor, row)] / temperature;
            let normaliser = log_sum_exp(others(anchor).map(logit));
            for row in others(anchor) {
                let target = f64::from(labels[row] == labels[anchor]) / positives as f64;
                total -= share * target * (logit(row) - normaliser);
                slopes[(anchor, row)] =
                    share * ((logit(row) - normaliser).exp() - target) / temperature;
            }
        }
        total
    })
}
