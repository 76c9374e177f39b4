//! What the losses on L2-normalised descriptors share: cosines forward, and the chain rule back.

use siamlda_linalg::Matrix;

use super::LossValue;
use crate::stats::lda::{add_scaled, divide, squared_length};

/// A shorter descriptor is divided by this, not by its length, which may be zero.
const SMALLEST_LENGTH: f64 = 1e-12;
/// Added to a squared distance, since the square root has no derivative at zero.
const SMALLEST_SQUARED_DISTANCE: f64 = 1e-9;

/// Evaluates a loss that depends only on the cosine similarities of the descriptors.
///
/// `loss` gets the cosines and a matrix of zeros, both rows × rows. It adds its derivative by each
/// cosine to the second, and returns its value.
pub(super) fn on_cosines(
    descriptors: Matrix,
    loss: impl FnOnce(&Matrix, &mut Matrix) -> f64,
) -> LossValue {
    let rows = descriptors.rows();
    let mut units = descriptors;
    let mut lengths = Vec::with_capacity(rows);
    for row in 0..rows {
        let length = squared_length(units.row(row)).sqrt().max(SMALLEST_LENGTH);
        divide(units.row_mut(row), length);
        lengths.push(length);
    }

    let cosines = units.mul_transpose(&units);
    let mut cosine_gradient = Matrix::zeros(rows, rows);
    let value = loss(&cosines, &mut cosine_gradient);

    // A unit vector is in one row and one column of the cosines.
    let mut gradient = cosine_gradient.mul(&units);
    gradient.add_scaled(1.0, &cosine_gradient.transpose_mul(&units));
    // Normalising undoes any move along the descriptor, so only the tangential part remains.
    for (row, &length) in lengths.iter().enumerate() {
        let radial = dot(gradient.row(row), units.row(row));
        add_scaled(gradient.row_mut(row), -radial, units.row(row));
        divide(gradient.row_mut(row), length);
    }
    LossValue::new(value, gradient)
}

/// The Euclidean distance between two unit vectors, kept from zero. Its derivative by their cosine
/// is `−1 / distance`.
pub(super) fn distance(cosine: f64) -> f64 {
    (2.0 - 2.0 * cosine + SMALLEST_SQUARED_DISTANCE).sqrt()
}

fn dot(left: &[f64], right: &[f64]) -> f64 {
    left.iter().zip(right).map(|(a, b)| a * b).sum()
}
