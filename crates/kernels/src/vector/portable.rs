//! The f32 kernels on AVX2, SSE2 and NEON, through fearless_simd.

use fearless_simd::prelude::*;
use fearless_simd::{f32x16, mask32x16, u32x16};

use super::isa::{Isa, LaneOps};
use crate::Dropout;
use crate::buffer::{LANE_INDICES, Line};

#[derive(Clone, Copy)]
pub(crate) struct Portable<S>(pub(crate) S);

impl<S: Simd> Isa for Portable<S> {
    type Lanes = f32x16<S>;
    type Stored = Line;
    type Plain = Self;
    const DEPTH: usize = 1;
    const STRIP: usize = 1;

    fn plain(self) -> Self {
        self
    }

    #[cfg(target_arch = "x86_64")]
    fn fixed_point(self) -> Option<Box<dyn super::fixed_point::FixedPoint>> {
        let avx2 = Portable(self.0.level().as_avx2()?);
        Some(Box::new(super::factors::Avx2Pairs(avx2)))
    }

    #[inline(always)]
    fn run<R>(self, work: impl FnOnce() -> R) -> R {
        self.0.vectorize(work)
    }

    #[inline(always)]
    fn splat(self, value: f32) -> f32x16<S> {
        f32x16::splat(self.0, value)
    }

    #[inline(always)]
    fn load(self, line: &Line) -> f32x16<S> {
        f32x16::load_array_ref(self.0, &line.0)
    }

    #[inline(always)]
    fn line(self, lanes: f32x16<S>) -> Line {
        Line(lanes.to_array())
    }

    #[inline(always)]
    fn dropout_factors(self, dropout: &Dropout, first: usize) -> f32x16<S> {
        let [spread, second, third] = Dropout::MULTIPLIERS;
        let hash = u32x16::load_array(self.0, LANE_INDICES) * spread + dropout.seed(first);
        let hash = (hash ^ (hash >> 16) ^ dropout.key[1]) * second;
        let hash = (hash ^ (hash >> 13)) * third;
        let kept = hash.simd_ge(dropout.threshold);
        kept.select(self.splat(dropout.gain), self.splat(0.0))
    }

    #[inline(always)]
    fn widen(self, stored: &Line) -> f32x16<S> {
        self.load(stored)
    }

    #[inline(always)]
    fn narrow(self, lanes: f32x16<S>) -> Line {
        self.line(lanes)
    }
}

impl<S: Simd> LaneOps for f32x16<S> {
    type Mask = mask32x16<S>;

    #[inline(always)]
    fn mul_add(self, factor: Self, addend: Self) -> Self {
        SimdFloat::mul_add(self, factor, addend)
    }

    #[inline(always)]
    fn scale_add(self, factor: f32, addend: Self) -> Self {
        SimdFloat::mul_add(self, factor, addend)
    }

    #[inline(always)]
    fn max(self, other: Self) -> Self {
        self.simd.max_f32x16(self, other)
    }

    #[inline(always)]
    fn min(self, other: Self) -> Self {
        self.simd.min_f32x16(self, other)
    }

    #[inline(always)]
    fn abs(self) -> Self {
        self.simd.abs_f32x16(self)
    }

    #[inline(always)]
    fn shift_bits(self, count: u32) -> Self {
        (self.bitcast::<u32x16<S>>() << count).bitcast()
    }

    #[inline(always)]
    fn xor_bits(self, other: Self) -> Self {
        (self.bitcast::<u32x16<S>>() ^ other.bitcast::<u32x16<S>>()).bitcast()
    }

    #[inline(always)]
    fn exceeds(self, other: Self) -> Self::Mask {
        self.simd_gt(other)
    }

    #[inline(always)]
    fn equals(self, other: Self) -> Self::Mask {
        self.simd_eq(other)
    }

    #[inline(always)]
    fn select(mask: Self::Mask, set: Self, clear: Self) -> Self {
        mask.select(set, clear)
    }

    #[inline(always)]
    fn interleave(self, other: Self) -> (Self, Self) {
        self.simd.interleave_f32x16(self, other)
    }
}
