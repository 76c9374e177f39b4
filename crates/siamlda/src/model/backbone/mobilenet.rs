//! MobileNetV4-small, from weights named as in timm.

use super::BlockPooling::{self, Max, Mean};
use super::blocks::Blocks;
use super::weights::Weights;
use super::{BackboneInfo, Depths};
use crate::Result;
use crate::net::{Activation, Body, Conv, GraphBuilder, Node, NodeId, Op};
use crate::onnx::{Graph, Value};

const OPSET: i64 = 17;
const BODY: Body = Body::MobileNetV4Small;
/// The stages whose ends give features of several depths. The last one's maximum would add 960
/// features, and no accuracy.
const POOLED_STAGES: [(usize, &[BlockPooling]); 4] = [
    (2, &[Mean, Max]),
    (3, &[Mean, Max]),
    (4, &[Mean, Max]),
    (5, &[Mean]),
];

pub(super) fn recognises(weights: &Weights) -> bool {
    weights.contains("conv_stem.weight") && weights.contains("norm_head.weight")
}

pub(super) fn build(
    mut weights: Weights,
    size: (usize, usize),
    depths: Depths,
) -> Result<(BackboneInfo, Vec<u8>)> {
    let mut layers = GraphBuilder::new([size.0, size.1, 3]);
    let top = BODY.lower(&mut layers);
    let mut info = BackboneInfo::new(BODY.name().into(), size, 3, layers.nodes[top].len());
    info.native = true;

    let mut graph = Graph::new(OPSET);
    let mut values = vec![info.declare_input(&mut graph)];
    let last = match depths {
        Depths::Last => top,
        Depths::Several => end_of_stage(&layers.nodes, 5),
    };
    for node in &layers.nodes[1..=last] {
        let inputs: Vec<Value> = node.inputs.iter().map(|&id| values[id]).collect();
        values.push(match &node.op {
            Op::Conv(conv) => convolution(&mut graph, &mut weights, conv, inputs[0])?,
            Op::Add { .. } => graph.node("Add", &inputs, &[]),
            Op::GlobalPool { .. } => graph.node("GlobalAveragePool", &inputs, &[]),
            _ => unreachable!("MobileNetV4 has no other kind of node"),
        });
    }
    let features = match depths {
        Depths::Last => graph.node("Flatten", &[values[top]], &[]),
        Depths::Several => {
            let mut blocks = Blocks::default();
            for (stage, poolings) in POOLED_STAGES {
                let end = end_of_stage(&layers.nodes, stage);
                let [_, _, channels] = layers.nodes[end].shape;
                for &pooling in poolings {
                    blocks.push(&mut graph, values[end], stage, channels, pooling);
                }
            }
            blocks.join(&mut graph, &mut info)
        }
    };
    let is_unneeded = |name: &str| {
        let head = ["conv_head.", "norm_head.", "classifier."];
        head.iter().any(|layer| name.starts_with(layer)) || name.ends_with(".num_batches_tracked")
    };
    weights.finish(is_unneeded)?;
    info.finish(graph, features)
}

/// The node that gives a stage's output. Stages count from 1, and timm's names for them from 0.
fn end_of_stage(nodes: &[Node], stage: usize) -> NodeId {
    let prefix = format!("blocks.{}.", stage - 1);
    let is_in_stage =
        |node: &Node| matches!(&node.op, Op::Conv(conv) if conv.filter.name.starts_with(&prefix));
    let last_conv = nodes.iter().rposition(is_in_stage);
    let last_conv = last_conv.expect("MobileNetV4 has five stages");
    let has_shortcut = matches!(nodes[last_conv + 1].op, Op::Add { .. });
    last_conv + usize::from(has_shortcut)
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
