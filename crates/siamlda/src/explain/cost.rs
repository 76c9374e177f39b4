//! What a run of the model costs. It is estimated from sizes, since a clock would make a map depend
//! on the machine.

use crate::model::{Branch, Model};

/// What one core of a desktop CPU gets through in about a second.
const MULTIPLICATIONS_IN_A_SECOND: f64 = 1e11;
/// Making and resizing an altered image takes as long as this many multiplications for each value.
const MULTIPLICATIONS_FOR_A_VALUE: f64 = 500.0;

pub(super) fn passes_in_a_second(model: &Model) -> f64 {
    MULTIPLICATIONS_IN_A_SECOND / model.branches.iter().map(multiplications).sum::<f64>()
}

fn multiplications(branch: &Branch) -> f64 {
    branch.multiplications() + MULTIPLICATIONS_FOR_A_VALUE * branch.image_preprocess().len() as f64
}
