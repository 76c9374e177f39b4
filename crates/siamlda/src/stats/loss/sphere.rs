//! What the losses on unit-length descriptors share: cosines forward, and the chain rule back.

use siamlda_linalg::Matrix;

use super::LossValue;
use crate::stats::lda::{add_scaled, squared_length};

/// `loss` gets the cosine of each two rows, adds its derivative by each to the second matrix, and returns its value.
pub(super) fn on_cosines(
    mut descriptors: Matrix,
    loss: impl FnOnce(&Matrix, &mut Matrix) -> f64,
) -> LossValue {
    let rows = descriptors.rows();
    let lengths: Vec<f64> = (0..rows)
        .map(|row| squared_length(descriptors.row(row)).sqrt().max(1e-12))
        .collect();
    for (row, length) in lengths.iter().enumerate() {
        descriptors
            .row_mut(row)
            .iter_mut()
            .for_each(|value| *value /= length);
    }
    let mut slopes = Matrix::zeros(rows, rows);
    let value = loss(&descriptors.mul_transpose(&descriptors), &mut slopes);
    let mut gradient = slopes.mul(&descriptors);
    gradient.add_scaled(1.0, &slopes.transpose_mul(&descriptors));
    for (row, length) in lengths.iter().enumerate() {
        let outward: f64 = gradient
            .row(row)
            .iter()
            .zip(descriptors.row(row))
            .map(|(slope, unit)| slope * unit)
            .sum();
        add_scaled(gradient.row_mut(row), -outward, descriptors.row(row));
        gradient
            .row_mut(row)
            .iter_mut()
            .for_each(|slope| *slope /= length);
    }
    LossValue::new(value, gradient)
}

/// The distance between two unit vectors, kept from zero. Its derivative by their cosine is `−1 / distance`.
pub(super) fn distance(cosine: f64) -> f64 {
    (2.0 - 2.0 * cosine + 1e-9).sqrt()
}
