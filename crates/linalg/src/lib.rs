//! Dense f64 matrices: products, whitening and the symmetric eigenproblem.
//!
//! Everything runs on the calling thread, so results do not depend on the number of threads.

mod cholesky;
mod eigen;
mod product;

use std::ops::{Index, IndexMut};

use product::{View, product};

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
        let values = (0..rows * cols).map(|at| entry(at / cols, at % cols));
        Self::new(rows, cols, values.collect())
    }

    pub fn from_f32(rows: usize, cols: usize, values: &[f32]) -> Self {
        Self::new(rows, cols, values.iter().copied().map(f64::from).collect())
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
        for value in &mut self.values {
            *value *= factor;
        }
        self
    }

    /// `self += factor · other`
    pub fn add_scaled(&mut self, factor: f64, other: &Self) {
        assert_eq!((self.rows, self.cols), (other.rows, other.cols));
        for (value, other) in self.values.iter_mut().zip(&other.values) {
            *value += factor * other;
        }
    }

    /// `self += value · I`
    pub fn add_diagonal(&mut self, value: f64) {
        for i in 0..self.rows.min(self.cols) {
            self[(i, i)] += value;
        }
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

    /// The inverse `W = L⁻¹` of the lower Cholesky factor, so that `W · self · Wᵀ = I` and
    /// `self⁻¹ = WᵀW`. It depends on the lower triangle alone.
    ///
    /// `None` unless the matrix is finite and positive definite.
    pub fn whitener(&self) -> Option<Self> {
        cholesky::inverse_factor(self.finite_square()?)
    }

    /// The eigenvalues of a symmetric matrix, largest first, and its eigenvectors as rows. They
    /// depend on the lower triangle alone. Each vector's largest entry is positive, so that the
    /// signs are reproducible.
    ///
    /// `None` unless the matrix is finite.
    pub fn symmetric_eigen(&self) -> Option<(Vec<f64>, Self)> {
        eigen::decompose(self.finite_square()?)
    }

    fn finite_square(&self) -> Option<&Self> {
        assert_eq!(self.rows, self.cols, "a square matrix");
        let is_finite = self.values.iter().all(|value| value.is_finite());
        is_finite.then_some(self)
    }

    fn view(&self) -> View<'_> {
        View::new(&self.values, self.rows, self.cols, self.cols)
    }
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
