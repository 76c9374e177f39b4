//! The definition of every pass in plain loops with f64 sums. The other back ends are tested
//! against it.

mod graph;

use std::hint::black_box;

use crate::block::TAPS;
use crate::buffer::{LANES, Line};
use crate::transformer::Transformer;
use crate::vector::Portable;
use crate::vector::transformer::encode;
use crate::{
    Activation, ChannelSums, Filter, FilterUse, Gradient, Input, Integers, Kernels, Maps, Products,
    Shape, View,
};

pub(crate) struct Reference;

impl Kernels for Reference {
    fn pack(
        &mut self,
        weights: &[f32],
        inputs: usize,
        outputs: usize,
        purpose: FilterUse,
        filter: &mut Filter,
    ) {
        filter.describe(inputs, outputs, purpose);
        let lines = filter.buffer.take(weights.len().div_ceil(LANES));
        let packed: &mut [f32] = bytemuck::cast_slice_mut(lines);
        for (at, &weight) in weights.iter().enumerate() {
            if purpose == FilterUse::Backward {
                let tap = at / (inputs * outputs);
                let input = at / outputs % inputs;
                let output = at % outputs;
                packed[((TAPS - 1 - tap) * outputs + output) * inputs + input] = weight;
            } else {
                packed[at] = weight;
            }
        }
    }

    fn forward(
        &mut self,
        input: Input<'_>,
        filter: &Filter,
        raw: &mut Maps,
        sums: &mut ChannelSums,
    ) {
        let values = convolve(&input_values(input), input.shape(), filter);
        let shape = Shape {
            channels: filter.writes,
            ..input.shape()
        };
        store(&values, &values, shape, raw, sums);
    }

    fn backward_input(
        &mut self,
        gradient: Gradient<'_>,
        filter: &Filter,
        below: Activation<'_>,
        out: &mut Maps,
        sums: &mut ChannelSums,
    ) {
        let carried = convolve(&gradient_values(gradient), gradient.raw.shape(), filter);
        self.activate_backward(below, &carried, out, sums);
    }

    fn backward_weights(&mut self, input: Input<'_>, gradient: Gradient<'_>, out: &mut [f32]) {
        let inputs = input.shape().channels;
        let outputs = gradient.raw.shape().channels;
        let values = input_values(input);
        let gradient = gradient_values(gradient);
        let mut totals = vec![0.0; out.len()];
        for (pixel, tap, neighbour) in neighbours(input.shape()) {
            for (i, o) in pairs(inputs, outputs) {
                totals[(tap * inputs + i) * outputs + o] +=
                    f64::from(values[neighbour * inputs + i])
                        * f64::from(gradient[pixel * outputs + o]);
            }
        }
        for (out, total) in out.iter_mut().zip(totals) {
            *out = total as f32;
        }
    }

    fn activate(&mut self, activation: Activation<'_>, out: &mut [f32]) {
        for (out, winner) in out.iter_mut().zip(winners(activation)) {
            *out = winner.value;
        }
    }

    fn activate_backward(
        &mut self,
        activation: Activation<'_>,
        gradient: &[f32],
        out: &mut Maps,
        sums: &mut ChannelSums,
    ) {
        let mut values = vec![0.0; activation.raw.shape().values()];
        for (winner, gradient) in winners(activation).iter().zip(gradient) {
            values[winner.at] = winner.slope * gradient;
        }
        let raw = load(activation.raw);
        store(&values, &raw, activation.raw.shape(), out, sums);
    }

    fn matmul(&mut self, left: View<'_>, right: View<'_>, _: Products, out: &mut [f32]) {
        for (row, col) in pairs(left.rows, right.cols) {
            let terms =
                (0..left.cols).map(|k| f64::from(left.at(row, k)) * f64::from(right.at(k, col)));
            out[row * right.cols + col] = terms.sum::<f64>() as f32;
        }
    }

    /// The vector code, on the instructions that every CPU of this kind has. Its own plain reference
    /// is in the tests.
    fn encode(
        &self,
        transformer: &Transformer,
        integers: Option<&Integers>,
        pixels: &[f32],
        depths: &[usize],
        threads: usize,
    ) -> Vec<Vec<f32>> {
        let level = fearless_simd::Level::baseline();
        #[cfg(target_arch = "x86_64")]
        {
            let simd = level.as_sse2().expect("x86-64 has SSE2");
            encode(
                Portable(simd),
                transformer,
                integers,
                pixels,
                depths,
                threads,
            )
        }
        #[cfg(not(target_arch = "x86_64"))]
        fearless_simd::dispatch!(level, simd => {
            encode(Portable(simd), transformer, integers, pixels, depths, threads)
        })
    }

    fn peak_flops_loop(&self, rounds: usize) -> f64 {
        let factor = black_box(0.5);
        black_box((0..rounds).fold(1.0_f64, |sum, _| sum * factor + factor));
        2.0 * rounds as f64
    }
}

fn pairs(outer: usize, inner: usize) -> impl Iterator<Item = (usize, usize)> {
    (0..outer).flat_map(move |i| (0..inner).map(move |j| (i, j)))
}

/// The (image, y, x) of a pixel.
fn place(shape: Shape, pixel: usize) -> (usize, usize, usize) {
    let row = pixel / shape.width;
    (row / shape.height, row % shape.height, pixel % shape.width)
}

/// Every (pixel, tap, neighbour under that tap) that lies inside the image.
fn neighbours(shape: Shape) -> impl Iterator<Item = (usize, usize, usize)> {
    pairs(shape.pixels(), TAPS).filter_map(move |(pixel, tap)| {
        let (image, y, x) = place(shape, pixel);
        let y = (y + tap / 3).checked_sub(1)?;
        let x = (x + tap % 3).checked_sub(1)?;
        let inside = y < shape.height && x < shape.width;
        inside.then(|| (pixel, tap, shape.pixel(image, y, x)))
    })
}

fn convolve(values: &[f32], shape: Shape, filter: &Filter) -> Vec<f32> {
    let weights: &[f32] = bytemuck::cast_slice(&filter.buffer);
    let Filter { reads, writes, .. } = *filter;
    let mut totals = vec![0.0; shape.pixels() * writes];
    for (pixel, tap, neighbour) in neighbours(shape) {
        for (i, o) in pairs(reads, writes) {
            totals[pixel * writes + o] += f64::from(values[neighbour * reads + i])
                * f64::from(weights[(tap * reads + i) * writes + o]);
        }
    }
    totals.into_iter().map(|total| total as f32).collect()
}

/// The raw value that an output of an activation comes from.
#[derive(Clone, Copy)]
struct Winner {
    at: usize,
    value: f32,
    slope: f32,
}

fn winners(activation: Activation<'_>) -> Vec<Winner> {
    let raw = load(activation.raw);
    let full = activation.raw.shape();
    let shape = activation.shape();
    let side = if activation.pool { 2 } else { 1 };
    let winner = |(pixel, channel): (usize, usize)| {
        let (image, y, x) = place(shape, pixel);
        let candidates = pairs(side, side).map(|(dy, dx)| {
            let pixel = full.pixel(image, side * y + dy, side * x + dx);
            let at = pixel * full.channels + channel;
            let normalised = raw[at].mul_add(activation.scale[channel], activation.shift[channel]);
            let (value, slope) = activation.function.at(normalised);
            let kept = activation.dropout.map_or(1.0, |mask| {
                mask.factor(pixel * full.groups() * LANES + channel)
            });
            Winner {
                at,
                value: value * kept,
                slope: slope * kept,
            }
        });
        candidates.reduce(|best, next| if next.value > best.value { next } else { best })
    };
    pairs(shape.pixels(), shape.channels)
        .filter_map(winner)
        .collect()
}

fn input_values(input: Input<'_>) -> Vec<f32> {
    match input {
        Input::Pixels(values, _) => values.to_vec(),
        Input::Block(activation) => winners(activation)
            .iter()
            .map(|winner| winner.value)
            .collect(),
    }
}

fn gradient_values(gradient: Gradient<'_>) -> Vec<f32> {
    let channels = gradient.raw.shape().channels;
    let raw = load(gradient.raw);
    let mut values = load(gradient.of_normalised);
    for (at, value) in values.iter_mut().enumerate() {
        let c = at % channels;
        *value = gradient.gain[c] * *value + gradient.slope[c] * raw[at] + gradient.offset[c];
    }
    values
}

fn load(maps: &Maps) -> Vec<f32> {
    let shape = maps.shape();
    let padded = bytemuck::cast_slice::<Line, f32>(maps.groups());
    padded
        .chunks(shape.groups() * LANES)
        .flat_map(|pixel| &pixel[..shape.channels])
        .copied()
        .collect()
}

fn store(values: &[f32], raw: &[f32], shape: Shape, out: &mut Maps, sums: &mut ChannelSums) {
    let groups = values
        .chunks(shape.channels)
        .flat_map(|pixel| pixel.chunks(LANES));
    for (out, group) in out.reshape(shape).iter_mut().zip(groups) {
        *out = Line::padded(group);
    }
    *sums = vec![[0.0; 2]; shape.channels];
    for (at, (&value, &raw)) in values.iter().zip(raw).enumerate() {
        sums[at % shape.channels][0] += f64::from(value);
        sums[at % shape.channels][1] += f64::from(value) * f64::from(raw);
    }
}
