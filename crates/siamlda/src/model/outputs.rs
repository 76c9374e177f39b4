//! What a report needs to know about each image.

use super::{Both, Descriptors, Model, Prediction, Space};
use crate::Result;
use crate::data::{Dataset, Rows};
use crate::net::Runtime;
use crate::stats::eval::{Classifier, Verdict};

/// What was found in scoring some labelled images.
pub(crate) struct Outputs {
    /// With `folds`, each fold's are turned into the first fold's space.
    pub descriptors: Descriptors,
    pub verdicts: Vec<Verdict>,
    /// If each image was scored by a model that never saw it.
    pub folds: Option<FoldModels>,
    /// The defective images that passed inspection, the most confident first.
    pub escapes: Vec<usize>,
}

pub(crate) struct FoldModels {
    /// For each image, the place in `models` of the one that scored it.
    pub of_image: Vec<usize>,
    pub models: Vec<Model>,
}

/// Labelled images in both spaces.
pub(crate) struct Described {
    pub descriptors: Both<Descriptors>,
    pub verdicts: Vec<Verdict>,
}

/// What a model makes of images without labels.
pub(crate) struct Sorted {
    pub answers: Vec<Answer>,
    /// In the discriminant space.
    pub descriptors: Descriptors,
    /// Of the unknown images only, since features are wide.
    pub features_of_unknowns: Descriptors,
}

/// The part of a [`Prediction`] that does not grow with the number of classes.
pub(crate) struct Answer {
    pub class: usize,
    pub probability: f32,
    pub is_unknown: bool,
}

impl Model {
    pub(crate) fn descriptors(
        &self,
        data: &Dataset,
        runtime: &Runtime,
    ) -> Result<Both<Descriptors>> {
        let mut descriptors = self.no_descriptors();
        self.describe(data, runtime, |batch| descriptors.append(&batch))?;
        Ok(descriptors)
    }

    pub(crate) fn described(
        &self,
        data: &Dataset,
        labels: &[usize],
        runtime: &Runtime,
    ) -> Result<Described> {
        Ok(self.judged(self.descriptors(data, runtime)?, labels))
    }

    /// As [`Self::described`], for images that training has loaded, as each branch reads them.
    pub(crate) fn described_rows(&self, rows: &[Rows<'_>], runtime: &Runtime) -> Result<Described> {
        Ok(self.judged(self.describe_rows(rows, runtime)?, &rows[0].labels))
    }

    fn judged(&self, descriptors: Both<Descriptors>, labels: &[usize]) -> Described {
        let decision = self.decision();
        let for_classes = descriptors.get(decision.class_space);
        let classifier = Classifier {
            classes: self.classes.len(),
            log_probabilities: &|row, out| decision.log_probabilities(for_classes.row(row), out),
        };
        Described {
            verdicts: classifier.verdicts(labels),
            descriptors,
        }
    }

    /// The prediction for each of the `descriptors`.
    pub(crate) fn predictions_for<'a>(
        &'a self,
        descriptors: &'a Both<Descriptors>,
    ) -> impl Iterator<Item = Prediction> + 'a {
        let decision = self.decision();
        let rows = 0..descriptors.discriminant.rows().len();
        rows.map(move |row| decision.predict(descriptors, row))
    }

    pub(crate) fn sort(&self, data: &Dataset, runtime: &Runtime) -> Result<Sorted> {
        self.check_calibration(runtime.monitor())?;
        let mut sorted = Sorted {
            answers: Vec::with_capacity(data.len()),
            descriptors: Descriptors::new(self.dim(Space::Discriminant), Vec::new()),
            features_of_unknowns: Descriptors::new(self.dim(Space::Features), Vec::new()),
        };
        self.describe(data, runtime, |batch| {
            sorted.descriptors.extend(batch.discriminant.values());
            for (prediction, features) in self.predictions_for(&batch).zip(batch.features.rows()) {
                let is_unknown = prediction.is_unknown == Some(true);
                if is_unknown {
                    sorted.features_of_unknowns.extend(features);
                }
                sorted.answers.push(Answer {
                    class: prediction.class,
                    probability: prediction.probabilities[prediction.class],
                    is_unknown,
                });
            }
        })?;
        Ok(sorted)
    }

    /// Of at most `most` images from all over `data`: how many the model was trained on, and how
    /// many were tried.
    pub(crate) fn seen_among(&self, data: &Dataset, most: usize) -> [usize; 2] {
        let tried = most.min(data.len());
        let images = (0..tried).filter_map(|step| data.traits(step * data.len() / tried).ok());
        let seen = images.filter(|image| self.has_seen(image.fingerprint));
        [seen.count(), tried]
    }
}
