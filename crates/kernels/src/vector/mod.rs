//! The fast kernels, written once over [`Isa`].
//!
//! A pass streams rows: a `source` evaluates them into the cache, `winograd` or `amx` convolves
//! them there, and a `sink` writes them out. Each feature map crosses the memory bus once a pass.

#![allow(unsafe_code)]
#![allow(
    clippy::needless_range_loop,
    reason = "indices into arrays of registers must unroll to constants"
)]

mod activate;
#[cfg(target_arch = "x86_64")]
mod amx;
#[cfg(target_arch = "x86_64")]
mod avx512;
pub(crate) mod factors;
mod first_layer;
pub(crate) mod fixed_point;
mod gemm;
mod graph;
mod isa;
mod matmul;
mod partials;
mod pointwise;
mod portable;
mod prefetch;
mod sink;
mod source;
mod square;
mod strided;
mod tasks;
pub(crate) mod transformer;
mod winograd;

#[cfg(target_arch = "x86_64")]
pub(crate) use self::amx::Amx;
#[cfg(target_arch = "x86_64")]
pub(crate) use self::avx512::{Avx512, Bf16};
use self::isa::Isa;
use self::matmul::{Form, Operands};
pub(crate) use self::portable::Portable;
use self::sink::Target;
use self::source::Source;
pub(crate) use self::winograd::Winograd;
use crate::block::TAPS;
use crate::buffer::Buffer;
use crate::transformer::Transformer;
use crate::{
    Activation, ChannelSums, Filter, FilterUse, Gradient, Input, Integers, Kernels, Maps, Products,
    View,
};

/// How a back end multiplies between blocks, and in the matrix products that may use bf16.
pub(crate) trait Method: Send + 'static {
    type Isa: Isa;

    fn isa(&self) -> Self::Isa;
    fn pack(&self, weights: &[f32], filter: &mut Filter);
    fn convolve(&self, source: &Source<'_>, filter: &Filter, target: Target<'_>);
    fn weight_gradient(
        &self,
        input: &Source<'_>,
        gradient: &Source<'_>,
        scratch: &mut Buffer,
        out: &mut [f32],
    );
    fn matmul(&self, operands: Operands<'_>, scratch: &mut Buffer, out: &mut [f32]);
    fn peak_flops_loop(&self, rounds: usize) -> f64;

    /// The matrix unit that the graph's other convolutions multiply on, if there is one.
    fn tile_product(&self) -> Option<graph::TileProduct> {
        None
    }
}

pub(crate) struct Vector<M> {
    method: M,
    /// What the tasks of one pass share.
    scratch: Buffer,
    /// The filter and the partial gradients of a pass that also needs `scratch`, for its sums.
    backward_scratch: Buffer,
}

impl<M: Method> Vector<M> {
    pub(crate) fn boxed(method: M) -> Box<dyn Kernels> {
        Box::new(Self {
            method,
            scratch: Buffer::default(),
            backward_scratch: Buffer::default(),
        })
    }

    fn multiply(&mut self, operands: Operands<'_>, products: Products, out: &mut [f32]) {
        let scratch = &mut self.scratch;
        match products {
            Products::F32 => matmul::matmul(self.method.isa().plain(), operands, scratch, out),
            Products::Fastest => self.method.matmul(operands, scratch, out),
        }
    }
}

impl<M: Method> Kernels for Vector<M> {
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
            FilterUse::Forward | FilterUse::Backward => self.method.pack(weights, filter),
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
                first_layer::forward(self.method.isa(), pixels, shape, filter, target)
            }
            Input::Block(activation) => {
                self.method
                    .convolve(&Source::Activation(activation), filter, target)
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
        self.method
            .convolve(&Source::Gradient(gradient), filter, target);
    }

    fn backward_weights(&mut self, input: Input<'_>, gradient: Gradient<'_>, out: &mut [f32]) {
        assert_eq!(
            out.len(),
            TAPS * input.shape().channels * gradient.raw.shape().channels
        );
        let isa = self.method.isa();
        let gradient = &Source::Gradient(gradient);
        let scratch = &mut self.scratch;
        match input {
            Input::Pixels(pixels, shape) => {
                first_layer::weight_gradient(isa, pixels, shape, gradient, scratch, out)
            }
            Input::Block(input) => {
                let input = &Source::Activation(input);
                self.method.weight_gradient(input, gradient, scratch, out)
            }
        }
    }

    fn activate(&mut self, activation: Activation<'_>, out: &mut [f32]) {
        activate::forward(self.method.isa(), activation, out);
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
        activate::backward(self.method.isa(), activation.shape(), gradient, target);
    }

    fn matmul(&mut self, left: View<'_>, right: View<'_>, products: Products, out: &mut [f32]) {
        self.multiply(
            Operands {
                left,
                right,
                form: Form::General,
            },
            products,
            out,
        );
    }

    fn add_matmul(
        &mut self,
        left: View<'_>,
        right: View<'_>,
        products: Products,
        keep: f32,
        out: &mut [f32],
    ) {
        let form = Form::Added { keep };
        self.multiply(Operands { left, right, form }, products, out);
    }

    fn symmetric_matmul(
        &mut self,
        left: View<'_>,
        right: View<'_>,
        products: Products,
        out: &mut [f32],
    ) {
        assert_eq!(left.rows, right.cols);
        self.multiply(
            Operands {
                left,
                right,
                form: Form::Symmetric,
            },
            products,
            out,
        );
    }

    fn encode(
        &self,
        transformer: &Transformer,
        integers: Option<&Integers>,
        pixels: &[f32],
        depths: &[usize],
        threads: usize,
    ) -> Vec<Vec<f32>> {
        transformer::encode(
            self.method.isa(),
            transformer,
            integers,
            pixels,
            depths,
            threads,
        )
    }

    fn peak_flops_loop(&self, rounds: usize) -> f64 {
        self.method.peak_flops_loop(rounds)
    }
}
