//! The network: its description, its graph and weights, and what runs and trains it.

mod architecture;
mod body;
mod cpu_learner;
mod device;
mod engine;
mod graph;
mod init;
mod learner;
mod muon;
mod network;
mod optimizer;
mod runner;
mod runtime;
mod slot;

pub(crate) use architecture::{Architecture, ConvBlock, Hidden, MapSummary};
pub(crate) use body::{Body, ResNet};
pub(crate) use cpu_learner::CpuLearner;
pub use device::{Blueprint, Device, DeviceBackbone, DeviceInfo, DeviceNetwork, Inferred, Layout};
pub use engine::Engine;
pub(crate) use engine::Mode;
pub(crate) use graph::{Activation, Conv, GraphBuilder, Linear, Node, NodeId, Op, Pooling};
pub use learner::{Batch, Learner, Share, Snapshot, State};
pub(crate) use network::Network;
pub use optimizer::OptimizerKind;
pub(crate) use optimizer::{Rates, UpdateRule, adamw};
pub(crate) use runner::{Runner, pixels_for_the_threads};
pub use runtime::{Precision, Runtime};
#[cfg(test)]
pub(crate) use {graph::ConvPlan, optimizer::norm, slot::Role};
