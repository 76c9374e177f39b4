//! Scores read off a ROC curve: for verifying pairs, and for any score that should separate two
//! groups.

use std::collections::BTreeMap;

use serde::Serialize;

/// True-accept rates are reported at one false accept in this many different pairs.
const PAIRS_PER_FALSE_ACCEPT: [usize; 4] = [10, 100, 1_000, 10_000];

/// How well distance tells pairs of one class from pairs of two. Scores are fractions.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct PairMetrics {
    /// The number of pairs that show one class.
    pub same_pairs: usize,
    /// The number of pairs that show two classes.
    pub different_pairs: usize,
    /// The area under the ROC curve: the chance that a same pair is nearer than a different pair.
    pub auroc: Option<f64>,
    /// The equal error rate, where false accepts and false rejects are equally common.
    pub eer: Option<f64>,
    /// The true-accept rate at false-accept rates from 0.1 to 0.0001.
    pub tar_at_far: Vec<OperatingPoint>,
    /// For each field that is or contains `None`, the reason.
    pub undefined: BTreeMap<String, String>,
}

/// The best that any threshold does within a false-accept rate.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct OperatingPoint {
    /// The largest share of different pairs that may be accepted.
    pub far: f64,
    /// The share of same pairs accepted. `None` if there are fewer than `1/far` different pairs.
    pub tar: Option<f64>,
}

impl PairMetrics {
    /// Scores the distance of each pair against whether it truly shows one class.
    pub(crate) fn new<T: Copy + Into<f64>>(distances: &[T], same: &[bool]) -> Self {
        let same_pairs = same.iter().filter(|&&same| same).count();
        let different_pairs = same.len() - same_pairs;
        let curve = Roc::new(distances.iter().map(|&distance| -distance.into()), same);
        let point = |pairs: usize| OperatingPoint {
            far: 1.0 / pairs as f64,
            tar: curve
                .as_ref()
                .filter(|_| different_pairs >= pairs)
                .map(|curve| curve.true_rate(different_pairs / pairs)),
        };
        let tar_at_far = PAIRS_PER_FALSE_ACCEPT.map(point).to_vec();

        let mut undefined = BTreeMap::new();
        if curve.is_none() {
            let both = same_pairs > 0 && different_pairs > 0;
            let reason = if both {
                "a distance is not a number"
            } else {
                "it needs both same and different pairs"
            };
            undefined.extend(
                ["auroc", "eer", "tar_at_far"].map(|key| (key.to_owned(), reason.to_owned())),
            );
        } else if tar_at_far.iter().any(|point| point.tar.is_none()) {
            let reason = format!(
                "{different_pairs} different pairs cannot show a rate below 1 in {different_pairs}"
            );
            undefined.insert("tar_at_far".to_owned(), reason);
        }
        Self {
            same_pairs,
            different_pairs,
            auroc: curve.as_ref().map(Roc::area),
            eer: curve.as_ref().and_then(Roc::equal_error_rate),
            tar_at_far,
            undefined,
        }
    }
}

/// The chance that a positive scores higher than a negative, with ties counting half.
/// `None` unless both kinds are present and every score is a number.
pub(super) fn auroc<T: Copy + Into<f64>>(scores: &[T], positives: &[bool]) -> Option<f64> {
    Roc::new(scores.iter().map(|&score| score.into()), positives).map(|curve| curve.area())
}

/// A receiver operating characteristic, in counts.
struct Roc {
    /// The negatives and the positives accepted, at each distinct threshold from the strictest on.
    corners: Vec<[f64; 2]>,
    negatives: f64,
    positives: f64,
}

impl Roc {
    fn new(scores: impl Iterator<Item = f64>, positives: &[bool]) -> Option<Self> {
        let mut ranked: Vec<(f64, bool)> = scores.zip(positives.iter().copied()).collect();
        ranked.sort_unstable_by(|a, b| b.0.total_cmp(&a.0));
        let mut accepted = [0.0; 2];
        let mut corners = vec![accepted];
        for tied in ranked.chunk_by(|a, b| a.0 == b.0) {
            for &(_, positive) in tied {
                accepted[usize::from(positive)] += 1.0;
            }
            corners.push(accepted);
        }
        let [negatives, positives] = accepted;
        let usable =
            negatives > 0.0 && positives > 0.0 && ranked.iter().all(|(score, _)| !score.is_nan());
        usable.then_some(Self {
            corners,
            negatives,
            positives,
        })
    }

    fn area(&self) -> f64 {
        let trapezia = self
            .corners
            .windows(2)
            .map(|ends| (ends[1][0] - ends[0][0]) * (ends[0][1] + ends[1][1]) / 2.0);
        trapezia.sum::<f64>() / (self.negatives * self.positives)
    }

    /// Where the straight line between two corners crosses equal error rates.
    fn equal_error_rate(&self) -> Option<f64> {
        // The false-accept rate less the false-reject rate, which rises along the curve.
        let gap = |[negatives, positives]: [f64; 2]| {
            negatives / self.negatives - (1.0 - positives / self.positives)
        };
        let ends = self.corners.windows(2).find(|ends| gap(ends[1]) >= 0.0)?;
        let share = gap(ends[0]) / (gap(ends[0]) - gap(ends[1]));
        Some((ends[0][0] + share * (ends[1][0] - ends[0][0])) / self.negatives)
    }

    /// The best true-accept rate with at most this many negatives accepted.
    fn true_rate(&self, false_accepts: usize) -> f64 {
        let within = self
            .corners
            .partition_point(|corner| corner[0] <= false_accepts as f64);
        self.corners[within - 1][1] / self.positives
    }
}
