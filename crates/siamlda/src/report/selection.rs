//! Which of many images a report shows.

use crate::data::sample_rows;
use crate::stats::eval::Verdict;

/// Below this probability, most errors are the model's and not the label's.
const SURE: f64 = 0.8;
/// No more training images than this are searched for neighbours and wrong labels, so that a report
/// takes seconds.
const TRAINING_IMAGES: usize = 5_000;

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
