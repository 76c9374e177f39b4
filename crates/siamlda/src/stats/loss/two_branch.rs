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

/// Equation (1) of the paper's supplement for two row-major sets of descriptors, with no shrinkage or floor.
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
    let scatter = Scatter::new(Matrix::new(labels.len(), dim, [a, b].concat()), &labels);
    let whitener = scatter.within.whitener().filter(|_| labels.len() >= dim + 2).ok_or_else(|| {
        Error::invalid(
            "the pooled covariance has no inverse; give more descriptors, or use the KL loss, which shrinks it",
        )
    })?;
    let gap = Matrix::from_fn(1, dim, |_, j| scatter.means[(1, j)] - scatter.means[(0, j)])
        .mul_transpose(&whitener);
    let direction = gap.mul(&whitener);
    let along = scatter.residuals.mul_transpose(&direction);
    let mut gradient = Matrix::zeros(labels.len(), dim);
    for (row, &label) in labels.iter().enumerate() {
        let through_mean = if label == 0 { -1.0 } else { 1.0 } / sizes[label] as f64;
        add_scaled(
            gradient.row_mut(row),
            through_mean - along[(row, 0)] / labels.len() as f64,
            direction.row(0),
        );
    }
    let mut gradient_a = gradient.into_values();
    let gradient_b = gradient_a.split_off(a.len());
    Ok(Divergence {
        value: 0.5 * squared_length(gap.row(0)),
        gradient_a,
        gradient_b,
    })
}
