//! Packing weights as `G g Gᵀ`, laid out `[strip of output groups][point][input word][group]`.

use rayon::prelude::*;

use super::isa::{Isa, Lanes, vectorised};
use super::square::read_square;
use super::winograd::{POINTS, spread_taps};
use crate::block::TAPS;
use crate::buffer::{LANES, Line};
use crate::{Filter, FilterUse, View};

/// The packed words that hold the channels which the filter reads.
fn depth<I: Isa>(filter: &Filter) -> usize {
    filter.reads.next_multiple_of(LANES) / I::DEPTH
}

/// One plane of the strip that starts at output group `first`, and the strip's width in groups.
pub(super) fn packed_strip<I: Isa>(
    filter: &Filter,
    first: usize,
    point: usize,
) -> (&[Line], usize) {
    let width = I::STRIP.min(filter.writes.div_ceil(LANES) - first);
    let start = (first * POINTS + point * width) * depth::<I>(filter);
    (&filter.buffer[start..], width)
}

pub(super) fn pack<I: Isa>(isa: I, weights: &[f32], filter: &mut Filter) {
    let Filter { reads, writes, .. } = *filter;
    let depth = depth::<I>(filter);
    let tap = |tap: usize| &weights[tap * reads * writes..][..reads * writes];
    let taps: [View<'_>; TAPS] = std::array::from_fn(|index| match filter.purpose {
        FilterUse::Backward => View::new(tap(TAPS - 1 - index), writes, reads).transpose(),
        _ => View::new(tap(index), reads, writes),
    });
    let packed = filter.buffer.take(writes.div_ceil(LANES) * POINTS * depth);
    packed
        .par_chunks_mut(I::STRIP * POINTS * depth)
        .enumerate()
        .for_each(|(strip, out)| pack_strip(isa, &taps, strip * I::STRIP, depth, out));
}

/// Packs the strip that starts at output group `first`. Each tap is reads × writes.
fn pack_strip<I: Isa>(
    isa: I,
    taps: &[View<'_>; TAPS],
    first: usize,
    depth: usize,
    out: &mut [Line],
) {
    let width = out.len() / (POINTS * depth);
    let mut squares = [[Line::default(); LANES]; TAPS];
    let mut points = [[Line::default(); LANES]; POINTS];
    vectorised!(isa, {
        for row in (0..taps[0].rows).step_by(LANES) {
            for group in 0..width {
                for (square, tap) in squares.iter_mut().zip(taps) {
                    read_square(isa, tap, row, (first + group) * LANES, square);
                }
                for input in 0..LANES {
                    transform(isa, &squares, input, &mut points);
                }
                for (point, inputs) in points.iter().enumerate() {
                    let first_word = point * depth + row / I::DEPTH;
                    for (word, factors) in inputs.chunks_exact(I::DEPTH).enumerate() {
                        let packed =
                            isa.pack(isa.load(&factors[0]), isa.load(&factors[I::DEPTH - 1]));
                        out[(first_word + word) * width + group] = isa.line(packed);
                    }
                }
            }
        }
    });
}

/// `G g Gᵀ` for one input channel and sixteen outputs.
#[inline(always)]
fn transform<I: Isa>(
    isa: I,
    taps: &[[Line; LANES]; TAPS],
    input: usize,
    points: &mut [[Line; LANES]; POINTS],
) {
    let mut rows: [[Lanes<I>; 4]; 3] = [[isa.splat(0.0); 4]; 3];
    for (row, taps) in rows.iter_mut().zip(taps.chunks_exact(3)) {
        *row = spread_taps::<I>([
            isa.load(&taps[0][input]),
            isa.load(&taps[1][input]),
            isa.load(&taps[2][input]),
        ]);
    }
    for column in 0..4 {
        let spread = spread_taps::<I>([rows[0][column], rows[1][column], rows[2][column]]);
        for (row, point) in spread.into_iter().enumerate() {
            points[4 * row + column][input] = isa.line(point);
        }
    }
}
