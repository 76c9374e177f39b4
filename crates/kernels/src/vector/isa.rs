//! What the vector kernels need from an instruction set.
//!
//! Vector code only gets its instructions when it is inlined into [`Isa::run`], hence
//! `#[inline(always)]` on every helper and closure below it.

use std::ops::{Add, Mul, Neg, Sub};

use bytemuck::Pod;

use super::fixed_point::FixedPoint;
use crate::Dropout;
use crate::buffer::Line;

/// Six rows of four groups are 24 sums. With four factors and a broadcast word, they take 29 of
/// AVX-512's 32 registers. AVX2's 16 registers and NEON's 32 hold six rows of one group.
pub(crate) const AVX512_STRIP: usize = 4;

/// Sixteen channels: one AVX-512 register, two of AVX2, or four of NEON.
pub(crate) type Lanes<I> = <I as Isa>::Lanes;

/// Arithmetic on sixteen f32 values, lane by lane.
pub(crate) trait LaneOps:
    Copy
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Mul<f32, Output = Self>
    + Neg<Output = Self>
{
    type Mask: Copy;

    /// `self · factor + addend`
    fn mul_add(self, factor: Self, addend: Self) -> Self;
    /// `self · factor + addend`
    fn scale_add(self, factor: f32, addend: Self) -> Self;
    fn max(self, other: Self) -> Self;
    fn min(self, other: Self) -> Self;
    fn abs(self) -> Self;
    /// Shifts each lane's 32 bits to the left.
    fn shift_bits(self, count: u32) -> Self;
    fn xor_bits(self, other: Self) -> Self;
    fn exceeds(self, other: Self) -> Self::Mask;
    fn equals(self, other: Self) -> Self::Mask;
    fn select(mask: Self::Mask, set: Self, clear: Self) -> Self;
    /// The lanes of both in turn: those of their first halves, and those of their second halves.
    fn interleave(self, other: Self) -> (Self, Self);
}

/// A value of this type proves that the CPU has the instructions.
pub(crate) trait Isa: Copy + Send + Sync + 'static {
    type Lanes: LaneOps;
    /// Sixteen channels as feature maps keep them.
    type Stored: Pod + Send + Sync;
    /// The same instructions with f32 products.
    type Plain: Isa;
    /// Factors in a 32-bit word of a packed operand.
    const DEPTH: usize;
    /// Groups of channels that six rows of a product can keep in registers.
    const STRIP: usize;

    fn plain(self) -> Self::Plain;
    /// Compiles `work` with these instructions.
    fn run<R>(self, work: impl FnOnce() -> R) -> R;
    fn splat(self, value: f32) -> Self::Lanes;
    fn load(self, line: &Line) -> Self::Lanes;
    fn line(self, lanes: Self::Lanes) -> Line;
    /// [`Dropout::factor`] for the sixteen positions from `first`.
    fn dropout_factors(self, dropout: &Dropout, first: usize) -> Self::Lanes;
    fn widen(self, stored: &Self::Stored) -> Self::Lanes;
    fn narrow(self, lanes: Self::Lanes) -> Self::Stored;

    /// Its products in 16-bit fixed point, if they beat its floats.
    fn fixed_point(self) -> Option<Box<dyn FixedPoint>> {
        None
    }

    /// The first sixteen values, or all of fewer followed by zeros.
    #[inline(always)]
    fn load_padded(self, values: &[f32]) -> Self::Lanes {
        self.load(&Line::padded(values))
    }

    /// Writes as many of the lanes as `out` has room for.
    #[inline(always)]
    fn store_some(self, lanes: Self::Lanes, out: &mut [f32]) {
        self.line(lanes).write_to(out);
    }

    /// Packs two factors into each word. With a depth of one, the second is ignored.
    #[inline(always)]
    fn pack(self, first: Self::Lanes, _second: Self::Lanes) -> Self::Lanes {
        first
    }

    /// `sum + left · right` on packed words.
    #[inline(always)]
    fn dot(self, sum: Self::Lanes, left: Self::Lanes, right: Self::Lanes) -> Self::Lanes {
        left.mul_add(right, sum)
    }
}

/// `vectorised!(isa, { … })` compiles the block with the instructions of `isa`.
macro_rules! vectorised {
    ($isa:expr, $body:block) => {
        $isa.run(
            #[inline(always)]
            || $body,
        )
    };
}
pub(crate) use vectorised;
