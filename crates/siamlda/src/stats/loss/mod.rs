//! Losses: descriptors and labels in, a value and its gradient out. Everything is f64.

mod auxiliary;
mod contrastive;
mod deep_lda;
mod kl;
mod softmax;
mod sphere;
mod supcon;
#[cfg(test)]
mod tests;
mod triplet;
mod two_branch;

use siamlda_linalg::Matrix;

pub(crate) use self::auxiliary::Auxiliary;
pub use self::kl::KlLoss;
pub(crate) use self::softmax::log_sum_exp;
pub use self::two_branch::{Divergence, kl_divergence};
use crate::Result;
use crate::base::choices::named_choices;
use crate::base::error::ensure;

/// A loss and its gradient.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LossValue {
    /// The loss.
    pub value: f64,
    /// Its derivative by each number of the descriptors, in their layout.
    pub gradient: Vec<f64>,
}

impl LossValue {
    fn new(value: f64, gradient: Matrix) -> Self {
        Self {
            value,
            gradient: gradient.into_values(),
        }
    }
}

named_choices! {
    /// The KL loss, or a baseline to compare it with.
    LossKind "loss" {
        /// [`KlLoss`](crate::KlLoss).
        Kl "kl",
        /// DeepLDA.
        DeepLda "deeplda",
        /// Cross-entropy with label smoothing.
        Softmax "softmax",
        /// The contrastive loss.
        Contrastive "contrastive",
        /// The triplet loss.
        Triplet "triplet",
        /// The supervised contrastive loss.
        SupCon "supcon",
    }
}

/// Ours and the baselines that it is compared with.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Loss {
    Kl(KlLoss),
    DeepLda {
        margin: f64,
    },
    /// The descriptors are the logits.
    Softmax {
        smoothing: f64,
    },
    Contrastive {
        margin: f64,
    },
    Triplet {
        margin: f64,
    },
    SupCon {
        temperature: f64,
    },
}

impl Loss {
    /// The outputs that a network needs for a descriptor of `dim` numbers.
    pub(crate) fn outputs(&self, dim: usize, classes: usize) -> usize {
        match self {
            Self::Kl(_) | Self::DeepLda { .. } => dim,
            Self::Softmax { .. } => classes,
            // A sphere has one dimension less than its space.
            Self::Contrastive { .. } | Self::Triplet { .. } | Self::SupCon { .. } => dim + 1,
        }
    }

    pub(crate) fn evaluate(&self, descriptors: Matrix, labels: &[usize]) -> Result<LossValue> {
        match *self {
            Self::Kl(loss) => loss.on_matrix(descriptors, labels),
            Self::DeepLda { margin } => deep_lda::loss(descriptors, labels, margin),
            Self::Softmax { smoothing } => Ok(softmax::loss(&descriptors, labels, smoothing)),
            Self::Contrastive { margin } => Ok(contrastive::loss(descriptors, labels, margin)),
            Self::Triplet { margin } => Ok(triplet::loss(descriptors, labels, margin)),
            Self::SupCon { temperature } => Ok(supcon::loss(descriptors, labels, temperature)),
        }
    }
}

/// Checks a caller's row-major descriptors.
fn checked_rows(values: &[f64], dim: usize) -> Result<Matrix> {
    ensure!(
        dim > 0 && !values.is_empty() && values.len().is_multiple_of(dim),
        "{} numbers are not one or more descriptors of {dim}",
        values.len()
    );
    ensure!(
        values.iter().all(|value| value.is_finite()),
        "the descriptors are not all finite"
    );
    Ok(Matrix::new(values.len() / dim, dim, values.to_vec()))
}
