//! A general matrix product, for linear layers and the optimiser.

use rayon::prelude::*;

use super::gemm::Product;
use super::isa::{AVX512_STRIP, Isa, LaneOps, vectorised};
use super::prefetch::Lookahead;
use super::square::{read_square, transpose};
use super::tasks::{Shared, for_each_task, pieces, with_scratch};
use crate::View;
use crate::buffer::{Buffer, LANES, Line};

/// A task computes a square of this many groups a side: the widest strip of the micro-kernel.
const GROUPS: usize = AVX512_STRIP;
const SIDE: usize = GROUPS * LANES;
/// Words of depth in one sweep over the square. The operands take 24 KiB of a 32 KiB L1 cache.
const SWEEP: usize = 48;

#[derive(Clone, Copy)]
pub(crate) struct Operands<'a> {
    pub left: View<'a>,
    pub right: View<'a>,
    pub form: Form,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Form {
    General,
    /// The product is known to be symmetric, so what lies below its diagonal is mirrored.
    Symmetric,
    /// The product is added to `keep` times the old values.
    Added {
        keep: f32,
    },
}

impl Operands<'_> {
    /// Whether the product is `XᵀX`, so that one packed copy can serve as both operands.
    pub(super) fn is_gram(&self) -> bool {
        let Self { left, right, .. } = self;
        std::ptr::eq(left.values, right.values)
            && left.transposed != right.transposed
            && left.rows == right.cols
    }
}

/// The row-major product, which tasks write in squares of sixteen.
pub(super) struct Output<'a> {
    values: Shared<'a, f32>,
    rows: usize,
    cols: usize,
    form: Form,
}

impl<'a> Output<'a> {
    pub(super) fn new(Operands { left, right, form }: Operands<'_>, out: &'a mut [f32]) -> Self {
        assert_eq!(left.cols, right.rows);
        assert_eq!(out.len(), left.rows * right.cols);
        Self {
            values: Shared::new(out),
            rows: left.rows,
            cols: right.cols,
            form,
        }
    }

    /// Whether the square with this corner is to be computed.
    pub(super) fn wants(&self, row: usize, col: usize) -> bool {
        row < self.rows && col < self.cols && !(self.form == Form::Symmetric && col < row)
    }

    /// Lists the memory of some whole rows.
    #[cfg(target_arch = "x86_64")]
    pub(super) fn look_ahead(&self, rows: std::ops::Range<usize>, lookahead: &mut Lookahead) {
        let rows = rows.start.min(self.rows)..rows.end.min(self.rows);
        let start = self.values.as_ptr().wrapping_add(rows.start * self.cols);
        lookahead.push_raw(start, rows.len() * self.cols);
    }

    /// Writes a square that is wanted, and in a symmetric product its mirror image too.
    ///
    /// # Safety
    /// No other task may write the same square.
    #[inline(never)]
    pub(super) unsafe fn write<I: Isa>(
        &self,
        isa: I,
        row: usize,
        col: usize,
        square: &mut [Line; LANES],
    ) {
        vectorised!(isa, {
            // SAFETY: the square is the caller's, and no task computes its mirror image.
            unsafe {
                self.copy(isa, row, col, square);
                if self.form == Form::Symmetric && row != col {
                    transpose(isa, square);
                    self.copy(isa, col, row, square);
                }
            }
        });
    }

    #[inline(always)]
    unsafe fn copy<I: Isa>(&self, isa: I, top: usize, col: usize, square: &[Line; LANES]) {
        let cols = LANES.min(self.cols - col);
        for (row, line) in (top..self.rows).zip(square) {
            // SAFETY: as for `write`.
            let out = unsafe { self.values.run(row * self.cols + col, cols) };
            let mut lanes = isa.load(line);
            if let Form::Added { keep } = self.form {
                lanes = isa.load_padded(out).scale_add(keep, lanes);
            }
            isa.store_some(lanes, out);
        }
    }
}

pub(super) fn matmul<I: Isa>(
    isa: I,
    operands: Operands<'_>,
    scratch: &mut Buffer,
    out: &mut [f32],
) {
    let Operands { left, right, form } = operands;
    let out = Output::new(operands, out);
    // The lines in a packed strip of `SIDE` rows of `left`, or columns of `right`.
    let strip = left.cols.next_multiple_of(LANES) / I::DEPTH * GROUPS;
    let down = left.rows.div_ceil(SIDE);
    let across = right.cols.div_ceil(SIDE);
    let first_right_strip = if operands.is_gram() { 0 } else { down };
    let strips = scratch.take((first_right_strip + across) * strip);
    strips
        .par_chunks_mut(strip)
        .enumerate()
        .for_each(|(index, out)| match index.checked_sub(first_right_strip) {
            None => pack_strip(isa, &left.transpose(), index * SIDE, out),
            Some(index) => pack_strip(isa, &right, index * SIDE, out),
        });
    for_each_task(down * across, &|task| {
        let top = task / across * SIDE;
        let first = task % across * SIDE;
        if !out.wants(top, first) {
            return;
        }
        let left_strip = &strips[task / across * strip..];
        let right_strip = &strips[(first_right_strip + task % across) * strip..];
        let rows = SIDE.min(left.rows - top);
        let groups = GROUPS.min((right.cols - first).div_ceil(LANES));
        // On the diagonal of a symmetric product, the lower half leaves out its left half.
        let band = if form == Form::Symmetric && top == first {
            SIDE / 2
        } else {
            SIDE
        };
        let mut lookahead = Lookahead::default();
        with_scratch([SIDE * GROUPS], |[sums]| {
            for sweep in pieces(0..left.cols.div_ceil(I::DEPTH), SWEEP) {
                let start = sweep.start * GROUPS;
                for row in (0..rows).step_by(band) {
                    let skipped = row / LANES;
                    let product = Product {
                        rows: band.min(rows - row),
                        groups: groups - skipped,
                        depth: sweep.len(),
                        left: bytemuck::cast_slice(&left_strip[start + skipped..]),
                        left_row_stride: 1,
                        left_depth_stride: SIDE,
                        right: &right_strip[start + skipped..],
                        right_stride: GROUPS,
                        out_stride: GROUPS,
                        accumulate: sweep.start > 0,
                    };
                    product.run(isa, &mut sums[row * GROUPS + skipped..], &mut lookahead);
                }
            }
            let mut square = [Line::default(); LANES];
            for (row, sums) in (top..).step_by(LANES).zip(sums.chunks(LANES * GROUPS)) {
                for group in (0..GROUPS).filter(|group| out.wants(row, first + group * LANES)) {
                    for (line, sums) in square.iter_mut().zip(sums.chunks(GROUPS)) {
                        *line = sums[group];
                    }
                    // SAFETY: each task has its own squares.
                    unsafe { out.write(isa, row, first + group * LANES, &mut square) };
                }
            }
        });
    });
}

/// Packs the columns from `first` as `[word of rows][group]`.
fn pack_strip<I: Isa>(isa: I, view: &View<'_>, first: usize, out: &mut [Line]) {
    let mut square = [Line::default(); LANES];
    vectorised!(isa, {
        for row in (0..view.rows).step_by(LANES) {
            for group in 0..GROUPS.min((view.cols - first).div_ceil(LANES)) {
                read_square(isa, view, row, first + group * LANES, &mut square);
                for (word, factors) in square.chunks_exact(I::DEPTH).enumerate() {
                    let packed = isa.pack(isa.load(&factors[0]), isa.load(&factors[I::DEPTH - 1]));
                    out[(row / I::DEPTH + word) * GROUPS + group] = isa.line(packed);
                }
            }
        }
    });
}
