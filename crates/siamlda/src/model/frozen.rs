//! A backbone with the preprocessing of its images.

use std::ops::Range;

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::backbone::{Backbone, BackboneInfo, Cache, CachedPass, Depths, Map};
use crate::Result;
use crate::base::error::ensure;
use crate::base::tensor_file::{Reader, Writer};
use crate::data::image::Preprocess;
use crate::data::{Dataset, ImageSize, fit_preprocess};
use crate::net::{Device, DeviceBackbone, Runtime};
use crate::onnx::Constants;

const BATCH: usize = 16;
const VALUES_IN_BATCH: usize = 1 << 25;
/// A device costs a wait for each batch, so its batches are larger: 64 images of 224×224.
const PIXELS_FOR_A_DEVICE: usize = 64 * 224 * 224;
/// How far a device's features may lie from the CPU's, as a share of their length. Rounding, even
/// to the TF32 of NVIDIA's convolutions, stays well below it.
const DEVICE_TOLERANCE: f32 = 0.02;

#[derive(Clone)]
pub(crate) struct Frozen {
    pub backbone: Backbone,
    pub preprocess: Preprocess,
}

/// What a file's header says of a backbone.
#[derive(Serialize, Deserialize)]
pub(crate) struct StoredBackbone {
    info: BackboneInfo,
    preprocess: Preprocess,
}

impl Frozen {
    /// Takes the range and the resize rule from the training images, and the normalisation from the
    /// backbone.
    pub(crate) fn open(
        spec: &str,
        size: Option<ImageSize>,
        train: &Dataset,
        depths: Depths,
        runtime: &Runtime,
    ) -> Result<Self> {
        ensure!(
            !train.is_vectors(),
            "a backbone reads images, and these are feature vectors; drop `backbone=`"
        );
        let size = size.map(|size| (size.height, size.width));
        let backbone = Backbone::open(spec, size, depths, runtime)?;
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

    /// Adds its tensors to a file, with `prefix` before their names.
    pub(super) fn write<'a>(&'a self, file: &mut Writer<'a>, prefix: &str) -> StoredBackbone {
        self.backbone.write(file, prefix);
        StoredBackbone {
            info: self.backbone.info().clone(),
            preprocess: self.preprocess.clone(),
        }
    }

    pub(super) fn read(stored: StoredBackbone, file: &Reader<'_>, prefix: &str) -> Result<Self> {
        let StoredBackbone { info, preprocess } = stored;
        preprocess.validate()?;
        ensure!(
            [preprocess.height, preprocess.width, preprocess.channels]
                == [info.height, info.width, info.channels],
            "has a backbone that does not fit its preprocessing"
        );
        Ok(Self {
            backbone: Backbone::read(info, file, prefix)?,
            preprocess,
        })
    }

    /// A copy that keeps its features in the user's cache, unless that is turned off. It is for the
    /// images of a training run. A model that is handed out must not hold it.
    pub(crate) fn with_cache(&self) -> Result<Self> {
        let mut frozen = self.clone();
        frozen.backbone.cache = Cache::from_env()?;
        Ok(frozen)
    }

    /// What the trained layers read: the backbone's features if there is one, or else `data`. The
    /// features go through the cache.
    pub(crate) fn head_inputs(
        frozen: Option<&Self>,
        data: &Dataset,
        runtime: &Runtime,
    ) -> Result<Dataset> {
        match frozen {
            Some(frozen) => frozen.with_cache()?.features(data, runtime),
            None => Ok(data.clone()),
        }
    }

    /// The features of each image, as unlabelled vectors.
    pub(crate) fn features(&self, data: &Dataset, runtime: &Runtime) -> Result<Dataset> {
        Dataset::from_vectors(self.backbone.info().dim, self.feature_rows(data, runtime)?)
    }

    /// Images × features.
    pub(super) fn feature_rows(&self, data: &Dataset, runtime: &Runtime) -> Result<Vec<f32>> {
        match self.backbone_on_device(data, runtime)? {
            Some(mut backbone) => self.features_on_device(&mut *backbone, data, runtime),
            None => self.features_on_cpu(data, runtime),
        }
    }

    /// What `read` makes of each image's features and of the maps that they come from. It runs on
    /// the CPU.
    pub(crate) fn read_features<T: Send>(
        &self,
        data: &Dataset,
        runtime: &Runtime,
        read: impl Fn(Vec<f32>, &[Map<'_>]) -> T + Sync,
    ) -> Result<Vec<T>> {
        let batch = self.batch(runtime);
        let mut all = Vec::new();
        for first in (0..data.len()).step_by(batch) {
            let pixels = self.pixels(data, first..data.len().min(first + batch))?;
            all.extend(self.backbone.read_features(&pixels, runtime, &read)?);
            let monitor = runtime.monitor();
            monitor.progress("backbone", "images", all.len(), data.len())?;
        }
        Ok(all)
    }

    /// The images that are decoded together. Very large ones come singly, and share the threads.
    fn batch(&self, runtime: &Runtime) -> usize {
        let most = VALUES_IN_BATCH.div_ceil(self.preprocess.len());
        BATCH.max(runtime.threads()).min(most)
    }

    fn features_on_cpu(&self, data: &Dataset, runtime: &Runtime) -> Result<Vec<f32>> {
        let batch = self.batch(runtime);
        let mut cached = match &self.backbone.cache {
            Some(cache) => Some(CachedPass::new(cache, &self.backbone, runtime)?),
            None => None,
        };
        let mut features = Vec::new();
        for first in (0..data.len()).step_by(batch) {
            let end = data.len().min(first + batch);
            let pixels = self.pixels(data, first..end)?;
            features.extend(match &mut cached {
                Some(cached) => cached.features(&pixels)?,
                None => self.backbone.features(&pixels, runtime)?,
            });
            runtime
                .monitor()
                .progress("backbone", "images", end, data.len())?;
        }
        Ok(features)
    }

    /// Each batch is decoded while the device runs the one before it.
    fn features_on_device(
        &self,
        backbone: &mut dyn DeviceBackbone,
        data: &Dataset,
        runtime: &Runtime,
    ) -> Result<Vec<f32>> {
        let batch = PIXELS_FOR_A_DEVICE.div_ceil(self.preprocess.height * self.preprocess.width);
        let read_from = |first: usize| self.pixels(data, first..data.len().min(first + batch));
        let mut features = Vec::new();
        let mut pixels = read_from(0)?;
        for first in (0..data.len()).step_by(batch) {
            let end = data.len().min(first + batch);
            let (found, next) = rayon::join(|| backbone.features(&pixels), || read_from(end));
            features.extend(found?);
            pixels = next?;
            runtime
                .monitor()
                .progress("backbone", "images", end, data.len())?;
        }
        Ok(features)
    }

    /// The backbone on the runtime's device, if there is one that gives the CPU's features.
    fn backbone_on_device(
        &self,
        data: &Dataset,
        runtime: &Runtime,
    ) -> Result<Option<Box<dyn DeviceBackbone>>> {
        let Some(device) = runtime.device().filter(|_| !data.is_empty()) else {
            return Ok(None);
        };
        // Two images, so that a graph which mixes a batch's images up is found out too.
        let pixels = self.pixels(data, 0..data.len().min(2))?;
        // Integer products may differ by more than the tolerance.
        let expected = self.backbone.features(&pixels, &runtime.in_f32())?;
        let tried = self.try_device(&**device, &pixels, &expected);
        if let Err(reason) = &tried {
            runtime
                .monitor()
                .note(format!("backbone: runs on the CPU ({reason})"));
        }
        Ok(tried.ok())
    }

    fn try_device(
        &self,
        device: &dyn Device,
        pixels: &[f32],
        expected: &[f32],
    ) -> Result<Box<dyn DeviceBackbone>> {
        let info = self.backbone.info();
        let (graph, constants) = self.backbone.to_onnx(Constants::Plain)?.into_listing()?;
        let input = [info.height, info.width, info.channels];
        let mut backbone = device.backbone(&graph, &constants, input)?;
        let found = backbone.features(pixels)?;
        let squared_length: f32 = expected.iter().map(|value| value * value).sum();
        let squared_errors = found.iter().zip(expected).map(|(a, b)| (a - b).powi(2));
        ensure!(
            found.len() == expected.len()
                && squared_errors.sum::<f32>() <= DEVICE_TOLERANCE.powi(2) * squared_length,
            "its features on the device differ from those on the CPU"
        );
        Ok(backbone)
    }

    /// These images, resized and normalised.
    fn pixels(&self, data: &Dataset, indices: Range<usize>) -> Result<Vec<f32>> {
        let length = self.preprocess.len();
        let mut pixels = vec![0.0; indices.len() * length];
        let images = pixels.par_chunks_mut(length).zip(indices);
        images.try_for_each(|(out, index)| data.read(index, &self.preprocess, out))?;
        Ok(pixels)
    }
}
