//! Descriptors from a trained model, or from a pretrained backbone before there are any labels.

use std::fmt;
use std::path::Path;

use super::backbone::{self, Depths};
pub(crate) use super::frozen::StoredBackbone;
use super::{Descriptors, Frozen, Model, Space};
use crate::base::error::ensure;
use crate::base::tensor_file::{Reader, Writer};
use crate::data::image::Preprocess;
use crate::data::{Dataset, ImageSize};
use crate::net::Runtime;
use crate::stats::clusters::scale_to_unit_length;
use crate::{Error, Result};

/// What turns images into descriptors: one space of a trained model, or a backbone alone.
///
/// A backbone's descriptor is what its classifier would read, scaled to a length of 1. So distances
/// go from 0 to 2.
#[derive(Clone)]
pub struct Embedder(Kind);

#[derive(Clone)]
enum Kind {
    Model(Box<Model>, Space),
    Backbone(Box<Frozen>),
}

impl Embedder {
    /// The descriptors that [`Model::embed`] gives in `space`.
    pub fn from_model(model: &Model, space: Space) -> Self {
        Self(Kind::Model(Box::new(model.clone()), space))
    }

    /// Opens what the setting `backbone` takes: a name, a folder of weights or an ONNX file.
    ///
    /// `images` decide the range of values and whether to pad, as training images do.
    pub fn from_backbone(
        backbone: impl AsRef<Path>,
        img_size: Option<ImageSize>,
        images: &Dataset,
        runtime: &Runtime,
    ) -> Result<Self> {
        let path = backbone.as_ref();
        let spec = path.to_str();
        let spec = spec.ok_or_else(|| Error::file(path, "is not a UTF-8 name; rename it"))?;
        ensure!(
            !images.is_vectors(),
            "a backbone reads images, and these are feature vectors"
        );
        ensure!(!images.is_empty(), "there are no images");
        // Without labels to weigh them, the earlier depths make clusters worse.
        let open = || Frozen::open(spec, img_size, images, Depths::Last, runtime);
        Ok(Self(Kind::Backbone(Box::new(runtime.install(open)?))))
    }

    /// Whether `path` is for [`Embedder::from_backbone`], and not for [`Model::load`]. A run folder
    /// that is called after a backbone is a model.
    pub fn is_backbone(path: impl AsRef<Path>) -> bool {
        backbone::is_backbone(path.as_ref())
    }

    /// The trained model, if there is one.
    pub fn model(&self) -> Option<&Model> {
        match &self.0 {
            Kind::Model(model, _) => Some(model),
            Kind::Backbone(_) => None,
        }
    }

    /// The space of the descriptors. A backbone has only features.
    pub fn space(&self) -> Space {
        match &self.0 {
            Kind::Model(_, space) => *space,
            Kind::Backbone(_) => Space::Features,
        }
    }

    /// The numbers in a descriptor.
    pub fn dim(&self) -> usize {
        match &self.0 {
            Kind::Model(model, space) => model.dim(*space),
            Kind::Backbone(frozen) => frozen.backbone.info().dim,
        }
    }

    /// What is done to the user's images.
    pub(crate) fn image_preprocess(&self) -> &Preprocess {
        match &self.0 {
            Kind::Model(model, _) => model.image_preprocess(),
            Kind::Backbone(frozen) => &frozen.preprocess,
        }
    }

    /// The descriptor of each image.
    pub fn embed(&self, data: &Dataset, runtime: &Runtime) -> Result<Descriptors> {
        let frozen = match &self.0 {
            Kind::Model(model, space) => return model.embed(data, *space, runtime),
            Kind::Backbone(frozen) => frozen,
        };
        let dim = self.dim();
        let mut values = runtime.install(|| frozen.feature_rows(data, runtime))?;
        values.chunks_mut(dim).for_each(scale_to_unit_length);
        Ok(Descriptors::new(dim, values))
    }

    /// Whether both have the same model, or the same backbone at the same image size.
    pub fn has_network_of(&self, other: &Self) -> Result<bool> {
        Ok(match (&self.0, &other.0) {
            (Kind::Model(ours, _), Kind::Model(theirs, _)) => {
                ours.with_label_type(None).to_bytes()? == theirs.with_label_type(None).to_bytes()?
            }
            (Kind::Backbone(ours), Kind::Backbone(theirs)) => {
                ours.backbone.identity()? == theirs.backbone.identity()?
            }
            _ => false,
        })
    }

    /// Adds a backbone's tensors to a file, and returns its part of the header. `None` for a model.
    pub(crate) fn write_backbone<'a>(&'a self, file: &mut Writer<'a>) -> Option<StoredBackbone> {
        match &self.0 {
            Kind::Model(..) => None,
            Kind::Backbone(frozen) => Some(frozen.write(file, "")),
        }
    }

    pub(crate) fn read_backbone(stored: StoredBackbone, file: &Reader<'_>) -> Result<Self> {
        Ok(Self(Kind::Backbone(Frozen::read(stored, file, "")?.into())))
    }
}

impl fmt::Debug for Embedder {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = match &self.0 {
            Kind::Model(..) => "a model",
            Kind::Backbone(frozen) => &frozen.backbone.info().name,
        };
        write!(formatter, "Embedder({name}, {} numbers)", self.dim())
    }
}
