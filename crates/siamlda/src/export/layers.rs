//! A model's branches as ONNX nodes: preprocessing, backbone and network.

use serde_json::json;

use super::decision::with_constant;
use super::good_patches::add_comparison;
use super::inputs::Inputs;
use super::network::add_network;
use crate::Result;
use crate::data::ImageSize;
use crate::data::image::Preprocess;
use crate::model::{Both, Branch, Model};
use crate::onnx::{self, Attribute, Element, Graph, Value};

/// Old enough for most runtimes in the field. A backbone brings its own.
const OPSET: i64 = 13;

impl Preprocess {
    /// The normalisation of each channel as `(value − centre) × scale`, for values on the scale
    /// where white is 1.
    pub(crate) fn unit_normalisation(&self) -> (Vec<f32>, Vec<f32>) {
        let [low, high] = self.range.map(f64::from);
        let span = high - low;
        let centre = |&mean: &f32| (low + f64::from(mean) * span) as f32;
        let scale = |&std: &f32| (span * f64::from(std)).recip() as f32;
        let centres = self.mean.iter().map(centre).collect();
        let scales = self.std.iter().map(scale).collect();
        (centres, scales)
    }
}

/// A graph from images of this `size` to the descriptors of both spaces.
pub(super) fn descriptors(model: &Model, size: Option<ImageSize>) -> Result<(Graph, Both<Value>)> {
    let mut backbones = Vec::new();
    for branch in &model.branches {
        let frozen = branch.frozen.as_ref();
        let with_last_map = branch.good_patches.is_some();
        let backbone = frozen.map(|it| {
            it.backbone
                .to_onnx_with(onnx::Constants::Compact, with_last_map)
        });
        backbones.push(backbone.transpose()?);
    }
    let newest = backbones.iter().flatten().max_by_key(|model| model.opset());
    let mut graph = newest.map_or_else(|| Graph::new(OPSET), Graph::around);

    let inputs = Inputs::declare(&mut graph, model, size)?;
    let mut discriminant = None;
    let mut features = Vec::new();
    let mut has_patch_scores = false;
    for (branch, backbone) in model.branches.iter().zip(backbones) {
        let mut input = inputs.conformed(&mut graph, branch.image_preprocess());
        if let Some(backbone) = backbone {
            let image = normalise(&mut graph, input, branch.image_preprocess());
            let outputs = graph.splice_all(backbone, image)?;
            input = outputs[0];
            let shape = (branch.frozen.as_ref()).and_then(|it| it.backbone.shape_of_last_map());
            if let Some((patches, shape)) = branch.good_patches.as_ref().zip(shape) {
                input = add_comparison(&mut graph, patches, [input, outputs[1]], shape);
            }
            if !has_patch_scores && let Some((classes, [rows, columns, _])) = patch_layer_of(branch)
            {
                let shape = [classes.len(), rows, columns];
                graph.output("patch_scores", outputs[1], Element::F32, &shape);
                graph.metadata("patch_class_names", &json!(classes).to_string());
                has_patch_scores = true;
            }
        }
        let own = add_encoder(&mut graph, branch, input);
        discriminant = Some(match discriminant {
            Some(sum) => graph.node("Add", &[sum, own.discriminant], &[]),
            None => own.discriminant,
        });
        features.push(own.features);
    }
    let descriptors = Both {
        discriminant: discriminant.expect("a model has a branch"),
        features: match features[..] {
            [only] => only,
            _ => graph.node("Concat", &features, &[("axis", Attribute::Int(1))]),
        },
    };
    Ok((graph, descriptors))
}

/// The classes of the branch's patch layer, if it has one, and the shape of its patches.
fn patch_layer_of(branch: &Branch) -> Option<(&[String], [usize; 3])> {
    let backbone = &branch.frozen.as_ref()?.backbone;
    Some((
        &backbone.patch_layer()?.plan.classes,
        backbone.shape_of_patches()?,
    ))
}

/// `input` is what the trained network reads: images, vectors or a backbone's features.
fn add_encoder(graph: &mut Graph, branch: &Branch, input: Value) -> Both<Value> {
    let encoder = &branch.encoder;
    let network = &encoder.network;
    let mut input = normalise(graph, input, &branch.preprocess);
    if encoder.mirror_view {
        input = append_mirrored(graph, input, branch.preprocess.width);
    }
    let is_vectors = branch.preprocess.is_vectors();
    let (mut discriminant, mut features) = add_network(graph, network, input, is_vectors);
    if encoder.mirror_view {
        discriminant = mean_of_views(graph, discriminant, network.outputs());
        features = mean_of_views(graph, features, network.features());
    }

    let centre = graph.floats(&[network.features()], &encoder.whitening.centre);
    let centred = graph.node("Sub", &[features, centre], &[]);
    let no_bias = vec![0.0; encoder.whitening.dim()];
    let mut features = graph.linear(centred, &encoder.whitening.axes, &no_bias);
    if let Some(length) = encoder.whitening.length {
        features = with_length(graph, features, length);
    }
    Both {
        discriminant,
        features,
    }
}

/// Scales each row to this `length`. A row of zeros stays as it is.
fn with_length(graph: &mut Graph, rows: Value, length: f32) -> Value {
    let squares = graph.node("Mul", &[rows, rows], &[]);
    let sums = graph.reduce("ReduceSum", squares, &[1]);
    let sums = with_constant(graph, "Add", sums, [1e-30]);
    let lengths = graph.node("Sqrt", &[sums], &[]);
    let directions = graph.node("Div", &[rows, lengths], &[]);
    with_constant(graph, "Mul", directions, [length.into()])
}

fn normalise(graph: &mut Graph, input: Value, preprocess: &Preprocess) -> Value {
    // One number a channel, broadcast over an image's rows and columns.
    let shape = if preprocess.is_vectors() {
        vec![preprocess.channels]
    } else {
        vec![preprocess.channels, 1, 1]
    };
    let (centre, scale) = preprocess.unit_normalisation();
    let centre = graph.floats(&shape, &centre);
    let scale = graph.floats(&shape, &scale);
    let centred = graph.node("Sub", &[input, centre], &[]);
    graph.node("Mul", &[centred, scale], &[])
}

/// Doubles the batch with each image's mirror image. One pass over both stores the weights once.
fn append_mirrored(graph: &mut Graph, images: Value, width: usize) -> Value {
    let columns: Vec<i64> = (0..width as i64).rev().collect();
    let columns = graph.ints(&[width], &columns);
    let along_width = [("axis", Attribute::Int(3))];
    let mirrored = graph.node("Gather", &[images, columns], &along_width);
    let along_batch = [("axis", Attribute::Int(0))];
    graph.node("Concat", &[images, mirrored], &along_batch)
}

/// From (2 · batch) × dim to batch × dim.
fn mean_of_views(graph: &mut Graph, rows: Value, dim: usize) -> Value {
    let views = graph.reshape(rows, &[2, -1, dim as i64]);
    let mean = graph.reduce("ReduceMean", views, &[0]);
    graph.reshape(mean, &[-1, dim as i64])
}
