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
/// With several tasks for each thread, one that finishes early can take over from the others.
const TASKS_PER_THREAD: usize = 4;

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

/// Summed in independent lanes, which the compiler can vectorise.
pub(crate) fn squared_distance(a: &[f32], b: &[f32]) -> f32 {
    /// One AVX2 register of f32.
    const LANES: usize = 8;
    let (a, a_rest) = a.as_chunks::<LANES>();
    let (b, b_rest) = b.as_chunks::<LANES>();
    let mut sums = [0.0; LANES];
    for (a, b) in a.iter().zip(b) {
        sums = std::array::from_fn(|lane| sums[lane] + (a[lane] - b[lane]) * (a[lane] - b[lane]));
    }
    let rest = a_rest.iter().zip(b_rest).map(|(a, b)| (a - b) * (a - b));
    sums.iter().sum::<f32>() + rest.sum::<f32>()
}

/// Up to 2³² descriptors, in blocks that are transposed so that a SIMD vector holds one coordinate
/// of many rows. A distance then needs no sum across lanes, and no dimension is too small or too
/// odd to fill a vector.
#[derive(Clone)]
pub(crate) struct Gallery {
    /// Blocks × `dim` columns, each of `BLOCK_ROWS` values. The last block is padded with zeros.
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
        let dim = self.dim;
        let old_len = self.len;
        let new_len = old_len + descriptors.len() / dim;
        self.len = new_len;
        let blocks = new_len.div_ceil(BLOCK_ROWS);
        self.columns.resize(blocks * dim, Column([0.0; BLOCK_ROWS]));

        let fill_block = |(block, columns): (usize, &mut [Column])| {
            let first = old_len.max(block * BLOCK_ROWS);
            let end = new_len.min((block + 1) * BLOCK_ROWS);
            for row in first..end {
                let descriptor = &descriptors[(row - old_len) * dim..][..dim];
                for (column, &value) in columns.iter_mut().zip(descriptor) {
                    column.0[row % BLOCK_ROWS] = value;
                }
            }
        };
        let full_blocks = old_len / BLOCK_ROWS;
        self.columns
            .par_chunks_mut(dim)
            .enumerate()
            .skip(full_blocks)
            .with_min_len(SHARD_BLOCKS)
            .for_each(fill_block);
    }

    /// Replaces a row, or adds the one after the last.
    pub(crate) fn set(&mut self, row: usize, descriptor: &[f32]) {
        if row == self.len {
            return self.append(descriptor);
        }
        let columns = &mut self.columns[row / BLOCK_ROWS * self.dim..];
        for (column, &value) in columns.iter_mut().zip(descriptor) {
            column.0[row % BLOCK_ROWS] = value;
        }
    }

    pub(crate) fn dim(&self) -> usize {
        self.dim
    }

    /// All rows, one after another.
    pub(crate) fn descriptors(&self) -> Vec<f32> {
        let mut values = Vec::with_capacity(self.len * self.dim);
        for row in 0..self.len {
            let block = &self.columns[row / BLOCK_ROWS * self.dim..][..self.dim];
            values.extend(block.iter().map(|column| column.0[row % BLOCK_ROWS]));
        }
        values
    }

    /// The `k` nearest rows for each query, nearest first, or all rows if there are fewer.
    ///
    /// Equal distances are ordered by index. A distance that is not a number counts as infinite.
    pub(crate) fn nearest(&self, queries: &[f32], k: usize) -> Vec<Vec<Neighbour>> {
        self.nearest_with(Level::new(), queries, k)
    }

    /// What `answer` makes of each query's place and its `k` nearest rows. While that is `None`, it
    /// gets more rows. All the rows together must give an answer.
    pub(crate) fn nearest_until<T>(
        &self,
        queries: &[f32],
        mut k: usize,
        answer: impl Fn(usize, &[Neighbour]) -> Option<T>,
    ) -> Vec<T> {
        let queries: Vec<&[f32]> = queries.chunks(self.dim).collect();
        let mut answers: Vec<Option<T>> = queries.iter().map(|_| None).collect();
        let mut open: Vec<usize> = (0..queries.len()).collect();
        while !open.is_empty() {
            let values: Vec<f32> = open
                .iter()
                .flat_map(|&query| queries[query])
                .copied()
                .collect();
            for (&query, neighbours) in open.iter().zip(self.nearest(&values, k)) {
                answers[query] = answer(query, &neighbours);
            }
            open.retain(|&query| answers[query].is_none() && k < self.len);
            k = 4 * k + 1;
        }
        answers.into_iter().flatten().collect()
    }

    fn nearest_with(&self, level: Level, queries: &[f32], k: usize) -> Vec<Vec<Neighbour>> {
        let query_count = queries.len() / self.dim;
        let k = k.min(self.len);
        if query_count == 0 || k == 0 {
            return vec![Vec::new(); query_count];
        }
        // A task is one group of queries against one shard of the gallery. Split the gallery only
        // as far as the groups alone cannot keep every thread busy.
        let groups = query_count.div_ceil(QUERY_GROUP);
        let shards = (TASKS_PER_THREAD * rayon::current_num_threads()).div_ceil(groups);
        // A shard must also have many more rows than the `k` that it keeps.
        let fewest_blocks = SHARD_BLOCKS.max(k);
        let shard_blocks = self.len.div_ceil(BLOCK_ROWS * shards).max(fewest_blocks);
        queries
            .par_chunks(QUERY_GROUP * self.dim)
            .flat_map_iter(|group| {
                let lists = self.search_group(level, group, k, shard_blocks);
                lists.into_iter().map(Shortlist::into_neighbours)
            })
            .collect()
    }

    /// A list for each query, merged from shards of `shard_blocks` blocks.
    fn search_group(
        &self,
        level: Level,
        queries: &[f32],
        k: usize,
        shard_blocks: usize,
    ) -> Vec<Shortlist> {
        let search_shard = |(shard, columns): (usize, &[Column])| {
            let first_row = shard * shard_blocks * BLOCK_ROWS;
            let mut lists = vec![Shortlist::new(k); queries.len() / self.dim];
            scan::scan(level, columns, first_row..self.len, queries, &mut lists);
            lists
        };
        let merge = |left: Vec<Shortlist>, right: Vec<Shortlist>| {
            let pairs = left.into_iter().zip(right);
            pairs.map(|(left, right)| left.merge(right)).collect()
        };
        self.columns
            .par_chunks(shard_blocks * self.dim)
            .enumerate()
            .map(search_shard)
            .reduce_with(merge)
            .unwrap_or_default()
    }
}
