//! What a report is made from.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::data::{Dataset, Split};
use crate::explain::HeatMap;
use crate::score::{Described, Evaluation, Sorted};

/// The images that a report is about. It has scored or unlabelled ones, or both.
#[derive(Clone, Copy, Default)]
pub(crate) struct Subject<'a> {
    pub scored: Option<(&'a Dataset, &'a Evaluation)>,
    pub unlabelled: Option<(&'a Dataset, &'a Sorted)>,
    /// The images among which neighbours are sought, such as a sample of the training images.
    pub references: Option<Examined<'a>>,
}

/// Images with the model's outputs. Labels are places in the model's classes.
#[derive(Clone, Copy)]
pub(crate) struct Examined<'a> {
    pub data: &'a Dataset,
    pub labels: &'a [usize],
    pub described: &'a Described,
}

/// What a report says besides the model's results.
#[derive(Default)]
pub(crate) struct Context {
    pub title: Option<String>,
    /// Such as "test images".
    pub scored: Option<&'static str>,
    /// How each of the model's branches was trained, if that is known.
    pub branches: Vec<BranchRecord>,
    /// Whether these are photographs, on which only one method was tried.
    pub could_try_more: bool,
    /// The run's accuracy in validation, if other images are scored here.
    pub validation_accuracy: Option<f64>,
    /// The folder in which the page will lie. The page finds the images' files from there.
    pub location: Option<PathBuf>,
    /// The arguments with which `siamlda calibrate` would read this model and the scored images.
    pub calibrate_arguments: Option<Vec<String>>,
    /// The rest of the corrected manifest, each with the split for images that have none. These
    /// splits and groups overrule those of the scored images.
    pub manifest: Vec<(Dataset, Option<Split>)>,
    pub findings: Option<Findings>,
    pub oddest: Option<Oddest>,
    pub effort: Effort,
}

/// The good training images that are least like the others, the oddest first.
pub(crate) struct Oddest {
    pub images: Dataset,
    /// Of each, by a model that had not seen it.
    pub maps: Vec<HeatMap>,
}

/// How one branch of a model was trained.
#[derive(Clone, Default, Deserialize, Serialize)]
pub(crate) struct BranchRecord {
    /// In words, such as "dinov2-small, frozen".
    pub method: String,
    /// Each key with a plain value, and no tables.
    pub settings: Vec<(String, String)>,
    /// Empty for a fit in closed form.
    pub history: Vec<HistoryRow>,
}

/// What an audit found. Rows are those of the scored images.
pub(crate) struct Findings {
    /// For each image, the chance that its label is wrong, and the class to suggest.
    pub doubts: Vec<(f64, usize)>,
    /// The likeliest first.
    pub wrong_labels: Vec<usize>,
    /// Sets of near-duplicates whose labels differ.
    pub copies: Vec<Vec<usize>>,
    /// The farthest first.
    pub outliers: Vec<usize>,
}

/// How much time and space a page may spend on pictures and heat maps.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Effort {
    /// The page comes with a run, which it must not slow down.
    Brief,
    /// The page is what the user asked for.
    #[default]
    Thorough,
}

/// One epoch of training.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub(crate) struct HistoryRow {
    pub epoch: usize,
    pub loss: f64,
    pub validation_accuracy: Option<f64>,
    pub learning_rate: f64,
}
