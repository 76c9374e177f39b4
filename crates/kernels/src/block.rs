//! What the passes of a block read and write.

use std::ops::Range;

use crate::buffer::Buffer;
use crate::{Maps, Shape, View};

/// The weights of a 3×3 filter for one pair of channels.
pub(crate) const TAPS: usize = 9;

/// The non-linearity after batch norm.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Function {
    Identity,
    Relu,
    /// `x · clamp(½ + x/4, 0, 1)`: the shape of GELU for three operations.
    HardGelu,
}

impl Function {
    /// The value and the slope at `x`.
    #[inline]
    pub fn at(self, x: f32) -> (f32, f32) {
        match self {
            Self::Identity => (x, 1.0),
            Self::Relu if x <= 0.0 => (0.0, 0.0),
            Self::Relu => (x, 1.0),
            Self::HardGelu => {
                let gate = (0.5 + 0.25 * x).clamp(0.0, 1.0);
                let slope = if x.abs() < 2.0 { 0.5 + 0.5 * x } else { gate };
                (x * gate, slope)
            }
        }
    }
}

/// A dropout mask that is a hash of each value's position, so it is never stored and is the same
/// on every back end.
#[derive(Clone, Copy, Debug)]
pub struct Dropout {
    pub(crate) key: [u32; 2],
    pub(crate) threshold: u32,
    pub(crate) gain: f32,
}

impl Dropout {
    /// The golden ratio's 32 bits, and the two multipliers of MurmurHash3's finaliser.
    pub(crate) const MULTIPLIERS: [u32; 3] = [0x9e37_79b1, 0x85eb_ca6b, 0xc2b2_ae35];

    /// `None` for a rate of zero.
    pub fn new(rate: f32, key: u64) -> Option<Self> {
        (rate > 0.0).then(|| Self {
            key: [key as u32, (key >> 32) as u32],
            threshold: (f64::from(rate) * 2f64.powi(32)) as u32,
            gain: 1.0 / (1.0 - rate),
        })
    }

    /// The first stage of a position's hash. It grows by the first multiplier with each position.
    #[inline]
    pub(crate) fn seed(&self, position: usize) -> u32 {
        let spread = (position as u32).wrapping_mul(Self::MULTIPLIERS[0]);
        spread.wrapping_add(self.key[0])
    }

    /// Zero for a dropped value, and otherwise the gain that keeps the mean.
    #[inline]
    pub fn factor(&self, position: usize) -> f32 {
        let [_, second, third] = Self::MULTIPLIERS;
        let hash = self.seed(position);
        let hash = (hash ^ (hash >> 16) ^ self.key[1]).wrapping_mul(second);
        let hash = (hash ^ (hash >> 13)).wrapping_mul(third);
        if hash >= self.threshold {
            self.gain
        } else {
            0.0
        }
    }
}

/// The output of a block: `pool(dropout(function(scale · raw + shift)))`, with a scale and shift
/// for each channel.
#[derive(Clone, Copy, Debug)]
pub struct Activation<'a> {
    pub raw: &'a Maps,
    pub scale: &'a [f32],
    pub shift: &'a [f32],
    pub function: Function,
    pub dropout: Option<Dropout>,
    /// 2×2 max pooling. The first of equal values gets the gradient.
    pub pool: bool,
}

impl Activation<'_> {
    pub fn shape(&self) -> Shape {
        if self.pool {
            self.raw.shape().pooled()
        } else {
            self.raw.shape()
        }
    }

    /// The groups of `raw` that some rows of an image's output come from.
    pub(crate) fn raw_groups(&self, image: usize, rows: Range<usize>) -> Range<usize> {
        let side = if self.pool { 2 } else { 1 };
        self.raw
            .shape()
            .groups_of_rows(image, side * rows.start..side * rows.end)
    }
}

/// What a convolution reads.
#[derive(Clone, Copy, Debug)]
pub enum Input<'a> {
    Pixels(&'a [f32], Shape),
    Block(Activation<'a>),
}

impl Input<'_> {
    pub fn shape(&self) -> Shape {
        match self {
            Self::Pixels(_, shape) => *shape,
            Self::Block(activation) => activation.shape(),
        }
    }
}

/// The gradient of a convolution's raw output: `gain · of_normalised + slope · raw + offset`, by
/// channel. That is batch norm's backward pass, once its two sums are known.
#[derive(Clone, Copy, Debug)]
pub struct Gradient<'a> {
    /// The gradient of batch norm's output.
    pub of_normalised: &'a Maps,
    pub raw: &'a Maps,
    pub gain: &'a [f32],
    pub slope: &'a [f32],
    pub offset: &'a [f32],
}

/// For each channel, the sum of what a pass wrote, and the sum of its products with the raw
/// output.
pub type ChannelSums = Vec<[f64; 2]>;

/// The pass that a filter is packed for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum FilterUse {
    /// Forward, from [`Input::Pixels`].
    #[default]
    Pixels,
    /// Forward, from [`Input::Block`].
    Forward,
    /// Backward to the input: mirrored, with inputs and outputs swapped.
    Backward,
}

/// A convolution's weights, in the layout that one implementation wants for one pass.
#[derive(Debug, Default)]
pub struct Filter {
    pub(crate) purpose: FilterUse,
    /// Channels that the pass reads.
    pub(crate) reads: usize,
    /// Channels that the pass writes.
    pub(crate) writes: usize,
    /// The height and width that the next packing is for, and those that the last one was for.
    map_size: [usize; 2],
    pub(crate) packed_for: [usize; 2],
    pub(crate) buffer: Buffer,
}

impl Filter {
    /// Tells [`Kernels::pack`](crate::Kernels::pack) the size of the maps that the convolution
    /// reads, so that it can choose the fastest method. The filter still works on any size.
    pub fn set_map_size(&mut self, height: usize, width: usize) {
        self.map_size = [height, width];
    }

    /// Each tap of `weights` as the pass applies it: reads × writes.
    pub(crate) fn taps<'a>(&self, weights: &'a [f32]) -> [View<'a>; TAPS] {
        let Self { reads, writes, .. } = *self;
        let tap = |tap: usize| &weights[tap * reads * writes..][..reads * writes];
        std::array::from_fn(|index| match self.purpose {
            FilterUse::Backward => View::new(tap(TAPS - 1 - index), writes, reads).transpose(),
            _ => View::new(tap(index), reads, writes),
        })
    }

    pub(crate) fn describe(&mut self, inputs: usize, outputs: usize, purpose: FilterUse) {
        self.purpose = purpose;
        self.packed_for = self.map_size;
        (self.reads, self.writes) = if purpose == FilterUse::Backward {
            (outputs, inputs)
        } else {
            (inputs, outputs)
        };
    }

    /// The shape that the pass writes when it reads `input`.
    pub(crate) fn output_shape(&self, input: Shape, purpose: FilterUse) -> Shape {
        assert_eq!(
            (self.reads, self.purpose),
            (input.channels, purpose),
            "the filter was packed for another pass"
        );
        Shape {
            channels: self.writes,
            ..input
        }
    }
}
