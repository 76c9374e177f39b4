//! Scoring a model on labelled images.

use std::collections::HashSet;

use super::decision::Decision;
use super::{Both, Descriptors, Model, Space, Task};
use crate::base::error::ensure;
use crate::data::Dataset;
use crate::data::Rows;
use crate::net::Runtime;
use crate::stats::eval::{self, Metrics, Scored};
use crate::stats::lda::Scatter;
use crate::{Error, Result};

/// Scores, and what they were computed from.
pub(crate) struct Evaluation {
    pub metrics: Metrics,
    /// Places in `metrics.classes`.
    pub labels: Vec<usize>,
    pub outputs: Outputs,
}

/// What a model gives for some images.
pub(crate) struct Outputs {
    pub descriptors: Descriptors,
    /// Images × the model's classes.
    pub log_probabilities: Vec<f64>,
}

impl Outputs {
    fn new(dim: usize) -> Self {
        Self {
            descriptors: Descriptors::new(dim, Vec::new()),
            log_probabilities: Vec::new(),
        }
    }

    fn append(&mut self, decision: &Decision<'_>, batch: &Both<Descriptors>, space: Space) {
        self.descriptors.extend(batch.get(space).values());
        self.log_probabilities
            .extend(decision.log_probabilities(batch.get(decision.class_space)));
    }
}

impl Model {
    /// Scores every image of `data`, and warns of those that the model was trained on.
    ///
    /// Classes are matched by name. Images of other classes count in retrieval and as unknowns
    /// only.
    pub fn evaluate(&self, data: &Dataset, runtime: &Runtime) -> Result<Metrics> {
        self.evaluate_with(data, None, Space::Discriminant, runtime)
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
        Ok(self.evaluation_with(data, gallery, space, runtime)?.metrics)
    }

    pub(crate) fn evaluation(&self, data: &Dataset, runtime: &Runtime) -> Result<Evaluation> {
        self.evaluation_with(data, None, Space::Discriminant, runtime)
    }

    fn evaluation_with(
        &self,
        data: &Dataset,
        gallery: Option<&Dataset>,
        space: Space,
        runtime: &Runtime,
    ) -> Result<Evaluation> {
        ensure!(!data.is_empty(), "there are no images to score");
        let (classes, mut labels) = self.match_classes(data, gallery)?;
        let gallery_labels = labels.split_off(data.len());
        self.warn_if_stale(runtime.monitor());
        let (decision, mut outputs, mut scores) =
            (self.decision(), Outputs::new(self.dim(space)), Vec::new());
        let fingerprints = self.describe_and_fingerprint(data, runtime, |batch| {
            outputs.append(&decision, &batch, space);
            scores.extend(decision.unknown_scores(batch.get(decision.unknown_space)));
        })?;
        if let seen @ 1.. = fingerprints
            .into_iter()
            .filter(|&fingerprint| self.has_seen(fingerprint))
            .count()
        {
            let message = format!(
                "the model was trained on {seen} of these {} images, which flatters it",
                data.len()
            );
            runtime.monitor().warn(message);
        }
        let gallery = gallery
            .map(|gallery| self.embed(gallery, space, runtime))
            .transpose()?;
        let gallery = gallery
            .as_ref()
            .map(|descriptors| (descriptors.values(), &gallery_labels[..]));
        let mut metrics = runtime.install(|| self.metrics(&classes, &labels, &outputs, gallery));
        let unseen: Vec<bool> = labels
            .iter()
            .map(|&label| label >= self.classes.len())
            .collect();
        metrics.add_unknowns(&scores, &unseen, decision.threshold);
        Ok(Evaluation {
            metrics,
            labels,
            outputs,
        })
    }

    /// Scores the `descriptors` of `data`, which are in the space for classes.
    pub(crate) fn score(&self, data: &Dataset, descriptors: Descriptors) -> Result<Evaluation> {
        let (classes, labels) = self.match_classes(data, None)?;
        let outputs = Outputs {
            log_probabilities: self.decision().log_probabilities(&descriptors),
            descriptors,
        };
        Ok(Evaluation {
            metrics: self.metrics(&classes, &labels, &outputs, None),
            labels,
            outputs,
        })
    }

    /// With descriptors in the space for pairs, where the nearest images look alike even if there
    /// are only two classes.
    pub(crate) fn outputs(&self, data: &Dataset, runtime: &Runtime) -> Result<Outputs> {
        let (decision, space) = (self.decision(), self.space(Task::Pairs));
        let mut outputs = Outputs::new(self.dim(space));
        self.describe_and_fingerprint(data, runtime, |batch| {
            outputs.append(&decision, &batch, space)
        })?;
        Ok(outputs)
    }

    /// As [`Self::outputs`], for rows that training has loaded. They need no decoding and no
    /// backbone.
    pub(crate) fn outputs_of_rows(&self, rows: &Rows<'_>, runtime: &Runtime) -> Result<Outputs> {
        let (decision, space) = (self.decision(), self.space(Task::Pairs));
        let mut outputs = Outputs::new(self.dim(space));
        self.encoder.run(
            rows.len(),
            &|index, out| rows.read(index, out),
            runtime,
            |_, batch| {
                outputs.append(&decision, &batch, space);
                runtime.monitor().progress(
                    "embedding",
                    "images",
                    outputs.descriptors.rows().len(),
                    rows.len(),
                )
            },
        )?;
        Ok(outputs)
    }

    /// The KL divergence between each two classes, on the training images.
    pub(crate) fn kl_matrix(&self) -> Vec<Vec<f64>> {
        let divergences = self
            .means
            .discriminant
            .half_squared_distances(&self.means.discriminant);
        divergences
            .chunks(self.classes.len())
            .map(|row| row.iter().map(|&value| value.into()).collect())
            .collect()
    }

    /// The model's classes, then the others of `data`; and the place there of each image of `data`
    /// and `gallery`. A class that only the gallery has gets the place after the last.
    pub(super) fn match_classes(
        &self,
        data: &Dataset,
        gallery: Option<&Dataset>,
    ) -> Result<(Vec<String>, Vec<usize>)> {
        let known: HashSet<&String> = self.classes.iter().collect();
        let unseen = data.classes().iter().filter(|name| !known.contains(name));
        let classes: Vec<String> = self.classes.iter().chain(unseen).cloned().collect();
        let mut labels = Vec::new();
        for part in [data].into_iter().chain(gallery) {
            if let Some(index) = (0..part.len()).find(|&index| part.label(index).is_none()) {
                return Err(
                    Error::invalid("has no label, and every image here needs one")
                        .about(part.name(index)),
                );
            }
            labels.extend(
                part.labels_in(&classes)
                    .into_iter()
                    .map(|label| label.unwrap_or(classes.len())),
            );
        }
        Ok((classes, labels))
    }

    fn metrics(
        &self,
        classes: &[String],
        labels: &[usize],
        outputs: &Outputs,
        gallery: Option<(&[f32], &[usize])>,
    ) -> Metrics {
        let (descriptors, dim) = (outputs.descriptors.values(), outputs.descriptors.dim());
        let scatter = Scatter::from_f32(descriptors, dim, labels);
        let scatter = (scatter.classes.len() > 1 && scatter.scarcity() <= 1.0).then_some(scatter);
        eval::evaluate(Scored {
            classes,
            known: self.classes.len(),
            labels,
            log_probabilities: &outputs.log_probabilities,
            descriptors,
            dim,
            gallery,
            kl_matrix: scatter
                .as_ref()
                .and_then(|scatter| kl_matrix(scatter, classes.len())),
            lda_eigenvalues: scatter
                .and_then(|scatter| Some(scatter.discriminants(0.0, dim).ok()?.1)),
        })
    }
}

/// With NaN for the classes that have no image.
fn kl_matrix(scatter: &Scatter, classes: usize) -> Option<Vec<Vec<f64>>> {
    let mut matrix = vec![vec![f64::NAN; classes]; classes];
    for (&a, row) in scatter.classes.iter().zip(scatter.kl_matrix().ok()?) {
        scatter
            .classes
            .iter()
            .zip(row)
            .for_each(|(&b, divergence)| matrix[a][b] = divergence);
    }
    Some(matrix)
}
