//! A convolution, forward and backward. Batch norm's algebra for each channel is here, and the
//! kernels do the rest.

use siamlda_kernels::{
    Backward, ChannelSums, Convolution, Filter, FilterUse, Gradient, GraphFilter, Input, Window,
    Written,
};

use super::{Engine, Mode};
use crate::net::slot::Role;
use crate::net::{Conv, Network, NodeId, Op};

#[derive(Default)]
pub(super) struct ConvState {
    /// Only one is packed: the first for a plain 3×3 convolution, and the second for any other.
    filter: Filter,
    graph_filter: GraphFilter,
    /// The mean and variance that normalised each channel.
    pub moments: Vec<[f64; 2]>,
    /// Batch norm as `scale · raw + shift`.
    pub scale: Vec<f32>,
    pub shift: Vec<f32>,
}

/// What the backward pass of one convolution at a time needs.
#[derive(Default)]
pub(super) struct ConvScratch {
    mirrored_filter: Filter,
    /// The coefficients of [`Gradient`], by channel.
    gain: Vec<f32>,
    slope: Vec<f32>,
    offset: Vec<f32>,
}

/// Whether it has kernels of its own, which are faster than the general ones.
fn is_plain(conv: &Conv) -> bool {
    conv.kernel == 3 && conv.stride == 1 && conv.groups == 1
}

fn convolution(conv: &Conv) -> Convolution {
    Convolution {
        window: Window {
            kernel: conv.kernel,
            stride: conv.stride,
        },
        inputs: conv.filter.shape[2] * conv.groups,
        outputs: conv.filter.shape[3],
        depthwise: conv.groups > 1,
    }
}

impl Engine {
    pub(super) fn pack_filter(&mut self, network: &Network, id: NodeId, conv: &Conv) {
        let input = &network.nodes[network.nodes[id].inputs[0]];
        let reads_pixels = matches!(input.op, Op::Input);
        let convolution = convolution(conv);
        let weights = conv.filter.of(&network.weights);
        let state = &mut self.states[id].conv;
        if !is_plain(conv) {
            let filter = &mut state.graph_filter;
            self.kernels
                .pack_convolution(convolution, weights, reads_pixels, filter);
            if self.rounds_filters {
                self.kernels.round_filter(filter);
            }
            return;
        }
        let purpose = if reads_pixels {
            FilterUse::Pixels
        } else {
            FilterUse::Forward
        };
        let Convolution {
            inputs, outputs, ..
        } = convolution;
        let filter = &mut state.filter;
        filter.set_map_size(input.shape[0], input.shape[1]);
        self.kernels.pack(weights, inputs, outputs, purpose, filter);
    }

    pub(super) fn conv_forward(
        &mut self,
        network: &Network,
        id: NodeId,
        conv: &Conv,
        pixels: &[f32],
        mode: &Mode,
    ) {
        self.store.write(id, |store, maps| {
            let input = store.input(network, &self.states, id, pixels);
            let state = &self.states[id].conv;
            let sums = &mut self.sums;
            if is_plain(conv) {
                self.kernels.forward(input, &state.filter, maps, sums);
            } else {
                let out = Written { maps, sums };
                self.kernels.convolve(input, &state.graph_filter, out);
            }
        });

        if !matches!(mode, Mode::Frozen) || self.states[id].conv.scale.is_empty() {
            self.batch_norm_forward(network, id, conv, mode);
        }
        self.states[id].mask = mode.mask(conv.dropout);
        self.clock.lap(Some(id), "forward");
    }

    /// Finds the scale and shift of the maps that were just written.
    fn batch_norm_forward(&mut self, network: &Network, id: NodeId, conv: &Conv, mode: &Mode) {
        let count = self.store.raw(id).shape().pixels() as f64;
        let state = &mut self.states[id].conv;
        state.moments.clear();
        state.scale.clear();
        state.shift.clear();
        for (channel, &[sum, squares]) in self.sums.iter().enumerate() {
            let moments = if let Mode::Infer | Mode::Frozen = mode {
                conv.norm.moments(&network.weights, channel)
            } else {
                let mean = sum / count;
                [mean, (squares / count - mean * mean).max(0.0)]
            };
            let (scale, shift) = conv
                .norm
                .scale_and_shift(&network.weights, channel, moments);
            state.moments.push(moments);
            state.scale.push(scale as f32);
            state.shift.push(shift as f32);
        }
    }

    /// Writes the gradient of the node's weights to `out`, and leaves that of its input.
    pub(super) fn conv_backward(
        &mut self,
        network: &Network,
        id: NodeId,
        conv: &Conv,
        pixels: &[f32],
        out: &mut [f32],
    ) {
        let own = self.gradients.maps.take(id);
        self.batch_norm_backward(id, conv, &own.sums, out);
        let ConvScratch {
            mirrored_filter,
            gain,
            slope,
            offset,
        } = &mut self.scratch;
        let gradient = Gradient {
            of_normalised: &own.maps,
            raw: self.store.raw(id),
            gain,
            slope,
            offset,
        };
        let input = self.store.input(network, &self.states, id, pixels);
        let convolution = convolution(conv);
        let weights = conv.filter.of(&network.weights);
        let mut share = self.gradients.maps.buffer();
        if is_plain(conv) {
            if conv.filter.role != Role::Fixed {
                self.kernels
                    .backward_weights(input, gradient, conv.filter.of_mut(out));
                self.clock.lap(Some(id), "weight gradient");
            }
            if let Input::Block(below) = input {
                let Convolution {
                    inputs, outputs, ..
                } = convolution;
                let filter = mirrored_filter;
                filter.set_map_size(input.shape().height, input.shape().width);
                self.kernels
                    .pack(weights, inputs, outputs, FilterUse::Backward, filter);
                let Written { maps, sums } = share.written();
                self.kernels
                    .backward_input(gradient, filter, below, maps, sums);
                self.clock.lap(Some(id), "input gradient");
            }
        } else {
            let pass = Backward {
                convolution,
                weights,
                input,
                gradient,
            };
            self.kernels
                .convolve_backward(pass, conv.filter.of_mut(out), share.written());
            self.clock.lap(Some(id), "gradients");
        }
        let reads_pixels = matches!(input, Input::Pixels(..));
        self.gradients.maps.release(own);
        if reads_pixels {
            self.gradients.maps.release(share);
        } else {
            self.deliver(network, network.nodes[id].inputs[0], share);
        }
    }

    /// With x̂ the normalised value and g the gradient of batch norm's output,
    /// `∂raw = scale · (g − mean(g) − x̂ · mean(g x̂))`. That is linear in g and in raw, so the
    /// kernels get it as three coefficients for each channel. `sums` holds Σ g and Σ g·raw.
    fn batch_norm_backward(
        &mut self,
        id: NodeId,
        conv: &Conv,
        sums: &ChannelSums,
        out: &mut [f32],
    ) {
        let state = &self.states[id].conv;
        let count = self.store.raw(id).shape().pixels() as f64;
        let scratch = &mut self.scratch;
        scratch.gain.clear();
        scratch.slope.clear();
        scratch.offset.clear();
        for (channel, &[sum, products]) in sums.iter().enumerate() {
            let [mean, variance] = state.moments[channel];
            let inverse_deviation = (variance + conv.norm.epsilon).sqrt().recip();
            let gain_gradient = (products - mean * sum) * inverse_deviation;
            conv.norm.gain.of_mut(out)[channel] = gain_gradient as f32;
            conv.norm.bias.of_mut(out)[channel] = sum as f32;

            let scale = f64::from(state.scale[channel]);
            let slope = -scale * inverse_deviation * gain_gradient / count;
            scratch.gain.push(scale as f32);
            scratch.slope.push(slope as f32);
            scratch
                .offset
                .push((-scale * sum / count - slope * mean) as f32);
        }
    }
}
