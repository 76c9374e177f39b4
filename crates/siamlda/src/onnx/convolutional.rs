//! The layers of a plain convolutional network: writing them, and reading them back.

use std::collections::HashMap;

use super::{Attribute, Element, Graph, Model, Value, proto};

/// A node that [`Model::into_layers`] knows. A number is that of an earlier layer's output, where
/// 0 is the image and 1 is the first layer's.
pub(crate) enum Layer {
    /// It is padded by half its kernel.
    Conv {
        input: usize,
        /// The weight's: outputs, inputs of a group, height, width.
        shape: [usize; 4],
        weight: Vec<f32>,
        bias: Vec<f32>,
        stride: usize,
        groups: usize,
    },
    /// That of [`Graph::max_pool`] with a kernel of 3.
    MaxPool(usize),
    Add([usize; 2]),
    Relu(usize),
    GlobalAveragePool(usize),
    GlobalMaxPool(usize),
    /// Along the channels.
    Concat(Vec<usize>),
    Flatten(usize),
}

impl Graph {
    /// A convolution that is padded by half its kernel. `shape` is the weight's: outputs, inputs of
    /// a group, height, width.
    pub(crate) fn convolve_in_groups(
        &mut self,
        input: Value,
        shape: [usize; 4],
        [weight, bias]: [&[f32]; 2],
        stride: usize,
        groups: usize,
    ) -> Value {
        let output = self.convolve(input, shape, weight, bias, stride, shape[2] / 2);
        if groups > 1
            && let Some(node) = self.graph.node.last_mut()
        {
            let attribute = Attribute::Int(groups as i64).to_proto("group");
            node.attribute.push(attribute);
        }
        output
    }

    /// Pooling with a stride of two. A kernel of 3 has a padding of 1, and one of 2 has none.
    pub(crate) fn max_pool(&mut self, input: Value, kernel: usize) -> Value {
        let kernel_shape = [kernel as i64; 2];
        let mut attributes = vec![
            ("kernel_shape", Attribute::Ints(&kernel_shape)),
            ("strides", Attribute::Ints(&[2, 2])),
        ];
        if kernel == 3 {
            attributes.push(("pads", Attribute::Ints(&[1; 4])));
        }
        self.node("MaxPool", &[input], &attributes)
    }
}

impl Model {
    /// The nodes of a model that we wrote, or `None` if one is not a [`Layer`].
    pub(crate) fn into_layers(self) -> Option<Vec<Layer>> {
        let tensors = self.graph.initializer.into_iter();
        let mut constants: HashMap<String, proto::Tensor> = tensors
            .map(|tensor| (tensor.name().into(), tensor))
            .collect();
        let mut numbers = HashMap::from([(self.graph.input[0].name(), 0)]);
        let mut layers = Vec::new();
        for node in &self.graph.node {
            let input = |nth: usize| numbers.get(node.input.get(nth)?.as_str()).copied();
            let first = input(0)?;
            let output = node.output.first()?.as_str();
            layers.push(match node.op_type() {
                "Identity" => {
                    numbers.insert(output, first);
                    continue;
                }
                "Conv" => convolution(node, first, &mut constants)?,
                "MaxPool" if window(node)? == [3, 2] => Layer::MaxPool(first),
                "Add" => Layer::Add([first, input(1)?]),
                "Relu" => Layer::Relu(first),
                "GlobalAveragePool" => Layer::GlobalAveragePool(first),
                "GlobalMaxPool" => Layer::GlobalMaxPool(first),
                "Concat" if attribute(node, "axis")?.i() == 1 => {
                    Layer::Concat((0..node.input.len()).map(input).collect::<Option<_>>()?)
                }
                "Flatten" => Layer::Flatten(first),
                _ => return None,
            });
            numbers.insert(output, layers.len());
        }
        let output = numbers.get(self.graph.output[0].name());
        (output == Some(&layers.len())).then_some(layers)
    }
}

fn attribute<'a>(node: &'a proto::Node, name: &str) -> Option<&'a proto::Attribute> {
    node.attribute.iter().find(|found| found.name() == name)
}

/// The kernel and stride of a square window that is padded by half its kernel.
fn window(node: &proto::Node) -> Option<[usize; 2]> {
    let uniform = |name| {
        let values = &attribute(node, name)?.ints;
        let first = values.first()?;
        let is_uniform = values.iter().all(|value| value == first);
        usize::try_from(*first).ok().filter(|_| is_uniform)
    };
    let kernel = uniform("kernel_shape")?;
    (uniform("pads")? == kernel / 2).then_some([kernel, uniform("strides")?])
}

fn convolution(
    node: &proto::Node,
    input: usize,
    constants: &mut HashMap<String, proto::Tensor>,
) -> Option<Layer> {
    let (shape, weight) = floats::<4>(&constants.remove(node.input.get(1)?)?)?;
    let ([outputs], bias) = floats(&constants.remove(node.input.get(2)?)?)?;
    let [kernel, stride] = window(node)?;
    let groups = attribute(node, "group").map_or(1, proto::Attribute::i);
    let fits = shape == [outputs, shape[1], kernel, kernel];
    fits.then_some(Layer::Conv {
        input,
        shape,
        weight,
        bias,
        stride,
        groups: groups.try_into().ok()?,
    })
}

/// The shape and values of a float32 tensor that is not empty.
fn floats<const RANK: usize>(tensor: &proto::Tensor) -> Option<([usize; RANK], Vec<f32>)> {
    let sizes = tensor.dims.iter().map(|&size| usize::try_from(size).ok());
    let shape: [usize; RANK] = sizes.collect::<Option<Vec<_>>>()?.try_into().ok()?;
    let count = shape.into_iter().try_fold(1, usize::checked_mul)?;
    let (words, _) = tensor.raw_data().as_chunks();
    let is_whole = tensor.data_type() == Element::F32 as i32 && words.len() == count && count > 0;
    is_whole.then(|| {
        (
            shape,
            words.iter().copied().map(f32::from_le_bytes).collect(),
        )
    })
}
