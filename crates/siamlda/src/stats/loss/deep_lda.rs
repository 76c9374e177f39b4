//! DeepLDA (Dorfer et al. 2016): raises those LDA eigenvalues that lie within a margin of the smallest.

use siamlda_linalg::Matrix;

use super::LossValue;
use crate::stats::lda::Scatter;
use crate::{Error, ErrorKind, Result};

/// The paper's λ, added to the within-class covariance.
const RIDGE: f64 = 1e-3;

pub(super) fn loss(descriptors: Matrix, labels: &[usize], margin: f64) -> Result<LossValue> {
    let scatter = Scatter::new(descriptors, labels);
    let (rows, dim) = (labels.len(), scatter.dim());
    let unsolvable = || {
        Error::new(
            ErrorKind::Diverged,
            "DeepLDA's eigenproblem has no solution; lower `lr=`",
        )
    };
    let mut within = scatter.within.clone();
    within.add_diagonal(RIDGE);
    let whitener = within.whitener().ok_or_else(unsolvable)?;
    let class_means = Matrix::from_fn(rows, dim, |i, j| scatter.means[(scatter.members[i], j)]);
    let whitened = class_means.mul_transpose(&whitener);
    let between = whitened.transpose_mul(&whitened).scaled(1.0 / rows as f64);
    let (eigenvalues, vectors) = between.symmetric_eigen().ok_or_else(unsolvable)?;

    let rank = dim.min(scatter.classes.len() - 1);
    let first = eigenvalues.partition_point(|&value| value > eigenvalues[rank - 1] + margin);
    let raised = &eigenvalues[first..rank];
    let axes = Matrix::from_fn(raised.len(), dim, |i, j| vectors[(first + i, j)]).mul(&whitener);
    // With eᵀ S_w e = 1, an eigenvalue changes by eᵀ (dS_b − v dS_w) e.
    let (between, within) = (
        class_means.mul_transpose(&axes),
        scatter.residuals.mul_transpose(&axes),
    );
    let along = Matrix::from_fn(rows, raised.len(), |i, k| {
        between[(i, k)] - raised[k] * within[(i, k)]
    });
    let gradient = along.mul(&axes).scaled(-2.0 / (rows * raised.len()) as f64);
    Ok(LossValue::new(
        -raised.iter().sum::<f64>() / raised.len() as f64,
        gradient,
    ))
}
