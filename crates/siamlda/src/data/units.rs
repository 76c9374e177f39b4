//! The pieces from which splits and folds are made.

use std::collections::BTreeMap;

use super::Dataset;

/// Images that go to the same side: a group, or one image that has none.
#[derive(Default)]
pub(super) struct Unit {
    pub(super) images: Vec<usize>,
    /// Classes and their counts.
    pub(super) classes: Vec<(usize, usize)>,
}

/// Images without a label count as one more class.
fn class_of(data: &Dataset, index: usize) -> usize {
    data.label(index).unwrap_or(data.classes().len())
}

/// The number of images in each class, and then of those without a label.
pub(super) fn class_sizes(data: &Dataset) -> Vec<usize> {
    let mut sizes = vec![0; data.classes().len() + 1];
    for index in 0..data.len() {
        sizes[class_of(data, index)] += 1;
    }
    sizes
}

/// In the order of their first images.
pub(super) fn units_of(data: &Dataset) -> Vec<Unit> {
    let mut units: Vec<Unit> = Vec::new();
    for (index, unit) in data.group_numbers().into_iter().enumerate() {
        if unit == units.len() {
            units.push(Unit::default());
        }
        units[unit].images.push(index);
    }
    for unit in &mut units {
        let mut counts = BTreeMap::new();
        for &index in &unit.images {
            *counts.entry(class_of(data, index)).or_insert(0) += 1;
        }
        unit.classes = counts.into_iter().collect();
    }
    units
}
