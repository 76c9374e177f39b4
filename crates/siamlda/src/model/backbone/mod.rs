//! Frozen pretrained networks that turn images into maps, and those into feature vectors.
//!
//! ResNets, MobileNetV4 and DINOv2 run on our own kernels, and are stored as tensors. A user's own
//! network is stored as ONNX and runs on rten, as does any backbone of formats 1 and 2.

mod blocks;
mod cache;
mod convolutional;
mod custom;
mod info;
mod onnx_network;
mod patch_layer;
mod source;
#[cfg(test)]
mod tests;
pub(crate) mod trainable;
mod transformer;
mod weights;

use std::fmt;
use std::sync::Arc;

use crate::base::error::ensure;
use crate::base::files;
use crate::base::tensor_file::{Format, Reader, Writer};
use crate::net::{Precision, Runtime};
use crate::onnx;
use crate::{Error, Result};
pub(crate) use blocks::{Depths, Map};
pub(crate) use cache::{Cache, CachedPass};
use convolutional::ConvNet;
pub(crate) use info::BackboneInfo;
pub(crate) use info::PatchPlan;
use info::{Layers, check_input_shape};
use onnx_network::OnnxNetwork;
pub(crate) use patch_layer::{PatchLayer, best_patches};
pub(crate) use source::{is_backbone, licence};
use transformer::VisionTransformer;
use weights::Weights;

/// The height and width that ImageNet networks are trained at.
const DEFAULT_SIZE: (usize, usize) = (224, 224);

/// A frozen network, ready to run. Clones share it.
#[derive(Clone)]
pub(crate) struct Backbone {
    info: BackboneInfo,
    network: Arc<Kind>,
    /// Its scores follow the pooled features.
    patch_layer: Option<Arc<PatchLayer>>,
    /// Where a pass over a data set keeps the features, if anywhere.
    pub(super) cache: Option<Cache>,
}

enum Kind {
    Convolutional(ConvNet),
    Transformer(VisionTransformer),
    Onnx(Box<OnnxNetwork>),
}

impl Backbone {
    /// Opens a name, a folder with `model.safetensors`, or an ONNX file, for images of `size`
    /// (height, width). A transformer's weights are rounded to eight bits, unless the runtime's
    /// precision is f32.
    pub(crate) fn open(
        spec: &str,
        size: Option<(usize, usize)>,
        depths: Depths,
        runtime: &Runtime,
    ) -> Result<Self> {
        if let Some((height, width)) = size {
            check_input_shape([1, 1, height, width])?;
        }
        let path = source::locate(spec, runtime.monitor())?;
        let opened = if source::is_safetensors(&path) {
            let size = size.unwrap_or(DEFAULT_SIZE);
            from_safetensors(&files::read(&path)?, size, depths, runtime)
        } else {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            custom::wrap(onnx::Model::read(&path)?, &name, size, runtime.monitor())
        };
        let (mut info, network) = opened.map_err(|error| error.about(path.display()))?;
        if source::is_safetensors(&path) {
            [info.mean, info.std] = source::normalisation(&path)?;
        }
        Ok(Self::new(info, network))
    }

    fn new(info: BackboneInfo, network: Kind) -> Self {
        Self {
            info,
            network: Arc::new(network),
            patch_layer: None,
            cache: None,
        }
    }

    /// Adds its tensors to a file, under `{prefix}backbone.`.
    pub(crate) fn write<'a>(&'a self, file: &mut Writer<'a>, prefix: &str) {
        let prefix = format!("{prefix}backbone.");
        match &*self.network {
            Kind::Convolutional(network) => network.write(file, &prefix),
            Kind::Transformer(network) => network.write(file, &prefix),
            Kind::Onnx(network) => network.write(file, &prefix),
        }
        if let Some(layer) = &self.patch_layer {
            layer.write(file, &prefix);
        }
    }

    /// Puts a backbone together again from its [`info`](Self::info) and what
    /// [`write`](Self::write) stored.
    pub(crate) fn read(info: BackboneInfo, file: &Reader<'_>, prefix: &str) -> Result<Self> {
        let prefix = format!("{prefix}backbone.");
        let read = || {
            info.validate()?;
            Ok(match &info.layers {
                Some(Layers::Convolutional(plan)) => {
                    Kind::Convolutional(ConvNet::read(plan, &info, file, &prefix)?)
                }
                Some(Layers::Transformer(plan)) => {
                    Kind::Transformer(VisionTransformer::read(*plan, &info, file, &prefix)?)
                }
                None => Kind::Onnx(OnnxNetwork::read(&info, file, &prefix)?.into()),
            })
        };
        let subject = format!("the stored backbone {}", info.name);
        let network = read().map_err(|error: Error| error.about(&subject))?;
        let mut backbone = Self::new(info, network);
        if let Some(plan) = &backbone.info.patch_layer {
            let layer = PatchLayer::read(plan, backbone.shape_of_patches(), file, &prefix);
            backbone.patch_layer = Some(Arc::new(layer.map_err(|error| error.about(subject))?));
        }
        Ok(backbone)
    }

    /// Bytes that are equal for equal backbones, and only for them.
    pub(crate) fn identity(&self) -> Result<Vec<u8>> {
        let mut file = Writer::default();
        self.write(&mut file, "");
        let format = Format {
            kind: "backbone",
            version: 1,
        };
        file.finish(format, &self.info)
    }

    pub(crate) fn info(&self) -> &BackboneInfo {
        &self.info
    }

    /// The rows, columns and channels of a transformer's last map.
    pub(crate) fn shape_of_last_map(&self) -> Option<[usize; 3]> {
        match &*self.network {
            Kind::Transformer(network) => Some(network.shape_of_map()),
            _ => None,
        }
    }

    /// About how many it has.
    pub(crate) fn weight_count(&self) -> usize {
        match &*self.network {
            Kind::Convolutional(network) => network.weight_count(),
            Kind::Transformer(network) => network.weight_count(),
            Kind::Onnx(network) => network.bytes.len() / size_of::<f32>(),
        }
    }

    /// A model from `image`, normalised and NCHW, to `features`, images × dim.
    pub(crate) fn to_onnx(&self, constants: onnx::Constants) -> Result<onnx::Model> {
        self.to_onnx_with(constants, false)
    }

    /// `with_last_map`, a transformer's second output is that, as images × channels × rows × columns.
    pub(crate) fn to_onnx_with(
        &self,
        constants: onnx::Constants,
        with_last_map: bool,
    ) -> Result<onnx::Model> {
        let (graph, features) = match &*self.network {
            Kind::Convolutional(network) => network.to_onnx(&self.info),
            Kind::Transformer(network) => {
                network.to_onnx(&self.info, self.patch_layer(), with_last_map, constants)
            }
            Kind::Onnx(network) => return onnx::Model::from_bytes(&network.bytes),
        };
        onnx::Model::from_bytes(&self.info.finish(graph, features)?)
    }

    /// Runs n × height × width × channels resized and normalised images, and returns what `read`
    /// makes of each one's maps at `depths`. One pass gives them all, and stops at the deepest.
    ///
    /// A depth is a transformer's layer or a convolutional network's stage, counted from 1.
    pub(crate) fn read_maps<T: Send>(
        &self,
        images: &[f32],
        depths: &[usize],
        runtime: &Runtime,
        read: impl Fn(&[Map<'_>]) -> T + Sync,
    ) -> Result<Vec<T>> {
        self.info.check_images(images)?;
        let check_depths = |deepest: usize| {
            let exist = depths.iter().all(|depth| (1..=deepest).contains(depth));
            ensure!(
                exist,
                "has maps at the depths 1 to {deepest}, not {depths:?}"
            );
            Ok(())
        };
        runtime.install(|| match &*self.network {
            Kind::Convolutional(network) => {
                check_depths(network.deepest())?;
                Ok(network.read_maps(images, depths, runtime, &read))
            }
            Kind::Transformer(network) => {
                check_depths(network.deepest())?;
                Ok(network.read_maps(images, depths, runtime, &read))
            }
            Kind::Onnx(_) => Err(Error::invalid("is an ONNX network, which gives no maps")),
        })
    }

    /// As [`Self::read_maps`], with each image's features and the maps that they come from.
    pub(crate) fn read_features<T: Send>(
        &self,
        images: &[f32],
        runtime: &Runtime,
        read: impl Fn(Vec<f32>, &[Map<'_>]) -> T + Sync,
    ) -> Result<Vec<T>> {
        let blocks = &self.info.blocks;
        self.read_maps(images, &blocks::depths(blocks), runtime, |maps| {
            let mut features = blocks::pool(blocks, maps);
            if let Some(layer) = self.patch_layer() {
                features.extend(layer.class_scores(maps));
            }
            read(features, maps)
        })
    }

    /// The n × dim features of n × height × width × channels resized and normalised images.
    pub(crate) fn features(&self, images: &[f32], runtime: &Runtime) -> Result<Vec<f32>> {
        self.checked_features(images, runtime)
            .map_err(|error| error.about(format_args!("the backbone {}", self.info.name)))
    }

    /// Whether an image's features have the same bits in any batch. On rten a product with one row
    /// may round differently, and dynamic quantisation reads the whole batch.
    fn treats_images_apart(&self) -> bool {
        !matches!(*self.network, Kind::Onnx(_))
    }

    fn checked_features(&self, images: &[f32], runtime: &Runtime) -> Result<Vec<f32>> {
        let info = &self.info;
        let features = if let Kind::Onnx(network) = &*self.network {
            info.check_images(images)?;
            network.features(info, images, runtime.threads())?
        } else {
            self.read_features(images, runtime, |features, _| features)?
                .concat()
        };
        ensure!(
            features.iter().all(|feature| feature.is_finite()),
            "gave features that are not finite; check its weights and the range of the pixel values"
        );
        Ok(features)
    }
}

impl fmt::Debug for Backbone {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.info.fmt(formatter)
    }
}

fn from_safetensors(
    bytes: &[u8],
    size: (usize, usize),
    depths: Depths,
    runtime: &Runtime,
) -> Result<(BackboneInfo, Kind)> {
    let (height, width) = size;
    check_input_shape([1, 3, height, width])?;
    let weights = Weights::new(bytes)?;
    if convolutional::recognises(&weights) {
        let (info, network) = ConvNet::open(weights, size, depths)?;
        Ok((info, Kind::Convolutional(network)))
    } else if transformer::recognises(&weights) {
        let is_rounded = runtime.precision() != Precision::F32;
        let open = || VisionTransformer::open(weights, size, depths, is_rounded);
        let (info, network) = runtime.install(open)?;
        Ok((info, Kind::Transformer(network)))
    } else {
        Err(Error::invalid(
            "holds neither a ResNet, a MobileNetV4 nor a DINOv2; export the network to ONNX and \
             give that file",
        ))
    }
}
