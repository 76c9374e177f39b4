//! Pooling the scores of images that were each held out from a different model.
//!
//! Probabilities and decisions mean the same in every fold, and are pooled. Descriptors do not, so
//! retrieval and separation are measured within each fold and then averaged. For pictures, they
//! are turned into one space.

use std::collections::HashMap;

use siamlda_linalg::Matrix;

use super::decision::{Decision, PassRule};
use super::evaluate::{groups_of, match_classes};
use super::{Both, Descriptors, Evaluation, FoldModels, Model, Outputs};
use crate::base::error::ensure;
use crate::data::Dataset;
use crate::stats::eval::{
    Classifier, Inspected, MOST_QUERIES, Metrics, Retrieval, Separation, Verdict,
};
use crate::{Error, Result};

/// The folds of one data set, as they are scored.
pub(crate) struct OutOfFold {
    data: Dataset,
    /// The `known` classes, and then any others of `data`.
    classes: Vec<String>,
    known: usize,
    labels: Vec<usize>,
    groups: Option<Vec<usize>>,
    method: String,
    folds: Vec<Fold>,
}

struct Fold {
    model: Model,
    /// The place of each of the model's classes among all of them.
    class_places: Vec<usize>,
    /// The held-out images, as rows of the whole data set.
    rows: Vec<usize>,
    for_classes: Descriptors,
    discriminant: Descriptors,
    retrieval: Retrieval,
    separation: Separation,
    /// If the model has a good class.
    inspection: Option<(PassRule, Vec<Inspected>)>,
}

/// One of a fold's held-out images.
#[derive(Clone, Copy)]
struct Place {
    fold: usize,
    at: usize,
}

impl OutOfFold {
    /// The model of each fold has all or some of the `classes`. `method` names the validation.
    pub(crate) fn new(
        data: &Dataset,
        classes: &[String],
        method: impl Into<String>,
    ) -> Result<Self> {
        ensure!(!data.is_empty(), "there are no images to score");
        let (all_classes, labels) = match_classes(classes, data)?;
        Ok(Self {
            data: data.clone(),
            classes: all_classes,
            known: classes.len(),
            labels,
            groups: groups_of(data),
            method: method.into(),
            folds: Vec::new(),
        })
    }

    /// Scores `rows` by the `descriptors` that they get from the `model` that they were held out
    /// from, and returns their own metrics.
    pub(crate) fn add_described(
        &mut self,
        model: &Model,
        rows: &[usize],
        descriptors: Both<Descriptors>,
    ) -> Result<Metrics> {
        ensure!(!rows.is_empty(), "a fold has no images");
        let decision = model.decision();
        let class_places = self.class_places(model)?;
        let for_classes = descriptors.get(decision.class_space).clone();
        let inspection = decision.pass_rule.map(|rule| {
            let unknown_scores = decision.unknown_scores(descriptors.get(decision.unknown_space));
            let images = decision.inspect(rule, &for_classes, &unknown_scores);
            (
                PassRule {
                    good: class_places[rule.good],
                    ..rule
                },
                images,
            )
        });
        let labels: Vec<usize> = rows.iter().map(|&row| self.labels[row]).collect();
        let groups = self.data.subset(rows).group_numbers();
        let labelled = descriptors.discriminant.labelled(&labels);
        let labelled = labelled.in_groups(Some(&groups));
        let fold = Fold {
            model: model.clone(),
            class_places,
            rows: rows.to_vec(),
            for_classes,
            retrieval: Retrieval::measure(labelled, None, MOST_QUERIES),
            separation: Separation::measure(labelled, self.classes.len()),
            discriminant: descriptors.discriminant,
            inspection,
        };
        let places: Vec<Place> = (0..rows.len()).map(|at| Place { fold: 0, at }).collect();
        let (metrics, ..) = self.score(std::slice::from_ref(&fold), &places);
        self.folds.push(fold);
        Ok(metrics)
    }

    /// The pooled scores. Every image must have been in exactly one fold.
    pub(crate) fn finish(self) -> Result<Evaluation> {
        let places = self.places()?;
        let (mut metrics, verdicts, escapes) = self.score(&self.folds, &places);
        metrics.method = Some(self.method);

        let inspected = inspected(&self.folds, &places);

        let first = &self.folds[0];
        let turned: Vec<Descriptors> = self.folds.iter().map(|it| it.turned_to(first)).collect();
        let values = places
            .iter()
            .flat_map(|place| turned[place.fold].row(place.at));
        let outputs = Outputs {
            descriptors: Descriptors::new(first.discriminant.dim(), values.copied().collect()),
            verdicts,
            folds: Some(FoldModels {
                of_image: places.iter().map(|place| place.fold).collect(),
                models: self.folds.into_iter().map(|fold| fold.model).collect(),
            }),
            escapes,
        };
        Ok(Evaluation {
            metrics,
            labels: self.labels,
            outputs,
            inspected,
        })
    }

    fn class_places(&self, model: &Model) -> Result<Vec<usize>> {
        let places: HashMap<&String, usize> = self.classes[..self.known].iter().zip(0..).collect();
        let place = |name: &String| {
            let stray = || Error::invalid(format_args!("a fold has the stray class {name:?}"));
            places.get(name).copied().ok_or_else(stray)
        };
        model.classes.iter().map(place).collect()
    }

    /// Where each image was scored.
    fn places(&self) -> Result<Vec<Place>> {
        let mut places = vec![None; self.labels.len()];
        for (fold, Fold { rows, .. }) in self.folds.iter().enumerate() {
            for (at, &row) in rows.iter().enumerate() {
                ensure!(
                    places[row].is_none(),
                    "{}: is in two folds",
                    self.data.name(row)
                );
                places[row] = Some(Place { fold, at });
            }
        }
        let place = |(row, place): (usize, Option<Place>)| {
            place.ok_or_else(|| Error::invalid("is in no fold").about(self.data.name(row)))
        };
        places.into_iter().enumerate().map(place).collect()
    }

    /// The metrics of the images at `places` in `folds`, their verdicts, and the escapes among
    /// them.
    fn score(&self, folds: &[Fold], places: &[Place]) -> (Metrics, Vec<Verdict>, Vec<usize>) {
        let pick = |values: &[usize]| -> Vec<usize> {
            places
                .iter()
                .map(|place| values[folds[place.fold].rows[place.at]])
                .collect()
        };
        let labels = pick(&self.labels);
        let groups = self.groups.as_deref().map(pick);
        let groups = groups.as_deref();

        let mut metrics = Metrics::counted(&self.classes, self.known, &labels);
        let decisions: Vec<Decision<'_>> = folds.iter().map(|fold| fold.model.decision()).collect();
        let classifier = Classifier {
            classes: self.known,
            log_probabilities: &|row, out| {
                let Place { fold, at } = places[row];
                folds[fold].log_probabilities(&decisions[fold], at, out);
            },
        };
        let verdicts = metrics.add_classification(classifier, &labels, groups);
        let retrievals: Vec<Retrieval> = folds.iter().map(|fold| fold.retrieval).collect();
        metrics.add_retrieval(Retrieval::pooled(&retrievals));
        let separations: Vec<&Separation> = folds.iter().map(|fold| &fold.separation).collect();
        metrics.add_separation(Separation::mean_of(&separations));

        let mut escapes = Vec::new();
        if let Some((rule, _)) = &folds[0].inspection {
            let images = inspected(folds, places);
            escapes = metrics.add_inspection(&images, &labels, groups, rule.good, rule.escape_rate);
        }
        (metrics, verdicts, escapes)
    }
}

/// The decision on each of the images at `places`, or none without a good class.
fn inspected(folds: &[Fold], places: &[Place]) -> Vec<Inspected> {
    let image = |place: &Place| Some(folds[place.fold].inspection.as_ref()?.1[place.at]);
    places.iter().filter_map(image).collect()
}

impl Fold {
    /// The held-out descriptors, after the rotation and shift that best lay this fold's class means
    /// onto the `target`'s. Both spaces are whitened, so nothing else can differ but noise.
    fn turned_to(&self, target: &Self) -> Descriptors {
        let target_places: HashMap<&usize, usize> = target.class_places.iter().zip(0..).collect();
        let shared = |(own, place): (usize, &usize)| Some((own, *target_places.get(place)?));
        let classes = self.class_places.iter().enumerate();
        let (own, theirs): (Vec<usize>, Vec<usize>) = classes.filter_map(shared).unzip();
        let from = self.model.means.discriminant.pick(&own);
        let to = target.model.means.discriminant.pick(&theirs);
        procrustes(&self.discriminant, &from, &to)
    }

    /// Over all classes, of which those that this fold's model lacks are impossible.
    fn log_probabilities(&self, decision: &Decision<'_>, at: usize, out: &mut [f64]) {
        let mut own = vec![0.0; self.class_places.len()];
        decision.log_probabilities(self.for_classes.row(at), &mut own);
        out.fill(f64::NEG_INFINITY);
        for (&place, value) in self.class_places.iter().zip(own) {
            out[place] = value;
        }
    }
}

/// `points` after the rigid motion that best takes the rows of `from` to those of `to`. Directions
/// in which those rows do not differ are dropped.
fn procrustes(points: &Descriptors, from: &Descriptors, to: &Descriptors) -> Descriptors {
    /// An eigenvalue below this share of the largest is a rounding error.
    const NEGLIGIBLE: f64 = 1e-12;
    let centre_of = |rows: &Descriptors| -> Vec<f64> {
        let sum = |axis: usize| rows.rows().map(|row| f64::from(row[axis])).sum::<f64>();
        let count = rows.rows().len().max(1) as f64;
        (0..rows.dim()).map(|axis| sum(axis) / count).collect()
    };
    let centred = |rows: &Descriptors, centre: &[f64]| {
        let entry = |row, axis| f64::from(rows.row(row)[axis]) - centre[axis];
        Matrix::from_fn(rows.rows().len(), rows.dim(), entry)
    };
    let from_centre = centre_of(from);
    let to_centre = centre_of(to);
    let dim = to.dim();

    // With C = fromᵀ · to, the rotation is C (CᵀC)^(−1/2).
    let cross = centred(from, &from_centre).transpose_mul(&centred(to, &to_centre));
    let eigen = cross.transpose_mul(&cross).symmetric_eigen();
    let (values, vectors) = eigen.unwrap_or_else(|| (vec![0.0; dim], Matrix::identity(dim)));
    let scaled = Matrix::from_fn(dim, dim, |vector, axis| match values[vector] {
        value if value > NEGLIGIBLE * values[0] => vectors[(vector, axis)] / value.sqrt(),
        _ => 0.0,
    });
    let rotation = cross.mul(&vectors.transpose_mul(&scaled));
    let turned = centred(points, &from_centre).mul(&rotation);
    let shifted = |row, axis| turned[(row, axis)] + to_centre[axis];
    Descriptors::new(dim, Matrix::from_fn(turned.rows(), dim, shifted).to_f32())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_known_rigid_motion_is_recovered_from_the_class_means() {
        // A turn with a reflection, and then a shift.
        let moved = |points: &[[f32; 2]]| -> Vec<f32> {
            let image = |&[x, y]: &[f32; 2]| [0.6 * x + 0.8 * y + 3.0, 0.8 * x - 0.6 * y - 1.0];
            points.iter().flat_map(image).collect()
        };
        let means = [[0.0, 0.0], [9.0, 1.0], [2.0, 4.0]];
        let points = [[1.0, 2.0], [-5.0, 7.0]];
        let found = procrustes(
            &Descriptors::new(2, points.as_flattened().to_vec()),
            &Descriptors::new(2, means.as_flattened().to_vec()),
            &Descriptors::new(2, moved(&means)),
        );
        for (found, expected) in found.values().iter().zip(moved(&points)) {
            assert!((found - expected).abs() < 1e-4, "{found} {expected}");
        }
    }
}
