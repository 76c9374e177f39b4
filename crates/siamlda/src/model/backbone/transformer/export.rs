//! A transformer as ONNX nodes, which compute in f32.
//!
//! Tokens travel as one (images · tiles · tokens) × width matrix, so that each linear layer is one `Gemm`
//! with its bias.

use std::collections::HashMap;

use siamlda_kernels::transformer::{
    HADAMARD_SIDE, HEAD_WIDTH, Layer, LayerNorm, Linear, Weights, hadamard,
};

use super::{Tiling, VisionTransformer};
use crate::model::backbone::PatchLayer;
use crate::model::backbone::blocks::{self, BlockPooling, FeatureBlock};
use crate::model::backbone::info::BackboneInfo;
use crate::onnx::Attribute::{Float, Int};
use crate::onnx::{Constants, Element, Graph, Value};

/// The first with a `Gelu` operator.
const OPSET: i64 = 20;

impl VisionTransformer {
    /// The graph, and its features.
    pub(in crate::model::backbone) fn to_onnx(
        &self,
        info: &BackboneInfo,
        patch_layer: Option<&PatchLayer>,
        with_last_map: bool,
        constants: Constants,
    ) -> (Graph, Value) {
        let mut graph = Graph::new(OPSET);
        let is_compact = self.plan.rounded && constants == Constants::Compact;
        let mut builder = Builder {
            hadamard: is_compact.then(|| hadamard_matrix(&mut graph)),
            graph,
            network: self,
            tokens: self.weights.tokens() as i64,
            width: self.plan.width as i64,
        };
        let image = info.declare_input(&mut builder.graph);
        let mut tokens = builder.embed(image);
        let depths = blocks::depths(&info.blocks);
        let mut maps = HashMap::new();
        for (depth, layer) in (1..).zip(&self.weights.layers) {
            tokens = builder.layer(tokens, layer);
            if depths.contains(&depth) {
                let normalised = builder.layer_norm(tokens, &self.weights.norm);
                for block in info.blocks.iter().filter(|block| block.depth == depth) {
                    let is_token = block.pooling == BlockPooling::Token;
                    maps.entry((depth, is_token))
                        .or_insert_with(|| builder.map(normalised, is_token));
                }
            }
        }
        if with_last_map {
            let normalised = builder.layer_norm(tokens, &self.weights.norm);
            let map = builder.map(normalised, false);
            let [rows, columns, width] = self.shape_of_map();
            (builder.graph).output("last_map", map, Element::F32, &[width, rows, columns]);
        }
        let mut graph = builder.graph;
        let map_of =
            |block: &FeatureBlock| maps[&(block.depth, block.pooling == BlockPooling::Token)];
        let mut features = blocks::pool_in_onnx(&mut graph, &info.blocks, map_of);
        if let Some(layer) = patch_layer {
            let patches = depths
                .iter()
                .filter_map(|&depth| maps.get(&(depth, false)).copied());
            let [scores, by_patch] =
                layer.class_scores_in_onnx(&mut graph, &Vec::from_iter(patches));
            let [rows, columns] = self.tiling.grid;
            let shape = [layer.plan.classes.len(), rows, columns];
            graph.output("patch_scores", by_patch, Element::F32, &shape);
            features = graph.node("Concat", &[features, scores], &[("axis", Int(1))]);
        }
        (graph, features)
    }
}

fn hadamard_matrix(graph: &mut Graph) -> Value {
    let mut rows = [[0.0; HADAMARD_SIDE]; HADAMARD_SIDE];
    for (index, row) in rows.iter_mut().enumerate() {
        row[index] = 1.0;
        hadamard(row);
    }
    graph.floats(&[HADAMARD_SIDE; 2], rows.as_flattened())
}

struct Builder<'a> {
    graph: Graph,
    network: &'a VisionTransformer,
    /// If eight-bit weights are to stay so.
    hadamard: Option<Value>,
    /// Those of one tile, and their channels.
    tokens: i64,
    width: i64,
}

impl Builder<'_> {
    /// From images to tokens: the class token, then each patch, with their positions added.
    fn embed(&mut self, image: Value) -> Value {
        let VisionTransformer {
            plan,
            tiling,
            weights,
        } = self.network;
        let graph = &mut self.graph;
        // We have [row][column][colour], and ONNX wants the colour first.
        let mut filter = Vec::new();
        for row in weights.embedding.to_f32().chunks(plan.patch_len()) {
            for colour in 0..3 {
                filter.extend(row[colour..].iter().step_by(3));
            }
        }
        let shape = [plan.width, 3, plan.patch, plan.patch];
        let map = graph.convolve(image, shape, &filter, &vec![0.0; plan.width], plan.patch, 0);
        // images × width × rows × columns becomes images × patches × width.
        let columns = graph.reshape(map, &[0, 0, -1]);
        let mut patches = graph.transpose(columns, &[0, 2, 1]);
        if tiling.tiles.len() > 1 {
            patches = gather(graph, patches, tiling.tiles.concat());
            patches = graph.reshape(patches, &[-1, self.tokens - 1, self.width]);
        }
        let room_for_class_token = graph.ints(&[6], &[0, 1, 0, 0, 0, 0]);
        let padded = graph.node("Pad", &[patches, room_for_class_token], &[]);

        let bias = weights.embedding.bias().iter().cycle();
        let offsets: Vec<f32> = weights
            .positions
            .iter()
            .zip(bias)
            .map(|(a, b)| a + b)
            .collect();
        let offsets = graph.floats(&[weights.tokens(), plan.width], &offsets);
        let tokens = graph.node("Add", &[padded, offsets], &[]);
        graph.reshape(tokens, &[-1, self.width])
    }

    fn layer(&mut self, input: Value, layer: &Layer) -> Value {
        let normalised = self.layer_norm(input, &layer.attention_norm);
        let attended = self.attention(normalised, &layer.query_key_value);
        let update = self.linear(attended, &layer.projection);
        let input = self.graph.node("Add", &[update, input], &[]);

        let normalised = self.layer_norm(input, &layer.mlp_norm);
        let hidden = self.linear(normalised, &layer.expansion);
        let hidden = self.graph.node("Gelu", &[hidden], &[]);
        let update = self.linear(hidden, &layer.contraction);
        self.graph.node("Add", &[update, input], &[])
    }

    /// Multi-head self-attention, without its output projection.
    fn attention(&mut self, input: Value, query_key_value: &Linear) -> Value {
        let all = self.linear(input, query_key_value);
        let width = self.width;
        let by_head = [
            -1,
            self.tokens,
            width / HEAD_WIDTH as i64,
            HEAD_WIDTH as i64,
        ];
        let graph = &mut self.graph;
        let mut part = |nth: i64, order: [i64; 4]| {
            let part = graph.slice(all, 1, nth * width..(nth + 1) * width);
            let heads = graph.reshape(part, &by_head);
            graph.transpose(heads, &order)
        };
        // Queries and values become images × heads × tokens × head width, and keys the transpose.
        let queries = part(0, [0, 2, 1, 3]);
        let keys = part(1, [0, 2, 3, 1]);
        let values = part(2, [0, 2, 1, 3]);
        let scores = graph.node("MatMul", &[queries, keys], &[]);
        let attention = graph.node("Softmax", &[scores], &[("axis", Int(-1))]);
        let attended = graph.node("MatMul", &[attention, values], &[]);
        let joined = graph.transpose(attended, &[0, 2, 1, 3]);
        graph.reshape(joined, &[-1, width])
    }

    /// Eight-bit weights are unpacked by nodes that read only constants, which a runtime can
    /// evaluate once as it loads.
    fn linear(&mut self, input: Value, linear: &Linear) -> Value {
        let graph = &mut self.graph;
        let (Weights::Rounded { values, scales }, Some(hadamard)) =
            (linear.weights(), self.hadamard)
        else {
            return graph.linear(input, &linear.to_f32(), linear.bias());
        };
        let outputs = linear.outputs();
        let runs = graph.bytes(&[values.len() / HADAMARD_SIDE, HADAMARD_SIDE], values);
        let runs = graph.node("Cast", &[runs], &[("to", Int(Element::F32 as i64))]);
        let runs = graph.node("MatMul", &[runs, hadamard], &[]);
        let rows = graph.reshape(runs, &[outputs as i64, linear.inputs() as i64]);
        let scales = graph.floats(&[outputs, 1], scales);
        let weight = graph.node("Mul", &[rows, scales], &[]);
        let bias = graph.floats(&[outputs], linear.bias());
        graph.node("Gemm", &[input, weight, bias], &[("transB", Int(1))])
    }

    fn layer_norm(&mut self, input: Value, norm: &LayerNorm) -> Value {
        let gain = self.graph.floats(&[norm.gain.len()], &norm.gain);
        let bias = self.graph.floats(&[norm.bias.len()], &norm.bias);
        let epsilon = [("epsilon", Float(LayerNorm::EPSILON))];
        self.graph
            .node("LayerNormalization", &[input, gain, bias], &epsilon)
    }

    /// The class token or else the patches, as images × channels × rows × columns.
    fn map(&mut self, tokens: Value, is_token: bool) -> Value {
        let graph = &mut self.graph;
        let Tiling {
            grid,
            tiles,
            sources,
        } = &self.network.tiling;
        let count = tiles.len() as i64;
        if is_token {
            let tokens = graph.reshape(tokens, &[-1, self.tokens, self.width]);
            let mut token = graph.slice(tokens, 1, 0..1);
            if count > 1 {
                let by_image = graph.reshape(token, &[-1, count, self.width]);
                token = graph.reduce("ReduceMean", by_image, &[1]);
            }
            return graph.reshape(token, &[-1, self.width, 1, 1]);
        }
        let by_image = graph.reshape(tokens, &[-1, count * self.tokens, self.width]);
        let patches = if count > 1 {
            let token = |&(tile, patch): &(usize, usize)| tile * self.tokens as usize + 1 + patch;
            gather(graph, by_image, sources.iter().map(token).collect())
        } else {
            graph.slice(by_image, 1, 1..self.tokens)
        };
        let planes = graph.transpose(patches, &[0, 2, 1]);
        graph.reshape(planes, &[-1, self.width, grid[0] as i64, grid[1] as i64])
    }
}

/// Takes these positions along the second axis.
fn gather(graph: &mut Graph, input: Value, positions: Vec<usize>) -> Value {
    let positions: Vec<i64> = positions.into_iter().map(|at| at as i64).collect();
    let positions = graph.ints(&[positions.len()], &positions);
    graph.node("Gather", &[input, positions], &[("axis", Int(1))])
}
