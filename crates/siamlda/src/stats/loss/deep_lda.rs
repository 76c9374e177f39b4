//! DeepLDA (Dorfer et al. 2016): maximises the mean of those LDA eigenvalues that lie within a
//! margin of the smallest.

use siamlda_linalg::Matrix;

use super::LossValue;
use crate::stats::lda::Scatter;
use crate::{Error, ErrorKind, Result};

/// The paper's λ, added to the diagonal of the within-class covariance.
const RIDGE: f64 = 1e-3;

pub(super) fn loss(descriptors: Matrix, labels: &[usize], margin: f64) -> Result<LossValue> {
    let scatter = Scatter::new(descriptors, labels);
    let rows = labels.len();
    let dim = scatter.dim();

    // The generalised eigenproblem S_b e = v S_w e, which whitening by S_w makes an ordinary one.
    let mut within = scatter.within.clone();
    within.add_diagonal(RIDGE);
    let whitener = within.whitener().ok_or_else(unsolvable)?;
    // rows × dim: the mean of each row's class, so that S_b weighs classes by their size.
    let class_means = Matrix::from_fn(rows, dim, |i, j| scatter.means[(scatter.members[i], j)]);
    let whitened = class_means.mul_transpose(&whitener);
    let between = whitened.transpose_mul(&whitened).scaled(1.0 / rows as f64);
    let (eigenvalues, eigenvectors) = between.symmetric_eigen().ok_or_else(unsolvable)?;

    // Eigenvalues come largest first, and those beyond the rank of S_b are zero.
    let rank = dim.min(scatter.classes.len() - 1);
    let smallest = eigenvalues[rank - 1];
    let first = eigenvalues.partition_point(|&value| value > smallest + margin);
    let raised = &eigenvalues[first..rank];
    let value = -raised.iter().sum::<f64>() / raised.len() as f64;

    // raised × dim: the eigenvectors e, scaled so that eᵀ S_w e = 1. An eigenvalue v then changes
    // by eᵀ (dS_b − v dS_w) e.
    let whitened_axes = Matrix::from_fn(raised.len(), dim, |i, j| eigenvectors[(first + i, j)]);
    let axes = whitened_axes.mul(&whitener);
    let projected_means = class_means.mul_transpose(&axes);
    let projected_residuals = scatter.residuals.mul_transpose(&axes);
    let along_axes = Matrix::from_fn(rows, raised.len(), |i, k| {
        projected_means[(i, k)] - raised[k] * projected_residuals[(i, k)]
    });
    let scale = -2.0 / (rows * raised.len()) as f64;
    Ok(LossValue::new(value, along_axes.mul(&axes).scaled(scale)))
}

fn unsolvable() -> Error {
    Error::new(
        ErrorKind::Diverged,
        "DeepLDA's eigenproblem has no solution; lower `lr=`",
    )
}
