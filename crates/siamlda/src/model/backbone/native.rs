//! A stored backbone of convolutions, lowered to our graph and run on our engine, in f32.

use std::sync::Mutex;

use rayon::prelude::*;
use siamlda_kernels::Window;

use super::BackboneInfo;
use crate::Result;
use crate::net::{
    Activation, Conv, ConvPlan, Engine, GraphBuilder, Mode, Network, NodeId, Op, Pooling,
    Precision, Runtime, pixels_for_the_threads,
};
use crate::onnx::{Layer, Model};

/// Up to this size, each thread runs whole images with its own copy of the filters. The layers of such
/// a network are too quick to share: threads would spend much of their time waiting for each other.
const MOST_WEIGHTS_TO_COPY: usize = 4_000_000;
/// A thread's own batch has about this many pixels.
const PIXELS_IN_OWN_BATCH: usize = 4 * 224 * 224;

pub(super) struct Native {
    network: Network,
    /// The nodes whose vectors are the features, one after another.
    outputs: Vec<NodeId>,
    /// Engines that have the filters packed, which costs as much as several images do.
    idle: Mutex<Vec<Engine>>,
}

impl Native {
    /// `None` if the model is not one that the engine can run, or does not give `info`'s features.
    pub(super) fn lower(model: Model, info: &BackboneInfo) -> Option<Self> {
        let layers = model.into_layers()?;
        let mut graph = GraphBuilder::new([info.height, info.width, info.channels]);
        // For each of the model's values, our node.
        let mut nodes = vec![GraphBuilder::INPUT];
        let (body, joined) = match &layers[..] {
            [body @ .., Layer::Concat(blocks), Layer::Flatten(last)] if *last == body.len() + 1 => {
                (body, &blocks[..])
            }
            [body @ .., Layer::Flatten(last)] => (body, std::slice::from_ref(last)),
            _ => return None,
        };
        for layer in body {
            nodes.push(add_layer(&mut graph, &nodes, layer)?);
        }
        let mut outputs: Vec<NodeId> = joined.iter().map(|&value| nodes[value]).collect();
        if !gives_the_features(&graph, &outputs, info) {
            return None;
        }
        if info.blocks.is_empty() {
            outputs = vec![graph.flatten(outputs[0])];
        }

        let mut network = Network::from_graph(graph);
        let mut weights = std::mem::take(&mut network.weights);
        let tensors = body.iter().filter_map(|layer| match layer {
            Layer::Conv { weight, bias, .. } => Some((weight, bias)),
            _ => None,
        });
        for ((_, conv), (weight, bias)) in network.convs().zip(tensors) {
            fill(conv, weight, bias, &mut weights);
        }
        Some(Self {
            network: Network { weights, ..network },
            outputs,
            idle: Mutex::default(),
        })
    }

    /// Its threads live no longer than the call, so a forked process can use it too.
    pub(super) fn features(&self, images: &[f32], threads: usize) -> Result<Vec<f32>> {
        let network = &self.network;
        let runtime = Runtime::new(Some(threads), Precision::F32)?;
        let [height, width, _] = network.input;
        let batch_length = |pixels: usize| (pixels / (height * width)).max(1) * network.input_len();
        let run = |batch| self.batch_features(batch, &runtime);
        Ok(runtime.install(|| {
            let fewest = network.fewest_pixels_in_batch();
            if network.weight_count() <= MOST_WEIGHTS_TO_COPY {
                let batches = images.par_chunks(batch_length(fewest.max(PIXELS_IN_OWN_BATCH)));
                batches.with_max_len(1).flat_map_iter(run).collect()
            } else {
                let batches = images.chunks(batch_length(fewest.max(pixels_for_the_threads())));
                batches.flat_map(run).collect()
            }
        }))
    }

    fn batch_features(&self, batch: &[f32], runtime: &Runtime) -> Vec<f32> {
        let network = &self.network;
        // After a fork the lock may be held for ever, so it is never waited for.
        let idle = self.idle.try_lock().ok().and_then(|mut idle| idle.pop());
        let mut engine = idle.unwrap_or_else(|| {
            let mut engine = Engine::new(runtime);
            engine.load(network);
            engine
        });
        engine.forward(network, batch, &Mode::Infer);
        let mut features = Vec::new();
        for image in 0..batch.len() / network.input_len() {
            for &id in &self.outputs {
                let length = network.nodes[id].len();
                features.extend(&engine.vectors(id)[image * length..][..length]);
            }
        }
        if let Ok(mut idle) = self.idle.try_lock() {
            idle.push(engine);
        }
        features
    }
}

/// Whether these nodes give what `info` describes: a pooling for each block, or else one vector.
fn gives_the_features(graph: &GraphBuilder, outputs: &[NodeId], info: &BackboneInfo) -> bool {
    if info.blocks.is_empty() {
        return matches!(outputs, [id] if graph.nodes[*id].shape == [1, 1, info.dim]);
    }
    let mut blocks = outputs.iter().zip(&info.blocks);
    outputs.len() == info.blocks.len()
        && blocks.all(|(&id, block)| {
            let node = &graph.nodes[id];
            matches!(node.op, Op::GlobalPool { .. }) && node.len() == block.width
        })
}

/// Returns the node that gives the layer's output.
fn add_layer(graph: &mut GraphBuilder, nodes: &[NodeId], layer: &Layer) -> Option<NodeId> {
    // Only a dense convolution can read the image.
    let map = |value: usize| Some(nodes[value]).filter(|&id| id != GraphBuilder::INPUT);
    match *layer {
        Layer::Conv {
            input,
            shape: [outputs, inputs_of_group, kernel, _],
            stride,
            groups,
            ..
        } => {
            let [_, _, inputs] = graph.nodes[nodes[input]].shape;
            let is_dense = groups == 1 && inputs_of_group == inputs;
            let is_depthwise = [groups, outputs, inputs_of_group] == [inputs, inputs, 1];
            let fits = kernel % 2 == 1 && kernel <= Window::MAX_KERNEL && matches!(stride, 1 | 2);
            let plan = ConvPlan::new(kernel, stride, outputs).linear();
            let names = ["conv", "norm"];
            match (fits, is_dense, is_depthwise) {
                (true, true, _) => Some(graph.conv(names, nodes[input], plan)),
                (true, _, true) => Some(graph.conv(names, map(input)?, plan.depthwise())),
                _ => None,
            }
        }
        Layer::MaxPool(input) => Some(graph.max_pool(map(input)?, 3)),
        Layer::Add([first, second]) => {
            let inputs = [map(first)?, map(second)?];
            let fits = graph.nodes[inputs[0]].shape == graph.nodes[inputs[1]].shape;
            fits.then(|| graph.add(inputs, Activation::None))
        }
        Layer::Relu(input) => add_relu(graph, nodes[input]).then_some(nodes[input]),
        Layer::GlobalAveragePool(input) => Some(graph.global_pool(map(input)?, Pooling::Average)),
        Layer::GlobalMaxPool(input) => Some(graph.global_pool(map(input)?, Pooling::Max)),
        Layer::Concat(_) | Layer::Flatten(_) => None,
    }
}

/// Fuses a ReLU into a node. In the graphs that we write, nothing else reads the value before it.
fn add_relu(graph: &mut GraphBuilder, id: NodeId) -> bool {
    let node = &mut graph.nodes[id];
    match &mut node.op {
        Op::Conv(conv) => conv.activation = Activation::Relu,
        Op::Add { activation } => *activation = Activation::Relu,
        // The two commute.
        Op::MaxPool { .. } => {
            let input = node.inputs[0];
            return !matches!(graph.nodes[input].op, Op::MaxPool { .. }) && add_relu(graph, input);
        }
        _ => return false,
    }
    true
}

/// Batch norm is already folded into `weight`, so ours only adds the `bias`.
fn fill(conv: &Conv, weight: &[f32], bias: &[f32], weights: &mut [f32]) {
    let outputs = bias.len();
    let taps = conv.kernel * conv.kernel;
    let inputs = weight.len() / (outputs * taps);
    // ONNX has [output][input][tap], and we store [tap][input][output].
    for (row, out) in conv.filter.of_mut(weights).chunks_mut(outputs).enumerate() {
        let column = weight[row % inputs * taps + row / inputs..].iter();
        for (out, value) in out.iter_mut().zip(column.step_by(inputs * taps)) {
            *out = *value;
        }
    }
    let norm = &conv.norm;
    norm.gain.of_mut(weights).fill(1.0);
    norm.bias.of_mut(weights).copy_from_slice(bias);
    norm.variance
        .of_mut(weights)
        .fill((1.0 - norm.epsilon) as f32);
}
