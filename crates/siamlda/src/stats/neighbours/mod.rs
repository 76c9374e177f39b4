//! Exact nearest neighbours by a vectorised scan.

mod scan;
mod shortlist;
#[cfg(test)]
mod tests;

use fearless_simd::Level;
use rayon::prelude::*;

use scan::{BLOCK_ROWS, Column};
use shortlist::Shortlist;

/// This many queries share one pass over the gallery, and still fit in the second-level cache.
const QUERY_GROUP: usize = 256;
/// A smaller part of the gallery is not worth handing to another thread.
const SHARD_BLOCKS: usize = 64;

/// A row that a search found.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Neighbour {
    /// Its place among the rows, in the order in which they were added.
    pub index: usize,
    /// Its Euclidean distance from the query.
    pub distance: f32,
}

/// The `k` nearest rows of `gallery` for each query. To search more than once, keep a [`Gallery`].
pub(crate) fn nearest(
    gallery: &[f32],
    queries: &[f32],
    dim: usize,
    k: usize,
) -> Vec<Vec<Neighbour>> {
    Gallery::new(gallery, dim).nearest(queries, k)
}

/// Up to 2³² descriptors, in blocks that are transposed so that one vector holds one coordinate of many rows.
/// A distance then needs no sum across lanes, and no dimension is too small or too odd to fill a vector.
#[derive(Clone)]
pub(crate) struct Gallery {
    /// `dim` columns for each block. The last block is padded with zeros.
    columns: Vec<Column>,
    dim: usize,
    len: usize,
}

impl Gallery {
    /// `descriptors` is row-major and may be empty. `dim` is at least 1.
    pub(crate) fn new(descriptors: &[f32], dim: usize) -> Self {
        let mut gallery = Self {
            columns: Vec::new(),
            dim,
            len: 0,
        };
        gallery.append(descriptors);
        gallery
    }

    /// Adds rows after the present ones.
    pub(crate) fn append(&mut self, descriptors: &[f32]) {
        let (dim, start) = (self.dim, self.len);
        self.len += descriptors.len() / dim;
        self.columns.resize(
            self.len.div_ceil(BLOCK_ROWS) * dim,
            Column([0.0; BLOCK_ROWS]),
        );
        let blocks = self
            .columns
            .par_chunks_mut(dim)
            .enumerate()
            .skip(start / BLOCK_ROWS);
        blocks
            .with_min_len(SHARD_BLOCKS)
            .for_each(|(block, columns)| {
                for row in start.max(block * BLOCK_ROWS)..self.len.min((block + 1) * BLOCK_ROWS) {
                    for (column, &value) in
                        columns.iter_mut().zip(&descriptors[(row - start) * dim..])
                    {
                        column.0[row % BLOCK_ROWS] = value;
                    }
                }
            });
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub(crate) fn dim(&self) -> usize {
        self.dim
    }

    /// All rows, one after another.
    pub(crate) fn descriptors(&self) -> Vec<f32> {
        let row = |row: usize| {
            self.columns[row / BLOCK_ROWS * self.dim..][..self.dim]
                .iter()
                .map(move |column| column.0[row % BLOCK_ROWS])
        };
        (0..self.len).flat_map(row).collect()
    }

    /// The `k` nearest rows for each query, nearest first, or all rows if there are fewer.
    ///
    /// Equal distances are ordered by index. A distance that is not a number counts as infinite.
    pub(crate) fn nearest(&self, queries: &[f32], k: usize) -> Vec<Vec<Neighbour>> {
        self.nearest_with(Level::new(), queries, k)
    }

    fn nearest_with(&self, level: Level, queries: &[f32], k: usize) -> Vec<Vec<Neighbour>> {
        let (count, k) = (queries.len() / self.dim, k.min(self.len));
        if count == 0 || k == 0 {
            return vec![Vec::new(); count];
        }
        // Split the gallery only as far as the queries alone cannot keep every thread busy.
        let shards = (4 * rayon::current_num_threads()).div_ceil(count.div_ceil(QUERY_GROUP));
        let shard_blocks = self
            .len
            .div_ceil(BLOCK_ROWS * shards)
            .max(SHARD_BLOCKS)
            .max(k);
        let search_group = |queries: &[f32]| {
            let search_shard = |(shard, columns): (usize, &[Column])| {
                let mut lists = vec![Shortlist::new(k); queries.len() / self.dim];
                scan::scan(
                    level,
                    columns,
                    shard * shard_blocks * BLOCK_ROWS..self.len,
                    queries,
                    &mut lists,
                );
                lists
            };
            let shards = self
                .columns
                .par_chunks(shard_blocks * self.dim)
                .enumerate()
                .map(search_shard);
            let merged =
                shards.reduce_with(|a, b| a.into_iter().zip(b).map(|(a, b)| a.merge(b)).collect());
            merged.into_iter().flatten().map(Shortlist::into_neighbours)
        };
        queries
            .par_chunks(QUERY_GROUP * self.dim)
            .flat_map_iter(search_group)
            .collect()
    }
}
