//! The rule of `model/decision.rs` as ONNX nodes. They mean the same in every operator set that a
//! backbone may bring.

use crate::model::{Both, Model, PassRule, Space};
use crate::onnx::{Attribute, Element, Graph, Value};

/// Added to a class's cost, it keeps that class from being the least.
const OUT_OF_REACH: f64 = 1e30;

pub(super) fn add_outputs(graph: &mut Graph, model: &Model, descriptors: &Both<Value>) {
    let decision = model.decision();
    let mut squares = squared_distances(graph, model, descriptors, decision.class_space);
    let log_likelihoods = log_likelihoods(graph, model, squares);
    let log_priors = decision.log_priors.iter().copied();
    let logits = with_constant(graph, "Add", log_likelihoods, log_priors);
    add_class_outputs(graph, model, logits);
    let unknown_scores = if decision.has_patch_score {
        let end = model.dim(Space::Features) as i64;
        graph.slice(descriptors.features, 1, end - 1..end)
    } else {
        if decision.unknown_space != decision.class_space {
            squares = squared_distances(graph, model, descriptors, decision.unknown_space);
        }
        let nearest = graph.reduce("ReduceMin", squares, &[1]);
        graph.node("Sqrt", &[nearest], &[])
    };
    add_unknown_outputs(graph, model, unknown_scores, logits);
    if let Some(rule) = decision.pass_rule {
        let logits = if rule.uses_priors() {
            logits
        } else {
            log_likelihoods
        };
        add_pass_outputs(graph, model, rule, logits, unknown_scores);
    }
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

/// batch × classes: `−a × log(1 + d² / 2b)`, which is a Student's t around each class's mean.
fn log_likelihoods(graph: &mut Graph, model: &Model, squares: Value) -> Value {
    let posterior = model.decision().posterior;
    let ratios = with_constant(graph, "Mul", squares, [0.5 / posterior.b]);
    let logarithms = log_one_plus(graph, ratios);
    with_constant(graph, "Mul", logarithms, [-posterior.a])
}

fn add_class_outputs(graph: &mut Graph, model: &Model, logits: Value) {
    let over_classes = ("axis", Attribute::Int(1));
    let probabilities = graph.node("Softmax", &[logits], &[over_classes]);
    let classes = model.classes().len();
    graph.output("probabilities", probabilities, Element::F32, &[classes]);
    let keep_axis = ("keepdims", Attribute::Int(1));
    let class = graph.node("ArgMax", &[logits], &[over_classes, keep_axis]);
    let class = column_to_vector(graph, class);
    graph.output("class_index", class, Element::I64, &[]);
}

/// `scores` are batch × 1.
fn add_unknown_outputs(graph: &mut Graph, model: &Model, scores: Value, logits: Value) {
    let score = column_to_vector(graph, scores);
    graph.output("unknown_score", score, Element::F32, &[]);
    let decision = model.decision();
    let Some(threshold) = decision.threshold else {
        return;
    };
    let mut margin = with_constant(graph, "Sub", scores, [threshold]);
    if let Some(rule) = decision.pass_rule.filter(|_| decision.has_patch_score) {
        let is_unnamed = class_score(graph, model, rule, logits);
        margin = graph.node("Min", &[margin, is_unnamed], &[]);
    }
    let is_unknown = with_constant(graph, "Greater", margin, [0.0]);
    let is_unknown = column_to_vector(graph, is_unknown);
    graph.output("is_unknown", is_unknown, Element::Bool, &[]);
}

/// The good class's logit less the largest of the others.
fn class_score(graph: &mut Graph, model: &Model, rule: PassRule, logits: Value) -> Value {
    let at_good = |value: f64| {
        let classes = 0..model.classes().len();
        classes.map(move |class| if class == rule.good { value } else { 0.0 })
    };
    let only_good = with_constant(graph, "Mul", logits, at_good(1.0));
    let good_logit = graph.reduce("ReduceSum", only_good, &[1]);
    let costs = with_constant(graph, "Mul", logits, [-1.0]);
    let other_costs = with_constant(graph, "Add", costs, at_good(OUT_OF_REACH));
    let least_cost = graph.reduce("ReduceMin", other_costs, &[1]);
    graph.node("Add", &[good_logit, least_cost], &[])
}

fn add_pass_outputs(
    graph: &mut Graph,
    model: &Model,
    rule: PassRule,
    logits: Value,
    unknown_scores: Value,
) {
    let known_margin = model.decision().threshold.map(|threshold| {
        let excess = with_constant(graph, "Sub", unknown_scores, [threshold]);
        with_constant(graph, "Mul", excess, [-1.0])
    });
    let scores = match known_margin.filter(|_| rule.ignores_classes) {
        Some(margin) => margin,
        None => class_score(graph, model, rule, logits),
    };
    let score = column_to_vector(graph, scores);
    graph.output("good_score", score, Element::F32, &[]);

    // OpenCV 4 has no `And`, so the smaller of the two margins decides.
    let mut margin = with_constant(graph, "Sub", scores, [rule.threshold]);
    if let Some(known_margin) = known_margin {
        margin = graph.node("Min", &[margin, known_margin], &[]);
    }
    let passed = with_constant(graph, "Greater", margin, [0.0]);
    let passed = column_to_vector(graph, passed);
    graph.output("passed", passed, Element::Bool, &[]);
}

/// From batch × 1 to batch. OpenCV 4 cannot compute on a tensor of one axis, so this comes last.
fn column_to_vector(graph: &mut Graph, column: Value) -> Value {
    graph.reshape(column, &[-1])
}

/// Applies `operator` to `input` and one number, or one for each class.
pub(super) fn with_constant(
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
