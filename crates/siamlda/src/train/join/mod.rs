//! One model from several that were trained on the same images: which are kept, with what weight,
//! and a score that those choices do not flatter.

mod choice;
mod projection;

use siamlda_linalg::Matrix;

use self::choice::{HeldOut, Judge, Part};
use self::projection::Joint;
use super::{Folds, TrainedBranch};
use crate::Result;
use crate::data::{Dataset, Rows};
use crate::model::{Both, Calibration, Descriptors, Model};
use crate::net::Runtime;
use crate::score::Evaluation;
use crate::stats::eval::Classifier;

/// The choices are made again without each of these parts of the validation images, to score it.
const FOLDS: usize = 5;

pub(super) struct Joined {
    /// The candidates that are the model's branches.
    pub kept: Vec<usize>,
    /// Not yet calibrated.
    pub model: Model,
    /// Its descriptors of the validation images.
    pub validation: Both<Descriptors>,
    /// If the validation images had a say in the model.
    pub judges: Option<Judges>,
}

/// For each fold of the validation images, the join that the other folds choose.
pub(super) struct Judges {
    folds: Folds,
    judges: Vec<Judge>,
    classes: usize,
}

impl TrainedBranch {
    fn describe_validation(&self, runtime: &Runtime) -> Result<Both<Descriptors>> {
        match &self.job.validation {
            Some(samples) => self
                .model
                .describe_rows(&[Rows::all(samples, &[])], runtime),
            None => Ok(self.model.no_descriptors()),
        }
    }
}

/// Joins candidates that have the same splits. With `may_drop`, those that add little are left out.
pub(super) fn join(
    candidates: &[TrainedBranch],
    may_drop: bool,
    runtime: &Runtime,
) -> Result<Joined> {
    let job = &candidates[0].job;
    let described = candidates
        .iter()
        .map(|candidate| candidate.describe_validation(runtime));
    let mut described: Vec<Both<Descriptors>> = described.collect::<Result<_>>()?;
    if let [only] = candidates {
        return Ok(Joined {
            kept: vec![0],
            model: only.model.clone(),
            validation: described.remove(0),
            judges: None,
        });
    }
    let (rows, labels) = job.splits.known_validation();
    let parts = candidates
        .iter()
        .zip(&described)
        .map(|(candidate, described)| Part {
            means: &candidate.model.means.discriminant,
            held_out: &described.discriminant,
            cost: candidate.model.branches[0].multiplications(),
        });
    let held_out = HeldOut {
        parts: parts.collect(),
        rows,
        labels,
        dim: job.recipe.dim,
        may_drop,
    };
    for (candidate, accuracy) in candidates.iter().zip(held_out.accuracies()) {
        let name = candidate.job.recipe.settings.method_in_words();
        let note = format!("{name}: validation accuracy {accuracy:.4}");
        runtime.monitor().note(note);
    }
    let joint = held_out.choose()?;
    let kept = joint.kept();
    let (model, validation) = match kept[..] {
        [only] => (candidates[only].model.clone(), described[only].clone()),
        _ => assemble(candidates, &described, &joint, &held_out)?,
    };
    let judges = job.splits.validation.as_ref();
    Ok(Joined {
        kept,
        model,
        validation,
        judges: judges
            .map(|data| Judges::new(data, &held_out))
            .transpose()?,
    })
}

/// The uncalibrated model of `joint`, and its descriptors of the validation images.
fn assemble(
    candidates: &[TrainedBranch],
    described: &[Both<Descriptors>],
    joint: &Joint,
    held_out: &HeldOut<'_>,
) -> Result<(Model, Both<Descriptors>)> {
    let kept = joint.kept();
    let features_dim = |&index: &usize| described[index].features.dim();
    let even_share = kept.iter().map(features_dim).sum::<usize>() as f64 / kept.len() as f64;
    let mut branches = Vec::new();
    let mut means = Vec::new();
    let mut descriptors = Vec::new();
    let mut scatter = Matrix::zeros(joint.dim(), joint.dim());
    for map in &joint.maps {
        let model = &candidates[map.part].model;
        let own = &described[map.part];
        // However many features a branch has, it gets the same say in their distances.
        let known = own.features.pick(&held_out.rows);
        let variance = known.variance_about(&model.means.features, &held_out.labels);
        let spread = if variance.is_normal() { variance } else { 1.0 };
        let scale = (even_share / (own.features.dim() as f64 * spread)).sqrt() as f32;
        let mapped = |rows: &Both<Descriptors>| Both {
            discriminant: map.apply(&rows.discriminant),
            features: rows.features.scaled(scale),
        };
        branches.push(model.branches[0].mapped(&map.centre, &map.axes, scale)?);
        means.push(mapped(&model.means));
        descriptors.push(mapped(own));
        let dim = own.discriminant.dim();
        let own_scatter = Matrix::from_f32(dim, dim, &model.scatter);
        scatter.add_scaled(1.0, &map.axes.mul(&own_scatter).mul_transpose(&map.axes));
    }
    let model = Model {
        branches,
        means: Both::joined(&means),
        scatter: scatter.to_f32(),
        eigenvalues: joint.eigenvalues.clone(),
        calibration: Calibration::default(),
        ..candidates[0].model.clone()
    };
    Ok((model, Both::joined(&descriptors)))
}

impl Judges {
    fn new(data: &Dataset, held_out: &HeldOut<'_>) -> Result<Self> {
        let folds = Folds::of_groups(data, FOLDS);
        let judges = folds.each(|fold| {
            let others = held_out.keeping(|row| fold.train.binary_search(&row).is_ok());
            Ok(others.judge(&others.choose()?))
        })?;
        Ok(Self {
            folds,
            judges,
            classes: held_out.classes(),
        })
    }

    /// Replaces the classification in `scores` by one that no image had a say in.
    pub(super) fn reclassify(&self, scores: &mut Evaluation, data: &Dataset) {
        let judge_of = |row: usize| &self.judges[self.folds.of_image[row]];
        let classifier = Classifier {
            classes: self.classes,
            log_probabilities: &|row, out| judge_of(row).log_probabilities(row, out),
        };
        let groups = (data.group_count() > 0).then(|| data.group_numbers());
        let metrics = &mut scores.metrics;
        scores.outputs.verdicts =
            metrics.add_classification(classifier, &scores.labels, groups.as_deref());
        if let Some(method) = &mut metrics.method {
            *method += "; each image is scored by the branches that the other images choose";
        }
    }
}
