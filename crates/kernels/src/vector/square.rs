//! Reading a matrix in 16×16 squares, whichever way it is stored.

use fearless_simd::prelude::*;

use super::isa::Isa;
use crate::View;
use crate::buffer::{LANES, Line};

/// Sixteen rows from `row`, and of each sixteen values from `col`, with zeros outside the matrix.
#[inline(always)]
pub(super) fn read_square<I: Isa>(
    isa: I,
    view: &View<'_>,
    row: usize,
    col: usize,
    out: &mut [Line; LANES],
) {
    let stored = if view.transposed {
        view.transpose()
    } else {
        *view
    };
    let View { rows, cols, .. } = stored;
    let (row, col) = if view.transposed {
        (col, row)
    } else {
        (row, col)
    };
    for (row, out) in (row..).zip(out.iter_mut()) {
        *out = if row < rows {
            Line::padded(&view.values[row * cols + col..(row + 1) * cols])
        } else {
            Line::default()
        };
    }
    if view.transposed {
        // Four perfect shuffles of the rows transpose a square of sixteen.
        let mut lanes = [isa.splat(0.0); LANES];
        for (lanes, line) in lanes.iter_mut().zip(out.iter()) {
            *lanes = isa.load(line);
        }
        for _ in 0..4 {
            let before = lanes;
            for i in 0..LANES / 2 {
                (lanes[2 * i], lanes[2 * i + 1]) = before[i].interleave(before[i + LANES / 2]);
            }
        }
        for (line, lanes) in out.iter_mut().zip(lanes) {
            *line = isa.line(lanes);
        }
    }
}
