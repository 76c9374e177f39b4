//! The SIMD loop: squared distances from a tile of queries to a block of rows, kept in registers.
//!
//! It sums squared differences. The matrix product `|q|² − 2q·x + |x|²` would save the subtraction,
//! but it loses the small distances between descriptors far from the origin, and those decide the
//! ranking.

use std::ops::Range;

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch};

use super::shortlist::Shortlist;

/// `TILE_VECTORS` of AVX-512's vectors of 16 lanes, and one row for each bit of a `u64` mask.
pub(super) const BLOCK_ROWS: usize = 64;
/// Vectors of rows in a tile: enough independent sums to hide the latency of a multiply-add, even
/// for one query.
const TILE_VECTORS: usize = 4;
/// Sums only grow, so after this many axes a tile is abandoned if all of its sums are too large.
/// Discriminant axes come in order of spread, so that often happens early.
const AXES_PER_CHECK: usize = 16;

/// One coordinate of a block's rows, aligned so that no load straddles two cache lines.
#[derive(Clone, Copy)]
#[repr(align(64))]
pub(super) struct Column(pub [f32; BLOCK_ROWS]);

/// Offers each query's list the rows in `columns`. They are numbered from `rows.start`, and are
/// padding from `rows.end` on. `queries` is row-major, with one row for each of `lists`.
pub(super) fn scan(
    level: Level,
    columns: &[Column],
    rows: Range<usize>,
    queries: &[f32],
    lists: &mut [Shortlist],
) {
    dispatch!(level, simd => scan_with(simd, columns, rows, queries, lists));
}

// Everything below is inlined into the dispatched function, which alone has the CPU's features
// enabled.
#[inline(always)]
fn scan_with<S: Simd>(
    simd: S,
    columns: &[Column],
    rows: Range<usize>,
    queries: &[f32],
    lists: &mut [Shortlist],
) {
    // AVX-512 and NEON have 32 vector registers, and the others 16. Half of them hold sums:
    // `TILE_VECTORS` for each query of a tile.
    if S::f32s::LEN == 16 || cfg!(target_arch = "aarch64") {
        scan_tiles::<S, 4>(simd, columns, rows, queries, lists);
    } else {
        scan_tiles::<S, 2>(simd, columns, rows, queries, lists);
    }
}

#[inline(always)]
fn scan_tiles<S: Simd, const QUERIES: usize>(
    simd: S,
    columns: &[Column],
    rows: Range<usize>,
    queries: &[f32],
    lists: &mut [Shortlist],
) {
    let dim = queries.len() / lists.len();
    // Queries go in tiles of `QUERIES`, and those that are left over go singly.
    let (tile_lists, single_lists) = lists.as_chunks_mut::<QUERIES>();
    let (tiled_queries, single_queries) = queries.split_at(tile_lists.len() * QUERIES * dim);
    // Transposed to tiles × dim × QUERIES.
    let mut tiles: Vec<[f32; QUERIES]> = Vec::with_capacity(tile_lists.len() * dim);
    for tile in tiled_queries.chunks_exact(QUERIES * dim) {
        for axis in 0..dim {
            tiles.push(std::array::from_fn(|query| tile[query * dim + axis]));
        }
    }

    let block_starts = rows.clone().step_by(BLOCK_ROWS);
    for (block, first) in columns.chunks_exact(dim).zip(block_starts) {
        for (tile, lists) in tiles.chunks_exact(dim).zip(tile_lists.iter_mut()) {
            scan_block(simd, block, first..rows.end, tile, lists);
        }
        for (query, list) in single_queries.chunks_exact(dim).zip(&mut *single_lists) {
            let (tile, _) = query.as_chunks::<1>();
            let lists = std::array::from_mut(list);
            scan_block(simd, block, first..rows.end, tile, lists);
        }
    }
}

/// `block` is dim × `BLOCK_ROWS`, and `tile` is dim × `QUERIES`.
#[inline(always)]
fn scan_block<S: Simd, const QUERIES: usize>(
    simd: S,
    block: &[Column],
    rows: Range<usize>,
    tile: &[[f32; QUERIES]],
    lists: &mut [Shortlist; QUERIES],
) {
    let lanes = S::f32s::LEN;
    // Vectors narrower than AVX-512's take a block in several parts.
    let part_rows = TILE_VECTORS * lanes;
    'parts: for part in 0..BLOCK_ROWS / part_rows {
        let part_start = part * part_rows;
        let mut sums = [[S::f32s::splat(simd, 0.0); TILE_VECTORS]; QUERIES];
        let tile_stages = tile.chunks(AXES_PER_CHECK);
        for (columns, query_axes) in block.chunks(AXES_PER_CHECK).zip(tile_stages) {
            for (column, coordinates) in columns.iter().zip(query_axes) {
                for vector in 0..TILE_VECTORS {
                    let start = part_start + vector * lanes;
                    let values = S::f32s::from_slice(simd, &column.0[start..][..lanes]);
                    for (sums, &coordinate) in sums.iter_mut().zip(coordinates) {
                        let difference = values - S::f32s::splat(simd, coordinate);
                        sums[vector] = difference.mul_add(difference, sums[vector]);
                    }
                }
            }
            let mut all_too_far = true;
            for ([a, b, c, d], list) in sums.iter().zip(lists.iter()) {
                let bound = S::f32s::splat(simd, list.bound());
                let too_far =
                    a.simd_ge(bound) & b.simd_ge(bound) & c.simd_ge(bound) & d.simd_ge(bound);
                all_too_far &= too_far.all_true();
            }
            if all_too_far {
                continue 'parts;
            }
        }

        // In the masks, bit i stands for row `first + i`.
        let first = rows.start + part_start;
        let real_rows = rows.end.saturating_sub(first).min(part_rows) as u32;
        let not_padding = !u64::MAX.unbounded_shl(real_rows);
        for (sums, list) in sums.into_iter().zip(lists.iter_mut()) {
            let bound = S::f32s::splat(simd, list.bound());
            let mut squared_distances = [0.0; BLOCK_ROWS];
            let mut near = 0;
            for (vector, sum) in sums.into_iter().enumerate() {
                sum.store_slice(&mut squared_distances[vector * lanes..][..lanes]);
                // Not `<`, which is false while the bound is NaN.
                near |= (!sum.simd_ge(bound)).to_bitmask() << (vector * lanes);
            }
            list.offer(first, &squared_distances, near & not_padding);
        }
    }
}
