//! Operands of a matrix product.

/// A row-major f32 matrix, or the transpose of one.
#[derive(Clone, Copy, Debug)]
pub struct View<'a> {
    pub(crate) values: &'a [f32],
    pub(crate) rows: usize,
    pub(crate) cols: usize,
    pub(crate) transposed: bool,
}

impl<'a> View<'a> {
    pub fn new(values: &'a [f32], rows: usize, cols: usize) -> Self {
        assert_eq!(values.len(), rows * cols, "a {rows}×{cols} matrix");
        Self {
            values,
            rows,
            cols,
            transposed: false,
        }
    }

    #[must_use]
    pub fn transpose(self) -> Self {
        Self {
            rows: self.cols,
            cols: self.rows,
            transposed: !self.transposed,
            ..self
        }
    }

    /// The matrix as it lies in memory.
    #[inline]
    pub(crate) fn stored(self) -> Self {
        if self.transposed {
            self.transpose()
        } else {
            self
        }
    }

    pub(crate) fn at(&self, row: usize, col: usize) -> f32 {
        if self.transposed {
            self.values[col * self.rows + row]
        } else {
            self.values[row * self.cols + col]
        }
    }
}

/// The precision of the factors in a matrix product. Sums are always f32.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Products {
    F32,
    /// bf16 on a back end that has it.
    Fastest,
}
