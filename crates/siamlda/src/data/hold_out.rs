//! Setting a part of the data aside, in proportion for each class and without dividing a group.

use super::Dataset;
use super::units::{Unit, class_sizes, units_of};
use crate::base::rng::Rng;

/// A class of this size gives up an image even when its share rounds to none.
const ALWAYS_HELD_FROM: usize = 5;
/// Scatter within a class needs two images.
const FEWEST_KEPT: usize = 2;

/// Returns the indices to keep and those to hold out, each in ascending order. The second list is
/// empty when every class is tiny, or when no group can be spared.
pub(crate) fn hold_out(data: &Dataset, fraction: f64, seed: u64) -> (Vec<usize>, Vec<usize>) {
    let mut units = units_of(data);
    Rng::new(seed, "hold out").shuffle(&mut units);
    let mut quotas = Quotas::new(data, fraction);

    let mut passed_over = Vec::new();
    for unit in &units {
        if quotas.can_spare(unit) && quotas.gets_closer_with(unit) {
            quotas.hold(unit);
        } else {
            passed_over.push(unit);
        }
    }
    // Groups much larger than the target never get closer to it, yet the smallest is better than no
    // validation.
    passed_over.sort_by_key(|unit| unit.images.len());
    for unit in passed_over {
        let stays_the_minority = 2 * (quotas.held_total + unit.images.len()) <= data.len();
        if stays_the_minority && quotas.can_spare(unit) && quotas.lacks_a_class_of(unit) {
            quotas.hold(unit);
        }
    }
    (0..data.len()).partition(|&index| !quotas.is_held[index])
}

/// For each class: its size, the number to hold out, and the number held so far.
struct Quotas {
    sizes: Vec<usize>,
    targets: Vec<usize>,
    held: Vec<usize>,
    held_total: usize,
    /// For each image.
    is_held: Vec<bool>,
}

impl Quotas {
    fn new(data: &Dataset, fraction: f64) -> Self {
        let sizes = class_sizes(data);
        let target = |&size: &usize| {
            let least = usize::from(fraction > 0.0 && size >= ALWAYS_HELD_FROM);
            ((fraction * size as f64).round() as usize).max(least)
        };
        Self {
            targets: sizes.iter().map(target).collect(),
            held: vec![0; sizes.len()],
            held_total: 0,
            is_held: vec![false; data.len()],
            sizes,
        }
    }

    fn hold(&mut self, unit: &Unit) {
        for &(class, count) in &unit.classes {
            self.held[class] += count;
        }
        for &index in &unit.images {
            self.is_held[index] = true;
        }
        self.held_total += unit.images.len();
    }

    fn can_spare(&self, unit: &Unit) -> bool {
        unit.classes
            .iter()
            .all(|&(class, count)| self.held[class] + count + FEWEST_KEPT <= self.sizes[class])
    }

    /// Whether the squared misses of the targets, each relative to its class's size, would shrink.
    fn gets_closer_with(&self, unit: &Unit) -> bool {
        let change = |&(class, count): &(usize, usize)| {
            let miss = self.held[class] as f64 - self.targets[class] as f64;
            ((miss + count as f64).powi(2) - miss.powi(2)) / self.sizes[class] as f64
        };
        unit.classes.iter().map(change).sum::<f64>() < 0.0
    }

    fn lacks_a_class_of(&self, unit: &Unit) -> bool {
        unit.classes
            .iter()
            .any(|&(class, _)| self.held[class] == 0 && self.targets[class] > 0)
    }
}
