//! A network's nodes as ONNX nodes.

use crate::net::{Activation, Conv, Linear, Network, Op, Pooling};
use crate::onnx::{Attribute, Graph, Value};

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
            Op::Conv(conv) => add_conv(graph, conv, &network.weights, read),
            Op::Add { activation } => {
                let sum = graph.node("Add", &[read, values[node.inputs[1]]], &[]);
                activate(graph, *activation, sum)
            }
            Op::MaxPool { kernel } => graph.max_pool(read, *kernel),
            Op::GlobalPool { pooling } => add_global_pool(graph, *pooling, read),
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

/// A convolution with its batch norm folded in, and the activation.
fn add_conv(graph: &mut Graph, conv: &Conv, weights: &[f32], input: Value) -> Value {
    let inputs = conv.filter.shape[2];
    let outputs = conv.filter.shape[3];
    let stored = conv.filter.of(weights);
    let mut filter = Vec::with_capacity(stored.len());
    let mut bias = Vec::new();
    // We store [tap][input][output], and ONNX wants [output][input][tap].
    for output in 0..outputs {
        let moments = conv.norm.moments(weights, output);
        let (scale, shift) = conv.norm.scale_and_shift(weights, output, moments);
        for input in 0..inputs {
            let taps = stored[input * outputs + output..]
                .iter()
                .step_by(inputs * outputs);
            filter.extend(taps.map(|&tap| (f64::from(tap) * scale) as f32));
        }
        bias.push(shift as f32);
    }
    let shape = [outputs, inputs, conv.kernel, conv.kernel];
    let raw = graph.convolve_in_groups(input, shape, [&filter, &bias], conv.stride, conv.groups);
    activate(graph, conv.activation, raw)
}

fn activate(graph: &mut Graph, activation: Activation, raw: Value) -> Value {
    match activation {
        Activation::Relu => graph.node("Relu", &[raw], &[]),
        Activation::HardGelu => {
            let slope = [
                ("alpha", Attribute::Float(0.25)),
                ("beta", Attribute::Float(0.5)),
            ];
            let gate = graph.node("HardSigmoid", &[raw], &slope);
            graph.node("Mul", &[raw, gate], &[])
        }
        Activation::None => raw,
    }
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

fn add_global_pool(graph: &mut Graph, pooling: Pooling, maps: Value) -> Value {
    let operator = match pooling {
        Pooling::Average => "GlobalAveragePool",
        Pooling::Max => "GlobalMaxPool",
    };
    let pooled = graph.node(operator, &[maps], &[]);
    graph.node("Flatten", &[pooled], &[])
}

/// In the order row, column, channel.
fn flatten(graph: &mut Graph, maps: Value) -> Value {
    let channels_last = graph.transpose(maps, &[0, 2, 3, 1]);
    graph.node("Flatten", &[channels_last], &[])
}
