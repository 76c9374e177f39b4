//! From a descriptor to the label, the probabilities and `is_unknown`. Exported models must do the
//! same.
//!
//! With `y` the descriptor and `u_c` a class's mean, both in the space that [`Model::space`] gives
//! for the task:
//!
//! ```text
//! k_c           = scale_c · ½‖y − u_c‖²
//! logit_c       = −a · ln(1 + k_c/b) + log_prior_c      Task::Classes
//! probabilities = softmax(logit);  label = the first largest
//! unknown_score = min_c √(scale_c · ‖y − u_c‖²)         Task::Unknowns
//! is_unknown    = unknown_score > threshold
//! ```
//!
//! A trained class has the scale 1. The mean of a class enrolled from n images is uncertain, so its
//! images have the variance v = 1 + 1/n about it, and its scale is 1/v. The Gaussian's term (dim/2)
//! · ln v is left out: it cost accuracy, since new classes spread more widely than those that
//! training drew together.

use rayon::prelude::*;

use super::{Both, Descriptors, Model, Prediction, Space, Task};
use crate::base::error::ensure;
use crate::stats::calibrate::Posterior;
use crate::{Monitor, Result};

/// Every number in the formulas above. Lists have one entry for each class.
pub(crate) struct Decision<'a> {
    pub class_space: Space,
    pub unknown_space: Space,
    pub means: &'a Both<Descriptors>,
    pub scales: Vec<f32>,
    pub log_priors: Vec<f64>,
    pub posterior: Posterior,
    pub threshold: Option<f64>,
}

impl Model {
    pub(crate) fn decision(&self) -> Decision<'_> {
        self.decision_in(self.space(Task::Classes), self.space(Task::Unknowns))
    }

    pub(super) fn decision_in(&self, class_space: Space, unknown_space: Space) -> Decision<'_> {
        let variance = |(name, &count): (&String, &usize)| {
            if self.calibration.enrolled.contains(name) {
                1.0 + 1.0 / count as f32
            } else {
                1.0
            }
        };
        let variances = self.classes.iter().zip(&self.counts).map(variance);
        Decision {
            class_space,
            unknown_space,
            means: &self.means,
            scales: variances.map(f32::recip).collect(),
            log_priors: match &self.calibration.priors {
                Some(priors) => priors.iter().map(|prior| prior.ln()).collect(),
                None => vec![0.0; self.classes.len()],
            },
            posterior: self.calibration.fits.get(class_space).posterior,
            threshold: self
                .calibration
                .fits
                .get(unknown_space)
                .unknown
                .map(|threshold| threshold.value),
        }
    }

    /// A copy that expects each class, in the order of [`Model::classes`], in proportion to its
    /// weight.
    ///
    /// Without priors, all classes are equally likely.
    pub fn with_priors(&self, weights: &[f64]) -> Result<Self> {
        let (given, classes) = (weights.len(), self.classes.len());
        ensure!(
            given == classes,
            "there are {given} priors for {classes} classes; give one each"
        );
        let total: f64 = weights.iter().sum();
        for (name, &weight) in self.classes.iter().zip(weights) {
            ensure!(
                weight > 0.0 && weight.is_finite(),
                "the prior of {name:?} is {weight}; give a positive number"
            );
        }
        let priors: Vec<f64> = weights.iter().map(|weight| weight / total).collect();
        ensure!(
            !priors.contains(&0.0),
            "the priors are too far apart to compute with; give them as shares"
        );
        let mut model = self.clone();
        model.calibration.priors = priors
            .iter()
            .any(|&prior| prior != priors[0])
            .then_some(priors);
        Ok(model)
    }

    pub(super) fn warn_if_stale(&self, monitor: &dyn Monitor) {
        if self.calibration.stale {
            monitor.warn(
                "the classes have changed since calibration, so the probabilities and the threshold for unknowns are \
                 stale; run `calibrate` on new images of these classes",
            );
        }
    }
}

impl Decision<'_> {
    /// `k_c`, as rows × classes.
    pub(super) fn costs(&self, descriptors: &Descriptors) -> Vec<f32> {
        let mut costs = self
            .means
            .get(self.class_space)
            .half_squared_distances(descriptors);
        for row in costs.chunks_mut(self.scales.len()) {
            row.iter_mut()
                .zip(&self.scales)
                .for_each(|(cost, scale)| *cost *= scale);
        }
        costs
    }

    /// Rows × classes, from descriptors in the class space.
    pub(super) fn log_probabilities(&self, descriptors: &Descriptors) -> Vec<f64> {
        let (costs, classes) = (self.costs(descriptors), self.scales.len());
        let mut logs = vec![0.0; costs.len()];
        let rows = logs
            .par_chunks_mut(classes)
            .zip(costs.par_chunks(classes))
            .with_min_len(64);
        rows.for_each(|(out, costs)| {
            self.posterior
                .log_probabilities(costs, &self.log_priors, out)
        });
        logs
    }

    /// One for each descriptor in the space for unknowns.
    pub(super) fn unknown_scores(&self, descriptors: &Descriptors) -> Vec<f32> {
        let score = |row: &[f32]| {
            let scaled = row
                .iter()
                .zip(&self.scales)
                .map(|(half_square, scale)| 2.0 * half_square * scale);
            scaled.fold(f32::MAX, f32::min).sqrt()
        };
        let half_squares = self
            .means
            .get(self.unknown_space)
            .half_squared_distances(descriptors);
        half_squares.chunks(self.scales.len()).map(score).collect()
    }

    pub(super) fn predictions(&self, batch: &Both<Descriptors>) -> Vec<Prediction> {
        let (descriptors, classes) = (batch.get(self.class_space), self.scales.len());
        let logs = self.log_probabilities(descriptors);
        let half_squares = self
            .means
            .get(self.class_space)
            .half_squared_distances(descriptors);
        let predict = |((logs, half_squares), unknown_score): ((&[f64], &[f32]), f32)| Prediction {
            class: likeliest(logs),
            probabilities: logs.iter().map(|log| log.exp() as f32).collect(),
            distances: half_squares
                .iter()
                .map(|half_square| (2.0 * half_square).sqrt())
                .collect(),
            unknown_score,
            is_unknown: self
                .threshold
                .map(|threshold| f64::from(unknown_score) > threshold),
        };
        let scores = self.unknown_scores(batch.get(self.unknown_space));
        logs.chunks(classes)
            .zip(half_squares.chunks(classes))
            .zip(scores)
            .map(predict)
            .collect()
    }
}

/// The first of the classes with the largest log-probability.
pub(crate) fn likeliest(logs: &[f64]) -> usize {
    (0..logs.len()).fold(0, |best, class| {
        if logs[class] > logs[best] {
            class
        } else {
            best
        }
    })
}
