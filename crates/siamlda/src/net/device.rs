//! Hardware that our own kernels do not run on, such as a GPU behind PyTorch.
//!
//! A [`Runtime`](super::Runtime) may carry a [`Device`], which then runs every network. Weights
//! cross as the network's flat array, and images as images × rows × columns × channels.

use serde::Serialize;

use super::{Learner, Network, Node, NodeId, State, UpdateRule};
use crate::Result;

/// Builds and runs networks elsewhere.
pub trait Device: Send + Sync {
    /// Its name and what it can do.
    fn info(&self) -> &DeviceInfo;

    /// A learner that starts from `state`.
    fn learner(&self, blueprint: &Blueprint<'_>, state: State<'_>) -> Result<Box<dyn Learner>>;

    /// A network whose weights do not change.
    fn network(&self, layout: &Layout<'_>, weights: &[f32]) -> Result<Box<dyn DeviceNetwork>>;

    /// A frozen backbone, from the listing of its ONNX graph, for images of this height, width and
    /// channels. It may fail for a graph that the CPU can run.
    fn backbone(
        &self,
        graph: &str,
        constants: &[Vec<u8>],
        input: [usize; 3],
    ) -> Result<Box<dyn DeviceBackbone>>;
}

/// What is known of a device before any work.
#[derive(Clone, Debug)]
pub struct DeviceInfo {
    /// For messages, such as `NVIDIA H100`.
    pub name: String,
    /// Its memory in bytes, or `None` where it uses the machine's.
    pub memory: Option<u64>,
    /// Whether feature maps are bf16 there.
    pub is_bf16: bool,
    /// The processes that share each training batch, each with a device like this.
    pub processes: usize,
}

/// A network on a device, without dropout.
pub trait DeviceNetwork: Send {
    /// Runs it with batch norm's stored statistics.
    fn infer(&mut self, pixels: &[f32]) -> Result<Inferred>;

    /// Runs it with the batch's own statistics, and returns them: the mean and the biased variance
    /// of each channel of each convolution.
    fn measure(&mut self, pixels: &[f32]) -> Result<Vec<[f64; 2]>>;
}

/// A frozen backbone on a device.
pub trait DeviceBackbone: Send {
    /// A row for each of the resized and normalised images.
    fn features(&mut self, pixels: &[f32]) -> Result<Vec<f32>>;
}

/// What a network gives for a batch, a row for each image.
pub struct Inferred {
    /// The values of the last node.
    pub outputs: Vec<f32>,
    /// The `features` space, before whitening.
    pub features: Vec<f32>,
}

/// A network's graph, for another framework to build.
#[derive(Serialize)]
pub struct Layout<'a> {
    nodes: &'a [Node],
    features_node: NodeId,
}

impl<'a> Layout<'a> {
    pub(crate) fn of(network: &'a Network) -> Self {
        Self {
            nodes: &network.nodes,
            features_node: network.features_node,
        }
    }

    /// The height, width and channels of an image.
    pub fn input(&self) -> [usize; 3] {
        self.nodes[0].shape
    }
}

/// What a learner is built from, besides its [`State`].
#[derive(Serialize)]
pub struct Blueprint<'a> {
    /// The network.
    pub layout: Layout<'a>,
    pub(crate) update_rule: &'a UpdateRule,
    pub(crate) seed: u64,
    pub(crate) batch_size: usize,
}
