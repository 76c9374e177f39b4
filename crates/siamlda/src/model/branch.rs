//! A branch: one path from an image to descriptors, through preprocessing, perhaps a frozen
//! backbone, and a trained network.
//!
//! Branches are joined by a linear projection of their concatenated outputs. Each branch's block of
//! that matrix is multiplied into its last layer. So a model's discriminant descriptor is the sum
//! of its branches' descriptors, and its features are the concatenation of theirs.

use std::sync::Arc;

use siamlda_linalg::Matrix;

use super::{Both, Descriptors, Encoder, Frozen, GoodPatches, Model, Whitening};
use crate::Result;
use crate::data::Dataset;
use crate::data::image::Preprocess;
use crate::net::Runtime;

#[derive(Clone)]
pub(crate) struct Branch {
    /// With a backbone, `preprocess` and the network read its features.
    pub frozen: Option<Frozen>,
    /// Only a model's last branch may have them. They extend the backbone's features.
    pub good_patches: Option<Arc<GoodPatches>>,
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

    /// The approximate multiply-adds for one image, as a measure of the branch's time.
    pub(crate) fn multiplications(&self) -> f64 {
        // That is exact for a transformer with patches of 14×14, and near enough for the others.
        const PIXELS_FOR_A_USE_OF_A_WEIGHT: f64 = 196.0;
        let views = if self.encoder.mirror_view { 2.0 } else { 1.0 };
        let backbone = self.frozen.as_ref().map_or(0.0, |frozen| {
            let weights = frozen.backbone.weight_count();
            let pixels = frozen.preprocess.height * frozen.preprocess.width;
            weights as f64 * pixels as f64 / PIXELS_FOR_A_USE_OF_A_WEIGHT
        });
        backbone + views * self.encoder.network.multiplications()
    }

    /// The descriptors of `images`.
    pub(crate) fn describe(
        &self,
        images: &Dataset,
        runtime: &Runtime,
    ) -> Result<Both<Descriptors>> {
        if self.good_patches.is_some() {
            let features = self.compare(images, runtime, |features, _| features)?;
            let inputs = Dataset::from_vectors(self.preprocess.channels, features.concat())?;
            return self.describe_inputs(&inputs, runtime);
        }
        match &self.frozen {
            Some(frozen) => self.describe_inputs(&frozen.features(images, runtime)?, runtime),
            None => self.describe_inputs(images, runtime),
        }
    }

    /// The descriptors of what the trained network reads: the backbone's features, if there is one.
    pub(crate) fn describe_inputs(
        &self,
        inputs: &Dataset,
        runtime: &Runtime,
    ) -> Result<Both<Descriptors>> {
        let read = |index: usize, out: &mut [f32]| inputs.read(index, &self.preprocess, out);
        let mut all = self.encoder.no_descriptors();
        self.encoder.run(inputs.len(), &read, runtime, |_, batch| {
            all.append(&batch);
            Ok(())
        })?;
        Ok(all)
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
            length: encoder.whitening.length.map(|it| it * features_scale),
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
