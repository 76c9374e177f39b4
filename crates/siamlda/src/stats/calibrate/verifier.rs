//! Whether two images show the same class, judged by the distance between their descriptors.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::scale::{SLOPES, STORABLE, best_scale, warp};
use super::{Threshold, rows_by_class};
use crate::Result;
use crate::base::error::ensure;
use crate::base::rng::Rng;
use crate::stats::descriptors::Labelled;

/// The pairs of each kind that the probability is fitted on.
const FITTED_PAIRS: usize = 10_000;
/// The threshold is drawn from enough different pairs to expect this many false accepts, within
/// `MOST_PAIRS`.
const EXPECTED_ACCEPTS: f64 = 500.0;
const MOST_PAIRS: usize = 1_000_000;
/// Newton's method needs about ten. This bounds a fit on useless descriptors.
const MOST_NEWTON_STEPS: usize = 100;

/// The log-odds of "same" are `intercept − a·log(1 + k/b)`, where `k` is half the squared distance.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Verifier {
    intercept: f64,
    a: f64,
    b: f64,
    /// A pair is accepted below this distance. `None` if there were too few different pairs for the
    /// rate.
    pub threshold: Option<Threshold>,
}

impl Verifier {
    /// Fits on a seeded sample of pairs in which every class has the same weight. The two images of
    /// a same pair are never of one group.
    ///
    /// Where most classes have one group only, `estimates` of the distance within a class stand in
    /// for the same pairs. They shape the probability alone; the threshold needs only different
    /// pairs. `None` without two classes, or with neither same pairs nor estimates.
    pub(crate) fn fit(
        images: Labelled<'_>,
        estimates: &[f64],
        false_accept_rate: f64,
    ) -> Option<Self> {
        let labels = images.labels;
        let mut classes = rows_by_class(labels);
        for rows in &mut classes {
            rows.sort_by_key(|&row| images.group(row));
        }
        let has_pairs =
            |rows: &&Vec<usize>| images.group(rows[0]) != images.group(rows[rows.len() - 1]);
        let with_pairs: Vec<&Vec<usize>> = classes.iter().filter(has_pairs).collect();
        let is_estimated = 2 * with_pairs.len() < classes.len() && !estimates.is_empty();
        if classes.len() < 2 || (with_pairs.is_empty() && !is_estimated) {
            return None;
        }
        let mut rng = Rng::new(0, "verifier");
        let same_pair = |turn: usize| {
            let rows = with_pairs[turn % with_pairs.len()];
            let first = rows[rng.below(rows.len())];
            let start = rows.partition_point(|&row| images.group(row) < images.group(first));
            let end = rows.partition_point(|&row| images.group(row) <= images.group(first));
            [first, rows[another(&mut rng, start..end, rows.len())]]
        };
        let same = if is_estimated {
            let taken = &estimates[..estimates.len().min(FITTED_PAIRS)];
            let repeats = FITTED_PAIRS / taken.len();
            taken.iter().map(|&distance| (distance, repeats)).collect()
        } else {
            sample(images, FITTED_PAIRS, same_pair)
        };
        let mut different = |count| {
            sample(images, count, |turn| {
                let first = turn % classes.len();
                [first, another(&mut rng, first..first + 1, classes.len())]
                    .map(|at| classes[at][rng.below(classes[at].len())])
            })
        };
        let mut examples = training_examples(&same, true, labels.len());
        examples.extend(training_examples(
            &different(FITTED_PAIRS),
            false,
            labels.len(),
        ));
        let b = best_scale(examples.iter().map(|example| example.k), |b| {
            fit_line(&examples, b).1
        });
        let ([intercept, a], _) = fit_line(&examples, b);
        let draws =
            ((EXPECTED_ACCEPTS / false_accept_rate) as usize).clamp(FITTED_PAIRS, MOST_PAIRS);
        let threshold = Threshold::lower_weighted(different(draws), false_accept_rate).ok();
        Some(Self {
            intercept,
            a,
            b,
            threshold,
        })
    }

    /// The probability that a pair this far apart shows one class, if both answers were equally
    /// likely before.
    pub(crate) fn probability(&self, distance: f64) -> f64 {
        sigmoid(self.intercept - self.a * warp(distance * distance / 2.0, self.b))
    }

    /// The decision at the threshold's false-accept rate, if there is a threshold.
    pub(crate) fn accepts(&self, distance: f64) -> Option<bool> {
        self.threshold.map(|threshold| distance < threshold.value)
    }

    /// Checks values that were read from a file.
    pub(crate) fn validate(&self) -> Result<()> {
        let Self {
            intercept,
            a,
            b,
            threshold,
        } = self;
        ensure!(
            intercept.is_finite() && STORABLE.contains(a) && STORABLE.contains(b),
            "the verifier has the intercept {intercept:?}, a = {a:?} and b = {b:?}, but a and b \
             must be positive and all of ordinary size"
        );
        threshold.as_ref().map_or(Ok(()), Threshold::validate)
    }
}

/// Uniform over `0..count` without `taken`.
fn another(rng: &mut Rng, taken: Range<usize>, count: usize) -> usize {
    (taken.end + rng.below(count - taken.len())) % count
}

/// The distance of each distinct pair among `draws`, and how often it was drawn.
fn sample(
    images: Labelled<'_>,
    draws: usize,
    draw: impl FnMut(usize) -> [usize; 2],
) -> Vec<(f64, usize)> {
    let mut pairs: Vec<[usize; 2]> = (0..draws)
        .map(draw)
        .map(|[a, b]| [a.min(b), a.max(b)])
        .collect();
    pairs.sort_unstable();
    let measure = |repeats: &[[usize; 2]]| {
        let [a, b] = repeats[0];
        (distance(images.row(a), images.row(b)), repeats.len())
    };
    pairs.chunk_by(|a, b| a == b).map(measure).collect()
}

/// The Euclidean distance that a verifier is fitted on, and so the one to give it.
pub(crate) fn distance(a: &[f32], b: &[f32]) -> f64 {
    let differences = a.iter().zip(b).map(|(&a, &b)| f64::from(a) - f64::from(b));
    let square: f64 = differences.map(|difference| difference * difference).sum();
    square.sqrt()
}

/// A pair, as the logistic regression sees it.
#[derive(Clone, Copy)]
struct Example {
    /// Half the squared distance.
    k: f64,
    /// The probability of "same" to fit.
    target: f64,
    weight: f64,
}

/// Platt's smoothed targets. Pairs share images, so they are worth no more observations than there
/// are images.
fn training_examples(pairs: &[(f64, usize)], same: bool, images: usize) -> Vec<Example> {
    let smoothing = 1.0 / (pairs.len().min(images) + 2) as f64;
    let target = if same { 1.0 - smoothing } else { smoothing };
    let example = |&(distance, repeats): &(f64, usize)| Example {
        k: distance * distance / 2.0,
        target,
        weight: repeats as f64 / (2 * FITTED_PAIRS) as f64,
    };
    pairs.iter().map(example).collect()
}

pub(crate) fn sigmoid(logit: f64) -> f64 {
    1.0 / (1.0 + (-logit).exp())
}

/// Logistic regression on the warped distance, by damped Newton steps: `[intercept, a]` and the
/// loss.
fn fit_line(examples: &[Example], b: f64) -> ([f64; 2], f64) {
    let warped: Vec<f64> = examples.iter().map(|example| warp(example.k, b)).collect();
    let mut line = [0.0, *SLOPES.start()];
    let (mut loss, mut step) = loss_and_newton_step(examples, &warped, line);
    for _ in 0..MOST_NEWTON_STEPS {
        let trial = [line[0] + step[0], line[1] + step[1]];
        let (trial_loss, next_step) = loss_and_newton_step(examples, &warped, trial);
        let gain = loss - trial_loss;
        if gain > 0.0 {
            line = trial;
            loss = trial_loss;
            step = next_step;
        } else {
            step = step.map(|part| part / 2.0);
        }
        if gain.abs() < 1e-9 {
            break;
        }
    }
    (line, loss)
}

/// The cross-entropy of the log-odds `intercept − a·x`, and the step that keeps `a` within
/// `SLOPES`.
fn loss_and_newton_step(
    examples: &[Example],
    warped: &[f64],
    [intercept, a]: [f64; 2],
) -> (f64, [f64; 2]) {
    let mut loss = 0.0;
    let mut intercept_gradient = 0.0;
    let mut slope_gradient = 0.0;
    // The sums of 1, x and x², weighted by the variance of each answer, make up the Hessian.
    let mut moments = [0.0; 3];
    for (example, &x) in examples.iter().zip(warped) {
        let logit = intercept - a * x;
        // The odds of the less likely answer cannot overflow.
        let odds = (-logit.abs()).exp();
        loss += example.weight * (logit.max(0.0) + odds.ln_1p() - example.target * logit);
        let probability = if logit > 0.0 { 1.0 } else { odds } / (1.0 + odds);
        let error = example.weight * (probability - example.target);
        intercept_gradient += error;
        slope_gradient -= error * x;
        let variance = example.weight * probability * (1.0 - probability);
        moments[0] += variance;
        moments[1] += variance * x;
        moments[2] += variance * x * x;
    }
    let mean_x = moments[1] / moments[0];
    let curvature = (moments[2] - mean_x * moments[1])
        .max(1e-12 * moments[2])
        .max(f64::MIN_POSITIVE);
    let next_a = a - (slope_gradient + mean_x * intercept_gradient) / curvature;
    let slope_step = next_a.clamp(*SLOPES.start(), *SLOPES.end()) - a;
    // The intercept's step is solved after the clamp, so that it suits the slope actually taken.
    let intercept_step = mean_x * slope_step - intercept_gradient / moments[0];
    (loss, [intercept_step, slope_step])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rows<'a>(descriptors: &'a [f32], dim: usize, labels: &'a [usize]) -> Labelled<'a> {
        let groups = None;
        Labelled {
            descriptors,
            dim,
            labels,
            groups,
        }
    }

    #[test]
    fn a_second_shot_is_no_evidence_that_a_class_is_tight() {
        let (once, labels) = blobs(300, 3, 2.0);
        let twice = once.repeat(2);
        let groups = Vec::from_iter(0..labels.len()).repeat(2);
        let repeated = labels.repeat(2);
        let shots = rows(&twice, 4, &repeated).in_groups(Some(&groups));
        let [once, twice] =
            [rows(&once, 4, &labels), shots].map(|rows| Verifier::fit(rows, &[], 0.01).unwrap());
        for distance in [0.0, 2.0, 4.0] {
            assert!((once.probability(distance) - twice.probability(distance)).abs() < 0.02);
        }
    }

    /// Unit Gaussians in four dimensions, about means with the standard deviation `spread`.
    fn blobs(classes: usize, each: usize, spread: f32) -> (Vec<f32>, Vec<usize>) {
        let mut rng = Rng::new(3, "test");
        let means: Vec<f32> = (0..classes * 4).map(|_| spread * rng.normal()).collect();
        let labels: Vec<usize> = (0..classes * each).map(|row| row % classes).collect();
        (
            (0..labels.len() * 4)
                .map(|at| means[at % means.len()] + rng.normal())
                .collect(),
            labels,
        )
    }

    #[test]
    fn gaussian_classes_give_the_analytic_probability_and_rate() {
        let (descriptors, labels) = blobs(3_000, 3, 2.0);
        let verifier = Verifier::fit(rows(&descriptors, 4, &labels), &[], 0.01).unwrap();
        // A difference has the variance 2 in each dimension within a class, and 10 between classes.
        for distance in [1.0f64, 2.0, 3.0, 4.0, 5.0, 7.0] {
            let exact = sigmoid(2.0 * 5f64.ln() - distance * distance * (1.0 / 4.0 - 1.0 / 20.0));
            assert!(
                (verifier.probability(distance) - exact).abs() < 0.02,
                "{verifier:?} at {distance}"
            );
        }
        let x = verifier.threshold.unwrap().value.powi(2) / 10.0;
        let chi_squared_cdf = 1.0 - (-x / 2.0).exp() * (1.0 + x / 2.0);
        assert!((chi_squared_cdf - 0.01).abs() < 0.002, "{chi_squared_cdf}");
        assert_eq!(
            (verifier.accepts(0.1), verifier.accepts(9.0)),
            (Some(true), Some(false))
        );
    }

    #[test]
    fn repeated_draws_of_a_few_pairs_are_no_evidence() {
        let (descriptors, labels) = blobs(2, 3, 1e4);
        let verifier = Verifier::fit(rows(&descriptors, 4, &labels), &[], 0.01).unwrap();
        assert_eq!(verifier.accepts(0.0), None);
        assert!(
            (0.8..0.95).contains(&verifier.probability(2.0)),
            "{verifier:?}"
        );
        assert_eq!(
            Verifier::fit(rows(&descriptors, 4, &labels), &[], 0.1)
                .unwrap()
                .threshold
                .unwrap()
                .count,
            9
        );
    }

    #[test]
    fn useless_descriptors_still_give_a_valid_decreasing_probability() {
        for descriptors in [[0.0; 4], [0.0, 9.0, 9.0, 0.0], [0.0, 1e30, f32::NAN, 1.0]] {
            let verifier = Verifier::fit(rows(&descriptors, 1, &[0, 0, 1, 1]), &[], 0.5).unwrap();
            verifier.validate().unwrap();
            assert!(
                verifier.probability(1.0) > verifier.probability(1e6),
                "{verifier:?}"
            );
            assert!(
                Verifier {
                    a: -1.0,
                    ..verifier
                }
                .validate()
                .is_err()
            );
        }
    }

    #[test]
    fn one_image_a_class_and_estimates_do_as_well_as_pairs() {
        let (descriptors, labels) = blobs(3_000, 2, 2.0);
        let from_pairs = Verifier::fit(rows(&descriptors, 4, &labels), &[], 0.01).unwrap();
        let mut rng = Rng::new(4, "test");
        let estimates = [0; 3_000].map(|_| {
            let from_mean = [0; 4].map(|_| rng.normal());
            distance(&from_mean, &[0.0; 4]) * 2f64.sqrt()
        });
        let firsts = rows(&descriptors[..4 * 3_000], 4, &labels[..3_000]);
        let estimated = Verifier::fit(firsts, &estimates, 0.01).unwrap();
        for distance in [1.0, 3.0, 5.0] {
            let gap = estimated.probability(distance) - from_pairs.probability(distance);
            assert!(gap.abs() < 0.03, "{gap} at {distance}");
        }
        let [a, b] = [estimated, from_pairs].map(|it| it.threshold.unwrap().value);
        assert!((a / b - 1.0).abs() < 0.05);
    }

    #[test]
    fn both_kinds_of_pair_are_needed() {
        assert_eq!(Verifier::fit(rows(&[0.0, 1.0], 1, &[0, 0]), &[], 0.1), None);
        assert_eq!(Verifier::fit(rows(&[0.0, 1.0], 1, &[0, 1]), &[], 0.1), None);
    }
}
