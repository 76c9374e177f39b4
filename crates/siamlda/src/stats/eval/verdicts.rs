//! What is kept of each image's class probabilities, so that nothing holds images × classes.

use rayon::prelude::*;

/// Fewer rows than this are not worth a thread's own scratch space.
const ROWS_PER_TASK: usize = 64;

/// Gives the log-probabilities of any row, as often as it is asked.
#[derive(Clone, Copy)]
pub(crate) struct Classifier<'a> {
    pub classes: usize,
    /// Writes one value for each class. A class that cannot be predicted has −∞.
    pub log_probabilities: &'a (dyn Fn(usize, &mut [f64]) + Sync),
}

/// The classification of one labelled image.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Verdict {
    pub predicted: usize,
    /// The log-probability of the predicted class.
    pub log_confidence: f64,
    /// The log-probability of the image's label. `None` for a class that the model does not know.
    pub log_likelihood: Option<f64>,
}

impl Verdict {
    pub(crate) fn new(log_probabilities: &[f64], label: usize) -> Self {
        let predicted = likeliest(log_probabilities);
        Self {
            predicted,
            log_confidence: log_probabilities[predicted],
            log_likelihood: log_probabilities.get(label).copied(),
        }
    }

    /// The probability of the predicted class.
    pub(crate) fn confidence(&self) -> f64 {
        self.log_confidence.exp()
    }
}

/// The first of the classes with the largest log-probability.
pub(crate) fn likeliest(log_probabilities: &[f64]) -> usize {
    let mut best = 0;
    for (class, &value) in log_probabilities.iter().enumerate() {
        if value > log_probabilities[best] {
            best = class;
        }
    }
    best
}

impl Classifier<'_> {
    /// One for each label.
    pub(crate) fn verdicts(&self, labels: &[usize]) -> Vec<Verdict> {
        let rows = labels.par_iter().enumerate().with_min_len(ROWS_PER_TASK);
        let scratch = || vec![0.0; self.classes];
        let verdict = |logs: &mut Vec<f64>, (row, &label): (usize, &usize)| {
            (self.log_probabilities)(row, logs);
            Verdict::new(logs, label)
        };
        rows.map_init(scratch, verdict).collect()
    }

    /// The AUROC of each class against the other known ones, where both sides have images.
    ///
    /// This is the Mann-Whitney count. The `verdicts` give the scores of each class's own images.
    /// A second pass over the rows then ranks every other image among those.
    pub(super) fn aurocs(&self, labels: &[usize], verdicts: &[Verdict]) -> Vec<Option<f64>> {
        let mut positives = vec![Vec::new(); self.classes];
        for (&label, verdict) in labels.iter().zip(verdicts) {
            if let Some(score) = verdict.log_likelihood {
                positives[label].push(score);
            }
        }
        for scores in &mut positives {
            scores.sort_unstable_by(f64::total_cmp);
        }

        // Whole numbers add up to the same in any order, and so on any number of threads.
        let count_task = |(task, labels): (usize, &[usize])| {
            let mut logs = vec![0.0; self.classes];
            let mut points = vec![0; self.classes];
            for (row, &label) in (task * ROWS_PER_TASK..).zip(labels) {
                if label >= self.classes {
                    continue;
                }
                (self.log_probabilities)(row, &mut logs);
                for class in (0..self.classes).filter(|&class| class != label) {
                    points[class] += points_against(&positives[class], logs[class]);
                }
            }
            points
        };
        let add = |mut total: Vec<u64>, more: Vec<u64>| {
            for (total, more) in total.iter_mut().zip(more) {
                *total += more;
            }
            total
        };
        let tasks = labels.par_chunks(ROWS_PER_TASK).enumerate();
        let points = tasks.map(count_task).reduce(|| vec![0; self.classes], add);

        let images: usize = positives.iter().map(Vec::len).sum();
        let area = |(scores, points): (&Vec<f64>, u64)| {
            let pairs = scores.len() as f64 * (images - scores.len()) as f64;
            (pairs > 0.0).then(|| points as f64 / (2.0 * pairs))
        };
        positives.iter().zip(points).map(area).collect()
    }
}

/// Two points for each of the sorted `positives` that is above `negative`, and one for each tie.
fn points_against(positives: &[f64], negative: f64) -> u64 {
    // Nearly every image scores below all those of a class that is not its own.
    if positives.first().is_none_or(|&lowest| negative < lowest) {
        return 2 * positives.len() as u64;
    }
    let below = positives.partition_point(|&score| score < negative);
    let not_above = positives.partition_point(|&score| score <= negative);
    (2 * positives.len() - below - not_above) as u64
}
