//! Thresholds that hold their error rate on new images, whatever the distribution of the scores.

use serde::{Deserialize, Serialize};

use crate::Result;
use crate::base::error::ensure;

/// A class is rare with fewer training images than this, and than a quarter of the usual class's.
const FEW_IMAGES: usize = 20;

/// A conformal quantile: a new score, drawn like the held-out ones, lies strictly beyond `value`
/// with a probability of at most `rate`, and of more than `rate − 1/(count + 1)` unless scores tie.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Threshold {
    pub value: f64,
    pub rate: f64,
    /// The number of scores that it was taken from.
    pub count: usize,
}

impl Threshold {
    /// The value that a share `rate` of new scores exceeds, or else the number of scores that this
    /// rate needs.
    ///
    /// Scores that are not finite are ignored. No number is enough for a rate outside (0, 1).
    pub(crate) fn upper<T: Copy + Into<f64>>(
        scores: &[T],
        rate: f64,
    ) -> std::result::Result<Self, usize> {
        let negated = scores.iter().map(|&score| (-score.into(), 1));
        Self::lower_weighted(negated.collect(), rate).map(|lower| Self {
            value: -lower.value,
            ..lower
        })
    }

    /// The value that a share `rate` of new scores falls below, from (score, weight) pairs. Weights
    /// shift the quantile but add no evidence.
    pub(super) fn lower_weighted(
        mut scores: Vec<(f64, usize)>,
        rate: f64,
    ) -> std::result::Result<Self, usize> {
        if !(rate > 0.0 && rate < 1.0) {
            return Err(usize::MAX);
        }
        scores.retain(|(score, _)| score.is_finite());
        scores.sort_by(|a, b| a.0.total_cmp(&b.0));
        let count = scores.len();
        let rank = ((nudged(rate) * (count + 1) as f64) as usize).min(count);
        let needed = scores_needed(rate);
        let scores_below = rank.checked_sub(1).ok_or(needed)?;

        let total_weight: f64 = scores.iter().map(|&(_, weight)| weight as f64).sum();
        let weight_below = scores_below as f64 * total_weight / count as f64;
        let mut weight_so_far = 0;
        for (value, weight) in scores {
            weight_so_far += weight;
            if weight_so_far as f64 > weight_below {
                return Ok(Self { value, rate, count });
            }
        }
        Err(needed)
    }

    /// Checks values that were read from a file.
    pub(crate) fn validate(&self) -> Result<()> {
        let Self { value, rate, count } = *self;
        ensure!(
            value.is_finite(),
            "a threshold is {value}, which is not a finite number"
        );
        ensure!(
            rate > 0.0 && rate < 1.0,
            "a threshold's error rate is {rate:?}, which is not between 0 and 1"
        );
        ensure!(count > 0, "a threshold was taken from no images");
        Ok(())
    }
}

/// Keeps a product such as 0.29 × 100 from rounding to just under a whole number.
pub(super) fn nudged(rate: f64) -> f64 {
    rate * (1.0 + 1e-12)
}

/// The fewest scores from which a threshold for this rate can be taken.
pub(super) fn scores_needed(rate: f64) -> usize {
    ((1.0 / nudged(rate)).ceil() as usize - 1).max(1)
}

/// Replaces the unknown `scores` of rare classes by an even sample of the others. `counts` are the
/// training images of each class.
///
/// The mean of two or three defects lies far from the next one. That distance would set the
/// threshold for the good parts too, and new defects would pass as good. A rare class's own images
/// are flagged more often for this, which is the safe side.
pub(crate) fn without_rare_classes(
    mut scores: Vec<f32>,
    labels: &[usize],
    counts: &[usize],
) -> Vec<f32> {
    let mut sizes: Vec<usize> = labels.iter().map(|&label| counts[label]).collect();
    sizes.sort_unstable();
    let usual = sizes.get(sizes.len() / 2).copied().unwrap_or(0);
    let is_rare = |&row: &usize| counts[labels[row]] < FEW_IMAGES.min(usual.div_ceil(4));
    let (rare, common): (Vec<usize>, Vec<usize>) = (0..labels.len()).partition(is_rare);
    let mut others: Vec<f32> = common.iter().map(|&row| scores[row]).collect();
    others.sort_unstable_by(f32::total_cmp);
    for (nth, &row) in rare.iter().enumerate() {
        scores[row] = others[(2 * nth + 1) * others.len() / (2 * rare.len())];
    }
    scores
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::rng::Rng;

    #[test]
    fn a_left_out_score_lies_beyond_the_threshold_at_exactly_the_rate() {
        let mut rng = Rng::new(0, "test");
        let scores: Vec<f32> = (0..100).map(|_| rng.normal()).collect();
        for (rate, expected) in [(0.01, 1), (0.05, 5), (0.057, 5), (0.29, 29), (0.999, 99)] {
            let (mut above, mut below) = (0, 0);
            for left_out in 0..scores.len() {
                let mut rest = scores.clone();
                let score = f64::from(rest.remove(left_out));
                above += usize::from(score > Threshold::upper(&rest, rate).unwrap().value);
                below += usize::from(
                    score
                        < Threshold::lower_weighted(
                            rest.iter().map(|&score| (score.into(), 1)).collect(),
                            rate,
                        )
                        .unwrap()
                        .value,
                );
            }
            assert_eq!((above, below), (expected, expected), "rate {rate}");
        }
    }

    #[test]
    fn too_few_scores_give_the_number_needed() {
        for (rate, needed) in [(0.05, 19), (0.03, 33), (0.001, 999), (0.5, 1), (0.9, 1)] {
            assert_eq!(Threshold::upper(&vec![1.0; needed - 1], rate), Err(needed));
            assert_eq!(
                Threshold::upper(&vec![1.0; needed], rate),
                Ok(Threshold {
                    value: 1.0,
                    rate,
                    count: needed
                })
            );
        }
        assert_eq!(Threshold::upper(&[f64::NAN; 50], 0.05), Err(19));
        for rate in [0.0, 1.0, -0.1, f64::NAN] {
            assert_eq!(Threshold::upper(&[1.0; 50], rate), Err(usize::MAX));
        }
    }

    #[test]
    fn stored_nonsense_is_refused() {
        let good = Threshold {
            value: 1.0,
            rate: 0.05,
            count: 20,
        };
        assert!(good.validate().is_ok());
        for bad in [
            Threshold {
                value: f64::NAN,
                ..good
            },
            Threshold { rate: 1.0, ..good },
            Threshold { count: 0, ..good },
        ] {
            assert!(bad.validate().is_err());
        }
    }
}
