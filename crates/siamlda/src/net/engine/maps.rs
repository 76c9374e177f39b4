//! Where the feature maps and their gradients are kept.

use siamlda_kernels as kernels;
use siamlda_kernels::{ChannelSums, Function, Input, Kernels, Maps, Shape, Written};

use super::NodeState;
use crate::net::{Activation, Network, NodeId, Op};

/// The raw output of each node that stores one.
#[derive(Default)]
pub(super) struct Store {
    buffers: Vec<Maps>,
    /// For each node, its buffer in this pass.
    places: Vec<Option<usize>>,
    /// The scale and shift of maps that have no batch norm.
    ones: Vec<f32>,
    zeros: Vec<f32>,
}

impl Store {
    /// Gives each node that stores a map a buffer. With `reuse`, that is the first one whose map
    /// nothing will read again.
    pub(super) fn plan(&mut self, network: &Network, reuse: bool) {
        let mut last_readers = vec![None; network.nodes.len()];
        for (id, node) in network.nodes.iter().enumerate() {
            for &input in node.inputs.iter().filter(|_| node.reads_maps()) {
                last_readers[owner(network, input)] = Some(id);
            }
        }
        // For each buffer, the last node that reads it.
        let mut busy_until: Vec<NodeId> = Vec::new();
        self.places.clear();
        for (id, node) in network.nodes.iter().enumerate() {
            let is_read_as_a_map = last_readers[id].is_some();
            let is_pooled_map = matches!(node.op, Op::GlobalPool { .. }) && is_read_as_a_map;
            if !node.stores_a_map() && !is_pooled_map {
                self.places.push(None);
                continue;
            }
            let free = busy_until.iter().position(|&last| reuse && last < id);
            let place = free.unwrap_or(busy_until.len());
            busy_until.resize(busy_until.len().max(place + 1), 0);
            busy_until[place] = last_readers[id].unwrap_or(id);
            self.places.push(Some(place));
            let [_, _, channels] = node.shape;
            self.ones.resize(self.ones.len().max(channels), 1.0);
        }
        self.zeros.resize(self.ones.len(), 0.0);
        let count = self.buffers.len().max(busy_until.len());
        self.buffers.resize_with(count, Maps::default);
    }

    pub(super) fn holds(&self, id: NodeId) -> bool {
        self.places[id].is_some()
    }

    pub(super) fn raw(&self, id: NodeId) -> &Maps {
        &self.buffers[self.place(id)]
    }

    /// Lets `write` read the other maps while it writes those of node `id`.
    pub(super) fn write(&mut self, id: NodeId, write: impl FnOnce(&Self, &mut Maps)) {
        let place = self.place(id);
        let mut maps = std::mem::take(&mut self.buffers[place]);
        write(self, &mut maps);
        self.buffers[place] = maps;
    }

    fn place(&self, id: NodeId) -> usize {
        self.places[id].expect("the node stores a map")
    }

    /// `maps` as they are.
    pub(super) fn plain<'a>(&'a self, maps: &'a Maps) -> kernels::Activation<'a> {
        let channels = maps.shape().channels;
        kernels::Activation {
            raw: maps,
            scale: &self.ones[..channels],
            shift: &self.zeros[..channels],
            function: Function::Identity,
            dropout: None,
            pool: false,
        }
    }

    /// The output of a node that gives feature maps, other than the input, for a kernel to
    /// evaluate.
    pub(super) fn output<'a>(
        &'a self,
        network: &Network,
        states: &'a [NodeState],
        id: NodeId,
    ) -> kernels::Activation<'a> {
        let node = &network.nodes[id];
        match &node.op {
            Op::MaxPool { kernel: 2 } => kernels::Activation {
                pool: true,
                ..self.output(network, states, node.inputs[0])
            },
            Op::Conv(conv) => {
                let state = &states[id].conv;
                kernels::Activation {
                    scale: &state.scale,
                    shift: &state.shift,
                    function: function(conv.activation),
                    dropout: states[id].mask,
                    ..self.plain(self.raw(id))
                }
            }
            Op::Add { activation } => kernels::Activation {
                function: function(*activation),
                ..self.plain(self.raw(id))
            },
            _ => self.plain(self.raw(id)),
        }
    }

    /// The maps that node `id` reads first, which may be the `pixels`.
    pub(super) fn input<'a>(
        &'a self,
        network: &Network,
        states: &'a [NodeState],
        id: NodeId,
        pixels: &'a [f32],
    ) -> Input<'a> {
        let input = network.nodes[id].inputs[0];
        match network.nodes[input].op {
            Op::Input => Input::Pixels(pixels, batch_shape(network.input, pixels)),
            _ => Input::Block(self.output(network, states, input)),
        }
    }
}

/// The shape of `values`, which are whole images of this height, width and channels.
pub(super) fn batch_shape([height, width, channels]: [usize; 3], values: &[f32]) -> Shape {
    Shape {
        images: values.len() / (height * width * channels),
        height,
        width,
        channels,
    }
}

fn function(activation: Activation) -> Function {
    match activation {
        Activation::Relu => Function::Relu,
        Activation::HardGelu => Function::HardGelu,
        Activation::None => Function::Identity,
    }
}

/// The node whose raw maps the output of node `id` is evaluated from.
fn owner(network: &Network, id: NodeId) -> NodeId {
    let node = &network.nodes[id];
    match node.op {
        Op::MaxPool { kernel: 2 } => node.inputs[0],
        _ => id,
    }
}

/// The gradient of a node's maps before their activation: for a convolution, that of batch norm's
/// output.
#[derive(Default)]
pub(super) struct MapGradient {
    pub maps: Maps,
    /// Σ g and Σ g·raw.
    pub sums: ChannelSums,
    /// Its place among the spare ones.
    place: usize,
}

impl MapGradient {
    pub(super) fn written(&mut self) -> Written<'_> {
        Written {
            maps: &mut self.maps,
            sums: &mut self.sums,
        }
    }
}

/// The gradients that wait for the backward pass to come to their nodes. A chain needs two buffers,
/// and a residual network two more.
#[derive(Default)]
pub(super) struct MapGradients {
    waiting: Vec<(NodeId, MapGradient)>,
    spare: Vec<Option<MapGradient>>,
}

impl MapGradients {
    /// Always the first free one, so that each holds the same maps in every step, and only one has
    /// to grow to the largest.
    pub(super) fn buffer(&mut self) -> MapGradient {
        self.spare
            .iter_mut()
            .find_map(Option::take)
            .unwrap_or_else(|| {
                self.spare.push(None);
                MapGradient {
                    place: self.spare.len() - 1,
                    ..MapGradient::default()
                }
            })
    }

    pub(super) fn release(&mut self, gradient: MapGradient) {
        let place = gradient.place;
        self.spare[place] = Some(gradient);
    }

    /// The gradient of node `id`, once all its readers have delivered.
    pub(super) fn take(&mut self, id: NodeId) -> MapGradient {
        self.take_any(id).expect("a reader left the gradient")
    }

    fn take_any(&mut self, id: NodeId) -> Option<MapGradient> {
        let at = self.waiting.iter().position(|(node, _)| *node == id)?;
        Some(self.waiting.swap_remove(at).1)
    }

    /// Adds one reader's share to the gradient of node `id`.
    pub(super) fn deliver(
        &mut self,
        kernels: &mut dyn Kernels,
        store: &Store,
        network: &Network,
        id: NodeId,
        share: MapGradient,
    ) {
        let id = owner(network, id);
        let Some(earlier) = self.take_any(id) else {
            return self.waiting.push((id, share));
        };
        let mut total = self.buffer();
        let terms = [store.plain(&earlier.maps), store.plain(&share.maps)];
        kernels.add(&terms, None, total.written());
        for (channel, sums) in total.sums.iter_mut().enumerate() {
            *sums = [0, 1].map(|nth| earlier.sums[channel][nth] + share.sums[channel][nth]);
        }
        self.release(earlier);
        self.release(share);
        self.waiting.push((id, total));
    }
}
