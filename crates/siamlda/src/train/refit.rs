//! Fitting the last layer again, to all the clean training images at once.
//!
//! Training leaves that layer suited to augmented images, and the KL loss sees only means and a
//! covariance. Its image term also sees the images near a boundary, which decide the accuracy.

use siamlda_linalg::Matrix;

use crate::net::Network;
use crate::stats::lda::{Projection, Scatter};
use crate::stats::loss::KlLoss;
use crate::{Monitor, Result};

/// More gains little accuracy, and loses retrieval.
const IMAGE_WEIGHT: f64 = 3.0;
/// Features and descriptors are both whitened, so one rate suits any network.
const RATE: f64 = 0.25;
const MOMENTUM: f64 = 0.7;

/// The training images, a row for each, as the last layer reads and describes them.
pub(super) struct LastLayer<'a> {
    /// Less their mean, which is the centre of `whitening`.
    pub features: Matrix,
    pub whitening: &'a Projection,
    /// In the discriminant space.
    pub descriptors: Matrix,
    pub labels: &'a [usize],
}

/// A change to the layer's weights, and what it gives. Both matrices are features × outputs.
struct Point {
    change: Matrix,
    loss: f64,
    /// The gradient in the whitened features, as a change of the weights.
    ascent: Matrix,
}

impl LastLayer<'_> {
    /// Takes `steps` of gradient descent with momentum. Returns the changed `network`, and the
    /// scatter of its descriptors.
    pub(super) fn refit(
        &self,
        network: Network,
        steps: usize,
        monitor: &dyn Monitor,
    ) -> Result<(Network, Scatter)> {
        let at_rest = Matrix::zeros(self.features.cols(), self.descriptors.cols());
        let mut best = self.evaluate(at_rest.clone())?;
        let mut velocity = at_rest.clone();
        let mut rate = RATE;
        for step in 0..steps {
            velocity = velocity.scaled(MOMENTUM);
            velocity.add_scaled(-rate, &best.ascent);
            let mut change = best.change.clone();
            change.add_scaled(1.0, &velocity);
            let next = self.evaluate(change)?;
            if next.loss < best.loss {
                best = next;
            } else {
                velocity = at_rest.clone();
                rate /= 2.0;
            }
            monitor.progress("refitting", "steps", step + 1, steps)?;
        }
        let network = network.with_last_layer_changed(&self.whitening.centre, &best.change);
        let scatter = Scatter::new(self.descriptors_after(&best.change), self.labels);
        Ok((network, scatter))
    }

    fn descriptors_after(&self, change: &Matrix) -> Matrix {
        let mut descriptors = self.features.mul(change);
        descriptors.add_scaled(1.0, &self.descriptors);
        descriptors
    }

    fn evaluate(&self, change: Matrix) -> Result<Point> {
        let loss = KlLoss {
            image_weight: IMAGE_WEIGHT,
            ..KlLoss::default()
        };
        let dim = change.cols();
        let descriptors = self.descriptors_after(&change);
        let evaluated = loss.evaluate(descriptors.values(), dim, self.labels)?;
        let by_descriptor = Matrix::new(self.labels.len(), dim, evaluated.gradient);
        let by_weight = self.features.transpose_mul(&by_descriptor);
        let axes = &self.whitening.axes;
        Ok(Point {
            change,
            loss: evaluated.value,
            ascent: axes.transpose_mul(&axes.mul(&by_weight)),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::rng::Rng;
    use crate::net::Architecture;
    use crate::{Precision, Runtime};

    /// The first feature alone tells the two classes apart. A fifth of each class lies far out along
    /// it, and the second feature shows which, so that LDA leans on the second.
    fn misleading_features(labels: &[usize]) -> Matrix {
        let mut rng = Rng::new(0, "refit");
        let mut values = Vec::new();
        for (row, &label) in labels.iter().enumerate() {
            let side = if label == 0 { -1.0 } else { 1.0 };
            let far = if row % 10 < 2 { 5.0 * side } else { 0.0 };
            values.push(side + far + 0.4 * f64::from(rng.normal()));
            values.push(far + 1.5 * f64::from(rng.normal()));
        }
        Matrix::new(labels.len(), 2, values)
    }

    /// For two classes of one size, whose boundary is then the overall mean.
    fn errors(scatter: Scatter, labels: &[usize]) -> usize {
        let second_side = scatter.means[(1, 0)];
        let descriptors = scatter.into_centred_rows();
        let is_wrong =
            |&row: &usize| (descriptors[(row, 0)] * second_side > 0.0) != (labels[row] == 1);
        (0..labels.len()).filter(is_wrong).count()
    }

    #[test]
    fn a_refit_mends_a_boundary_that_lda_tilts() {
        let labels: Vec<usize> = (0..4000).map(|row| row % 2).collect();
        let scatter = Scatter::new(misleading_features(&labels), &labels);
        let (lda, _) = scatter.discriminants(0.0, 1).unwrap();
        let whitening = scatter.whitening(0.5).unwrap();
        let features = scatter.into_centred_rows();
        let layer = LastLayer {
            descriptors: features.mul_transpose(&lda.axes),
            features,
            whitening: &whitening,
            labels: &labels,
        };
        let mut network = Network::plan(Architecture::default(), [1, 1, 2], 1).unwrap();
        network.initialise(0, false);
        let runtime = Runtime::new(Some(1), Precision::F32).unwrap();
        let errors_after = |steps| {
            let refitted = layer.refit(network.clone(), steps, runtime.monitor());
            errors(refitted.unwrap().1, &labels)
        };
        let [before, after] = [0, 30].map(errors_after);
        assert!(3 * after < 2 * before, "{before} errors, then {after}");
    }
}
