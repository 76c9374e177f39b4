//! Scores of the predicted labels and their probabilities.

use serde::Serialize;

const BINS: usize = 15;

/// The images whose confidence, the probability of the predicted label, lies in one range.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct ReliabilityBin {
    /// The range starts above this confidence.
    pub lower: f64,
    /// The range ends at this confidence.
    pub upper: f64,
    /// The number of images.
    pub count: usize,
    /// Their mean confidence.
    pub confidence: f64,
    /// The share of them that got the right label.
    pub accuracy: f64,
}

pub(super) struct Classification {
    pub accuracy: f64,
    pub accuracy_interval: [f64; 2],
    pub balanced_accuracy: f64,
    pub nll: f64,
    pub ece: f64,
    pub recall: Vec<Option<f64>>,
    pub reliability: Vec<ReliabilityBin>,
    outcomes: Vec<Outcome>,
}

struct Outcome {
    label: usize,
    predicted: usize,
    confidence: f64,
    loss: f64,
}

impl Outcome {
    fn is_right(&self) -> bool {
        self.label == self.predicted
    }
}

/// Scores the rows whose label is below `known`, or says why there are no scores.
pub(super) fn classification(
    log_probabilities: &[f64],
    known: usize,
    labels: &[usize],
) -> Result<Classification, &'static str> {
    let outcome = |(row, &label): (usize, &usize)| {
        let row = &log_probabilities[row * known..][..known];
        let predicted = (0..known).fold(
            0,
            |best, class| if row[class] > row[best] { class } else { best },
        );
        Outcome {
            label,
            predicted,
            confidence: row[predicted].exp(),
            loss: -row[label],
        }
    };
    let outcomes: Vec<Outcome> = labels
        .iter()
        .enumerate()
        .filter(|&(_, &label)| label < known)
        .map(outcome)
        .collect();
    if outcomes.is_empty() {
        return Err("no image belongs to a class that the model knows");
    }
    if !outcomes
        .iter()
        .all(|outcome| outcome.loss.is_finite() && outcome.confidence.is_finite())
    {
        return Err("the model's outputs are not finite");
    }

    let count = outcomes.len() as f64;
    let accuracy = outcomes.iter().filter(|outcome| outcome.is_right()).count() as f64 / count;
    let recall = recall(&outcomes, known);
    let reliability = reliability(&outcomes);
    Ok(Classification {
        accuracy,
        accuracy_interval: wilson_interval(accuracy, count),
        balanced_accuracy: recall.iter().flatten().sum::<f64>()
            / recall.iter().flatten().count() as f64,
        nll: outcomes.iter().fold(0.0, |sum, outcome| sum + outcome.loss) / count,
        ece: reliability
            .iter()
            .map(|bin| bin.count as f64 * (bin.accuracy - bin.confidence).abs())
            .sum::<f64>()
            / count,
        recall,
        reliability,
        outcomes,
    })
}

impl Classification {
    pub(super) fn confusion(&self) -> Vec<Vec<usize>> {
        let mut matrix = vec![vec![0; self.recall.len()]; self.recall.len()];
        for outcome in &self.outcomes {
            matrix[outcome.label][outcome.predicted] += 1;
        }
        matrix
    }
}

fn recall(outcomes: &[Outcome], known: usize) -> Vec<Option<f64>> {
    let mut tallies = vec![(0, 0); known];
    for outcome in outcomes {
        let (right, all) = &mut tallies[outcome.label];
        *right += usize::from(outcome.is_right());
        *all += 1usize;
    }
    tallies
        .into_iter()
        .map(|(right, all)| (all > 0).then(|| right as f64 / all as f64))
        .collect()
}

fn reliability(outcomes: &[Outcome]) -> Vec<ReliabilityBin> {
    let mut sums = [(0, 0.0, 0.0); BINS];
    for outcome in outcomes {
        let bin = ((outcome.confidence * BINS as f64).ceil() as usize).clamp(1, BINS) - 1;
        let (count, confidence, right) = &mut sums[bin];
        *count += 1;
        *confidence += outcome.confidence;
        *right += f64::from(outcome.is_right());
    }
    let bin = |(at, (count, confidence, right)): (usize, (usize, f64, f64))| ReliabilityBin {
        lower: at as f64 / BINS as f64,
        upper: (at + 1) as f64 / BINS as f64,
        count,
        confidence: confidence / count as f64,
        accuracy: right / count as f64,
    };
    sums.into_iter()
        .enumerate()
        .filter(|(_, sums)| sums.0 > 0)
        .map(bin)
        .collect()
}

/// Unlike the normal approximation, this stays honest for few images and for an accuracy near 1.
fn wilson_interval(share: f64, count: f64) -> [f64; 2] {
    const Z_95: f64 = 1.959_963_984_540_054;
    let pull = Z_95 * Z_95 / count;
    let centre = (share + pull / 2.0) / (1.0 + pull);
    let margin = (pull * share * (1.0 - share) + pull * pull / 4.0).sqrt() / (1.0 + pull);
    [
        (centre - margin).clamp(0.0, share),
        (centre + margin).clamp(share, 1.0),
    ]
}
