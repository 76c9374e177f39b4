//! Reading DINOv2 from weights named as in transformers' `Dinov2Model`.

use siamlda_kernels::transformer as kernels;
use siamlda_kernels::transformer::{HEAD_WIDTH, Layer, LayerNorm, Linear, Transformer};

use super::bicubic::resize_bicubic;
use super::{Tiling, TransformerPlan, VisionTransformer};
use crate::Result;
use crate::base::error::ensure;
use crate::model::backbone::blocks::BlockPooling::{Max, Mean, Token};
use crate::model::backbone::blocks::{Depths, FeatureBlock};
use crate::model::backbone::info::{BackboneInfo, Layers, check_input_shape};
use crate::model::backbone::weights::Weights;

/// The work of fitting an LDA grows with the cube of the features. Small has five blocks within
/// this, and base and large have two.
const MAX_FEATURES: usize = 2048;
const PROJECTION: &str = "embeddings.patch_embeddings.projection";
const POSITIONS: &str = "embeddings.position_embeddings";
/// Attention's query, key, value and output layers, in the published files.
const ORIGINAL_NAMES: [&str; 4] = [
    "attention.query",
    "attention.key",
    "attention.value",
    "output.dense",
];
/// The same in the `state_dict()` of transformers 5.27.
const PROJ_NAMES: [&str; 4] = ["q_proj", "k_proj", "v_proj", "o_proj"];

pub(in crate::model::backbone) fn recognises(weights: &Weights) -> bool {
    weights.contains("embeddings.cls_token") && has_layer(weights, 0)
}

fn has_layer(weights: &Weights, layer: usize) -> bool {
    weights.contains(&format!("encoder.layer.{layer}.layer_scale1.lambda1"))
}

impl VisionTransformer {
    /// `size` is rounded to whole patches, so that no pixel goes unseen.
    pub(in crate::model::backbone) fn open(
        weights: Weights,
        (height, width): (usize, usize),
        depths: Depths,
        rounded: bool,
    ) -> Result<(BackboneInfo, Self)> {
        let [_, _, patch, _] = weights.shape(&format!("{PROJECTION}.weight"))?;
        let grid = [height, width].map(|side| ((side + patch / 2) / patch).max(1));
        let size = (grid[0] * patch, grid[1] * patch);
        check_input_shape([1, 3, size.0, size.1])?;
        let plan = plan_of(&weights, Tiling::tile_for(grid), rounded)?;
        let tiling = Tiling::new(grid, plan.tile).expect("the tile was chosen for the grid");
        let name = match plan.width {
            384 => "dinov2-small",
            768 => "dinov2-base",
            1024 => "dinov2-large",
            _ => "dinov2",
        };
        let blocks = feature_blocks(plan, depths);
        let info = BackboneInfo::of_layers(name.into(), size, Layers::Transformer(plan), blocks);
        let weights = Reader { weights, plan }.transformer()?;
        Ok((
            info,
            Self {
                plan,
                tiling,
                weights,
            },
        ))
    }
}

/// The weights do not tell the number of heads, but every published DINOv2 has heads of 64.
fn plan_of(weights: &Weights, tile: [usize; 2], rounded: bool) -> Result<TransformerPlan> {
    let [width, _, patch, _] = weights.shape(&format!("{PROJECTION}.weight"))?;
    let [hidden, _] = weights.shape("encoder.layer.0.mlp.fc1.weight")?;
    let plan = TransformerPlan {
        patch,
        tile,
        width,
        hidden,
        layers: (0..).take_while(|&layer| has_layer(weights, layer)).count(),
        rounded,
    };
    ensure!(
        plan.is_supported(),
        "is an unknown variant of DINOv2, {width} and {hidden} wide; export it to ONNX"
    );
    Ok(plan)
}

/// The class token, which a classifier would read. Then the mean and maximum of the patches after
/// the last layer and the middle one, as far as [`MAX_FEATURES`] allows.
fn feature_blocks(plan: TransformerPlan, depths: Depths) -> Vec<FeatureBlock> {
    let count = match depths {
        Depths::Last => 1,
        Depths::Several => (MAX_FEATURES / plan.width).max(1),
    };
    let last = plan.layers;
    let middle = last.div_ceil(2);
    let blocks = [
        (last, Token),
        (last, Mean),
        (last, Max),
        (middle, Mean),
        (middle, Max),
    ];
    let block = |(depth, pooling)| FeatureBlock {
        depth,
        pooling,
        width: plan.width,
    };
    blocks.into_iter().take(count).map(block).collect()
}

struct Reader<'a> {
    weights: Weights<'a>,
    plan: TransformerPlan,
}

impl Reader<'_> {
    fn transformer(mut self) -> Result<Transformer> {
        let embedding = self.embedding()?;
        let layers = (0..self.plan.layers).map(|layer| self.layer(layer));
        let transformer = Transformer {
            layers: layers.collect::<Result<_>>()?,
            positions: self.positions(embedding.bias())?,
            norm: self.layer_norm("layernorm")?,
            embedding,
        };
        self.weights
            .finish(|name| name == "embeddings.mask_token")?;
        Ok(transformer)
    }

    /// It is a hundredth of the weights, and stays exact.
    fn embedding(&mut self) -> Result<Linear> {
        let TransformerPlan { patch, width, .. } = self.plan;
        let shape = [width, 3, patch, patch];
        let planes = self.weights.take(&format!("{PROJECTION}.weight"), &shape)?;
        let bias = self.weights.take(&format!("{PROJECTION}.bias"), &[width])?;
        let mut matrix = Vec::with_capacity(planes.len());
        for colours in planes.chunks(self.plan.patch_len()) {
            for pixel in 0..patch * patch {
                matrix.extend(colours[pixel..].iter().step_by(patch * patch));
            }
        }
        Ok(Linear::new(kernels::Weights::Exact(matrix), bias))
    }

    /// The class token is the same for all images, so it joins its position. The embedding's `bias`
    /// will be added to it, and is taken off here.
    fn positions(&mut self, bias: &[f32]) -> Result<Vec<f32>> {
        let width = self.plan.width;
        let [_, stored_tokens, _] = self.weights.shape(POSITIONS)?;
        let side = (stored_tokens - 1).isqrt().max(1);
        let table = self.weights.take(POSITIONS, &[1, 1 + side * side, width])?;
        let class_token = self.weights.take("embeddings.cls_token", &[1, 1, width])?;
        let first = (0..width).map(|at| class_token[at] + table[at] - bias[at]);
        Ok(first
            .chain(resize_bicubic(&table[width..], side, self.plan.tile.into()))
            .collect())
    }

    /// The layer scales and attention's scale are folded into the linear layers before them.
    fn layer(&mut self, index: usize) -> Result<Layer> {
        let TransformerPlan { width, hidden, .. } = self.plan;
        let name = |part: &str| format!("encoder.layer.{index}.{part}");
        let attention = if self.weights.contains(&name("attention.q_proj.weight")) {
            PROJ_NAMES
        } else {
            ORIGINAL_NAMES
        };
        let [query, key, value, output] = attention.map(|part| name(&format!("attention.{part}")));
        let ones = vec![1.0; width];
        let query_scale = vec![(HEAD_WIDTH as f32).sqrt().recip(); width];
        let first_scale = self.weights.take(&name("layer_scale1.lambda1"), &[width])?;
        let second_scale = self.weights.take(&name("layer_scale2.lambda1"), &[width])?;
        let (matrix, mut bias) = self.stack(
            width,
            &[(query, &query_scale), (key, &ones), (value, &ones)],
        )?;
        // The keys' bias adds the same to all scores of a query, which softmax ignores. It is
        // several times the size of the rest of a key, and would use up the digits of bf16.
        bias[width..2 * width].fill(0.0);
        Ok(Layer {
            attention_norm: self.layer_norm(&name("norm1"))?,
            query_key_value: self.linear_of(matrix, bias),
            projection: self.linear(width, output, &first_scale)?,
            mlp_norm: self.layer_norm(&name("norm2"))?,
            expansion: self.linear(width, name("mlp.fc1"), &vec![1.0; hidden])?,
            contraction: self.linear(hidden, name("mlp.fc2"), &second_scale)?,
        })
    }

    /// With a factor for each output.
    fn linear(&mut self, inputs: usize, name: String, factors: &[f32]) -> Result<Linear> {
        let (matrix, bias) = self.stack(inputs, &[(name, factors)])?;
        Ok(self.linear_of(matrix, bias))
    }

    /// The matrix and bias with the outputs of all `parts`. Each is a name, and a factor for each
    /// output.
    fn stack(&mut self, inputs: usize, parts: &[(String, &[f32])]) -> Result<(Vec<f32>, Vec<f32>)> {
        let mut matrix = Vec::new();
        let mut bias = Vec::new();
        for (name, factors) in parts {
            let outputs = factors.len();
            let rows = self
                .weights
                .take(&format!("{name}.weight"), &[outputs, inputs])?;
            let shifts = self.weights.take(&format!("{name}.bias"), &[outputs])?;
            for ((row, shift), factor) in rows.chunks(inputs).zip(shifts).zip(*factors) {
                matrix.extend(row.iter().map(|weight| weight * factor));
                bias.push(shift * factor);
            }
        }
        Ok((matrix, bias))
    }

    fn linear_of(&self, matrix: Vec<f32>, bias: Vec<f32>) -> Linear {
        if self.plan.rounded {
            Linear::rounded(matrix, bias)
        } else {
            Linear::new(kernels::Weights::Exact(matrix), bias)
        }
    }

    fn layer_norm(&mut self, name: &str) -> Result<LayerNorm> {
        let shape = [self.plan.width];
        Ok(LayerNorm {
            gain: self.weights.take(&format!("{name}.weight"), &shape)?,
            bias: self.weights.take(&format!("{name}.bias"), &shape)?,
        })
    }
}
