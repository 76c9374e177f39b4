//! What a report needs to know about each image.

use crate::Result;
use crate::data::{Dataset, Rows};
use crate::model::{Both, Descriptors, Model, Space};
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

/// The part of a prediction that does not grow with the number of classes.
pub(crate) struct Answer {
    pub class: usize,
    pub probability: f32,
    pub is_unknown: bool,
}

pub(crate) fn described(
    model: &Model,
    data: &Dataset,
    labels: &[usize],
    runtime: &Runtime,
) -> Result<Described> {
    Ok(judged(model, model.descriptors(data, runtime)?, labels))
}

/// As [`described`], for images that training has loaded, as each branch reads them.
pub(crate) fn described_rows(
    model: &Model,
    rows: &[Rows<'_>],
    runtime: &Runtime,
) -> Result<Described> {
    Ok(judged(
        model,
        model.describe_rows(rows, runtime)?,
        &rows[0].labels,
    ))
}

fn judged(model: &Model, descriptors: Both<Descriptors>, labels: &[usize]) -> Described {
    let decision = model.decision();
    let for_classes = descriptors.get(decision.class_space);
    let classifier = Classifier {
        classes: model.classes.len(),
        log_probabilities: &|row, out| decision.log_probabilities(for_classes.row(row), out),
    };
    Described {
        verdicts: classifier.verdicts(labels),
        descriptors,
    }
}

pub(crate) fn sorted(model: &Model, data: &Dataset, runtime: &Runtime) -> Result<Sorted> {
    model.check_calibration(runtime.monitor())?;
    let mut sorted = Sorted {
        answers: Vec::with_capacity(data.len()),
        descriptors: Descriptors::new(model.dim(Space::Discriminant), Vec::new()),
        features_of_unknowns: Descriptors::new(model.dim(Space::Features), Vec::new()),
    };
    model.describe(data, runtime, |batch, are_doubtful| {
        sorted.descriptors.extend(batch.discriminant.values());
        for (row, prediction) in model.predictions_for(&batch).enumerate() {
            let prediction = prediction.unless(are_doubtful[row]);
            let is_unknown = prediction.is_unknown == Some(true);
            if is_unknown {
                sorted.features_of_unknowns.extend(batch.features.row(row));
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
pub(crate) fn seen_among(model: &Model, data: &Dataset, most: usize) -> [usize; 2] {
    let tried = most.min(data.len());
    let images = (0..tried).filter_map(|step| data.traits(step * data.len() / tried).ok());
    let seen = images.filter(|image| model.has_seen(image.fingerprint));
    [seen.count(), tried]
}
