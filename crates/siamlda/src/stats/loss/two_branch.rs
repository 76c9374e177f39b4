//! The paper's own form: one branch sees class a, the other class b.

use siamlda_linalg::Matrix;

use super::checked_rows;
use crate::stats::lda::{Scatter, add_scaled, squared_length};
use crate::{Error, Result};

/// The KL divergence between two sets of descriptors, and its gradient.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Divergence {
    /// `½ (u_b − u_a)ᵀ S⁻¹ (u_b − u_a)`, where `S` is the pooled covariance.
    pub value: f64,
    /// The derivative by each number of the first set.
    pub gradient_a: Vec<f64>,
    /// The derivative by each number of the second set.
    pub gradient_b: Vec<f64>,
}

/// Equation (1) of the paper's supplement for two row-major sets of descriptors, with no shrinkage
/// or floor.
///
/// It is an error if the pooled covariance has no inverse.
///
/// ```
/// let divergence = siamlda::kl_divergence(&[0.0, 2.0], &[6.0, 8.0], 1)?;
/// assert!((divergence.value - 18.0).abs() < 1e-12);
/// # Ok::<(), siamlda::Error>(())
/// ```
pub fn kl_divergence(a: &[f64], b: &[f64], dim: usize) -> Result<Divergence> {
    let sizes = [checked_rows(a, dim)?.rows(), checked_rows(b, dim)?.rows()];
    let labels = [vec![0; sizes[0]], vec![1; sizes[1]]].concat();
    let rows = labels.len();
    let scatter = Scatter::new(Matrix::new(rows, dim, [a, b].concat()), &labels);
    // The covariance has a rank of at most rows − 2, though rounding can hide that.
    let can_have_full_rank = rows >= dim + 2;
    let Some(whitener) = scatter.within.whitener().filter(|_| can_have_full_rank) else {
        return Err(Error::invalid(
            "the pooled covariance has no inverse; give more descriptors, or use the KL loss, \
             which shrinks it",
        ));
    };

    // 1 × dim: u_b − u_a, then the same whitened, then Fisher's direction S⁻¹ (u_b − u_a).
    let gap = Matrix::from_fn(1, dim, |_, j| scatter.means[(1, j)] - scatter.means[(0, j)]);
    let whitened_gap = gap.mul_transpose(&whitener);
    let direction = whitened_gap.mul(&whitener);

    // Every row's gradient lies along that direction. A row moves its class mean and S.
    let projected_residuals = scatter.residuals.mul_transpose(&direction);
    let mut gradient = Matrix::zeros(rows, dim);
    for (row, &label) in labels.iter().enumerate() {
        let sign = if label == 0 { -1.0 } else { 1.0 };
        let through_mean = sign / sizes[label] as f64;
        let through_covariance = projected_residuals[(row, 0)] / rows as f64;
        let length = through_mean - through_covariance;
        add_scaled(gradient.row_mut(row), length, direction.row(0));
    }
    let mut gradient_a = gradient.into_values();
    let gradient_b = gradient_a.split_off(a.len());
    Ok(Divergence {
        value: 0.5 * squared_length(whitened_gap.row(0)),
        gradient_a,
        gradient_b,
    })
}
