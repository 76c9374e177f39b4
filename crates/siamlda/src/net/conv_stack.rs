//! The convolution blocks, forward and backward. Batch norm's per-channel algebra is here; the kernels do the rest.

use siamlda_kernels::{
    Activation, ChannelSums, Dropout, Filter, FilterUse, Gradient, Input, Kernels, Maps, Shape,
};

use super::engine::{Clock, Mode};
use super::{BATCH_NORM_EPSILON, Network, Role};

/// What one block keeps between its forward and backward passes.
#[derive(Default)]
struct Block {
    filter: Filter,
    raw: Maps,
    /// The mean and variance that normalised each channel.
    moments: Vec<[f64; 2]>,
    scale: Vec<f32>,
    shift: Vec<f32>,
    dropout: Option<Dropout>,
}

#[derive(Default)]
pub(super) struct ConvStack {
    blocks: Vec<Block>,
    sums: ChannelSums,
    backward_filter: Filter,
    /// The gradient of the current block's normalised values, and room for that of the block below.
    gradients: [Maps; 2],
    coefficients: [Vec<f32>; 3],
}

fn activation<'a>(network: &Network, blocks: &'a [Block], index: usize) -> Activation<'a> {
    let (
        Block {
            raw,
            scale,
            shift,
            dropout,
            ..
        },
        conv,
    ) = (&blocks[index], &network.architecture.conv[index]);
    Activation {
        raw,
        scale,
        shift,
        function: conv.activation.into(),
        dropout: *dropout,
        pool: conv.pool,
    }
}

fn input<'a>(network: &Network, blocks: &'a [Block], index: usize, pixels: &'a [f32]) -> Input<'a> {
    let [height, width, channels] = network.input;
    match index {
        0 => Input::Pixels(
            pixels,
            Shape {
                images: pixels.len() / network.input_len(),
                height,
                width,
                channels,
            },
        ),
        _ => Input::Block(activation(network, blocks, index - 1)),
    }
}

impl ConvStack {
    pub(super) fn pack(&mut self, kernels: &mut dyn Kernels, network: &Network) {
        self.blocks.resize_with(network.conv.len(), Block::default);
        for (index, (block, slots)) in self.blocks.iter_mut().zip(&network.conv).enumerate() {
            let purpose = if index == 0 {
                FilterUse::Pixels
            } else {
                FilterUse::Forward
            };
            let (filter, outputs) = (slots.filter.of(&network.weights), slots.filter.matrix().1);
            kernels.pack(filter, slots.input[2], outputs, purpose, &mut block.filter);
        }
    }

    /// The mean and variance of each block's channels in the last batch.
    pub(super) fn moments(&self) -> impl Iterator<Item = &[[f64; 2]]> {
        self.blocks.iter().map(|block| block.moments.as_slice())
    }

    /// Runs every block, and writes the last one's output to `out`.
    pub(super) fn forward(
        &mut self,
        kernels: &mut dyn Kernels,
        network: &Network,
        pixels: &[f32],
        mode: &Mode,
        clock: &mut Clock,
        out: &mut Vec<f32>,
    ) {
        let weights = &network.weights;
        for (index, slots) in network.conv.iter().enumerate() {
            let (below, rest) = self.blocks.split_at_mut(index);
            let block = &mut rest[0];
            kernels.forward(
                input(network, below, index, pixels),
                &block.filter,
                &mut block.raw,
                &mut self.sums,
            );
            block.moments.clear();
            if let Mode::Infer = mode {
                let stored = slots
                    .mean
                    .of(weights)
                    .iter()
                    .zip(slots.variance.of(weights));
                block
                    .moments
                    .extend(stored.map(|(&mean, &variance)| [mean.into(), f64::from(variance)]));
            } else {
                let count = block.raw.shape().pixels() as f64;
                let moments = |[sum, squares]: &[f64; 2]| {
                    [
                        sum / count,
                        (squares / count - (sum / count).powi(2)).max(0.0),
                    ]
                };
                block.moments.extend(self.sums.iter().map(moments));
            }
            block.scale.clear();
            block.shift.clear();
            for ((&gain, &bias), [mean, variance]) in slots
                .gain
                .of(weights)
                .iter()
                .zip(slots.bias.of(weights))
                .zip(&block.moments)
            {
                let scale = f64::from(gain) / (variance + BATCH_NORM_EPSILON).sqrt();
                block.scale.push(scale as f32);
                block.shift.push((f64::from(bias) - scale * mean) as f32);
            }
            block.dropout = mode.dropout(network.architecture.conv[index].dropout, index);
            clock.lap(Some(index), "forward");
        }
        let top = activation(network, &self.blocks, self.blocks.len() - 1);
        out.resize(top.shape().values(), 0.0);
        kernels.activate(top, out);
    }

    /// Writes the gradient of every block's weights, from `top`, the gradient of the last block's output.
    pub(super) fn backward(
        &mut self,
        kernels: &mut dyn Kernels,
        network: &Network,
        pixels: &[f32],
        top: &[f32],
        clock: &mut Clock,
        out: &mut [f32],
    ) {
        let [mut current, mut next] = self.gradients.each_mut();
        kernels.activate_backward(
            activation(network, &self.blocks, self.blocks.len() - 1),
            top,
            current,
            &mut self.sums,
        );
        clock.lap(None, "head");
        for (index, (block, slots)) in self.blocks.iter().zip(&network.conv).enumerate().rev() {
            // With x̂ the normalised value and g its gradient, ∂raw = scale · (g − mean(g) − x̂ · mean(g x̂)).
            let count = block.raw.shape().pixels() as f64;
            self.coefficients.iter_mut().for_each(Vec::clear);
            for (channel, (&[sum, products], &[mean, variance])) in
                self.sums.iter().zip(&block.moments).enumerate()
            {
                let (precision, scale) = (
                    (variance + BATCH_NORM_EPSILON).sqrt().recip(),
                    f64::from(block.scale[channel]),
                );
                let gain_gradient = (products - mean * sum) * precision;
                slots.gain.of_mut(out)[channel] = gain_gradient as f32;
                slots.bias.of_mut(out)[channel] = sum as f32;
                let slope = -scale * precision * gain_gradient / count;
                let values = [scale, slope, -scale * sum / count - slope * mean];
                self.coefficients
                    .iter_mut()
                    .zip(values)
                    .for_each(|(table, value)| table.push(value as f32));
            }
            let [gain, slope, offset] = &self.coefficients;
            let gradient = Gradient {
                of_normalised: current,
                raw: &block.raw,
                gain,
                slope,
                offset,
            };
            let input = input(network, &self.blocks, index, pixels);
            if slots.filter.role != Role::Fixed {
                kernels.backward_weights(input, gradient, slots.filter.of_mut(out));
                clock.lap(Some(index), "weight gradient");
            }
            if let Input::Block(below) = input {
                let (filter, outputs) =
                    (slots.filter.of(&network.weights), slots.filter.matrix().1);
                kernels.pack(
                    filter,
                    slots.input[2],
                    outputs,
                    FilterUse::Backward,
                    &mut self.backward_filter,
                );
                kernels.backward_input(
                    gradient,
                    &self.backward_filter,
                    below,
                    next,
                    &mut self.sums,
                );
                std::mem::swap(&mut current, &mut next);
                clock.lap(Some(index), "input gradient");
            }
        }
    }
}
