//! A convolution, forward and backward. Batch norm's algebra for each channel is here, and the
//! kernels do the rest.

use siamlda_kernels as kernels;
use siamlda_kernels::{Dropout, Filter, FilterUse, Function, Gradient, Input, Maps};

use super::{Engine, Mode, NodeState, maps_of, up_to};
use crate::net::slot::Role;
use crate::net::{Activation, Conv, Network, NodeId, Op};

#[derive(Default)]
pub(super) struct ConvState {
    filter: Filter,
    /// The convolution's output, before batch norm.
    raw: Maps,
    /// The mean and variance that normalised each channel.
    pub moments: Vec<[f64; 2]>,
    /// Batch norm as `scale · raw + shift`.
    scale: Vec<f32>,
    shift: Vec<f32>,
    mask: Option<Dropout>,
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

/// The output of a convolution, or of the max pooling after it, for a kernel to evaluate.
pub(super) fn output_of<'a>(
    network: &Network,
    states: &'a [NodeState],
    id: NodeId,
) -> kernels::Activation<'a> {
    let node = &network.nodes[id];
    let state = &states[id].conv;
    match &node.op {
        Op::MaxPool => kernels::Activation {
            pool: true,
            ..output_of(network, states, node.inputs[0])
        },
        Op::Conv(conv) => kernels::Activation {
            raw: &state.raw,
            scale: &state.scale,
            shift: &state.shift,
            function: match conv.activation {
                Activation::Relu => Function::Relu,
                Activation::HardGelu => Function::HardGelu,
                Activation::None => Function::Identity,
            },
            dropout: state.mask,
            pool: false,
        },
        _ => unreachable!("only convolutions and poolings give feature maps"),
    }
}

/// The channels that a convolution reads and writes.
fn channels(conv: &Conv) -> (usize, usize) {
    (conv.filter.shape[2], conv.filter.shape[3])
}

impl Engine {
    pub(super) fn pack_filter(&mut self, network: &Network, id: NodeId, conv: &Conv) {
        let input = &network.nodes[network.nodes[id].inputs[0]];
        let purpose = match input.op {
            Op::Input => FilterUse::Pixels,
            _ => FilterUse::Forward,
        };
        let (inputs, outputs) = channels(conv);
        let weights = conv.filter.of(&network.weights);
        let filter = &mut self.states[id].conv.filter;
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
        let (earlier, NodeState { conv: state, .. }) = up_to(&mut self.states, id);
        let input = maps_of(network, earlier, network.nodes[id].inputs[0], pixels);
        self.kernels
            .forward(input, &state.filter, &mut state.raw, &mut self.sums);

        let count = state.raw.shape().pixels() as f64;
        state.moments.clear();
        state.scale.clear();
        state.shift.clear();
        for (channel, &[sum, squares]) in self.sums.iter().enumerate() {
            let moments = if let Mode::Infer = mode {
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
        state.mask = mode.mask(conv.dropout);
        self.clock.lap(Some(id), "forward");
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
        self.batch_norm_backward(id, conv, out);
        let ConvScratch {
            mirrored_filter,
            gain,
            slope,
            offset,
        } = &mut self.scratch;
        let gradient = Gradient {
            of_normalised: &self.gradients.maps,
            raw: &self.states[id].conv.raw,
            gain,
            slope,
            offset,
        };
        let input = maps_of(network, &self.states, network.nodes[id].inputs[0], pixels);
        if conv.filter.role != Role::Fixed {
            self.kernels
                .backward_weights(input, gradient, conv.filter.of_mut(out));
            self.clock.lap(Some(id), "weight gradient");
        }
        if let Input::Block(below) = input {
            let (inputs, outputs) = channels(conv);
            let weights = conv.filter.of(&network.weights);
            mirrored_filter.set_map_size(input.shape().height, input.shape().width);
            self.kernels.pack(
                weights,
                inputs,
                outputs,
                FilterUse::Backward,
                mirrored_filter,
            );
            let next = &mut self.gradients.spare_maps;
            self.kernels
                .backward_input(gradient, mirrored_filter, below, next, &mut self.sums);
            std::mem::swap(&mut self.gradients.maps, next);
            self.clock.lap(Some(id), "input gradient");
        }
    }

    /// With x̂ the normalised value and g the gradient of batch norm's output,
    /// `∂raw = scale · (g − mean(g) − x̂ · mean(g x̂))`. That is linear in g and in raw, so the
    /// kernels get it as three coefficients for each channel. `sums` holds Σ g and Σ g·raw.
    fn batch_norm_backward(&mut self, id: NodeId, conv: &Conv, out: &mut [f32]) {
        let state = &self.states[id].conv;
        let count = state.raw.shape().pixels() as f64;
        let scratch = &mut self.scratch;
        scratch.gain.clear();
        scratch.slope.clear();
        scratch.offset.clear();
        for (channel, &[sum, products]) in self.sums.iter().enumerate() {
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
