//! The comparison of `model/good_patches/` as ONNX nodes. Maps are batch × channels × rows × columns.

use std::f64::consts::FRAC_1_SQRT_2;

use super::decision::with_constant;
use crate::model::{FOCUS, GoodPatches, PatchClasses, WINDOW};
use crate::onnx::{Attribute, Element, Graph, Value};

/// Adds the output `patch_distances`, and returns the backbone's `features`, extended.
pub(super) fn add_comparison(
    graph: &mut Graph,
    patches: &GoodPatches,
    [features, map]: [Value; 2],
    [rows, columns, width]: [usize; 3],
) -> Value {
    let centre = graph.floats(&[width, 1, 1], &patches.whitening.centre);
    let centred = graph.node("Sub", &[map, centre], &[]);
    let shape = [width, width, 1, 1];
    let map = graph.convolve(
        centred,
        shape,
        &patches.whitening.axes,
        &vec![0.0; width],
        1,
        0,
    );
    let squares = graph.node("Mul", &[map, map], &[]);
    let squares = graph.reduce("ReduceSum", squares, &[1]);

    let mut distances = distance_to_nearest(graph, &patches.good, [map, squares], width);
    if patches.accepted.len() > 0 {
        let to_accepted = distance_to_nearest(graph, &patches.accepted, [map, squares], width);
        let to_accepted = with_constant(graph, "Mul", to_accepted, [FRAC_1_SQRT_2]);
        distances = graph.node("Min", &[distances, to_accepted], &[]);
    }
    if patches.defects.len() > 0 {
        let to_defect = distance_to_nearest(graph, &patches.defects, [map, squares], width);
        let lead = graph.node("Sub", &[distances, to_defect], &[]);
        let lead = graph.node("Relu", &[lead], &[]);
        distances = graph.node("Add", &[distances, lead], &[]);
    }
    let distances = with_constant(graph, "Div", distances, [patches.unit.into()]);
    let output = graph.reshape(distances, &[-1, rows as i64, columns as i64]);
    graph.output("patch_distances", output, Element::F32, &[rows, columns]);

    let weights = with_constant(graph, "Pow", distances, [FOCUS.into()]);
    let weights = with_constant(graph, "Add", weights, [1e-30]);
    let weighted = graph.node("Mul", &[map, weights], &[]);
    let [sum, total] = [weighted, weights].map(|it| graph.node("GlobalAveragePool", &[it], &[]));
    let look = graph.node("Div", &[sum, total], &[]);
    let window = [("kernel_shape", Attribute::Ints(&[WINDOW as i64; 2]))];
    let means = graph.node("AveragePool", &[distances], &window);
    let score = graph.node("GlobalMaxPool", &[means], &[]);
    let [look, score] = [look, score].map(|it| graph.node("Flatten", &[it], &[]));
    graph.node(
        "Concat",
        &[features, look, score],
        &[("axis", Attribute::Int(1))],
    )
}

/// `‖x − mean‖² = ‖x‖² − 2 x·mean + ‖mean‖²`, whose last two terms are one convolution.
fn distance_to_nearest(
    graph: &mut Graph,
    classes: &PatchClasses,
    [map, squares]: [Value; 2],
    width: usize,
) -> Value {
    let filter = Vec::from_iter(classes.means.iter().map(|value| -2.0 * value));
    let shape = [classes.len(), width, 1, 1];
    let costs = graph.convolve(map, shape, &filter, &classes.squares, 1, 0);
    let least = graph.reduce("ReduceMin", costs, &[1]);
    let least = graph.node("Add", &[least, squares], &[]);
    let least = graph.node("Relu", &[least], &[]);
    graph.node("Sqrt", &[least], &[])
}
