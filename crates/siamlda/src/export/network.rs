//! A network's layers as ONNX nodes.

use crate::net::{Activation, BATCH_NORM_EPSILON, GlobalPool, Network};
use crate::onnx::{Attribute, Graph, Value};

/// Returns the network's outputs and its features.
pub(super) fn add_network(
    graph: &mut Graph,
    network: &Network,
    input: Value,
    is_vectors: bool,
) -> (Value, Value) {
    let maps =
        (0..network.conv.len()).fold(input, |maps, index| block(graph, network, index, maps));
    let mut values = if is_vectors {
        maps
    } else {
        pool(graph, network, maps)
    };
    let mut last_input = values;
    for (index, layer) in network.linear.iter().enumerate() {
        if index > 0 {
            values = graph.node("Relu", &[values], &[]);
        }
        last_input = values;
        let (inputs, outputs) = layer.weight.matrix();
        let weight = graph.floats(&[inputs, outputs], layer.weight.of(&network.weights));
        let bias = graph.floats(&[outputs], layer.bias.of(&network.weights));
        values = graph.node("Gemm", &[values, weight, bias], &[]);
    }

    let features = match is_vectors {
        true => input,
        false if network.conv.is_empty() => flatten(graph, input),
        false => last_input,
    };
    (values, features)
}

/// A convolution with its batch norm folded in, the activation and the pooling.
fn block(graph: &mut Graph, network: &Network, index: usize, input: Value) -> Value {
    let (slots, conv, weights) = (
        &network.conv[index],
        &network.architecture.conv[index],
        &network.weights,
    );
    let (inputs, outputs, stored) = (slots.input[2], conv.channels, slots.filter.of(weights));
    let (mut filter, mut bias) = (Vec::with_capacity(stored.len()), Vec::new());
    for output in 0..outputs {
        let [gain, shift, mean, variance] =
            [&slots.gain, &slots.bias, &slots.mean, &slots.variance]
                .map(|slot| f64::from(slot.of(weights)[output]));
        let scale = gain / (variance + BATCH_NORM_EPSILON).sqrt();
        // We store [tap][input][output], and ONNX wants [output][input][tap].
        let taps = (0..inputs * 9).map(|at| stored[(at % 9 * inputs + at / 9) * outputs + output]);
        filter.extend(taps.map(|tap| (f64::from(tap) * scale) as f32));
        bias.push((shift - scale * mean) as f32);
    }
    let raw = graph.convolve(input, [outputs, inputs, 3, 3], &filter, &bias, 1, 1);
    let active = match conv.activation {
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
    };
    let window = [
        ("kernel_shape", Attribute::Ints(&[2, 2])),
        ("strides", Attribute::Ints(&[2, 2])),
    ];
    if conv.pool {
        graph.node("MaxPool", &[active], &window)
    } else {
        active
    }
}

fn pool(graph: &mut Graph, network: &Network, maps: Value) -> Value {
    let operator = match network.architecture.global_pool {
        GlobalPool::None => return flatten(graph, maps),
        GlobalPool::Average => "GlobalAveragePool",
        GlobalPool::Max => "GlobalMaxPool",
    };
    let pooled = graph.node(operator, &[maps], &[]);
    graph.node("Flatten", &[pooled], &[])
}

/// In the order row, column, channel.
fn flatten(graph: &mut Graph, maps: Value) -> Value {
    let channels_last = graph.transpose(maps, &[0, 2, 3, 1]);
    graph.node("Flatten", &[channels_last], &[])
}
