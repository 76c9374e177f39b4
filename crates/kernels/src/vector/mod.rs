//! The fast kernels, written once over [`Isa`].
//!
//! A pass streams rows: a `source` evaluates them into the cache, `winograd` and `gemm` convolve
//! them there, and a `sink` writes them out. Each feature map crosses the memory bus once a pass.

#![allow(unsafe_code)]
#![allow(
    clippy::needless_range_loop,
    reason = "indices into arrays of registers must unroll to constants"
)]

mod activate;
#[cfg(target_arch = "x86_64")]
mod bf16;
mod convolve;
mod filter;
mod first_layer;
mod gemm;
mod isa;
mod matmul;
mod pointwise;
mod prefetch;
mod sink;
mod source;
mod square;
mod tasks;
mod weight_gradient;
mod winograd;

#[cfg(target_arch = "x86_64")]
pub(crate) use self::bf16::Bf16;
#[cfg(target_arch = "x86_64")]
pub(crate) use self::isa::AVX512_STRIP;
use self::isa::Isa;
pub(crate) use self::isa::Portable;
use self::sink::Target;
use self::source::Source;
use crate::block::TAPS;
use crate::buffer::Buffer;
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
            FilterUse::Pixels => first_layer::pack(weights, filter),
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
            Input::Pixels(pixels, shape) => {
                first_layer::forward(self.isa, pixels, shape, filter, target)
            }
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
            TAPS * input.shape().channels * gradient.raw.shape().channels
        );
        let isa = self.isa;
        let gradient = &Source::Gradient(gradient);
        let scratch = &mut self.scratch;
        match input {
            Input::Pixels(pixels, shape) => {
                first_layer::weight_gradient(isa, pixels, shape, gradient, scratch, out)
            }
            Input::Block(input) => {
                let input = &Source::Activation(input);
                weight_gradient::weight_gradient(isa, input, gradient, scratch, out)
            }
        }
    }

    fn activate(&mut self, activation: Activation<'_>, out: &mut [f32]) {
        activate::forward(self.isa, activation, out);
    }

    fn activate_backward(
        &mut self,
        activation: Activation<'_>,
        gradient: &[f32],
        out: &mut Maps,
        sums: &mut ChannelSums,
    ) {
        let target = Target {
            through: Some(activation),
            shape: activation.raw.shape(),
            maps: out,
            sums,
            scratch: &mut self.scratch,
        };
        activate::backward(self.isa, activation.shape(), gradient, target);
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
