//! A network's maps, and how those of several depths are pooled into its features.

use serde::{Deserialize, Serialize};

use crate::net::Pooling;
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

/// What a network makes of one image at one depth.
pub(crate) struct Map<'a> {
    pub depth: usize,
    /// Rows, columns and channels.
    pub shape: [usize; 3],
    /// A vector for each patch, row by row. A transformer's have been through its last layer norm.
    pub patches: &'a [f32],
    /// Empty unless the network is a transformer.
    pub class_token: &'a [f32],
}

/// A run of features that come from one map.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct FeatureBlock {
    pub depth: usize,
    pub pooling: BlockPooling,
    /// The number of features, one for each channel of the map.
    pub width: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum BlockPooling {
    Mean,
    Max,
    /// A transformer's class token.
    Token,
}

/// Those that `blocks` read, each once.
pub(super) fn depths(blocks: &[FeatureBlock]) -> Vec<usize> {
    let mut depths: Vec<usize> = blocks.iter().map(|block| block.depth).collect();
    depths.sort_unstable();
    depths.dedup();
    depths
}

/// One image's features, from its maps at the blocks' [`depths`].
pub(super) fn pool(blocks: &[FeatureBlock], maps: &[Map<'_>]) -> Vec<f32> {
    let mut features = Vec::new();
    for block in blocks {
        let map = maps.iter().find(|map| map.depth == block.depth);
        let map = map.expect("each block's depth has a map");
        let [_, _, channels] = map.shape;
        let mut pooled = vec![0.0; channels];
        match block.pooling {
            BlockPooling::Mean => Pooling::Average.apply(map.patches, &mut pooled),
            BlockPooling::Max => Pooling::Max.apply(map.patches, &mut pooled),
            BlockPooling::Token => pooled.copy_from_slice(map.class_token),
        }
        features.extend(pooled);
    }
    features
}

/// The same in ONNX. `map_of` gives what a block reads, as images × channels × rows × columns.
pub(super) fn pool_in_onnx(
    graph: &mut Graph,
    blocks: &[FeatureBlock],
    map_of: impl Fn(&FeatureBlock) -> Value,
) -> Value {
    let pooled = blocks.iter().map(|block| match block.pooling {
        BlockPooling::Mean => graph.node("GlobalAveragePool", &[map_of(block)], &[]),
        BlockPooling::Max => graph.node("GlobalMaxPool", &[map_of(block)], &[]),
        BlockPooling::Token => map_of(block),
    });
    let joined = match pooled.collect::<Vec<_>>()[..] {
        [only] => only,
        ref several => graph.node("Concat", several, &[("axis", Attribute::Int(1))]),
    };
    graph.node("Flatten", &[joined], &[])
}
