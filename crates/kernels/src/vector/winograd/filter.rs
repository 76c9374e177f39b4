//! Packing weights as `G g Gᵀ`, laid out `[strip of output groups][point][input word][group]`.

use rayon::prelude::*;

use super::{Tile, large, small};
use crate::block::TAPS;
use crate::buffer::{LANES, Line};
use crate::vector::isa::{Isa, vectorised};
use crate::vector::square::read_square;
use crate::{Filter, View};

/// The packed words that hold the channels which the filter reads.
fn depth<I: Isa>(filter: &Filter) -> usize {
    filter.reads.next_multiple_of(LANES) / I::DEPTH
}

/// The tile that the filter is packed for.
pub(super) fn tile<I: Isa>(filter: &Filter) -> Tile {
    // Few channels often give equal outputs side by side. The large tile's rounding breaks such ties
    // at random, so pooling would pass the gradient to other pixels than the reference does.
    if filter.reads.min(filter.writes) <= LANES {
        return Tile::Small;
    }
    let [height, width] = filter.packed_for;
    Tile::for_maps::<I>(height, width)
}

/// One plane of the strip that starts at output group `first`, and the strip's width in groups.
pub(super) fn packed_strip<I: Isa>(
    filter: &Filter,
    tile: Tile,
    first: usize,
    point: usize,
) -> (&[Line], usize) {
    let width = I::STRIP.min(filter.writes.div_ceil(LANES) - first);
    let depth = depth::<I>(filter);
    let start = (first * tile.points() + point * width) * depth;
    (&filter.buffer[start..][..depth * width], width)
}

pub(super) fn pack<I: Isa>(isa: I, weights: &[f32], filter: &mut Filter) {
    let tile = tile::<I>(filter);
    let depth = depth::<I>(filter);
    let taps = filter.taps(weights);
    let lines_in_group = tile.points() * depth;
    let packed = filter
        .buffer
        .take(filter.writes.div_ceil(LANES) * lines_in_group);
    let strips = packed.par_chunks_mut(I::STRIP * lines_in_group).enumerate();
    strips.for_each(|(strip, out)| {
        let first = strip * I::STRIP;
        vectorised!(isa, {
            if tile.is_large::<I>() {
                pack_strip(
                    isa,
                    &taps,
                    first,
                    depth,
                    out,
                    #[inline(always)]
                    |g| large::spread_taps(g),
                );
            } else {
                pack_strip(
                    isa,
                    &taps,
                    first,
                    depth,
                    out,
                    #[inline(always)]
                    |g| small::spread_taps(g),
                );
            }
        });
    });
}

/// Packs the strip that starts at output group `first`. Each tap is reads × writes, and `spread` is
/// `G g` along one axis.
#[inline(always)]
fn pack_strip<I: Isa, const N: usize>(
    isa: I,
    taps: &[View<'_>; TAPS],
    first: usize,
    depth: usize,
    out: &mut [Line],
    spread: impl Fn([I::Lanes; 3]) -> [I::Lanes; N],
) {
    let width = out.len() / (N * N * depth);
    // `[tap][input]`
    let mut squares = [[Line::default(); LANES]; TAPS];
    // `[point across][word][group][factor][ky]`: sixteen inputs, spread along x. Spreading them
    // along y then writes runs of a few planes at a time, which the caches take best.
    let mut halves = vec![[Line::default(); 3]; N * LANES * width];
    for row in (0..taps[0].rows).step_by(LANES) {
        for group in 0..width {
            for (square, tap) in squares.iter_mut().zip(taps) {
                read_square(isa, tap, row, (first + group) * LANES, square);
            }
            for input in 0..LANES {
                let at = (input / I::DEPTH * width + group) * I::DEPTH + input % I::DEPTH;
                for (ky, taps) in squares.as_chunks::<3>().0.iter().enumerate() {
                    let [left, middle, right] = taps;
                    let points = spread([
                        isa.load(&left[input]),
                        isa.load(&middle[input]),
                        isa.load(&right[input]),
                    ]);
                    for across in 0..N {
                        halves[across * LANES * width + at][ky] = isa.line(points[across]);
                    }
                }
            }
        }
        for (across, halves) in halves.chunks(LANES * width).enumerate() {
            for (at, factors) in halves.chunks_exact(I::DEPTH).enumerate() {
                let [top, middle, bottom] = &factors[0];
                let low = spread([isa.load(top), isa.load(middle), isa.load(bottom)]);
                let [top, middle, bottom] = &factors[I::DEPTH - 1];
                let high = spread([isa.load(top), isa.load(middle), isa.load(bottom)]);
                for down in 0..N {
                    let word = (N * down + across) * depth + row / I::DEPTH;
                    out[word * width + at] = isa.line(isa.pack(low[down], high[down]));
                }
            }
        }
    }
}
