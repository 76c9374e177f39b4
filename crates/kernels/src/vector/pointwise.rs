//! Batch norm's affine map, the activation and dropout, on sixteen channels in registers.

use fearless_simd::prelude::*;
use fearless_simd::u32x16;

use super::isa::{Isa, Lanes};
use crate::buffer::{LANES, Line};
use crate::{Activation, Dropout, Function};

/// One group of a per-channel table. Padding channels get zero, which keeps them zero throughout.
#[inline(always)]
pub(super) fn channel_group<I: Isa>(isa: I, table: &[f32], group: usize) -> Lanes<I> {
    isa.load(&Line::padded(&table[group * LANES..]))
}

/// Batch norm, the activation function and dropout for one group of channels.
pub(super) struct Pointwise<I: Isa> {
    isa: I,
    scale: Lanes<I>,
    shift: Lanes<I>,
    function: Function,
    dropout: Option<Dropout>,
}

impl<I: Isa> Pointwise<I> {
    #[inline(always)]
    pub(super) fn new(isa: I, activation: &Activation<'_>, group: usize) -> Self {
        Self {
            isa,
            scale: channel_group(isa, activation.scale, group),
            shift: channel_group(isa, activation.shift, group),
            function: activation.function,
            dropout: activation.dropout,
        }
    }

    /// The value and slope for `raw`, which is group `at` of its maps.
    #[inline(always)]
    pub(super) fn apply(&self, raw: Lanes<I>, at: usize) -> (Lanes<I>, Lanes<I>) {
        let zero = self.isa.splat(0.0);
        let one = self.isa.splat(1.0);
        let x = raw.mul_add(self.scale, self.shift);
        let (value, slope) = match self.function {
            Function::Identity => (x, one),
            // In this order x86 passes a NaN on, so that a diverged run is noticed.
            Function::Relu => (zero.max(x), x.simd_gt(zero).select(one, zero)),
            Function::HardGelu => {
                let gate = x.mul_add(0.25, 0.5).max(zero).min(one);
                let slope = x.abs().simd_lt(2.0).select(x.mul_add(0.5, 0.5), gate);
                (x * gate, slope)
            }
        };
        match &self.dropout {
            None => (value, slope),
            Some(dropout) => {
                let factor = self.dropout_factor(dropout, at);
                (value * factor, slope * factor)
            }
        }
    }

    /// [`Dropout::factor`] for sixteen positions.
    #[inline(always)]
    fn dropout_factor(&self, dropout: &Dropout, at: usize) -> Lanes<I> {
        const LANE: [u32; LANES] = [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15];
        let [first, second, third] = Dropout::MULTIPLIERS;
        let start = ((at * LANES) as u32)
            .wrapping_mul(first)
            .wrapping_add(dropout.key[0]);
        let hash = u32x16::load_array(self.isa.simd(), LANE) * first + start;
        let hash = (hash ^ (hash >> 16) ^ dropout.key[1]) * second;
        let hash = (hash ^ (hash >> 13)) * third;
        hash.simd_ge(dropout.threshold)
            .select(self.isa.splat(dropout.gain), self.isa.splat(0.0))
    }
}
