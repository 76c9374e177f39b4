//! The space in which clusters are sought.

use rayon::prelude::*;
use siamlda_linalg::Matrix;

use crate::base::rng::Rng;
use crate::stats::Descriptors;

/// From 32 to 128 axes gave much the same clusters.
const AXES: usize = 64;
/// The axes are those of a sample, since the time to find them grows with the cube of its size.
const ROWS_FOR_AXES: usize = 768;
/// The rows have a length of 1, so less than this is rounding.
const NEGLIGIBLE_EIGENVALUE: f64 = 1e-9;
/// The rows of one matrix product.
const ROWS_IN_TASK: usize = 256;

impl Descriptors {
    /// The direction of each descriptor from their mean, within the leading principal axes. Images
    /// of one class differ much in how far out they lie, and less in their direction.
    pub(super) fn directions(descriptors: &[f32], dim: usize) -> Self {
        let mut directions = Self {
            dim,
            values: descriptors.to_vec(),
        };
        let centre = directions.means(&vec![0; directions.len()], 1);
        for row in directions.values.chunks_mut(dim) {
            for (value, mean) in row.iter_mut().zip(&centre.values) {
                *value -= mean;
            }
            scale_to_unit_length(row);
        }
        if dim <= AXES {
            return directions;
        }
        let sample = Rng::new(0, "clusters").sample(directions.len(), ROWS_FOR_AXES);
        directions.projected(&directions.pick(&sample).principal_axes())
    }

    /// [`AXES`] × dim. They come from the Gram matrix, since the rows are few and wide. Axes that
    /// the rows do not span are zero.
    fn principal_axes(&self) -> Matrix {
        let rows = Matrix::from_f32(self.len(), self.dim, &self.values);
        let gram = rows.mul_transpose(&rows);
        let (eigenvalues, mixtures) = gram.symmetric_eigen().expect("the rows are finite");
        let mixtures = Matrix::from_fn(AXES, self.len(), |axis, row| match eigenvalues.get(axis) {
            Some(&value) if value > NEGLIGIBLE_EIGENVALUE => mixtures[(axis, row)] / value.sqrt(),
            _ => 0.0,
        });
        mixtures.mul(&rows)
    }

    fn projected(&self, axes: &Matrix) -> Self {
        let project = |rows: &[f32]| {
            let rows = Matrix::from_f32(rows.len() / self.dim, self.dim, rows);
            rows.mul_transpose(axes).to_f32()
        };
        let tasks = self.values.par_chunks(ROWS_IN_TASK * self.dim);
        let mut values: Vec<f32> = tasks.flat_map_iter(project).collect();
        let dim = axes.rows();
        values.chunks_mut(dim).for_each(scale_to_unit_length);
        Self { dim, values }
    }
}

/// A row of zeros stays as it is.
pub(crate) fn scale_to_unit_length(row: &mut [f32]) {
    let squared_length: f64 = row.iter().map(|&value| f64::from(value).powi(2)).sum();
    let length = squared_length.sqrt();
    if length > 0.0 {
        for value in row {
            *value = (f64::from(*value) / length) as f32;
        }
    }
}
