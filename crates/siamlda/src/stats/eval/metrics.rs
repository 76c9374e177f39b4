//! Everything that is measured on one labelled set.

use std::collections::BTreeMap;

use serde::Serialize;

use super::classification::{ReliabilityBin, classification};
use super::retrieval::retrieval;
use super::unknowns::UnknownMetrics;

/// Beyond this the confusion matrix, which grows with the square of the classes, would take
/// gigabytes to print.
const MOST_CONFUSION_CLASSES: usize = 4_096;

/// How well a model does on a labelled set. Scores are fractions.
///
/// A score that the set cannot define is `None`, and [`undefined`](Self::undefined) says why.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Metrics {
    /// The number of images, including those of unseen classes.
    pub count: usize,
    /// The share of the images of known classes that get the right label.
    pub accuracy: Option<f64>,
    /// Wilson's 95% interval for the accuracy.
    pub accuracy_interval: Option<[f64; 2]>,
    /// The mean recall over the known classes that have images.
    pub balanced_accuracy: Option<f64>,
    /// The mean negative natural logarithm of the probability of the right label.
    pub nll: Option<f64>,
    /// The expected calibration error: the mean gap between confidence and accuracy, over 15 bins
    /// of equal width.
    pub ece: Option<f64>,
    /// The share of images whose nearest neighbour has their class.
    pub precision_at_1: Option<f64>,
    /// The share of an image's R nearest neighbours that have its class, where R is how many could.
    pub r_precision: Option<f64>,
    /// MAP@R: like R-precision, but it also rewards putting the right neighbours first.
    pub mean_average_precision_at_r: Option<f64>,
    /// The images that the three retrieval scores leave out, because no other image has their
    /// class.
    pub left_out_of_retrieval: usize,
    /// The model's classes, then the unseen ones. Lists and matrices are in this order.
    pub classes: Vec<String>,
    /// The classes that the model does not know. Their images count in retrieval and as unknowns
    /// only.
    pub unseen_classes: Vec<String>,
    /// The number of images in unseen classes.
    pub unseen_count: usize,
    /// How well the unseen classes are flagged as unknown. Absent, in JSON too, if there are none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unknowns: Option<UnknownMetrics>,
    /// The recall of each of the model's classes, or `None` for one without images.
    pub per_class_recall: Vec<Option<f64>>,
    /// For the model's classes, the number of images by true class (row) and predicted class
    /// (column).
    pub confusion: Option<Vec<Vec<usize>>>,
    /// The bins of the calibration error that hold any images.
    pub reliability: Vec<ReliabilityBin>,
    /// Half the squared Mahalanobis distance between each two class means, under the pooled
    /// covariance.
    pub kl_matrix: Option<Vec<Vec<f64>>>,
    /// The ratio of between-class to within-class variance along each discriminant axis, largest
    /// first.
    pub lda_eigenvalues: Option<Vec<f64>>,
    /// For each field that is or contains `None`, the reason.
    pub undefined: BTreeMap<String, String>,
}

/// A model's outputs for a labelled set.
pub(crate) struct Scored<'a> {
    /// The model's classes first, then any that it has never seen.
    pub classes: &'a [String],
    /// How many of the classes the model knows.
    pub known: usize,
    pub labels: &'a [usize],
    /// Rows × `known`.
    pub log_probabilities: &'a [f64],
    pub descriptors: &'a [f32],
    pub dim: usize,
    /// Descriptors and labels to retrieve from. Without them, each row retrieves from all the
    /// others.
    pub gallery: Option<(&'a [f32], &'a [usize])>,
    /// Square, in the order of `classes`, with NaN for a class without images.
    pub kl_matrix: Option<Vec<Vec<f64>>>,
    pub lda_eigenvalues: Option<Vec<f64>>,
}

pub(crate) fn evaluate(scored: Scored<'_>) -> Metrics {
    let Scored {
        classes,
        known,
        labels,
        kl_matrix,
        lda_eigenvalues,
        ..
    } = scored;
    let mut undefined = BTreeMap::new();
    let mut explain = |keys: &[&str], reason: &str| {
        undefined.extend(keys.iter().map(|&key| (key.to_owned(), reason.to_owned())));
    };

    let classified = classification(scored.log_probabilities, known, labels);
    let classified = classified.as_ref().inspect_err(|reason| {
        let keys = [
            "accuracy",
            "accuracy_interval",
            "balanced_accuracy",
            "nll",
            "ece",
            "per_class_recall",
            "confusion",
        ];
        explain(&keys, reason);
    });
    let classified = classified.ok();
    if classified.is_some_and(|scores| scores.recall.contains(&None)) {
        explain(
            &["per_class_recall"],
            "a class without images has no recall",
        );
    }
    if classified.is_some() && known > MOST_CONFUSION_CLASSES {
        explain(
            &["confusion"],
            &format!("there are more than {MOST_CONFUSION_CLASSES} classes"),
        );
    }

    let retrieved = retrieval(scored.descriptors, scored.dim, labels, scored.gallery);
    if let Err(reason) = retrieved.scores {
        explain(
            &[
                "precision_at_1",
                "r_precision",
                "mean_average_precision_at_r",
            ],
            reason,
        );
    }
    let ranking = retrieved.scores.ok();

    let no_scatter =
        "it needs two classes, images that differ within a class, and more images than dimensions";
    match &kl_matrix {
        None => explain(&["kl_matrix"], no_scatter),
        Some(matrix) if matrix.iter().flatten().any(|value| !value.is_finite()) => {
            explain(
                &["kl_matrix"],
                "a class without images has no divergence from the others",
            );
        }
        Some(_) => {}
    }
    if lda_eigenvalues.is_none() {
        explain(&["lda_eigenvalues"], no_scatter);
    }

    Metrics {
        count: labels.len(),
        accuracy: classified.map(|scores| scores.accuracy),
        accuracy_interval: classified.map(|scores| scores.accuracy_interval),
        balanced_accuracy: classified.map(|scores| scores.balanced_accuracy),
        nll: classified.map(|scores| scores.nll),
        ece: classified.map(|scores| scores.ece),
        precision_at_1: ranking.map(|scores| scores.precision_at_1),
        r_precision: ranking.map(|scores| scores.r_precision),
        mean_average_precision_at_r: ranking.map(|scores| scores.mean_average_precision_at_r),
        left_out_of_retrieval: retrieved.left_out,
        classes: classes.to_vec(),
        unseen_classes: classes[known..].to_vec(),
        unseen_count: labels.iter().filter(|&&label| label >= known).count(),
        unknowns: None,
        per_class_recall: classified
            .map_or_else(|| vec![None; known], |scores| scores.recall.clone()),
        confusion: classified
            .filter(|_| known <= MOST_CONFUSION_CLASSES)
            .map(|scores| scores.confusion()),
        reliability: classified
            .map(|scores| scores.reliability.clone())
            .unwrap_or_default(),
        kl_matrix,
        lda_eigenvalues,
        undefined,
    }
}
