//! The contrastive loss (Hadsell et al. 2006) on unit descriptors. Same and different pairs have equal weight.

use siamlda_linalg::Matrix;

use super::LossValue;
use super::sphere::{distance, on_cosines};

pub(super) fn loss(descriptors: Matrix, labels: &[usize], margin: f64) -> LossValue {
    let pairs =
        || (0..labels.len()).flat_map(|i| (0..i).map(move |j| (i, j, labels[i] == labels[j])));
    let same_pairs = pairs().filter(|&(.., same)| same).count() as f64;
    let different_pairs = pairs().count() as f64 - same_pairs;
    on_cosines(descriptors, |cosines, slopes| {
        let mut total = 0.0;
        for (i, j, same) in pairs() {
            let distance = distance(cosines[(i, j)]);
            let (error, count) = if same {
                (distance, same_pairs)
            } else {
                ((distance - margin).min(0.0), different_pairs)
            };
            total += error * error / count;
            slopes[(i, j)] = -2.0 * error / (distance * count);
        }
        total
    })
}
