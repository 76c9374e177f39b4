//! A model's preprocessing, backbone and network as ONNX nodes.

use super::network::add_network;
use crate::Result;
use crate::data::image::Preprocess;
use crate::model::Space;
use crate::model::{Both, Encoder, Model};
use crate::onnx::{self, Attribute, Element, Graph, Value};

/// Old enough for most runtimes in the field. A backbone brings its own.
const OPSET: i64 = 13;

impl Preprocess {
    /// The normalisation of each channel as `(value − centre) × scale`, for values on the scale where white is 1.
    pub(crate) fn unit_normalisation(&self) -> (Vec<f32>, Vec<f32>) {
        let [low, high] = self.range.map(f64::from);
        let centre = self
            .mean
            .iter()
            .map(|&mean| (low + f64::from(mean) * (high - low)) as f32);
        let scale = self
            .std
            .iter()
            .map(|&std| ((high - low) * f64::from(std)).recip() as f32);
        (centre.collect(), scale.collect())
    }
}

/// A graph from the input to the descriptors of both spaces.
pub(super) fn descriptors(model: &Model) -> Result<(Graph, Both<Value>)> {
    let (mut graph, input) = match &model.frozen {
        Some(frozen) => {
            let backbone = onnx::Model::from_bytes(frozen.backbone.onnx())?;
            let mut graph = Graph::around(&backbone);
            let image = declare_input(&mut graph, &frozen.preprocess);
            let image = normalise(&mut graph, image, &frozen.preprocess);
            let features = graph.splice(backbone, image)?;
            (graph, features)
        }
        None => {
            let mut graph = Graph::new(OPSET);
            let input = declare_input(&mut graph, &model.preprocess);
            (graph, input)
        }
    };
    let Encoder {
        network,
        mirror_view,
        whitening,
        ..
    } = &*model.encoder;
    let mut input = normalise(&mut graph, input, &model.preprocess);
    if *mirror_view {
        // One pass over both views stores the weights once.
        let columns: Vec<i64> = (0..network.input[1] as i64).rev().collect();
        let columns = graph.ints(&[columns.len()], &columns);
        let mirrored = graph.node("Gather", &[input, columns], &[("axis", Attribute::Int(3))]);
        input = graph.node("Concat", &[input, mirrored], &[("axis", Attribute::Int(0))]);
    }
    let blend = |graph: &mut Graph, rows: Value, width: usize| match mirror_view {
        true => {
            let views = graph.reshape(rows, &[2, -1, width as i64]);
            graph.reduce("ReduceMean", views, &[0], false)
        }
        false => rows,
    };

    let (outputs, features) =
        add_network(&mut graph, network, input, model.preprocess.is_vectors());
    let discriminant = blend(&mut graph, outputs, network.outputs());
    let (width, dim) = (network.features(), model.dim(Space::Features));
    let (features, centre) = (
        blend(&mut graph, features, width),
        graph.floats(&[width], &whitening.centre),
    );
    let centred = graph.node("Sub", &[features, centre], &[]);
    let features = graph.linear(centred, &whitening.axes, &vec![0.0; dim]);
    Ok((
        graph,
        Both {
            discriminant,
            features,
        },
    ))
}

fn declare_input(graph: &mut Graph, preprocess: &Preprocess) -> Value {
    let &Preprocess {
        height,
        width,
        channels,
        ..
    } = preprocess;
    match preprocess.is_vectors() {
        true => graph.input("vector", Element::F32, &[channels]),
        false => graph.input("image", Element::F32, &[channels, height, width]),
    }
}

fn normalise(graph: &mut Graph, input: Value, preprocess: &Preprocess) -> Value {
    let shape = &[preprocess.channels, 1, 1][..if preprocess.is_vectors() { 1 } else { 3 }];
    let (centre, scale) = preprocess.unit_normalisation();
    let (centre, scale) = (graph.floats(shape, &centre), graph.floats(shape, &scale));
    let centred = graph.node("Sub", &[input, centre], &[]);
    graph.node("Mul", &[centred, scale], &[])
}
