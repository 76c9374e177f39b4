//! One model from several that were trained on the same images: which are kept, with what weight,
//! and a score that those choices do not flatter.

mod choice;
mod projection;

use siamlda_linalg::Matrix;

use self::choice::{HeldOut, Part};
use self::projection::Joint;
use super::Job;
use crate::Result;
use crate::data::{Dataset, Rows};
use crate::model::{Both, Calibration, Descriptors, Evaluation, Model};
use crate::net::Runtime;
use crate::stats::eval::Classifier;

/// The choices are made again without each of these parts of the validation images, to score it.
const FOLDS: usize = 5;

/// A trained model of one branch.
pub(crate) struct Candidate {
    pub job: Job,
    pub model: Model,
}

pub(crate) struct Joined {
    /// The candidates that are the model's branches.
    pub kept: Vec<usize>,
    pub model: Model,
    pub validation: Option<(Dataset, Evaluation)>,
}

impl Candidate {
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
pub(crate) fn join(candidates: &[Candidate], may_drop: bool, runtime: &Runtime) -> Result<Joined> {
    let job = &candidates[0].job;
    let described = candidates
        .iter()
        .map(|candidate| candidate.describe_validation(runtime));
    let described: Vec<Both<Descriptors>> = described.collect::<Result<_>>()?;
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
    let joint = held_out.choose()?;
    let kept = joint.kept();

    let (mut model, descriptors) = match kept[..] {
        [only] => (candidates[only].model.clone(), described[only].clone()),
        _ => assemble(candidates, &described, &joint, &held_out)?,
    };
    let descriptors = job.calibrate(&mut model, descriptors, runtime.monitor())?;
    let validation = match &job.splits.validation {
        Some(data) => {
            let mut scores = model.score(data, &descriptors)?;
            scores.metrics.method = job.splits.method();
            if candidates.len() > 1 {
                classify_without_own_say(&mut scores, data, &held_out)?;
            }
            Some((data.clone(), scores))
        }
        None => None,
    };
    Ok(Joined {
        kept,
        model,
        validation,
    })
}

/// The uncalibrated model of `joint`, and its descriptors of the validation images.
fn assemble(
    candidates: &[Candidate],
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

/// Replaces the classification in `scores` by one in which each image is judged by the branches,
/// weights and calibration that the other folds choose.
fn classify_without_own_say(
    scores: &mut Evaluation,
    data: &Dataset,
    held_out: &HeldOut<'_>,
) -> Result<()> {
    let groups = data.group_numbers();
    let fold_of = |row: usize| groups[row] % FOLDS;
    let mut judges = Vec::new();
    for fold in 0..FOLDS {
        let others = held_out.keeping(|row| fold_of(row) != fold);
        judges.push(others.judge(&others.choose()?));
    }
    let classifier = Classifier {
        classes: held_out.classes(),
        log_probabilities: &|row, out| judges[fold_of(row)].log_probabilities(row, out),
    };
    let groups = (data.group_count() > 0).then_some(&groups[..]);
    let metrics = &mut scores.metrics;
    scores.outputs.verdicts = metrics.add_classification(classifier, &scores.labels, groups);
    if let Some(method) = &mut metrics.method {
        *method += "; each image is scored by the branches that the other images choose";
    }
    Ok(())
}
