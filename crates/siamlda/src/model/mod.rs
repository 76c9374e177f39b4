//! A trained model: its branches, the classes in its two spaces, and their calibration.

pub(crate) mod backbone;
mod branch;
mod calibration;
mod decision;
mod descriptors;
mod embedder;
mod encoder;
mod enroll;
mod evaluate;
mod file;
mod frozen;
mod infer;
mod info;
mod inspection;
mod line;
mod out_of_fold;
mod outputs;
mod pairs;
mod predict;
mod space;
#[cfg(test)]
mod tests;
mod units;
mod verify;

use std::fmt;

pub(crate) use self::branch::Branch;
pub(crate) use self::calibration::Calibration;
pub use self::calibration::Rates;
pub(crate) use self::decision::PassRule;
pub use self::descriptors::Descriptors;
pub use self::embedder::Embedder;
pub(crate) use self::embedder::StoredBackbone;
pub(crate) use self::encoder::{Encoded, Encoder, Whitening, encode};
pub use self::evaluate::EvalOptions;
pub(crate) use self::evaluate::Evaluation;
pub(crate) use self::file::MODEL_FILE;
pub(crate) use self::frozen::Frozen;
pub use self::info::{BranchInfo, ModelInfo};
pub use self::line::{ModelBenchmark, Predictor, Sorter};
pub(crate) use self::out_of_fold::OutOfFold;
pub(crate) use self::outputs::{Described, FoldModels, Outputs, Sorted};
pub use self::pairs::Pairs;
pub use self::predict::{Prediction, Verdict};
pub(crate) use self::space::Both;
pub use self::space::{Space, Task};
pub use self::verify::Verification;
use crate::data::image::Preprocess;

/// A trained model. It classifies images and turns them into descriptors.
#[derive(Clone)]
pub struct Model {
    /// At least one.
    pub(crate) branches: Vec<Branch>,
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

    /// What is done to the user's images in the branch that sees the most of them.
    pub(crate) fn image_preprocess(&self) -> &Preprocess {
        let mut largest = self.branches[0].image_preprocess();
        for other in self.branches.iter().map(Branch::image_preprocess) {
            if other.len() > largest.len() {
                largest = other;
            }
        }
        largest
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.info().fmt(formatter)
    }
}
