//! Runs a network forward and backward. Its buffers grow during the first batch and are then reused.

use std::time::{Duration, Instant};

use rayon::prelude::*;
use siamlda_kernels::{Backend, Dropout, Kernels, Products, View};

use super::conv_stack::ConvStack;
use super::{GlobalPool, Network};
use crate::base::rng::Rng;

pub(crate) enum Mode {
    /// The batch's own statistics, and dropout drawn from this stream.
    Train(Rng),
    /// The batch's own statistics, without dropout.
    Measure,
    /// The stored statistics.
    Infer,
}

impl Mode {
    pub(super) fn dropout(&self, rate: f64, layer: usize) -> Option<Dropout> {
        let Self::Train(stream) = self else {
            return None;
        };
        Dropout::new(rate as f32, stream.at(layer).next_u64())
    }
}

/// Adds up the time of each part of a step, once it is started.
#[derive(Default)]
pub(crate) struct Clock {
    last: Option<Instant>,
    /// (convolution, part, time), in the order in which they first ran.
    pub laps: Vec<(Option<usize>, &'static str, Duration)>,
}

impl Clock {
    pub(crate) fn start(&mut self) {
        *self = Self {
            last: Some(Instant::now()),
            laps: Vec::new(),
        };
    }

    pub(crate) fn lap(&mut self, convolution: Option<usize>, part: &'static str) {
        let Some(last) = &mut self.last else { return };
        let time = std::mem::replace(last, Instant::now()).elapsed();
        match self
            .laps
            .iter_mut()
            .find(|lap| (lap.0, lap.1) == (convolution, part))
        {
            Some(lap) => lap.2 += time,
            None => self.laps.push((convolution, part, time)),
        }
    }
}

pub(crate) struct Engine {
    pub kernels: Box<dyn Kernels>,
    pub clock: Clock,
    stack: ConvStack,
    /// The last feature map, and later its gradient.
    map: Vec<f32>,
    /// What each linear layer reads, then the outputs.
    values: Vec<Vec<f32>>,
    head_dropout: Option<Dropout>,
    /// The gradient of the current layer's outputs, and room for that of its inputs.
    gradients: [Vec<f32>; 2],
}

impl Engine {
    pub(crate) fn new(path: Backend) -> Self {
        let (clock, stack, map, values, gradients) = Default::default();
        Self {
            kernels: path.kernels(),
            clock,
            stack,
            map,
            values,
            head_dropout: None,
            gradients,
        }
    }

    /// Must come before [`Self::forward`] whenever the filters have changed.
    pub(crate) fn load(&mut self, network: &Network) {
        self.stack.pack(&mut *self.kernels, network);
        self.values.resize_with(network.linear.len() + 1, Vec::new);
        self.clock.lap(None, "packing filters");
    }

    /// Returns the outputs, a row for each image.
    pub(crate) fn forward(&mut self, network: &Network, pixels: &[f32], mode: &Mode) -> &[f32] {
        let (images, architecture) = (pixels.len() / network.input_len(), &network.architecture);
        if network.conv.is_empty() {
            pixels.clone_into(&mut self.map);
        } else {
            self.stack.forward(
                &mut *self.kernels,
                network,
                pixels,
                mode,
                &mut self.clock,
                &mut self.map,
            );
        }
        self.values[0].resize(images * network.linear[0].weight.shape[0], 0.0);
        pool(
            architecture.global_pool,
            &self.map,
            images,
            &mut self.values[0],
        );
        self.head_dropout = mode.dropout(architecture.head_dropout, network.conv.len());
        drop_out(self.head_dropout, &mut self.values[0]);
        for (index, layer) in network.linear.iter().enumerate() {
            let (inputs, outputs) = layer.weight.matrix();
            let [input, output, ..] = &mut self.values[index..] else {
                unreachable!("each layer has an output")
            };
            output.resize(images * outputs, 0.0);
            let weight = View::new(layer.weight.of(&network.weights), inputs, outputs);
            self.kernels.matmul(
                View::new(input, images, inputs),
                weight,
                Products::F32,
                output,
            );
            for row in output.chunks_mut(outputs) {
                row.iter_mut()
                    .zip(layer.bias.of(&network.weights))
                    .for_each(|(value, bias)| *value += bias);
            }
            if let Some(hidden) = architecture.hidden.get(index) {
                // Unlike `max`, this passes a NaN on.
                output
                    .iter_mut()
                    .for_each(|value| *value = if *value < 0.0 { 0.0 } else { *value });
                drop_out(
                    mode.dropout(hidden.dropout, network.conv.len() + 1 + index),
                    output,
                );
            }
        }
        self.clock.lap(None, "head");
        &self.values[network.linear.len()]
    }

    /// The last forward pass's values in the `features` space, before whitening.
    pub(crate) fn features(&self, network: &Network) -> &[f32] {
        if network.conv.is_empty() {
            &self.map
        } else {
            &self.values[network.linear.len() - 1]
        }
    }

    /// The mean and variance of each block's channels in the last batch.
    pub(crate) fn moments(&self) -> impl Iterator<Item = &[[f64; 2]]> {
        self.stack.moments()
    }

    /// Follows a forward pass in [`Mode::Train`]. `out` is laid out like the weights.
    pub(crate) fn backward(
        &mut self,
        network: &Network,
        pixels: &[f32],
        output_gradient: &[f64],
        out: &mut [f32],
    ) {
        let (images, architecture) = (pixels.len() / network.input_len(), &network.architecture);
        let [mut current, mut next] = self.gradients.each_mut();
        current.clear();
        current.extend(output_gradient.iter().map(|&value| value as f32));
        for (index, layer) in network.linear.iter().enumerate().rev() {
            let ((inputs, outputs), input) = (layer.weight.matrix(), &self.values[index]);
            let gradient = View::new(current, images, outputs);
            let transposed = View::new(input, images, inputs).transpose();
            self.kernels.matmul(
                transposed,
                gradient,
                Products::F32,
                layer.weight.of_mut(out),
            );
            let bias = layer.bias.of_mut(out);
            bias.fill(0.0);
            current.chunks(outputs).for_each(|row| {
                bias.iter_mut()
                    .zip(row)
                    .for_each(|(sum, value)| *sum += value)
            });
            if index == 0 && network.conv.is_empty() {
                return;
            }
            next.resize(images * inputs, 0.0);
            let weight = View::new(layer.weight.of(&network.weights), inputs, outputs);
            self.kernels
                .matmul(gradient, weight.transpose(), Products::F32, next);
            if index > 0 {
                // A value is positive just where the ReLU passed it and dropout kept it.
                let gain = 1.0 / (1.0 - architecture.hidden[index - 1].dropout as f32);
                next.iter_mut()
                    .zip(input)
                    .for_each(|(slope, &value)| *slope *= if value > 0.0 { gain } else { 0.0 });
            }
            std::mem::swap(&mut current, &mut next);
        }
        drop_out(self.head_dropout, current);
        unpool(architecture.global_pool, current, images, &mut self.map);
        self.stack.backward(
            &mut *self.kernels,
            network,
            pixels,
            &self.map,
            &mut self.clock,
            out,
        );
    }
}

fn drop_out(dropout: Option<Dropout>, values: &mut [f32]) {
    if let Some(dropout) = dropout {
        values
            .iter_mut()
            .enumerate()
            .for_each(|(at, value)| *value *= dropout.factor(at));
    }
}

fn pool(kind: GlobalPool, maps: &[f32], images: usize, out: &mut [f32]) {
    let (width, length) = (out.len() / images, maps.len() / images);
    out.par_chunks_mut(width)
        .zip(maps.par_chunks(length))
        .with_min_len(16)
        .for_each(|(out, map)| {
            out.copy_from_slice(&map[..width]);
            for pixel in map.chunks(width).skip(1) {
                for (out, &value) in out.iter_mut().zip(pixel) {
                    *out = if kind == GlobalPool::Average {
                        *out + value
                    } else {
                        out.max(value)
                    };
                }
            }
            if kind == GlobalPool::Average {
                out.iter_mut()
                    .for_each(|sum| *sum /= (length / width) as f32);
            }
        });
}

/// Replaces `maps` by their gradient.
fn unpool(kind: GlobalPool, gradient: &[f32], images: usize, maps: &mut [f32]) {
    let (width, length) = (gradient.len() / images, maps.len() / images);
    maps.par_chunks_mut(length)
        .zip(gradient.par_chunks(width))
        .with_min_len(16)
        .for_each(|(map, gradient)| match kind {
            GlobalPool::None => map.copy_from_slice(gradient),
            GlobalPool::Average => {
                map.iter_mut()
                    .zip(gradient.iter().cycle())
                    .for_each(|(out, slope)| *out = slope / (length / width) as f32);
            }
            GlobalPool::Max => {
                for (channel, &slope) in gradient.iter().enumerate() {
                    let pixels = (channel..length).step_by(width);
                    let winner =
                        pixels.clone().fold(
                            channel,
                            |best, at| if map[at] > map[best] { at } else { best },
                        );
                    pixels.for_each(|at| map[at] = if at == winner { slope } else { 0.0 });
                }
            }
        });
}
