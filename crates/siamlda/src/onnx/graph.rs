//! Building an ONNX model node by node.

use prost::Message;

use super::proto;
use crate::Result;
use crate::base::error::ensure;

/// Protocol Buffers cannot hold more in one message.
pub(super) const MAX_MODEL_BYTES: usize = i32::MAX as usize;

/// A tensor in the [`Graph`] that made it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Value(usize);

/// The type of a tensor's elements, numbered as in ONNX.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Element {
    F32 = 1,
    I64 = 7,
    Bool = 9,
}

/// A setting of a node.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Attribute<'a> {
    Float(f32),
    Int(i64),
    #[cfg(test)]
    Text(&'a str),
    Ints(&'a [i64]),
}

/// A model under construction. Only inputs and outputs are named by the caller; other names start with `/`.
pub(crate) struct Graph {
    pub(super) model: proto::Model,
    pub(super) graph: proto::Graph,
    pub(super) opset: i64,
    batch: Option<usize>,
    names: Vec<String>,
}

impl Graph {
    /// An empty graph with a dynamic batch, whose operators mean what they do in this version of ONNX's operator set.
    pub(crate) fn new(opset: i64) -> Self {
        let model = proto::Model {
            // The oldest format that has the operator set, for the sake of old runtimes.
            ir_version: Some(match opset {
                ..=18 => 8,
                19..=20 => 9,
                _ => 10,
            }),
            producer_name: Some("siamlda".into()),
            producer_version: Some(env!("CARGO_PKG_VERSION").into()),
            opset_import: vec![proto::Opset {
                domain: Some(String::new()),
                version: Some(opset),
            }],
            ..Default::default()
        };
        let graph = proto::Graph {
            name: Some("siamlda".into()),
            ..Default::default()
        };
        Self {
            model,
            graph,
            opset,
            batch: None,
            names: Vec::new(),
        }
    }

    /// Fixes the batch size of the inputs and outputs that are declared from now on, or with `None` leaves it open.
    pub(crate) fn with_batch(self, batch: Option<usize>) -> Self {
        Self { batch, ..self }
    }

    /// Declares an input. `shape` leaves out the batch, which comes first.
    pub(crate) fn input(&mut self, name: &str, element: Element, shape: &[usize]) -> Value {
        self.graph
            .input
            .push(self.declaration(name, element, shape));
        self.value(name.into())
    }

    /// Declares an output. `shape` leaves out the batch, which comes first.
    pub(crate) fn output(&mut self, name: &str, value: Value, element: Element, shape: &[usize]) {
        self.graph
            .output
            .push(self.declaration(name, element, shape));
        self.push_node("Identity", &[value], &[], name.into());
    }

    /// A constant, with its values in row-major order.
    pub(crate) fn floats(&mut self, shape: &[usize], values: &[f32]) -> Value {
        debug_assert_eq!(shape.iter().product::<usize>(), values.len());
        let bytes: Vec<_> = values.iter().map(|value| value.to_le_bytes()).collect();
        self.constant(Element::F32, shape, bytes.into_flattened())
    }

    /// A constant of 64-bit integers, such as a shape or an index.
    pub(crate) fn ints(&mut self, shape: &[usize], values: &[i64]) -> Value {
        debug_assert_eq!(shape.iter().product::<usize>(), values.len());
        self.constant(
            Element::I64,
            shape,
            values
                .iter()
                .flat_map(|value| value.to_le_bytes())
                .collect(),
        )
    }

    /// Applies a standard operator, and returns its first output.
    pub(crate) fn node(
        &mut self,
        operator: &str,
        inputs: &[Value],
        attributes: &[(&str, Attribute)],
    ) -> Value {
        self.push_node(operator, inputs, attributes, self.fresh_name(operator))
    }

    /// Sets an entry of the model's metadata.
    pub(crate) fn metadata(&mut self, key: &str, value: &str) {
        self.model.metadata_props.retain(|entry| entry.key() != key);
        self.model.metadata_props.push(proto::Entry {
            key: Some(key.into()),
            value: Some(value.into()),
        });
    }

    /// The content of an `.onnx` file.
    pub(crate) fn into_bytes(self) -> Result<Vec<u8>> {
        let model = proto::Model {
            graph: Some(self.graph),
            ..self.model
        };
        ensure!(
            model.encoded_len() <= MAX_MODEL_BYTES,
            "the network exceeds ONNX's 2 GB a file; use a smaller one"
        );
        Ok(model.encode_to_vec())
    }

    /// A name that no other value has, provided that a value is added before the next call.
    pub(super) fn fresh_name(&self, stem: &str) -> String {
        format!("/{}_{stem}", self.names.len())
    }

    pub(super) fn name(&self, value: Value) -> &str {
        &self.names[value.0]
    }

    pub(super) fn value(&mut self, name: String) -> Value {
        self.names.push(name);
        Value(self.names.len() - 1)
    }

    fn push_node(
        &mut self,
        operator: &str,
        inputs: &[Value],
        attributes: &[(&str, Attribute)],
        name: String,
    ) -> Value {
        self.graph.node.push(proto::Node {
            input: inputs
                .iter()
                .map(|&input| self.name(input).into())
                .collect(),
            output: vec![name.clone()],
            name: Some(format!("{name}_node")),
            op_type: Some(operator.into()),
            attribute: attributes
                .iter()
                .map(|(name, attribute)| attribute.to_proto(name))
                .collect(),
            ..Default::default()
        });
        self.value(name)
    }

    fn constant(&mut self, element: Element, shape: &[usize], bytes: Vec<u8>) -> Value {
        let name = self.fresh_name("constant");
        self.graph.initializer.push(proto::Tensor {
            dims: shape.iter().map(|&size| size as i64).collect(),
            data_type: Some(element as i32),
            name: Some(name.clone()),
            raw_data: Some(bytes),
            ..Default::default()
        });
        self.value(name)
    }

    fn declaration(&self, name: &str, element: Element, shape: &[usize]) -> proto::ValueInfo {
        let fixed = |&size: &usize| proto::Dimension {
            dim_value: Some(size as i64),
            ..Default::default()
        };
        let open = proto::Dimension {
            dim_param: Some("batch".into()),
            ..Default::default()
        };
        let dim = [self.batch.as_ref().map_or(open, fixed)]
            .into_iter()
            .chain(shape.iter().map(fixed))
            .collect();
        let tensor_type = proto::TensorType {
            elem_type: Some(element as i32),
            shape: Some(proto::Shape { dim }),
        };
        let kind = proto::Type {
            tensor_type: Some(tensor_type),
            ..Default::default()
        };
        proto::ValueInfo {
            name: Some(name.into()),
            kind: Some(kind),
            ..Default::default()
        }
    }
}

/// Common operators, written so that they hold in every operator set that a spliced model may bring.
impl Graph {
    /// In `shape`, 0 copies that axis of the input and −1 stands for what is left.
    pub(crate) fn reshape(&mut self, input: Value, shape: &[i64]) -> Value {
        let shape = self.ints(&[shape.len()], shape);
        self.node("Reshape", &[input, shape], &[])
    }

    pub(crate) fn transpose(&mut self, input: Value, order: &[i64]) -> Value {
        self.node("Transpose", &[input], &[("perm", Attribute::Ints(order))])
    }

    /// Takes one position along an axis, which disappears.
    pub(crate) fn select(&mut self, input: Value, axis: i64, position: i64) -> Value {
        let position = self.ints(&[], &[position]);
        self.node(
            "Gather",
            &[input, position],
            &[("axis", Attribute::Int(axis))],
        )
    }

    /// `input · weightᵀ + bias` for a matrix `input`. `weight` has one row for each element of `bias`.
    pub(crate) fn linear(&mut self, input: Value, weight: &[f32], bias: &[f32]) -> Value {
        let weight = self.floats(&[bias.len(), weight.len() / bias.len()], weight);
        let bias = self.floats(&[bias.len()], bias);
        self.node(
            "Gemm",
            &[input, weight, bias],
            &[("transB", Attribute::Int(1))],
        )
    }

    /// A 2-D convolution of an NCHW input. `shape` is the weight's: outputs, inputs, height, width.
    pub(crate) fn convolve(
        &mut self,
        input: Value,
        shape: [usize; 4],
        weight: &[f32],
        bias: &[f32],
        stride: usize,
        padding: usize,
    ) -> Value {
        let inputs = [
            input,
            self.floats(&shape, weight),
            self.floats(&shape[..1], bias),
        ];
        let attributes = [
            (
                "kernel_shape",
                Attribute::Ints(&[shape[2] as i64, shape[3] as i64]),
            ),
            ("strides", Attribute::Ints(&[stride as i64; 2])),
            ("pads", Attribute::Ints(&[padding as i64; 4])),
        ];
        self.node("Conv", &inputs, &attributes)
    }

    /// Applies `ReduceSum`, `ReduceMin` or one of their kin.
    pub(crate) fn reduce(
        &mut self,
        operator: &str,
        input: Value,
        axes: &[i64],
        keep_axes: bool,
    ) -> Value {
        let keep = ("keepdims", Attribute::Int(keep_axes.into()));
        let axes_are_an_input_since = if operator == "ReduceSum" { 13 } else { 18 };
        if self.opset >= axes_are_an_input_since {
            let axes = self.ints(&[axes.len()], axes);
            self.node(operator, &[input, axes], &[keep])
        } else {
            self.node(operator, &[input], &[("axes", Attribute::Ints(axes)), keep])
        }
    }
}

impl Attribute<'_> {
    fn to_proto(self, name: &str) -> proto::Attribute {
        let named = proto::Attribute {
            name: Some(name.into()),
            ..Default::default()
        };
        match self {
            Self::Float(value) => proto::Attribute {
                kind: Some(1),
                f: Some(value),
                ..named
            },
            Self::Int(value) => proto::Attribute {
                kind: Some(2),
                i: Some(value),
                ..named
            },
            #[cfg(test)]
            Self::Text(value) => proto::Attribute {
                kind: Some(3),
                s: Some(value.into()),
                ..named
            },
            Self::Ints(values) => proto::Attribute {
                kind: Some(7),
                ints: values.into(),
                ..named
            },
        }
    }
}
