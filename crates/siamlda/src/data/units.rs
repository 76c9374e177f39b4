//! The pieces from which splits and folds are made.

use super::Dataset;
use crate::base::lists::{counts, grouped, label_counts};

/// Images that go to the same side: a group, or one image that has none.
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
    let classes = (0..data.len()).map(|index| class_of(data, index));
    label_counts(classes, data.classes().len() + 1)
}

/// In the order of their first images.
pub(super) fn units_of(data: &Dataset) -> Vec<Unit> {
    let unit = |images: Vec<usize>| {
        let classes = Vec::from_iter(counts(images.iter().map(|&index| class_of(data, index))));
        Unit { images, classes }
    };
    let members = grouped(data.group_numbers().into_iter().zip(0..));
    members.into_values().map(unit).collect()
}
