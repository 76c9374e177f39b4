//! AVX-512 as Skylake has it (F, CD, BW, DQ and VL), with f32 or bf16 products.
//!
//! fearless_simd's AVX-512 level needs Ice Lake, so these lanes are our own.
//!
//! SAFETY, for every block in this file: a [`Zmm`] only comes from an [`Avx512`] or a [`Bf16`],
//! and those only from `detect`, so the CPU has the instructions. The transmutes are between
//! vectors and arrays of one size that have no invalid bit pattern.

use std::arch::x86_64::*;
use std::mem::transmute;
use std::ops::{Add, Mul, Neg, Sub};

use super::factors::{Avx512Pairs, Avx512Vnni};
use super::fixed_point::FixedPoint;
use super::isa::{AVX512_STRIP, Isa, LaneOps};
use crate::Dropout;
use crate::buffer::{LANE_INDICES, LANES, Line};

/// One AVX-512 register.
#[derive(Clone, Copy)]
pub(crate) struct Zmm(__m512);

#[derive(Clone, Copy)]
pub(crate) struct Avx512(());

/// AVX-512 with bf16 products: twice the arithmetic and half the memory traffic of f32.
#[derive(Clone, Copy)]
pub(crate) struct Bf16(Avx512);

impl Avx512 {
    pub(crate) fn detect() -> Option<Self> {
        let present = is_x86_feature_detected!("avx512f")
            && is_x86_feature_detected!("avx512cd")
            && is_x86_feature_detected!("avx512bw")
            && is_x86_feature_detected!("avx512dq")
            && is_x86_feature_detected!("avx512vl");
        present.then_some(Self(()))
    }
}

impl Bf16 {
    pub(crate) fn detect() -> Option<Self> {
        let avx512 = Avx512::detect()?;
        is_x86_feature_detected!("avx512bf16").then_some(Self(avx512))
    }
}

#[inline]
#[target_feature(enable = "avx512f,avx512cd,avx512bw,avx512dq,avx512vl")]
fn with_avx512<R>(work: impl FnOnce() -> R) -> R {
    work()
}

#[inline]
#[target_feature(enable = "avx512f,avx512cd,avx512bw,avx512dq,avx512vl,avx512bf16")]
fn with_bf16<R>(work: impl FnOnce() -> R) -> R {
    work()
}

/// The mask that keeps a load or a store inside a slice of `count` values.
#[inline(always)]
fn first_lanes(count: usize) -> __mmask16 {
    ((1_u32 << count.min(LANES)) - 1) as __mmask16
}

macro_rules! operator {
    ($name:ident, $method:ident, $intrinsic:ident) => {
        impl $name for Zmm {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                Self(unsafe { $intrinsic(self.0, other.0) })
            }
        }
    };
}
operator!(Add, add, _mm512_add_ps);
operator!(Sub, sub, _mm512_sub_ps);
operator!(Mul, mul, _mm512_mul_ps);

impl Mul<f32> for Zmm {
    type Output = Self;

    #[inline(always)]
    fn mul(self, factor: f32) -> Self {
        self * Self(unsafe { _mm512_set1_ps(factor) })
    }
}

impl Neg for Zmm {
    type Output = Self;

    #[inline(always)]
    fn neg(self) -> Self {
        Self(unsafe { _mm512_xor_ps(self.0, _mm512_set1_ps(-0.0)) })
    }
}

impl LaneOps for Zmm {
    type Mask = __mmask16;

    #[inline(always)]
    fn mul_add(self, factor: Self, addend: Self) -> Self {
        Self(unsafe { _mm512_fmadd_ps(self.0, factor.0, addend.0) })
    }

    #[inline(always)]
    fn scale_add(self, factor: f32, addend: Self) -> Self {
        self.mul_add(Self(unsafe { _mm512_set1_ps(factor) }), addend)
    }

    #[inline(always)]
    fn max(self, other: Self) -> Self {
        Self(unsafe { _mm512_max_ps(self.0, other.0) })
    }

    #[inline(always)]
    fn min(self, other: Self) -> Self {
        Self(unsafe { _mm512_min_ps(self.0, other.0) })
    }

    #[inline(always)]
    fn abs(self) -> Self {
        Self(unsafe { _mm512_abs_ps(self.0) })
    }

    #[inline(always)]
    fn shift_bits(self, count: u32) -> Self {
        unsafe {
            let count = _mm512_set1_epi32(count.cast_signed());
            let shifted = _mm512_sllv_epi32(_mm512_castps_si512(self.0), count);
            Self(_mm512_castsi512_ps(shifted))
        }
    }

    #[inline(always)]
    fn xor_bits(self, other: Self) -> Self {
        Self(unsafe { _mm512_xor_ps(self.0, other.0) })
    }

    #[inline(always)]
    fn exceeds(self, other: Self) -> __mmask16 {
        unsafe { _mm512_cmp_ps_mask::<_CMP_GT_OQ>(self.0, other.0) }
    }

    #[inline(always)]
    fn equals(self, other: Self) -> __mmask16 {
        unsafe { _mm512_cmp_ps_mask::<_CMP_EQ_OQ>(self.0, other.0) }
    }

    #[inline(always)]
    fn select(mask: __mmask16, set: Self, clear: Self) -> Self {
        Self(unsafe { _mm512_mask_blend_ps(mask, clear.0, set.0) })
    }

    #[inline(always)]
    fn interleave(self, other: Self) -> (Self, Self) {
        unsafe {
            let low = _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
            let high = _mm512_add_epi32(low, _mm512_set1_epi32(8));
            let first = _mm512_permutex2var_ps(self.0, low, other.0);
            let second = _mm512_permutex2var_ps(self.0, high, other.0);
            (Self(first), Self(second))
        }
    }
}

impl Isa for Avx512 {
    type Lanes = Zmm;
    type Stored = Line;
    type Plain = Self;
    const DEPTH: usize = 1;
    const STRIP: usize = AVX512_STRIP;

    fn plain(self) -> Self {
        self
    }

    fn fixed_point(self) -> Option<Box<dyn FixedPoint>> {
        Some(Box::new(Avx512Pairs(Avx512Vnni::detect()?)))
    }

    #[inline(always)]
    fn run<R>(self, work: impl FnOnce() -> R) -> R {
        unsafe { with_avx512(work) }
    }

    #[inline(always)]
    fn splat(self, value: f32) -> Zmm {
        Zmm(unsafe { _mm512_set1_ps(value) })
    }

    #[inline(always)]
    fn load(self, line: &Line) -> Zmm {
        Zmm(unsafe { _mm512_load_ps(line.0.as_ptr()) })
    }

    #[inline(always)]
    fn load_padded(self, values: &[f32]) -> Zmm {
        Zmm(unsafe { _mm512_maskz_loadu_ps(first_lanes(values.len()), values.as_ptr()) })
    }

    #[inline(always)]
    fn store_some(self, lanes: Zmm, out: &mut [f32]) {
        unsafe { _mm512_mask_storeu_ps(out.as_mut_ptr(), first_lanes(out.len()), lanes.0) }
    }

    #[inline(always)]
    fn line(self, lanes: Zmm) -> Line {
        unsafe { transmute::<__m512, Line>(lanes.0) }
    }

    #[inline(always)]
    fn dropout_factors(self, dropout: &Dropout, first: usize) -> Zmm {
        let [spread, second, third] = Dropout::MULTIPLIERS.map(u32::cast_signed);
        unsafe {
            let lanes = transmute::<[u32; LANES], __m512i>(LANE_INDICES);
            let hash = _mm512_mullo_epi32(lanes, _mm512_set1_epi32(spread));
            let hash = _mm512_add_epi32(hash, _mm512_set1_epi32(dropout.seed(first) as i32));
            let hash = _mm512_xor_si512(hash, _mm512_srli_epi32::<16>(hash));
            let hash = _mm512_xor_si512(hash, _mm512_set1_epi32(dropout.key[1] as i32));
            let hash = _mm512_mullo_epi32(hash, _mm512_set1_epi32(second));
            let hash = _mm512_xor_si512(hash, _mm512_srli_epi32::<13>(hash));
            let hash = _mm512_mullo_epi32(hash, _mm512_set1_epi32(third));
            let kept = _mm512_cmpge_epu32_mask(hash, _mm512_set1_epi32(dropout.threshold as i32));
            Zmm::select(kept, self.splat(dropout.gain), self.splat(0.0))
        }
    }

    #[inline(always)]
    fn widen(self, stored: &Line) -> Zmm {
        self.load(stored)
    }

    #[inline(always)]
    fn narrow(self, lanes: Zmm) -> Line {
        self.line(lanes)
    }
}

impl Isa for Bf16 {
    type Lanes = Zmm;
    type Stored = [u16; LANES];
    type Plain = Avx512;
    const DEPTH: usize = 2;
    const STRIP: usize = AVX512_STRIP;

    fn plain(self) -> Avx512 {
        self.0
    }

    #[inline(always)]
    fn run<R>(self, work: impl FnOnce() -> R) -> R {
        unsafe { with_bf16(work) }
    }

    #[inline(always)]
    fn splat(self, value: f32) -> Zmm {
        self.0.splat(value)
    }

    #[inline(always)]
    fn load(self, line: &Line) -> Zmm {
        self.0.load(line)
    }

    #[inline(always)]
    fn load_padded(self, values: &[f32]) -> Zmm {
        self.0.load_padded(values)
    }

    #[inline(always)]
    fn store_some(self, lanes: Zmm, out: &mut [f32]) {
        self.0.store_some(lanes, out);
    }

    #[inline(always)]
    fn line(self, lanes: Zmm) -> Line {
        self.0.line(lanes)
    }

    #[inline(always)]
    fn dropout_factors(self, dropout: &Dropout, first: usize) -> Zmm {
        self.0.dropout_factors(dropout, first)
    }

    #[inline(always)]
    fn widen(self, stored: &[u16; LANES]) -> Zmm {
        unsafe {
            let words = _mm512_cvtepu16_epi32(transmute::<[u16; LANES], __m256i>(*stored));
            Zmm(_mm512_castsi512_ps(_mm512_slli_epi32::<16>(words)))
        }
    }

    #[inline(always)]
    fn narrow(self, lanes: Zmm) -> [u16; LANES] {
        unsafe { transmute::<__m256bh, [u16; LANES]>(_mm512_cvtneps_pbh(lanes.0)) }
    }

    #[inline(always)]
    fn pack(self, first: Zmm, second: Zmm) -> Zmm {
        const INTERLEAVE: [u16; 32] = [
            0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23, 8, 24, 9, 25, 10, 26, 11, 27,
            12, 28, 13, 29, 14, 30, 15, 31,
        ];
        unsafe {
            let halves = transmute::<__m512bh, __m512i>(_mm512_cvtne2ps_pbh(second.0, first.0));
            let order = transmute::<[u16; 32], __m512i>(INTERLEAVE);
            Zmm(_mm512_castsi512_ps(_mm512_permutexvar_epi16(order, halves)))
        }
    }

    #[inline(always)]
    fn dot(self, sum: Zmm, left: Zmm, right: Zmm) -> Zmm {
        unsafe {
            let left = transmute::<__m512, __m512bh>(left.0);
            let right = transmute::<__m512, __m512bh>(right.0);
            Zmm(_mm512_dpbf16_ps(sum.0, left, right))
        }
    }
}
