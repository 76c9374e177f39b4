//! One of a model's paths from an image to descriptors, and how several are joined.
//!
//! The projection that joins branches is folded into each one's last layer. So a model's
//! discriminant descriptor is the sum of its branches', and its features lie side by side.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use siamlda_linalg::Matrix;

use super::{Both, Descriptors, Encoder, Frozen, Model, Whitening};
use crate::Result;
use crate::data::Dataset;
use crate::data::image::Preprocess;
use crate::net::Runtime;

#[derive(Clone)]
pub(crate) struct Branch {
    /// With a backbone, `preprocess` and the network read its features.
    pub frozen: Option<Frozen>,
    pub preprocess: Preprocess,
    pub encoder: Arc<Encoder>,
}

impl Branch {
    /// What is done to the user's images, with or without a backbone.
    pub(crate) fn image_preprocess(&self) -> &Preprocess {
        self.frozen
            .as_ref()
            .map_or(&self.preprocess, |frozen| &frozen.preprocess)
    }

    /// About how many one image takes, which stands for its time.
    pub(crate) fn multiplications(&self) -> f64 {
        // That is exact for a transformer with patches of 14×14, and near enough for the others.
        const PIXELS_FOR_A_USE_OF_A_WEIGHT: f64 = 196.0;
        let views = if self.encoder.mirror_view { 2.0 } else { 1.0 };
        let backbone = self.frozen.as_ref().map_or(0.0, |frozen| {
            let weights = frozen.backbone.onnx().len() / size_of::<f32>();
            let pixels = frozen.preprocess.height * frozen.preprocess.width;
            weights as f64 * pixels as f64 / PIXELS_FOR_A_USE_OF_A_WEIGHT
        });
        backbone + views * self.encoder.network.multiplications()
    }

    /// Hands over the descriptors of `data` in batches, each with the index of its first image, and
    /// fills in the `fingerprints` if asked.
    pub(super) fn describe(
        &self,
        data: &Dataset,
        fingerprints: Option<&[AtomicU64]>,
        runtime: &Runtime,
        take: impl FnMut(usize, Both<Descriptors>) -> Result<()>,
    ) -> Result<()> {
        let frozen = self.frozen.as_ref().filter(|_| !data.is_empty());
        let features = frozen
            .map(|frozen| frozen.features(data, runtime))
            .transpose()?;
        let read = |index: usize, out: &mut [f32]| {
            let input = features.as_ref().unwrap_or(data).image(index)?;
            if let Some(fingerprints) = fingerprints {
                // A fingerprint is of the pixels, not of a backbone's features.
                let fingerprint = match features {
                    Some(_) => data.image(index)?.fingerprint(),
                    None => input.fingerprint(),
                };
                fingerprints[index].store(fingerprint, Ordering::Relaxed);
            }
            self.preprocess
                .apply(&input, out)
                .map_err(|error| error.about(data.name(index)))
        };
        self.encoder.run(data.len(), &read, runtime, take)
    }

    /// The branch whose discriminant descriptor is `axes · (this one's − centre)`, and whose
    /// features are these times `features_scale`.
    pub(crate) fn mapped(
        &self,
        centre: &[f64],
        axes: &Matrix,
        features_scale: f32,
    ) -> Result<Self> {
        let encoder = &*self.encoder;
        let scaled = encoder.whitening.axes.iter().map(|x| x * features_scale);
        let whitening = Whitening {
            centre: encoder.whitening.centre.clone(),
            axes: scaled.collect(),
        };
        let network = encoder.network.folded(centre, axes)?;
        Ok(Self {
            encoder: Arc::new(Encoder::new(network, encoder.mirror_view, whitening)),
            ..self.clone()
        })
    }
}

impl Model {
    /// A copy whose backbones keep their features in the user's cache, for a run's own images.
    pub(crate) fn with_feature_cache(&self) -> Result<Self> {
        let mut model = self.clone();
        for branch in &mut model.branches {
            branch.frozen = branch.frozen.as_ref().map(Frozen::with_cache).transpose()?;
        }
        Ok(model)
    }
}

impl Both<Descriptors> {
    /// A model's descriptors, from those that each of its branches gives the same images.
    pub(crate) fn joined(branches: &[Self]) -> Self {
        let first = &branches[0].discriminant;
        let mut sum = first.values().to_vec();
        for branch in &branches[1..] {
            for (total, value) in sum.iter_mut().zip(branch.discriminant.values()) {
                *total += value;
            }
        }
        let features: Vec<&Descriptors> = branches.iter().map(|branch| &branch.features).collect();
        Self {
            discriminant: Descriptors::new(first.dim(), sum),
            features: Descriptors::side_by_side(&features),
        }
    }
}
