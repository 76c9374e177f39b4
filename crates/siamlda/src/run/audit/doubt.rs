//! From a model's out-of-fold probabilities to the chance that each label is wrong.
//!
//! An image's true class is taken to follow `p = softmax(a · log q)`, where q are the model's
//! probabilities. Its label is that class, or with the chance e any other of the K classes:
//!
//! ```text
//! P(label, and it is right) = (1 − e) · p_label
//! P(label, and it is wrong) = e / (K − 1) · (1 − p_label)
//! ```
//!
//! a and e are fitted to the labels as they were given, so nothing needs to be known about how many
//! are wrong, or about how far the model can be trusted.

use rayon::prelude::*;

use crate::stats::calibrate::sigmoid;
use crate::stats::loss::log_sum_exp;

/// The least, the first and the greatest value of the log-odds of e, and then of a. Beyond that a,
/// separable classes would only be driven on to certainty.
const RANGES: [[f64; 3]; 2] = [[-9.0, USUAL_LOG_ODDS, -0.5], [0.0, 1.0, 6.0]];
/// The labels alone can hardly tell a wrong one from an unsure model. So the log-odds of e have a
/// normal prior, with the deviation 1 about those of 10%. That is high, since a needless look costs
/// less than a wrong label that is missed.
const USUAL_LOG_ODDS: f64 = -2.2;
const SMALLEST_STEP: f64 = 0.01;
/// Two parameters need no more images.
const MOST_FOR_THE_FIT: usize = 10_000;

/// The model's word on one class.
#[derive(Clone, Copy)]
pub(super) struct Case {
    pub class: usize,
    pub log_probability: f64,
}

/// What is known of one image, out of fold.
#[derive(Clone, Default)]
pub(super) struct Evidence {
    /// `None` if the model that scored the image lacks its class.
    pub label: Option<Case>,
    /// The likeliest few of the other classes, in order. There is at least one.
    pub rivals: Vec<Case>,
}

pub(super) struct Doubt {
    /// Of a wrong label. Unlike the chance, it does not round to a tie.
    pub log_odds: f64,
    /// The likeliest class other than the label.
    pub suggested: usize,
}

impl Doubt {
    pub(super) fn is_likely_wrong(&self) -> bool {
        self.log_odds > 0.0
    }

    pub(super) fn chance(&self) -> f64 {
        sigmoid(self.log_odds)
    }
}

struct Noise {
    parameters: [f64; 2],
    /// K − 1
    other_classes: f64,
}

/// A doubt for each image.
pub(super) fn doubts(evidence: &[Evidence], classes: usize) -> Vec<Doubt> {
    let step = evidence.len().div_ceil(MOST_FOR_THE_FIT).max(1);
    let sample: Vec<&Evidence> = evidence.iter().step_by(step).collect();
    let noise = Noise::fit(&sample, classes);
    evidence.iter().map(|image| noise.doubt(image)).collect()
}

impl Noise {
    /// A compass search: it steps along each parameter while that helps, then halves the step.
    fn fit(images: &[&Evidence], classes: usize) -> Self {
        let mut best = Self {
            parameters: RANGES.map(|[_, first, _]| first),
            other_classes: (classes - 1) as f64,
        };
        let mut highest = best.log_posterior(images);
        let mut step = 1.0;
        while step > SMALLEST_STEP {
            let before = highest;
            for (axis, [least, _, greatest]) in RANGES.into_iter().enumerate() {
                for change in [step, -step] {
                    let mut parameters = best.parameters;
                    parameters[axis] = (parameters[axis] + change).clamp(least, greatest);
                    let tried = Self { parameters, ..best };
                    let posterior = tried.log_posterior(images);
                    if posterior > highest {
                        highest = posterior;
                        best = tried;
                    }
                }
            }
            if highest <= before {
                step /= 2.0;
            }
        }
        best
    }

    fn log_posterior(&self, images: &[&Evidence]) -> f64 {
        let wrong = sigmoid(self.parameters[0]);
        let of_image = |image: &&Evidence| {
            let Some(log_odds) = self.log_odds_against(image) else {
                return 0.0;
            };
            let if_right = (1.0 - wrong) * sigmoid(-log_odds);
            let if_wrong = wrong / self.other_classes * sigmoid(log_odds);
            (if_right + if_wrong).ln()
        };
        // Summed in order, so that the result is the same on any number of threads.
        let terms: Vec<f64> = images.par_iter().with_min_len(256).map(of_image).collect();
        terms.iter().sum::<f64>() - 0.5 * (self.parameters[0] - USUAL_LOG_ODDS).powi(2)
    }

    fn logit(&self, case: &Case) -> f64 {
        self.parameters[1] * case.log_probability
    }

    /// ln((1 − p_label) / p_label)
    fn log_odds_against(&self, image: &Evidence) -> Option<f64> {
        let logits = image.rivals.iter().map(|rival| self.logit(rival));
        Some(log_sum_exp(logits) - self.logit(image.label.as_ref()?))
    }

    fn doubt(&self, image: &Evidence) -> Doubt {
        // A label that could not be judged is as likely wrong as any.
        let judged = self.log_odds_against(image);
        let change = judged.map_or(0.0, |against| against - self.other_classes.ln());
        Doubt {
            log_odds: self.parameters[0] + change,
            suggested: image.rivals[0].class,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::rng::Rng;

    /// Three unit Gaussians, scored by a model that is half as sure as it should be. Returns the
    /// evidence, and each image's exact chance of a wrong label.
    fn simulated(wrong_share: f64) -> (Vec<Evidence>, Vec<f64>) {
        const APART: f64 = 2.5;
        let mut rng = Rng::new(3, "test");
        let image = |row: usize| {
            let truth = row % 3;
            let is_wrong = f64::from(rng.unit()) < wrong_share;
            let label = (truth + usize::from(is_wrong) * (1 + rng.below(2))) % 3;
            let position = |class| APART * f64::from(class == truth) + f64::from(rng.normal());
            let logits = [0, 1, 2].map(position).map(|along| APART * along);
            let right = logits[label].exp() / logits.map(f64::exp).iter().sum::<f64>();
            let if_wrong = wrong_share / 2.0 * (1.0 - right);
            let case = |class: usize| Case {
                class,
                log_probability: logits[class] / 2.0,
            };
            let mut rivals = [0, 1, 2].map(case).to_vec();
            let label = Some(rivals.remove(label));
            let exact = if_wrong / (if_wrong + (1.0 - wrong_share) * right);
            (Evidence { label, rivals }, exact)
        };
        (0..6_000).map(image).unzip()
    }

    #[test]
    fn the_chances_are_those_of_bayes_rule_with_the_true_parameters() {
        for wrong_share in [0.0, 0.08, 0.25] {
            let (evidence, exact) = simulated(wrong_share);
            let found = doubts(&evidence, 3);
            let gaps = found.iter().zip(exact).map(|(a, b)| (a.chance() - b).abs());
            let mean_gap = gaps.sum::<f64>() / found.len() as f64;
            assert!(mean_gap < 0.015, "{wrong_share}: {mean_gap}");
        }
    }

    #[test]
    fn a_label_that_could_not_be_judged_is_as_doubtful_as_any() {
        let (mut evidence, _) = simulated(0.08);
        evidence[0].label = None;
        let chance = doubts(&evidence, 3)[0].chance();
        assert!((chance - 0.08).abs() < 0.02, "{chance}");
    }
}
