//! Building an ONNX model node by node.

use prost::Message;

use super::proto::{self, attribute_kind};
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
    I8 = 3,
    I64 = 7,
    Bool = 9,
}

/// How a graph holds weights that were rounded to eight bits.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Constants {
    /// In eight bits, with nodes that unpack them. That is for files.
    Compact,
    /// As f32.
    Plain,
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

/// A model under construction. Only inputs and outputs are named by the caller; other names start
/// with `/`.
pub(crate) struct Graph {
    pub(super) model: proto::Model,
    pub(super) graph: proto::Graph,
    pub(super) opset: i64,
    batch: Option<usize>,
    /// The name of each [`Value`].
    names: Vec<String>,
}

impl Graph {
    /// An empty graph with a dynamic batch, whose operators mean what they do in this version of
    /// ONNX's operator set.
    pub(crate) fn new(opset: i64) -> Self {
        let model = proto::Model {
            ir_version: Some(oldest_ir_version(opset)),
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

    /// Fixes the batch size of the inputs and outputs that are declared from now on, or with `None`
    /// leaves it open.
    pub(crate) fn with_batch(self, batch: Option<usize>) -> Self {
        Self { batch, ..self }
    }

    /// Declares an input. `shape` leaves out the batch, which comes first.
    pub(crate) fn input(&mut self, name: &str, element: Element, shape: &[usize]) -> Value {
        let declaration = self.declaration(name, element, shape);
        self.graph.input.push(declaration);
        self.add_value(name.into())
    }

    /// Declares an output. `shape` leaves out the batch, which comes first.
    pub(crate) fn output(&mut self, name: &str, value: Value, element: Element, shape: &[usize]) {
        let declaration = self.declaration(name, element, shape);
        self.graph.output.push(declaration);
        self.push_node("Identity", &[value], &[], name.into());
    }

    /// Makes the output that was declared last the first.
    pub(crate) fn put_last_output_first(&mut self) {
        self.graph.output.rotate_right(1);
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
        let bytes: Vec<_> = values.iter().map(|value| value.to_le_bytes()).collect();
        self.constant(Element::I64, shape, bytes.into_flattened())
    }

    /// A constant of eight-bit integers.
    pub(crate) fn bytes(&mut self, shape: &[usize], values: &[i8]) -> Value {
        self.constant(Element::I8, shape, bytemuck::cast_slice(values).to_vec())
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

    /// The `count` largest values along an axis. It needs opset 11.
    pub(crate) fn largest(&mut self, input: Value, axis: i64, count: usize) -> Value {
        let count = self.ints(&[1], &[count as i64]);
        let values = self.node("TopK", &[input, count], &[("axis", Attribute::Int(axis))]);
        // The operator must also give their places.
        let places = format!("{}_places", self.name(values));
        if let Some(node) = self.graph.node.last_mut() {
            node.output.push(places);
        }
        values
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

    pub(crate) fn name(&self, value: Value) -> &str {
        &self.names[value.0]
    }

    pub(super) fn add_value(&mut self, name: String) -> Value {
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
        let input_names = inputs.iter().map(|&input| self.name(input).into());
        let attributes = attributes.iter().map(|(name, value)| value.to_proto(name));
        self.graph.node.push(proto::Node {
            input: input_names.collect(),
            output: vec![name.clone()],
            name: Some(format!("{name}_node")),
            op_type: Some(operator.into()),
            attribute: attributes.collect(),
            ..Default::default()
        });
        self.add_value(name)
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
        self.add_value(name)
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
        let mut dim = vec![self.batch.as_ref().map_or(open, fixed)];
        dim.extend(shape.iter().map(fixed));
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

/// The oldest file format that has the operator set, for the sake of old runtimes.
fn oldest_ir_version(opset: i64) -> i64 {
    match opset {
        ..=18 => 8,
        19..=20 => 9,
        _ => 10,
    }
}

impl Attribute<'_> {
    pub(super) fn to_proto(self, name: &str) -> proto::Attribute {
        let named = proto::Attribute {
            name: Some(name.into()),
            ..Default::default()
        };
        match self {
            Self::Float(value) => proto::Attribute {
                kind: Some(attribute_kind::FLOAT),
                f: Some(value),
                ..named
            },
            Self::Int(value) => proto::Attribute {
                kind: Some(attribute_kind::INT),
                i: Some(value),
                ..named
            },
            #[cfg(test)]
            Self::Text(value) => proto::Attribute {
                kind: Some(attribute_kind::STRING),
                s: Some(value.into()),
                ..named
            },
            Self::Ints(values) => proto::Attribute {
                kind: Some(attribute_kind::INTS),
                ints: values.into(),
                ..named
            },
        }
    }
}
