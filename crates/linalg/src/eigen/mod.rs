//! The symmetric eigenproblem, by Householder's reduction and the implicit QR algorithm.
//!
//! Reflections make the matrix tridiagonal, and rotations then make it diagonal. The same
//! reflections and rotations turn the rows of the identity into the eigenvectors.

mod basis;
mod qr;
mod tridiagonal;

use crate::Matrix;
use basis::Basis;

/// A length this small changes nothing in a matrix whose largest entry is about 1, and its square
/// is still far from underflow.
const NEGLIGIBLE: f64 = f64::EPSILON * f64::EPSILON;

/// The eigenvalues, largest first, and the eigenvectors as rows.
pub(crate) fn decompose(matrix: &Matrix) -> Option<(Vec<f64>, Matrix)> {
    let size = matrix.rows();
    let scale = scale_of(matrix);
    let (tridiagonal, reflections) = tridiagonal::reduce(matrix.clone().scaled(scale.recip()));
    let mut basis = Basis::from_reflections(reflections);
    let diagonal = qr::diagonalise(tridiagonal, &mut basis)?;

    let mut order: Vec<usize> = (0..size).collect();
    order.sort_by(|&a, &b| diagonal[b].total_cmp(&diagonal[a]));
    let values = order.iter().map(|&i| diagonal[i] * scale).collect();
    let mut vectors = basis.into_rows(&order);
    for i in 0..size {
        make_largest_entry_positive(vectors.row_mut(i));
    }
    Some((values, vectors))
}

/// A power of two near the largest entry of the lower triangle. Dividing by it is exact, and keeps
/// squares from overflowing.
fn scale_of(matrix: &Matrix) -> f64 {
    const EXPONENT_BITS: u64 = f64::INFINITY.to_bits();
    let lower_triangle = (0..matrix.rows()).flat_map(|i| &matrix.row(i)[..=i]);
    let largest = lower_triangle.fold(f64::MIN_POSITIVE, |largest, x| largest.max(x.abs()));
    f64::from_bits(largest.to_bits() & EXPONENT_BITS)
}

fn make_largest_entry_positive(vector: &mut [f64]) {
    let largest = vector.iter().max_by(|a, b| a.abs().total_cmp(&b.abs()));
    if largest.is_some_and(|&entry| entry < 0.0) {
        for entry in vector {
            *entry = -*entry;
        }
    }
}
