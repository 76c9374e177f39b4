//! Reading, running and writing ONNX models.

mod convolutional;
mod defaults;
mod external;
mod graph;
mod listing;
mod model;
mod operators;
mod proto;
mod session;
mod splice;
#[cfg(test)]
mod tests;

pub(crate) use graph::{Attribute, Constants, Element, Graph, Value};
pub(crate) use model::Model;
pub(crate) use session::{Session, ThreadPool};
