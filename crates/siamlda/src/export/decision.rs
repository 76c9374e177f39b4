//! The rule of `model/decision.rs` as ONNX nodes. They mean the same in every operator set that a backbone may bring.

use crate::model::{Both, Model};
use crate::onnx::{Attribute, Element, Graph, Value};

pub(super) fn add_outputs(graph: &mut Graph, model: &Model, descriptors: &Both<Value>) {
    let decision = model.decision();
    let (class_space, unknown_space) = (decision.class_space, decision.unknown_space);
    let (classes, posterior) = (model.classes().len(), decision.posterior);
    let scaled_squares = |graph: &mut Graph, space| {
        // Differences rather than a matrix product, which would lose small distances to cancellation.
        let means = decision.means.get(space);
        let rows = graph.reshape(*descriptors.get(space), &[0, 1, -1]);
        let means = graph.floats(&[classes, means.dim()], means.values());
        let differences = graph.node("Sub", &[rows, means], &[]);
        let squares = graph.reduce("ReduceSumSquare", differences, &[2], false);
        with_constant(
            graph,
            "Mul",
            squares,
            decision.scales.iter().map(|&scale| scale.into()),
        )
    };

    let squares = scaled_squares(graph, class_space);
    let ratios = with_constant(graph, "Mul", squares, [0.5 / posterior.b]);
    let warped = log_one_plus(graph, ratios);
    let logits = with_constant(graph, "Mul", warped, [-posterior.a]);
    let logits = with_constant(graph, "Add", logits, decision.log_priors.iter().copied());
    let probabilities = graph.node("Softmax", &[logits], &[("axis", Attribute::Int(1))]);
    graph.output("probabilities", probabilities, Element::F32, &[classes]);
    let class = graph.node(
        "ArgMax",
        &[logits],
        &[("axis", Attribute::Int(1)), ("keepdims", Attribute::Int(0))],
    );
    graph.output("class_index", class, Element::I64, &[]);

    let squares = if unknown_space == class_space {
        squares
    } else {
        scaled_squares(graph, unknown_space)
    };
    let nearest = graph.reduce("ReduceMin", squares, &[1], false);
    let score = graph.node("Sqrt", &[nearest], &[]);
    graph.output("unknown_score", score, Element::F32, &[]);
    if let Some(threshold) = decision.threshold {
        let is_unknown = with_constant(graph, "Greater", score, [threshold]);
        graph.output("is_unknown", is_unknown, Element::Bool, &[]);
    }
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

/// ONNX has no `log1p`, and a nearly Gaussian posterior has ratios so small that `1 + x` rounds them away. With
/// `u = 1 + x` as rounded, `log u + (x − (u − 1))/u` restores what was lost.
pub(super) fn log_one_plus(graph: &mut Graph, x: Value) -> Value {
    let u = with_constant(graph, "Add", x, [1.0]);
    let kept = with_constant(graph, "Sub", u, [1.0]);
    let lost = graph.node("Sub", &[x, kept], &[]);
    let (logarithm, correction) = (
        graph.node("Log", &[u], &[]),
        graph.node("Div", &[lost, u], &[]),
    );
    graph.node("Add", &[logarithm, correction], &[])
}
