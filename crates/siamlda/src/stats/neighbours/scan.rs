//! The vector loop: distances from a tile of queries to a block of rows, kept in registers.
//!
//! It sums squared differences. The matrix product `|q|² − 2q·x + |x|²` would save the subtraction, but it loses
//! the small distances between descriptors far from the origin, and those decide the ranking.

use std::ops::Range;

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch};

use super::shortlist::Shortlist;

pub(super) const BLOCK_ROWS: usize = 64;
/// Vectors of rows in a tile: enough independent sums to hide the latency of a multiply-add, even for one query.
const TILE_VECTORS: usize = 4;
/// Sums only grow, so a tile is dropped once all of its sums are too large. Discriminant axes come in order of
/// spread, so that often happens early.
const AXES_PER_CHECK: usize = 16;

/// One coordinate of a block's rows, aligned so that no load straddles two cache lines.
#[derive(Clone, Copy)]
#[repr(align(64))]
pub(super) struct Column(pub [f32; BLOCK_ROWS]);

/// Offers each query's list the rows in `columns`. They are numbered from `rows.start`, and are padding from
/// `rows.end` on.
pub(super) fn scan(
    level: Level,
    columns: &[Column],
    rows: Range<usize>,
    queries: &[f32],
    lists: &mut [Shortlist],
) {
    dispatch!(level, simd => scan_with(simd, columns, rows, queries, lists));
}

// Everything below is inlined into the dispatched function, which alone has the CPU's features enabled.
#[inline(always)]
fn scan_with<S: Simd>(
    simd: S,
    columns: &[Column],
    rows: Range<usize>,
    queries: &[f32],
    lists: &mut [Shortlist],
) {
    // AVX-512 and NEON have 32 vector registers, and the others 16. Half of them hold sums.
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
    let (tile_lists, single_lists) = lists.as_chunks_mut::<QUERIES>();
    let (tiled, singles) = queries.split_at(tile_lists.len() * QUERIES * dim);
    let tiles: Vec<[f32; QUERIES]> = tiled
        .chunks_exact(QUERIES * dim)
        .flat_map(|tile| {
            (0..dim).map(move |axis| std::array::from_fn(|query| tile[query * dim + axis]))
        })
        .collect();
    for (block, first) in columns
        .chunks_exact(dim)
        .zip(rows.clone().step_by(BLOCK_ROWS))
    {
        for (tile, lists) in tiles.chunks_exact(dim).zip(tile_lists.iter_mut()) {
            scan_block(simd, block, first..rows.end, tile, lists);
        }
        for (query, list) in singles.chunks_exact(dim).zip(single_lists.iter_mut()) {
            scan_block(
                simd,
                block,
                first..rows.end,
                query.as_chunks::<1>().0,
                std::array::from_mut(list),
            );
        }
    }
}

/// `tile` holds the queries' coordinates axis by axis.
#[inline(always)]
fn scan_block<S: Simd, const QUERIES: usize>(
    simd: S,
    block: &[Column],
    rows: Range<usize>,
    tile: &[[f32; QUERIES]],
    lists: &mut [Shortlist; QUERIES],
) {
    let lanes = S::f32s::LEN;
    let width = TILE_VECTORS * lanes;
    'parts: for part in 0..BLOCK_ROWS / width {
        let mut sums = [[S::f32s::splat(simd, 0.0); TILE_VECTORS]; QUERIES];
        for (block, tile) in block
            .chunks(AXES_PER_CHECK)
            .zip(tile.chunks(AXES_PER_CHECK))
        {
            for (column, coordinates) in block.iter().zip(tile) {
                for vector in 0..TILE_VECTORS {
                    let values = S::f32s::from_slice(
                        simd,
                        &column.0[part * width + vector * lanes..][..lanes],
                    );
                    for (sums, &coordinate) in sums.iter_mut().zip(coordinates) {
                        let difference = values - S::f32s::splat(simd, coordinate);
                        sums[vector] = difference.mul_add(difference, sums[vector]);
                    }
                }
            }
            let mut all_too_far = true;
            for ([a, b, c, d], list) in sums.iter().zip(lists.iter()) {
                let bound = S::f32s::splat(simd, list.bound());
                all_too_far &=
                    (a.simd_ge(bound) & b.simd_ge(bound) & c.simd_ge(bound) & d.simd_ge(bound))
                        .all_true();
            }
            if all_too_far {
                continue 'parts;
            }
        }
        let first = rows.start + part * width;
        for (sums, list) in sums.into_iter().zip(lists.iter_mut()) {
            let bound = S::f32s::splat(simd, list.bound());
            let (mut distances, mut near) = ([0.0; BLOCK_ROWS], 0);
            for (vector, sum) in sums.into_iter().enumerate() {
                sum.store_slice(&mut distances[vector * lanes..][..lanes]);
                near |= (!sum.simd_ge(bound)).to_bitmask() << (vector * lanes);
            }
            let real_rows = rows.end.saturating_sub(first).min(width) as u32;
            list.offer(first, &distances, near & !u64::MAX.unbounded_shl(real_rows));
        }
    }
}
