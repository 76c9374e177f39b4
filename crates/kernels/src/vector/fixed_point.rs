//! Products in 16-bit fixed point, which AVX2 and VNNI multiply twice as fast as f32.
//!
//! Each vector that a product sums over is scaled to one Euclidean length, and rounded. By the
//! Cauchy-Schwarz inequality, no sum can then overflow. The errors are about a tenth of bf16's.
//!
//! Vectors are rounded where they lie: their words take the first half of the room, and the next
//! word is the size of a step. So a product has the strides that it has in f32, and half the depth.

use super::factors::{Factors, Words};
use super::gemm::Product;
use super::isa::{Isa, LaneOps, vectorised};
use super::prefetch::Lookahead;
use crate::buffer::{LANES, Line};

/// The length of a rounded vector, with a margin under the largest `i16`.
const LENGTH: f32 = 32_000.0;
/// Added to a sum of squares, so that a vector of zeros has a step too.
const LEAST_SQUARE: f32 = 1e-30;
/// Adding this to a small float rounds it to an integer, and leaves that plus 2¹⁵ in the low half.
const ROUNDER: f32 = ((1 << 23) + (1 << 15)) as f32;

pub(crate) trait FixedPoint: Send + Sync {
    /// Rounds the sixteen vectors that run through every `stride`-th line, one in each lane. They
    /// have an even number of factors.
    fn round_lanes(&self, lines: &mut [Line], stride: usize);
    /// Rounds the vector at the start of every `stride` lines. It has an even number of `factors`,
    /// and the rest of its last line must be no larger than they are.
    fn round_rows(&self, lines: &mut [Line], stride: usize, factors: usize);
    /// Gives floats. The depth is counted as in f32.
    fn multiply(&self, product: &Product<'_>, out: &mut [Line], lookahead: &mut Lookahead);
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
    fn round_lanes(&self, lines: &mut [Line], stride: usize) {
        let words = lines.len().div_ceil(stride) / 2;
        vectorised!(self, {
            let isa = self.isa();
            let mut squares = [isa.splat(0.0); 2];
            for word in 0..words {
                for nth in 0..2 {
                    let value = isa.load(&lines[(2 * word + nth) * stride]);
                    squares[nth] = value.mul_add(value, squares[nth]);
                }
            }
            let steps = Line(isa.line(squares[0] + squares[1]).0.map(step_of));
            let inverse = isa.load(&Line(steps.0.map(f32::recip)));
            let rounder = isa.splat(ROUNDER);
            // It cancels the rounder's bits in both halves.
            let excess = isa.splat(f32::from_bits(ROUNDER.to_bits() ^ (1 << 31)));
            for word in 0..words {
                let low = isa
                    .load(&lines[2 * word * stride])
                    .mul_add(inverse, rounder);
                let high = isa
                    .load(&lines[(2 * word + 1) * stride])
                    .mul_add(inverse, rounder);
                lines[word * stride] = isa.line(excess.xor_bits(low).xor_bits(high.shift_bits(16)));
            }
            lines[words * stride] = steps;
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

    fn multiply(&self, product: &Product<'_>, out: &mut [Line], lookahead: &mut Lookahead) {
        let depth = product.depth / 2;
        Product { depth, ..*product }.run_with(*self, out, lookahead);
    }
}
