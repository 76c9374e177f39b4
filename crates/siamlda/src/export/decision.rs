//! The rule of `model/decision.rs` as ONNX nodes. They mean the same in every operator set that a
//! backbone may bring.

use crate::model::{Both, Model, Space};
use crate::onnx::{Attribute, Element, Graph, Value};

pub(super) fn add_outputs(graph: &mut Graph, model: &Model, descriptors: &Both<Value>) {
    let decision = model.decision();
    let mut squares = squared_distances(graph, model, descriptors, decision.class_space);
    add_class_outputs(graph, model, squares);
    if decision.unknown_space != decision.class_space {
        squares = squared_distances(graph, model, descriptors, decision.unknown_space);
    }
    add_unknown_outputs(graph, model, squares);
}

/// batch × classes: the squared distance to each class's mean, times that class's scale.
fn squared_distances(
    graph: &mut Graph,
    model: &Model,
    descriptors: &Both<Value>,
    space: Space,
) -> Value {
    let decision = model.decision();
    let classes = model.classes().len();
    let means = decision.means.get(space);
    // Differences rather than a matrix product, which would lose small distances to cancellation.
    let rows = graph.reshape(*descriptors.get(space), &[0, 1, -1]);
    let means = graph.floats(&[classes, means.dim()], means.values());
    let differences = graph.node("Sub", &[rows, means], &[]);
    // Not `ReduceSumSquare`: OpenCV 4 skips it, squaring and all, if the descriptor is one number.
    let squares = graph.node("Mul", &[differences, differences], &[]);
    let sums = graph.reduce("ReduceSum", squares, &[2]);
    let sums = graph.reshape(sums, &[-1, classes as i64]);
    let scales = decision.scales.iter().map(|&scale| scale.into());
    with_constant(graph, "Mul", sums, scales)
}

/// A class's logit is `log prior − a × log(1 + d² / 2b)`: a Student's t around its mean.
fn add_class_outputs(graph: &mut Graph, model: &Model, squares: Value) {
    let decision = model.decision();
    let ratios = with_constant(graph, "Mul", squares, [0.5 / decision.posterior.b]);
    let logarithms = log_one_plus(graph, ratios);
    let log_likelihoods = with_constant(graph, "Mul", logarithms, [-decision.posterior.a]);
    let log_priors = decision.log_priors.iter().copied();
    let logits = with_constant(graph, "Add", log_likelihoods, log_priors);

    let over_classes = ("axis", Attribute::Int(1));
    let probabilities = graph.node("Softmax", &[logits], &[over_classes]);
    let classes = model.classes().len();
    graph.output("probabilities", probabilities, Element::F32, &[classes]);
    let keep_axis = ("keepdims", Attribute::Int(1));
    let class = graph.node("ArgMax", &[logits], &[over_classes, keep_axis]);
    let class = column_to_vector(graph, class);
    graph.output("class_index", class, Element::I64, &[]);
}

/// The unknown score is the distance to the nearest class.
fn add_unknown_outputs(graph: &mut Graph, model: &Model, squares: Value) {
    let nearest = graph.reduce("ReduceMin", squares, &[1]);
    let scores = graph.node("Sqrt", &[nearest], &[]);
    let score = column_to_vector(graph, scores);
    graph.output("unknown_score", score, Element::F32, &[]);
    if let Some(threshold) = model.decision().threshold {
        let is_unknown = with_constant(graph, "Greater", scores, [threshold]);
        let is_unknown = column_to_vector(graph, is_unknown);
        graph.output("is_unknown", is_unknown, Element::Bool, &[]);
    }
}

/// From batch × 1 to batch. OpenCV 4 cannot compute on a tensor of one axis, so this comes last.
fn column_to_vector(graph: &mut Graph, column: Value) -> Value {
    graph.reshape(column, &[-1])
}

/// Applies `operator` to `input` and one number, or one for each class.
fn with_constant(
    graph: &mut Graph,
    operator: &str,
    input: Value,
    numbers: impl IntoIterator<Item = f64>,
) -> Value {
    let numbers: Vec<f32> = numbers.into_iter().map(|number| number as f32).collect();
    let constant = graph.floats(&[numbers.len()], &numbers);
    graph.node(operator, &[input, constant], &[])
}

/// ONNX has no `log1p`, and a nearly Gaussian posterior has ratios so small that `1 + x` rounds
/// them away. With `u = 1 + x` as rounded, `log u + (x − (u − 1))/u` restores what was lost.
pub(super) fn log_one_plus(graph: &mut Graph, x: Value) -> Value {
    let u = with_constant(graph, "Add", x, [1.0]);
    let kept = with_constant(graph, "Sub", u, [1.0]);
    let lost = graph.node("Sub", &[x, kept], &[]);
    let logarithm = graph.node("Log", &[u], &[]);
    let correction = graph.node("Div", &[lost, u], &[]);
    graph.node("Add", &[logarithm, correction], &[])
}
