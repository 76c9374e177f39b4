//! Dense f64 matrices over faer.
//!
//! faer is generic and slow to instantiate. Behind this crate it compiles once, not with every edit of the library.
//! Everything runs on the calling thread, so results do not depend on the number of threads.

use std::ops::{Index, IndexMut};

use faer::{Accum, MatMut, MatRef, Par, Side};

/// A row-major matrix.
#[derive(Clone, Debug, PartialEq)]
pub struct Matrix {
    rows: usize,
    cols: usize,
    values: Vec<f64>,
}

impl Matrix {
    pub fn new(rows: usize, cols: usize, values: Vec<f64>) -> Self {
        assert_eq!(values.len(), rows * cols, "a {rows}×{cols} matrix");
        Self { rows, cols, values }
    }

    pub fn zeros(rows: usize, cols: usize) -> Self {
        Self::new(rows, cols, vec![0.0; rows * cols])
    }

    pub fn identity(size: usize) -> Self {
        Self::from_fn(size, size, |i, j| f64::from(i == j))
    }

    pub fn from_fn(rows: usize, cols: usize, mut entry: impl FnMut(usize, usize) -> f64) -> Self {
        Self::new(
            rows,
            cols,
            (0..rows * cols)
                .map(|at| entry(at / cols, at % cols))
                .collect(),
        )
    }

    pub fn from_f32(rows: usize, cols: usize, values: &[f32]) -> Self {
        Self::new(
            rows,
            cols,
            values.iter().map(|&value| f64::from(value)).collect(),
        )
    }

    pub fn to_f32(&self) -> Vec<f32> {
        self.values.iter().map(|&value| value as f32).collect()
    }

    pub fn rows(&self) -> usize {
        self.rows
    }

    pub fn cols(&self) -> usize {
        self.cols
    }

    pub fn values(&self) -> &[f64] {
        &self.values
    }

    pub fn values_mut(&mut self) -> &mut [f64] {
        &mut self.values
    }

    pub fn into_values(self) -> Vec<f64> {
        self.values
    }

    pub fn row(&self, row: usize) -> &[f64] {
        &self.values[row * self.cols..][..self.cols]
    }

    pub fn row_mut(&mut self, row: usize) -> &mut [f64] {
        &mut self.values[row * self.cols..][..self.cols]
    }

    pub fn transpose(&self) -> Self {
        Self::from_fn(self.cols, self.rows, |i, j| self[(j, i)])
    }

    pub fn trace(&self) -> f64 {
        (0..self.rows.min(self.cols)).map(|i| self[(i, i)]).sum()
    }

    #[must_use]
    pub fn scaled(mut self, factor: f64) -> Self {
        self.values.iter_mut().for_each(|value| *value *= factor);
        self
    }

    /// `self += factor · other`
    pub fn add_scaled(&mut self, factor: f64, other: &Self) {
        assert_eq!((self.rows, self.cols), (other.rows, other.cols));
        self.values
            .iter_mut()
            .zip(&other.values)
            .for_each(|(value, other)| *value += factor * other);
    }

    /// `self += value · I`
    pub fn add_diagonal(&mut self, value: f64) {
        (0..self.rows.min(self.cols)).for_each(|i| self[(i, i)] += value);
    }

    /// `self · other`
    pub fn mul(&self, other: &Self) -> Self {
        product(self.view(), other.view())
    }

    /// `selfᵀ · other`
    pub fn transpose_mul(&self, other: &Self) -> Self {
        product(self.view().transpose(), other.view())
    }

    /// `self · otherᵀ`
    pub fn mul_transpose(&self, other: &Self) -> Self {
        product(self.view(), other.view().transpose())
    }

    /// The lower-triangular `W = L⁻¹` of the Cholesky factor, so that `W · self · Wᵀ = I` and `self⁻¹ = WᵀW`.
    /// `None` unless the matrix is finite and positive definite.
    pub fn whitener(&self) -> Option<Self> {
        let factor = self.finite()?.llt(Side::Lower).ok()?;
        let mut inverse = Self::identity(self.rows);
        faer::linalg::triangular_solve::solve_lower_triangular_in_place(
            factor.L(),
            inverse.view_mut(),
            Par::Seq,
        );
        Some(inverse)
    }

    /// The eigenvalues of a symmetric matrix, largest first, and its eigenvectors as rows.
    /// Each vector's largest entry is positive, so that the signs are reproducible.
    pub fn symmetric_eigen(&self) -> Option<(Vec<f64>, Self)> {
        let eigen = self.finite()?.self_adjoint_eigen(Side::Lower).ok()?;
        let size = self.rows;
        let values = (0..size).rev().map(|i| eigen.S()[i]).collect();
        let mut vectors = Self::from_fn(size, size, |i, j| eigen.U()[(j, size - 1 - i)]);
        for i in 0..size {
            let row = vectors.row_mut(i);
            let largest = row
                .iter()
                .copied()
                .max_by(|a, b| a.abs().total_cmp(&b.abs()))?;
            row.iter_mut().for_each(|value| *value *= largest.signum());
        }
        Some((values, vectors))
    }

    fn finite(&self) -> Option<MatRef<'_, f64>> {
        self.values
            .iter()
            .all(|value| value.is_finite())
            .then(|| self.view())
    }

    fn view(&self) -> MatRef<'_, f64> {
        MatRef::from_row_major_slice(&self.values, self.rows, self.cols)
    }

    fn view_mut(&mut self) -> MatMut<'_, f64> {
        MatMut::from_row_major_slice_mut(&mut self.values, self.rows, self.cols)
    }
}

fn product(left: MatRef<'_, f64>, right: MatRef<'_, f64>) -> Matrix {
    let mut out = Matrix::zeros(left.nrows(), right.ncols());
    faer::linalg::matmul::matmul(out.view_mut(), Accum::Replace, left, right, 1.0, Par::Seq);
    out
}

impl Index<(usize, usize)> for Matrix {
    type Output = f64;

    #[inline]
    fn index(&self, (row, col): (usize, usize)) -> &f64 {
        &self.values[row * self.cols + col]
    }
}

impl IndexMut<(usize, usize)> for Matrix {
    #[inline]
    fn index_mut(&mut self, (row, col): (usize, usize)) -> &mut f64 {
        &mut self.values[row * self.cols + col]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn assert_close(actual: &Matrix, expected: &Matrix) {
        assert!(
            actual
                .values()
                .iter()
                .zip(expected.values())
                .all(|(a, b)| (a - b).abs() < 1e-12),
            "{actual:?}"
        );
    }

    #[test]
    fn the_whitener_turns_a_covariance_into_the_identity() {
        let covariance = Matrix::new(2, 2, vec![4.0, 2.0, 2.0, 3.0]);
        let whitener = covariance.whitener().unwrap();
        assert_close(
            &whitener.mul(&covariance).mul_transpose(&whitener),
            &Matrix::identity(2),
        );
        assert!(
            Matrix::new(2, 2, vec![1.0, 2.0, 2.0, 1.0])
                .whitener()
                .is_none()
        );
        assert!(Matrix::new(1, 1, vec![f64::NAN]).whitener().is_none());
    }

    #[test]
    fn eigenvectors_come_largest_first_with_fixed_signs() {
        let (values, vectors) = Matrix::new(2, 2, vec![2.0, -2.0, -2.0, 5.0])
            .symmetric_eigen()
            .unwrap();
        assert_close(
            &Matrix::new(1, 2, values),
            &Matrix::new(1, 2, vec![6.0, 1.0]),
        );
        assert_close(
            &vectors,
            &Matrix::new(2, 2, vec![-1.0, 2.0, 2.0, 1.0]).scaled(0.2_f64.sqrt()),
        );
    }
}
