//! What a run of the model costs. It is estimated from sizes, since a clock would make a map depend
//! on the machine.

use crate::model::{Branch, Model};

/// What one core of a desktop CPU gets through in about a second.
const MULTIPLICATIONS_IN_A_SECOND: f64 = 1e11;
/// Making and resizing an altered image takes as long as this many multiplications for each value.
const MULTIPLICATIONS_FOR_A_VALUE: f64 = 500.0;
/// A backbone uses each weight about once for this many pixels. That is exact for a transformer
/// with patches of 14×14, and near enough for ResNets and MobileNets.
const PIXELS_FOR_A_WEIGHT: f64 = 196.0;

pub(super) fn passes_in_a_second(model: &Model) -> f64 {
    MULTIPLICATIONS_IN_A_SECOND / model.branches.iter().map(multiplications).sum::<f64>()
}

fn multiplications(branch: &Branch) -> f64 {
    let input = branch.image_preprocess();
    let views = if branch.encoder.mirror_view { 2.0 } else { 1.0 };
    let mut total = views * branch.encoder.network.multiplications();
    total += MULTIPLICATIONS_FOR_A_VALUE * input.len() as f64;
    if let Some(frozen) = &branch.frozen {
        let weights = frozen.backbone.onnx().len() / size_of::<f32>();
        let uses = (input.height * input.width) as f64 / PIXELS_FOR_A_WEIGHT;
        total += weights as f64 * uses;
    }
    total
}
