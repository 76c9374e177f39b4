//! The contrastive loss (Hadsell et al. 2006) on unit descriptors. The pairs of one class together
//! weigh as much as the pairs of different classes.

use siamlda_linalg::Matrix;

use super::LossValue;
use super::sphere::{distance, on_cosines};

pub(super) fn loss(descriptors: Matrix, labels: &[usize], margin: f64) -> LossValue {
    let pairs = || (0..labels.len()).flat_map(|i| (0..i).map(move |j| (i, j)));
    let same_pairs = pairs().filter(|&(i, j)| labels[i] == labels[j]).count() as f64;
    let different_pairs = pairs().count() as f64 - same_pairs;
    on_cosines(descriptors, |cosines, cosine_gradient| {
        let mut total = 0.0;
        for (i, j) in pairs() {
            let distance = distance(cosines[(i, j)]);
            // A pair of one class is pulled together. Any other is pushed out to the margin.
            let (error, pairs_of_its_kind) = if labels[i] == labels[j] {
                (distance, same_pairs)
            } else {
                ((distance - margin).min(0.0), different_pairs)
            };
            total += error * error / pairs_of_its_kind;
            cosine_gradient[(i, j)] = -2.0 * error / (distance * pairs_of_its_kind);
        }
        total
    })
}
