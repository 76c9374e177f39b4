//! Reading, building and joining ONNX models.

mod graph;
mod model;
mod proto;
mod splice;
#[cfg(test)]
mod tests;

pub(crate) use graph::{Attribute, Element, Graph, Value};
pub(crate) use model::Model;
