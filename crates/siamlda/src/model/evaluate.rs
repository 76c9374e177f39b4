//! Scoring a model on labelled images.

use super::{Both, Descriptors, Model, Outputs, Space};
use crate::base::error::ensure;
use crate::data::Dataset;
use crate::net::Runtime;
use crate::stats::eval::{Classifier, MOST_QUERIES, Metrics, Retrieval, Separation};
use crate::{Error, Result};

/// How [`Model::evaluate_with_options`] measures retrieval.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct EvalOptions {
    /// The space of the retrieval scores and of the separation of the classes.
    pub space: Space,
    /// The images to retrieve from. By default, each image retrieves from all the others.
    pub gallery: Option<Dataset>,
    /// Whether to measure retrieval, whose time grows with queries × gallery. The default is true.
    pub retrieval: bool,
    /// Of more images than this, a seeded sample are queries. The default is 10,000.
    pub max_queries: usize,
}

impl Default for EvalOptions {
    fn default() -> Self {
        Self {
            space: Space::Discriminant,
            gallery: None,
            retrieval: true,
            max_queries: MOST_QUERIES,
        }
    }
}

/// Scores, and what they were computed from.
pub(crate) struct Evaluation {
    pub metrics: Metrics,
    /// Places in `metrics.classes`.
    pub labels: Vec<usize>,
    pub outputs: Outputs,
}

/// What scoring needs of each image besides its label.
struct Described {
    for_classes: Descriptors,
    for_retrieval: Descriptors,
    /// Only where a score depends on them, since they cost as much as the classification.
    unknown_scores: Option<Vec<f32>>,
}

impl Model {
    /// Scores every image of `data`, and warns of those that the model was trained on.
    ///
    /// Classes are matched by name. Images of other classes count in retrieval, as unknowns and as
    /// defects only. If `data` has groups, the intervals allow for them.
    pub fn evaluate(&self, data: &Dataset, runtime: &Runtime) -> Result<Metrics> {
        Ok(self.evaluation(data, runtime)?.metrics)
    }

    /// As [`Model::evaluate`], but retrieval and separation are measured in `space`. With a
    /// `gallery`, each image retrieves from it, not from the other images.
    pub fn evaluate_with(
        &self,
        data: &Dataset,
        gallery: Option<&Dataset>,
        space: Space,
        runtime: &Runtime,
    ) -> Result<Metrics> {
        let options = EvalOptions {
            space,
            gallery: gallery.cloned(),
            ..EvalOptions::default()
        };
        self.evaluate_with_options(data, &options, runtime)
    }

    /// As [`Model::evaluate`], with every choice about retrieval.
    pub fn evaluate_with_options(
        &self,
        data: &Dataset,
        options: &EvalOptions,
        runtime: &Runtime,
    ) -> Result<Metrics> {
        Ok(self.evaluation_with(data, options, runtime)?.metrics)
    }

    pub(crate) fn evaluation(&self, data: &Dataset, runtime: &Runtime) -> Result<Evaluation> {
        self.evaluation_with(data, &EvalOptions::default(), runtime)
    }

    /// Scores the `descriptors` of a training run's validation images.
    pub(crate) fn score(&self, data: &Dataset, both: &Both<Descriptors>) -> Result<Evaluation> {
        let (classes, labels) = match_classes(&self.classes, data)?;
        let descriptors = &both.discriminant;
        let retrieval = Retrieval::measure(descriptors.labelled(&labels), None, MOST_QUERIES);
        let decision = self.decision();
        let has_unseen = classes.len() > self.classes.len();
        let unknown_scores = || decision.unknown_scores(both.get(decision.unknown_space));
        let described = Described {
            for_classes: descriptors.clone(),
            for_retrieval: descriptors.clone(),
            unknown_scores: has_unseen.then(unknown_scores),
        };
        let mut scores = self.score_described(data, &classes, labels, described, retrieval);
        let space = self.space_for_new_classes();
        scores.metrics.add_enrolment(
            both.get(space).labelled(&scores.labels),
            &data.group_numbers(),
            self.means.get(space).values(),
        );
        Ok(scores)
    }

    fn evaluation_with(
        &self,
        data: &Dataset,
        options: &EvalOptions,
        runtime: &Runtime,
    ) -> Result<Evaluation> {
        ensure!(!data.is_empty(), "there are no images to score");
        ensure!(options.max_queries > 0, "`max_queries=` must be at least 1");
        let (classes, labels) = match_classes(&self.classes, data)?;
        let gallery = options.gallery.as_ref().filter(|_| options.retrieval);
        let gallery_labels = match gallery {
            Some(gallery) => match_classes(&classes, gallery)?.1,
            None => Vec::new(),
        };
        self.warn_if_stale(runtime.monitor());
        let with_unknowns = classes.len() > self.classes.len() || self.good_class().is_some();
        let described = self.describe_to_score(data, options.space, with_unknowns, runtime)?;
        let gallery = gallery.map(|images| self.embed(images, options.space, runtime));
        let gallery = gallery.transpose()?;

        Ok(runtime.install(|| {
            let retrieval = if options.retrieval {
                let rows = described.for_retrieval.labelled(&labels);
                let gallery = gallery.as_ref().map(|rows| rows.labelled(&gallery_labels));
                Retrieval::measure(rows, gallery, options.max_queries)
            } else {
                Retrieval::SKIPPED
            };
            self.score_described(data, &classes, labels, described, retrieval)
        }))
    }

    fn describe_to_score(
        &self,
        data: &Dataset,
        space: Space,
        with_unknowns: bool,
        runtime: &Runtime,
    ) -> Result<Described> {
        let decision = self.decision();
        let mut described = Described {
            for_classes: Descriptors::new(self.dim(decision.class_space), Vec::new()),
            for_retrieval: Descriptors::new(self.dim(space), Vec::new()),
            unknown_scores: with_unknowns.then(Vec::new),
        };
        let fingerprints = self.describe_and_fingerprint(data, runtime, |batch| {
            described
                .for_classes
                .extend(batch.get(decision.class_space).values());
            described.for_retrieval.extend(batch.get(space).values());
            if let Some(scores) = &mut described.unknown_scores {
                scores.extend(decision.unknown_scores(batch.get(decision.unknown_space)));
            }
        })?;
        let seen = fingerprints
            .iter()
            .filter(|&&image| self.has_seen(image))
            .count();
        if seen > 0 {
            runtime.monitor().warn(format!(
                "the model was trained on {seen} of these {} images, which flatters it",
                data.len()
            ));
        }
        Ok(described)
    }

    fn score_described(
        &self,
        data: &Dataset,
        classes: &[String],
        labels: Vec<usize>,
        described: Described,
        retrieval: Retrieval,
    ) -> Evaluation {
        let Described {
            for_classes,
            for_retrieval,
            unknown_scores,
        } = described;
        let decision = self.decision();
        let known = self.classes.len();
        let groups = groups_of(data);
        let groups = groups.as_deref();

        let mut metrics = Metrics::counted(classes, known, &labels);
        let classifier = Classifier {
            classes: known,
            log_probabilities: &|row, out| decision.log_probabilities(for_classes.row(row), out),
        };
        let verdicts = metrics.add_classification(classifier, &labels, groups);
        metrics.add_retrieval(retrieval);
        let rows = for_retrieval.labelled(&labels);
        metrics.add_separation(Separation::measure(rows, classes.len()));
        let mut escapes = Vec::new();
        if let Some(scores) = &unknown_scores {
            let unseen: Vec<bool> = labels.iter().map(|&label| label >= known).collect();
            metrics.add_unknowns(scores, &unseen, decision.threshold);
            if let Some(rule) = decision.pass_rule {
                let images = decision.inspect(rule, &for_classes, scores);
                escapes =
                    metrics.add_inspection(&images, &labels, groups, rule.good, rule.escape_rate);
            }
        }
        let outputs = Outputs {
            descriptors: for_retrieval,
            verdicts,
            folds: None,
            escapes,
        };
        Evaluation {
            metrics,
            labels,
            outputs,
        }
    }

    /// The KL divergence between each two classes, on the training images.
    pub(crate) fn kl_matrix(&self) -> Vec<Vec<f64>> {
        let means = &self.means.discriminant;
        means.map_rows(|mean| means.half_squared_distances(mean).map(f64::from).collect())
    }
}

/// The `known` classes and then the others of `data`, and the place there of each image's class.
pub(super) fn match_classes(known: &[String], data: &Dataset) -> Result<(Vec<String>, Vec<usize>)> {
    let matches = data.labels_in(known);
    let mut own_labels = Vec::with_capacity(data.len());
    let mut is_unseen = vec![false; data.classes().len()];
    for (index, found) in matches.iter().enumerate() {
        let Some(label) = data.label(index) else {
            let error = Error::invalid("has no label, and every image here needs one");
            return Err(error.about(data.name(index)));
        };
        own_labels.push(label);
        is_unseen[label] = found.is_none();
    }

    let mut classes = known.to_vec();
    let mut unseen_places = vec![0; is_unseen.len()];
    for (label, name) in data.classes().iter().enumerate() {
        if is_unseen[label] {
            unseen_places[label] = classes.len();
            classes.push(name.clone());
        }
    }
    let place = |(found, label): (Option<usize>, usize)| found.unwrap_or(unseen_places[label]);
    let labels = matches.into_iter().zip(own_labels).map(place).collect();
    Ok((classes, labels))
}

/// A number for the group of each image, if any has a group.
pub(super) fn groups_of(data: &Dataset) -> Option<Vec<usize>> {
    (data.group_count() > 0).then(|| data.group_numbers())
}
