//! Gathering, fold by fold, what a model that never saw an image says about it.

use super::doubt::{Case, Evidence};
use crate::base::lists::median;
use crate::data::Dataset;
use crate::model::{Both, Descriptors, Model, Prediction};

/// The model's likeliest classes that count as rivals. The rest have next to no probability.
const LIKELIEST: usize = 8;
/// An outlier's distance is this many standard deviations above the usual, in its logarithm.
const OUTLIER_DEVIATIONS: f32 = 4.0;
/// A normal distribution's standard deviation, over its median absolute deviation.
const DEVIATION_PER_MAD: f32 = 1.4826;

pub(super) struct Gathered<'a> {
    data: &'a Dataset,
    /// One for each image, as are the next two.
    pub evidence: Vec<Evidence>,
    /// How far each lies from every class, in standard deviations above the usual in its fold.
    remoteness: Vec<f32>,
    /// Of each class, if they are wanted.
    pub probabilities: Option<Vec<Vec<f32>>>,
}

impl<'a> Gathered<'a> {
    pub(super) fn new(data: &'a Dataset, with_probabilities: bool) -> Self {
        let zeros = || vec![vec![0.0; data.classes().len()]; data.len()];
        Self {
            data,
            evidence: vec![Evidence::default(); data.len()],
            remoteness: vec![0.0; data.len()],
            probabilities: with_probabilities.then(zeros),
        }
    }

    /// `model` never saw the `held` rows, and gave them these `descriptors`.
    pub(super) fn add_fold(
        &mut self,
        model: &Model,
        held: &[usize],
        descriptors: &Both<Descriptors>,
    ) {
        // The model may lack a class, and so number the others differently.
        let labels = self.data.labels_in(model.classes());
        let mut class_in_data = vec![0; model.classes().len()];
        for (row, &label) in labels.iter().enumerate() {
            if let (Some(label), Some(class)) = (label, self.data.label(row)) {
                class_in_data[label] = class;
            }
        }

        let mut distances = Vec::with_capacity(held.len());
        for (&row, prediction) in held.iter().zip(model.predictions_for(descriptors)) {
            self.evidence[row] = weigh(labels[row], &prediction, &class_in_data);
            distances.push(prediction.unknown_score);
            if let Some(probabilities) = &mut self.probabilities {
                for (&class, probability) in class_in_data.iter().zip(prediction.probabilities) {
                    probabilities[row][class] = probability;
                }
            }
        }
        for (&row, remoteness) in held.iter().zip(robust_scores(&distances)) {
            self.remoteness[row] = remoteness;
        }
    }

    /// The rows that lie far from every class, the farthest first.
    pub(super) fn outliers(&self) -> Vec<usize> {
        let mut rows: Vec<usize> = (0..self.remoteness.len()).collect();
        rows.retain(|&row| self.remoteness[row] > OUTLIER_DEVIATIONS);
        rows.sort_by(|&a, &b| self.remoteness[b].total_cmp(&self.remoteness[a]));
        rows
    }
}

/// Classes are the model's, until `class_in_data` gives them the data's numbers.
fn weigh(label: Option<usize>, prediction: &Prediction, class_in_data: &[usize]) -> Evidence {
    let case = |class: usize| Case {
        class: class_in_data[class],
        log_probability: f64::from(prediction.probabilities[class].max(f32::MIN_POSITIVE)).ln(),
    };
    let mut others = prediction.top(LIKELIEST);
    others.retain(|&class| Some(class) != label);
    Evidence {
        label: label.map(case),
        rivals: others.into_iter().map(case).collect(),
    }
}

/// The standard scores of the distances' logarithms, by the median and the median absolute
/// deviation, which the outliers themselves do not move.
fn robust_scores(distances: &[f32]) -> Vec<f32> {
    let logs: Vec<f32> = distances.iter().map(|far| far.ln_1p()).collect();
    let centre = median(logs.clone());
    let mad = median(logs.iter().map(|log| (log - centre).abs()));
    // A few images, or copies, may hardly differ. Within a fifth of the usual distance is no outlier.
    let deviation = (DEVIATION_PER_MAD * mad).max(0.05);
    logs.iter().map(|log| (log - centre) / deviation).collect()
}
