//! The inverse of a Cholesky factor, by elimination.
//!
//! With `A = L · Lᵀ`, the row operations that turn `A` into `Lᵀ` turn `[A | I]` into `[Lᵀ | L⁻¹]`.
//! Of that n × 2n matrix, row `i` needs only the columns `i..=n + i`: the upper triangle of the
//! left half, and then the lower triangle of the right half.

use fearless_simd::{Level, dispatch};

use crate::Matrix;
use crate::product::{View, add_product};

/// Rows that one product updates. More rows repay the product's packing better, but leave more of
/// the work to the slower `eliminate_within`.
const BLOCK_ROWS: usize = 32;

/// `L⁻¹`, or `None` unless `matrix` is positive definite.
pub(crate) fn inverse_factor(matrix: &Matrix) -> Option<Matrix> {
    let size = matrix.rows();
    let width = 2 * size;
    let mut augmented = Matrix::zeros(size, width);
    for i in 0..size {
        for j in i..size {
            augmented[(i, j)] = matrix[(j, i)];
        }
        augmented[(i, size + i)] = 1.0;
    }

    for first in (0..size).step_by(BLOCK_ROWS) {
        let rows = BLOCK_ROWS.min(size - first);
        let (finished, rest) = augmented.values_mut().split_at_mut(first * width);
        let block = &mut rest[..rows * width];
        if first > 0 {
            // Row i loses `Lᵀ[j, i]` times each finished row j.
            let multipliers = View::new(&finished[first..], first, rows, width).transpose();
            let finished = View::new(&finished[first..], first, size, width);
            add_product(&mut block[first..], width, -1.0, multipliers, finished);
        }
        dispatch!(Level::new(), _ => eliminate_within(block, first, size))?;
    }

    let mut inverse = Matrix::zeros(size, size);
    for i in 0..size {
        inverse
            .row_mut(i)
            .copy_from_slice(&augmented.row(i)[size..]);
    }
    Some(inverse)
}

/// Finishes the rows from `first` on, from which all earlier rows have been eliminated.
#[inline(always)]
fn eliminate_within(mut block: &mut [f64], first: usize, size: usize) -> Option<()> {
    let width = 2 * size;
    for i in first..first + block.len() / width {
        let (row, below) = block.split_at_mut(width);
        let row = &mut row[i..=size + i];
        let pivot = row[0];
        if pivot <= 0.0 || !pivot.is_finite() {
            return None;
        }
        let scale = pivot.sqrt().recip();
        for value in row.iter_mut() {
            *value *= scale;
        }
        for (later, &multiplier) in below.chunks_exact_mut(width).zip(&row[1..]) {
            for (value, entry) in later[i..].iter_mut().zip(&*row) {
                *value -= multiplier * entry;
            }
        }
        block = below;
    }
    Some(())
}
