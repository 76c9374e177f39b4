//! The labels that are likely wrong, where no audit has judged them.

use super::Subject;
use super::catalogue::Catalogue;
use super::neighbours::{self, Neighbours};
use super::selection::sure_errors;
use crate::Result;
use crate::model::{Descriptors, Model, Task};
use crate::net::Runtime;
use crate::stats::eval::Verdict;
use crate::stats::neighbours::{Neighbour, nearest};

/// This many neighbours vote on a label.
const VOTERS: usize = 5;
/// So many of the worst errors are put to the vote.
const MOST_CANDIDATES: usize = 1_000;

/// The rows of the suspects, the scored images before the references, and the neighbours that were
/// found on the way. The same model and images give the same rows on any page.
pub(super) fn find(
    model: &Model,
    catalogue: &Catalogue,
    subject: Subject<'_>,
    runtime: &Runtime,
) -> Result<(Vec<usize>, Neighbours)> {
    let Some((_, evaluation)) = subject.scored else {
        return Ok(Default::default());
    };
    let outputs = &evaluation.outputs;
    let mut rows = outvoted(&outputs.verdicts, &outputs.descriptors, &evaluation.labels);
    if let Some(references) = subject.references {
        let described = references.described;
        let descriptors = described.descriptors.get(model.space(Task::Pairs));
        let found = outvoted(&described.verdicts, descriptors, references.labels);
        let found = found.into_iter().map(|index| catalogue.references[index]);
        // A reference that was also scored has been judged already.
        rows.extend(found.filter(|&row| row >= catalogue.scored.len()));
    }

    // Neighbours in the model's own space tend to side with it even when it errs, so the
    // look-alikes that the page shows beside the image must do so too.
    let look_alikes = neighbours::find(model, catalogue, subject, &rows, rows.len(), runtime)?;
    rows.retain(|row| {
        let predicted = catalogue.entries[*row].guess.map(|guess| guess.predicted);
        let agrees = |near: &&(usize, f32)| catalogue.entries[near.0].label == predicted;
        let near = look_alikes.get(row);
        near.is_none_or(|near| 2 * near.iter().filter(agrees).count() > near.len())
    });
    Ok((rows, look_alikes))
}

/// Those of the [`sure_errors`] in which most of the nearest neighbours side with the model.
fn outvoted(verdicts: &[Verdict], descriptors: &Descriptors, labels: &[usize]) -> Vec<usize> {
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
    use crate::report::selection::worst_errors;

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
        assert_eq!(outvoted(&verdicts, &descriptors, &labels), [2]);
    }
}
