//! Reading a matrix in 16×16 squares, whichever way it is stored.

use super::isa::{Isa, LaneOps, Lanes, vectorised};
use crate::View;
use crate::buffer::{LANES, Line};

/// Sixteen values of a row from `col`, with zeros outside the matrix, which is not transposed.
#[inline(always)]
pub(super) fn read_line<I: Isa>(isa: I, view: &View<'_>, row: usize, col: usize) -> Lanes<I> {
    if row < view.rows && col < view.cols {
        isa.load_padded(&view.values[row * view.cols + col..(row + 1) * view.cols])
    } else {
        isa.splat(0.0)
    }
}

/// Sixteen rows from `row`, and of each sixteen values from `col`, with zeros outside the matrix.
#[inline(never)]
pub(super) fn read_square<I: Isa>(
    isa: I,
    view: &View<'_>,
    row: usize,
    col: usize,
    out: &mut [Line; LANES],
) {
    let stored = view.stored();
    let (row, col) = if view.transposed {
        (col, row)
    } else {
        (row, col)
    };
    vectorised!(isa, {
        for (row, out) in (row..).zip(out.iter_mut()) {
            *out = isa.line(read_line(isa, &stored, row, col));
        }
        if view.transposed {
            transpose(isa, out);
        }
    });
}

/// Transposes 16 × 16 words, by four perfect shuffles of the rows.
#[inline(always)]
pub(super) fn transpose<I: Isa>(isa: I, square: &mut [Line; LANES]) {
    let mut lanes = [isa.splat(0.0); LANES];
    for row in 0..LANES {
        lanes[row] = isa.load(&square[row]);
    }
    for _ in 0..4 {
        let before = lanes;
        for i in 0..LANES / 2 {
            (lanes[2 * i], lanes[2 * i + 1]) = before[i].interleave(before[i + LANES / 2]);
        }
    }
    for row in 0..LANES {
        square[row] = isa.line(lanes[row]);
    }
}
