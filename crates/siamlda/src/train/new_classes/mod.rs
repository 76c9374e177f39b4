//! Choosing the descriptor for classes that training never saw.
//!
//! Whatever is fitted to some classes flatters them. So each candidate is fitted to one half of the
//! training classes, and judged by retrieval among the other half. That takes seconds on a frozen
//! backbone's features; other networks have seen every class, and cannot be judged so.

mod candidates;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use siamlda_linalg::Matrix;

use self::candidates::{Candidate, Layout, Parts, turned_towards};
use super::batch::read_all;
use super::fit::{features_shrinkage, images_for_lda, nearest_means, shrinkage};
use super::recipe::{WIDEST_FEATURES, usual_dim};
use super::{Job, TrainedBranch};
use crate::Result;
use crate::base::rng::Rng;
use crate::data::Rows;
use crate::model::{Both, Branch, Descriptors, Encoder, Model, NewClasses, Space, Whitening};
use crate::stats::eval::{MOST_QUERIES, Metrics, Retrieval};
use crate::stats::lda::Projection;
use crate::stats::neighbours::nearest;

/// Half of fewer classes would choose by chance.
const FEWEST_CLASSES: usize = 20;
/// These bound the time of the choice, and leave ten images a class.
const MOST_CLASSES: usize = 200;
const MOST_IMAGES: usize = 2000;
/// Of the fitted classes, one group in this many stands for new images of known classes.
const GROUPS_FOR_ONE_HELD_OUT: usize = 5;
/// Known classes are searched too, so their MAP@R counts, though less than the new ones'.
const WEIGHT_OF_KNOWN_CLASSES: f64 = 0.5;

/// The descriptor that suits new classes best, and its scores.
#[derive(Clone)]
pub(crate) struct Choice {
    best: Candidate,
    scores: NewClasses,
    /// The discriminant axes of all the sampled images. Every later fit is turned towards them.
    reference: Matrix,
}

/// Images as a head reads them from a frozen backbone.
struct Sample {
    layout: Layout,
    least_shrinkage: f64,
    values: Descriptors,
    /// They run from 0 without a gap.
    labels: Vec<usize>,
}

/// Sums over the halves of the classes.
#[derive(Clone, Copy, Default)]
struct Score {
    precision_at_1: f64,
    map_at_r: f64,
    /// Of held-out images of the fitted classes, among the fitted images.
    known_map_at_r: f64,
    unknown_auroc: f64,
}

impl Job {
    /// Fits the features space of a `model` of this job's one head, if it reads a frozen backbone.
    pub(super) fn fit_features_space(&self, model: &mut Model, train: &Rows<'_>) -> Result<()> {
        let train = train.mixed(images_for_lda(model.classes.len()));
        let Some(sample) = Sample::read(self, &train)? else {
            return Ok(());
        };
        let (whitening, means) = sample.features_space(self.new_classes.as_ref());
        model.means.features = means;
        set_whitening(&mut model.branches[0], whitening);
        Ok(())
    }
}

impl Choice {
    /// `None` without a frozen backbone, or with too few classes to hold some out.
    pub(super) fn for_job(job: &Job) -> Result<Option<Self>> {
        let classes = job.facts.classes;
        if classes < FEWEST_CLASSES {
            return Ok(None);
        }
        let mut places: Vec<usize> = (0..classes).collect();
        Rng::new(job.recipe.seed, "new classes").shuffle(&mut places);
        let all = job.training_rows();
        let sampled = (0..all.len()).filter(|&row| places[all.labels[row]] < MOST_CLASSES);
        let mut rows = all.pick(&Vec::from_iter(sampled)).mixed(MOST_IMAGES);
        rows.labels = rows.labels.iter().map(|&label| places[label]).collect();
        let groups = pick(&job.splits.train.group_numbers(), &rows.rows);
        Ok(Sample::read(job, &rows)?.and_then(|sample| sample.choose(&groups)))
    }
}

impl Sample {
    /// `None` without a frozen backbone, or with a block that is too wide to whiten.
    fn read(job: &Job, rows: &Rows<'_>) -> Result<Option<Self>> {
        let Some(frozen) = &job.frozen else {
            return Ok(None);
        };
        let blocks = frozen.backbone.info().blocks_deepest_first();
        if blocks.iter().any(|block| block.len() > WIDEST_FEATURES) {
            return Ok(None);
        }
        let width = job.preprocess.len();
        let values = read_all(rows, &Vec::from_iter(0..rows.len()), width)?;
        Ok(Some(Self {
            layout: Layout {
                means: job.preprocess.mean.clone(),
                deviations: job.preprocess.std.clone(),
                blocks,
            },
            least_shrinkage: job.recipe.features_shrinkage,
            values: Descriptors::new(width, values),
            labels: rows.labels.clone(),
        }))
    }

    /// Many classes tell their variation within a class well, so they need less shrinkage than
    /// [`features_shrinkage`] gives.
    fn parts<'a>(&self, values: &'a Descriptors, labels: &'a [usize]) -> Parts<'a> {
        let shrinkage = |scatter: &_| shrinkage(scatter).max(self.least_shrinkage);
        Parts::fit(&self.layout, values, labels, shrinkage)
    }

    /// The map to the features space, and the class means there. Without a `choice`, that space
    /// keeps all that the backbone gives.
    fn features_space(&self, choice: Option<&Choice>) -> (Whitening, Descriptors) {
        let Some(choice) = choice else {
            let shrinkage = |scatter: &_| features_shrinkage(scatter, self.least_shrinkage);
            let parts = Parts::fit(&self.layout, &self.values, &self.labels, shrinkage);
            return parts.features_space(Candidate::WHOLE);
        };
        let mut parts = self.parts(&self.values, &self.labels);
        let own = parts.discriminant_axes();
        let own = own.and_then(|axes| turned_towards(&choice.reference, &axes));
        parts.add_discriminant(own.as_ref().unwrap_or(&choice.reference));
        parts.features_space(choice.best)
    }

    /// `None` if the images are too few or too alike to choose by.
    fn choose(&self, groups: &[usize]) -> Option<Choice> {
        let candidates = Candidate::all().into_iter();
        let mut scores: Vec<_> = candidates.map(|it| (it, Score::default())).collect();
        self.judge(groups, 0, &mut scores)?;
        self.judge(groups, 1, &mut scores)?;
        let (_, bare) = scores[0];
        // MAP@R looks further than the nearest image, which steadies the choice.
        let merit = |(_, score): &(Candidate, Score)| {
            score.precision_at_1 + score.map_at_r + WEIGHT_OF_KNOWN_CLASSES * score.known_map_at_r
        };
        scores.retain(|(_, score)| score.precision_at_1 >= bare.precision_at_1);
        let by_merit = |a: &_, b: &_| merit(a).total_cmp(&merit(b));
        let (best, score) = scores.into_iter().rev().max_by(by_merit)?;
        Some(Choice {
            best,
            scores: NewClasses {
                descriptor: best.to_string(),
                precision_at_1: score.precision_at_1 / 2.0,
                unknown_auroc: score.unknown_auroc / 2.0,
                bare_precision_at_1: bare.precision_at_1 / 2.0,
                bare_unknown_auroc: bare.unknown_auroc / 2.0,
            },
            reference: self.parts(&self.values, &self.labels).discriminant_axes()?,
        })
    }

    /// Fits each candidate to one `half` of the classes, the even or the odd ones, and adds its
    /// scores on the other half.
    fn judge(&self, groups: &[usize], half: usize, sums: &mut [(Candidate, Score)]) -> Option<()> {
        let (known, new): (Vec<usize>, Vec<usize>) =
            (0..self.labels.len()).partition(|&row| self.labels[row] % 2 == half);
        let (mut held, fitted): (Vec<usize>, Vec<usize>) = known
            .into_iter()
            .partition(|&row| groups[row].is_multiple_of(GROUPS_FOR_ONE_HELD_OUT));
        let mut classes = pick(&self.labels, &fitted);
        classes.sort_unstable();
        classes.dedup();
        held.retain(|&row| classes.contains(&self.labels[row]));
        if held.is_empty() {
            return None;
        }
        let place = |&row: &usize| classes.partition_point(|&class| class < self.labels[row]);
        let fitted_labels: Vec<usize> = fitted.iter().map(place).collect();
        let held_labels: Vec<usize> = held.iter().map(place).collect();
        let new_labels = pick(&self.labels, &new);
        let new_groups = pick(groups, &new);
        let is_new = [vec![false; held.len()], vec![true; new.len()]].concat();

        let values = self.values.pick(&[&fitted[..], &held, &new].concat());
        let mut parts = self.parts(&values, &fitted_labels);
        parts.add_discriminant(&parts.discriminant_axes()?);
        let first_held = fitted.len();
        let first_new = first_held + held.len();
        for (candidate, sum) in sums {
            let (all, _) = parts.describe(*candidate);
            let rows = |start, end| all.pick(&Vec::from_iter(start..end));
            let mut metrics = Metrics::default();

            let gallery = rows(0, first_held);
            let gallery = Some(gallery.labelled(&fitted_labels));
            let queries = rows(first_held, first_new);
            let queries = queries.labelled(&held_labels);
            metrics.add_retrieval(Retrieval::measure(queries, gallery, MOST_QUERIES));
            sum.known_map_at_r += metrics.mean_average_precision_at_r?;

            let queries = rows(first_new, all.len());
            let queries = queries.labelled(&new_labels).in_groups(Some(&new_groups));
            let mut metrics = Metrics::default();
            metrics.add_retrieval(Retrieval::measure(queries, None, MOST_QUERIES));
            sum.precision_at_1 += metrics.precision_at_1?;
            sum.map_at_r += metrics.mean_average_precision_at_r?;

            let means = parts.class_means(&all);
            let tested = rows(first_held, all.len());
            let found = nearest(means.values(), tested.values(), all.dim(), 1);
            let distances: Vec<f32> = found.iter().map(|means| means[0].distance).collect();
            metrics.add_unknowns(&distances, &is_new, None);
            sum.unknown_auroc += metrics.unknowns?.auroc?;
        }
        Some(())
    }
}

fn pick(from: &[usize], rows: &[usize]) -> Vec<usize> {
    rows.iter().map(|&row| from[row]).collect()
}

fn set_whitening(branch: &mut Branch, whitening: Whitening) {
    let old = &branch.encoder;
    branch.encoder = Arc::new(Encoder::new(
        old.network.clone(),
        old.mirror_view,
        whitening,
    ));
}

/// Gives an uncalibrated `model` the descriptor that one of its `branches` chose, and changes its
/// descriptors of the `validation` images to match. `known` are those of known classes, and their
/// labels.
///
/// The other branches lose their say in the features space, unless it classifies clearly better
/// with them: then they see something that the backbone does not.
pub(super) fn adopt(
    model: &mut Model,
    validation: &mut Both<Descriptors>,
    branches: &[TrainedBranch],
    known: &(Vec<usize>, Vec<usize>),
) -> Result<()> {
    let mut choices = branches
        .iter()
        .map(|branch| &branch.job.new_classes)
        .enumerate();
    let Some((place, choice)) = choices.find_map(|(place, it)| Some((place, it.as_ref()?))) else {
        return Ok(());
    };
    if branches.len() > 1 {
        let widths = model.branches.iter().map(|it| it.encoder.whitening.dim());
        let start = widths.take(place).sum();
        let own = start..start + model.branches[place].encoder.whitening.dim();
        // Each other branch keeps one number, which is 0.
        let narrowed = |all: &Descriptors| {
            let zeros = |count| std::iter::repeat_n(&0.0, count);
            let after = branches.len() - 1 - place;
            let rows = all
                .rows()
                .flat_map(|row| zeros(place).chain(&row[own.clone()]).chain(zeros(after)));
            Descriptors::new(place + own.len() + after, rows.copied().collect())
        };
        let means = narrowed(&model.means.features);
        let features = narrowed(&validation.features);
        let (rows, labels) = known;
        let alone = nearest_means(&means, &features.pick(rows));
        let whole = nearest_means(&model.means.features, &validation.features.pick(rows));
        if is_clearly_better(&whole, &alone, labels) {
            return Ok(());
        }
        let variance = features.pick(rows).variance_about(&means, labels);
        model.means.features = means;
        validation.features = features;
        for other in (0..branches.len()).filter(|&other| other != place) {
            let width = model.branches[other].encoder.whitening.centre.len();
            let nothing = Projection {
                centre: vec![0.0; width],
                axes: Matrix::zeros(1, width),
            };
            set_whitening(&mut model.branches[other], nothing.into());
        }
        // Joining had scaled the features to their share of a distance.
        let factors = Both {
            discriminant: 1.0,
            features: if variance.is_normal() {
                variance.sqrt().recip() as f32
            } else {
                1.0
            },
        };
        *model = model.scaled(&factors)?;
        *validation = validation.scaled(&factors);
    }
    // Whoever set the length of the descriptor wants that from `embed`.
    let is_for_embedding = model.dim(Space::Discriminant) == usual_dim(model.classes.len());
    model
        .calibration
        .choose(choice.scores.clone(), is_for_embedding);
    Ok(())
}

/// McNemar's test, at two standard deviations.
fn is_clearly_better(answers: &[usize], others: &[usize], labels: &[usize]) -> bool {
    let only_right = |right: &[usize], wrong: &[usize]| {
        let is_so = |&row: &usize| right[row] == labels[row] && wrong[row] != labels[row];
        (0..labels.len()).filter(is_so).count() as f64
    };
    let wins = only_right(answers, others);
    let losses = only_right(others, answers);
    wins - losses > 2.0 * (wins + losses).sqrt()
}
