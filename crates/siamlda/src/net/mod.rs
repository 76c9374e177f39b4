//! The network: its description, its weights, and the engine that runs it.

mod architecture;
mod conv_stack;
mod engine;
mod init;
mod network;
mod runtime;

pub(crate) use architecture::{Activation, Architecture, Conv, GlobalPool, Hidden};
pub(crate) use engine::{Engine, Mode};
pub(crate) use network::{BATCH_NORM_EPSILON, Network, Role};
pub use runtime::{Precision, Runtime};
