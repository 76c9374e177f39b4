//! A DINOv2 vision transformer, from weights named as in transformers' `Dinov2Model`.
//!
//! Tokens travel as one (images · tokens) × width matrix, so that each linear layer is one `Gemm` with its bias.

use super::BackboneInfo;
use super::weights::{Weights, scale_outputs};
use crate::base::error::ensure;
use crate::onnx::{Attribute::*, Graph, Value};
use crate::{Monitor, Result};

/// The first with a `Gelu` operator.
const OPSET: i64 = 20;
/// The weights do not tell the number of heads, but every published DINOv2 has heads of this width.
const HEAD_WIDTH: usize = 64;
const LAYER_NORM_EPSILON: f32 = 1e-6;
/// Attention's memory grows with the square of this.
const MAX_PATCHES: usize = 64 * 64;
const PROJECTION: &str = "embeddings.patch_embeddings.projection";
const POSITIONS: &str = "embeddings.position_embeddings";

pub(super) fn recognises(weights: &Weights) -> bool {
    weights.contains("embeddings.cls_token")
        && weights.contains("encoder.layer.0.layer_scale1.lambda1")
}

/// The features are the class token after the last layer norm.
pub(super) fn build(
    weights: Weights,
    size: (usize, usize),
    monitor: &dyn Monitor,
) -> Result<(BackboneInfo, Vec<u8>)> {
    let [width, _, patch, _] = weights.shape(&format!("{PROJECTION}.weight"))?;
    ensure!(
        width.is_multiple_of(HEAD_WIDTH),
        "is an unknown variant of DINOv2, {width} wide; export it to ONNX"
    );
    let grid = patch_grid(size, patch, monitor)?;
    let name = match width {
        384 => "dinov2-small",
        768 => "dinov2-base",
        1024 => "dinov2-large",
        _ => "dinov2",
    };
    let info = BackboneInfo::new(name.into(), size, 3, width);

    let mut net = Builder {
        graph: Graph::new(OPSET),
        weights,
        width,
        tokens: 1 + grid.0 * grid.1,
    };
    let image = info.input(&mut net.graph);
    let mut tokens = net.embed(image, patch, grid)?;
    for name in (0..).map(|index| format!("encoder.layer.{index}")) {
        if !net
            .weights
            .contains(&format!("{name}.layer_scale1.lambda1"))
        {
            break;
        }
        tokens = net.layer(tokens, &name)?;
    }
    // Picking the class token earlier would save work, but rten rounds a one-row product by the number of threads.
    let images = net
        .graph
        .reshape(tokens, &[-1, net.tokens as i64, width as i64]);
    let class_token = net.graph.select(images, 1, 0);
    let features = net.layer_norm(class_token, "layernorm")?;

    net.weights.finish(|name| name == "embeddings.mask_token")?;
    info.finish(net.graph, features)
}

/// The rows and columns of whole patches in an image.
fn patch_grid(
    (height, width): (usize, usize),
    patch: usize,
    monitor: &dyn Monitor,
) -> Result<(usize, usize)> {
    let (rows, columns) = (height / patch, width / patch);
    let largest = MAX_PATCHES.isqrt() * patch;
    ensure!(
        (1..=MAX_PATCHES).contains(&(rows * columns)),
        "DINOv2 cannot take images of {height}x{width}; choose a size from {patch}x{patch} to {largest}x{largest}"
    );
    if (rows * patch, columns * patch) != (height, width) {
        monitor.warn(format!(
            "DINOv2 sees only the top left {}x{} of a {height}x{width} image; choose multiples of {patch}",
            rows * patch,
            columns * patch
        ));
    }
    Ok((rows, columns))
}

struct Builder<'a> {
    graph: Graph,
    weights: Weights<'a>,
    width: usize,
    /// For each image, the class token included.
    tokens: usize,
}

impl Builder<'_> {
    fn embed(&mut self, image: Value, patch: usize, grid: (usize, usize)) -> Result<Value> {
        let width = self.width;
        let shape = [width, 3, patch, patch];
        let weight = self.weights.take(&format!("{PROJECTION}.weight"), &shape)?;
        let bias = self.weights.take(&format!("{PROJECTION}.bias"), &[width])?;
        let map = self.graph.convolve(image, shape, &weight, &bias, patch, 0);
        let columns = self.graph.reshape(map, &[0, 0, -1]);
        let patches = self.graph.transpose(columns, &[0, 2, 1]);

        let [_, stored, _] = self.weights.shape(POSITIONS)?;
        let side = (stored - 1).isqrt().max(1);
        let table = self.weights.take(POSITIONS, &[1, 1 + side * side, width])?;
        let class_token = self.weights.take("embeddings.cls_token", &[1, 1, width])?;
        // The class token is the same for all images, so it joins the position table and meets a row of zeros.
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

    fn layer(&mut self, input: Value, name: &str) -> Result<Value> {
        let (width, part) = (self.width, |part: &str| format!("{name}.{part}"));
        let normed = self.layer_norm(input, &part("norm1"))?;
        let mixed = self.attention(normed, &part("attention.attention"))?;
        let scale = self.weights.take(&part("layer_scale1.lambda1"), &[width])?;
        let update = self.linear(mixed, &part("attention.output.dense"), width, &scale)?;
        let input = self.graph.node("Add", &[update, input], &[]);

        let normed = self.layer_norm(input, &part("norm2"))?;
        let [hidden_width, _] = self.weights.shape(&part("mlp.fc1.weight"))?;
        let hidden = self.linear(normed, &part("mlp.fc1"), width, &vec![1.0; hidden_width])?;
        let hidden = self.graph.node("Gelu", &[hidden], &[]);
        let scale = self.weights.take(&part("layer_scale2.lambda1"), &[width])?;
        let update = self.linear(hidden, &part("mlp.fc2"), hidden_width, &scale)?;
        Ok(self.graph.node("Add", &[update, input], &[]))
    }

    fn attention(&mut self, input: Value, name: &str) -> Result<Value> {
        let width = self.width;
        let by_head = [
            -1,
            self.tokens as i64,
            (width / HEAD_WIDTH) as i64,
            HEAD_WIDTH as i64,
        ];
        let mut heads = |part, factor, order: [i64; 4]| -> Result<Value> {
            let rows = self.linear(
                input,
                &format!("{name}.{part}"),
                width,
                &vec![factor; width],
            )?;
            let split = self.graph.reshape(rows, &by_head);
            Ok(self.graph.transpose(split, &order))
        };
        let queries = heads("query", (HEAD_WIDTH as f32).sqrt().recip(), [0, 2, 1, 3])?;
        let keys = heads("key", 1.0, [0, 2, 3, 1])?;
        let values = heads("value", 1.0, [0, 2, 1, 3])?;
        let scores = self.graph.node("MatMul", &[queries, keys], &[]);
        let shares = self.graph.node("Softmax", &[scores], &[("axis", Int(-1))]);
        let mixed = self.graph.node("MatMul", &[shares, values], &[]);
        let joined = self.graph.transpose(mixed, &[0, 2, 1, 3]);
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
        let mut weight = self
            .weights
            .take(&format!("{name}.weight"), &[factors.len(), inputs])?;
        let mut bias = self
            .weights
            .take(&format!("{name}.bias"), &[factors.len()])?;
        scale_outputs(&mut weight, &mut bias, factors);
        Ok(self.graph.linear(input, &weight, &bias))
    }

    fn layer_norm(&mut self, input: Value, name: &str) -> Result<Value> {
        let shape = [self.width];
        let gain = self.graph.floats(
            &shape,
            &self.weights.take(&format!("{name}.weight"), &shape)?,
        );
        let shift = self
            .graph
            .floats(&shape, &self.weights.take(&format!("{name}.bias"), &shape)?);
        Ok(self.graph.node(
            "LayerNormalization",
            &[input, gain, shift],
            &[("epsilon", Float(LAYER_NORM_EPSILON))],
        ))
    }
}

/// Resizes a side × side table of vectors as PyTorch's bicubic `interpolate` does without `align_corners`.
fn resize_bicubic(table: &[f32], side: usize, (rows, columns): (usize, usize)) -> Vec<f32> {
    let width = table.len() / (side * side);
    let mut resized = vec![0.0; rows * columns * width];
    for (cell, sum) in resized.chunks_mut(width).enumerate() {
        for (row, row_weight) in cubic_taps(cell / columns, rows, side) {
            for (column, column_weight) in cubic_taps(cell % columns, columns, side) {
                let source = &table[(row * side + column) * width..][..width];
                sum.iter_mut()
                    .zip(source)
                    .for_each(|(sum, value)| *sum += row_weight * column_weight * value);
            }
        }
    }
    resized
}

/// The four source positions behind one of `targets` positions, and their weights under Keys' kernel.
fn cubic_taps(target: usize, targets: usize, sources: usize) -> [(usize, f32); 4] {
    const A: f32 = -0.75;
    let centre = (target as f32 + 0.5) * sources as f32 / targets as f32 - 0.5;
    [-1.0, 0.0, 1.0, 2.0].map(|step| {
        let source = centre.floor() + step;
        let weight = match (source - centre).abs() {
            x @ ..=1.0 => ((A + 2.0) * x - (A + 3.0)) * x * x + 1.0,
            x => (((x - 5.0) * x + 8.0) * x - 4.0) * A,
        };
        ((source.max(0.0) as usize).min(sources - 1), weight)
    })
}
