//! From trained branches to the run's model: joining them, then calibrating and scoring.

use super::join::{Joined, join};
use super::{Splits, TrainedBranch};
use crate::data::Dataset;
use crate::model::{Both, Descriptors, Evaluation, Model, OutOfFold};
use crate::net::Runtime;
use crate::{Monitor, Result};

/// What carrying out a plan gives.
pub(crate) struct Outcome {
    pub model: Model,
    /// One for each of the model's branches.
    pub branches: Vec<TrainedBranch>,
    /// The held-out images and their scores.
    pub validation: Option<(Dataset, Evaluation)>,
}

/// `trained` have the same splits. With `may_drop`, those that add little are left out.
pub(crate) fn conclude(
    trained: Vec<TrainedBranch>,
    may_drop: bool,
    runtime: &Runtime,
) -> Result<Outcome> {
    let job = trained[0].job.clone();
    let splits = &*job.splits;
    let monitor = runtime.monitor();
    let Joined {
        kept,
        mut model,
        validation: descriptors,
        judges,
    } = join(&trained, may_drop, runtime)?;

    let folds = job.folds().filter(|_| trained.len() == 1);
    let validation = if let Some(folds) = folds {
        let heads = job.cross_fit(&job.recipe, &folds, runtime)?;
        folds.warn_of_lone_classes(&splits.train, monitor);
        let mut descriptors = model.no_descriptors();
        let mut labels = Vec::new();
        for head in &heads {
            head.carry_to(&model, splits, &mut descriptors, &mut labels);
        }
        let factors = calibrate(&mut model, &descriptors, &labels, monitor)?;
        let mut pool = OutOfFold::new(&splits.train, &model.classes, folds.method())?;
        for head in heads {
            let (own, descriptors) = head.in_units_of(&model, &factors)?;
            pool.add_described(&own, &head.held, descriptors)?;
        }
        Some((splits.train.clone(), pool.finish()?))
    } else {
        let (rows, labels) = splits.known_validation();
        let factors = calibrate(&mut model, &descriptors.pick(&rows), &labels, monitor)?;
        let mut scored = score(&model, splits, &descriptors.scaled(&factors))?;
        if let (Some((data, scores)), Some(judges)) = (&mut scored, judges) {
            judges.reclassify(scores, data);
        }
        scored
    };
    let is_kept = |(index, branch)| kept.contains(&index).then_some(branch);
    Ok(Outcome {
        model,
        branches: trained
            .into_iter()
            .enumerate()
            .filter_map(is_kept)
            .collect(),
        validation,
    })
}

/// Brings `model` to the units of its `held_out` descriptors, and calibrates it on them. Returns the
/// factors by which its descriptors have changed.
fn calibrate(
    model: &mut Model,
    held_out: &Both<Descriptors>,
    labels: &[usize],
    monitor: &dyn Monitor,
) -> Result<Both<f32>> {
    let factors = model.factors_to_held_out_units(held_out, labels);
    *model = model.scaled(&factors)?;
    model.calibrate_on(&held_out.scaled(&factors), labels, monitor);
    Ok(factors)
}

/// The validation images, if there are any, with the scores of their `descriptors`.
fn score(
    model: &Model,
    splits: &Splits,
    descriptors: &Both<Descriptors>,
) -> Result<Option<(Dataset, Evaluation)>> {
    let Some(data) = &splits.validation else {
        return Ok(None);
    };
    let mut scores = model.score(data, descriptors)?;
    scores.metrics.method = splits.method();
    Ok(Some((data.clone(), scores)))
}
