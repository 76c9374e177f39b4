//! What held-out images say about each branch: its weight, and whether it is worth its time.
//!
//! There are often only a few dozen of them. So a weight is one variance, and not the best of a
//! search, and branches are compared by likelihood, which is steadier than accuracy.

use super::projection::{Joint, Weighted};
use crate::Result;
use crate::base::lists::label_counts;
use crate::model::Descriptors;
use crate::stats::calibrate::Posterior;
use crate::stats::neighbours::squared_distance;
use crate::train::fit::nearest_means;

/// A branch is worth its time if the mean log-probability of the right class falls by more than this
/// without it. That is about half a point of accuracy.
const LEAST_GAIN: f64 = 0.015;
/// It is dropped only if its gain is so many standard errors below that. Few images cannot show that
/// a branch adds little, and dropping on their word costs about a point of accuracy.
const STANDARD_ERRORS: f64 = 2.0;
/// A branch whose classes had no distance between them would have no axes.
const LEAST_REACH: f64 = 0.01;
/// Beside a patch layer, another branch's weight is cut to this share. Its errors have heavier tails
/// than its variance shows, and in grouped cross-validation they outvoted the better branch.
const SHARE_BESIDE_PATCHES: f64 = 0.5;

/// One candidate, in its discriminant space.
#[derive(Clone, Copy)]
pub(super) struct Part<'a> {
    pub means: &'a Descriptors,
    /// Of every validation image.
    pub held_out: &'a Descriptors,
    pub cost: f64,
    /// If its means come from out of fold, the variance about them. All the training images then
    /// give its weight.
    pub known_variance: Option<f64>,
}

#[derive(Clone)]
pub(super) struct HeldOut<'a> {
    pub parts: Vec<Part<'a>>,
    /// The validation images that have a say, and their classes.
    pub rows: Vec<usize>,
    pub labels: Vec<usize>,
    /// The numbers in the joined descriptor.
    pub dim: usize,
    pub may_drop: bool,
}

/// A calibrated join, ready to classify any validation image.
pub(super) struct Judge {
    means: Descriptors,
    held_out: Descriptors,
    posterior: Posterior,
}

impl HeldOut<'_> {
    pub(super) fn classes(&self) -> usize {
        self.parts[0].means.rows().len()
    }

    /// Of each part alone, unless no image has a say.
    pub(super) fn accuracies(&self) -> Vec<f64> {
        let accuracy = |part: &Part<'_>| {
            let found = nearest_means(part.means, &part.held_out.pick(&self.rows));
            let hits = found.iter().zip(&self.labels).filter(|(a, b)| a == b);
            hits.count() as f64 / self.rows.len() as f64
        };
        let parts = self.parts.iter().filter(|_| !self.rows.is_empty());
        parts.map(accuracy).collect()
    }

    /// With a say only for the images whose row passes `keep`.
    pub(super) fn keeping(&self, keep: impl Fn(usize) -> bool) -> Self {
        let images = self.rows.iter().copied().zip(self.labels.iter().copied());
        let (rows, labels) = images.filter(|&(row, _)| keep(row)).unzip();
        Self {
            rows,
            labels,
            ..self.clone()
        }
    }

    /// Starts with every branch, and tries to do without each, the slowest first.
    pub(super) fn choose(&self) -> Result<Joint> {
        let mut kept: Vec<usize> = (0..self.parts.len()).collect();
        if !self.may_drop || self.rows.is_empty() {
            return self.joint(&kept);
        }
        let mut slowest_first = kept.clone();
        slowest_first.sort_by(|&a, &b| self.parts[b].cost.total_cmp(&self.parts[a].cost));
        let mut best = self.losses(&kept)?;
        for part in slowest_first {
            let others: Vec<usize> = kept
                .iter()
                .copied()
                .filter(|&other| other != part)
                .collect();
            if others.is_empty() {
                break;
            }
            let losses = self.losses(&others)?;
            if largest_likely_rise(&best, &losses) <= LEAST_GAIN {
                kept = others;
                if mean(&losses) < mean(&best) {
                    best = losses;
                }
            }
        }
        self.joint(&kept)
    }

    fn joint(&self, kept: &[usize]) -> Result<Joint> {
        let weighted = |&index: &usize| {
            let part = &self.parts[index];
            let reach = self.reach(part);
            let means = part.means.scaled(reach);
            let variance = part
                .known_variance
                .unwrap_or_else(|| self.variance(part, &means));
            // This brings a branch to the units of held-out images. One that has merely learned its
            // training images by heart spreads the others widely, and so counts for little.
            let mut weight = 1.0;
            if variance.is_normal() {
                weight /= variance.sqrt();
            }
            if self.is_beside_patches(part) {
                weight *= SHARE_BESIDE_PATCHES;
            }
            Weighted {
                part: index,
                means,
                reach,
                weight,
            }
        };
        Joint::new(&Vec::from_iter(kept.iter().map(weighted)), self.dim)
    }

    /// Whether another part was fitted out of fold, as a patch layer's is, and this one was not.
    fn is_beside_patches(&self, part: &Part<'_>) -> bool {
        part.known_variance.is_none() && self.parts.iter().any(|it| it.known_variance.is_some())
    }

    /// How far new images get towards their class's mean, as a share of the way from the centre.
    /// Those of rare classes fall short, and would be taken for the commonest. It matters beside a
    /// part whose means are those of new images already, which this one would otherwise outvote.
    fn reach(&self, part: &Part<'_>) -> f32 {
        if !self.is_beside_patches(part) || self.rows.is_empty() {
            return 1.0;
        }
        let along_mean = |points: &Descriptors, rows: &[usize]| {
            let product = |(&row, &label): (&usize, &usize)| {
                let pairs = points.row(row).iter().zip(part.means.row(label));
                f64::from(pairs.map(|(a, b)| a * b).sum::<f32>())
            };
            mean(&self.balanced(rows.iter().zip(&self.labels).map(product)))
        };
        let reached = along_mean(part.held_out, &self.rows);
        let whole_way = along_mean(part.means, &self.labels);
        (reached / whole_way.max(f64::MIN_POSITIVE)).clamp(LEAST_REACH, 1.0) as f32
    }

    /// Of the held-out images about these `means`, averaged over the axes.
    fn variance(&self, part: &Part<'_>, means: &Descriptors) -> f64 {
        let deviation = |(&row, &label): (&usize, &usize)| {
            f64::from(squared_distance(part.held_out.row(row), means.row(label)))
        };
        let squares = self.rows.iter().zip(&self.labels).map(deviation);
        mean(&self.balanced(squares)) / means.dim() as f64
    }

    /// A value for each image that has a say, weighted so that every class counts alike in the mean.
    fn balanced(&self, values: impl Iterator<Item = f64>) -> Vec<f64> {
        let counts = label_counts(self.labels.iter().copied(), self.classes());
        let present = counts.iter().filter(|&&count| count > 0).count();
        let even_share = self.labels.len() as f64 / present as f64;
        let weighted = |(value, &label): (f64, &usize)| value * even_share / counts[label] as f64;
        values.zip(&self.labels).map(weighted).collect()
    }

    pub(super) fn judge(&self, joint: &Joint) -> Judge {
        let mut judge = Judge {
            means: joint.apply(|map| self.parts[map.part].means.scaled(map.reach)),
            held_out: joint.apply(|map| self.parts[map.part].held_out.clone()),
            posterior: Posterior::default(),
        };
        let costs_of = |at: usize| judge.costs(self.rows[at]);
        judge.posterior = Posterior::fit(costs_of, self.classes(), &self.labels);
        judge
    }

    /// For each image, the negative log-probability of the right class with these branches.
    fn losses(&self, kept: &[usize]) -> Result<Vec<f64>> {
        let judge = self.judge(&self.joint(kept)?);
        let mut logs = vec![0.0; self.classes()];
        let images = self.rows.iter().zip(&self.labels);
        let mut losses = Vec::new();
        for (&row, &label) in images {
            judge.log_probabilities(row, &mut logs);
            losses.push(-logs[label]);
        }
        Ok(self.balanced(losses.into_iter()))
    }
}

fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

/// The upper end of the interval for the mean rise of the same images' losses.
fn largest_likely_rise(before: &[f64], after: &[f64]) -> f64 {
    let rises: Vec<f64> = after.iter().zip(before).map(|(a, b)| a - b).collect();
    let rise = mean(&rises);
    let squares: Vec<f64> = rises.iter().map(|each| (each - rise).powi(2)).collect();
    rise + STANDARD_ERRORS * (mean(&squares) / rises.len() as f64).sqrt()
}

impl Judge {
    fn costs(&self, row: usize) -> Vec<f32> {
        self.means
            .half_squared_distances(self.held_out.row(row))
            .collect()
    }

    pub(super) fn log_probabilities(&self, row: usize, out: &mut [f64]) {
        let equal_priors = vec![0.0; out.len()];
        self.posterior
            .log_probabilities(&self.costs(row), &equal_priors, out);
    }
}
