//! From feature maps to vectors: global pooling and flattening, forward and backward.

use rayon::prelude::*;
use siamlda_kernels::{Input, Kernels, Written};

use super::maps::batch_shape;
use super::{Engine, up_to};
use crate::net::{Network, NodeId, Pooling};

/// Fewer images than this are not worth handing to another thread.
const IMAGES_IN_TASK: usize = 16;

impl Engine {
    pub(super) fn flatten_forward(&mut self, network: &Network, id: NodeId, pixels: &[f32]) {
        let (earlier, state) = up_to(&mut self.states, id);
        let input = self.store.input(network, earlier, id, pixels);
        write_out(&mut *self.kernels, input, &mut state.vectors);
    }

    pub(super) fn flatten_backward(&mut self, network: &Network, id: NodeId) {
        let gradient = std::mem::take(&mut self.gradients.vectors);
        self.deliver_values(network, network.nodes[id].inputs[0], &gradient);
        self.gradients.vectors = gradient;
    }

    pub(super) fn pool_forward(
        &mut self,
        network: &Network,
        id: NodeId,
        pooling: Pooling,
        pixels: &[f32],
    ) {
        let node = &network.nodes[id];
        let (earlier, state) = up_to(&mut self.states, id);
        let input = self.store.input(network, earlier, id, pixels);
        write_out(&mut *self.kernels, input, &mut state.maps);
        state.vectors.resize(input.shape().images * node.len(), 0.0);
        let maps = state.maps.par_chunks(network.nodes[node.inputs[0]].len());
        let images = maps.zip(state.vectors.par_chunks_mut(node.len()));
        images
            .with_min_len(IMAGES_IN_TASK)
            .for_each(|(map, out)| pooling.apply(map, out));

        // A convolution reads the vectors as maps of one pixel.
        if self.store.holds(id) {
            let shape = batch_shape(node.shape, &state.vectors);
            let sums = &mut self.sums;
            self.store.write(id, |_, maps| {
                let out = Written { maps, sums };
                self.kernels.store(&state.vectors, shape, out);
            });
            self.clock.lap(None, "head");
        }
    }

    pub(super) fn keep_maps(&mut self, network: &Network, id: NodeId) {
        let mut maps = std::mem::take(&mut self.states[id].maps);
        let output = self.store.output(network, &self.states, id);
        write_out(&mut *self.kernels, Input::Block(output), &mut maps);
        self.states[id].maps = maps;
    }

    /// The output of a node that [`Self::infer_maps`] kept: images × rows × columns × channels.
    pub(crate) fn maps(&self, id: NodeId) -> &[f32] {
        &self.states[id].maps
    }

    pub(super) fn pool_backward(&mut self, network: &Network, id: NodeId, pooling: Pooling) {
        let node = &network.nodes[id];
        if self.store.holds(id) {
            let gradient = self.gradients.maps.take(id);
            let values = Input::Block(self.store.plain(&gradient.maps));
            write_out(&mut *self.kernels, values, &mut self.gradients.vectors);
            self.gradients.maps.release(gradient);
        }
        let mut maps = std::mem::take(&mut self.states[id].maps);
        let images = maps.par_chunks_mut(network.nodes[node.inputs[0]].len());
        images
            .zip(self.gradients.vectors.par_chunks(node.len()))
            .with_min_len(IMAGES_IN_TASK)
            .for_each(|(map, gradient)| unpool(pooling, gradient, map));
        self.deliver_values(network, node.inputs[0], &maps);
        self.states[id].maps = maps;
    }

    /// Hands node `id` the plain f32 gradient of its values.
    fn deliver_values(&mut self, network: &Network, id: NodeId, gradient: &[f32]) {
        let mut share = self.gradients.maps.buffer();
        let Written { maps, sums } = share.written();
        let output = self.store.output(network, &self.states, id);
        self.kernels.activate_backward(output, gradient, maps, sums);
        self.deliver(network, id, share);
        self.clock.lap(None, "head");
    }
}

/// The values of feature maps as plain f32: images × rows × columns × channels.
fn write_out(kernels: &mut dyn Kernels, maps: Input<'_>, out: &mut Vec<f32>) {
    match maps {
        Input::Pixels(pixels, _) => pixels.clone_into(out),
        Input::Block(activation) => {
            out.resize(activation.shape().values(), 0.0);
            kernels.activate(activation, out);
        }
    }
}

impl Pooling {
    /// One image's `map` is pixels × channels, and `out` has a value for each channel.
    pub(crate) fn apply(self, map: &[f32], out: &mut [f32]) {
        let channels = out.len();
        out.copy_from_slice(&map[..channels]);
        for pixel in map.chunks(channels).skip(1) {
            let pairs = out.iter_mut().zip(pixel);
            // With the choice outside them, both loops are vectorised.
            match self {
                Self::Average => pairs.for_each(|(out, value)| *out += value),
                Self::Max => pairs.for_each(|(out, &value)| *out = out.max(value)),
            }
        }
        if self == Self::Average {
            let pixels = (map.len() / channels) as f32;
            for sum in out {
                *sum /= pixels;
            }
        }
    }
}

/// Replaces one image's `map` by its gradient. The first of equal maxima gets the gradient.
fn unpool(pooling: Pooling, gradient: &[f32], map: &mut [f32]) {
    let channels = gradient.len();
    match pooling {
        Pooling::Average => {
            let pixels = (map.len() / channels) as f32;
            for (out, slope) in map.iter_mut().zip(gradient.iter().cycle()) {
                *out = slope / pixels;
            }
        }
        Pooling::Max => {
            let mut maxima = vec![0.0; channels];
            pooling.apply(map, &mut maxima);
            let mut unclaimed = gradient.to_vec();
            for pixel in map.chunks_mut(channels) {
                for (value, (maximum, slope)) in
                    pixel.iter_mut().zip(maxima.iter().zip(&mut unclaimed))
                {
                    let wins = *value == *maximum;
                    *value = if wins { *slope } else { 0.0 };
                    *slope = if wins { 0.0 } else { *slope };
                }
            }
        }
    }
}
