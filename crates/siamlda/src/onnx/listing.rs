//! A model as JSON and plain arrays, for an interpreter that cannot read ONNX itself.

use serde_json::{Map, Value, json};

use super::graph::Element;
use super::{Model, proto};
use crate::base::error::ensure;
use crate::{Error, Result};

impl Model {
    /// The graph as JSON, and the little-endian bytes of each constant that it lists.
    pub(crate) fn into_listing(self) -> Result<(String, Vec<Vec<u8>>)> {
        ensure!(self.fixed_batch().is_none(), "it takes one batch size only");
        let mut tensors = self.graph.initializer;
        let mut nodes = Vec::new();
        for mut node in self.graph.node {
            let value = node.attribute.first_mut().and_then(|first| first.t.take());
            match value {
                Some(mut tensor) if node.op_type() == "Constant" => {
                    tensor.name = node.output.pop();
                    tensors.push(tensor);
                }
                _ => nodes.push(list_node(&node)),
            }
        }
        let mut constants = Vec::new();
        let mut contents = Vec::new();
        for tensor in tensors {
            let dtype = numpy_type(&tensor)?;
            constants.push(json!({"name": tensor.name(), "dtype": dtype, "shape": tensor.dims}));
            contents.push(into_bytes(tensor));
        }
        let graph = json!({
            "opset": self.opset,
            "input": self.graph.input[0].name(),
            "output": self.graph.output[0].name(),
            "constants": constants,
            "nodes": nodes,
        });
        Ok((graph.to_string(), contents))
    }
}

fn list_node(node: &proto::Node) -> Value {
    let mut attributes = Map::new();
    for attribute in &node.attribute {
        let value = match (attribute.kind(), &attribute.s) {
            (proto::attribute_kind::FLOAT, _) => json!(attribute.f()),
            (proto::attribute_kind::INT, _) => json!(attribute.i()),
            (proto::attribute_kind::INTS, _) => json!(attribute.ints),
            (_, Some(text)) => json!(String::from_utf8_lossy(text)),
            _ => Value::Null,
        };
        attributes.insert(attribute.name().into(), value);
    }
    json!({
        "op": node.op_type(),
        "inputs": node.input,
        "outputs": node.output,
        "attributes": attributes,
    })
}

fn numpy_type(tensor: &proto::Tensor) -> Result<&'static str> {
    match tensor.data_type() {
        kind if kind == Element::F32 as i32 => Ok("<f4"),
        kind if kind == Element::I64 as i32 => Ok("<i8"),
        _ => Err(Error::invalid("a constant is neither float32 nor int64")),
    }
}

fn into_bytes(tensor: proto::Tensor) -> Vec<u8> {
    tensor.raw_data.unwrap_or_else(|| {
        let floats = tensor.float_data.into_iter().flat_map(f32::to_le_bytes);
        let integers = tensor.int64_data.into_iter().flat_map(i64::to_le_bytes);
        floats.chain(integers).collect()
    })
}
