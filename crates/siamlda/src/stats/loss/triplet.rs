//! The triplet loss on unit descriptors, averaged over all triplets that violate the margin (Hermans et al. 2017).

use siamlda_linalg::Matrix;

use super::LossValue;
use super::sphere::{distance, on_cosines};

pub(super) fn loss(descriptors: Matrix, labels: &[usize], margin: f64) -> LossValue {
    let rows = labels.len();
    on_cosines(descriptors, |cosines, slopes| {
        let (mut total, mut violations) = (0.0, 0_usize);
        for anchor in 0..rows {
            let distances: Vec<f64> = cosines
                .row(anchor)
                .iter()
                .map(|&cosine| distance(cosine))
                .collect();
            let (same, different): (Vec<usize>, Vec<usize>) = (0..rows)
                .filter(|&row| row != anchor)
                .partition(|&row| labels[row] == labels[anchor]);
            for &positive in &same {
                for &negative in &different {
                    let excess = distances[positive] + margin - distances[negative];
                    if excess > 0.0 {
                        (total, violations) = (total + excess, violations + 1);
                        slopes[(anchor, positive)] -= 1.0;
                        slopes[(anchor, negative)] += 1.0;
                    }
                }
            }
            slopes
                .row_mut(anchor)
                .iter_mut()
                .zip(distances)
                .for_each(|(slope, distance)| *slope /= distance);
        }
        let count = violations.max(1) as f64;
        slopes
            .values_mut()
            .iter_mut()
            .for_each(|slope| *slope /= count);
        total / count
    })
}
