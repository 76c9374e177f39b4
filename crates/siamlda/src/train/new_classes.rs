//! Choosing the descriptor for classes that training never saw.
//!
//! Whatever is fitted to some classes flatters them. So each candidate is fitted to one half of the
//! training classes, and judged by retrieval among the other half. That takes seconds on a frozen
//! backbone's features; other networks have seen every class, and cannot be judged so.

use std::ops::Range;
use std::sync::Arc;

use siamlda_linalg::Matrix;

use super::batch::read_all;
use super::fit::{features_shrinkage, images_for_lda, nearest_means};
use super::recipe::{WIDEST_FEATURES, usual_dim};
use super::{Job, TrainedBranch};
use crate::Result;
use crate::base::rng::Rng;
use crate::data::Rows;
use crate::model::{Both, Branch, Descriptors, Encoder, Model, NewClasses, Space, Whitening};
use crate::stats::eval::{MOST_QUERIES, Metrics, Retrieval};
use crate::stats::lda::{Projection, Scatter, principal_axes};
use crate::stats::neighbours::nearest;

/// Half of fewer classes would choose by chance.
const FEWEST_CLASSES: usize = 20;
/// These bound the time of the choice, and leave ten images a class.
const MOST_CLASSES: usize = 200;
const MOST_IMAGES: usize = 2000;
/// Of the fitted classes, one group in this many stands for new images of known classes.
const GROUPS_FOR_ONE_HELD_OUT: usize = 5;

/// In the order in which they win a tie.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Candidate {
    /// The backbone's deepest features, as it gives them.
    Bare,
    /// Those, whitened.
    Deepest,
    /// The features of all its depths, whitened.
    All,
    Discriminant,
}

/// The standardised features that a head reads from a frozen backbone.
struct Features {
    /// What each was divided by.
    deviations: Vec<f32>,
    /// The runs that are each pooled from one map, the deepest first.
    blocks: Vec<Range<usize>>,
    least_shrinkage: f64,
}

/// The descriptor that suits new classes best, and its scores.
#[derive(Clone)]
pub(crate) struct Choice {
    best: Candidate,
    scores: NewClasses,
}

impl Job {
    /// Fits the features space of a `model` of this job's one head, if it reads a frozen backbone.
    pub(super) fn fit_features_space(&self, model: &mut Model, train: &Rows<'_>) -> Result<()> {
        let Some(features) = Features::of(self) else {
            return Ok(());
        };
        let classes = model.classes.len();
        let train = train.mixed(images_for_lda(classes));
        let values = features.read(&train)?;
        let best = self.new_classes.as_ref().map(|choice| choice.best);
        let projection = features.fit(best.unwrap_or(Candidate::All), &values, &train.labels);
        model.means.features = projected(&values.means(&train.labels, classes), &projection);
        set_whitening(&mut model.branches[0], projection.into());
        Ok(())
    }
}

impl Choice {
    /// `None` without a frozen backbone, or with too few classes to hold some out.
    pub(super) fn for_job(job: &Job) -> Result<Option<Self>> {
        let classes = job.facts.classes;
        let Some(features) = Features::of(job).filter(|_| classes >= FEWEST_CLASSES) else {
            return Ok(None);
        };
        let mut places: Vec<usize> = (0..classes).collect();
        Rng::new(job.recipe.seed, "new classes").shuffle(&mut places);
        let all = job.training_rows();
        let sampled = (0..all.len()).filter(|&row| places[all.labels[row]] < MOST_CLASSES);
        let rows = all.pick(&Vec::from_iter(sampled)).mixed(MOST_IMAGES);
        let labels: Vec<usize> = rows.labels.iter().map(|&label| places[label]).collect();
        let groups = job.splits.train.group_numbers();
        let groups: Vec<usize> = rows.rows.iter().map(|&row| groups[row]).collect();
        let values = features.read(&rows)?;
        Ok(Self::among(features, &values, &labels, &groups))
    }

    /// The classes with even `labels` are one half, and those with odd ones the other.
    fn among(
        features: Features,
        values: &Descriptors,
        labels: &[usize],
        groups: &[usize],
    ) -> Option<Self> {
        let halves = [0, 1].map(|half| features.judge(values, labels, groups, half));
        let [Some(first), Some(second)] = halves else {
            return None;
        };
        let mean = |((candidate, a), (_, b)): ((Candidate, Score), (_, Score))| {
            (candidate, [0, 1, 2].map(|key| (a[key] + b[key]) / 2.0))
        };
        let scores: Vec<(Candidate, Score)> = first.into_iter().zip(second).map(mean).collect();
        // MAP@R looks further than the nearest image, which steadies the choice.
        let merit = |(_, [first, map_at_r, _]): &&(Candidate, Score)| first + map_at_r;
        let by_merit = |a: &_, b: &_| merit(a).total_cmp(&merit(b));
        let &(best, [precision_at_1, _, unknown_auroc]) = scores.iter().rev().max_by(by_merit)?;
        let (_, [bare_precision_at_1, _, bare_unknown_auroc]) = scores[0];
        let descriptor = match best {
            Candidate::Bare => "the backbone's deepest features",
            Candidate::Deepest => "the backbone's deepest features, whitened",
            Candidate::All => "all the backbone's features, whitened",
            Candidate::Discriminant => "the discriminant axes",
        };
        let scores = NewClasses {
            descriptor: descriptor.into(),
            precision_at_1,
            unknown_auroc,
            bare_precision_at_1,
            bare_unknown_auroc,
        };
        Some(Self { best, scores })
    }
}

/// Precision at 1, MAP@R, and the AUROC of the flag for unknowns.
type Score = [f64; 3];

impl Features {
    /// `None` also for a block that is too wide to whiten.
    fn of(job: &Job) -> Option<Self> {
        let blocks = job.frozen.as_ref()?.backbone.info().blocks_deepest_first();
        let can_whiten = blocks.iter().all(|block| block.len() <= WIDEST_FEATURES);
        can_whiten.then(|| Self {
            deviations: job.preprocess.std.clone(),
            blocks,
            least_shrinkage: job.recipe.features_shrinkage,
        })
    }

    fn read(&self, rows: &Rows<'_>) -> Result<Descriptors> {
        let width = self.deviations.len();
        let values = read_all(rows, &Vec::from_iter(0..rows.len()), width)?;
        Ok(Descriptors::new(width, values))
    }

    /// The features space of a candidate. Each block is whitened on its own. That scores as one
    /// whitening of all does, and takes a fraction of the room in a file.
    fn fit(&self, which: Candidate, values: &Descriptors, labels: &[usize]) -> Projection {
        let is_bare = which == Candidate::Bare;
        let blocks = match which {
            Candidate::Bare | Candidate::Deepest => &self.blocks[..1],
            Candidate::All | Candidate::Discriminant => &self.blocks[..],
        };
        let scale = |at: usize| f64::from(if is_bare { self.deviations[at] } else { 1.0 });
        // Shrunk all the way, a whitening only sets the unit of distance.
        let least_shrinkage = if is_bare { 1.0 } else { self.least_shrinkage };
        let mut centre = vec![0.0; values.dim()];
        let mut axes = Matrix::zeros(blocks.iter().map(Range::len).sum(), values.dim());
        let mut first_axis = 0;
        for block in blocks {
            let part = Matrix::from_fn(values.len(), block.len(), |row, nth| {
                f64::from(values.row(row)[block.start + nth]) * scale(block.start + nth)
            });
            let scatter = Scatter::new(part, labels);
            // A block that never varies keeps axes of zeros.
            if let Ok(own) = scatter.whitening(features_shrinkage(&scatter, least_shrinkage)) {
                for (nth, at) in block.clone().enumerate() {
                    centre[at] = own.centre[nth] / scale(at);
                    for axis in 0..block.len() {
                        axes.row_mut(first_axis + axis)[at] = own.axes[(axis, nth)] * scale(at);
                    }
                }
            }
            first_axis += block.len();
        }
        Projection { centre, axes }
    }

    /// Fits each candidate to one `half` of the classes, and scores it on the other. `None` if the
    /// images are too few or too alike for that.
    fn judge(
        &self,
        values: &Descriptors,
        labels: &[usize],
        groups: &[usize],
        half: usize,
    ) -> Option<Vec<(Candidate, Score)>> {
        let pick =
            |from: &[usize], rows: &[usize]| Vec::from_iter(rows.iter().map(|&row| from[row]));
        let (known, new): (Vec<usize>, Vec<usize>) =
            (0..labels.len()).partition(|&row| labels[row] % 2 == half);
        let (mut held, train): (Vec<usize>, Vec<usize>) = known
            .into_iter()
            .partition(|&row| groups[row].is_multiple_of(GROUPS_FOR_ONE_HELD_OUT));
        let train_labels = pick(labels, &train);
        held.retain(|&row| train_labels.contains(&labels[row]));
        if held.is_empty() {
            return None;
        }
        let new_labels = pick(labels, &new);
        let new_groups = pick(groups, &new);
        let is_new = [vec![false; held.len()], vec![true; new.len()]].concat();
        let tested = [held, new.clone()].concat();

        let class_means = |all: &Descriptors| {
            let mut classes = train_labels.clone();
            classes.sort_unstable();
            classes.dedup();
            let place = |label| classes.partition_point(|class| class < label);
            let places: Vec<usize> = train_labels.iter().map(place).collect();
            all.pick(&train).means(&places, classes.len())
        };
        let score = |all: &Descriptors| {
            let mut metrics = Metrics::default();
            let queries = all.pick(&new);
            let queries = queries.labelled(&new_labels).in_groups(Some(&new_groups));
            metrics.add_retrieval(Retrieval::measure(queries, None, MOST_QUERIES));
            let means = class_means(all);
            let found = nearest(means.values(), all.pick(&tested).values(), all.dim(), 1);
            let distances: Vec<f32> = found.iter().map(|means| means[0].distance).collect();
            metrics.add_unknowns(&distances, &is_new, None);
            let map_at_r = metrics.mean_average_precision_at_r?;
            Some([metrics.precision_at_1?, map_at_r, metrics.unknowns?.auroc?])
        };

        let mut scores = Vec::new();
        for candidate in [Candidate::Bare, Candidate::Deepest, Candidate::All] {
            let projection = self.fit(candidate, &values.pick(&train), &train_labels);
            let all = projected(values, &projection);
            scores.push((candidate, score(&all)?));
            if candidate == Candidate::All {
                let axes = discriminant_axes(&class_means(&all))?;
                scores.push((Candidate::Discriminant, score(&projected(&all, &axes))?));
            }
        }
        Some(scores)
    }
}

/// LDA is a principal component analysis of the whitened class `means`.
fn discriminant_axes(means: &Descriptors) -> Option<Projection> {
    let dim = usual_dim(means.len().max(2)).min(means.dim());
    let rows = Matrix::from_f32(means.len(), means.dim(), means.values());
    let (_, axes) = principal_axes(rows, dim).ok()?;
    Some(Projection {
        centre: vec![0.0; means.dim()],
        axes: Matrix::from_fn(dim, means.dim(), |axis, column| axes[(axis, column)]),
    })
}

fn projected(rows: &Descriptors, projection: &Projection) -> Descriptors {
    let entry = |row, axis: usize| f64::from(rows.row(row)[axis]) - projection.centre[axis];
    let centred = Matrix::from_fn(rows.len(), rows.dim(), entry);
    let values = centred.mul_transpose(&projection.axes).to_f32();
    Descriptors::new(projection.axes.rows(), values)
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
/// The other branches lose their say in the features space, unless the whole model classifies
/// clearly better than that descriptor: then they see something that the backbone does not.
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
    let is_discriminant = choice.best == Candidate::Discriminant;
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
        let whole = nearest_means(
            &model.means.discriminant,
            &validation.discriminant.pick(rows),
        );
        if is_discriminant || is_clearly_better(&whole, &alone, labels) {
            return Ok(());
        }
        let variance = features.pick(rows).variance_about(&means, labels);
        model.means.features = means;
        validation.features = features;
        for other in (0..branches.len()).filter(|&other| other != place) {
            let centre = model.branches[other].encoder.whitening.centre.clone();
            let axes = vec![0.0; centre.len()];
            set_whitening(&mut model.branches[other], Whitening { centre, axes });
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
    let space = if is_discriminant {
        Space::Discriminant
    } else {
        Space::Features
    };
    // Whoever set the length of the descriptor wants that from `embed`.
    let is_for_embedding = model.dim(Space::Discriminant) == usual_dim(model.classes.len());
    model
        .calibration
        .choose(choice.scores.clone(), space, is_for_embedding);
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

#[cfg(test)]
mod tests {
    use super::*;

    const WIDTH: usize = 60;

    /// Forty classes of ten images. The first twenty features are the deepest. `spreads` gives a
    /// feature's standard deviation between classes and within them.
    fn choice(spreads: impl Fn(usize) -> [f32; 2]) -> Option<Choice> {
        let mut rng = Rng::new(0, "features");
        let means = (0..40 * WIDTH).map(|at| spreads(at % WIDTH)[0] * rng.normal());
        let means: Vec<f32> = means.collect();
        let value = |at: usize| means[at % means.len()] + spreads(at % WIDTH)[1] * rng.normal();
        let values = Descriptors::new(WIDTH, (0..400 * WIDTH).map(value).collect());
        let labels: Vec<usize> = (0..400).map(|row| row % 40).collect();
        let groups: Vec<usize> = (0..400).map(|row| row / 3).collect();
        let features = Features {
            deviations: vec![1.0; WIDTH],
            blocks: vec![0..20, 20..WIDTH],
            least_shrinkage: 0.5,
        };
        Choice::among(features, &values, &labels, &groups)
    }

    #[test]
    fn the_features_that_tell_new_classes_apart_are_chosen() {
        // Half of the deepest features vary much and say nothing, and the other depths say nothing.
        let deepest = choice(|at| match at {
            ..10 => [1.0, 1.0],
            10..20 => [0.0, 3.0],
            _ => [0.0, 4.0],
        });
        let Choice { best, scores, .. } = deepest.unwrap();
        assert_eq!(best, Candidate::Deepest);
        assert!(scores.precision_at_1 > scores.bare_precision_at_1 + 0.05);

        let Choice { best, scores, .. } = choice(|_| [0.8, 1.0]).unwrap();
        assert_eq!(best, Candidate::All);
        assert!(scores.unknown_auroc > 0.8 && scores.can_flag_them());
    }

    #[test]
    fn labels_that_mean_nothing_score_as_chance_does() {
        let scores = choice(|_| [0.0, 1.0]).unwrap().scores;
        assert!(scores.precision_at_1 < 0.1 && !scores.can_flag_them());
    }
}
