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
/// Above this many classes, a row's far distances are gathered in bins.
const MOST_COLUMNS: usize = 512;
/// A bin holds one distance for every this many that are nearer, so 100,000 fill about 300 bins.
const NEARER_PER_BINNED: usize = 32;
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
    /// Minimises the class-balanced negative log-likelihood. `costs_of` gives a row's half squared
    /// distance to each of the `classes`, and is asked only about a sample of the rows.
    ///
    /// Rows whose label is not below `classes` are ignored. With nothing to fit, the result is the
    /// default.
    pub(crate) fn fit(
        costs_of: impl Fn(usize) -> Vec<f32> + Sync,
        classes: usize,
        labels: &[usize],
    ) -> Self {
        Problem::new(costs_of, classes, labels, classes > MOST_COLUMNS).solve()
    }

    /// The logit of a class at the half squared distance `k`, before its prior.
    pub(crate) fn logit(&self, k: f32) -> f64 {
        -self.a * warp(k.into(), self.b)
    }

    /// The log-probability of each class, given one image's half squared distances `k`.
    pub(crate) fn log_probabilities(&self, k: &[f32], log_priors: &[f64], out: &mut [f64]) {
        for ((logit, &k), log_prior) in out.iter_mut().zip(k).zip(log_priors) {
            *logit = log_prior + self.logit(k);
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

struct Row {
    /// A half squared distance for each column.
    k: Vec<f32>,
    /// The column of the row's own class.
    label: usize,
    weight: f64,
}

struct Problem {
    rows: Vec<Row>,
    classes: usize,
    /// How many classes each column stands for.
    widths: Vec<usize>,
    /// The share of each target given to the wrong classes. As in Platt scaling, `n` rows without
    /// an error are evidence for an error rate of `1/(n + 2)`, not of zero.
    smoothing: f64,
}

impl Problem {
    fn new(
        costs_of: impl Fn(usize) -> Vec<f32> + Sync,
        classes: usize,
        labels: &[usize],
        is_binned: bool,
    ) -> Self {
        let widths = if is_binned {
            bin_widths(classes)
        } else {
            vec![1; classes]
        };
        let row = |(at, weight): (usize, f64)| {
            let k = costs_of(at);
            let label = labels[at];
            if is_binned {
                Row {
                    k: binned(k, label, &widths),
                    label: 0,
                    weight,
                }
            } else {
                Row { k, label, weight }
            }
        };
        let rows: Vec<Row> = sample(classes, labels).into_par_iter().map(row).collect();
        Self {
            smoothing: 1.0 / (rows.len() + 2) as f64,
            rows,
            classes,
            widths,
        }
    }

    fn solve(&self) -> Posterior {
        if self.classes < 2 || self.rows.is_empty() {
            return Posterior::default();
        }
        let distances = self.rows.iter().flat_map(|row| &row.k).map(|&k| k.into());
        // Each search for the slope starts from the last one's result.
        let mut a = 1.0;
        let b = best_scale(distances, |b| {
            let loss;
            (a, loss) = self.best_slope(b, a);
            loss
        });
        Posterior {
            a: self.best_slope(b, a).0,
            b,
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

    /// Rows × columns: each warped distance less the smallest of its row.
    fn excess(&self, b: f64) -> Vec<f64> {
        let mut excess = vec![0.0; self.rows.len() * self.widths.len()];
        let rows = excess.par_chunks_mut(self.widths.len()).zip(&self.rows);
        rows.with_min_len(CHUNK_ROWS).for_each(|(excess, row)| {
            for (value, &k) in excess.iter_mut().zip(&row.k) {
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
            let mut sum = 0.0;
            for (&value, &width) in excess.iter().zip(&self.widths) {
                sum += width as f64 * value;
                let odds = width as f64 * (-a * value).exp();
                total += odds;
                first_moment += odds * value;
                second_moment += odds * value * value;
            }
            // The mean excess under the smoothed label, and under the posterior.
            let own = excess[row.label];
            let others = (sum - own) / (self.classes - 1) as f64;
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
            .zip(excess.par_chunks(CHUNK_ROWS * self.widths.len()));
        let sums: Vec<_> = chunks
            .map(|(rows, excess)| {
                rows.iter()
                    .zip(excess.chunks(self.widths.len()))
                    .map(of_row)
                    .fold([0.0; 3], add)
            })
            .collect();
        sums.into_iter().fold([0.0; 3], add)
    }
}

/// A seeded sample of the rows, with weights that give each class in it the same say.
fn sample(classes: usize, labels: &[usize]) -> Vec<(usize, f64)> {
    let mut rng = Rng::new(0, "posterior");
    let mut by_class = rows_by_class(labels);
    by_class.retain(|rows| labels[rows[0]] < classes);
    if by_class.len() > ENOUGH_ROWS {
        rng.shuffle(&mut by_class);
        by_class.truncate(ENOUGH_ROWS);
    }
    let present = by_class.len();
    let enough = (ENOUGH_DISTANCES / classes.max(1)).max(ENOUGH_ROWS);
    let mut sample = Vec::new();
    for mut rows in by_class {
        rng.shuffle(&mut rows);
        rows.truncate(enough.div_ceil(present));
        let weight = 1.0 / (rows.len() * present) as f64;
        sample.extend(rows.into_iter().map(|row| (row, weight)));
    }
    sample
}

/// A column for a row's own class, and then bins that widen from the nearest class on.
fn bin_widths(classes: usize) -> Vec<usize> {
    let mut widths = Vec::new();
    let mut placed = 0;
    while placed < classes {
        let width = (placed / NEARER_PER_BINNED).clamp(1, classes - placed);
        widths.push(width);
        placed += width;
    }
    widths
}

/// The distance to the class `label`, and then the median of each bin of the others.
fn binned(mut k: Vec<f32>, label: usize, widths: &[usize]) -> Vec<f32> {
    k.swap(0, label);
    k[1..].sort_unstable_by(f32::total_cmp);
    let mut medians = Vec::with_capacity(widths.len());
    let mut start = 0;
    for width in widths {
        medians.push(k[start + width / 2]);
        start += width;
    }
    medians
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `k` is rows × classes.
    fn fit_table(k: &[f32], classes: usize, labels: &[usize]) -> Posterior {
        Posterior::fit(
            |row| k[row * classes..][..classes].to_vec(),
            classes,
            labels,
        )
    }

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
            let fit = fit_table(&k, 3, &labels);
            assert!(
                (fit.a / truth.a - 1.0).abs() < 0.15 && (fit.b / truth.b).ln().abs() < 0.4,
                "{fit:?}"
            );
        }
    }

    #[test]
    fn separated_rows_earn_only_the_confidence_that_their_number_supports() {
        for far in [50.0, 1e8] {
            let fit = fit_table(&[1.0, far, far, 1.0].repeat(4), 2, &[0, 1].repeat(4));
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
        let fit = fit_table(&[1.0, 9.0].repeat(100), 2, &labels);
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
            let fit = fit_table(&k, classes, &labels);
            fit.validate().unwrap();
            let p = probabilities(fit, &[2.0, 1.0, 1e8, f32::NAN]);
            assert!(
                (p.iter().sum::<f64>() - 1.0).abs() < 1e-12 && p[1] > p[0] && p[0] >= p[2],
                "{fit:?}: {p:?}"
            );
        }
    }

    #[test]
    fn binning_many_classes_hardly_changes_the_probabilities() {
        const CLASSES: usize = 2_000;
        // Some rows lie nearer to other classes than to their own.
        let costs_of = |row: usize| {
            let mut rng = Rng::new(row as u64, "test");
            let mut k: Vec<f32> = (0..CLASSES)
                .map(|_| 60.0 * (0.6 * rng.normal()).exp())
                .collect();
            k[row] = 5.0 * (0.7 * rng.normal()).exp();
            k
        };
        let labels: Vec<usize> = (0..60).collect();
        let whole = Problem::new(costs_of, CLASSES, &labels, false).solve();
        let binned = Posterior::fit(costs_of, CLASSES, &labels);
        assert_ne!(whole, binned);
        for row in labels {
            let [p, q] = [whole, binned].map(|fit| probabilities(fit, &costs_of(row))[row]);
            assert!((p - q).abs() < 0.01, "{p} and {q}: {whole:?}, {binned:?}");
        }
        assert_eq!(bin_widths(100_000).iter().sum::<usize>(), 100_000);
        assert!(bin_widths(100_000).len() < MOST_COLUMNS);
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
            [1, 3].map(|threads| pool(threads).install(|| fit_table(&k, 3, &labels)));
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
