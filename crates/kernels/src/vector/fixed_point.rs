//! Products in 16-bit fixed point, which AVX2 multiplies twice as fast as f32.
//!
//! Each vector that a product sums over is scaled to one Euclidean length, and rounded. By the
//! Cauchy-Schwarz inequality, no sum can then overflow. The errors are about a tenth of bf16's.
//!
//! Vectors are rounded where they lie: their words take the first half of the room, and the next
//! word is the size of a step. So a product has the strides that it has in f32, and half the depth.

use super::factors::{Factors, Words};
use super::gemm::Product;
use super::isa::{Isa, LaneOps, vectorised};
use crate::buffer::{LANES, Line};

/// The length of a rounded vector, with a margin under the largest `i16`.
const LENGTH: f32 = 32_000.0;
/// Added to a sum of squares, so that a vector of zeros has a step too.
const LEAST_SQUARE: f32 = 1e-30;
/// Adding this to a small float rounds it to an integer, and leaves that plus 2¹⁵ in the low half.
const ROUNDER: f32 = ((1 << 23) + (1 << 15)) as f32;

pub(crate) trait FixedPoint: Send + Sync {
    /// Rounds the sixteen vectors that run through an even number of lines, one in each lane.
    fn round_lanes(&self, lines: &mut [Line]);
    /// Rounds the vector at the start of every `stride` lines. It has an even number of `factors`,
    /// and the rest of its last line must be no larger than they are.
    fn round_rows(&self, lines: &mut [Line], stride: usize, factors: usize);
    /// Overwrites one group of `out` with floats. The depth is counted as in f32.
    fn multiply(&self, product: &Product<'_>, out: &mut [Line]);
}

fn step_of(squares: f32) -> f32 {
    (squares + LEAST_SQUARE).sqrt() * LENGTH.recip()
}

/// Factors that are pairs of 16-bit integers.
pub(super) trait Pairs: Factors {
    /// Rounds each lane to the nearest integer.
    fn to_shorts(self, lanes: Words<Self>) -> [i16; LANES];
    /// The sum of the lanes.
    fn total(self, lanes: Words<Self>) -> f32;
}

impl<F: Pairs> FixedPoint for F {
    fn round_lanes(&self, lines: &mut [Line]) {
        let words = lines.len() / 2;
        vectorised!(self, {
            let isa = self.isa();
            let mut squares = [isa.splat(0.0); 2];
            for pair in lines.as_chunks::<2>().0 {
                for nth in 0..2 {
                    let value = isa.load(&pair[nth]);
                    squares[nth] = value.mul_add(value, squares[nth]);
                }
            }
            let steps = Line(isa.line(squares[0] + squares[1]).0.map(step_of));
            let inverse = isa.load(&Line(steps.0.map(f32::recip)));
            let rounder = isa.splat(ROUNDER);
            // It cancels the rounder's bits in both halves.
            let excess = isa.splat(f32::from_bits(ROUNDER.to_bits() ^ (1 << 31)));
            for word in 0..words {
                let low = isa.load(&lines[2 * word]).mul_add(inverse, rounder);
                let high = isa.load(&lines[2 * word + 1]).mul_add(inverse, rounder);
                lines[word] = isa.line(excess.xor_bits(low).xor_bits(high.shift_bits(16)));
            }
            lines[words] = steps;
        });
    }

    fn round_rows(&self, lines: &mut [Line], stride: usize, factors: usize) {
        let length = factors.div_ceil(LANES);
        vectorised!(self, {
            let isa = self.isa();
            // Sixteen rows share a square root and a division, which are slow.
            for rows in lines.chunks_mut(LANES * stride) {
                let mut squares = [0.0; LANES];
                for (row, total) in rows.chunks(stride).zip(&mut squares) {
                    let mut sums = isa.splat(0.0);
                    for line in &row[..length] {
                        sums = isa.load(line).mul_add(isa.load(line), sums);
                    }
                    *total = self.total(sums);
                }
                let steps = squares.map(step_of);
                let inverses = steps.map(f32::recip);
                for (nth, row) in rows.chunks_mut(stride).enumerate() {
                    let row = &mut row[..length];
                    for at in 0..length {
                        let rounded = self.to_shorts(isa.load(&row[at]) * inverses[nth]);
                        bytemuck::cast_slice_mut(row)[at] = rounded;
                    }
                    bytemuck::cast_slice_mut(row)[factors / 2] = steps[nth];
                }
            }
        });
    }

    fn multiply(&self, product: &Product<'_>, out: &mut [Line]) {
        let Product { rows, depth, .. } = *product;
        let last_row = (rows - 1) * product.left_row_stride;
        assert!(last_row + depth / 2 * product.left_depth_stride < product.left.len());
        assert!(depth / 2 < product.right.len() && product.right_stride == 1);
        vectorised!(self, {
            let mut row = 0;
            while row < rows {
                // SAFETY: the assertions cover every row and k, and no tile is taller than what is
                // left.
                row += unsafe {
                    match rows - row {
                        4.. => tile::<F, 4>(*self, product, row, out),
                        _ => tile::<F, 1>(*self, product, row, out),
                    }
                };
            }
        });
    }
}

/// `ROWS` sums from `row` on, held in registers over the whole depth. Returns `ROWS`.
#[inline(always)]
unsafe fn tile<F: Factors, const ROWS: usize>(
    factors: F,
    product: &Product<'_>,
    row: usize,
    out: &mut [Line],
) -> usize {
    let isa = factors.isa();
    let words = product.depth / 2;
    let row_stride = product.left_row_stride;
    let mut left = product.left.as_ptr().wrapping_add(row * row_stride);
    let mut sums: [Words<F>; ROWS] = [isa.splat(0.0); ROWS];
    for line in &product.right[..words] {
        for r in 0..ROWS {
            // SAFETY: the caller keeps the tile inside the product.
            let word = isa.splat(unsafe { *left.add(r * row_stride) });
            sums[r] = factors.dot(sums[r], word, isa.load(line));
        }
        left = left.wrapping_add(product.left_depth_stride);
    }
    let steps = isa.load(&product.right[words]);
    for r in 0..ROWS {
        // SAFETY: as above.
        let step = unsafe { *left.add(r * row_stride) };
        out[(row + r) * product.out_stride] = isa.line(factors.to_float(sums[r]) * steps * step);
    }
    ROWS
}
