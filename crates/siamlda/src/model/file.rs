//! The model file. `docs/formats.md` describes it.

use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Both, Calibration, Descriptors, Encoder, Frozen, Model, Whitening};
use crate::Result;
use crate::base::error::ensure;
use crate::base::files;
use crate::base::tensor_file::{self, Format, Reader, Writer};
use crate::data::image::Preprocess;
use crate::model::backbone::{Backbone, BackboneInfo};
use crate::net::{Architecture, Network};

/// The model's name in a run folder.
pub(crate) const MODEL_FILE: &str = "model.safetensors";
pub(super) const FORMAT: Format = Format {
    kind: "model",
    version: 1,
};

#[derive(Serialize, Deserialize)]
struct Header {
    backbone: Option<BackboneHeader>,
    preprocess: Preprocess,
    network: Architecture,
    mirror_view: bool,
    dim: Both<usize>,
    classes: Vec<String>,
    counts: Vec<usize>,
    lda_eigenvalues: Vec<f64>,
    calibration: Calibration,
}

#[derive(Serialize, Deserialize)]
struct BackboneHeader {
    info: BackboneInfo,
    preprocess: Preprocess,
}

impl Model {
    /// Reads a model file, or the one in a run folder.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let mut path = path.as_ref().to_owned();
        if path.is_dir() {
            path.push(MODEL_FILE);
        }
        tensor_file::load(&path, Self::from_bytes)
    }

    /// Writes the model file. An old file at `path` stays whole until the new one is complete.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        files::write(path.as_ref(), self.to_bytes()?)
    }

    /// The content of the model file.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        let Encoder {
            network,
            mirror_view,
            whitening,
            ..
        } = &*self.encoder;
        let dim = Both::from_fn(|space| self.dim(space));
        let classes = self.classes.len();
        let width = network.features();
        let mut file = Writer::default();
        for slot in network.slots() {
            file.add(&slot.name, &slot.shape, slot.of(&network.weights));
        }
        file.add("features.centre", &[width], &whitening.centre);
        file.add("features.axes", &[dim.features, width], &whitening.axes);
        file.add(
            "features.means",
            &[classes, dim.features],
            self.means.features.values(),
        );
        file.add(
            "discriminant.means",
            &[classes, dim.discriminant],
            self.means.discriminant.values(),
        );
        file.add(
            "discriminant.scatter",
            &[dim.discriminant; 2],
            &self.scatter,
        );
        let scores = &self.calibration.unknown_scores;
        let images = self.calibration.images;
        file.add(
            "discriminant.unknown_scores",
            &[images],
            &scores.discriminant,
        );
        file.add("features.unknown_scores", &[images], &scores.features);
        file.add(
            "training_images",
            &[self.training_images.len()],
            &self.training_images,
        );
        if let Some(frozen) = &self.frozen {
            let onnx = frozen.backbone.onnx();
            file.add("backbone.onnx", &[onnx.len()], onnx);
        }
        let header = Header {
            backbone: self.frozen.as_ref().map(|frozen| BackboneHeader {
                info: frozen.backbone.info().clone(),
                preprocess: frozen.preprocess.clone(),
            }),
            preprocess: self.preprocess.clone(),
            network: network.architecture.clone(),
            mirror_view: *mirror_view,
            dim,
            classes: self.classes.clone(),
            counts: self.counts.clone(),
            lda_eigenvalues: self.eigenvalues.clone(),
            calibration: self.calibration.clone(),
        };
        file.finish(FORMAT, &header)
    }

    /// Reads the content of a model file.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let (file, header): (_, Header) = Reader::open(bytes, FORMAT)?;
        let Header {
            preprocess,
            dim,
            classes,
            counts,
            mut calibration,
            ..
        } = header;
        preprocess.validate()?;
        calibration.validate(&classes)?;
        calibration.unknown_scores = Both {
            discriminant: file.finite("discriminant.unknown_scores", &[calibration.images])?,
            features: file.finite("features.unknown_scores", &[calibration.images])?,
        };
        ensure!(
            !classes.is_empty()
                && counts.len() == classes.len()
                && !counts.contains(&0)
                && dim.features > 0,
            "has a damaged list of classes"
        );
        let input = [preprocess.height, preprocess.width, preprocess.channels];
        let mut network = Network::plan(header.network, input, dim.discriminant)?;
        // A damaged header must not reserve more than the file can fill.
        let mut weights = Vec::with_capacity(network.weight_count().min(bytes.len() / 4));
        for slot in network.slots() {
            file.append_finite(&slot.name, &slot.shape, &mut weights)?;
        }
        network.weights = weights;
        let whitening = Whitening {
            centre: file.finite("features.centre", &[network.features()])?,
            axes: file.finite("features.axes", &[dim.features, network.features()])?,
        };
        let means = |name, dim| {
            Ok(Descriptors::new(
                dim,
                file.finite(name, &[classes.len(), dim])?,
            ))
        };
        Ok(Self {
            frozen: header
                .backbone
                .map(|backbone| read_backbone(&file, backbone, input))
                .transpose()?,
            preprocess,
            encoder: Arc::new(Encoder::new(network, header.mirror_view, whitening)),
            means: Both {
                discriminant: means("discriminant.means", dim.discriminant)?,
                features: means("features.means", dim.features)?,
            },
            classes,
            counts,
            scatter: file.finite("discriminant.scatter", &[dim.discriminant; 2])?,
            eigenvalues: header.lda_eigenvalues,
            calibration,
            training_images: file.values("training_images", None)?,
        })
    }
}

fn read_backbone(
    file: &Reader<'_>,
    header: BackboneHeader,
    head_input: [usize; 3],
) -> Result<Frozen> {
    let BackboneHeader { info, preprocess } = header;
    preprocess.validate()?;
    ensure!(
        [preprocess.height, preprocess.width, preprocess.channels]
            == [info.height, info.width, info.channels]
            && head_input == [1, 1, info.dim],
        "has a backbone that does not fit its preprocessing or its head"
    );
    let onnx = file.bytes::<u8>("backbone.onnx", None)?.to_vec();
    Ok(Frozen {
        backbone: Backbone::from_parts(info, onnx)?,
        preprocess,
    })
}
