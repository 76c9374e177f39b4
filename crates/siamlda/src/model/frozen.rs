//! A backbone with the preprocessing of its images.

use rayon::prelude::*;

use super::backbone::Backbone;
use crate::Result;
use crate::base::error::ensure;
use crate::data::image::Preprocess;
use crate::data::{Dataset, ImageSize, fit_preprocess};
use crate::net::Runtime;

const BATCH: usize = 16;

#[derive(Clone)]
pub(crate) struct Frozen {
    pub backbone: Backbone,
    pub preprocess: Preprocess,
}

impl Frozen {
    /// Takes the range and the resize rule from the training images, and the normalisation from the
    /// backbone.
    pub(crate) fn open(
        spec: &str,
        size: Option<ImageSize>,
        train: &Dataset,
        runtime: &Runtime,
    ) -> Result<Self> {
        ensure!(
            !train.is_vectors(),
            "a backbone reads images, and these are feature vectors; drop `backbone=`"
        );
        let size = size.map(|size| (size.height, size.width));
        let backbone = Backbone::open(spec, size, runtime.monitor())?;
        let info = backbone.info();
        // The size affects only the mean and deviation, which are replaced, so a small one will do.
        let fitted = fit_preprocess(train, (8, 8), Some(info.channels), runtime.monitor())?;
        let preprocess = Preprocess {
            height: info.height,
            width: info.width,
            mean: info.mean.clone(),
            std: info.std.clone(),
            ..fitted
        };
        preprocess.validate()?;
        Ok(Self {
            backbone,
            preprocess,
        })
    }

    /// What the trained layers read: the backbone's features if there is one, or else `data`.
    pub(crate) fn head_inputs(
        frozen: Option<&Self>,
        data: &Dataset,
        runtime: &Runtime,
    ) -> Result<Dataset> {
        match frozen {
            Some(frozen) => frozen.features(data, runtime),
            None => Ok(data.clone()),
        }
    }

    /// The features of each image, as unlabelled vectors.
    pub(crate) fn features(&self, data: &Dataset, runtime: &Runtime) -> Result<Dataset> {
        let length = self.preprocess.len();
        let batch = BATCH.max(runtime.threads());
        let mut features = Vec::new();
        for first in (0..data.len()).step_by(batch) {
            let end = data.len().min(first + batch);
            let mut pixels = vec![0.0; (end - first) * length];
            pixels
                .par_chunks_mut(length)
                .zip(first..end)
                .try_for_each(|(out, index)| {
                    let image = data.image(index)?;
                    self.preprocess
                        .apply(&image, out)
                        .map_err(|error| error.about(data.name(index)))
                })?;
            features.extend(self.backbone.features(&pixels, runtime.threads())?);
            runtime
                .monitor()
                .progress("backbone", "images", end, data.len())?;
        }
        Dataset::from_vectors(self.backbone.info().dim, features)
    }
}
