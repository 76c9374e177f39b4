//! The passes of a graph's other nodes: convolutions of any size and stride, depthwise ones, joins
//! and 3×3 pooling.

use crate::buffer::Buffer;
use crate::vector::fixed_point::FixedPoint;
use crate::{Activation, ChannelSums, Gradient, Input, Maps, Shape};

/// A square window that slides over maps that are padded by half its side.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Window {
    /// Odd, and at most [`Window::MAX_KERNEL`].
    pub kernel: usize,
    pub stride: usize,
}

impl Window {
    pub const MAX_KERNEL: usize = 7;
    /// That of [`GraphKernels::max_pool`].
    pub const POOLING: Self = Self {
        kernel: 3,
        stride: 2,
    };

    pub fn padding(self) -> usize {
        self.kernel / 2
    }

    pub(crate) fn taps(self) -> usize {
        self.kernel * self.kernel
    }

    /// The places of the window on maps of `input`.
    pub fn output(self, input: Shape, channels: usize) -> Shape {
        Shape {
            images: input.images,
            height: input.height.div_ceil(self.stride),
            width: input.width.div_ceil(self.stride),
            channels,
        }
    }

    /// The row or column under `tap` when the window is at `place`, unless that is padding.
    #[inline(always)]
    pub(crate) fn under(self, place: usize, tap: usize, length: usize) -> Option<usize> {
        let at = (place * self.stride + tap).wrapping_sub(self.padding());
        (at < length).then_some(at)
    }
}

/// The shape of a convolution. Its weights are `[ky][kx][input][output]`, or `[ky][kx][channel]` if
/// it is depthwise.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Convolution {
    pub window: Window,
    pub inputs: usize,
    pub outputs: usize,
    /// Each output channel reads only the input channel of its own index. It cannot read pixels.
    pub depthwise: bool,
}

impl Convolution {
    pub fn weights(&self) -> usize {
        let inputs = if self.depthwise { 1 } else { self.inputs };
        self.window.taps() * inputs * self.outputs
    }

    /// The shape that it writes when it reads `input`.
    pub(crate) fn output(&self, input: Shape) -> Shape {
        assert_eq!(input.channels, self.inputs);
        assert!(!self.depthwise || self.inputs == self.outputs);
        assert!(self.window.kernel % 2 == 1 && self.window.kernel <= Window::MAX_KERNEL);
        self.window.output(input, self.outputs)
    }
}

/// A [`Convolution`]'s weights, in the layout that one implementation wants for the forward pass.
#[derive(Default)]
pub struct GraphFilter {
    /// The convolution, and whether it reads pixels.
    packed_for: Option<(Convolution, bool)>,
    pub(crate) buffer: Buffer,
    /// What has rounded the buffer, if anything has.
    pub(crate) fixed_point: Option<Box<dyn FixedPoint>>,
}

impl GraphFilter {
    pub(crate) fn describe(&mut self, convolution: Convolution, reads_pixels: bool) {
        self.packed_for = Some((convolution, reads_pixels));
        self.fixed_point = None;
    }

    /// The convolution, if it is dense and reads maps.
    pub(crate) fn dense_on_maps(&self) -> Option<Convolution> {
        let (convolution, reads_pixels) = self.packed_for?;
        (!convolution.depthwise && !reads_pixels).then_some(convolution)
    }

    pub(crate) fn convolution(&self, input: Input<'_>) -> Convolution {
        let (convolution, reads_pixels) = self.packed_for.expect("the filter is packed");
        assert_eq!(reads_pixels, matches!(input, Input::Pixels(..)));
        convolution
    }
}

/// Where a pass leaves maps, and their [`ChannelSums`].
pub struct Written<'a> {
    pub maps: &'a mut Maps,
    pub sums: &'a mut ChannelSums,
}

/// What the backward pass of a [`Convolution`] reads.
#[derive(Clone, Copy)]
pub struct Backward<'a> {
    pub convolution: Convolution,
    pub weights: &'a [f32],
    pub input: Input<'a>,
    pub gradient: Gradient<'a>,
}

/// A pass that is carried back through an activation writes what
/// [`Kernels::backward_input`](crate::Kernels::backward_input) does: g, the gradient of the
/// normalised values, with Σ g and Σ g·raw. Any other pass writes its values, with their sum and
/// that of their squares.
pub trait GraphKernels {
    /// Prepares `weights` for [`GraphKernels::convolve`].
    fn pack_convolution(
        &mut self,
        convolution: Convolution,
        weights: &[f32],
        reads_pixels: bool,
        filter: &mut GraphFilter,
    );

    /// Lets a packed filter multiply in 16-bit integers, where those are faster.
    fn round_filter(&mut self, _filter: &mut GraphFilter) {}

    /// `out = input ∗ filter`
    fn convolve(&mut self, input: Input<'_>, filter: &GraphFilter, out: Written<'_>);

    /// Writes the gradient of the weights. Unless the input is pixels, it also carries the gradient
    /// back through the input's activation, into `out`. It is one pass, so that each map is read
    /// once.
    fn convolve_backward(
        &mut self,
        pass: Backward<'_>,
        weight_gradient: &mut [f32],
        out: Written<'_>,
    );

    /// Adds up the values of `terms`. With `through`, the sum is the gradient of that activation's
    /// values, and is carried back through it.
    fn add(&mut self, terms: &[Activation<'_>], through: Option<Activation<'_>>, out: Written<'_>);

    /// The maximum of each [`Window::POOLING`].
    fn max_pool(&mut self, input: Activation<'_>, out: Written<'_>);

    /// Carries the values of `gradient` back through [`GraphKernels::max_pool`] and `input`. The
    /// first of equal values gets the gradient.
    fn max_pool_backward(
        &mut self,
        input: Activation<'_>,
        gradient: Activation<'_>,
        out: Written<'_>,
    );

    /// Makes maps of plain f32 values.
    fn store(&mut self, values: &[f32], shape: Shape, out: Written<'_>);
}
