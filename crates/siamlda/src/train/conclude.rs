//! From trained branches to the run's model: joining them, then calibrating and scoring.

use std::sync::Arc;

use super::join::{Joined, join};
use super::new_classes::adopt;
use super::{Splits, TrainedBranch};
use crate::data::Dataset;
use crate::model::{Both, Descriptors, Encoder, Model};
use crate::net::Runtime;
use crate::score::alignment::Alignment;
use crate::score::{self, Evaluation, OutOfFold};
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
        join,
        validation: mut descriptors,
        judges,
    } = join(&trained, may_drop, runtime)?;
    let mut models: Vec<Model> = trained.iter().map(|branch| branch.model.clone()).collect();
    let mut model = join.model(&models)?;
    let kept = join.kept();

    let folds = job.folds().filter(|_| trained.len() == 1);
    let is_kept = |(index, branch)| kept.contains(&index).then_some(branch);
    let branches: Vec<_> = trained
        .into_iter()
        .enumerate()
        .filter_map(is_kept)
        .collect();
    let known = splits.known_validation();
    adopt(&mut model, &mut descriptors, &branches, &known)?;

    let validation = if let Some(folds) = folds {
        let heads = job.cross_fit(&job.recipe, &folds, runtime)?;
        folds.warn_of_lone_classes(&splits.train, monitor);
        let mut descriptors = model.no_descriptors();
        let mut rows = Vec::new();
        for head in &heads {
            head.carry_to(&model, splits, &mut descriptors, &mut rows);
        }
        let labels: Vec<usize> = rows.iter().map(|&row| splits.labels[row]).collect();
        let groups = splits.train.subset(&rows).group_numbers();
        let factors = calibrate(&mut model, &descriptors, &labels, &groups, monitor)?;
        let mut pool = OutOfFold::new(&splits.train, &model.classes, folds.method())?;
        for head in heads {
            let (own, descriptors) = head.in_units_of(&model, &factors)?;
            pool.add_described(&own, &head.held, descriptors)?;
        }
        Some((splits.train.clone(), pool.finish()?))
    } else {
        let (rows, labels) = known;
        let groups_of = |data: &Dataset| data.subset(&rows).group_numbers();
        let groups = splits
            .validation
            .as_ref()
            .map(groups_of)
            .unwrap_or_default();
        let factors = calibrate(
            &mut model,
            &descriptors.pick(&rows),
            &labels,
            &groups,
            monitor,
        )?;
        let mut scored = score(&model, splits, &descriptors.scaled(&factors))?;
        if let (Some((data, scores)), Some(judges)) = (&mut scored, judges) {
            judges.reclassify(scores, data);
        }
        let mut has_changed = false;
        for (branch, &part) in branches.iter().zip(&kept) {
            if let Some(of_all) = branch.job.model_of_all_images(runtime)? {
                models[part] = Alignment::between(&of_all, &models[part]).move_model(&of_all)?;
                has_changed = true;
            }
        }
        // The scores stay those of the model that had not seen these images, and so err low.
        if has_changed {
            take_discriminants(&mut model, join.model(&models)?.scaled(&factors)?);
        }
        scored
    };
    Ok(Outcome {
        model,
        branches,
        validation,
    })
}

/// Gives `model` the networks of `other`, which lie in the same space. Its calibration and its
/// features space stay.
fn take_discriminants(model: &mut Model, other: Model) {
    for (branch, new) in model.branches.iter_mut().zip(other.branches) {
        let whitening = branch.encoder.whitening.clone();
        let network = new.encoder.network.clone();
        branch.encoder = Arc::new(Encoder::new(network, new.encoder.mirror_view, whitening));
        branch.frozen = new.frozen;
    }
    model.means.discriminant = other.means.discriminant;
    model.scatter = other.scatter;
    model.counts = other.counts;
    model.training_images = other.training_images;
}

/// Brings `model` to the units of its `held_out` descriptors, and calibrates it on them. Returns the
/// factors by which its descriptors have changed.
fn calibrate(
    model: &mut Model,
    held_out: &Both<Descriptors>,
    labels: &[usize],
    groups: &[usize],
    monitor: &dyn Monitor,
) -> Result<Both<f32>> {
    let factors = model.factors_to_held_out_units(held_out, labels);
    *model = model.scaled(&factors)?;
    model.calibrate_on(&held_out.scaled(&factors), labels, groups, monitor);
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
    let mut scores = score::evaluate_described(model, data, descriptors)?;
    scores.metrics.method = splits.method();
    Ok(Some((data.clone(), scores)))
}
