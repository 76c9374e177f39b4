//! A backbone's description, which files store beside its tensors.

use std::cmp::Reverse;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::blocks::FeatureBlock;
use super::convolutional::ConvNetPlan;
use super::transformer::TransformerPlan;
use crate::base::error::ensure;
use crate::{Result, onnx};

/// The most values in one run of a network: an RGB image of 2048 × 2048.
const MAX_INPUT_VALUES: usize = 3 * 2048 * 2048;
pub(super) const IMAGENET_MEAN: [f32; 3] = [0.485, 0.456, 0.406];
pub(super) const IMAGENET_STD: [f32; 3] = [0.229, 0.224, 0.225];
pub(super) const DAMAGED: &str =
    "does not fit its description; the model file is damaged, so copy it again";

/// What a backbone takes and gives.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct BackboneInfo {
    pub(crate) name: String,
    pub(crate) height: usize,
    pub(crate) width: usize,
    pub(crate) channels: usize,
    /// For each channel. A pixel value v in [0, 1] goes in as (v − mean) / std.
    pub(crate) mean: Vec<f32>,
    pub(crate) std: Vec<f32>,
    /// The number of features of an image.
    pub(crate) dim: usize,
    /// `None` for a network that is stored as ONNX.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) layers: Option<Layers>,
    /// What the features are pooled from, in their order. An ONNX network needs none.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) blocks: Vec<FeatureBlock>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) patch_layer: Option<PatchPlan>,
}

/// What a file's header says of a patch layer.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct PatchPlan {
    /// Those that it was trained on. A model may have gained or lost classes since.
    pub classes: Vec<String>,
    /// How many patches make a class's score.
    pub best: usize,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Layers {
    Convolutional(ConvNetPlan),
    Transformer(TransformerPlan),
}

impl BackboneInfo {
    /// The places of each block's features. The first are the nearest to what the network's
    /// classifier would read.
    pub(crate) fn blocks_deepest_first(&self) -> Vec<Range<usize>> {
        let mut places = Vec::new();
        let mut start = 0;
        for block in &self.blocks {
            places.push((block.depth, start..start + block.width));
            start += block.width;
        }
        if places.is_empty() {
            places.push((0, 0..self.dim));
        }
        places.sort_by_key(|&(depth, _)| Reverse(depth));
        places.into_iter().map(|(_, range)| range).collect()
    }

    /// With ImageNet's normalisation, which is averaged over its three channels if there is another
    /// number.
    pub(super) fn new(
        name: String,
        (height, width): (usize, usize),
        channels: usize,
        dim: usize,
    ) -> Self {
        let per_channel = |rgb: [f32; 3]| {
            if channels == 3 {
                rgb.to_vec()
            } else {
                vec![rgb.iter().sum::<f32>() / 3.0; channels]
            }
        };
        Self {
            name,
            height,
            width,
            channels,
            mean: per_channel(IMAGENET_MEAN),
            std: per_channel(IMAGENET_STD),
            dim,
            layers: None,
            blocks: Vec::new(),
            patch_layer: None,
        }
    }

    /// That of a network on our own kernels.
    pub(super) fn of_layers(
        name: String,
        size: (usize, usize),
        layers: Layers,
        blocks: Vec<FeatureBlock>,
    ) -> Self {
        let dim = blocks.iter().map(|block| block.width).sum();
        Self {
            layers: Some(layers),
            blocks,
            ..Self::new(name, size, 3, dim)
        }
    }

    /// How many of the features, at their end, come from a patch layer.
    pub(super) fn patch_scores(&self) -> usize {
        self.patch_layer
            .as_ref()
            .map_or(0, |plan| plan.classes.len())
    }

    /// Channels, height and width, in ONNX's order.
    pub(super) fn image_shape(&self) -> [usize; 3] {
        [self.channels, self.height, self.width]
    }

    /// The number of values in an image.
    pub(super) fn image_len(&self) -> usize {
        self.image_shape().iter().product()
    }

    /// A description that was read from a file may hold anything.
    pub(super) fn validate(&self) -> Result<()> {
        check_input_shape([1, self.channels, self.height, self.width])?;
        let widths = self.blocks.iter().map(|block| block.width);
        let fits_blocks = widths.fold(self.patch_scores(), usize::saturating_add) == self.dim;
        let is_usable = self.dim > 0
            && (self.layers.is_none() || fits_blocks && self.channels == 3)
            && self.mean.len() == self.channels
            && self.std.len() == self.channels
            && self.mean.iter().all(|mean| mean.is_finite())
            && self.std.iter().all(|std| std.is_normal());
        ensure!(is_usable, "{DAMAGED}");
        Ok(())
    }

    pub(super) fn check_images(&self, images: &[f32]) -> Result<()> {
        ensure!(
            images.len().is_multiple_of(self.image_len()),
            "{} values are not a whole number of {}x{}x{} images",
            images.len(),
            self.height,
            self.width,
            self.channels
        );
        Ok(())
    }

    pub(super) fn declare_input(&self, graph: &mut onnx::Graph) -> onnx::Value {
        graph.input("image", onnx::Element::F32, &self.image_shape())
    }

    /// Declares the output, and gives the content of an ONNX file.
    pub(super) fn finish(&self, mut graph: onnx::Graph, features: onnx::Value) -> Result<Vec<u8>> {
        graph.output("features", features, onnx::Element::F32, &[self.dim]);
        graph.put_last_output_first();
        graph.into_bytes()
    }
}

pub(super) fn check_input_shape(shape: [usize; 4]) -> Result<()> {
    let [batch, channels, height, width] = shape;
    ensure!(
        height > 0 && width > 0,
        "a backbone cannot take images of {height}x{width}; choose a larger size"
    );
    let values = shape.into_iter().fold(1, usize::saturating_mul);
    ensure!(
        (1..=MAX_INPUT_VALUES).contains(&values),
        "an input of {batch}x{channels}x{height}x{width} is beyond a backbone's limit of \
         1x3x2048x2048 values; choose a smaller image size"
    );
    Ok(())
}
