//! What `calibrate` would give for each of a ladder of escape rates, for the user to choose from.

use serde::Serialize;

use super::{Context, Subject};
use crate::Result;
use crate::model::Model;
use crate::net::Runtime;
use crate::stats::calibrate::EscapeThreshold;

/// In thousandths.
const RATES: [u32; 21] = [
    1, 2, 5, 10, 20, 30, 40, 50, 60, 70, 80, 90, 100, 120, 150, 200, 250, 300, 350, 400, 500,
];

#[derive(Serialize)]
pub(super) struct Ladder {
    /// The rates for which there are enough defects, lowest first.
    steps: Vec<Step>,
    /// Rows of the catalogue, from the one that is nearest to passing. A step's escapes come first.
    defective: Vec<usize>,
    /// From the one that is furthest from passing. A step's false alarms come first.
    good: Vec<usize>,
    /// The arguments that name the model and these images.
    inputs: Option<Vec<String>>,
}

#[derive(Serialize)]
struct Step {
    rate: f64,
    escapes: usize,
    false_alarms: usize,
    /// For the escape rate on new images.
    interval: [f64; 2],
}

/// `None` without a good class, or without good images that the model has not seen.
pub(super) fn ladder(
    model: &Model,
    subject: Subject<'_>,
    context: &Context,
    runtime: &Runtime,
) -> Result<Option<Ladder>> {
    let Some((data, evaluation)) = subject.scored else {
        return Ok(None);
    };
    let Some(inspection) = &evaluation.metrics.inspection else {
        return Ok(None);
    };
    let scores = if evaluation.outputs.folds.is_some() {
        Vec::from_iter(evaluation.inspected.iter().map(|image| image.score))
    } else {
        model.calibrated_pass_scores(data, runtime)?
    };
    let mut images: Vec<(usize, f64)> = scores.into_iter().enumerate().collect();
    images.sort_by(|a, b| a.1.total_cmp(&b.1));
    let (rows, scores): (Vec<usize>, Vec<f64>) = images.into_iter().unzip();
    let class = |&row: &usize| &evaluation.metrics.classes[evaluation.labels[row]];
    let is_good = |row: &usize| *class(row) == inspection.good_class;
    let are_good: Vec<bool> = rows.iter().map(is_good).collect();
    let groups = (data.group_count() > 0).then(|| data.subset(&rows).group_numbers());

    let step = |thousandths: u32| {
        let rate = f64::from(thousandths) / 1000.0;
        let threshold = EscapeThreshold::fit(&scores, &are_good, groups.as_deref(), rate).ok()?;
        let first_to_pass = scores.partition_point(|&score| score <= threshold.value);
        let (rejected, passed) = are_good.split_at(first_to_pass);
        Some(Step {
            rate,
            escapes: passed.iter().filter(|&&is_good| !is_good).count(),
            false_alarms: rejected.iter().filter(|&&is_good| is_good).count(),
            interval: threshold.interval,
        })
    };
    let (good, defective): (Vec<usize>, Vec<usize>) = rows.iter().copied().partition(is_good);
    Ok((!good.is_empty()).then(|| Ladder {
        steps: RATES.into_iter().filter_map(step).collect(),
        defective: defective.into_iter().rev().collect(),
        good,
        inputs: context.calibrate_arguments.clone(),
    }))
}
