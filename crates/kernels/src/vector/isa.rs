//! What the vector kernels need from an instruction set.
//!
//! Vector code only gets its instructions when it is inlined into [`Isa::run`], hence
//! `#[inline(always)]` on every helper and closure below it.

use bytemuck::Pod;
use fearless_simd::f32x16;
use fearless_simd::prelude::*;

use crate::buffer::Line;

/// Six rows of four groups are 24 sums. With four factors and a broadcast word, they take 29 of
/// AVX-512's 32 registers. AVX2's 16 registers and NEON's 32 hold six rows of one group.
pub(crate) const AVX512_STRIP: usize = 4;

/// Sixteen channels: one AVX-512 register, two of AVX2, or four of NEON.
pub(crate) type Lanes<I> = f32x16<<I as Isa>::Simd>;

/// A value of this type proves that the CPU has the instructions.
pub(crate) trait Isa: Copy + Send + Sync + 'static {
    type Simd: Simd;
    /// Sixteen channels as feature maps keep them.
    type Stored: Pod + Send + Sync;
    /// Factors in a 32-bit word of a packed operand.
    const DEPTH: usize;
    /// Groups of channels that six rows of a product can keep in registers.
    const STRIP: usize;

    fn simd(self) -> Self::Simd;
    /// Compiles `work` with these instructions.
    fn run<R>(self, work: impl FnOnce() -> R) -> R;
    fn widen(self, stored: &Self::Stored) -> Lanes<Self>;
    fn narrow(self, lanes: Lanes<Self>) -> Self::Stored;
    /// Packs two factors into each word. With a depth of one, the second is ignored.
    fn pack(self, first: Lanes<Self>, second: Lanes<Self>) -> Lanes<Self>;
    /// `sum + left · right` on packed words.
    fn dot(self, sum: Lanes<Self>, left: Lanes<Self>, right: Lanes<Self>) -> Lanes<Self>;

    #[inline(always)]
    fn splat(self, value: f32) -> Lanes<Self> {
        f32x16::splat(self.simd(), value)
    }

    #[inline(always)]
    fn load(self, line: &Line) -> Lanes<Self> {
        f32x16::load_array_ref(self.simd(), &line.0)
    }

    #[inline(always)]
    fn line(self, lanes: Lanes<Self>) -> Line {
        Line(lanes.to_array())
    }
}

/// The f32 kernels, on any instruction set of fearless_simd.
#[derive(Clone, Copy)]
pub(crate) struct Portable<S, const STRIP: usize>(pub(crate) S);

impl<S: Simd, const STRIP: usize> Isa for Portable<S, STRIP> {
    type Simd = S;
    type Stored = Line;
    const DEPTH: usize = 1;
    const STRIP: usize = STRIP;

    #[inline(always)]
    fn simd(self) -> S {
        self.0
    }

    #[inline(always)]
    fn run<R>(self, work: impl FnOnce() -> R) -> R {
        self.0.vectorize(work)
    }

    #[inline(always)]
    fn widen(self, stored: &Line) -> f32x16<S> {
        self.load(stored)
    }

    #[inline(always)]
    fn narrow(self, lanes: f32x16<S>) -> Line {
        self.line(lanes)
    }

    #[inline(always)]
    fn pack(self, first: f32x16<S>, _: f32x16<S>) -> f32x16<S> {
        first
    }

    #[inline(always)]
    fn dot(self, sum: f32x16<S>, left: f32x16<S>, right: f32x16<S>) -> f32x16<S> {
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
