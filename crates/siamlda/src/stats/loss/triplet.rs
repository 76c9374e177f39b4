//! The triplet loss on unit descriptors, averaged over all triplets that violate the margin: the
//! "batch all" form of Hermans et al. 2017.

use siamlda_linalg::Matrix;

use super::LossValue;
use super::sphere::{distance, on_cosines};
use crate::stats::lda::divide;

pub(super) fn loss(descriptors: Matrix, labels: &[usize], margin: f64) -> LossValue {
    let rows = labels.len();
    on_cosines(descriptors, |cosines, cosine_gradient| {
        let mut total = 0.0;
        let mut violations = 0_usize;
        for anchor in 0..rows {
            let distances: Vec<f64> = cosines.row(anchor).iter().copied().map(distance).collect();
            let (positives, negatives): (Vec<usize>, Vec<usize>) = (0..rows)
                .filter(|&row| row != anchor)
                .partition(|&row| labels[row] == labels[anchor]);
            // First minus the derivative by each distance, which is a count of triplets.
            let gradient = cosine_gradient.row_mut(anchor);
            for &positive in &positives {
                for &negative in &negatives {
                    let violation = distances[positive] + margin - distances[negative];
                    if violation > 0.0 {
                        total += violation;
                        violations += 1;
                        gradient[positive] -= 1.0;
                        gradient[negative] += 1.0;
                    }
                }
            }
            // Then the chain rule from distances to cosines.
            for (derivative, distance) in gradient.iter_mut().zip(distances) {
                *derivative /= distance;
            }
        }
        let count = violations.max(1) as f64;
        divide(cosine_gradient.values_mut(), count);
        total / count
    })
}
