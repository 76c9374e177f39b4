//! Which of many images a report shows.

use std::collections::HashMap;

use crate::base::rng::Rng;
use crate::model::Outputs;
use crate::stats::eval::Verdict;
use crate::stats::neighbours::{Neighbour, nearest};

/// This many neighbours vote on a label.
const VOTERS: usize = 5;
/// For each label that may be reported, this many of the worst errors are put to the vote.
const CANDIDATES_PER_PLACE: usize = 20;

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

/// The rows of the errors whose label the model finds least likely, worst first.
pub(crate) fn worst_errors(verdicts: &[Verdict], limit: usize) -> Vec<usize> {
    let error = |(row, verdict): (usize, &Verdict)| {
        let own = verdict.log_likelihood?;
        (verdict.log_confidence > own).then_some((own, row))
    };
    let mut errors: Vec<_> = verdicts.iter().enumerate().filter_map(error).collect();
    errors.sort_by(|a, b| a.0.total_cmp(&b.0));
    errors.into_iter().take(limit).map(|(_, row)| row).collect()
}

/// The rows of the worst errors in which most of the nearest neighbours side with the model, and
/// those neighbours.
pub(crate) fn likely_wrong_labels(
    outputs: &Outputs,
    labels: &[usize],
    limit: usize,
) -> Vec<(usize, Vec<Neighbour>)> {
    let verdicts = &outputs.verdicts;
    let mut candidates = worst_errors(verdicts, limit.saturating_mul(CANDIDATES_PER_PLACE));
    candidates.retain(|&row| verdicts[row].confidence() > 0.5);
    let mut voters_of = voters(outputs, &candidates);
    let mut suspects = Vec::new();
    for row in candidates {
        let voters = voters_of.remove(&row).unwrap_or_default();
        let agrees = |voter: &&Neighbour| labels[voter.index] == verdicts[row].predicted;
        if 2 * voters.iter().filter(agrees).count() > voters.len() {
            suspects.push((row, voters));
        }
    }
    suspects.truncate(limit);
    suspects
}

/// The nearest other rows of each of the `candidates`, among those in its own space.
fn voters(outputs: &Outputs, candidates: &[usize]) -> HashMap<usize, Vec<Neighbour>> {
    let mut voters_of = HashMap::new();
    for space in outputs.spaces() {
        let mut rows = candidates.to_vec();
        rows.retain(|row| space.binary_search(row).is_ok());
        let gallery = outputs.descriptors.pick(&space);
        let queries = outputs.descriptors.pick(&rows);
        let found = nearest(
            gallery.values(),
            queries.values(),
            gallery.dim(),
            VOTERS + 1,
        );
        for (row, mut voters) in rows.into_iter().zip(found) {
            for voter in &mut voters {
                voter.index = space[voter.index];
            }
            voters.retain(|voter| voter.index != row);
            voters.truncate(VOTERS);
            voters_of.insert(row, voters);
        }
    }
    voters_of
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Descriptors;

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
        let mut outputs = Outputs {
            descriptors: Descriptors::new(1, descriptors.to_vec()),
            verdicts: labels.iter().enumerate().map(verdict).collect(),
            folds: None,
            escapes: Vec::new(),
        };
        assert_eq!(worst_errors(&outputs.verdicts, 9), [7, 2, 6, 8, 9]);
        let found = |outputs: &Outputs| -> Vec<(usize, Vec<usize>)> {
            let suspects = likely_wrong_labels(outputs, &labels, 9).into_iter();
            let rows = |voters: Vec<Neighbour>| voters.iter().map(|voter| voter.index).collect();
            suspects.map(|(row, voters)| (row, rows(voters))).collect()
        };
        assert_eq!(found(&outputs), [(2, vec![1, 3, 0, 4, 5])]);

        // Only the images of its own fold share a row's space.
        outputs.folds = Some(vec![0, 0, 1, 1, 0, 1, 2, 2, 2, 2, 2]);
        assert_eq!(found(&outputs), [(2, vec![3, 5])]);
    }
}
