//! Batch norm's affine map, the activation and dropout, on sixteen channels in registers.

use super::isa::{Isa, LaneOps, Lanes};
use crate::buffer::LANES;
use crate::{Activation, Dropout, Function};

/// One group of a per-channel table. Padding channels get zero, which keeps them zero throughout.
#[inline(always)]
pub(super) fn channel_group<I: Isa>(isa: I, table: &[f32], group: usize) -> Lanes<I> {
    isa.load_padded(&table[group * LANES..])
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
            Function::Relu => (zero.max(x), LaneOps::select(x.exceeds(zero), one, zero)),
            Function::HardGelu => {
                let half = self.isa.splat(0.5);
                let gate = x.scale_add(0.25, half).max(zero).min(one);
                let is_curved = self.isa.splat(2.0).exceeds(x.abs());
                let slope = LaneOps::select(is_curved, x.scale_add(0.5, half), gate);
                (x * gate, slope)
            }
        };
        match &self.dropout {
            None => (value, slope),
            Some(dropout) => {
                let factor = self.isa.dropout_factors(dropout, at * LANES);
                (value * factor, slope * factor)
            }
        }
    }
}
