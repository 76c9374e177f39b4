//! The fast kernels, written once over [`Isa`].
//!
//! A pass streams rows: a `source` evaluates them into the cache, `winograd` and `gemm` convolve them there, and a
//! `sink` writes them out. Each feature map crosses the memory bus once a pass.

#![allow(unsafe_code)]
#![allow(
    clippy::needless_range_loop,
    reason = "indices into arrays of registers must unroll to constants"
)]

#[cfg(target_arch = "x86_64")]
mod bf16;
mod cheap;
mod convolve;
mod filter;
mod gemm;
mod isa;
mod matmul;
mod prefetch;
mod sink;
mod source;
mod square;
mod tasks;
mod thin;
mod weight_gradient;
mod winograd;

use rayon::prelude::*;

#[cfg(target_arch = "x86_64")]
pub(crate) use self::bf16::Bf16;
use self::isa::Isa;
pub(crate) use self::isa::Portable;
use self::sink::Target;
use self::source::Source;
use self::tasks::{MAX_SLICES, for_each_task, part, with_scratch};
use crate::buffer::{Buffer, LANES, Line};
use crate::{
    Activation, ChannelSums, Filter, FilterUse, Gradient, Input, Kernels, Maps, Products, View,
};

pub(crate) struct Vector<I> {
    isa: I,
    /// What the tasks of one pass share.
    scratch: Buffer,
}

impl<I: Isa> Vector<I> {
    pub(crate) fn boxed(isa: I) -> Box<dyn Kernels> {
        Box::new(Self {
            isa,
            scratch: Buffer::default(),
        })
    }
}

impl<I: Isa> Kernels for Vector<I> {
    fn pack(
        &mut self,
        weights: &[f32],
        inputs: usize,
        outputs: usize,
        purpose: FilterUse,
        filter: &mut Filter,
    ) {
        filter.describe(inputs, outputs, purpose);
        match purpose {
            FilterUse::Pixels => thin::pack(weights, filter),
            FilterUse::Forward | FilterUse::Backward => filter::pack(self.isa, weights, filter),
        }
    }

    fn forward(
        &mut self,
        input: Input<'_>,
        filter: &Filter,
        raw: &mut Maps,
        sums: &mut ChannelSums,
    ) {
        let purpose = if matches!(input, Input::Pixels(..)) {
            FilterUse::Pixels
        } else {
            FilterUse::Forward
        };
        let shape = filter.output_shape(input.shape(), purpose);
        let target = Target {
            through: None,
            shape,
            maps: raw,
            sums,
            scratch: &mut self.scratch,
        };
        match input {
            Input::Pixels(pixels, shape) => thin::forward(self.isa, pixels, shape, filter, target),
            Input::Block(activation) => {
                convolve::convolve(self.isa, &Source::Activation(activation), filter, target)
            }
        }
    }

    fn backward_input(
        &mut self,
        gradient: Gradient<'_>,
        filter: &Filter,
        below: Activation<'_>,
        out: &mut Maps,
        sums: &mut ChannelSums,
    ) {
        assert_eq!(
            filter.output_shape(gradient.raw.shape(), FilterUse::Backward),
            below.shape()
        );
        let target = Target {
            through: Some(below),
            shape: below.raw.shape(),
            maps: out,
            sums,
            scratch: &mut self.scratch,
        };
        convolve::convolve(self.isa, &Source::Gradient(gradient), filter, target);
    }

    fn backward_weights(&mut self, input: Input<'_>, gradient: Gradient<'_>, out: &mut [f32]) {
        assert_eq!(
            out.len(),
            9 * input.shape().channels * gradient.raw.shape().channels
        );
        let (isa, gradient, scratch) = (self.isa, &Source::Gradient(gradient), &mut self.scratch);
        match input {
            Input::Pixels(pixels, shape) => {
                thin::weight_gradient(isa, pixels, shape, gradient, scratch, out)
            }
            Input::Block(input) => weight_gradient::weight_gradient(
                isa,
                &Source::Activation(input),
                gradient,
                scratch,
                out,
            ),
        }
    }

    fn activate(&mut self, activation: Activation<'_>, out: &mut [f32]) {
        let (isa, shape, source) = (self.isa, activation.shape(), Source::Activation(activation));
        assert_eq!(out.len(), shape.values());
        out.par_chunks_mut(shape.width * shape.channels)
            .enumerate()
            .with_min_len(8)
            .for_each(|(row, out)| {
                with_scratch([shape.width * shape.groups()], |[lines]| {
                    source.read_row(
                        isa,
                        row / shape.height,
                        row % shape.height,
                        0..shape.groups(),
                        lines,
                    );
                    let groups = out
                        .chunks_mut(shape.channels)
                        .flat_map(|pixel| pixel.chunks_mut(LANES));
                    groups.zip(lines).for_each(|(out, line)| line.write_to(out));
                });
            });
    }

    fn activate_backward(
        &mut self,
        activation: Activation<'_>,
        gradient: &[f32],
        out: &mut Maps,
        sums: &mut ChannelSums,
    ) {
        let shape = activation.shape();
        let (rows, length) = (shape.images * shape.height, shape.width * shape.channels);
        let slices = rows.div_ceil(8).min(MAX_SLICES);
        let scratch = &mut self.scratch;
        let target = Target {
            through: Some(activation),
            shape: activation.raw.shape(),
            maps: out,
            sums,
            scratch,
        };
        target.fill(self.isa, slices, |sink| {
            for_each_task(slices, &|slice| {
                with_scratch([shape.width * shape.groups()], |[lines]| {
                    for row in part(rows, slices, slice) {
                        let pixels = gradient[row * length..][..length].chunks(shape.channels);
                        let groups = pixels.flat_map(|pixel| pixel.chunks(LANES));
                        lines
                            .iter_mut()
                            .zip(groups)
                            .for_each(|(line, group)| *line = Line::padded(group));
                        // SAFETY: each slice has its own rows.
                        unsafe {
                            sink.write_row(
                                slice,
                                row / shape.height,
                                row % shape.height,
                                0..shape.groups(),
                                lines,
                            )
                        };
                    }
                });
            });
        });
    }

    fn matmul(&mut self, left: View<'_>, right: View<'_>, products: Products, out: &mut [f32]) {
        match products {
            Products::F32 => {
                matmul::matmul::<I, false>(self.isa, left, right, &mut self.scratch, out)
            }
            Products::Fastest => {
                matmul::matmul::<I, true>(self.isa, left, right, &mut self.scratch, out)
            }
        }
    }

    fn peak_flops_loop(&self, rounds: usize) -> f64 {
        gemm::peak_flops_loop(self.isa, rounds)
    }
}
