//! A trained model: preprocessing, a network, the classes in its two spaces, and their calibration.

mod calibration;
mod encoder;
mod evaluate;
mod file;
mod fit;
mod frozen;
mod infer;
mod info;

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

pub(crate) use self::calibration::Calibration;
pub(crate) use self::encoder::{Encoder, Whitening, encode};
pub(crate) use self::evaluate::Evaluation;
pub(crate) use self::file::MODEL_FILE;
pub(crate) use self::fit::{Fitted, fit, quick_accuracy};
pub(crate) use self::frozen::Frozen;
pub use self::infer::{Descriptors, Prediction};
pub use self::info::ModelInfo;
use crate::image::Preprocess;
use crate::{Error, Result};

/// A space of descriptors. In both, a class has unit variance in every direction.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Space {
    /// The few axes that separate the training classes, best first.
    #[default]
    Discriminant,
    /// The layer before the last, which keeps more of what the training classes did not need.
    Features,
}

impl FromStr for Space {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name {
            "discriminant" => Ok(Self::Discriminant),
            "features" => Ok(Self::Features),
            _ => Err(Error::invalid(format_args!("unknown space {name:?}; use discriminant or features"))),
        }
    }
}

/// One value for each [`Space`].
#[derive(Clone, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub(crate) struct Both<T> {
    pub discriminant: T,
    pub features: T,
}

impl<T> Both<T> {
    pub(crate) fn from_fn(mut value: impl FnMut(Space) -> T) -> Self {
        Self { discriminant: value(Space::Discriminant), features: value(Space::Features) }
    }

    pub(crate) fn get(&self, space: Space) -> &T {
        match space {
            Space::Discriminant => &self.discriminant,
            Space::Features => &self.features,
        }
    }

    pub(crate) fn into(self, space: Space) -> T {
        match space {
            Space::Discriminant => self.discriminant,
            Space::Features => self.features,
        }
    }
}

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
    /// The sorted fingerprints of the training images, so that scoring them again can be noticed.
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
}

impl fmt::Debug for Model {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.info().fmt(formatter)
    }
}
