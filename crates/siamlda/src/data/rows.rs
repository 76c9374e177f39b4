//! A selection of loaded samples.

use std::collections::HashMap;

use super::Samples;
use crate::Result;
use crate::base::lists::counts;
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
        let counts = counts(&self.labels);
        counts.len() * counts.values().min().unwrap_or(&0)
    }

    /// At most `limit` rows, from each class in turn, so that any run of them mixes the classes.
    pub(crate) fn mixed(&self, limit: usize) -> Self {
        self.pick(&in_turns(&self.labels, limit, Rng::new(0, "mixing")))
    }
}

/// At most `limit` rows, in order, taken from each class in turn so that small classes are seen
/// too.
pub(crate) fn sample_rows(labels: &[usize], limit: usize) -> Vec<usize> {
    // The stream's name is a seed, so stored runs depend on it.
    let mut rows = in_turns(labels, limit, Rng::new(0, "report"));
    rows.sort_unstable();
    rows
}

/// A random row of each class, then another of each, and so on up to `limit`.
fn in_turns(labels: &[usize], limit: usize, mut rng: Rng) -> Vec<usize> {
    let mut rows: Vec<usize> = (0..labels.len()).collect();
    rng.shuffle(&mut rows);
    let mut taken: HashMap<usize, usize> = HashMap::new();
    let mut turns = vec![0; labels.len()];
    for &row in &rows {
        let count = taken.entry(labels[row]).or_default();
        turns[row] = *count;
        *count += 1;
    }
    rows.sort_by_key(|&row| turns[row]);
    rows.truncate(limit);
    rows
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sample_keeps_every_image_of_a_rare_class() {
        let labels: Vec<usize> = (0..1_000).map(|row| usize::from(row % 400 == 7)).collect();
        let rows = sample_rows(&labels, 20);
        assert!(
            rows.len() == 20 && [7, 407, 807].iter().all(|row| rows.contains(row)),
            "{rows:?}"
        );
        assert_eq!(sample_rows(&[1, 0, 1], 20), [0, 1, 2]);
    }
}
