//! A DINOv2 vision transformer, from weights named as in transformers' `Dinov2Model`.
//!
//! Tokens travel as one (images · tokens) × width matrix, so that each linear layer is one `Gemm`
//! with its bias.

use super::bicubic::resize_bicubic;
use super::blocks::Blocks;
use super::weights::{Weights, scale_outputs};
use super::{BackboneInfo, BlockPooling, Depths};
use crate::base::error::ensure;
use crate::onnx::{Attribute::*, Graph, Value};
use crate::{Monitor, Result};

/// The first with a `Gelu` operator.
const OPSET: i64 = 20;
/// The weights do not tell the number of heads, but every published DINOv2 has heads of this width.
const HEAD_WIDTH: usize = 64;
/// `layer_norm_eps` in transformers' `Dinov2Config`.
const LAYER_NORM_EPSILON: f32 = 1e-6;
/// Attention's memory grows with the square of this.
const MAX_PATCHES: usize = 64 * 64;
/// The work of fitting an LDA grows with the cube of the features. Small has five blocks within
/// this, and base and large have two.
const MAX_FEATURES: usize = 2048;
/// Each variant's width and name.
const NAMES: [(usize, &str); 3] = [
    (384, "dinov2-small"),
    (768, "dinov2-base"),
    (1024, "dinov2-large"),
];
const OTHER_NAME: &str = "dinov2";
const PROJECTION: &str = "embeddings.patch_embeddings.projection";
const POSITIONS: &str = "embeddings.position_embeddings";

/// What an attention layer's four linear layers are called, inside `encoder.layer.N.attention`.
struct AttentionNames {
    query: &'static str,
    key: &'static str,
    value: &'static str,
    output: &'static str,
}

/// In the published files.
const ORIGINAL_NAMES: AttentionNames = AttentionNames {
    query: "attention.query",
    key: "attention.key",
    value: "attention.value",
    output: "output.dense",
};
/// In the `state_dict()` of transformers 5.27.
const PROJ_NAMES: AttentionNames = AttentionNames {
    query: "q_proj",
    key: "k_proj",
    value: "v_proj",
    output: "o_proj",
};

pub(super) fn recognises(weights: &Weights) -> bool {
    weights.contains("embeddings.cls_token")
        && weights.contains("encoder.layer.0.layer_scale1.lambda1")
}

/// Whether [`build`] may have given this name.
pub(super) fn is_name(name: &str) -> bool {
    name == OTHER_NAME || NAMES.iter().any(|(_, known)| *known == name)
}

/// A classifier would read the class token after the last layer norm.
pub(super) fn build(
    weights: Weights,
    size: (usize, usize),
    depths: Depths,
    monitor: &dyn Monitor,
) -> Result<(BackboneInfo, Vec<u8>)> {
    let [width, _, patch, _] = weights.shape(&format!("{PROJECTION}.weight"))?;
    ensure!(
        width.is_multiple_of(HEAD_WIDTH),
        "is an unknown variant of DINOv2, {width} wide; export it to ONNX"
    );
    let (rows, columns) = patch_grid(size, patch, monitor)?;
    let variant = NAMES.into_iter().find(|(known, _)| *known == width);
    let name = variant.map_or(OTHER_NAME, |(_, name)| name);
    let mut info = BackboneInfo::new(name.into(), size, 3, width);

    let names = if weights.contains("encoder.layer.0.attention.q_proj.weight") {
        PROJ_NAMES
    } else {
        ORIGINAL_NAMES
    };
    let mut net = Builder {
        names,
        graph: Graph::new(OPSET),
        weights,
        width,
        tokens: 1 + rows * columns,
    };
    let image = info.declare_input(&mut net.graph);
    let mut tokens = net.embed(image, patch, (rows, columns))?;
    let mut after_layers = Vec::new();
    for name in (0..).map(|index| format!("encoder.layer.{index}")) {
        let layer_scale = format!("{name}.layer_scale1.lambda1");
        if !net.weights.contains(&layer_scale) {
            break;
        }
        tokens = net.layer(tokens, &name)?;
        after_layers.push(tokens);
    }
    let features = match depths {
        Depths::Last => net.class_token(tokens)?,
        Depths::Several => {
            let blocks = net.blocks(&after_layers, (rows, columns))?;
            blocks.join(&mut net.graph, &mut info)
        }
    };

    net.weights.finish(|name| name == "embeddings.mask_token")?;
    info.finish(net.graph, features)
}

/// The rows and columns of whole patches in an image.
fn patch_grid(
    (height, width): (usize, usize),
    patch: usize,
    monitor: &dyn Monitor,
) -> Result<(usize, usize)> {
    let rows = height / patch;
    let columns = width / patch;
    let largest = MAX_PATCHES.isqrt() * patch;
    ensure!(
        (1..=MAX_PATCHES).contains(&(rows * columns)),
        "DINOv2 cannot take images of {height}x{width}; \
         choose a size from {patch}x{patch} to {largest}x{largest}"
    );
    if !height.is_multiple_of(patch) || !width.is_multiple_of(patch) {
        monitor.warn(format!(
            "DINOv2 sees only the top left {}x{} of a {height}x{width} image; \
             choose multiples of {patch}",
            rows * patch,
            columns * patch
        ));
    }
    Ok((rows, columns))
}

struct Builder<'a> {
    graph: Graph,
    weights: Weights<'a>,
    names: AttentionNames,
    width: usize,
    /// For each image, the class token included.
    tokens: usize,
}

impl Builder<'_> {
    /// From images to tokens: the class token, then each patch, with their positions added.
    fn embed(&mut self, image: Value, patch: usize, grid: (usize, usize)) -> Result<Value> {
        let width = self.width;
        let shape = [width, 3, patch, patch];
        let weight = self.weights.take(&format!("{PROJECTION}.weight"), &shape)?;
        let bias = self.weights.take(&format!("{PROJECTION}.bias"), &[width])?;
        let map = self.graph.convolve(image, shape, &weight, &bias, patch, 0);
        // images × width × rows × columns becomes images × patches × width.
        let columns = self.graph.reshape(map, &[0, 0, -1]);
        let patches = self.graph.transpose(columns, &[0, 2, 1]);

        let [_, stored_tokens, _] = self.weights.shape(POSITIONS)?;
        let side = (stored_tokens - 1).isqrt().max(1);
        let table = self.weights.take(POSITIONS, &[1, 1 + side * side, width])?;
        let class_token = self.weights.take("embeddings.cls_token", &[1, 1, width])?;
        // The class token is the same for all images, so it joins the position table and meets a
        // row of zeros.
        let mut offsets: Vec<_> = class_token
            .iter()
            .zip(&table)
            .map(|(token, position)| token + position)
            .collect();
        offsets.extend(resize_bicubic(&table[width..], side, grid));
        let offsets = self.graph.floats(&[self.tokens, width], &offsets);
        let padding = self.graph.ints(&[6], &[0, 1, 0, 0, 0, 0]);
        let padded = self.graph.node("Pad", &[patches, padding], &[]);
        let tokens = self.graph.node("Add", &[padded, offsets], &[]);
        Ok(self.graph.reshape(tokens, &[-1, width as i64]))
    }

    fn class_token(&mut self, tokens: Value) -> Result<Value> {
        // Picking it earlier would save work, but rten rounds a one-row product by the number of
        // threads.
        let by_image = [-1, self.tokens as i64, self.width as i64];
        let tokens = self.graph.reshape(tokens, &by_image);
        let class_token = self.graph.select(tokens, 1, 0);
        self.layer_norm(class_token, "layernorm")
    }

    /// The class token, and the mean and maximum of the patches after the last layer and the middle
    /// one, as far as [`MAX_FEATURES`] allows. All go through the last layer norm.
    fn blocks(
        &mut self,
        after_layers: &[Value],
        (rows, columns): (usize, usize),
    ) -> Result<Blocks> {
        let width = self.width;
        let norm = self.norm_weights("layernorm")?;
        let by_image = [-1, self.tokens as i64, width as i64];
        let last = after_layers.len();
        let mut blocks = Blocks::default();
        let mut room = (MAX_FEATURES / width).max(1);
        for (nth, depth) in [last, last.div_ceil(2)].into_iter().enumerate() {
            if room == 0 {
                break;
            }
            let normed = self.normalise(after_layers[depth - 1], norm);
            let graph = &mut self.graph;
            let tokens = graph.reshape(normed, &by_image);
            if nth == 0 {
                let token = graph.slice(tokens, 1, 0..1);
                let map = graph.reshape(token, &[-1, width as i64, 1, 1]);
                blocks.push(graph, map, depth, width, BlockPooling::Token);
                room -= 1;
            }
            let patches = graph.slice(tokens, 1, 1..self.tokens as i64);
            let planes = graph.transpose(patches, &[0, 2, 1]);
            let map = graph.reshape(planes, &[-1, width as i64, rows as i64, columns as i64]);
            for pooling in [BlockPooling::Mean, BlockPooling::Max]
                .into_iter()
                .take(room)
            {
                blocks.push(graph, map, depth, width, pooling);
                room -= 1;
            }
        }
        Ok(blocks)
    }

    /// A pre-norm transformer layer. Each layer scale is folded into the linear layer before it.
    fn layer(&mut self, input: Value, name: &str) -> Result<Value> {
        let width = self.width;
        let part = |part: &str| format!("{name}.{part}");
        let normed = self.layer_norm(input, &part("norm1"))?;
        let attended = self.attention(normed, &part("attention"))?;
        let scale = self.weights.take(&part("layer_scale1.lambda1"), &[width])?;
        let projection = format!("{name}.attention.{}", self.names.output);
        let update = self.linear(attended, &projection, width, &scale)?;
        let input = self.graph.node("Add", &[update, input], &[]);

        let normed = self.layer_norm(input, &part("norm2"))?;
        let [hidden_width, _] = self.weights.shape(&part("mlp.fc1.weight"))?;
        let hidden = self.linear(normed, &part("mlp.fc1"), width, &vec![1.0; hidden_width])?;
        let hidden = self.graph.node("Gelu", &[hidden], &[]);
        let scale = self.weights.take(&part("layer_scale2.lambda1"), &[width])?;
        let update = self.linear(hidden, &part("mlp.fc2"), hidden_width, &scale)?;
        Ok(self.graph.node("Add", &[update, input], &[]))
    }

    /// Multi-head self-attention, without its output projection.
    fn attention(&mut self, input: Value, name: &str) -> Result<Value> {
        let width = self.width;
        let heads = (width / HEAD_WIDTH) as i64;
        let by_head = [-1, self.tokens as i64, heads, HEAD_WIDTH as i64];
        let AttentionNames {
            query, key, value, ..
        } = self.names;
        let mut project = |part, factor, order: [i64; 4]| -> Result<Value> {
            let name = format!("{name}.{part}");
            let projected = self.linear(input, &name, width, &vec![factor; width])?;
            let split = self.graph.reshape(projected, &by_head);
            Ok(self.graph.transpose(split, &order))
        };
        // Queries and values become images × heads × tokens × head width, and keys the transpose.
        let scale = (HEAD_WIDTH as f32).sqrt().recip();
        let queries = project(query, scale, [0, 2, 1, 3])?;
        let keys = project(key, 1.0, [0, 2, 3, 1])?;
        let values = project(value, 1.0, [0, 2, 1, 3])?;
        let scores = self.graph.node("MatMul", &[queries, keys], &[]);
        let attention = self.graph.node("Softmax", &[scores], &[("axis", Int(-1))]);
        let attended = self.graph.node("MatMul", &[attention, values], &[]);
        let joined = self.graph.transpose(attended, &[0, 2, 1, 3]);
        Ok(self.graph.reshape(joined, &[-1, width as i64]))
    }

    /// A linear layer with a factor for each output folded in.
    fn linear(
        &mut self,
        input: Value,
        name: &str,
        inputs: usize,
        factors: &[f32],
    ) -> Result<Value> {
        let outputs = factors.len();
        let mut take = |part, shape: &[usize]| self.weights.take(&format!("{name}.{part}"), shape);
        let mut weight = take("weight", &[outputs, inputs])?;
        let mut bias = take("bias", &[outputs])?;
        scale_outputs(&mut weight, &mut bias, factors);
        Ok(self.graph.linear(input, &weight, &bias))
    }

    fn layer_norm(&mut self, input: Value, name: &str) -> Result<Value> {
        let norm = self.norm_weights(name)?;
        Ok(self.normalise(input, norm))
    }

    /// A layer norm's gain and shift.
    fn norm_weights(&mut self, name: &str) -> Result<[Value; 2]> {
        let shape = [self.width];
        let gain = self.weights.take(&format!("{name}.weight"), &shape)?;
        let shift = self.weights.take(&format!("{name}.bias"), &shape)?;
        let gain = self.graph.floats(&shape, &gain);
        let shift = self.graph.floats(&shape, &shift);
        Ok([gain, shift])
    }

    fn normalise(&mut self, input: Value, [gain, shift]: [Value; 2]) -> Value {
        let inputs = [input, gain, shift];
        let epsilon = [("epsilon", Float(LAYER_NORM_EPSILON))];
        self.graph.node("LayerNormalization", &inputs, &epsilon)
    }
}

#[cfg(test)]
mod tests {
    use safetensors::Dtype;
    use safetensors::tensor::TensorView;

    use super::*;
    use crate::Silent;

    /// The graph of a one-layer network, in which the nth tensor is filled with n.
    fn graph(attention_names: [&str; 4]) -> Result<Vec<u8>> {
        let part = |part: &str| format!("encoder.layer.0.{part}");
        let mut layers = vec![
            (PROJECTION.into(), vec![64, 3, 4, 4]),
            ("layernorm".into(), vec![64]),
        ];
        layers.extend(["norm1", "norm2"].map(|name| (part(name), vec![64])));
        layers.extend(["mlp.fc1", "mlp.fc2"].map(|name| (part(name), vec![64, 64])));
        for name in attention_names {
            layers.push((part(&format!("attention.{name}")), vec![64, 64]));
        }
        let mut shapes = vec![
            ("embeddings.cls_token".into(), vec![1, 1, 64]),
            (POSITIONS.into(), vec![1, 2, 64]),
            (part("layer_scale1.lambda1"), vec![64]),
            (part("layer_scale2.lambda1"), vec![64]),
        ];
        for (name, shape) in layers {
            shapes.push((format!("{name}.weight"), shape));
            shapes.push((format!("{name}.bias"), vec![64]));
        }
        let mut contents = Vec::new();
        for (index, (_, shape)) in shapes.iter().enumerate() {
            contents.push((index as f32).to_le_bytes().repeat(shape.iter().product()));
        }
        let mut tensors = Vec::new();
        for ((name, shape), bytes) in shapes.into_iter().zip(&contents) {
            tensors.push((name, TensorView::new(Dtype::F32, shape, bytes).unwrap()));
        }
        let file = safetensors::serialize(tensors, None).unwrap();
        let (_, onnx) = build(Weights::new(&file)?, (4, 4), Depths::Last, &Silent)?;
        Ok(onnx)
    }

    #[test]
    fn old_and_new_names_of_attention_tensors_give_one_graph() {
        let old = [
            "attention.query",
            "attention.key",
            "attention.value",
            "output.dense",
        ];
        let old = graph(old).unwrap();
        assert!(graph(["q_proj", "k_proj", "v_proj", "o_proj"]).unwrap() == old);
        assert!(graph(["k_proj", "q_proj", "v_proj", "o_proj"]).unwrap() != old);
        let mixed = graph(["q_proj", "k_proj", "v_proj", "output.dense"]);
        assert!(mixed.unwrap_err().to_string().contains("o_proj"));
    }
}
