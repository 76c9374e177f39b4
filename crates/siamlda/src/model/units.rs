//! Distances in the units of held-out images.
//!
//! A network draws its few training images far closer together than it does new ones. In the
//! training images' standard deviations, an ordinary new image would lie tens away from its class.

use siamlda_linalg::Matrix;

use super::{Both, Descriptors, Model, Space};
use crate::Result;

/// Below this variance the training images' units stay. They rest on more images, and are about
/// right.
const LEAST_VARIANCE_TO_CORRECT: f64 = 2.0;

impl Descriptors {
    /// The variance of these rows about the `means` of their classes, averaged over the axes.
    pub(crate) fn variance_about(&self, means: &Self, labels: &[usize]) -> f64 {
        let mut sum = 0.0;
        for (row, &label) in self.rows().zip(labels) {
            let differences = row.iter().zip(means.row(label)).map(|(a, b)| a - b);
            sum += differences.map(|x| f64::from(x).powi(2)).sum::<f64>();
        }
        sum / self.values().len().max(1) as f64
    }
}

impl Both<Descriptors> {
    pub(crate) fn scaled(&self, factors: &Both<f32>) -> Self {
        Self::from_fn(|space| self.get(space).scaled(*factors.get(space)))
    }
}

impl Model {
    /// For each space, the factor after which `held_out` images have a variance of 1 about their
    /// classes.
    pub(crate) fn factors_to_held_out_units(
        &self,
        held_out: &Both<Descriptors>,
        labels: &[usize],
    ) -> Both<f32> {
        Both::from_fn(|space| {
            let variance = held_out
                .get(space)
                .variance_about(self.means.get(space), labels);
            if variance >= LEAST_VARIANCE_TO_CORRECT && variance.is_finite() {
                variance.sqrt().recip() as f32
            } else {
                1.0
            }
        })
    }

    /// The model whose descriptors are these times the `factors`. It must be calibrated afterwards.
    pub(crate) fn scaled(&self, factors: &Both<f32>) -> Result<Self> {
        if [factors.discriminant, factors.features] == [1.0; 2] {
            return Ok(self.clone());
        }
        let dim = self.dim(Space::Discriminant);
        let factor = factors.discriminant;
        let axes = Matrix::identity(dim).scaled(factor.into());
        let origin = vec![0.0; dim];
        let branches = self.branches.iter();
        let branches = branches.map(|branch| branch.mapped(&origin, &axes, factors.features));
        let square = factor * factor;
        Ok(Self {
            branches: branches.collect::<Result<_>>()?,
            means: self.means.scaled(factors),
            scatter: self.scatter.iter().map(|value| value * square).collect(),
            eigenvalues: self
                .eigenvalues
                .iter()
                .map(|value| value * f64::from(square))
                .collect(),
            ..self.clone()
        })
    }
}
