//! One matrix product for every back end, and the layout of its operands.

use std::ops::Range;

use rayon::prelude::*;

use crate::buffer::{Buffer, LANES, Line};
use crate::vector::fixed_point::FixedPoint;
use crate::vector::gemm::Product;
use crate::vector::isa::Isa;
use crate::vector::prefetch::Lookahead;
use crate::vector::tasks::pieces;

/// A lookahead counts work in products of vectors. One of tiles takes as long as this many.
pub(in crate::vector) const TILE_WORK: usize = 32;
/// Words of depth in one sweep. The widest panel then takes 24 KiB of a 32 KiB L1 cache.
const SWEEP: usize = 96;
/// The sums of a block of outputs for this many pixels wait for the sink in the L1 cache.
const PIXELS_IN_CHUNK: usize = 96;
/// A matrix unit takes some 150 ns to wake after vector work, so it is given longer runs. And a
/// filter that does not stay in the L2 cache is read once a chunk.
const PIXELS_IN_LONG_CHUNK: usize = 256;
const CACHED_FILTER_BYTES: usize = 512 << 10;

/// A [`Product`] whose right operand is cut into panels of [`Multiplier::panel`] groups.
///
/// A matrix unit works on whole tiles. So the operands and the output need room for the rows and
/// the depth rounded up to sixteen, and the products in the extra depth must be zero.
#[derive(Clone, Copy)]
pub(in crate::vector) struct Multiplication<'a> {
    pub rows: usize,
    pub groups: usize,
    pub depth: usize,
    pub left: &'a [f32],
    pub left_row_stride: usize,
    /// A matrix unit needs it to be one.
    pub left_depth_stride: usize,
    pub right: &'a [Line],
    pub right_stride: usize,
    /// Lines from one panel of `right` to the next.
    pub panel_stride: usize,
    pub out_stride: usize,
    pub accumulate: bool,
}

/// A back end's matrix unit.
#[derive(Clone, Copy)]
pub(crate) struct TileProduct(
    pub(in crate::vector) fn(&Multiplication<'_>, &mut [Line], &mut Lookahead),
);

#[derive(Clone, Copy)]
pub(super) struct Multiplier<I> {
    pub isa: I,
    pub tiles: Option<TileProduct>,
}

/// Rows of [`Isa::Stored`] factors, as the left operand of a product with a filter.
#[derive(Clone, Copy)]
pub(super) struct Rows<'a> {
    pub lines: &'a [Line],
    pub count: usize,
    /// Lines from one row to the next.
    pub stride: usize,
    /// The factors in a row.
    pub factors: usize,
    /// What has rounded them and the filter, if anything has.
    pub fixed_point: Option<&'a dyn FixedPoint>,
}

/// The lines from one row of `factors` to the next. It is odd, so that the rows of a tile fall in
/// different cache sets.
pub(super) fn row_stride<I: Isa>(factors: usize) -> usize {
    factors.div_ceil(LANES * I::DEPTH) | 1
}

/// Zeros what lies after the `factors` of each row, within the last line that they reach.
pub(super) fn clear_row_ends<I: Isa>(lines: &mut [Line], factors: usize) {
    if !factors.is_multiple_of(LANES * I::DEPTH) {
        for row in lines.chunks_exact_mut(row_stride::<I>(factors)) {
            row[factors / (LANES * I::DEPTH)] = Line::default();
        }
    }
}

impl<I: Isa> Multiplier<I> {
    /// The groups of columns that one sweep of the product covers.
    pub(super) fn panel(self) -> usize {
        if self.tiles.is_some() { 2 } else { I::STRIP }
    }

    /// How many rows of `width` pixels to multiply at a time, by a filter of `lines`.
    pub(super) fn rows_in_chunk(self, width: usize, lines: usize) -> usize {
        let is_long = self.tiles.is_some() || lines * size_of::<Line>() > CACHED_FILTER_BYTES;
        let pixels = if is_long {
            PIXELS_IN_LONG_CHUNK
        } else {
            PIXELS_IN_CHUNK
        };
        (pixels / width).max(1)
    }

    /// The units of work that a lookahead is told of, for a depth of `factors`.
    pub(super) fn work(self, rows: usize, groups: usize, factors: usize) -> usize {
        let depth = factors.div_ceil(I::DEPTH);
        match self.tiles {
            Some(_) => rows.div_ceil(LANES) * groups * depth.div_ceil(LANES) * TILE_WORK,
            None => rows * groups * depth,
        }
    }

    pub(super) fn run(
        self,
        product: &Multiplication<'_>,
        out: &mut [Line],
        lookahead: &mut Lookahead,
    ) {
        if let Some(TileProduct(multiply)) = self.tiles {
            return multiply(product, out, lookahead);
        }
        for sweep in pieces(0..product.depth, SWEEP) {
            for (panel, first) in (0..product.groups).step_by(I::STRIP).enumerate() {
                let top = panel * product.panel_stride + sweep.start * product.right_stride;
                let part = Product {
                    rows: product.rows,
                    groups: I::STRIP.min(product.groups - first),
                    depth: sweep.len(),
                    left: &product.left[sweep.start * product.left_depth_stride..],
                    left_row_stride: product.left_row_stride,
                    left_depth_stride: product.left_depth_stride,
                    right: &product.right[top..],
                    right_stride: product.right_stride,
                    out_stride: product.out_stride,
                    accumulate: product.accumulate || sweep.start > 0,
                };
                part.run(self.isa, &mut out[first..], lookahead);
            }
        }
    }

    /// The lines of one panel of a filter: `[word of depth, to whole squares][group]`.
    fn panel_length(self, factors: usize) -> usize {
        factors.div_ceil(I::DEPTH).next_multiple_of(LANES) * self.panel()
    }

    /// The lines of a packed filter of `factors` rows.
    pub(super) fn filter_length(self, factors: usize, groups: usize) -> usize {
        groups.div_ceil(self.panel()) * self.panel_length(factors)
    }

    /// Packs a filter. `square(line, group, out)` gives sixteen words of depth for a group of
    /// columns: those that meet `line` of a row of the left operand.
    pub(super) fn pack(
        self,
        factors: usize,
        groups: usize,
        square: &(dyn Fn(usize, usize, &mut [Line; LANES]) + Sync),
        out: &mut [Line],
    ) {
        let width = self.panel();
        let panels = out.par_chunks_mut(self.panel_length(factors));
        panels.enumerate().for_each(|(panel, out)| {
            let mut words = [Line::default(); LANES];
            for (line, out) in out.chunks_mut(LANES * width).enumerate() {
                for (column, group) in (panel * width..groups).take(width).enumerate() {
                    square(line, group, &mut words);
                    for (out, word) in out.chunks_exact_mut(width).zip(&words) {
                        out[column] = *word;
                    }
                }
            }
        });
    }

    /// Rounds a filter that [`Self::pack`] left in f32.
    pub(super) fn round(
        self,
        fixed_point: &dyn FixedPoint,
        factors: usize,
        groups: usize,
        filter: &mut Buffer,
    ) {
        let width = self.panel();
        let filter = filter.take(self.filter_length(factors, groups));
        for group in 0..groups {
            let panel = &mut filter[group / width * self.panel_length(factors)..];
            fixed_point.round_lanes(&mut panel[group % width..factors * width], width);
        }
    }

    /// `out[row][group] = rows · filter`, for `groups`, which start a panel. The rows of `out` are
    /// `out_stride` apart.
    pub(super) fn apply_filter(
        self,
        rows: Rows<'_>,
        filter: &[Line],
        groups: Range<usize>,
        (out, out_stride): (&mut [Line], usize),
        lookahead: &mut Lookahead,
    ) {
        let product = Multiplication {
            rows: rows.count,
            left: bytemuck::cast_slice(rows.lines),
            left_row_stride: rows.stride * LANES,
            out_stride,
            ..self.by_filter(filter, rows.factors, groups)
        };
        let Some(fixed_point) = rows.fixed_point else {
            return self.run(&product, out, lookahead);
        };
        for (panel, first) in (0..product.groups).step_by(I::STRIP).enumerate() {
            let part = Product {
                rows: product.rows,
                groups: I::STRIP.min(product.groups - first),
                depth: product.depth,
                left: product.left,
                left_row_stride: product.left_row_stride,
                left_depth_stride: 1,
                right: &product.right[panel * product.panel_stride..],
                right_stride: product.right_stride,
                out_stride,
                accumulate: false,
            };
            fixed_point.multiply(&part, &mut out[first..], lookahead);
        }
    }

    /// A product with `groups` of a packed filter of `factors` rows, that still needs its left
    /// operand.
    pub(super) fn by_filter(
        self,
        filter: &[Line],
        factors: usize,
        groups: Range<usize>,
    ) -> Multiplication<'_> {
        let panel_stride = self.panel_length(factors);
        Multiplication {
            rows: 0,
            groups: groups.len(),
            depth: factors.div_ceil(I::DEPTH),
            left: &[],
            left_row_stride: 0,
            left_depth_stride: 1,
            right: &filter[groups.start / self.panel() * panel_stride..],
            right_stride: self.panel(),
            panel_stride,
            out_stride: groups.len(),
            accumulate: false,
        }
    }
}
