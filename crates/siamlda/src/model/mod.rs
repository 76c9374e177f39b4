//! A trained model: preprocessing, a network, the classes in its two spaces, and their calibration.

pub(crate) mod backbone;
mod calibration;
mod decision;
mod descriptors;
mod encoder;
mod enroll;
mod evaluate;
mod file;
mod frozen;
mod infer;
mod info;
mod inspection;
mod out_of_fold;
mod outputs;
mod pairs;
mod predict;
mod space;
#[cfg(test)]
mod tests;
mod verify;

use std::fmt;
use std::sync::Arc;

pub(crate) use self::calibration::Calibration;
pub use self::calibration::Rates;
pub(crate) use self::decision::PassRule;
pub use self::descriptors::Descriptors;
pub(crate) use self::encoder::{Encoded, Encoder, Whitening, encode};
pub use self::evaluate::EvalOptions;
pub(crate) use self::evaluate::Evaluation;
pub(crate) use self::file::MODEL_FILE;
pub(crate) use self::frozen::Frozen;
pub use self::info::ModelInfo;
pub(crate) use self::out_of_fold::OutOfFold;
pub(crate) use self::outputs::Outputs;
pub use self::pairs::Pairs;
pub use self::predict::Prediction;
pub(crate) use self::space::Both;
pub use self::space::{Space, Task};
pub use self::verify::Verification;
use crate::data::image::Preprocess;

/// A trained model. It classifies images and turns them into descriptors.
#[derive(Clone)]
pub struct Model {
    /// With a backbone, `preprocess` and the network read its features.
    pub(crate) frozen: Option<Frozen>,
    pub(crate) preprocess: Preprocess,
    pub(crate) encoder: Arc<Encoder>,
    pub(crate) classes: Vec<String>,
    /// The images of each class.
    pub(crate) counts: Vec<usize>,
    /// A row for each class.
    pub(crate) means: Both<Descriptors>,
    /// The training images' within-class covariance in the discriminant space.
    pub(crate) scatter: Vec<f32>,
    pub(crate) eigenvalues: Vec<f64>,
    pub(crate) calibration: Calibration,
    /// The sorted fingerprints of the training and enrolled images, so that using them again can be
    /// noticed.
    pub(crate) training_images: Vec<u64>,
}

impl Model {
    /// The names of the classes. A class's number is its place here.
    pub fn classes(&self) -> &[String] {
        &self.classes
    }

    /// The numbers in a descriptor.
    pub fn dim(&self, space: Space) -> usize {
        self.means.get(space).dim()
    }

    /// What is done to the user's images, with or without a backbone.
    pub(crate) fn image_preprocess(&self) -> &Preprocess {
        self.frozen
            .as_ref()
            .map_or(&self.preprocess, |frozen| &frozen.preprocess)
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.info().fmt(formatter)
    }
}
