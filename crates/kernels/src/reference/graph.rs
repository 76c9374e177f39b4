//! The definition of the graph's other passes.

use super::{Reference, gradient_values, input_values, pairs, place, store};
use crate::buffer::LANES;
use crate::{
    Activation, Backward, Convolution, GraphFilter, GraphKernels, Input, Kernels, Shape, Window,
    Written,
};

impl GraphKernels for Reference {
    fn pack_convolution(
        &mut self,
        convolution: Convolution,
        weights: &[f32],
        reads_pixels: bool,
        filter: &mut GraphFilter,
    ) {
        filter.describe(convolution, reads_pixels);
        let lines = filter.buffer.take(weights.len().div_ceil(LANES));
        bytemuck::cast_slice_mut(lines)[..weights.len()].copy_from_slice(weights);
    }

    fn convolve(&mut self, input: Input<'_>, filter: &GraphFilter, out: Written<'_>) {
        let convolution = filter.convolution(input);
        let weights: &[f32] = bytemuck::cast_slice(&filter.buffer);
        let values = input_values(input);
        let shape = convolution.output(input.shape());
        let mut totals = vec![0.0; shape.values()];
        for_each_product(convolution, input.shape(), |read, weight, written| {
            totals[written] += f64::from(values[read]) * f64::from(weights[weight]);
        });
        self.store(&rounded(&totals), shape, out);
    }

    fn convolve_backward(
        &mut self,
        pass: Backward<'_>,
        weight_gradient: &mut [f32],
        out: Written<'_>,
    ) {
        let values = input_values(pass.input);
        let gradient = gradient_values(pass.gradient);
        let mut of_weights = vec![0.0; weight_gradient.len()];
        let mut of_values = vec![0.0; values.len()];
        let shape = pass.input.shape();
        for_each_product(pass.convolution, shape, |read, weight, written| {
            let slope = f64::from(gradient[written]);
            of_weights[weight] += slope * f64::from(values[read]);
            of_values[read] += slope * f64::from(pass.weights[weight]);
        });
        weight_gradient.copy_from_slice(&rounded(&of_weights));
        if let Input::Block(below) = pass.input {
            self.activate_backward(below, &rounded(&of_values), out.maps, out.sums);
        }
    }

    fn add(&mut self, terms: &[Activation<'_>], through: Option<Activation<'_>>, out: Written<'_>) {
        let shape = terms[0].shape();
        let mut totals = vec![0.0; shape.values()];
        for &term in terms {
            for (total, value) in totals.iter_mut().zip(input_values(Input::Block(term))) {
                *total += value;
            }
        }
        match through {
            Some(below) => self.activate_backward(below, &totals, out.maps, out.sums),
            None => self.store(&totals, shape, out),
        }
    }

    fn max_pool(&mut self, input: Activation<'_>, out: Written<'_>) {
        let shape = input.shape();
        let values = input_values(Input::Block(input));
        let winners = pooling_winners(&values, shape);
        let maxima: Vec<f32> = winners.iter().map(|&at| values[at]).collect();
        self.store(&maxima, Window::POOLING.output(shape, shape.channels), out);
    }

    fn max_pool_backward(
        &mut self,
        input: Activation<'_>,
        gradient: Activation<'_>,
        out: Written<'_>,
    ) {
        let values = input_values(Input::Block(input));
        let winners = pooling_winners(&values, input.shape());
        let mut totals = vec![0.0; values.len()];
        for (at, slope) in winners
            .into_iter()
            .zip(input_values(Input::Block(gradient)))
        {
            totals[at] += slope;
        }
        self.activate_backward(input, &totals, out.maps, out.sums);
    }

    fn store(&mut self, values: &[f32], shape: Shape, out: Written<'_>) {
        store(values, values, shape, out.maps, out.sums);
    }
}

fn rounded(totals: &[f64]) -> Vec<f32> {
    totals.iter().map(|&total| total as f32).collect()
}

/// Each (tap, pixel of `input` under it) of the window that gives output `pixel`.
fn under(window: Window, input: Shape, pixel: usize) -> impl Iterator<Item = (usize, usize)> {
    let (image, y, x) = place(window.output(input, 1), pixel);
    pairs(window.kernel, window.kernel).filter_map(move |(ky, kx)| {
        let y = window.under(y, ky, input.height)?;
        let x = window.under(x, kx, input.width)?;
        Some((ky * window.kernel + kx, input.pixel(image, y, x)))
    })
}

/// Calls `product(read, weight, written)` with the indices of each product's input value, weight
/// and output value.
fn for_each_product(
    convolution: Convolution,
    input: Shape,
    mut product: impl FnMut(usize, usize, usize),
) {
    let Convolution {
        inputs, outputs, ..
    } = convolution;
    for pixel in 0..convolution.output(input).pixels() {
        for (tap, neighbour) in under(convolution.window, input, pixel) {
            if convolution.depthwise {
                for c in 0..inputs {
                    product(neighbour * inputs + c, tap * inputs + c, pixel * inputs + c);
                }
            } else {
                for (i, o) in pairs(inputs, outputs) {
                    let weight = (tap * inputs + i) * outputs + o;
                    product(neighbour * inputs + i, weight, pixel * outputs + o);
                }
            }
        }
    }
}

/// For each output of 3×3 pooling, the index of the first of its largest values.
fn pooling_winners(values: &[f32], shape: Shape) -> Vec<usize> {
    let pixels = Window::POOLING.output(shape, 1).pixels();
    let winner = |(pixel, channel): (usize, usize)| {
        under(Window::POOLING, shape, pixel)
            .map(|(_, neighbour)| neighbour * shape.channels + channel)
            .reduce(|best, at| if values[at] > values[best] { at } else { best })
    };
    pairs(pixels, shape.channels).filter_map(winner).collect()
}
