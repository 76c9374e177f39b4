//! Class probabilities from the distances to the class means.

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::rows_by_class;
use super::scale::{SLOPES, STORABLE, best_scale, warp};
use crate::Result;
use crate::base::error::ensure;
use crate::base::rng::Rng;

/// Two parameters need no more than this many distances, or this many rows when classes are many.
const ENOUGH_DISTANCES: usize = 500_000;
const ENOUGH_ROWS: usize = 1_000;
/// Rows are summed in chunks of a fixed size, so that the number of threads cannot change the fit.
const CHUNK_ROWS: usize = 128;

/// The logits `−a·log(1 + k/b)`, where `k` is half the squared distance to a class mean.
///
/// With `a = b` large this is the Gaussian posterior. Smaller values give heavier tails and the
/// same decision.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Posterior {
    pub a: f64,
    pub b: f64,
}

impl Default for Posterior {
    /// Gaussian near a mean and cautious far from all of them, for a model with no held-out images.
    fn default() -> Self {
        Self { a: 4.0, b: 4.0 }
    }
}

impl Posterior {
    /// Minimises the class-balanced negative log-likelihood. `half_squared_distances` is rows ×
    /// `classes`.
    ///
    /// Rows whose label is not below `classes` are ignored. With nothing to fit, the result is the
    /// default.
    pub(crate) fn fit(half_squared_distances: &[f32], classes: usize, labels: &[usize]) -> Self {
        let problem = Problem::new(half_squared_distances, classes, labels);
        if classes < 2 || problem.rows.is_empty() {
            return Self::default();
        }
        // Each search for the slope starts from the last one's result.
        let mut a = 1.0;
        let b = best_scale(half_squared_distances.iter().map(|&k| k.into()), |b| {
            let loss;
            (a, loss) = problem.best_slope(b, a);
            loss
        });
        Self {
            a: problem.best_slope(b, a).0,
            b,
        }
    }

    /// The log-probability of each class, given one image's half squared distances `k`.
    pub(crate) fn log_probabilities(&self, k: &[f32], log_priors: &[f64], out: &mut [f64]) {
        for ((logit, &k), log_prior) in out.iter_mut().zip(k).zip(log_priors) {
            *logit = log_prior - self.a * warp(k.into(), self.b);
        }
        // Log-softmax, from the largest logit so that no exponential overflows.
        let largest = out.iter().copied().fold(f64::NEG_INFINITY, f64::max);
        let total: f64 = out.iter().map(|logit| (logit - largest).exp()).sum();
        let log_total = total.ln();
        for logit in out {
            *logit = *logit - largest - log_total;
        }
    }

    /// Checks values that were read from a file.
    pub(crate) fn validate(&self) -> Result<()> {
        let Self { a, b } = self;
        ensure!(
            STORABLE.contains(a) && STORABLE.contains(b),
            "the calibration has a = {a:?} and b = {b:?}, but both must be positive and of \
             ordinary size"
        );
        Ok(())
    }
}

struct Row<'a> {
    k: &'a [f32],
    label: usize,
    weight: f64,
}

struct Problem<'a> {
    rows: Vec<Row<'a>>,
    classes: usize,
    /// The share of each target given to the wrong classes. As in Platt scaling, `n` rows without
    /// an error are evidence for an error rate of `1/(n + 2)`, not of zero.
    smoothing: f64,
}

impl<'a> Problem<'a> {
    fn new(k: &'a [f32], classes: usize, labels: &[usize]) -> Self {
        let mut groups = rows_by_class(labels);
        groups.retain(|group| labels[group[0]] < classes);
        let quota = (ENOUGH_DISTANCES / classes.max(1))
            .max(ENOUGH_ROWS)
            .div_ceil(groups.len().max(1));
        let mut rng = Rng::new(0, "posterior");
        let mut rows = Vec::new();
        let present = groups.len();
        for mut group in groups {
            rng.shuffle(&mut group);
            group.truncate(quota);
            let weight = 1.0 / (group.len() * present) as f64;
            rows.extend(group.iter().map(|&at| Row {
                k: &k[at * classes..][..classes],
                label: labels[at],
                weight,
            }));
        }
        Self {
            smoothing: 1.0 / (rows.len() + 2) as f64,
            rows,
            classes,
        }
    }

    /// The best `a` for this `b`, and its loss, by Newton's method inside a shrinking bracket.
    fn best_slope(&self, b: f64, mut a: f64) -> (f64, f64) {
        const TOLERANCE: f64 = 1e-5;
        let excess = self.excess(b);
        let (mut low, mut high) = SLOPES.into_inner();
        loop {
            let [loss, gradient, curvature] = self.loss_and_derivatives(&excess, a);
            if gradient > 0.0 {
                high = a;
            } else {
                low = a;
            }
            let newton = a - gradient / curvature;
            let has_settled = (newton / a - 1.0).abs() < TOLERANCE || high / low < 1.0 + TOLERANCE;
            if gradient == 0.0 || has_settled {
                return (a, loss);
            }
            let is_inside = low < newton && newton < high;
            a = if is_inside {
                newton
            } else {
                (low * high).sqrt()
            };
        }
    }

    /// Rows × classes: each warped distance less the smallest of its row.
    fn excess(&self, b: f64) -> Vec<f64> {
        let mut excess = vec![0.0; self.rows.len() * self.classes];
        let rows = excess.par_chunks_mut(self.classes).zip(&self.rows);
        rows.with_min_len(CHUNK_ROWS).for_each(|(excess, row)| {
            for (value, &k) in excess.iter_mut().zip(row.k) {
                *value = warp(k.into(), b);
            }
            let nearest = excess.iter().copied().fold(f64::INFINITY, f64::min);
            for value in excess {
                *value -= nearest;
            }
        });
        excess
    }

    /// The cross-entropy, and its first and second derivatives by `a`.
    fn loss_and_derivatives(&self, excess: &[f64], a: f64) -> [f64; 3] {
        let of_row = |(row, excess): (&Row, &[f64])| {
            let mut total = 0.0;
            let mut first_moment = 0.0;
            let mut second_moment = 0.0;
            for &value in excess {
                let odds = (-a * value).exp();
                total += odds;
                first_moment += odds * value;
                second_moment += odds * value * value;
            }
            // The mean excess under the smoothed label, and under the posterior.
            let own = excess[row.label];
            let others = (excess.iter().sum::<f64>() - own) / (self.classes - 1) as f64;
            let target = own + self.smoothing * (others - own);
            let mean = first_moment / total;

            let loss = a * target + total.ln();
            let variance = second_moment / total - mean * mean;
            [loss, target - mean, variance].map(|term| term * row.weight)
        };
        let add = |a: [f64; 3], b: [f64; 3]| [a[0] + b[0], a[1] + b[1], a[2] + b[2]];
        let chunks = self
            .rows
            .par_chunks(CHUNK_ROWS)
            .zip(excess.par_chunks(CHUNK_ROWS * self.classes));
        let sums: Vec<_> = chunks
            .map(|(rows, excess)| {
                rows.iter()
                    .zip(excess.chunks(self.classes))
                    .map(of_row)
                    .fold([0.0; 3], add)
            })
            .collect();
        sums.into_iter().fold([0.0; 3], add)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn probabilities(posterior: Posterior, k: &[f32]) -> Vec<f64> {
        let mut out = vec![f64::NAN; k.len()];
        posterior.log_probabilities(k, &vec![0.0; k.len()], &mut out);
        out.into_iter().map(f64::exp).collect()
    }

    /// Random distances to three classes, with labels drawn from `truth`.
    fn drawn_from(truth: Posterior, rows: usize) -> (Vec<f32>, Vec<usize>) {
        let mut rng = Rng::new(1, "test");
        let k: Vec<f32> = (0..rows * 3)
            .map(|_| truth.b as f32 * (1.5 * rng.normal()).exp())
            .collect();
        let draw = |k| {
            let (p, u) = (probabilities(truth, k), f64::from(rng.unit()));
            usize::from(u > p[0]) + usize::from(u > p[0] + p[1])
        };
        let labels = k.chunks(3).map(draw).collect();
        (k, labels)
    }

    #[test]
    fn the_fit_recovers_the_posterior_that_drew_the_labels() {
        for truth in [Posterior { a: 3.0, b: 5.0 }, Posterior { a: 2.0, b: 1e6 }] {
            let (k, labels) = drawn_from(truth, 12_000);
            let fit = Posterior::fit(&k, 3, &labels);
            assert!(
                (fit.a / truth.a - 1.0).abs() < 0.15 && (fit.b / truth.b).ln().abs() < 0.4,
                "{fit:?}"
            );
        }
    }

    #[test]
    fn separated_rows_earn_only_the_confidence_that_their_number_supports() {
        for far in [50.0, 1e8] {
            let fit = Posterior::fit(&[1.0, far, far, 1.0].repeat(4), 2, &[0, 1].repeat(4));
            assert!(
                (probabilities(fit, &[1.0, far])[0] - 0.9).abs() < 1e-3,
                "{fit:?}"
            );
        }
    }

    #[test]
    fn a_large_class_does_not_outweigh_a_small_one() {
        // Every row is nearer to class 0, so with equal weights the distances say nothing.
        let labels: Vec<usize> = (0..100).map(|row| usize::from(row < 2)).collect();
        let fit = Posterior::fit(&[1.0, 9.0].repeat(100), 2, &labels);
        assert!(
            (probabilities(fit, &[1.0, 9.0])[0] - 0.5).abs() < 0.01,
            "{fit:?}"
        );
    }

    #[test]
    fn any_handful_of_rows_gives_valid_probabilities_that_keep_the_decision() {
        let values = [0.0, 1e-9, 0.5, 3.0, 1e8, f32::INFINITY, f32::NAN];
        for seed in 0..200 {
            let mut rng = Rng::new(seed, "test");
            let (rows, classes) = (rng.below(5), 1 + rng.below(3));
            let k: Vec<f32> = (0..rows * classes)
                .map(|_| values[rng.below(values.len())])
                .collect();
            let labels: Vec<usize> = (0..rows).map(|_| rng.below(classes + 1)).collect();
            let fit = Posterior::fit(&k, classes, &labels);
            fit.validate().unwrap();
            let p = probabilities(fit, &[2.0, 1.0, 1e8, f32::NAN]);
            assert!(
                (p.iter().sum::<f64>() - 1.0).abs() < 1e-12 && p[1] > p[0] && p[0] >= p[2],
                "{fit:?}: {p:?}"
            );
        }
    }

    #[test]
    fn the_number_of_threads_does_not_change_the_fit() {
        let (k, labels) = drawn_from(Posterior::default(), 700);
        let pool = |threads| {
            rayon::ThreadPoolBuilder::new()
                .num_threads(threads)
                .build()
                .unwrap()
        };
        let [one, three] =
            [1, 3].map(|threads| pool(threads).install(|| Posterior::fit(&k, 3, &labels)));
        assert_eq!(one, three);
    }

    #[test]
    fn stored_nonsense_is_refused() {
        for bad in [0.0, -1.0, f64::NAN, f64::INFINITY, 1e-320] {
            assert!(Posterior { a: bad, b: 1.0 }.validate().is_err());
            assert!(Posterior { a: 1.0, b: bad }.validate().is_err());
        }
    }
}
