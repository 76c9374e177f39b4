//! A trained model: its branches, the classes in its two spaces, and their calibration.

pub(crate) mod backbone;
mod branch;
mod calibrate;
mod calibration;
mod decision;
mod embedder;
mod encoder;
mod enroll;
mod enrolled;
mod file;
mod frozen;
mod good_patches;
mod infer;
mod info;
mod labels;
mod predict;
mod space;
#[cfg(test)]
mod tests;
mod units;

use std::fmt;

pub(crate) use self::branch::Branch;
pub use self::calibrate::Rates;
pub use self::calibration::NewClasses;
pub(crate) use self::calibration::{Calibration, TOO_FEW_FOR_UNKNOWNS};
pub(crate) use self::decision::{Decision, PassRule};
pub use self::embedder::Embedder;
pub(crate) use self::embedder::StoredBackbone;
pub(crate) use self::encoder::{Encoded, Encoder, Whitening, encode};
pub use self::enroll::Enrollment;
pub(crate) use self::file::MODEL_FILE;
pub(crate) use self::frozen::Frozen;
pub(crate) use self::good_patches::{Comparison, FOCUS, GoodPatches, PatchClasses, WINDOW};
pub use self::info::{BranchInfo, ModelInfo};
pub(crate) use self::labels::{fingerprints, groups_of, groups_with_copies, match_classes};
pub use self::predict::{Prediction, Verdict};
pub(crate) use self::space::Both;
pub use self::space::{Space, Task};
use crate::Result;
use crate::data::Dataset;
use crate::data::image::Preprocess;
use crate::net::Runtime;
pub(crate) use crate::stats::Descriptors;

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

    /// The space in which the model does `task`.
    pub fn space(&self, task: Task) -> Space {
        let mut spaces = self.calibration.spaces;
        *spaces.of(task)
    }

    /// The class that passes inspection, if the model has one.
    pub fn good_class(&self) -> Option<&str> {
        Some(&self.calibration.inspection.as_ref()?.good)
    }

    /// Describes the model.
    pub fn info(&self) -> ModelInfo {
        ModelInfo::of(self)
    }

    pub(crate) fn decision(&self) -> Decision<'_> {
        Decision::new(self, self.space(Task::Classes), self.space(Task::Unknowns))
    }

    /// The images that the model was neither trained on nor enrolled from.
    pub(crate) fn unseen_part(&self, data: &Dataset, runtime: &Runtime) -> Result<Dataset> {
        let fingerprints = fingerprints(data, runtime)?;
        let unseen = (0..data.len()).filter(|&row| !self.has_seen(fingerprints[row]));
        Ok(data.subset(&Vec::from_iter(unseen)))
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
