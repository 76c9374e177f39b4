//! Everything that is measured on one labelled set.

use std::collections::BTreeMap;

use serde::Serialize;

use super::{
    Confusion, EnrolmentMetrics, InspectionMetrics, NearClass, ReliabilityBin, UnknownMetrics,
};

/// The matrices grow with the square of the classes. At this many they are 8 MB of JSON, and a
/// cell is about one pixel of their figure.
pub(crate) const MOST_MATRIX_CLASSES: usize = 500;
/// In place of a row of a matrix, a class lists this many others.
pub(super) const LISTED_PER_CLASS: usize = 3;

/// How well a model does on a labelled set. Scores are fractions.
///
/// A score that the set cannot define is `None`, and [`undefined`](Self::undefined) says why.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Metrics {
    /// How the images were kept from the model that scored them, if they validate a training run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub method: Option<String>,
    /// The number of images, including those of unseen classes.
    pub count: usize,
    /// The share of the images of known classes that get the right label.
    pub accuracy: Option<f64>,
    /// The 95% interval for the accuracy. It allows for groups, whose images are not independent.
    pub accuracy_interval: Option<[f64; 2]>,
    /// The number of groups behind that interval. Absent, in JSON too, if there are none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub groups: Option<usize>,
    /// The accuracy of always answering the commonest class of these images.
    pub majority_accuracy: Option<f64>,
    /// The mean recall over the known classes that have images.
    pub balanced_accuracy: Option<f64>,
    /// Its 95% interval, which is wide if any class has few images.
    pub balanced_accuracy_interval: Option<[f64; 2]>,
    /// The mean F1 over the classes that have one.
    pub macro_f1: Option<f64>,
    /// The mean AUROC over the classes that have one.
    pub macro_auroc: Option<f64>,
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
    /// The share of images whose class is among the five classes with the nearest images.
    pub class_recall_at_5: Option<f64>,
    /// The images that the retrieval scores leave out, because no image of another group has their
    /// class.
    pub left_out_of_retrieval: usize,
    /// The size of the random sample of queries behind the retrieval scores. Absent, in JSON too,
    /// if every image was a query.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sampled_queries: Option<usize>,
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
    /// How well the unseen classes would be recognised once enrolled. Only a training run's
    /// validation has it. Absent in JSON if it is empty.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub enrolment: Vec<EnrolmentMetrics>,
    /// Escapes against false alarms. Absent, in JSON too, unless the model has a good class.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub inspection: Option<InspectionMetrics>,
    /// The number of images of each of the model's classes.
    pub per_class_count: Vec<usize>,
    /// The recall of each of the model's classes, or `None` for one without images.
    pub per_class_recall: Vec<Option<f64>>,
    /// The share of the predictions of each class that is right, or `None` if there are none.
    pub per_class_precision: Vec<Option<f64>>,
    /// The harmonic mean of each class's precision and recall.
    pub per_class_f1: Vec<Option<f64>>,
    /// The chance that an image of each class gets a higher probability of it than another does.
    pub per_class_auroc: Vec<Option<f64>>,
    /// For the model's classes, the number of images by true class (row) and predicted class
    /// (column).
    pub confusion: Option<Vec<Vec<usize>>>,
    /// In place of `confusion` above 500 classes: the three that each is most often taken for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub confused_with: Option<Vec<Vec<Confusion>>>,
    /// The bins of the calibration error that hold any images.
    pub reliability: Vec<ReliabilityBin>,
    /// Half the squared Mahalanobis distance between each two class means, under the pooled
    /// covariance.
    pub kl_matrix: Option<Vec<Vec<f64>>>,
    /// In place of `kl_matrix` above 500 classes: the three nearest to each, nearest first.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub nearest_classes: Option<Vec<Vec<NearClass>>>,
    /// The ratio of between-class to within-class variance along each discriminant axis, largest
    /// first.
    pub lda_eigenvalues: Option<Vec<f64>>,
    /// For each field that is or contains `None`, the reason.
    pub undefined: BTreeMap<String, String>,
}

impl Metrics {
    /// The counts of a set, without scores yet. Each kind of score has an `add_` method.
    ///
    /// The model knows the first `known` of the `classes`.
    pub(crate) fn counted(classes: &[String], known: usize, labels: &[usize]) -> Self {
        let mut per_class_count = vec![0; known];
        for &label in labels.iter().filter(|&&label| label < known) {
            per_class_count[label] += 1;
        }
        Self {
            count: labels.len(),
            classes: classes.to_vec(),
            unseen_classes: classes[known..].to_vec(),
            unseen_count: labels.len() - per_class_count.iter().sum::<usize>(),
            per_class_count,
            per_class_recall: vec![None; known],
            per_class_precision: vec![None; known],
            per_class_f1: vec![None; known],
            per_class_auroc: vec![None; known],
            ..Self::default()
        }
    }

    /// How many of the classes the model knows.
    pub(crate) fn known(&self) -> usize {
        self.per_class_count.len()
    }

    /// Says why the scores under these keys are missing.
    pub(super) fn explain(&mut self, keys: &[&str], reason: &str) {
        for &key in keys {
            self.undefined.insert(key.into(), reason.into());
        }
    }
}
