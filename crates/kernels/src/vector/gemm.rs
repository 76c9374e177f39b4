//! The matrix product (GEMM) micro-kernel that every pass ends in.

use std::hint::black_box;

use super::factors::{Factors, Floats};
use super::isa::{AVX512_STRIP, Isa, vectorised};
use super::prefetch::Lookahead;
use crate::buffer::{LANES, Line};

/// Steps of depth between two calls on the lookahead: about 200 cycles, or one miss of the caches.
const SWEEP: usize = 16;

/// `out[row][group] (+)= Σ_k left[row][k] · right[k][group]`, where each word of `left` is
/// broadcast over the lanes.
#[derive(Clone, Copy)]
pub(crate) struct Product<'a> {
    pub rows: usize,
    pub groups: usize,
    pub depth: usize,
    pub left: &'a [f32],
    /// Words from one row of `left` to the next.
    pub left_row_stride: usize,
    /// Words from one k of `left` to the next.
    pub left_depth_stride: usize,
    pub right: &'a [Line],
    /// Lines from one k of `right` to the next.
    pub right_stride: usize,
    /// Lines from one row of `out` to the next.
    pub out_stride: usize,
    pub accumulate: bool,
}

impl Product<'_> {
    /// The units of work that a lookahead is told of.
    pub(super) fn work(&self) -> usize {
        self.rows * self.groups * self.depth
    }

    /// The operands hold [`Isa::pack`]'s words.
    pub(super) fn run<I: Isa>(&self, isa: I, out: &mut [Line], lookahead: &mut Lookahead) {
        self.run_with(Floats(isa), out, lookahead);
    }

    /// Integer `factors` are in fixed point: each operand has one more k, with its steps. They
    /// never accumulate.
    #[inline(never)]
    pub(super) fn run_with<F: Factors>(
        &self,
        factors: F,
        out: &mut [Line],
        lookahead: &mut Lookahead,
    ) {
        assert!(self.rows > 0 && self.groups > 0 && self.depth > 0);
        let last_k = self.depth - usize::from(F::TOP_LEVEL.is_none());
        let last_row = (self.rows - 1) * self.left_row_stride;
        assert!(last_row + last_k * self.left_depth_stride < self.left.len());
        assert!(last_k * self.right_stride + self.groups <= self.right.len());
        assert!((self.rows - 1) * self.out_stride + self.groups <= out.len());
        let out = out.as_mut_ptr();
        vectorised!(factors, {
            let mut group = 0;
            while group < self.groups {
                // Two FMA units with a latency of four cycles need eight sums in flight, so
                // narrower strips are taller.
                // SAFETY: the assertions cover every row, group and k, and no strip is wider than
                // what is left.
                group += unsafe {
                    match self.groups - group {
                        4.. if F::Isa::STRIP == AVX512_STRIP => {
                            self.strip::<F, 6, 4>(factors, group, out, lookahead)
                        }
                        2.. if F::Isa::STRIP == AVX512_STRIP => {
                            self.strip::<F, 8, 2>(factors, group, out, lookahead)
                        }
                        _ if F::Isa::STRIP == AVX512_STRIP => {
                            self.strip::<F, 8, 1>(factors, group, out, lookahead)
                        }
                        // Without VNNI, integer products need spare registers.
                        _ if F::TOP_LEVEL.is_some() => {
                            self.strip::<F, 4, 1>(factors, group, out, lookahead)
                        }
                        _ => self.strip::<F, 6, 1>(factors, group, out, lookahead),
                    }
                };
            }
        });
    }

    /// All rows of `GROUPS` groups from `group`. Returns `GROUPS`.
    #[inline(always)]
    unsafe fn strip<F: Factors, const ROWS: usize, const GROUPS: usize>(
        &self,
        factors: F,
        group: usize,
        out: *mut Line,
        lookahead: &mut Lookahead,
    ) -> usize {
        let mut row = 0;
        while row < self.rows {
            // SAFETY: no tile is taller than what is left.
            row += unsafe {
                match self.rows - row {
                    // Eight rows are better as two tiles of four than as six and two.
                    left if left >= ROWS && !(ROWS == 6 && left == 8) => {
                        self.tile::<F, ROWS, GROUPS>(factors, row, group, out, lookahead)
                    }
                    4.. => self.tile::<F, 4, GROUPS>(factors, row, group, out, lookahead),
                    2.. => self.tile::<F, 2, GROUPS>(factors, row, group, out, lookahead),
                    _ => self.tile::<F, 1, GROUPS>(factors, row, group, out, lookahead),
                }
            };
        }
        GROUPS
    }

    /// `ROWS` × `GROUPS` sums, held in registers over the whole depth. Returns `ROWS`.
    #[inline(always)]
    unsafe fn tile<F: Factors, const ROWS: usize, const GROUPS: usize>(
        &self,
        factors: F,
        row: usize,
        group: usize,
        out: *mut Line,
        lookahead: &mut Lookahead,
    ) -> usize {
        let isa = factors.isa();
        let row_stride = self.left_row_stride;
        // SAFETY: the caller keeps the tile inside the product, whose bounds `run` checked.
        unsafe {
            let mut left = self.left.as_ptr().add(row * row_stride);
            let mut right = self.right.as_ptr().add(group);
            let out = out.add(row * self.out_stride + group);
            let mut sums = [[isa.splat(0.0); GROUPS]; ROWS];
            let mut remaining = self.depth;
            while remaining > 0 {
                let sweep = remaining.min(SWEEP);
                remaining -= sweep;
                lookahead.advance(ROWS * GROUPS * sweep);
                for _ in 0..sweep {
                    let mut values = [isa.splat(0.0); GROUPS];
                    for g in 0..GROUPS {
                        values[g] = isa.load(&*right.add(g));
                    }
                    for r in 0..ROWS {
                        let word = isa.splat(*left.add(r * row_stride));
                        for g in 0..GROUPS {
                            sums[r][g] = factors.dot(sums[r][g], word, values[g]);
                        }
                    }
                    left = left.wrapping_add(self.left_depth_stride);
                    right = right.wrapping_add(self.right_stride);
                }
            }
            if F::TOP_LEVEL.is_some() {
                for r in 0..ROWS {
                    let step = *left.add(r * row_stride);
                    for g in 0..GROUPS {
                        let steps = isa.load(&*right.add(g)) * step;
                        sums[r][g] = factors.to_float(sums[r][g]) * steps;
                    }
                }
            }
            for r in 0..ROWS {
                for g in 0..GROUPS {
                    // Old values are added last, so that waiting for them overlaps the next tile's
                    // products.
                    let out = out.add(r * self.out_stride + g);
                    *out = isa.line(if F::TOP_LEVEL.is_none() && self.accumulate {
                        sums[r][g] + isa.load(&*out)
                    } else {
                        sums[r][g]
                    });
                }
            }
        }
        ROWS
    }
}

/// The tile's arithmetic with no loads: the most that this instruction set can do.
pub(super) fn peak_flops_loop<I: Isa>(isa: I, rounds: usize) -> f64 {
    #[inline(always)]
    fn chains<I: Isa, const COUNT: usize>(isa: I, rounds: usize) -> usize {
        let factor = isa.splat(black_box(0.0));
        let mut sums = [factor; COUNT];
        for sum in &mut sums {
            *sum = isa.splat(black_box(1.0));
        }
        for _ in 0..rounds {
            for sum in &mut sums {
                *sum = isa.dot(*sum, factor, factor);
            }
        }
        for sum in sums {
            black_box(isa.line(sum));
        }
        COUNT
    }
    // As many sums as the largest tile has.
    let count = vectorised!(isa, {
        if I::STRIP == AVX512_STRIP {
            chains::<I, { 6 * AVX512_STRIP }>(isa, rounds)
        } else {
            chains::<I, 6>(isa, rounds)
        }
    });
    rounds as f64 * (2 * count * LANES * I::DEPTH) as f64
}
