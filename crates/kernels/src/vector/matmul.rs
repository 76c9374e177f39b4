//! A general matrix product, for linear layers and the optimiser.

use rayon::prelude::*;

use super::gemm::Product;
use super::isa::{Isa, vectorised};
use super::square::read_square;
use super::tasks::{Shared, for_each_task, pieces, with_scratch};
use crate::View;
use crate::buffer::{Buffer, LANES, Line};

/// A task computes a square of this many groups a side: the widest strip of the micro-kernel.
const GROUPS: usize = 4;
const SIDE: usize = GROUPS * LANES;
/// Words of depth in one sweep over the square. The operands take 24 KiB of a 32 KiB L1 cache.
const SWEEP: usize = 48;

pub(super) fn matmul<I: Isa, const PACKED: bool>(
    isa: I,
    left: View<'_>,
    right: View<'_>,
    scratch: &mut Buffer,
    out: &mut [f32],
) {
    assert_eq!((left.cols, out.len()), (right.rows, left.rows * right.cols));
    let factors = if PACKED { I::DEPTH } else { 1 };
    // The lines in a packed strip of `SIDE` rows of `left`, or columns of `right`.
    let strip = left.cols.next_multiple_of(LANES) / factors * GROUPS;
    let down = left.rows.div_ceil(SIDE);
    let across = right.cols.div_ceil(SIDE);
    let strips = scratch.take((down + across) * strip);
    strips
        .par_chunks_mut(strip)
        .enumerate()
        .for_each(|(index, out)| match index.checked_sub(down) {
            None => pack_strip(isa, &left.transpose(), index * SIDE, factors, out),
            Some(index) => pack_strip(isa, &right, index * SIDE, factors, out),
        });
    let (left_strips, right_strips) = strips.split_at(down * strip);
    let out = Shared::new(out);
    for_each_task(down * across, &|task| {
        let left_strip = &left_strips[task / across * strip..];
        let right_strip = &right_strips[task % across * strip..];
        let top = task / across * SIDE;
        let first = task % across * SIDE;
        let rows = SIDE.min(left.rows - top);
        let cols = SIDE.min(right.cols - first);
        with_scratch([SIDE * GROUPS], |[square]| {
            for sweep in pieces(0..left.cols.div_ceil(factors), SWEEP) {
                let product = Product {
                    rows,
                    groups: cols.div_ceil(LANES),
                    depth: sweep.len(),
                    left: bytemuck::cast_slice(&left_strip[sweep.start * GROUPS..]),
                    left_row_stride: 1,
                    left_depth_stride: SIDE,
                    right: &right_strip[sweep.start * GROUPS..],
                    right_stride: GROUPS,
                    out_stride: GROUPS,
                    accumulate: sweep.start > 0,
                };
                product.run::<I, PACKED>(isa, square);
            }
            let square: &[f32] = bytemuck::cast_slice(square);
            for (row, values) in square.chunks(SIDE).take(rows).enumerate() {
                // SAFETY: each task has its own square.
                let out = unsafe { out.run((top + row) * right.cols + first, cols) };
                out.copy_from_slice(&values[..cols]);
            }
        });
    });
}

/// Packs the columns from `first` as `[word of rows][group]`.
fn pack_strip<I: Isa>(isa: I, view: &View<'_>, first: usize, factors: usize, out: &mut [Line]) {
    let mut square = [Line::default(); LANES];
    vectorised!(isa, {
        for row in (0..view.rows).step_by(LANES) {
            for group in 0..GROUPS.min((view.cols - first).div_ceil(LANES)) {
                read_square(isa, view, row, first + group * LANES, &mut square);
                for (word, lines) in square.chunks_exact(factors).enumerate() {
                    out[(row / factors + word) * GROUPS + group] = match lines {
                        [first, second] => isa.line(isa.pack(isa.load(first), isa.load(second))),
                        _ => lines[0],
                    };
                }
            }
        }
    });
}
