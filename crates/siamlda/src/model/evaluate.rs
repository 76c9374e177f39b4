//! Scoring a model on labelled images.

use std::sync::atomic::AtomicUsize;

use super::{Descriptors, Model, Space};
use crate::data::Dataset;
use crate::error::ensure;
use crate::eval::{self, Metrics, Scored};
use crate::lda::Scatter;
use crate::{Error, Result, Runtime};

/// Scores, and what they were computed from.
pub(crate) struct Evaluation {
    pub metrics: Metrics,
    /// Places in `metrics.classes`.
    pub labels: Vec<usize>,
    pub descriptors: Descriptors,
    /// Images × the model's classes.
    pub log_probabilities: Vec<f64>,
}

impl Model {
    /// Scores every image of `data`, and warns of those that the model was trained on.
    ///
    /// Classes are matched by name. Images of other classes count in the retrieval scores only.
    pub fn evaluate(&self, data: &Dataset, runtime: &Runtime) -> Result<Metrics> {
        Ok(self.evaluation(data, runtime)?.metrics)
    }

    pub(crate) fn evaluation(&self, data: &Dataset, runtime: &Runtime) -> Result<Evaluation> {
        ensure!(!data.is_empty(), "there are no images to score");
        let (familiar, mut descriptors) = (AtomicUsize::new(0), self.no_descriptors().discriminant);
        self.describe(data, Some(&familiar), runtime, |batch| descriptors.extend(batch.discriminant.values()))?;
        if let familiar @ 1.. = familiar.into_inner() {
            let message =
                format!("the model was trained on {familiar} of these {} images, which flatters it", data.len());
            runtime.monitor().warn(message);
        }
        runtime.install(|| self.score(data, descriptors))
    }

    /// The KL divergence between each two classes, on the training images.
    pub(crate) fn kl_matrix(&self) -> Vec<Vec<f64>> {
        let divergences = self.half_squared_distances(&self.means.discriminant, Space::Discriminant);
        divergences.chunks(self.classes.len()).map(|row| row.iter().map(|&value| value.into()).collect()).collect()
    }

    /// Scores the discriminant `descriptors` of `data`.
    pub(crate) fn score(&self, data: &Dataset, descriptors: Descriptors) -> Result<Evaluation> {
        let known = self.classes.len();
        let unseen = data.classes().iter().filter(|name| !self.classes.contains(name));
        let classes: Vec<String> = self.classes.iter().chain(unseen).cloned().collect();
        let labels: Option<Vec<usize>> = data.labels_in(&classes).into_iter().collect();
        let labels = labels.ok_or_else(|| Error::invalid("every image that is scored needs a label"))?;

        let distances = self.half_squared_distances(&descriptors, Space::Discriminant);
        let mut log_probabilities = vec![0.0; distances.len()];
        for (row, out) in distances.chunks(known).zip(log_probabilities.chunks_mut(known)) {
            self.calibration.posterior.log_probabilities(row, out);
        }
        let (values, dim) = (descriptors.values(), descriptors.dim());
        let scatter = Scatter::from_f32(values, dim, &labels);
        let scatter = (scatter.classes.len() > 1 && scatter.scarcity() <= 1.0).then_some(scatter);
        let metrics = eval::evaluate(Scored {
            classes: &classes,
            known,
            labels: &labels,
            log_probabilities: &log_probabilities,
            descriptors: values,
            dim,
            gallery: None,
            kl_matrix: scatter.as_ref().and_then(|scatter| kl_matrix(scatter, classes.len())),
            lda_eigenvalues: scatter.and_then(|scatter| Some(scatter.discriminants(0.0, dim).ok()?.1)),
        });
        Ok(Evaluation { metrics, labels, descriptors, log_probabilities })
    }
}

/// With NaN for the classes that have no image.
fn kl_matrix(scatter: &Scatter, classes: usize) -> Option<Vec<Vec<f64>>> {
    let mut matrix = vec![vec![f64::NAN; classes]; classes];
    for (&a, row) in scatter.classes.iter().zip(scatter.kl_matrix().ok()?) {
        scatter.classes.iter().zip(row).for_each(|(&b, divergence)| matrix[a][b] = divergence);
    }
    Some(matrix)
}
