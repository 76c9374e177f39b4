//! Rows of descriptors.

use std::io::{self, Write};
use std::path::Path;

use rayon::prelude::*;

use super::Both;
use crate::Result;
use crate::base::files;
use crate::stats::eval::Labelled;
use crate::stats::neighbours::squared_distance;

/// One descriptor for each image, row by row.
#[derive(Clone, Debug, PartialEq)]
pub struct Descriptors {
    dim: usize,
    values: Vec<f32>,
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

    /// Writes a float32 NumPy array of images × dim.
    pub fn save_npy(&self, path: impl AsRef<Path>) -> Result<()> {
        files::write_with(path.as_ref(), |out| self.write_npy(out))
    }

    /// Writes what [`Descriptors::save_npy`] does to a stream, in version 1.0 of NumPy's format.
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

    pub(crate) fn extend(&mut self, values: &[f32]) {
        self.values.extend_from_slice(values);
    }

    /// A copy of these rows, in this order.
    pub(crate) fn pick(&self, rows: &[usize]) -> Self {
        let values = rows.iter().flat_map(|&row| self.row(row));
        Self::new(self.dim, values.copied().collect())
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
    pub(super) fn map_rows<T: Send>(&self, work: impl Fn(&[f32]) -> T + Send + Sync) -> Vec<T> {
        self.values
            .par_chunks(self.dim)
            .with_min_len(16)
            .map(work)
            .collect()
    }

    /// These rows as the statistics take them.
    pub(super) fn labelled<'a>(&'a self, labels: &'a [usize]) -> Labelled<'a> {
        Labelled {
            descriptors: &self.values,
            dim: self.dim,
            labels,
        }
    }
}

impl Both<Descriptors> {
    pub(crate) fn pick(&self, rows: &[usize]) -> Self {
        Self::from_fn(|space| self.get(space).pick(rows))
    }

    pub(crate) fn append(&mut self, other: &Self) {
        self.discriminant.extend(other.discriminant.values());
        self.features.extend(other.features.values());
    }
}
