//! Scores of the predicted labels and their probabilities.

use std::cmp::Reverse;

use serde::Serialize;

use super::metrics::{LISTED_PER_CLASS, MOST_MATRIX_CLASSES};
use super::{Classifier, Metrics, Share, Verdict};

/// The usual number for the expected calibration error.
const BINS: usize = 15;
/// The scores that only images of known classes can give.
const KEYS: [&str; 14] = [
    "accuracy",
    "accuracy_interval",
    "majority_accuracy",
    "balanced_accuracy",
    "balanced_accuracy_interval",
    "macro_f1",
    "macro_auroc",
    "nll",
    "ece",
    "per_class_recall",
    "per_class_precision",
    "per_class_f1",
    "per_class_auroc",
    "confusion",
];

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

/// A class that some images of another class were taken for.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Confusion {
    /// The predicted class, as a place in [`Metrics::classes`].
    pub class: usize,
    /// The number of images.
    pub count: usize,
}

/// The verdict on an image of a known class.
struct Outcome {
    row: usize,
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

impl Metrics {
    /// Scores the rows whose label the classifier knows, and returns the verdict on every row.
    pub(crate) fn add_classification(
        &mut self,
        classifier: Classifier<'_>,
        labels: &[usize],
        groups: Option<&[usize]>,
    ) -> Vec<Verdict> {
        let verdicts = classifier.verdicts(labels);
        let outcomes = outcomes(labels, &verdicts);
        let is_broken =
            |outcome: &Outcome| outcome.loss.is_nan() || !outcome.confidence.is_finite();
        if outcomes.is_empty() {
            self.explain_no_classification("no image belongs to a class that the model knows");
        } else if outcomes.iter().any(is_broken) {
            self.explain_no_classification("the model's outputs are not finite");
        } else {
            self.add_accuracy(&outcomes, groups);
            self.add_probabilities(&outcomes);
            self.add_class_scores(&outcomes, classifier.aurocs(labels, &verdicts));
            self.add_confusion(&outcomes);
        }
        verdicts
    }

    pub(crate) fn explain_no_classification(&mut self, reason: &str) {
        self.explain(&KEYS, reason);
    }

    fn add_accuracy(&mut self, outcomes: &[Outcome], groups: Option<&[usize]>) {
        let images = outcomes
            .iter()
            .map(|outcome| (outcome.row, outcome.is_right()));
        let right = Share::of(images, groups);
        self.accuracy = right.value();
        self.accuracy_interval = right.interval();
        self.groups = groups.map(|_| right.groups);
        let largest = self.per_class_count.iter().max();
        self.majority_accuracy = largest.map(|&count| count as f64 / right.count as f64);

        let mut by_class = vec![Vec::new(); self.known()];
        for outcome in outcomes {
            by_class[outcome.label].push((outcome.row, outcome.is_right()));
        }
        let recall = |images: Vec<(usize, bool)>| Share::of(images.into_iter(), groups);
        let recalls: Vec<Share> = by_class.into_iter().map(recall).collect();
        self.per_class_recall = recalls.iter().map(Share::value).collect();
        self.balanced_accuracy = mean(&self.per_class_recall);
        self.balanced_accuracy_interval = Share::interval_of_mean(&recalls);
    }

    fn add_probabilities(&mut self, outcomes: &[Outcome]) {
        let count = outcomes.len() as f64;
        let nll = outcomes.iter().fold(0.0, |sum, outcome| sum + outcome.loss) / count;
        if nll.is_finite() {
            self.nll = Some(nll);
        } else {
            self.explain(
                &["nll"],
                "some images were scored by a model that lacks their class",
            );
        }
        self.reliability = reliability(outcomes);
        let gap = |bin: &ReliabilityBin| bin.count as f64 * (bin.accuracy - bin.confidence).abs();
        self.ece = Some(self.reliability.iter().map(gap).sum::<f64>() / count);
    }

    fn add_class_scores(&mut self, outcomes: &[Outcome], aurocs: Vec<Option<f64>>) {
        let mut right = vec![0; self.known()];
        let mut predicted = vec![0; self.known()];
        for outcome in outcomes {
            right[outcome.label] += usize::from(outcome.is_right());
            predicted[outcome.predicted] += 1;
        }
        let ratio = |part: usize, whole: usize| (whole > 0).then(|| part as f64 / whole as f64);
        for (class, &labelled) in self.per_class_count.iter().enumerate() {
            self.per_class_precision[class] = ratio(right[class], predicted[class]);
            self.per_class_f1[class] = ratio(2 * right[class], labelled + predicted[class]);
        }
        self.per_class_auroc = aurocs;
        self.macro_f1 = mean(&self.per_class_f1);
        self.macro_auroc = mean(&self.per_class_auroc);

        let gaps = [
            ("recall", &self.per_class_recall, "has no images"),
            ("precision", &self.per_class_precision, "is never predicted"),
            ("f1", &self.per_class_f1, "has no images or predictions"),
            (
                "auroc",
                &self.per_class_auroc,
                "has none of the images, or all",
            ),
        ];
        for (score, _, cause) in gaps.into_iter().filter(|gap| gap.1.contains(&None)) {
            let reason = format!("a class that {cause} has no such score");
            self.undefined.insert(format!("per_class_{score}"), reason);
        }
        if self.macro_auroc.is_none() {
            self.explain(&["macro_auroc"], "it needs images of two classes");
        }
    }

    fn add_confusion(&mut self, outcomes: &[Outcome]) {
        let known = self.known();
        if known > MOST_MATRIX_CLASSES {
            self.confused_with = Some(commonest_errors(outcomes, known));
            let reason = format!("there are more than {MOST_MATRIX_CLASSES} classes");
            return self.explain(&["confusion"], &reason);
        }
        let mut matrix = vec![vec![0; known]; known];
        for outcome in outcomes {
            matrix[outcome.label][outcome.predicted] += 1;
        }
        self.confusion = Some(matrix);
    }

    /// The classes that the images of `class` were taken for, commonest first.
    pub(crate) fn confusions_of(&self, class: usize) -> Vec<Confusion> {
        if let Some(lists) = &self.confused_with {
            return lists.get(class).cloned().unwrap_or_default();
        }
        let row = self.confusion.as_ref().and_then(|matrix| matrix.get(class));
        let mut errors = Vec::new();
        for (other, &count) in row.into_iter().flatten().enumerate() {
            if other != class && count > 0 {
                errors.push(Confusion {
                    class: other,
                    count,
                });
            }
        }
        errors.sort_by_key(|error| Reverse(error.count));
        errors
    }

    /// Each kind of error with its true class, commonest first.
    pub(crate) fn commonest_confusions(&self) -> Vec<(usize, Confusion)> {
        let errors_of = |label| std::iter::repeat(label).zip(self.confusions_of(label));
        let mut errors: Vec<_> = (0..self.known()).flat_map(errors_of).collect();
        errors.sort_by_key(|(_, error)| Reverse(error.count));
        errors
    }

    /// Every class, lowest recall first. Those without a recall come last.
    pub(crate) fn classes_by_recall(&self) -> Vec<usize> {
        let recall = |class: usize| {
            let recall = self.per_class_recall.get(class).copied().flatten();
            recall.unwrap_or(f64::INFINITY)
        };
        let mut classes: Vec<usize> = (0..self.classes.len()).collect();
        classes.sort_by(|&a, &b| recall(a).total_cmp(&recall(b)));
        classes
    }
}

fn outcomes(labels: &[usize], verdicts: &[Verdict]) -> Vec<Outcome> {
    let outcome = |(row, verdict): (usize, &Verdict)| {
        Some(Outcome {
            row,
            label: labels[row],
            predicted: verdict.predicted,
            confidence: verdict.confidence(),
            loss: -verdict.log_likelihood?,
        })
    };
    verdicts.iter().enumerate().filter_map(outcome).collect()
}

/// Over the classes that have the score.
fn mean(scores: &[Option<f64>]) -> Option<f64> {
    let count = scores.iter().flatten().count();
    (count > 0).then(|| scores.iter().flatten().sum::<f64>() / count as f64)
}

/// For each class, the few that it is most often taken for.
fn commonest_errors(outcomes: &[Outcome], known: usize) -> Vec<Vec<Confusion>> {
    let wrong = outcomes.iter().filter(|outcome| !outcome.is_right());
    let mut errors: Vec<[usize; 2]> = wrong.map(|error| [error.label, error.predicted]).collect();
    errors.sort_unstable();
    let mut lists = vec![Vec::new(); known];
    for repeats in errors.chunk_by(|a, b| a == b) {
        let [label, class] = repeats[0];
        lists[label].push(Confusion {
            class,
            count: repeats.len(),
        });
    }
    for list in &mut lists {
        list.sort_by_key(|error| Reverse(error.count));
        list.truncate(LISTED_PER_CLASS);
    }
    lists
}

fn reliability(outcomes: &[Outcome]) -> Vec<ReliabilityBin> {
    let empty = |bin: usize| ReliabilityBin {
        lower: bin as f64 / BINS as f64,
        upper: (bin + 1) as f64 / BINS as f64,
        count: 0,
        confidence: 0.0,
        accuracy: 0.0,
    };
    let mut bins: Vec<ReliabilityBin> = (0..BINS).map(empty).collect();
    for outcome in outcomes {
        let place = ((outcome.confidence * BINS as f64).ceil() as usize).clamp(1, BINS) - 1;
        let bin = &mut bins[place];
        bin.count += 1;
        bin.confidence += outcome.confidence;
        bin.accuracy += f64::from(outcome.is_right());
    }
    bins.retain(|bin| bin.count > 0);
    for bin in &mut bins {
        bin.confidence /= bin.count as f64;
        bin.accuracy /= bin.count as f64;
    }
    bins
}
