//! What a report shows. Every class number is a position in `metrics.classes`.

use crate::stats::eval::Metrics;

/// A section whose list is empty is left out of the page.
pub(crate) struct Report<'a> {
    pub title: &'a str,
    /// What was evaluated, such as "2,000 validation images of parts/".
    pub subtitle: &'a str,
    pub metrics: &'a Metrics,
    pub history: &'a [HistoryRow],
    pub settings: &'a [(String, String)],
    /// A sample of the evaluated images. Each adds its thumbnail to the file, so about 2,000 are
    /// plenty.
    pub points: &'a [Point],
    /// Whether the points are those of one fold, because each fold has a space of its own.
    pub is_one_fold: bool,
    /// Defective images that passed inspection, the most confident first.
    pub escapes: &'a [Mistake],
    /// Evaluated images with their nearest training images, worst first.
    pub worst_errors: &'a [Mistake],
    /// Images whose label may be wrong, with the neighbours that say so. `None` if labels were not
    /// checked.
    pub likely_wrong_labels: Option<&'a [Mistake]>,
}

/// One epoch of training.
#[derive(Clone, Copy, Debug, serde::Deserialize)]
pub(crate) struct HistoryRow {
    pub epoch: usize,
    pub loss: f64,
    pub validation_accuracy: Option<f64>,
    pub learning_rate: f64,
}

/// An image as the report shows it.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Picture {
    pub name: String,
    pub label: usize,
    /// A thumbnail as a PNG file, shown at about 96 pixels. Empty if the image is not at hand.
    pub png: Vec<u8>,
}

#[derive(Clone, Debug)]
pub(crate) struct Point {
    pub picture: Picture,
    /// In the discriminant space.
    pub descriptor: Vec<f32>,
    pub predicted: usize,
}

/// An image whose label and prediction differ.
#[derive(Clone, Debug)]
pub(crate) struct Mistake {
    pub picture: Picture,
    pub predicted: usize,
    /// Of the predicted class.
    pub probability: f64,
    /// With their distances, nearest first. May be empty.
    pub neighbours: Vec<(Picture, f32)>,
}
