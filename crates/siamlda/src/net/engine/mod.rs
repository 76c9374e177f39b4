//! Walks a network's nodes on the CPU, forward and backward.
//!
//! Only the raw outputs of convolutions, joins and 3×3 poolings are stored. Batch norm, the
//! activation, dropout and 2×2 pooling are evaluated by the kernel that reads them. Buffers grow
//! during the first batch and are then reused.

mod clock;
mod conv;
mod global_pool;
mod join;
mod linear;
mod maps;
#[cfg(test)]
mod tests;

use siamlda_kernels::{Backend, ChannelSums, Dropout, Kernels};

use self::clock::Clock;
use self::conv::{ConvScratch, ConvState};
use self::maps::{MapGradient, MapGradients, Store};
use super::{Network, NodeId, Op, Runtime, graph};
use crate::base::rng::Rng;

pub(crate) enum Mode {
    /// The batch's own statistics, and dropout drawn from this stream.
    Train(Rng),
    /// The batch's own statistics, without dropout.
    Measure,
    /// The stored statistics.
    Infer,
    /// The same, where no weight has changed since the engine's first pass.
    Frozen,
}

impl Mode {
    fn mask(&self, dropout: graph::Dropout) -> Option<Dropout> {
        let Self::Train(streams) = self else {
            return None;
        };
        Dropout::new(dropout.rate as f32, streams.at(dropout.stream).next_u64())
    }
}

/// What one node keeps between its forward and backward passes.
#[derive(Default)]
struct NodeState {
    conv: ConvState,
    /// The output of a node that gives vectors: images × values.
    vectors: Vec<f32>,
    /// The feature maps that a global pooling read, and later their gradient.
    maps: Vec<f32>,
    mask: Option<Dropout>,
}

#[derive(Default)]
struct Gradients {
    /// That of the node that the backward pass has come to, and room for that of its input.
    vectors: Vec<f32>,
    spare_vectors: Vec<f32>,
    maps: MapGradients,
}

/// Runs networks on the CPU.
pub struct Engine {
    pub(crate) backend: Backend,
    pub(crate) kernels: Box<dyn Kernels>,
    /// Whether filters may be rounded to 16-bit integers. Only frozen networks ask for that.
    pub(crate) rounds_filters: bool,
    pub(crate) clock: Clock,
    /// One for each node.
    states: Vec<NodeState>,
    store: Store,
    gradients: Gradients,
    /// The sums for batch norm that the last forward kernel left.
    sums: ChannelSums,
    scratch: ConvScratch,
}

impl Engine {
    /// An engine with the runtime's kernels.
    pub fn new(runtime: &Runtime) -> Self {
        Self::on(runtime.backend())
    }

    pub(crate) fn on(backend: Backend) -> Self {
        Self {
            backend,
            kernels: backend.kernels(),
            rounds_filters: false,
            clock: Clock::default(),
            states: Vec::new(),
            store: Store::default(),
            gradients: Gradients::default(),
            sums: ChannelSums::new(),
            scratch: ConvScratch::default(),
        }
    }

    /// Must come before [`Self::forward`] whenever the filters have changed.
    pub(crate) fn load(&mut self, network: &Network) {
        self.states
            .resize_with(network.nodes.len(), NodeState::default);
        for (id, conv) in network.convs() {
            self.pack_filter(network, id, conv);
        }
        self.clock.lap(None, "packing filters");
    }

    /// Returns the outputs, a row for each image.
    pub(crate) fn forward(&mut self, network: &Network, pixels: &[f32], mode: &Mode) -> &[f32] {
        // Only the backward pass needs a map after its last reader.
        self.store.plan(network, !matches!(mode, Mode::Train(_)));
        for id in 0..network.nodes.len() {
            self.node_forward(network, id, pixels, mode);
        }
        self.clock.lap(None, "head");
        &self.states[network.nodes.len() - 1].vectors
    }

    /// Runs a frozen network as far as the last of `wanted`, and keeps the outputs of those for
    /// [`Self::maps`].
    pub(crate) fn infer_maps(&mut self, network: &Network, pixels: &[f32], wanted: &[NodeId]) {
        self.store.plan(network, true);
        for id in 0..=wanted.iter().copied().max().unwrap_or(0) {
            self.node_forward(network, id, pixels, &Mode::Frozen);
            if wanted.contains(&id) {
                self.keep_maps(network, id);
            }
        }
    }

    fn node_forward(&mut self, network: &Network, id: NodeId, pixels: &[f32], mode: &Mode) {
        let node = &network.nodes[id];
        match &node.op {
            Op::Input | Op::MaxPool { kernel: 2 } => {}
            Op::MaxPool { .. } => self.max_pool_forward(network, id),
            Op::Add { .. } => self.add_forward(network, id),
            Op::Conv(conv) => self.conv_forward(network, id, conv, pixels, mode),
            Op::GlobalPool { pooling } => self.pool_forward(network, id, *pooling, pixels),
            Op::Flatten => self.flatten_forward(network, id, pixels),
            Op::Dropout(dropout) => {
                let (earlier, state) = up_to(&mut self.states, id);
                state.vectors.clone_from(&earlier[node.inputs[0]].vectors);
                state.mask = mode.mask(*dropout);
                apply_mask(state.mask, &mut state.vectors);
            }
            Op::Linear(linear) => self.linear_forward(network, id, linear),
        }
    }

    /// Follows a forward pass in [`Mode::Train`]. `out` is laid out like the weights.
    pub(crate) fn backward(
        &mut self,
        network: &Network,
        pixels: &[f32],
        output_gradient: &[f64],
        out: &mut [f32],
    ) {
        self.gradients.vectors.clear();
        self.gradients
            .vectors
            .extend(output_gradient.iter().map(|&value| value as f32));
        // No gradient is needed before the first node that has weights.
        let first = network
            .nodes
            .iter()
            .position(|node| !node.slots().is_empty());
        let first = first.unwrap_or_default();
        for (id, node) in network.nodes.iter().enumerate().skip(first).rev() {
            match &node.op {
                Op::Input | Op::MaxPool { kernel: 2 } => {}
                Op::MaxPool { .. } => self.max_pool_backward(network, id),
                Op::Add { .. } => self.add_backward(network, id),
                Op::Conv(conv) => self.conv_backward(network, id, conv, pixels, out),
                Op::GlobalPool { pooling } => self.pool_backward(network, id, *pooling),
                Op::Flatten => self.flatten_backward(network, id),
                Op::Dropout(_) => apply_mask(self.states[id].mask, &mut self.gradients.vectors),
                Op::Linear(linear) => {
                    self.linear_weight_gradient(network, id, linear, out);
                    if id > first {
                        self.linear_input_gradient(network, linear);
                    }
                }
            }
        }
    }

    /// Adds one reader's share to the gradient of node `id`'s maps.
    fn deliver(&mut self, network: &Network, id: NodeId, share: MapGradient) {
        let gradients = &mut self.gradients.maps;
        gradients.deliver(&mut *self.kernels, &self.store, network, id, share);
    }

    /// The `features` space, before whitening, of the last forward pass, which read `pixels`.
    pub(crate) fn features<'a>(&'a self, network: &Network, pixels: &'a [f32]) -> &'a [f32] {
        match network.nodes[network.features_node].op {
            Op::Input => pixels,
            _ => &self.states[network.features_node].vectors,
        }
    }

    /// The mean and variance of each channel of a convolution in the last batch.
    pub(crate) fn moments(&self, conv: NodeId) -> &[[f64; 2]] {
        &self.states[conv].conv.moments
    }
}

/// The states before node `id`, and its own.
fn up_to(states: &mut [NodeState], id: NodeId) -> (&[NodeState], &mut NodeState) {
    let (earlier, rest) = states.split_at_mut(id);
    (earlier, &mut rest[0])
}

fn apply_mask(mask: Option<Dropout>, values: &mut [f32]) {
    let Some(mask) = mask else { return };
    for (at, value) in values.iter_mut().enumerate() {
        *value *= mask.factor(at);
    }
}
