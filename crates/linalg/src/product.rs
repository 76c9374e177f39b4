//! Matrix products, through a checked wrapper of `matrixmultiply`.

use crate::Matrix;

/// A matrix, or a block of one, whose entry (i, j) is `values[i · row_stride + j · col_stride]`.
/// Every entry lies within `values`.
#[derive(Clone, Copy)]
pub(crate) struct View<'a> {
    values: &'a [f64],
    rows: usize,
    cols: usize,
    row_stride: usize,
    col_stride: usize,
}

impl<'a> View<'a> {
    pub(crate) fn new(values: &'a [f64], rows: usize, cols: usize, row_stride: usize) -> Self {
        assert_fits(values, rows, cols, row_stride);
        Self {
            values,
            rows,
            cols,
            row_stride,
            col_stride: 1,
        }
    }

    pub(crate) fn transpose(self) -> Self {
        Self {
            values: self.values,
            rows: self.cols,
            cols: self.rows,
            row_stride: self.col_stride,
            col_stride: self.row_stride,
        }
    }
}

/// Panics unless the rows lie within `values` and do not overlap.
fn assert_fits(values: &[f64], rows: usize, cols: usize, row_stride: usize) {
    if rows > 0 && cols > 0 {
        let end = (rows - 1).saturating_mul(row_stride).saturating_add(cols);
        assert!(cols <= row_stride && end <= values.len());
    }
}

pub(crate) fn product(left: View<'_>, right: View<'_>) -> Matrix {
    let mut out = Matrix::zeros(left.rows, right.cols);
    add_product(out.values_mut(), right.cols, 1.0, left, right);
    out
}

/// `out += factor · left · right`, where the rows of `out` start `out_stride` apart.
#[allow(unsafe_code)]
pub(crate) fn add_product(
    out: &mut [f64],
    out_stride: usize,
    factor: f64,
    left: View<'_>,
    right: View<'_>,
) {
    assert_eq!(left.cols, right.rows, "the inner sizes of a product");
    assert_fits(out, left.rows, right.cols, out_stride);
    if left.rows == 0 || left.cols == 0 || right.cols == 0 {
        return;
    }
    // SAFETY: `assert_fits` has shown that the entries of all three matrices lie within their
    // slices, and that those of `out` are distinct. `out` is borrowed mutably, so it overlaps
    // neither factor.
    unsafe {
        matrixmultiply::dgemm(
            left.rows,
            left.cols,
            right.cols,
            factor,
            left.values.as_ptr(),
            left.row_stride as isize,
            left.col_stride as isize,
            right.values.as_ptr(),
            right.row_stride as isize,
            right.col_stride as isize,
            1.0,
            out.as_mut_ptr(),
            out_stride as isize,
            1,
        );
    }
}
