//! A selection of loaded samples.

use std::collections::HashMap;

use super::Samples;
use crate::Result;
use crate::base::rng::Rng;

/// Some rows of loaded samples, with their labels.
#[derive(Clone)]
pub(crate) struct Rows<'a> {
    pub samples: &'a Samples,
    /// Positions in `samples`.
    pub rows: Vec<usize>,
    /// One for each of `rows`.
    pub labels: Vec<usize>,
}

impl<'a> Rows<'a> {
    pub(crate) fn all(samples: &'a Samples, labels: &[usize]) -> Self {
        Self {
            samples,
            rows: (0..samples.len()).collect(),
            labels: labels.to_vec(),
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.rows.len()
    }

    pub(crate) fn read(&self, index: usize, out: &mut [f32]) -> Result<()> {
        self.samples.read(self.rows[index], out)
    }

    pub(crate) fn pick(&self, indices: &[usize]) -> Self {
        let pick = |from: &[usize]| indices.iter().map(|&index| from[index]).collect();
        Self {
            samples: self.samples,
            rows: pick(&self.rows),
            labels: pick(&self.labels),
        }
    }

    /// The most rows that have the same number from each class.
    pub(crate) fn balanced_len(&self) -> usize {
        let mut counts: HashMap<usize, usize> = HashMap::new();
        for &label in &self.labels {
            *counts.entry(label).or_default() += 1;
        }
        counts.len() * counts.values().min().unwrap_or(&0)
    }

    /// At most `limit` rows, from each class in turn, so that any run of them mixes the classes.
    pub(crate) fn mixed(&self, limit: usize) -> Self {
        let mut order: Vec<usize> = (0..self.len()).collect();
        Rng::new(0, "mixing").shuffle(&mut order);
        let classes = self.labels.iter().max().map_or(0, |last| last + 1);
        // The n-th image of each class goes in round n.
        let mut seen = vec![0_usize; classes];
        let mut round_of = vec![0; self.len()];
        for &index in &order {
            let class = self.labels[index];
            round_of[index] = seen[class];
            seen[class] += 1;
        }
        order.sort_by_key(|&index| round_of[index]);
        order.truncate(limit);
        self.pick(&order)
    }
}
