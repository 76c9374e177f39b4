//! Rows of descriptors.

use std::io::{self, Write};

use rayon::prelude::*;

use super::neighbours::squared_distance;

/// One descriptor for each image, row by row.
#[derive(Clone, Debug, PartialEq)]
pub struct Descriptors {
    pub(super) dim: usize,
    pub(super) values: Vec<f32>,
}

/// Descriptors, row by row, with the label of each.
#[derive(Clone, Copy)]
pub(crate) struct Labelled<'a> {
    pub descriptors: &'a [f32],
    pub dim: usize,
    pub labels: &'a [usize],
    /// Shots of one subject share a number. Without groups, each row is its own.
    pub groups: Option<&'a [usize]>,
}

impl Descriptors {
    pub(crate) fn new(dim: usize, values: Vec<f32>) -> Self {
        Self { dim, values }
    }

    /// The numbers in each descriptor.
    pub fn dim(&self) -> usize {
        self.dim
    }

    /// All numbers, row by row.
    pub fn values(&self) -> &[f32] {
        &self.values
    }

    /// The descriptor of each image.
    pub fn rows(&self) -> impl ExactSizeIterator<Item = &[f32]> {
        self.values.chunks_exact(self.dim)
    }

    /// Writes a float32 array of images × dim, in version 1.0 of NumPy's format.
    pub fn write_npy(&self, out: &mut dyn Write) -> io::Result<()> {
        // With the 10 bytes before it, this aligns the data to 64 bytes. Any two sizes fit.
        const HEADER_BYTES: u16 = 118;
        let shape = format!("({}, {})", self.rows().len(), self.dim);
        let fields = format!("{{'descr': '<f4', 'fortran_order': False, 'shape': {shape}, }}");
        let width = usize::from(HEADER_BYTES) - 1;
        out.write_all(b"\x93NUMPY\x01\x00")?;
        out.write_all(&HEADER_BYTES.to_le_bytes())?;
        writeln!(out, "{fields:width$}")?;
        out.write_all(bytemuck::cast_slice(&self.values))
    }

    pub(crate) fn row(&self, index: usize) -> &[f32] {
        &self.values[index * self.dim..][..self.dim]
    }

    pub(crate) fn row_mut(&mut self, index: usize) -> &mut [f32] {
        &mut self.values[index * self.dim..][..self.dim]
    }

    pub(crate) fn len(&self) -> usize {
        self.values.len() / self.dim
    }

    /// Adds rows of zeros, up to `rows` in all.
    pub(crate) fn pad(&mut self, rows: usize) {
        self.values.resize(rows * self.dim, 0.0);
    }

    pub(crate) fn extend(&mut self, values: &[f32]) {
        self.values.extend_from_slice(values);
    }

    /// A copy of these rows, in this order.
    pub(crate) fn pick(&self, rows: &[usize]) -> Self {
        let values = rows.iter().flat_map(|&row| self.row(row));
        Self::new(self.dim, values.copied().collect())
    }

    /// The mean of the rows of each label. Each label below `count` must have some.
    pub(crate) fn means(&self, labels: &[usize], count: usize) -> Self {
        let mut sums = vec![0.0; count * self.dim];
        let mut sizes = vec![0.0; count];
        for (row, &label) in self.rows().zip(labels) {
            sizes[label] += 1.0;
            for (sum, &value) in sums[label * self.dim..].iter_mut().zip(row) {
                *sum += f64::from(value);
            }
        }
        let mean = |(at, sum): (usize, &f64)| (sum / sizes[at / self.dim]) as f32;
        Self::new(self.dim, sums.iter().enumerate().map(mean).collect())
    }

    /// Each row of the first part followed by the same row of the others.
    pub(crate) fn side_by_side(parts: &[&Self]) -> Self {
        let dim = parts.iter().map(|part| part.dim).sum();
        let row = |row| parts.iter().flat_map(move |part| part.row(row));
        let values = (0..parts[0].rows().len()).flat_map(row);
        Self::new(dim, values.copied().collect())
    }

    pub(crate) fn scaled(&self, factor: f32) -> Self {
        let values = self.values.iter().map(|value| value * factor);
        Self::new(self.dim, values.collect())
    }

    /// From `other` to each of these rows.
    pub(crate) fn half_squared_distances(&self, other: &[f32]) -> impl Iterator<Item = f32> {
        self.rows()
            .map(move |row| 0.5 * squared_distance(other, row))
    }

    /// The result of `work` on each row, in parallel.
    pub(crate) fn map_rows<T: Send>(&self, work: impl Fn(&[f32]) -> T + Send + Sync) -> Vec<T> {
        self.values
            .par_chunks(self.dim)
            .with_min_len(16)
            .map(work)
            .collect()
    }

    /// These rows as the statistics take them.
    pub(crate) fn labelled<'a>(&'a self, labels: &'a [usize]) -> Labelled<'a> {
        Labelled {
            descriptors: &self.values,
            dim: self.dim,
            labels,
            groups: None,
        }
    }
}

impl<'a> Labelled<'a> {
    pub(crate) fn in_groups(self, groups: Option<&'a [usize]>) -> Self {
        Self { groups, ..self }
    }

    pub(crate) fn row(&self, row: usize) -> &'a [f32] {
        &self.descriptors[row * self.dim..][..self.dim]
    }

    pub(crate) fn group(&self, row: usize) -> usize {
        self.groups.map_or(row, |groups| groups[row])
    }
}
