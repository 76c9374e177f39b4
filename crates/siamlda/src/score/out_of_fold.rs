//! Pooling the scores of images that were each held out from a different model.
//!
//! Probabilities and decisions mean the same in every fold, and are pooled. Descriptors do not, so
//! retrieval and separation are measured within each fold and then averaged. For pictures, they
//! are turned into one space.

use std::collections::HashMap;

use super::alignment::Alignment;
use super::{Evaluation, FoldModels, Outputs};
use crate::base::error::ensure;
use crate::data::Dataset;
use crate::model::{Both, Decision, Descriptors, Model, PassRule, groups_of, match_classes};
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
        let turn =
            |fold: &Fold| Alignment::between(&fold.model, &first.model).apply(&fold.discriminant);
        let turned: Vec<Descriptors> = self.folds.iter().map(turn).collect();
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
