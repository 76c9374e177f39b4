//! Features from several depths of a network: how they are pooled, and how they are laid out.

use serde::{Deserialize, Serialize};

use crate::onnx::{Attribute, Graph, Value};

/// Which layers of a ResNet, a MobileNetV4 or a DINOv2 give the features. A user's ONNX network
/// always gives its first output.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Depths {
    /// What the network's classifier would read.
    Last,
    /// Maps of several depths, pooled by mean and by maximum. Early maps keep colour and texture,
    /// and a maximum keeps what shows in one small place.
    Several,
}

/// A run of features that come from one map.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct FeatureBlock {
    /// The stage of a convolutional network, or the layer of a transformer, counted from 1.
    pub(crate) depth: usize,
    pub(crate) pooling: BlockPooling,
    /// The number of features, one for each channel of the map.
    pub(crate) width: usize,
    /// The ONNX value that holds the map: images × channels × rows × columns.
    pub(crate) map: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum BlockPooling {
    Mean,
    Max,
    /// A transformer's class token, as a map of one pixel.
    Token,
}

/// The blocks of a graph that is being built.
#[derive(Default)]
pub(super) struct Blocks {
    blocks: Vec<FeatureBlock>,
    /// For each block: images × channels × 1 × 1.
    pooled: Vec<Value>,
}

impl Blocks {
    /// `map` has `width` channels.
    pub(super) fn push(
        &mut self,
        graph: &mut Graph,
        map: Value,
        depth: usize,
        width: usize,
        pooling: BlockPooling,
    ) {
        self.pooled.push(match pooling {
            BlockPooling::Mean => graph.node("GlobalAveragePool", &[map], &[]),
            BlockPooling::Max => graph.node("GlobalMaxPool", &[map], &[]),
            BlockPooling::Token => map,
        });
        self.blocks.push(FeatureBlock {
            depth,
            pooling,
            width,
            map: graph.name(map).into(),
        });
    }

    /// Joins the blocks into an images × features matrix, and records them in `info`.
    pub(super) fn join(self, graph: &mut Graph, info: &mut super::BackboneInfo) -> Value {
        info.dim = self.blocks.iter().map(|block| block.width).sum();
        info.blocks = self.blocks;
        let joined = graph.node("Concat", &self.pooled, &[("axis", Attribute::Int(1))]);
        graph.node("Flatten", &[joined], &[])
    }
}
