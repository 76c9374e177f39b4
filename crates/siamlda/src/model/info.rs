//! A model's description.

use std::fmt::{self, Display};

use serde::Serialize;

use super::file::FORMAT;
use super::{Model, Space};

/// What a model takes, knows and gives. It is what `siamlda info --json` prints.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ModelInfo {
    /// The version of the model file that this release writes.
    pub format_version: u32,
    /// The height, width and channels that images are brought to.
    pub input: [usize; 3],
    /// How they are brought to it.
    pub resize: String,
    /// The name of the frozen backbone, if there is one.
    pub backbone: Option<String>,
    /// The layers, in words.
    pub network: String,
    /// The weights, without the backbone's.
    pub weights: usize,
    /// Whether a descriptor is the mean of the image's and its mirror image's.
    pub mirror_view: bool,
    /// The numbers in a descriptor of the discriminant space.
    pub dim: usize,
    /// The numbers in a descriptor of the features space.
    pub features_dim: usize,
    /// The names of the classes.
    pub classes: Vec<String>,
    /// The images of each class.
    pub counts: Vec<usize>,
    /// The between-class variance along each discriminant axis, on the training images.
    pub lda_eigenvalues: Vec<f64>,
    /// The held-out images that calibrated the model.
    pub calibration_images: usize,
    /// The share of images of known classes that is flagged unknown, if there is a threshold.
    pub false_reject_rate: Option<f64>,
}

impl Model {
    /// Describes the model.
    pub fn info(&self) -> ModelInfo {
        let preprocess = self.frozen.as_ref().map_or(&self.preprocess, |frozen| &frozen.preprocess);
        ModelInfo {
            format_version: FORMAT.version,
            input: [preprocess.height, preprocess.width, preprocess.channels],
            resize: preprocess.resize_rule(),
            backbone: self.frozen.as_ref().map(|frozen| frozen.backbone.info().name.clone()),
            network: self.encoder.network.architecture.summary(),
            weights: self.encoder.network.weight_count(),
            mirror_view: self.encoder.mirror_view,
            dim: self.dim(Space::Discriminant),
            features_dim: self.dim(Space::Features),
            classes: self.classes.clone(),
            counts: self.counts.clone(),
            lda_eigenvalues: self.eigenvalues.clone(),
            calibration_images: self.calibration.images,
            false_reject_rate: self.calibration.unknown.map(|threshold| threshold.rate),
        }
    }
}

impl Display for ModelInfo {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 20;
        let [height, width, channels] = self.input;
        writeln!(out, "input        {height}×{width}×{channels}; {}", self.resize)?;
        if let Some(backbone) = &self.backbone {
            writeln!(out, "backbone     {backbone}")?;
        }
        let views = if self.mirror_view { "; also sees the mirror image" } else { "" };
        writeln!(out, "network      {}; {} weights{views}", self.network, self.weights)?;
        writeln!(out, "descriptor   {} numbers; {} in the features space", self.dim, self.features_dim)?;
        match self.false_reject_rate {
            Some(rate) => writeln!(out, "calibration  {} images; false-reject rate {rate}", self.calibration_images)?,
            None => writeln!(out, "calibration  {} images; no threshold for unknowns", self.calibration_images)?,
        }
        write!(out, "classes      {}", self.classes.len())?;
        for (name, count) in self.classes.iter().zip(&self.counts).take(SHOWN) {
            write!(out, "\n  {count:>9}  {}", name.escape_debug())?;
        }
        if self.classes.len() > SHOWN { write!(out, "\n  and {} more", self.classes.len() - SHOWN) } else { Ok(()) }
    }
}
