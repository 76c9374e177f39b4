//! Which of many images a report shows.

use std::collections::HashMap;

use crate::base::rng::Rng;
use crate::model::Descriptors;
use crate::stats::eval::Verdict;
use crate::stats::neighbours::{Neighbour, nearest};

/// This many neighbours vote on a label.
const VOTERS: usize = 5;
/// So many of the worst errors are put to the vote.
const MOST_CANDIDATES: usize = 1_000;
/// Below this probability, most errors are the model's and not the label's.
const SURE: f64 = 0.8;
/// No more training images than this are searched for neighbours and wrong labels, so that a report
/// takes seconds.
const TRAINING_IMAGES: usize = 5_000;

/// At most `limit` rows, in order, taken from each class in turn so that small classes are seen
/// too.
pub(crate) fn sample_rows(labels: &[usize], limit: usize) -> Vec<usize> {
    let mut rows: Vec<usize> = (0..labels.len()).collect();
    Rng::new(0, "report").shuffle(&mut rows);
    // Each class's first row has the turn 0, its second the turn 1, and so on.
    let mut taken: HashMap<usize, usize> = HashMap::new();
    let mut turns = Vec::with_capacity(rows.len());
    for row in rows {
        let count = taken.entry(labels[row]).or_default();
        turns.push((*count, row));
        *count += 1;
    }
    turns.sort_by_key(|&(turn, _)| turn);
    let mut rows: Vec<usize> = turns.into_iter().take(limit).map(|(_, row)| row).collect();
    rows.sort_unstable();
    rows
}

/// The training images that a report looks at.
pub(crate) fn training_sample(labels: &[usize]) -> Vec<usize> {
    sample_rows(labels, TRAINING_IMAGES)
}

/// The rows of the errors, from the one whose label the model finds least likely.
pub(super) fn worst_errors(verdicts: &[Verdict]) -> Vec<usize> {
    let error = |(row, verdict): (usize, &Verdict)| {
        let own = verdict.log_likelihood?;
        (verdict.log_confidence > own).then_some((own, row))
    };
    let mut errors: Vec<_> = verdicts.iter().enumerate().filter_map(error).collect();
    errors.sort_by(|a, b| a.0.total_cmp(&b.0));
    errors.into_iter().map(|(_, row)| row).collect()
}

/// Those of the [`worst_errors`] of which the model is sure.
pub(crate) fn sure_errors(verdicts: &[Verdict]) -> Vec<usize> {
    let mut errors = worst_errors(verdicts);
    errors.retain(|&row| verdicts[row].confidence() > SURE);
    errors
}

/// Those of the [`sure_errors`] in which most of the nearest neighbours side with the model.
pub(super) fn likely_wrong_labels(
    verdicts: &[Verdict],
    descriptors: &Descriptors,
    labels: &[usize],
) -> Vec<usize> {
    let mut candidates = sure_errors(verdicts);
    candidates.truncate(MOST_CANDIDATES);
    let queries = descriptors.pick(&candidates);
    // One more, since each image finds itself.
    let count = VOTERS + 1;
    let found = nearest(descriptors.values(), queries.values(), queries.dim(), count);
    let mut suspects = Vec::new();
    for (row, mut voters) in candidates.into_iter().zip(found) {
        voters.retain(|voter| voter.index != row);
        voters.truncate(VOTERS);
        let agrees = |voter: &&Neighbour| labels[voter.index] == verdicts[row].predicted;
        if 2 * voters.iter().filter(agrees).count() > voters.len() {
            suspects.push(row);
        }
    }
    suspects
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

    #[test]
    fn a_label_is_suspect_only_if_the_neighbours_agree_with_the_model() {
        // Row 2 lies among class 0 with the label 1. Rows 6 to 9 are a cluster of class 1 that the
        // model misses.
        let descriptors = [0.0, 0.1, 0.2, 0.3, 0.4, 0.5, 9.0, 9.1, 9.2, 9.3, 20.0];
        let labels = [0, 0, 1, 0, 0, 0, 1, 1, 1, 1, 2];
        let verdict = |(row, &label): (usize, &usize)| {
            let probabilities = if row == 7 { [0.99, 0.01] } else { [0.9, 0.1] };
            Verdict::new(&probabilities.map(f64::ln), label)
        };
        let verdicts: Vec<Verdict> = labels.iter().enumerate().map(verdict).collect();
        let descriptors = Descriptors::new(1, descriptors.to_vec());
        assert_eq!(worst_errors(&verdicts), [7, 2, 6, 8, 9]);
        assert_eq!(likely_wrong_labels(&verdicts, &descriptors, &labels), [2]);
    }
}
