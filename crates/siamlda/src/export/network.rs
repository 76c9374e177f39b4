//! A network's nodes as ONNX nodes.

use crate::net::{Linear, Network, Op};
use crate::onnx::{Graph, Value};

/// Returns the network's outputs and its features. `input` is batch × channels × height × width, or
/// batch × values if it `is_vectors`.
pub(super) fn add_network(
    graph: &mut Graph,
    network: &Network,
    input: Value,
    is_vectors: bool,
) -> (Value, Value) {
    let mut values: Vec<Value> = Vec::new();
    for node in &network.nodes {
        let read = node.inputs.first().map_or(input, |&id| values[id]);
        values.push(match &node.op {
            Op::Input | Op::Dropout(_) => read,
            Op::Flatten | Op::GlobalPool { .. } if is_vectors => read,
            Op::Conv(_) | Op::Add { .. } | Op::MaxPool { .. } => {
                graph.map_node(node, &network.weights, &values)
            }
            Op::GlobalPool { .. } => {
                let pooled = graph.map_node(node, &network.weights, &values);
                graph.node("Flatten", &[pooled], &[])
            }
            Op::Flatten => flatten(graph, read),
            Op::Linear(linear) => add_linear(graph, linear, &network.weights, read),
        });
    }
    let features = match network.nodes[network.features_node].op {
        Op::Input if !is_vectors => flatten(graph, input),
        _ => values[network.features_node],
    };
    (values[values.len() - 1], features)
}

fn add_linear(graph: &mut Graph, linear: &Linear, weights: &[f32], input: Value) -> Value {
    let weight = graph.floats(&linear.weight.shape, linear.weight.of(weights));
    let bias = graph.floats(&linear.bias.shape, linear.bias.of(weights));
    let output = graph.node("Gemm", &[input, weight, bias], &[]);
    if linear.relu {
        graph.node("Relu", &[output], &[])
    } else {
        output
    }
}

/// In the order row, column, channel.
fn flatten(graph: &mut Graph, maps: Value) -> Value {
    let channels_last = graph.transpose(maps, &[0, 2, 3, 1]);
    graph.node("Flatten", &[channels_last], &[])
}
