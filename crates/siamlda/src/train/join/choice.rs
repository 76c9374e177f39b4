//! What held-out images say about each branch: its weight, and whether it is worth its time.
//!
//! There are often only a few dozen of them. So a weight is one variance, and not the best of a
//! search, and branches are compared by likelihood, which is steadier than accuracy.

use super::projection::{Joint, Weighted};
use crate::Result;
use crate::model::Descriptors;
use crate::stats::calibrate::Posterior;
use crate::train::fit::nearest_means;

/// A branch is worth its time if the mean log-probability of the right class falls by more than this
/// without it. That is about half a point of accuracy.
const LEAST_GAIN: f64 = 0.015;
/// It is dropped only if its gain is so many standard errors below that. Few images cannot show that
/// a branch adds little, and dropping on their word costs about a point of accuracy.
const STANDARD_ERRORS: f64 = 2.0;
/// A choice needs no more images than this.
const MOST_ROWS: usize = 2000;

/// One candidate, in its discriminant space.
#[derive(Clone, Copy)]
pub(super) struct Part<'a> {
    pub means: &'a Descriptors,
    /// Of every validation image.
    pub held_out: &'a Descriptors,
    pub cost: f64,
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
        let weighted = |&part: &usize| Weighted {
            part,
            means: self.parts[part].means,
            weight: self.weight(&self.parts[part]),
        };
        Joint::new(&Vec::from_iter(kept.iter().map(weighted)), self.dim)
    }

    /// It brings a branch to the units of held-out images. One that has merely learned its training
    /// images by heart spreads the others widely, and so counts for little.
    fn weight(&self, part: &Part<'_>) -> f64 {
        let rows = part.held_out.pick(&self.rows);
        let variance = rows.variance_about(part.means, &self.labels);
        if variance.is_normal() {
            variance.sqrt().recip()
        } else {
            1.0
        }
    }

    pub(super) fn judge(&self, joint: &Joint) -> Judge {
        let mut judge = Judge {
            means: joint.apply(|part| self.parts[part].means),
            held_out: joint.apply(|part| self.parts[part].held_out),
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
        let sample = images.step_by(self.rows.len().div_ceil(MOST_ROWS));
        let mut losses = Vec::new();
        for (&row, &label) in sample {
            judge.log_probabilities(row, &mut logs);
            losses.push(-logs[label]);
        }
        Ok(losses)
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
