//! A model's preprocessing, backbone and network as ONNX nodes.

use crate::image::Preprocess;
use crate::model::{Both, Encoder, Model};
use crate::net::{Activation, BATCH_NORM_EPSILON, GlobalPool, Network};
use crate::onnx::{self, Attribute, Element, Graph, Value};
use crate::{Result, Space};

/// Old enough for most runtimes in the field. A backbone brings its own.
const OPSET: i64 = 13;

impl Preprocess {
    /// The normalisation of each channel as `(value − centre) × scale`, for values on the scale where white is 1.
    pub(crate) fn unit_normalisation(&self) -> (Vec<f32>, Vec<f32>) {
        let [low, high] = self.range.map(f64::from);
        let centre = self.mean.iter().map(|&mean| (low + f64::from(mean) * (high - low)) as f32);
        let scale = self.std.iter().map(|&std| ((high - low) * f64::from(std)).recip() as f32);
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
    let Encoder { network, mirror_view, whitening, .. } = &*model.encoder;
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

    let maps = (0..network.conv.len()).fold(input, |maps, index| block(&mut graph, network, index, maps));
    let mut values = if model.preprocess.is_vectors() { maps } else { pool(&mut graph, network, maps) };
    let mut last_input = values;
    for (index, layer) in network.linear.iter().enumerate() {
        if index > 0 {
            values = graph.node("Relu", &[values], &[]);
        }
        last_input = values;
        let (inputs, outputs) = layer.weight.matrix();
        let weight = graph.floats(&[inputs, outputs], layer.weight.of(&network.weights));
        let bias = graph.floats(&[outputs], layer.bias.of(&network.weights));
        values = graph.node("Gemm", &[values, weight, bias], &[]);
    }
    let discriminant = blend(&mut graph, values, network.outputs());

    let features = match model.preprocess.is_vectors() {
        true => input,
        false if network.conv.is_empty() => flatten(&mut graph, input),
        false => last_input,
    };
    let (width, dim) = (network.features(), model.dim(Space::Features));
    let (features, centre) = (blend(&mut graph, features, width), graph.floats(&[width], &whitening.centre));
    let centred = graph.node("Sub", &[features, centre], &[]);
    let features = graph.linear(centred, &whitening.axes, &vec![0.0; dim]);
    Ok((graph, Both { discriminant, features }))
}

fn declare_input(graph: &mut Graph, preprocess: &Preprocess) -> Value {
    let &Preprocess { height, width, channels, .. } = preprocess;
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

/// A convolution with its batch norm folded in, the activation and the pooling.
fn block(graph: &mut Graph, network: &Network, index: usize, input: Value) -> Value {
    let (slots, conv, weights) = (&network.conv[index], &network.architecture.conv[index], &network.weights);
    let (inputs, outputs, stored) = (slots.input[2], conv.channels, slots.filter.of(weights));
    let (mut filter, mut bias) = (Vec::with_capacity(stored.len()), Vec::new());
    for output in 0..outputs {
        let [gain, shift, mean, variance] =
            [&slots.gain, &slots.bias, &slots.mean, &slots.variance].map(|slot| f64::from(slot.of(weights)[output]));
        let scale = gain / (variance + BATCH_NORM_EPSILON).sqrt();
        // We store [tap][input][output], and ONNX wants [output][input][tap].
        let taps = (0..inputs * 9).map(|at| stored[(at % 9 * inputs + at / 9) * outputs + output]);
        filter.extend(taps.map(|tap| (f64::from(tap) * scale) as f32));
        bias.push((shift - scale * mean) as f32);
    }
    let raw = graph.convolve(input, [outputs, inputs, 3, 3], &filter, &bias, 1, 1);
    let active = match conv.activation {
        Activation::Relu => graph.node("Relu", &[raw], &[]),
        Activation::HardGelu => {
            let slope = [("alpha", Attribute::Float(0.25)), ("beta", Attribute::Float(0.5))];
            let gate = graph.node("HardSigmoid", &[raw], &slope);
            graph.node("Mul", &[raw, gate], &[])
        }
        Activation::None => raw,
    };
    let window = [("kernel_shape", Attribute::Ints(&[2, 2])), ("strides", Attribute::Ints(&[2, 2]))];
    if conv.pool { graph.node("MaxPool", &[active], &window) } else { active }
}

fn pool(graph: &mut Graph, network: &Network, maps: Value) -> Value {
    let operator = match network.architecture.global_pool {
        GlobalPool::None => return flatten(graph, maps),
        GlobalPool::Average => "GlobalAveragePool",
        GlobalPool::Max => "GlobalMaxPool",
    };
    let pooled = graph.node(operator, &[maps], &[]);
    graph.node("Flatten", &[pooled], &[])
}

/// In the order row, column, channel.
fn flatten(graph: &mut Graph, maps: Value) -> Value {
    let channels_last = graph.transpose(maps, &[0, 2, 3, 1]);
    graph.node("Flatten", &[channels_last], &[])
}
