//! A general matrix product, for linear layers and the optimiser.

use rayon::prelude::*;

use super::gemm::Product;
use super::isa::{Isa, vectorised};
use super::square::read_square;
use super::tasks::{Shared, for_each_task, pieces, with_scratch};
use crate::View;
use crate::buffer::{Buffer, LANES, Line};

/// A task computes a square of this many groups a side.
const GROUPS: usize = 4;
const SIDE: usize = GROUPS * LANES;
/// Words of depth in one sweep over the square: both operands then fit the L1 cache.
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
    let strip = left.cols.next_multiple_of(LANES) / factors * GROUPS;
    let (down, across) = (left.rows.div_ceil(SIDE), right.cols.div_ceil(SIDE));
    let strips = scratch.take((down + across) * strip);
    strips
        .par_chunks_mut(strip)
        .enumerate()
        .for_each(|(index, out)| match index.checked_sub(down) {
            None => pack_strip(isa, &left.transpose(), index * SIDE, factors, out),
            Some(index) => pack_strip(isa, &right, index * SIDE, factors, out),
        });
    let (strips, out) = (&*strips, Shared::new(out));
    for_each_task(down * across, &|task| {
        let (top, first) = (task / across * SIDE, task % across * SIDE);
        let (rows, cols) = (SIDE.min(left.rows - top), SIDE.min(right.cols - first));
        with_scratch([SIDE * GROUPS], |[square]| {
            for sweep in pieces(0..left.cols.div_ceil(factors), SWEEP) {
                let product = Product {
                    rows,
                    groups: cols.div_ceil(LANES),
                    depth: sweep.len(),
                    left: bytemuck::cast_slice(
                        &strips[task / across * strip + sweep.start * GROUPS..],
                    ),
                    left_strides: (1, SIDE),
                    right: &strips[(down + task % across) * strip + sweep.start * GROUPS..],
                    right_stride: GROUPS,
                    out_stride: GROUPS,
                    accumulate: sweep.start > 0,
                };
                product.run::<I, PACKED>(isa, square);
            }
            for (row, values) in bytemuck::cast_slice::<Line, f32>(square)
                .chunks(SIDE)
                .take(rows)
                .enumerate()
            {
                // SAFETY: each task has its own square.
                unsafe { out.run((top + row) * right.cols + first, cols) }
                    .copy_from_slice(&values[..cols]);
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
