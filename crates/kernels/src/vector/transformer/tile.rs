//! The product of eight rows of words with a block of tokens.

use crate::buffer::Line;
use crate::vector::factors::Factors;
use crate::vector::fixed_point::FixedPoint;
use crate::vector::gemm::Product;
use crate::vector::isa::{AVX512_STRIP, Isa, vectorised};
use crate::vector::prefetch::{Lookahead, prefetch};

/// Eight rows of three groups are 24 sums. With their factors they fill AVX-512's registers.
pub(super) const ROWS: usize = 8;
pub(super) const MOST_GROUPS: usize = 3;
pub(super) const WORD_BYTES: usize = 4;

/// `out[group][row] = Σ_k left[row][k] · right[group][k]`, where each word of `left` is broadcast
/// over the lanes.
pub(super) struct Tile<'a> {
    pub groups: usize,
    pub depth: usize,
    pub left: &'a [u8],
    /// Words from one row of `left` to the next, and from one k to the next.
    pub row_stride: usize,
    pub depth_stride: usize,
    pub right: &'a [Line],
    /// Lines from one group to the next.
    pub right_stride: usize,
    pub out_stride: usize,
    /// What the next tile will read. It is loaded into the cache meanwhile.
    pub upcoming: &'a [u8],
}

impl Tile<'_> {
    /// For operands that `fixed_point` has rounded.
    pub(super) fn multiply_in(&self, fixed_point: &dyn FixedPoint, out: &mut [Line]) {
        for group in 0..self.groups {
            let product = Product {
                rows: ROWS,
                groups: 1,
                depth: self.depth,
                left: bytemuck::cast_slice(self.left),
                left_row_stride: self.row_stride,
                left_depth_stride: self.depth_stride,
                right: &self.right[group * self.right_stride..],
                right_stride: 1,
                out_stride: 1,
                accumulate: false,
            };
            let out = &mut out[group * self.out_stride..];
            fixed_point.multiply(&product, out, &mut Lookahead::default());
        }
    }

    #[inline(never)]
    pub(super) fn multiply<F: Factors>(&self, factors: F, out: &mut [Line]) {
        assert!((1..=MOST_GROUPS).contains(&self.groups) && self.depth > 0);
        let last_word = (ROWS - 1) * self.row_stride + (self.depth - 1) * self.depth_stride;
        assert!((last_word + 1) * WORD_BYTES <= self.left.len());
        assert!((self.groups - 1) * self.right_stride + self.depth <= self.right.len());
        assert!((self.groups - 1) * self.out_stride + ROWS <= out.len());
        // SAFETY: the assertions cover every row, group and k.
        vectorised!(factors, {
            unsafe {
                match self.groups {
                    _ if F::Isa::STRIP != AVX512_STRIP => {
                        for group in 0..self.groups {
                            self.part::<F, 4, 1>(factors, 0, group, out);
                            self.part::<F, 4, 1>(factors, 4, group, out);
                        }
                    }
                    1 => self.part::<F, ROWS, 1>(factors, 0, 0, out),
                    2 => self.part::<F, ROWS, 2>(factors, 0, 0, out),
                    _ => self.part::<F, ROWS, 3>(factors, 0, 0, out),
                }
            }
        });
    }

    /// `HEIGHT` × `GROUPS` sums, held in registers over the whole depth.
    #[inline(always)]
    unsafe fn part<F: Factors, const HEIGHT: usize, const GROUPS: usize>(
        &self,
        factors: F,
        row: usize,
        group: usize,
        out: &mut [Line],
    ) {
        let isa = factors.isa();
        let row_stride = self.row_stride;
        let right_stride = self.right_stride;
        let mut upcoming = self.upcoming.as_ptr().addr();
        let upcoming_step = self.upcoming.len() / self.depth;
        // SAFETY: the caller keeps the part inside the tile, whose bounds `multiply` checked.
        unsafe {
            let mut left = self.left.as_ptr().cast::<f32>().add(row * row_stride);
            let mut right = self.right.as_ptr().add(group * right_stride);
            let mut sums = [[isa.splat(0.0); GROUPS]; HEIGHT];
            for _ in 0..self.depth {
                prefetch(upcoming);
                upcoming = upcoming.wrapping_add(upcoming_step);
                let mut values = [isa.splat(0.0); GROUPS];
                for g in 0..GROUPS {
                    values[g] = isa.load(&*right.add(g * right_stride));
                }
                for r in 0..HEIGHT {
                    let word = isa.splat(left.add(r * row_stride).read_unaligned());
                    for g in 0..GROUPS {
                        sums[r][g] = factors.dot(sums[r][g], word, values[g]);
                    }
                }
                left = left.wrapping_add(self.depth_stride);
                right = right.wrapping_add(1);
            }
            for g in 0..GROUPS {
                for r in 0..HEIGHT {
                    let at = (group + g) * self.out_stride + row + r;
                    *out.get_unchecked_mut(at) = isa.line(sums[r][g]);
                }
            }
        }
    }
}
