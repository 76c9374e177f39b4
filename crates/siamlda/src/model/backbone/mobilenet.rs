//! MobileNetV4-small, from weights named as in timm.

use super::BackboneInfo;
use super::weights::Weights;
use crate::Result;
use crate::net::{Activation, Body, Conv, GraphBuilder, Op};
use crate::onnx::{Graph, Value};

const OPSET: i64 = 17;
const BODY: Body = Body::MobileNetV4Small;

pub(super) fn recognises(weights: &Weights) -> bool {
    weights.contains("conv_stem.weight") && weights.contains("norm_head.weight")
}

/// The features are what the classifier would see.
pub(super) fn build(mut weights: Weights, size: (usize, usize)) -> Result<(BackboneInfo, Vec<u8>)> {
    let mut layers = GraphBuilder::new([size.0, size.1, 3]);
    let top = BODY.lower(&mut layers);
    let mut info = BackboneInfo::new(BODY.name().into(), size, 3, layers.nodes[top].len());
    info.native = true;

    let mut graph = Graph::new(OPSET);
    let mut values = vec![info.declare_input(&mut graph)];
    for node in &layers.nodes[1..] {
        let inputs: Vec<Value> = node.inputs.iter().map(|&id| values[id]).collect();
        values.push(match &node.op {
            Op::Conv(conv) => convolution(&mut graph, &mut weights, conv, inputs[0])?,
            Op::Add { .. } => graph.node("Add", &inputs, &[]),
            Op::GlobalPool { .. } => graph.node("GlobalAveragePool", &inputs, &[]),
            _ => unreachable!("MobileNetV4 has no other kind of node"),
        });
    }
    let features = graph.node("Flatten", &[values[top]], &[]);
    let is_unneeded =
        |name: &str| name.starts_with("classifier.") || name.ends_with(".num_batches_tracked");
    weights.finish(is_unneeded)?;
    info.finish(graph, features)
}

/// timm's names for a convolution and its batch norm, and the shape of its weight there.
pub(super) fn stored_as(conv: &Conv) -> ([&str; 2], [usize; 4]) {
    let name = conv.filter.name.trim_end_matches(".filter");
    let norm = conv.norm.gain.name.trim_end_matches(".gain");
    (
        [name, norm],
        [3, 2, 0, 1].map(|axis| conv.filter.shape[axis]),
    )
}

fn convolution(
    graph: &mut Graph,
    weights: &mut Weights,
    conv: &Conv,
    input: Value,
) -> Result<Value> {
    let (names, shape) = stored_as(conv);
    let [weight, bias] = weights.take_folded(names, shape)?;
    let raw = graph.convolve_in_groups(input, shape, [&weight, &bias], conv.stride, conv.groups);
    Ok(if conv.activation == Activation::Relu {
        graph.node("Relu", &[raw], &[])
    } else {
        raw
    })
}
