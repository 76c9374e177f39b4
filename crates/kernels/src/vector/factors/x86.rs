//! Integer products on x86. Where they are bytes, tokens are unsigned and weights signed.
//!
//! SAFETY, for every block in this file: each type comes only from its `detect`, so the CPU has the
//! instructions. The transmutes are between vectors and lines of one size that have no invalid bit
//! pattern.

use std::arch::asm;
use std::arch::x86_64::*;
use std::mem::transmute;

use fearless_simd::{Avx2, Level};

use super::{Factors, Words, convert};
use crate::buffer::{LANES, Line};
use crate::vector::fixed_point::Pairs;
use crate::vector::isa::Isa;
use crate::vector::{Avx512, Portable};

/// AVX-512's products of four bytes: Intel from Cascade Lake on, and AMD from Zen 4 on.
#[derive(Clone, Copy)]
pub(crate) struct Avx512Vnni(Avx512);

/// Its products of two 16-bit integers.
#[derive(Clone, Copy)]
pub(crate) struct Avx512Pairs(pub(in crate::vector) Avx512Vnni);

/// The products of four bytes on AVX2's registers: Intel from Alder Lake on.
#[derive(Clone, Copy)]
pub(crate) struct Avx2Vnni(Avx2Pairs);

/// AVX2's products of two 16-bit integers. Its products of bytes saturate, and need as many
/// multiplying instructions.
#[derive(Clone, Copy)]
pub(crate) struct Avx2Pairs(pub(in crate::vector) Portable<Avx2>);

impl Avx512Vnni {
    pub(crate) fn detect() -> Option<Self> {
        let avx512 = Avx512::detect()?;
        is_x86_feature_detected!("avx512vnni").then_some(Self(avx512))
    }
}

impl Avx2Vnni {
    pub(crate) fn detect() -> Option<Self> {
        let avx2 = Avx2Pairs::detect()?;
        is_x86_feature_detected!("avxvnni").then_some(Self(avx2))
    }
}

impl Avx2Pairs {
    pub(crate) fn detect() -> Option<Self> {
        Some(Self(Portable(Level::new().as_avx2()?)))
    }

    #[inline(always)]
    fn split(self, words: Words<Self>) -> [__m256i; 2] {
        unsafe { transmute::<Line, [__m256i; 2]>(self.0.line(words)) }
    }

    #[inline(always)]
    fn join(self, halves: [__m256i; 2]) -> Words<Self> {
        self.0
            .load(&unsafe { transmute::<[__m256i; 2], Line>(halves) })
    }
}

#[inline]
#[target_feature(enable = "avx512f,avx512cd,avx512bw,avx512dq,avx512vl,avx512vnni")]
fn with_avx512_vnni<R>(work: impl FnOnce() -> R) -> R {
    work()
}

#[inline]
#[target_feature(enable = "avx2,fma,bmi1,bmi2,cmpxchg16b,f16c,lzcnt,movbe,popcnt,xsave,avxvnni")]
fn with_avx2_vnni<R>(work: impl FnOnce() -> R) -> R {
    work()
}

/// `_mm512_dpwssd_epi32`, which the compiler would split into a product and a sum.
#[inline]
#[target_feature(enable = "avx512f,avx512vnni")]
fn dpwssd(mut sum: __m512i, left: __m512i, right: __m512i) -> __m512i {
    unsafe {
        asm!(
            "vpdpwssd {0}, {1}, {2}",
            inout(zmm_reg) sum,
            in(zmm_reg) left,
            in(zmm_reg) right,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    sum
}

impl Factors for Avx512Vnni {
    type Isa = Avx512;
    const DEPTH: usize = 4;
    const TOP_LEVEL: Option<f32> = Some(255.0);

    #[inline(always)]
    fn isa(self) -> Avx512 {
        self.0
    }

    #[inline(always)]
    fn run<R>(self, work: impl FnOnce() -> R) -> R {
        unsafe { with_avx512_vnni(work) }
    }

    #[inline(always)]
    fn dot(self, sum: Words<Self>, weights: Words<Self>, values: Words<Self>) -> Words<Self> {
        unsafe {
            let sum = transmute::<Line, __m512i>(self.0.line(sum));
            let weights = transmute::<Line, __m512i>(self.0.line(weights));
            let values = transmute::<Line, __m512i>(self.0.line(values));
            let sum = _mm512_dpbusd_epi32(sum, values, weights);
            self.0.load(&transmute::<__m512i, Line>(sum))
        }
    }

    #[inline(always)]
    fn to_float(self, sum: Words<Self>) -> Words<Self> {
        unsafe {
            let floats = _mm512_cvtepi32_ps(transmute::<Line, __m512i>(self.0.line(sum)));
            self.0.load(&transmute::<__m512, Line>(floats))
        }
    }
}

impl Factors for Avx512Pairs {
    type Isa = Avx512;
    const DEPTH: usize = 2;
    const TOP_LEVEL: Option<f32> = Avx2Pairs::TOP_LEVEL;

    #[inline(always)]
    fn isa(self) -> Avx512 {
        self.0.isa()
    }

    #[inline(always)]
    fn run<R>(self, work: impl FnOnce() -> R) -> R {
        self.0.run(work)
    }

    #[inline(always)]
    fn dot(self, sum: Words<Self>, weights: Words<Self>, values: Words<Self>) -> Words<Self> {
        let isa = self.isa();
        unsafe {
            let sum = transmute::<Line, __m512i>(isa.line(sum));
            let weights = transmute::<Line, __m512i>(isa.line(weights));
            let values = transmute::<Line, __m512i>(isa.line(values));
            let sum = dpwssd(sum, values, weights);
            isa.load(&transmute::<__m512i, Line>(sum))
        }
    }

    #[inline(always)]
    fn to_float(self, sum: Words<Self>) -> Words<Self> {
        self.0.to_float(sum)
    }

    #[inline(always)]
    fn widen<'a>(self, weights: &'a [i8], room: &'a mut [u8]) -> &'a [u8] {
        convert(weights, room, i16::from)
    }
}

impl Pairs for Avx512Pairs {
    #[inline(always)]
    fn to_shorts(self, lanes: Words<Self>) -> [i16; LANES] {
        unsafe {
            let floats = transmute::<Line, __m512>(self.isa().line(lanes));
            bytemuck::cast(_mm512_cvtepi32_epi16(_mm512_cvtps_epi32(floats)))
        }
    }

    #[inline(always)]
    fn total(self, lanes: Words<Self>) -> f32 {
        unsafe { _mm512_reduce_add_ps(transmute::<Line, __m512>(self.isa().line(lanes))) }
    }
}

impl Factors for Avx2Vnni {
    type Isa = Portable<Avx2>;
    const DEPTH: usize = 4;
    const TOP_LEVEL: Option<f32> = Some(255.0);

    #[inline(always)]
    fn isa(self) -> Self::Isa {
        self.0.isa()
    }

    #[inline(always)]
    fn run<R>(self, work: impl FnOnce() -> R) -> R {
        unsafe { with_avx2_vnni(work) }
    }

    #[inline(always)]
    fn dot(self, sum: Words<Self>, weights: Words<Self>, values: Words<Self>) -> Words<Self> {
        let mut sum = self.0.split(sum);
        let weights = self.0.split(weights);
        let values = self.0.split(values);
        for half in 0..2 {
            sum[half] = unsafe { _mm256_dpbusd_avx_epi32(sum[half], values[half], weights[half]) };
        }
        self.0.join(sum)
    }

    #[inline(always)]
    fn to_float(self, sum: Words<Self>) -> Words<Self> {
        self.0.to_float(sum)
    }
}

impl Factors for Avx2Pairs {
    type Isa = Portable<Avx2>;
    const DEPTH: usize = 2;
    /// The most with which `Linear::MAX_INPUTS` products cannot overflow.
    const TOP_LEVEL: Option<f32> = Some(2047.0);

    #[inline(always)]
    fn isa(self) -> Self::Isa {
        self.0
    }

    #[inline(always)]
    fn run<R>(self, work: impl FnOnce() -> R) -> R {
        self.0.run(work)
    }

    #[inline(always)]
    fn dot(self, sum: Words<Self>, weights: Words<Self>, values: Words<Self>) -> Words<Self> {
        let mut sum = self.split(sum);
        let weights = self.split(weights);
        let values = self.split(values);
        for half in 0..2 {
            sum[half] = unsafe {
                _mm256_add_epi32(sum[half], _mm256_madd_epi16(values[half], weights[half]))
            };
        }
        self.join(sum)
    }

    #[inline(always)]
    fn to_float(self, sum: Words<Self>) -> Words<Self> {
        let mut sum = self.split(sum);
        for half in &mut sum {
            *half = unsafe { _mm256_castps_si256(_mm256_cvtepi32_ps(*half)) };
        }
        self.join(sum)
    }

    #[inline(always)]
    fn widen<'a>(self, weights: &'a [i8], room: &'a mut [u8]) -> &'a [u8] {
        convert(weights, room, i16::from)
    }
}

impl Pairs for Avx2Pairs {
    #[inline(always)]
    fn to_shorts(self, lanes: Words<Self>) -> [i16; LANES] {
        unsafe {
            let [low, high] = transmute::<Line, [__m256; 2]>(self.0.line(lanes));
            let shorts = _mm256_packs_epi32(_mm256_cvtps_epi32(low), _mm256_cvtps_epi32(high));
            // Packing takes four lanes from each half in turn.
            bytemuck::cast(_mm256_permute4x64_epi64::<0b11_01_10_00>(shorts))
        }
    }

    #[inline(always)]
    fn total(self, lanes: Words<Self>) -> f32 {
        unsafe {
            let [low, high] = transmute::<Line, [__m256; 2]>(self.0.line(lanes));
            let [low, high] = transmute::<__m256, [__m128; 2]>(_mm256_add_ps(low, high));
            let four = _mm_add_ps(low, high);
            let two = _mm_add_ps(four, _mm_movehl_ps(four, four));
            _mm_cvtss_f32(_mm_add_ss(two, _mm_movehdup_ps(two)))
        }
    }
}
