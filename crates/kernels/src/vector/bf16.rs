//! AVX-512 with bf16 products: twice the arithmetic and half the memory traffic of f32.

use std::arch::x86_64::*;
use std::mem::transmute;

use fearless_simd::prelude::*;
use fearless_simd::{Avx512, Level, f32x16};

use super::isa::{AVX512_STRIP, Isa};

#[derive(Clone, Copy)]
pub(crate) struct Bf16(Avx512);

impl Bf16 {
    pub(crate) fn detect() -> Option<Self> {
        Level::new()
            .as_avx512()
            .filter(|_| is_x86_feature_detected!("avx512bf16"))
            .map(Self)
    }
}

/// bf16, and the features of fearless_simd's AVX-512 level, which its functions need in order to
/// be inlined.
#[inline]
#[target_feature(enable = "avx512bf16,adx,aes,avx512bitalg,avx512bw,avx512cd,avx512dq,avx512f")]
#[target_feature(enable = "avx512ifma,avx512vbmi,avx512vbmi2,avx512vl,avx512vnni,avx512vpopcntdq")]
#[target_feature(enable = "bmi1,bmi2,cmpxchg16b,fma,fxsr,gfni,lzcnt,movbe,pclmulqdq,popcnt")]
#[target_feature(enable = "rdrand,rdseed,sha,vaes,vpclmulqdq,xsave,xsavec,xsaveopt,xsaves")]
fn with_features<R>(work: impl FnOnce() -> R) -> R {
    work()
}

// SAFETY, for every block below: `detect` is the only constructor, so the CPU has the
// instructions, and the transmutes are between vectors of one size with no invalid bit pattern.
impl Isa for Bf16 {
    type Simd = Avx512;
    type Stored = [u16; 16];
    const DEPTH: usize = 2;
    const STRIP: usize = AVX512_STRIP;

    #[inline(always)]
    fn simd(self) -> Avx512 {
        self.0
    }

    #[inline(always)]
    fn run<R>(self, work: impl FnOnce() -> R) -> R {
        unsafe { with_features(work) }
    }

    #[inline(always)]
    fn widen(self, stored: &[u16; 16]) -> f32x16<Avx512> {
        unsafe {
            let words = _mm512_cvtepu16_epi32(transmute::<[u16; 16], __m256i>(*stored));
            _mm512_castsi512_ps(_mm512_slli_epi32::<16>(words)).simd_into(self.0)
        }
    }

    #[inline(always)]
    fn narrow(self, lanes: f32x16<Avx512>) -> [u16; 16] {
        unsafe { transmute::<__m256bh, [u16; 16]>(_mm512_cvtneps_pbh(lanes.into())) }
    }

    #[inline(always)]
    fn pack(self, first: f32x16<Avx512>, second: f32x16<Avx512>) -> f32x16<Avx512> {
        const INTERLEAVE: [u16; 32] = [
            0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23, 8, 24, 9, 25, 10, 26, 11, 27,
            12, 28, 13, 29, 14, 30, 15, 31,
        ];
        unsafe {
            let halves =
                transmute::<__m512bh, __m512i>(_mm512_cvtne2ps_pbh(second.into(), first.into()));
            let pairs =
                _mm512_permutexvar_epi16(transmute::<[u16; 32], __m512i>(INTERLEAVE), halves);
            _mm512_castsi512_ps(pairs).simd_into(self.0)
        }
    }

    #[inline(always)]
    fn dot(
        self,
        sum: f32x16<Avx512>,
        left: f32x16<Avx512>,
        right: f32x16<Avx512>,
    ) -> f32x16<Avx512> {
        unsafe {
            let left = transmute::<__m512, __m512bh>(left.into());
            let right = transmute::<__m512, __m512bh>(right.into());
            _mm512_dpbf16_ps(sum.into(), left, right).simd_into(self.0)
        }
    }
}
