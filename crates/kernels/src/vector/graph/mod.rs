//! The fast passes of the graph's other nodes. They read and write rows through the same sources
//! and sinks as the 3×3 convolutions, so batch norm and the activation are fused in here too.

mod dense;
mod dense_backward;
mod depthwise;
mod join;
mod multiply;
mod patches;
mod pooling;
mod rows;

use self::multiply::Multiplier;
pub(crate) use self::multiply::TileProduct;
#[cfg(target_arch = "x86_64")]
pub(super) use self::multiply::{Multiplication, TILE_WORK};
use self::patches::Patch;
use super::isa::Isa;
use super::sink::Target;
use super::{Method, Vector, activate};
use crate::buffer::LANES;
use crate::{
    Activation, Backward, Convolution, GraphFilter, GraphKernels, Input, Shape, Window, Written,
};

impl<M: Method> Vector<M> {
    fn multiplier(&self) -> Multiplier<M::Isa> {
        Multiplier {
            isa: self.method.isa(),
            tiles: self.method.tile_product(),
        }
    }

    /// Where rows of `shape` go, or the gradient of `through`'s values.
    fn target<'a>(
        &'a mut self,
        shape: Shape,
        through: Option<Activation<'a>>,
        out: Written<'a>,
    ) -> Target<'a> {
        assert!(through.is_none_or(|below| below.shape() == shape));
        Target {
            through,
            shape: through.map_or(shape, |below| below.raw.shape()),
            maps: out.maps,
            sums: out.sums,
            scratch: &mut self.scratch,
        }
    }
}

/// The input of a convolution that cannot read pixels.
fn block(input: Input<'_>) -> Activation<'_> {
    match input {
        Input::Block(activation) => activation,
        Input::Pixels(..) => panic!("a depthwise convolution cannot read pixels"),
    }
}

impl<M: Method> GraphKernels for Vector<M> {
    fn pack_convolution(
        &mut self,
        convolution: Convolution,
        weights: &[f32],
        reads_pixels: bool,
        filter: &mut GraphFilter,
    ) {
        assert_eq!(weights.len(), convolution.weights());
        filter.describe(convolution, reads_pixels);
        let out = &mut filter.buffer;
        if convolution.depthwise {
            depthwise::pack(convolution, weights, out);
        } else {
            dense::pack(self.multiplier(), convolution, weights, reads_pixels, out);
        }
    }

    fn round_filter(&mut self, filter: &mut GraphFilter) {
        if let Some(convolution) = filter.dense_on_maps()
            && filter.fixed_point.is_none()
            && let Some(fixed_point) = self.method.isa().fixed_point()
        {
            let factors = Patch::new(convolution, false).factors();
            let groups = convolution.outputs.div_ceil(LANES);
            self.multiplier()
                .round(&*fixed_point, factors, groups, &mut filter.buffer);
            filter.fixed_point = Some(fixed_point);
        }
    }

    fn convolve(&mut self, input: Input<'_>, filter: &GraphFilter, out: Written<'_>) {
        let multiplier = self.multiplier();
        let convolution = filter.convolution(input);
        let target = self.target(convolution.output(input.shape()), None, out);
        if convolution.depthwise {
            let window = convolution.window;
            depthwise::forward(multiplier.isa, window, block(input), &filter.buffer, target);
        } else {
            dense::forward(multiplier, convolution, input, filter, target);
        }
    }

    fn convolve_backward(
        &mut self,
        pass: Backward<'_>,
        weight_gradient: &mut [f32],
        out: Written<'_>,
    ) {
        let shape = pass.input.shape();
        assert_eq!(pass.convolution.output(shape), pass.gradient.raw.shape());
        assert_eq!(pass.weights.len(), pass.convolution.weights());
        assert_eq!(weight_gradient.len(), pass.weights.len());
        let multiplier = self.multiplier();
        let mut memory = std::mem::take(&mut self.backward_scratch);
        if pass.convolution.depthwise {
            let target = self.target(shape, Some(block(pass.input)), out);
            depthwise::backward(multiplier.isa, pass, &mut memory, weight_gradient, target);
        } else {
            let target = match pass.input {
                Input::Pixels(..) => None,
                Input::Block(below) => Some(self.target(shape, Some(below), out)),
            };
            dense_backward::backward(multiplier, pass, &mut memory, weight_gradient, target);
        }
        self.backward_scratch = memory;
    }

    fn add(&mut self, terms: &[Activation<'_>], through: Option<Activation<'_>>, out: Written<'_>) {
        let isa = self.method.isa();
        join::add(isa, terms, self.target(terms[0].shape(), through, out));
    }

    fn max_pool(&mut self, input: Activation<'_>, out: Written<'_>) {
        let isa = self.method.isa();
        let shape = Window::POOLING.output(input.shape(), input.shape().channels);
        pooling::forward(isa, input, self.target(shape, None, out));
    }

    fn max_pool_backward(
        &mut self,
        input: Activation<'_>,
        gradient: Activation<'_>,
        out: Written<'_>,
    ) {
        let isa = self.method.isa();
        let target = self.target(input.shape(), Some(input), out);
        pooling::backward(isa, input, gradient, target);
    }

    fn store(&mut self, values: &[f32], shape: Shape, out: Written<'_>) {
        let isa = self.method.isa();
        activate::backward(isa, shape, values, self.target(shape, None, out));
    }
}
