//! Scoring a model or a backbone on labelled images.

pub(crate) mod alignment;
mod out_of_fold;
mod outputs;

pub(crate) use self::out_of_fold::OutOfFold;
pub(crate) use self::outputs::{
    Described, FoldModels, Outputs, Sorted, described, described_rows, seen_among, sorted,
};
use crate::Result;
use crate::base::error::ensure;
use crate::data::Dataset;
use crate::model::{
    Both, Descriptors, Embedder, Model, Space, Task, groups_of, groups_with_copies, match_classes,
};
use crate::net::Runtime;
use crate::stats::eval::{Classifier, Inspected, MOST_QUERIES, Metrics, Retrieval, Separation};
use crate::stats::lda::trained_variance;

/// How [`Embedder::evaluate`] measures retrieval.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct EvalOptions {
    /// The images to retrieve from. By default, each image retrieves from all the others.
    pub gallery: Option<Dataset>,
    /// Of more images than this, a seeded sample are queries. The default is 10,000, and 0 leaves
    /// retrieval out: its time grows with queries × gallery.
    pub max_queries: usize,
}

impl Default for EvalOptions {
    fn default() -> Self {
        Self {
            gallery: None,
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
    /// Empty unless the model has a good class.
    pub inspected: Vec<Inspected>,
}

impl Embedder {
    /// Scores retrieval by these descriptors, and for a model also its decisions.
    ///
    /// Classes are matched by name. Images of classes that the model does not know count in
    /// retrieval, as unknowns and as defects only. No image retrieves its own copy or group, and
    /// the intervals allow for groups. Images that the model was trained on are left out, and
    /// if that is all of them, it fails.
    pub fn evaluate(
        &self,
        data: &Dataset,
        options: &EvalOptions,
        runtime: &Runtime,
    ) -> Result<Metrics> {
        ensure!(!data.is_empty(), Data: "there are no images to score");
        if let Some(model) = self.model() {
            let data = held_out_part(model, data, runtime)?;
            return Ok(evaluation(model, self, &data, options, runtime)?.metrics);
        }
        let (classes, labels) = match_classes(&[], data)?;
        let descriptors = self.embed(data, runtime)?;
        let mut metrics = Metrics::counted(&classes, 0, &labels);
        metrics.explain_no_classification("a backbone has no classes");
        metrics.add_retrieval(retrieval(self, data, &descriptors, options, runtime)?);
        let rows = descriptors.labelled(&labels);
        metrics.add_separation(runtime.install(|| Separation::measure(rows, classes.len())));
        Ok(metrics)
    }
}

impl Model {
    /// [`Embedder::evaluate`] with the default options, in the space for [`Task::Embedding`].
    pub fn evaluate(&self, data: &Dataset, runtime: &Runtime) -> Result<Metrics> {
        let embedder = Embedder::from_model(self, self.space(Task::Embedding));
        embedder.evaluate(data, &EvalOptions::default(), runtime)
    }
}

/// Of every image, for a run or a report.
pub(crate) fn evaluate_all(model: &Model, data: &Dataset, runtime: &Runtime) -> Result<Evaluation> {
    let embedder = Embedder::from_model(model, model.space(Task::Embedding));
    evaluation(model, &embedder, data, &EvalOptions::default(), runtime)
}

/// Scores the descriptors of a training run's validation images.
pub(crate) fn evaluate_described(
    model: &Model,
    data: &Dataset,
    both: &Both<Descriptors>,
) -> Result<Evaluation> {
    let decision = model.decision();
    let unknown_scores = decision.unknown_scores(both.get(decision.unknown_space));
    let mut scores = score_decisions(model, data, both, &unknown_scores, &[])?;
    let groups = data.group_numbers();
    let rows = |space| {
        let rows = both.get(space).labelled(&scores.labels);
        rows.in_groups(Some(&groups))
    };
    let retrieval = Retrieval::measure(rows(model.space(Task::Embedding)), None, MOST_QUERIES);
    scores.metrics.add_retrieval(retrieval);
    let space = model.space(Task::Pairs);
    let means = model.means.get(space).values();
    scores
        .metrics
        .add_enrolment(rows(space), means, trained_variance(&model.counts));
    Ok(scores)
}

/// The KL divergence between each two classes, on the training images.
pub(crate) fn kl_matrix(model: &Model) -> Vec<Vec<f64>> {
    let means = &model.means.discriminant;
    means.map_rows(|mean| means.half_squared_distances(mean).map(f64::from).collect())
}

/// The images that the model was not trained on, of which there must be some.
fn held_out_part(model: &Model, data: &Dataset, runtime: &Runtime) -> Result<Dataset> {
    let unseen = model.unseen_part(data, runtime)?;
    ensure!(
        !unseen.is_empty(),
        Data: "{}: the model was trained on or enrolled from all of these images, so a score would \
         measure its memory; give others, or read the validation scores in the run's metrics.json",
        data.origin()
    );
    if let seen @ 1.. = data.len() - unseen.len() {
        let note = format!("left out {seen} images that the model was trained on");
        runtime.monitor().warn(note);
    }
    Ok(unseen)
}

/// For a report, which also serves to look through the training images, and says so on its page.
/// It keeps them if they are the greater part.
pub(crate) fn without_leaks(model: &Model, data: &Dataset, runtime: &Runtime) -> Result<Dataset> {
    if 2 * model.unseen_part(data, runtime)?.len() <= data.len() {
        return Ok(data.clone());
    }
    held_out_part(model, data, runtime)
}

/// The `embedder` is one space of the `model`.
fn evaluation(
    model: &Model,
    embedder: &Embedder,
    data: &Dataset,
    options: &EvalOptions,
    runtime: &Runtime,
) -> Result<Evaluation> {
    let (classes, _) = match_classes(&model.classes, data)?;
    model.check_calibration(runtime.monitor())?;
    if let seen @ 1.. = data.len() - model.unseen_part(data, runtime)?.len() {
        runtime.monitor().warn(format!(
            "the model was trained on {seen} of these {} images, which flatters it",
            data.len()
        ));
    }
    // Features are wide, and unknown scores cost as much as classifying, so both need a use.
    let decision = model.decision();
    let needs_features = [decision.class_space, embedder.space()].contains(&Space::Features);
    let needs_unknowns = classes.len() > model.classes.len() || decision.pass_rule.is_some();
    let mut both = model.no_descriptors();
    let mut unknown_scores = Vec::new();
    let mut are_doubtful = Vec::new();
    model.describe(data, runtime, |batch, doubts| {
        are_doubtful.extend(doubts);
        both.discriminant.extend(batch.discriminant.values());
        if needs_features {
            both.features.extend(batch.features.values());
        }
        if needs_unknowns {
            unknown_scores.extend(decision.unknown_scores(batch.get(decision.unknown_space)));
        }
    })?;
    let score = || score_decisions(model, data, &both, &unknown_scores, &are_doubtful);
    let mut scores = runtime.install(score)?;
    let descriptors = both.get(embedder.space());
    let retrieval = retrieval(embedder, data, descriptors, options, runtime)?;
    scores.metrics.add_retrieval(retrieval);
    Ok(scores)
}

/// All scores but those of retrieval. `are_doubtful` is empty for a run's own images.
fn score_decisions(
    model: &Model,
    data: &Dataset,
    descriptors: &Both<Descriptors>,
    unknown_scores: &[f32],
    are_doubtful: &[bool],
) -> Result<Evaluation> {
    let (classes, labels) = match_classes(&model.classes, data)?;
    let decision = model.decision();
    let known = model.classes.len();
    let groups = groups_of(data);
    let groups = groups.as_deref();
    let for_classes = descriptors.get(decision.class_space);

    let mut metrics = Metrics::counted(&classes, known, &labels);
    let classifier = Classifier {
        classes: known,
        log_probabilities: &|row, out| decision.log_probabilities(for_classes.row(row), out),
    };
    let verdicts = metrics.add_classification(classifier, &labels, groups);
    let rows = descriptors.discriminant.labelled(&labels);
    metrics.add_separation(Separation::measure(rows, classes.len()));
    let unseen: Vec<bool> = labels.iter().map(|&label| label >= known).collect();
    metrics.add_unknowns(unknown_scores, &unseen, decision.threshold);
    let mut inspected = Vec::new();
    let escapes = decision.pass_rule.map(|rule| {
        inspected = decision.inspect(rule, for_classes, unknown_scores);
        for (image, &is_doubtful) in inspected.iter_mut().zip(are_doubtful) {
            if is_doubtful {
                *image = Inspected::NEVER_PASSES;
            }
        }
        metrics.add_inspection(&inspected, &labels, groups, rule.good, rule.escape_rate)
    });
    let outputs = Outputs {
        descriptors: descriptors.discriminant.clone(),
        verdicts,
        folds: None,
        escapes: escapes.unwrap_or_default(),
    };
    Ok(Evaluation {
        metrics,
        labels,
        outputs,
        inspected,
    })
}

/// `descriptors` are what the `embedder` gives the `queries`.
fn retrieval(
    embedder: &Embedder,
    queries: &Dataset,
    descriptors: &Descriptors,
    options: &EvalOptions,
    runtime: &Runtime,
) -> Result<Retrieval> {
    if options.max_queries == 0 {
        return Ok(Retrieval::SKIPPED);
    }
    // As one data set, both sides number their classes and groups alike.
    let sides = [queries].into_iter().chain(&options.gallery);
    let all = Dataset::concat(&sides.cloned().collect::<Vec<_>>());
    let (_, labels) = match_classes(queries.classes(), &all)?;
    let groups = groups_with_copies(&all, runtime)?;
    let (query_labels, gallery_labels) = labels.split_at(queries.len());
    let (query_groups, gallery_groups) = groups.split_at(queries.len());
    let embed = |gallery| embedder.embed(gallery, runtime);
    let gallery = options.gallery.as_ref().map(embed).transpose()?;
    let gallery = gallery.as_ref().map(|rows| rows.labelled(gallery_labels));
    let gallery = gallery.map(|rows| rows.in_groups(Some(gallery_groups)));
    let rows = descriptors.labelled(query_labels);
    let rows = rows.in_groups(Some(query_groups));
    Ok(runtime.install(|| Retrieval::measure(rows, gallery, options.max_queries)))
}
