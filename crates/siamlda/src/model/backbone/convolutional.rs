//! ResNets of basic blocks and MobileNetV4-small, from weights named as in timm and torchvision.
//! They are graphs like those that we train, and run on the same engine.

use std::sync::Mutex;

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::blocks::BlockPooling::{Max, Mean, Token};
use super::blocks::{self, Depths, FeatureBlock, Map};
use super::info::{BackboneInfo, DAMAGED, Layers};
use super::weights::Weights;
use crate::Result;
use crate::base::error::ensure;
use crate::base::tensor_file::{Reader, Writer};
use crate::net::{
    Body, Engine, GraphBuilder, Network, NodeId, Precision, ResNet, Runtime, pixels_for_the_threads,
};
use crate::onnx::{Graph, Value};

const OPSET: i64 = 13;
/// Up to this size, each thread runs whole images with its own copy of the filters. The layers of such
/// a network are too quick to share: threads would spend much of their time waiting for each other.
const MOST_WEIGHTS_TO_COPY: usize = 4_000_000;
/// A thread's own batch has about this many pixels.
const PIXELS_IN_OWN_BATCH: usize = 224 * 224;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum ConvNetPlan {
    #[serde(rename = "resnet")]
    ResNet(ResNet),
    /// Its last layer, which reads the pooled fifth stage, counts as a sixth.
    #[serde(rename = "mobilenetv4-small")]
    MobileNetV4Small,
}

pub(super) struct ConvNet {
    network: Network,
    /// The node that gives each stage's map.
    stages: Vec<NodeId>,
    /// Engines that have the filters packed, which costs as much as several images do.
    idle: Mutex<Vec<Engine>>,
}

pub(super) fn recognises(weights: &Weights) -> bool {
    body_of(weights).is_some()
}

/// The family of networks that `weights` belong to.
pub(super) fn body_of(weights: &Weights) -> Option<Body> {
    if weights.contains("conv1.weight") && weights.contains("layer1.0.conv1.weight") {
        Some(Body::ResNet18)
    } else if weights.contains("conv_stem.weight") && weights.contains("norm_head.weight") {
        Some(Body::MobileNetV4Small)
    } else {
        None
    }
}

/// The channels of a ResNet, as its tensors tell them.
fn resnet_of(weights: &Weights) -> Result<ResNet> {
    let outputs = |conv: &str| {
        weights
            .shape::<4>(&format!("{conv}.weight"))
            .map(|shape| shape[0])
    };
    let mut stages: [Vec<[usize; 2]>; 4] = Default::default();
    for (stage, blocks) in (1..).zip(&mut stages) {
        for name in (0..).map(|index| format!("layer{stage}.{index}")) {
            if !blocks.is_empty() && !weights.contains(&format!("{name}.conv1.weight")) {
                break;
            }
            blocks.push([
                outputs(&format!("{name}.conv1"))?,
                outputs(&format!("{name}.conv2"))?,
            ]);
        }
    }
    let stem = outputs("conv1")?;
    Ok(ResNet { stem, stages })
}

impl ConvNet {
    pub(super) fn open(
        weights: Weights,
        size: (usize, usize),
        depths: Depths,
    ) -> Result<(BackboneInfo, Self)> {
        let mut pooled = vec![
            (2, Mean),
            (2, Max),
            (3, Mean),
            (3, Max),
            (4, Mean),
            (4, Max),
        ];
        let (name, plan, last) = if body_of(&weights) == Some(Body::ResNet18) {
            let resnet = resnet_of(&weights)?;
            // It is called after its depth: two layers a block, the stem and the classifier.
            let depth = 2 * resnet.stages.iter().map(Vec::len).sum::<usize>() + 2;
            (format!("resnet{depth}"), ConvNetPlan::ResNet(resnet), 4)
        } else {
            // This stage's maximum would add 960 features, and no accuracy.
            pooled.push((5, Mean));
            let name = Body::MobileNetV4Small.name();
            (name.into(), ConvNetPlan::MobileNetV4Small, 6)
        };
        if depths == Depths::Last {
            pooled = vec![(last, Mean)];
        }
        let (deepest, _) = pooled[pooled.len() - 1];
        let mut opened = Self::lay_out(&plan, size, deepest);
        opened.network.weights = weights.into_network(&opened.network)?;
        let block = |(depth, pooling)| FeatureBlock {
            depth,
            pooling,
            width: opened.shape(depth)[2],
        };
        let blocks = pooled.into_iter().map(block).collect();
        let info = BackboneInfo::of_layers(name, size, Layers::Convolutional(plan), blocks);
        Ok((info, opened))
    }

    /// The stages up to `deepest`, without weights.
    fn lay_out(plan: &ConvNetPlan, (height, width): (usize, usize), deepest: usize) -> Self {
        let mut graph = GraphBuilder::new([height, width, 3]);
        let mut stages = match plan {
            ConvNetPlan::ResNet(resnet) => resnet.lower(&mut graph),
            ConvNetPlan::MobileNetV4Small => Body::MobileNetV4Small.lower(&mut graph, true),
        };
        stages.truncate(deepest);
        graph
            .nodes
            .truncate(stages.last().map_or(1, |last| last + 1));
        Self {
            network: Network::from_graph(graph),
            stages,
            idle: Mutex::default(),
        }
    }

    pub(super) fn write<'a>(&'a self, file: &mut Writer<'a>, prefix: &str) {
        self.network.write(file, prefix);
    }

    pub(super) fn read(
        plan: &ConvNetPlan,
        info: &BackboneInfo,
        file: &Reader<'_>,
        prefix: &str,
    ) -> Result<Self> {
        let deepest = blocks::depths(&info.blocks).pop().unwrap_or(0);
        let mut read = Self::lay_out(plan, (info.height, info.width), deepest);
        let fits = |block: &FeatureBlock| {
            (1..=read.deepest()).contains(&block.depth)
                && block.pooling != Token
                && block.width == read.shape(block.depth)[2]
        };
        let has_channels = read.network.nodes.iter().all(|node| node.len() > 0);
        ensure!(has_channels && info.blocks.iter().all(fits), "{DAMAGED}");
        read.network.read(file, prefix)?;
        Ok(read)
    }

    pub(super) fn deepest(&self) -> usize {
        self.stages.len()
    }

    fn shape(&self, depth: usize) -> [usize; 3] {
        self.network.nodes[self.stages[depth - 1]].shape
    }

    pub(super) fn weight_count(&self) -> usize {
        self.network.weight_count()
    }

    pub(super) fn read_maps<T: Send>(
        &self,
        images: &[f32],
        depths: &[usize],
        runtime: &Runtime,
        read: &(impl Fn(&[Map<'_>]) -> T + Sync),
    ) -> Vec<T> {
        let network = &self.network;
        let [height, width, _] = network.input;
        let batch_length = |pixels: usize| (pixels / (height * width)).max(1) * network.input_len();
        let run = |batch| self.read_batch(batch, depths, runtime, read);
        let fewest = network.fewest_pixels_in_batch();
        if network.weight_count() <= MOST_WEIGHTS_TO_COPY {
            let batches = images.par_chunks(batch_length(fewest.max(PIXELS_IN_OWN_BATCH)));
            batches.with_max_len(1).flat_map_iter(run).collect()
        } else {
            let batches = images.chunks(batch_length(fewest.max(pixels_for_the_threads())));
            batches.flat_map(run).collect()
        }
    }

    fn read_batch<T>(
        &self,
        batch: &[f32],
        depths: &[usize],
        runtime: &Runtime,
        read: impl Fn(&[Map<'_>]) -> T,
    ) -> Vec<T> {
        let network = &self.network;
        // bf16 changes one label in fifty on hard data, so it has to be asked for.
        let mut backend = runtime.backend();
        if backend.is_bf16() && runtime.precision() != Precision::Bf16 {
            backend = runtime.in_f32().backend();
        }
        let rounds_filters = runtime.integers().is_some();
        // After a fork the lock may be held for ever, so it is never waited for.
        let idle = self.idle.try_lock().ok().and_then(|mut idle| idle.pop());
        let idle = idle.filter(|engine| {
            engine.backend.name() == backend.name() && engine.rounds_filters == rounds_filters
        });
        let mut engine = idle.unwrap_or_else(|| {
            let mut engine = Engine::on(backend);
            engine.rounds_filters = rounds_filters;
            engine.load(network);
            engine
        });
        let nodes: Vec<NodeId> = depths.iter().map(|depth| self.stages[depth - 1]).collect();
        engine.infer_maps(network, batch, &nodes);
        let read_image = |image: usize| {
            let maps = depths.iter().zip(&nodes).map(|(&depth, &id)| {
                let length = network.nodes[id].len();
                Map {
                    depth,
                    shape: network.nodes[id].shape,
                    patches: &engine.maps(id)[image * length..][..length],
                    class_token: &[],
                }
            });
            read(&maps.collect::<Vec<_>>())
        };
        let results = (0..batch.len() / network.input_len())
            .map(read_image)
            .collect();
        if let Ok(mut idle) = self.idle.try_lock() {
            idle.push(engine);
        }
        results
    }

    /// The graph, and its features.
    pub(super) fn to_onnx(&self, info: &BackboneInfo) -> (Graph, Value) {
        let mut graph = Graph::new(OPSET);
        let mut values = vec![info.declare_input(&mut graph)];
        for node in &self.network.nodes[1..] {
            values.push(graph.map_node(node, &self.network.weights, &values));
        }
        let map_of = |block: &FeatureBlock| values[self.stages[block.depth - 1]];
        let features = blocks::pool_in_onnx(&mut graph, &info.blocks, map_of);
        (graph, features)
    }
}
