//! Which of many images a report shows.

use std::collections::HashMap;

use crate::base::rng::Rng;
use crate::stats::eval::Verdict;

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
