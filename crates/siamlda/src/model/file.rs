//! The model file. `docs/formats.md` lists what every model has. These parts are optional:
//!
//! - `preprocess.frame` has the `height` and `width` of the one resize, and what all training images
//!   shared: `camera` (their size, or `null`), `has_colour`, `zero_bits` (low bits of 16) and
//!   `profile` (ICC bytes; empty for sRGB). Without it, profiles are ignored.
//! - `network.body` names `resnet18` or `mobilenetv4-small` in place of `conv`. Its tensors have
//!   timm's layer names in place of `conv.I`.
//! - `features.bands`, u64 F × 2, has the start and end of each axis's run of values, where the axes
//!   are mostly zeros. `features.axes` then has only those runs. With `features_length`, the
//!   descriptor is scaled to that length.
//! - `backbone.info.blocks` lists the runs of features, each with its `depth`, `pooling` and `width`.
//!   `info.layers` says how to read the tensors that start with `backbone.`: as a `convolutional`
//!   network with timm's names, as a `transformer`, or if absent as the bytes `onnx`.
//! - With `info.patch_layer`, the features end with a score for each of its `classes`. The tensor
//!   `patch_layer` is classes × the channels of all depths, the shallowest first.
//! - The last branch's `good_patches` has the numbers of `good`, `accepted` and `defects`, and the
//!   `unit` of distance. `patches.centre` and `patches.axes` whiten a token. Each kind has
//!   `patches.KIND.means`, i8, and a factor for each row in `patches.KIND.scales`.
//!
//! `calibration` is [`Calibration`], field by field.

use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::encoder::Bands;
use super::good_patches::{GoodPatches, StoredGoodPatches};
use super::{
    Both, Branch, Calibration, Descriptors, Encoder, Frozen, Model, StoredBackbone, Whitening,
};
use crate::base::error::ensure;
use crate::base::files;
use crate::base::tensor_file::{self, Format, Reader, Writer};
use crate::data::image::Preprocess;
use crate::net::{Architecture, Network};
use crate::{Error, ErrorKind, Result};

/// The model's name in a run folder.
pub(crate) const MODEL_FILE: &str = "model.safetensors";
const FORMAT: Format = Format {
    kind: "model",
    version: 3,
};

#[derive(Serialize, Deserialize)]
struct Header {
    #[serde(flatten)]
    first_branch: BranchHeader,
    /// Over all branches.
    dim: Both<usize>,
    classes: Vec<String>,
    counts: Vec<usize>,
    lda_eigenvalues: Vec<f64>,
    calibration: Calibration,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    more_branches: Vec<FurtherBranch>,
}

#[derive(Serialize, Deserialize)]
struct BranchHeader {
    backbone: Option<StoredBackbone>,
    preprocess: Preprocess,
    network: Architecture,
    mirror_view: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    features_length: Option<f32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    good_patches: Option<StoredGoodPatches>,
}

#[derive(Serialize, Deserialize)]
struct FurtherBranch {
    #[serde(flatten)]
    branch: BranchHeader,
    /// Its part of the features space. The first branch has what the others leave.
    features_dim: usize,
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

    /// What [`Model::save`] writes.
    pub(super) fn format(&self) -> Format {
        FORMAT
    }

    /// The content of the model file.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        let dim = Both::from_fn(|space| self.dim(space));
        let classes = self.classes.len();
        let bands_of = |branch: &Branch| Bands::of(&branch.encoder.whitening);
        let bands: Vec<Option<Bands>> = self.branches.iter().map(bands_of).collect();
        let mut file = Writer::default();
        let first_branch = write_branch(&mut file, &self.branches[0], &bands[0], "");
        let mut more_branches = Vec::new();
        for (index, branch) in self.branches.iter().enumerate().skip(1) {
            more_branches.push(FurtherBranch {
                branch: write_branch(&mut file, branch, &bands[index], &prefix(index)),
                features_dim: branch.encoder.whitening.dim(),
            });
        }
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
        let header = Header {
            first_branch,
            dim,
            classes: self.classes.clone(),
            counts: self.counts.clone(),
            lda_eigenvalues: self.eigenvalues.clone(),
            calibration: self.calibration.clone(),
            more_branches,
        };
        file.finish(FORMAT, &header)
    }

    /// Reads the content of a model file.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let (file, header) = Reader::open(bytes, FORMAT)?;
        Self::read(&file, header).map_err(|error| error.or_kind(ErrorKind::Damaged))
    }

    fn read(file: &Reader<'_>, header: Header) -> Result<Self> {
        let Header {
            dim,
            classes,
            counts,
            mut calibration,
            ..
        } = header;
        let last_branch = header.more_branches.last().map(|more| &more.branch);
        let good_patches = &last_branch.unwrap_or(&header.first_branch).good_patches;
        calibration.validate(&classes, good_patches.is_some())?;
        calibration.label_type = calibration.label_type.or(file.noted_label_type());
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
        let further_dims = header.more_branches.iter().map(|more| more.features_dim);
        let first_dim = Both {
            features: further_dims.fold(dim.features, usize::saturating_sub),
            ..dim
        };
        let mut branches = vec![read_branch(file, header.first_branch, &first_dim, "")?];
        for (index, more) in (1..).zip(header.more_branches) {
            let dim = Both {
                features: more.features_dim,
                ..dim
            };
            branches.push(read_branch(file, more.branch, &dim, &prefix(index))?);
        }
        let means = |name, dim| {
            Ok(Descriptors::new(
                dim,
                file.finite(name, &[classes.len(), dim])?,
            ))
        };
        Ok(Self {
            branches,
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

/// What the names of a further branch's tensors start with.
fn prefix(branch: usize) -> String {
    format!("branch.{branch}.")
}

fn write_branch<'a>(
    file: &mut Writer<'a>,
    branch: &'a Branch,
    bands: &'a Option<Bands>,
    prefix: &str,
) -> BranchHeader {
    let Encoder {
        network, whitening, ..
    } = &*branch.encoder;
    let named = |name: &str| format!("{prefix}{name}");
    network.write(file, prefix);
    let width = network.features();
    file.add(&named("features.centre"), &[width], &whitening.centre);
    let dim = whitening.dim();
    match bands {
        Some(Bands { bounds, values }) => {
            file.add(&named("features.bands"), &[dim, 2], bounds);
            file.add(&named("features.axes"), &[values.len()], values);
        }
        None => file.add(&named("features.axes"), &[dim, width], &whitening.axes),
    }
    BranchHeader {
        backbone: branch
            .frozen
            .as_ref()
            .map(|frozen| frozen.write(file, prefix)),
        preprocess: branch.preprocess.clone(),
        network: network.architecture.clone(),
        mirror_view: branch.encoder.mirror_view,
        features_length: whitening.length,
        good_patches: (branch.good_patches.as_ref()).map(|patches| patches.write(file, prefix)),
    }
}

fn read_branch(
    file: &Reader<'_>,
    header: BranchHeader,
    dim: &Both<usize>,
    prefix: &str,
) -> Result<Branch> {
    let named = |name: &str| format!("{prefix}{name}");
    let preprocess = header.preprocess;
    preprocess.validate()?;
    ensure!(dim.features > 0, "has a branch without features");
    let input = [preprocess.height, preprocess.width, preprocess.channels];
    let mut network = Network::plan(header.network, input, dim.discriminant)?;
    network.read(file, prefix)?;
    let width = network.features();
    let centre = file.finite(&named("features.centre"), &[width])?;
    let axes = match file.values(&named("features.bands"), Some(&[dim.features, 2])) {
        Ok(bounds) => {
            let values = file.values(&named("features.axes"), None)?;
            let axes = Bands { bounds, values }.axes(width);
            axes.ok_or_else(|| Error::invalid("has damaged axes of its features"))?
        }
        Err(_) => file.finite(&named("features.axes"), &[dim.features, width])?,
    };
    let length = header.features_length;
    ensure!(
        length.is_none_or(|it| it.is_normal() && it > 0.0),
        "has a damaged length of its features"
    );
    let whitening = Whitening {
        centre,
        axes,
        length,
    };
    let frozen = header
        .backbone
        .map(|stored| Frozen::read(stored, file, prefix));
    let frozen = frozen.transpose()?;
    let shape = frozen
        .as_ref()
        .and_then(|it| it.backbone.shape_of_last_map());
    let read = |stored| GoodPatches::read(stored, shape, file, prefix).map(Arc::new);
    let good_patches = header.good_patches.map(read).transpose()?;
    let added = good_patches.as_ref().map_or(0, |it| it.width() + 1);
    let fits = |frozen: &Frozen| input == [1, 1, frozen.backbone.info().dim + added];
    ensure!(
        frozen.iter().all(fits),
        "has a backbone that does not fit its head"
    );
    Ok(Branch {
        frozen,
        good_patches,
        preprocess,
        encoder: Arc::new(Encoder::new(network, header.mirror_view, whitening)),
    })
}
