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
use crate::model::{Both, Descriptors, Model};
use crate::net::Runtime;
use crate::score::Evaluation;
use crate::stats::eval::Classifier;

/// The choices are made again without each of these parts of the validation images, to score it.
const FOLDS: usize = 5;

pub(super) struct Joined {
    pub join: Join,
    /// The joined model's descriptors of the validation images.
    pub validation: Both<Descriptors>,
    /// If the validation images had a say in the model.
    pub judges: Option<Judges>,
}

/// How the candidates' models become one.
pub(super) enum Join {
    One(usize),
    /// With the factor for each branch's features.
    Several(Joint, Vec<f32>),
}

/// For each fold of the validation images, the join that the other folds choose.
pub(super) struct Judges {
    folds: Folds,
    judges: Vec<Judge>,
    classes: usize,
}

impl TrainedBranch {
    /// Within a class and averaged over the axes, if the model was fitted to out-of-fold scores.
    fn out_of_fold_variance(&self) -> Option<f64> {
        let dim = self.model.means.discriminant.dim();
        let diagonal = self.model.scatter.iter().step_by(dim + 1);
        let variance = f64::from(diagonal.sum::<f32>()) / dim as f64;
        (self.job.facts.patch_scores > 0).then_some(variance)
    }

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
    if candidates.len() == 1 {
        return Ok(Joined {
            join: Join::One(0),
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
            known_variance: candidate.out_of_fold_variance(),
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
    let join = match joint.kept()[..] {
        [only] => Join::One(only),
        ref kept => {
            let scales = features_scales(candidates, &described, kept, &held_out);
            Join::Several(joint, scales)
        }
    };
    let judges = job.splits.validation.as_ref();
    Ok(Joined {
        validation: join.descriptors(|part, _| described[part].clone()),
        join,
        judges: judges
            .map(|data| Judges::new(data, &held_out))
            .transpose()?,
    })
}

/// However many features a branch has, it gets the same say in their distances.
fn features_scales(
    candidates: &[TrainedBranch],
    described: &[Both<Descriptors>],
    kept: &[usize],
    held_out: &HeldOut<'_>,
) -> Vec<f32> {
    let dim_of = |&part: &usize| described[part].features.dim() as f64;
    let even_share = kept.iter().map(dim_of).sum::<f64>() / kept.len() as f64;
    let scale_of = |part: &usize| {
        let known = described[*part].features.pick(&held_out.rows);
        let means = &candidates[*part].model.means.features;
        let variance = known.variance_about(means, &held_out.labels);
        let spread = if variance.is_normal() { variance } else { 1.0 };
        (even_share / (dim_of(part) * spread)).sqrt() as f32
    };
    kept.iter().map(scale_of).collect()
}

impl Join {
    /// The candidates that are the model's branches.
    pub(super) fn kept(&self) -> Vec<usize> {
        match self {
            Self::One(only) => vec![*only],
            Self::Several(joint, _) => joint.kept(),
        }
    }

    /// The joined descriptors, from those that `of_part` gives for a candidate and its reach.
    fn descriptors(&self, of_part: impl Fn(usize, f32) -> Both<Descriptors>) -> Both<Descriptors> {
        let Self::Several(joint, scales) = self else {
            return of_part(self.kept()[0], 1.0);
        };
        let mapped = joint.maps.iter().zip(scales).map(|(map, &scale)| {
            let own = of_part(map.part, map.reach);
            Both {
                discriminant: map.apply(&own.discriminant),
                features: own.features.scaled(scale),
            }
        });
        Both::joined(&Vec::from_iter(mapped))
    }

    /// The uncalibrated model, from that of each candidate.
    pub(super) fn model(&self, models: &[Model]) -> Result<Model> {
        let Self::Several(joint, scales) = self else {
            return Ok(models[self.kept()[0]].clone());
        };
        let mut branches = Vec::new();
        let mut scatter = Matrix::zeros(joint.dim(), joint.dim());
        for (map, &scale) in joint.maps.iter().zip(scales) {
            let model = &models[map.part];
            branches.push(model.branches[0].mapped(&map.centre, &map.axes, scale)?);
            let dim = map.axes.cols();
            let own_scatter = Matrix::from_f32(dim, dim, &model.scatter);
            scatter.add_scaled(1.0, &map.axes.mul(&own_scatter).mul_transpose(&map.axes));
        }
        // What any branch has seen, the model has.
        let widest = models
            .iter()
            .max_by_key(|model| model.training_images.len());
        Ok(Model {
            branches,
            means: self.descriptors(|part, reach| {
                let factors = Both {
                    discriminant: reach,
                    features: 1.0,
                };
                models[part].means.scaled(&factors)
            }),
            scatter: scatter.to_f32(),
            eigenvalues: joint.eigenvalues.clone(),
            ..widest.unwrap_or(&models[0]).clone()
        })
    }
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
