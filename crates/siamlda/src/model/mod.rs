//! A trained model: its branches, the classes in its two spaces, and their calibration.

pub(crate) mod alignment;
pub(crate) mod backbone;
mod branch;
mod calibrate;
mod calibration;
mod decision;
mod embedder;
mod encoder;
mod enroll;
mod evaluate;
mod file;
mod frozen;
mod infer;
mod info;
mod out_of_fold;
mod outputs;
mod predict;
mod space;
#[cfg(test)]
mod tests;
mod units;

use std::fmt;

use rayon::prelude::*;

pub(crate) use self::branch::Branch;
pub use self::calibrate::Rates;
pub(crate) use self::calibration::Calibration;
pub(crate) use self::decision::{Decision, PassRule};
pub use self::embedder::Embedder;
pub(crate) use self::embedder::StoredBackbone;
pub(crate) use self::encoder::{Encoded, Encoder, Whitening, encode};
pub use self::enroll::Enrollment;
pub use self::evaluate::EvalOptions;
pub(crate) use self::evaluate::{Evaluation, groups_with_copies};
pub(crate) use self::file::MODEL_FILE;
pub(crate) use self::frozen::Frozen;
pub use self::info::{BranchInfo, ModelInfo};
pub(crate) use self::out_of_fold::OutOfFold;
pub(crate) use self::outputs::{Described, FoldModels, Outputs, Sorted};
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
        let spaces = self.calibration.spaces;
        match task {
            Task::Classes => spaces.classes,
            Task::Unknowns => spaces.unknowns,
            Task::Pairs => spaces.pairs,
        }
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

/// Of the pixels of each image.
pub(crate) fn fingerprints(data: &Dataset, runtime: &Runtime) -> Result<Vec<u64>> {
    let fingerprint = |index| {
        runtime.monitor().check_stop()?;
        Ok(data.traits(index)?.fingerprint)
    };
    runtime.install(|| (0..data.len()).into_par_iter().map(fingerprint).collect())
}
