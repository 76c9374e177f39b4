//! How the factors of a product lie in 32-bit words.

#[cfg(target_arch = "aarch64")]
mod neon;
#[cfg(target_arch = "x86_64")]
mod x86;

#[cfg(target_arch = "aarch64")]
pub(crate) use self::neon::NeonDot;
#[cfg(target_arch = "x86_64")]
pub(crate) use self::x86::{Avx2Pairs, Avx2Vnni, Avx512Pairs, Avx512Vnni};
use super::isa::{Isa, Lanes};

/// A value of this type proves that the CPU has the instructions.
pub(crate) trait Factors: Copy + Send + Sync {
    type Isa: Isa;
    /// Factors in a word.
    const DEPTH: usize;
    /// A token's values are rounded to the integers from zero to this. `None` for floats.
    const TOP_LEVEL: Option<f32>;
    /// Whether those integers are bytes from which 128 is taken.
    const SIGNED: bool = false;

    fn isa(self) -> Self::Isa;
    /// Compiles `work` with these instructions.
    fn run<R>(self, work: impl FnOnce() -> R) -> R;
    /// `sum + weights · values` on words. Integer sums travel as the bits of floats.
    fn dot(self, sum: Words<Self>, weights: Words<Self>, values: Words<Self>) -> Words<Self>;

    /// The value of a sum.
    #[inline(always)]
    fn to_float(self, sum: Words<Self>) -> Words<Self> {
        sum
    }

    /// Eight-bit `weights` as words, which are written to `room` unless they are words already.
    #[inline(always)]
    fn widen<'a>(self, weights: &'a [i8], _room: &'a mut [u8]) -> &'a [u8] {
        bytemuck::cast_slice(weights)
    }
}

pub(super) type Words<F> = Lanes<<F as Factors>::Isa>;

/// The instruction set's own products, in f32 or bf16. Both hold an eight-bit weight exactly.
#[derive(Clone, Copy)]
pub(super) struct Floats<I>(pub I);

impl<I: Isa> Factors for Floats<I> {
    type Isa = I;
    const DEPTH: usize = I::DEPTH;
    const TOP_LEVEL: Option<f32> = None;

    #[inline(always)]
    fn isa(self) -> I {
        self.0
    }

    #[inline(always)]
    fn run<R>(self, work: impl FnOnce() -> R) -> R {
        self.0.run(work)
    }

    #[inline(always)]
    fn dot(self, sum: Lanes<I>, weights: Lanes<I>, values: Lanes<I>) -> Lanes<I> {
        self.0.dot(sum, weights, values)
    }

    #[inline(always)]
    fn widen<'a>(self, weights: &'a [i8], room: &'a mut [u8]) -> &'a [u8] {
        if I::DEPTH == 1 {
            convert(weights, room, f32::from)
        } else {
            convert(weights, room, |weight| {
                (f32::from(weight).to_bits() >> 16) as u16
            })
        }
    }
}

#[inline(always)]
fn convert<'a, T: bytemuck::Pod>(
    weights: &[i8],
    room: &'a mut [u8],
    factor: impl Fn(i8) -> T,
) -> &'a [u8] {
    for (out, &weight) in bytemuck::cast_slice_mut(room).iter_mut().zip(weights) {
        *out = factor(weight);
    }
    room
}
