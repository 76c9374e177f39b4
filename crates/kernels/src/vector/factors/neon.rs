//! Integer products on 64-bit ARM. Tokens and weights are both signed.
//!
//! SAFETY, for every block in this file: a [`NeonDot`] comes only from its `detect`, so the CPU has
//! the instructions. The transmutes are between vectors and lines of one size that have no invalid
//! bit pattern.

use std::arch::aarch64::{int32x4_t, vcvtq_f32_s32, vreinterpretq_s32_f32};
use std::arch::{asm, is_aarch64_feature_detected};
use std::mem::transmute;

use fearless_simd::{Level, Neon};

use super::{Factors, Words};
use crate::buffer::Line;
use crate::vector::Portable;
use crate::vector::isa::Isa;

/// Products of four bytes: Apple's M1, Graviton2, the Raspberry Pi 5 and later.
#[derive(Clone, Copy)]
pub(crate) struct NeonDot(Portable<Neon>);

impl NeonDot {
    pub(crate) fn detect() -> Option<Self> {
        let neon = Portable(Level::new().as_neon()?);
        is_aarch64_feature_detected!("dotprod").then_some(Self(neon))
    }

    #[inline(always)]
    fn split(self, words: Words<Self>) -> [int32x4_t; 4] {
        unsafe { transmute::<Line, [int32x4_t; 4]>(self.0.line(words)) }
    }

    #[inline(always)]
    fn join(self, quarters: [int32x4_t; 4]) -> Words<Self> {
        self.0
            .load(&unsafe { transmute::<[int32x4_t; 4], Line>(quarters) })
    }
}

#[inline]
#[target_feature(enable = "neon,dotprod")]
fn with_dot_products<R>(work: impl FnOnce() -> R) -> R {
    work()
}

/// The intrinsic `vdotq_s32`, which is not yet stable.
#[inline]
#[target_feature(enable = "neon,dotprod")]
fn sdot(mut sum: int32x4_t, weights: int32x4_t, values: int32x4_t) -> int32x4_t {
    unsafe {
        asm!(
            "sdot {0:v}.4s, {1:v}.16b, {2:v}.16b",
            inout(vreg) sum,
            in(vreg) weights,
            in(vreg) values,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    sum
}

impl Factors for NeonDot {
    type Isa = Portable<Neon>;
    const DEPTH: usize = 4;
    const TOP_LEVEL: Option<f32> = Some(255.0);
    const SIGNED: bool = true;

    #[inline(always)]
    fn isa(self) -> Self::Isa {
        self.0
    }

    #[inline(always)]
    fn run<R>(self, work: impl FnOnce() -> R) -> R {
        unsafe { with_dot_products(work) }
    }

    #[inline(always)]
    fn dot(self, sum: Words<Self>, weights: Words<Self>, values: Words<Self>) -> Words<Self> {
        let mut sum = self.split(sum);
        let weights = self.split(weights);
        let values = self.split(values);
        for quarter in 0..4 {
            sum[quarter] = unsafe { sdot(sum[quarter], weights[quarter], values[quarter]) };
        }
        self.join(sum)
    }

    #[inline(always)]
    fn to_float(self, sum: Words<Self>) -> Words<Self> {
        let mut sum = self.split(sum);
        for quarter in &mut sum {
            *quarter = unsafe { vreinterpretq_s32_f32(vcvtq_f32_s32(*quarter)) };
        }
        self.join(sum)
    }
}
