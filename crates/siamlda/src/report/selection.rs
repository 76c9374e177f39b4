//! Which of many images a report shows.

use std::collections::HashMap;

use crate::base::rng::Rng;
use crate::model::likeliest;
use crate::stats::neighbours::{Neighbour, nearest};

/// This many neighbours vote on a label.
const VOTERS: usize = 5;
/// For each label that may be reported, this many of the worst errors are put to the vote.
const CANDIDATES_PER_PLACE: usize = 20;

/// A row that the model puts in another class than its label does.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Disagreement {
    pub row: usize,
    pub predicted: usize,
    /// Of the predicted class.
    pub probability: f64,
}

/// At most `limit` rows, in order, taken from each class in turn so that small classes are seen
/// too.
pub(crate) fn sample_rows(labels: &[usize], limit: usize) -> Vec<usize> {
    let mut rows: Vec<usize> = (0..labels.len()).collect();
    Rng::new(0, "report").shuffle(&mut rows);
    let mut taken = HashMap::new();
    let turn = |row: usize| {
        (
            *taken
                .entry(labels[row])
                .and_modify(|count| *count += 1)
                .or_insert(0usize),
            row,
        )
    };
    let mut turns: Vec<_> = rows.into_iter().map(turn).collect();
    turns.sort_by_key(|&(turn, _)| turn);
    let mut rows: Vec<usize> = turns.into_iter().take(limit).map(|(_, row)| row).collect();
    rows.sort_unstable();
    rows
}

/// The errors whose label the model finds least likely. `log_probabilities` is rows × `known`.
pub(crate) fn worst_errors(
    log_probabilities: &[f64],
    known: usize,
    labels: &[usize],
    limit: usize,
) -> Vec<Disagreement> {
    let error = |(row, &label): (usize, &usize)| {
        let scores = &log_probabilities[row * known..][..known];
        let own = *scores.get(label)?;
        let predicted = likeliest(scores);
        (scores[predicted] > own).then(|| {
            (
                own,
                Disagreement {
                    row,
                    predicted,
                    probability: scores[predicted].exp(),
                },
            )
        })
    };
    let mut errors: Vec<_> = labels.iter().enumerate().filter_map(error).collect();
    errors.sort_by(|a, b| a.0.total_cmp(&b.0));
    errors
        .into_iter()
        .take(limit)
        .map(|(_, error)| error)
        .collect()
}

/// The worst errors in which most of the row's nearest neighbours side with the model, and those
/// neighbours.
pub(crate) fn likely_wrong_labels(
    log_probabilities: &[f64],
    known: usize,
    labels: &[usize],
    descriptors: &[f32],
    dim: usize,
    limit: usize,
) -> Vec<(Disagreement, Vec<Neighbour>)> {
    let mut candidates = worst_errors(
        log_probabilities,
        known,
        labels,
        limit.saturating_mul(CANDIDATES_PER_PLACE),
    );
    candidates.retain(|error| error.probability > 0.5);
    let queries: Vec<f32> = candidates
        .iter()
        .flat_map(|error| &descriptors[error.row * dim..][..dim])
        .copied()
        .collect();
    let outvoted = |(error, mut voters): (Disagreement, Vec<Neighbour>)| {
        voters.retain(|voter| voter.index != error.row);
        voters.truncate(VOTERS);
        let votes = voters
            .iter()
            .filter(|voter| labels[voter.index] == error.predicted)
            .count();
        (2 * votes > voters.len()).then_some((error, voters))
    };
    candidates
        .into_iter()
        .zip(nearest(descriptors, &queries, dim, VOTERS + 1))
        .filter_map(outvoted)
        .take(limit)
        .collect()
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
        let mut log_probabilities = [0.9f64.ln(), 0.1f64.ln()].repeat(11);
        log_probabilities[14..16].copy_from_slice(&[0.99f64.ln(), 0.01f64.ln()]);
        let errors = worst_errors(&log_probabilities, 2, &labels, 9);
        assert_eq!(
            errors.iter().map(|error| error.row).collect::<Vec<_>>(),
            [7, 2, 6, 8, 9]
        );
        let suspects = likely_wrong_labels(&log_probabilities, 2, &labels, &descriptors, 1, 9);
        let found: Vec<_> = suspects
            .iter()
            .map(|(error, voters)| (error.row, error.predicted, voters.len()))
            .collect();
        assert_eq!(found, [(2, 0, 5)]);
    }
}
