//! Frozen pretrained networks that turn images into feature vectors.
//!
//! Whatever its source, a backbone becomes one ONNX model from normalised NCHW images to an n × dim
//! matrix. That is what files store. ResNets and MobileNets then run on our own engine, and the rest
//! on rten.

mod batches;
mod bicubic;
mod blocks;
mod cache;
mod custom;
mod dinov2;
mod mobilenet;
mod native;
mod resnet;
#[cfg(test)]
mod tests;
pub(crate) mod trainable;
mod weights;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{env, fmt};

use serde::{Deserialize, Serialize};

use crate::base::error::ensure;
use crate::base::files;
use crate::data::hub;
use crate::onnx;
use crate::{Error, ErrorKind, Monitor, Result};
pub(crate) use blocks::{BlockPooling, Depths, FeatureBlock};
pub(crate) use cache::{Cache, CachedPass};
use native::Native;
use weights::Weights;

const NAMED: [(&str, hub::Pretrained); 3] = [
    ("mobilenetv4-small", hub::MOBILENETV4_SMALL),
    ("resnet18", hub::RESNET18),
    ("dinov2-small", hub::DINOV2_SMALL),
];
/// Names a folder with the user's own `NAME/model.safetensors`, in place of every download.
const FOLDER_VARIABLE: &str = "SIAMLDA_BACKBONES";
/// The height and width that ImageNet networks are trained at.
const DEFAULT_SIZE: (usize, usize) = (224, 224);
/// The most values in one run of a network: an RGB image of 2048 × 2048.
const MAX_INPUT_VALUES: usize = 3 * 2048 * 2048;
const IMAGENET_MEAN: [f32; 3] = [0.485, 0.456, 0.406];
const IMAGENET_STD: [f32; 3] = [0.229, 0.224, 0.225];

/// What a backbone takes and gives.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct BackboneInfo {
    pub(crate) name: String,
    pub(crate) height: usize,
    pub(crate) width: usize,
    pub(crate) channels: usize,
    /// For each channel. A pixel value v in [0, 1] goes in as (v − mean) / std.
    pub(crate) mean: Vec<f32>,
    pub(crate) std: Vec<f32>,
    /// The number of features of an image.
    pub(crate) dim: usize,
    /// Whether it runs on our own engine. Files without this key ran on rten, whose last bits
    /// differ, so they stay there.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) native: bool,
    /// What the features are pooled from, in their order. Empty unless they are of
    /// [`Depths::Several`].
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) blocks: Vec<FeatureBlock>,
}

/// A frozen network, ready to run. Clones share it.
#[derive(Clone)]
pub(crate) struct Backbone {
    info: BackboneInfo,
    onnx: Arc<Vec<u8>>,
    /// The only batch size that the network takes, if it insists on one.
    fixed_batch: Option<usize>,
    runner: Arc<Runner>,
    /// Where a pass over a data set keeps the features, if anywhere.
    pub(super) cache: Option<Cache>,
}

enum Runner {
    Native(Box<Native>),
    Rten(Box<onnx::Session>),
}

impl Backbone {
    /// Opens a name, a folder with `model.safetensors`, or an ONNX file, for images of `size`
    /// (height, width).
    pub(crate) fn open(
        spec: &str,
        size: Option<(usize, usize)>,
        depths: Depths,
        monitor: &dyn Monitor,
    ) -> Result<Self> {
        if let Some((height, width)) = size {
            check_input_shape([1, 1, height, width])?;
        }
        let path = locate(spec, monitor)?;
        let built = if path.extension() == Some("safetensors".as_ref()) {
            let size = size.unwrap_or(DEFAULT_SIZE);
            from_safetensors(&files::read(&path)?, size, depths, monitor)
        } else {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            custom::wrap(onnx::Model::read(&path)?, &name, size, monitor)
        };
        built
            .and_then(|(info, onnx)| Self::load(info, onnx))
            .map_err(|error| error.about(path.display()))
    }

    /// Puts a backbone together again from its [`info`](Self::info) and [`onnx`](Self::onnx).
    pub(crate) fn from_parts(info: BackboneInfo, onnx: Vec<u8>) -> Result<Self> {
        let subject = format!("the stored backbone {}", info.name);
        Self::load(info, onnx).map_err(|error| error.about(subject))
    }

    pub(crate) fn info(&self) -> &BackboneInfo {
        &self.info
    }

    /// A self-contained ONNX model from `image`, normalised and NCHW, to `features`, n × dim.
    pub(crate) fn onnx(&self) -> &[u8] {
        &self.onnx
    }

    /// The n × dim features of n × height × width × channels resized and normalised images.
    pub(crate) fn features(&self, images: &[f32], threads: usize) -> Result<Vec<f32>> {
        self.checked_features(images, threads.max(1))
            .map_err(|error| error.about(format_args!("the backbone {}", self.info.name)))
    }

    /// Whether an image's features have the same bits in any batch. In a user's network a product
    /// with one row may round differently, and dynamic quantisation reads the whole batch.
    fn treats_images_apart(&self) -> bool {
        self.info.native || dinov2::is_name(&self.info.name)
    }

    fn checked_features(&self, images: &[f32], threads: usize) -> Result<Vec<f32>> {
        let info = &self.info;
        ensure!(
            images.len().is_multiple_of(info.image_len()),
            "{} values are not a whole number of {}x{}x{} images",
            images.len(),
            info.height,
            info.width,
            info.channels
        );
        let features = match &*self.runner {
            Runner::Native(native) => native.features(images, threads)?,
            Runner::Rten(session) => batches::features(self, session, images, threads)?,
        };
        ensure!(
            features.iter().all(|feature| feature.is_finite()),
            "gave features that are not finite; check its weights and the range of the pixel values"
        );
        Ok(features)
    }

    fn load(info: BackboneInfo, onnx: Vec<u8>) -> Result<Self> {
        let model = onnx::Model::from_bytes(&onnx)?;
        let declared_shape = model.input_shape();
        let fixed_batch = declared_shape.first().copied().flatten();
        let [channels, height, width] = info.image_shape();
        check_input_shape([fixed_batch.unwrap_or(1), channels, height, width])?;
        let described_shape = [fixed_batch, Some(channels), Some(height), Some(width)];
        let damaged = || {
            Error::invalid(
                "does not fit its description; the model file is damaged, so copy it again",
            )
        };
        if declared_shape != described_shape || !info.is_usable() {
            return Err(damaged());
        }
        let runner = if info.native {
            Runner::Native(Box::new(Native::lower(model, &info).ok_or_else(damaged)?))
        } else {
            drop(model);
            Runner::Rten(Box::new(onnx::Session::load(onnx.clone())?))
        };
        Ok(Self {
            info,
            onnx: Arc::new(onnx),
            fixed_batch,
            runner: Arc::new(runner),
            cache: None,
        })
    }
}

impl fmt::Debug for Backbone {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Backbone")
            .field("info", &self.info)
            .finish_non_exhaustive()
    }
}

impl BackboneInfo {
    /// With ImageNet's normalisation, which is averaged over its three channels if there is another
    /// number.
    fn new(name: String, (height, width): (usize, usize), channels: usize, dim: usize) -> Self {
        let per_channel = |rgb: [f32; 3]| {
            if channels == 3 {
                rgb.to_vec()
            } else {
                vec![rgb.iter().sum::<f32>() / 3.0; channels]
            }
        };
        Self {
            name,
            height,
            width,
            channels,
            mean: per_channel(IMAGENET_MEAN),
            std: per_channel(IMAGENET_STD),
            dim,
            native: false,
            blocks: Vec::new(),
        }
    }

    /// Channels, height and width, in ONNX's order.
    fn image_shape(&self) -> [usize; 3] {
        [self.channels, self.height, self.width]
    }

    /// The number of values in an image.
    fn image_len(&self) -> usize {
        self.image_shape().iter().product()
    }

    /// A description that was read from a file may hold anything.
    fn is_usable(&self) -> bool {
        let widths = self.blocks.iter().map(|block| block.width);
        self.dim > 0
            && (self.blocks.is_empty() || widths.fold(0, usize::saturating_add) == self.dim)
            && self.mean.len() == self.channels
            && self.std.len() == self.channels
            && self.mean.iter().all(|mean| mean.is_finite())
            && self.std.iter().all(|std| std.is_normal())
    }

    fn declare_input(&self, graph: &mut onnx::Graph) -> onnx::Value {
        graph.input("image", onnx::Element::F32, &self.image_shape())
    }

    /// Declares the output, and gives the two parts that a backbone is loaded from.
    fn finish(self, mut graph: onnx::Graph, features: onnx::Value) -> Result<(Self, Vec<u8>)> {
        graph.output("features", features, onnx::Element::F32, &[self.dim]);
        Ok((self, graph.into_bytes()?))
    }
}

/// Whether `path` is an ONNX file, holds a known network's weights, or else is a backbone's name.
pub(crate) fn is_backbone(path: &Path) -> bool {
    let file = if path.is_dir() {
        path.join(hub::WEIGHTS_FILE)
    } else {
        path.into()
    };
    if !file.is_file() {
        return NAMED.iter().any(|(name, _)| path == Path::new(name));
    }
    if file.extension() == Some("onnx".as_ref()) {
        // A damaged file counts, so that it is refused as ONNX.
        return !onnx::Model::read(&file).is_ok_and(|model| model.is_our_export());
    }
    let recognisers = [
        resnet::recognises,
        mobilenet::recognises,
        dinov2::recognises,
    ];
    let is_known = |weights: Weights| recognisers.iter().any(|recognises| recognises(&weights));
    files::read(&file).is_ok_and(|bytes| Weights::new(&bytes).is_ok_and(is_known))
}

/// The file that `spec` stands for, which is downloaded if need be.
fn locate(spec: &str, monitor: &dyn Monitor) -> Result<PathBuf> {
    // A name wins over a path, because a run folder may well be called after its backbone.
    if let Some((_, model)) = NAMED.iter().find(|(name, _)| *name == spec) {
        return match env::var_os(FOLDER_VARIABLE).filter(|folder| !folder.is_empty()) {
            Some(folder) => Ok(Path::new(&folder).join(spec).join(hub::WEIGHTS_FILE)),
            None => hub::weights(model, monitor),
        };
    }
    let path = Path::new(spec);
    if path.is_dir() {
        return Ok(path.join(hub::WEIGHTS_FILE));
    }
    if path.exists() {
        return Ok(path.into());
    }
    let names = NAMED.map(|(name, _)| name).join(", ");
    let message = format!(
        "{spec}: no such backbone or file; give {names}, a folder with their {}, or an ONNX file",
        hub::WEIGHTS_FILE
    );
    Err(Error::new(ErrorKind::NotFound, message))
}

fn from_safetensors(
    bytes: &[u8],
    size: (usize, usize),
    depths: Depths,
    monitor: &dyn Monitor,
) -> Result<(BackboneInfo, Vec<u8>)> {
    let (height, width) = size;
    check_input_shape([1, 3, height, width])?;
    let weights = Weights::new(bytes)?;
    if resnet::recognises(&weights) {
        resnet::build(weights, size, depths)
    } else if mobilenet::recognises(&weights) {
        mobilenet::build(weights, size, depths)
    } else if dinov2::recognises(&weights) {
        dinov2::build(weights, size, depths, monitor)
    } else {
        Err(Error::invalid(
            "holds neither a ResNet, a MobileNetV4 nor a DINOv2; export the network to ONNX and \
             give that file",
        ))
    }
}

fn check_input_shape(shape: [usize; 4]) -> Result<()> {
    let [batch, channels, height, width] = shape;
    ensure!(
        height > 0 && width > 0,
        "a backbone cannot take images of {height}x{width}; choose a larger size"
    );
    let values = shape.into_iter().fold(1, usize::saturating_mul);
    ensure!(
        (1..=MAX_INPUT_VALUES).contains(&values),
        "an input of {batch}x{channels}x{height}x{width} is beyond a backbone's limit of \
         1x3x2048x2048 values; choose a smaller image size"
    );
    Ok(())
}
