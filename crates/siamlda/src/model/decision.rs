//! From a descriptor to the label, the probabilities, `is_unknown` and `passed`. Exported models
//! must do the same.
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
//! good_score    = logit_good − max_{c ≠ good} logit_c   Task::Classes
//! passed        = good_score > pass_threshold, and not is_unknown
//! ```
//!
//! A pass threshold that was set for an escape rate applies to logits without the priors, so that
//! new priors do not move it. Without one, the threshold is 0 and the priors count.
//!
//! A model with good patches takes their score for `unknown_score`, and an image that it takes for a
//! known defect is not unknown, though it cannot pass above the threshold. Where the patches are the
//! model's only branch, `good_score = threshold − unknown_score`, and the classes only name a defect.
//!
//! A trained class has the scale 1. The mean of n images is uncertain, so a new image has the
//! variance v(n) = 1 + 1/n about it. A class enrolled from n images has the scale v(m) / v(n), where
//! the usual trained class has m. Without v(m) it would draw the images of the trained classes,
//! whose means are uncertain too. The Gaussian's term (dim/2) · ln v is left out: it cost accuracy,
//! since new classes spread more widely than those that training drew together.

use super::{Both, Descriptors, Model, Prediction, Space};
use crate::stats::calibrate::Posterior;
use crate::stats::eval::{Inspected, likeliest};
use crate::stats::lda::enrolled_variance;

/// Every number in the formulas above. Lists have one entry for each class.
pub(crate) struct Decision<'a> {
    pub class_space: Space,
    pub unknown_space: Space,
    pub means: &'a Both<Descriptors>,
    pub scales: Vec<f32>,
    pub log_priors: Vec<f64>,
    pub posterior: Posterior,
    /// For unknowns.
    pub threshold: Option<f64>,
    pub pass_rule: Option<PassRule>,
    /// Whether the unknown score is that of good patches, which is the last of the features.
    pub has_patch_score: bool,
}

/// Which images pass, in a model with a good class.
#[derive(Clone, Copy)]
pub(crate) struct PassRule {
    pub good: usize,
    pub threshold: f64,
    /// The escape rate that the threshold was set for, if it was.
    pub escape_rate: Option<f64>,
    /// Whether the unknown score alone decides.
    pub ignores_classes: bool,
}

impl PassRule {
    pub(crate) fn uses_priors(&self) -> bool {
        self.escape_rate.is_none()
    }
}

impl<'a> Decision<'a> {
    pub(crate) fn new(model: &'a Model, class_space: Space, unknown_space: Space) -> Self {
        let calibration = &model.calibration;
        // A defect that was enrolled beside good parts must not draw those.
        let is_scaled = |name| calibration.enrolled.contains(name) && !model.is_of_good_parts();
        let scale = |(name, &count)| match is_scaled(name) {
            true => calibration.trained_variance.unwrap_or(1.0) / enrolled_variance(count),
            false => 1.0,
        };
        let unknown = calibration.fits.get(unknown_space).unknown;
        let escapes = calibration.escape_threshold(class_space);
        let is_good = |name: &String| Some(name.as_str()) == model.good_class();
        let pass_rule = model.classes.iter().position(is_good).map(|good| PassRule {
            good,
            threshold: escapes.map_or(0.0, |threshold| threshold.value),
            escape_rate: escapes.map(|threshold| threshold.rate),
            ignores_classes: model.is_of_good_parts(),
        });
        Self {
            class_space,
            unknown_space,
            means: &model.means,
            scales: model.classes.iter().zip(&model.counts).map(scale).collect(),
            log_priors: match &calibration.priors {
                Some(priors) => priors.iter().map(|prior| prior.ln()).collect(),
                None => vec![0.0; model.classes.len()],
            },
            posterior: calibration.fits.get(class_space).posterior,
            threshold: unknown.map(|threshold| threshold.value),
            pass_rule,
            has_patch_score: model.good_patches().is_some(),
        }
    }
}

/// These take one image at a time, so that nothing needs a table of images × classes.
impl Decision<'_> {
    /// `k_c` for each class, from a descriptor in the space for classes.
    pub(crate) fn costs(&self, descriptor: &[f32]) -> Vec<f32> {
        let half_squares = self
            .means
            .get(self.class_space)
            .half_squared_distances(descriptor);
        self.scaled(half_squares).collect()
    }

    /// Writes one for each class, from a descriptor in the space for classes.
    pub(crate) fn log_probabilities(&self, descriptor: &[f32], out: &mut [f64]) {
        let costs = self.costs(descriptor);
        self.posterior
            .log_probabilities(&costs, &self.log_priors, out);
    }

    /// One for each descriptor in the space for unknowns.
    pub(crate) fn unknown_scores(&self, descriptors: &Descriptors) -> Vec<f32> {
        descriptors.map_rows(|descriptor| self.unknown_score(descriptor))
    }

    /// The decision on each descriptor in the space for classes, given its unknown score.
    pub(crate) fn inspect(
        &self,
        rule: PassRule,
        descriptors: &Descriptors,
        unknown_scores: &[f32],
    ) -> Vec<Inspected> {
        let scores = descriptors.map_rows(|row| self.class_score(rule, &self.costs(row)));
        let images = scores.into_iter().zip(unknown_scores);
        images
            .map(|(score, &unknown_score)| self.judge(rule, score, unknown_score).1)
            .collect()
    }

    /// For the image at `row` of the batch.
    pub(crate) fn predict(&self, batch: &Both<Descriptors>, row: usize) -> Prediction {
        let descriptor = batch.get(self.class_space).row(row);
        let means = self.means.get(self.class_space);
        let half_squares: Vec<f32> = means.half_squared_distances(descriptor).collect();
        let costs: Vec<f32> = self.scaled(half_squares.iter().copied()).collect();
        let mut logs = vec![0.0; costs.len()];
        self.posterior
            .log_probabilities(&costs, &self.log_priors, &mut logs);

        let unknown_score = self.unknown_score(batch.get(self.unknown_space).row(row));
        let inspection = self
            .pass_rule
            .map(|rule| self.judge(rule, self.class_score(rule, &costs), unknown_score));
        let class = likeliest(&logs);
        let is_named = self.has_patch_score && self.pass_rule.is_some_and(|it| it.good != class);
        let distances = half_squares
            .into_iter()
            .map(|half_square| (2.0 * half_square).sqrt());
        Prediction {
            class,
            probabilities: logs.iter().map(|log| log.exp() as f32).collect(),
            distances: distances.collect(),
            unknown_score,
            is_unknown: self.is_unknown(unknown_score).map(|it| it && !is_named),
            good_score: inspection.map(|(score, _)| score as f32),
            passed: inspection.map(|(_, inspected)| inspected.passed),
        }
    }

    fn scaled(&self, half_squares: impl Iterator<Item = f32>) -> impl Iterator<Item = f32> {
        half_squares
            .zip(&self.scales)
            .map(|(half_square, scale)| half_square * scale)
    }

    fn unknown_score(&self, descriptor: &[f32]) -> f32 {
        if self.has_patch_score {
            return descriptor[descriptor.len() - 1];
        }
        let half_squares = self
            .means
            .get(self.unknown_space)
            .half_squared_distances(descriptor);
        let squares = self.scaled(half_squares).map(|cost| 2.0 * cost);
        squares.fold(f32::MAX, f32::min).sqrt()
    }

    fn is_unknown(&self, unknown_score: f32) -> Option<bool> {
        Some(f64::from(unknown_score) > self.threshold?)
    }

    /// The log-odds of the good class against the likeliest other one.
    fn class_score(&self, rule: PassRule, costs: &[f32]) -> f64 {
        let logit = |class: usize| {
            let log_prior = if rule.uses_priors() {
                self.log_priors[class]
            } else {
                0.0
            };
            log_prior + self.posterior.logit(costs[class])
        };
        let others = (0..costs.len()).filter(|&class| class != rule.good);
        logit(rule.good) - others.map(logit).fold(f64::NEG_INFINITY, f64::max)
    }

    /// The good score, and the decision.
    fn judge(&self, rule: PassRule, class_score: f64, unknown_score: f32) -> (f64, Inspected) {
        let is_unknown = self.is_unknown(unknown_score) == Some(true);
        let (good_score, score) = match self.threshold.filter(|_| rule.ignores_classes) {
            Some(threshold) => [threshold - f64::from(unknown_score); 2].into(),
            None if is_unknown => (class_score, f64::NEG_INFINITY),
            None => (class_score, class_score),
        };
        let passed = score > rule.threshold && !is_unknown;
        (good_score, Inspected { score, passed })
    }
}
