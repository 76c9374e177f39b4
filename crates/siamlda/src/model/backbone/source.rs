//! Where a backbone's weights come from, and what is known of them there.

use std::env;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::info::{IMAGENET_MEAN, IMAGENET_STD};
use super::weights::Weights;
use super::{convolutional, transformer};
use crate::base::files;
use crate::data::hub;
use crate::{Error, ErrorKind, Monitor, Result, onnx};

const NAMED: [(&str, hub::Pretrained); 4] = [
    ("mobilenetv4-small", hub::MOBILENETV4_SMALL),
    ("resnet18", hub::RESNET18),
    ("dinov2-small", hub::DINOV2_SMALL),
    ("dinov2-base", hub::DINOV2_BASE),
];
/// Names a folder with the user's own `NAME/model.safetensors`, in place of every download.
const FOLDER_VARIABLE: &str = "SIAMLDA_BACKBONES";
/// Where timm and transformers keep a network's normalisation: the file, and the places in it.
const NORMALISATIONS: [(&str, [&str; 2]); 3] = [
    (
        "config.json",
        ["/pretrained_cfg/mean", "/pretrained_cfg/std"],
    ),
    ("config.json", ["/mean", "/std"]),
    ("preprocessor_config.json", ["/image_mean", "/image_std"]),
];

pub(super) fn named(name: &str) -> Option<hub::Pretrained<'static>> {
    let found = NAMED.into_iter().find(|(known, _)| *known == name);
    found.map(|(_, weights)| weights)
}

/// That of the published weights of the network with this name, with the terms of their data.
pub(crate) fn licence(name: &str) -> Option<&'static str> {
    named(name).map(|weights| weights.licence)
}

pub(super) fn is_safetensors(path: &Path) -> bool {
    path.extension() == Some("safetensors".as_ref())
}

/// Whether `path` is an ONNX file, holds a known network's weights, or else is a backbone's name.
pub(crate) fn is_backbone(path: &Path) -> bool {
    let file = if path.is_dir() {
        path.join(hub::WEIGHTS_FILE)
    } else {
        path.into()
    };
    if !file.is_file() {
        return path.to_str().and_then(named).is_some();
    }
    if file.extension() == Some("onnx".as_ref()) {
        // A damaged file counts, so that it is refused as ONNX.
        return !onnx::Model::read(&file).is_ok_and(|model| model.is_our_export());
    }
    let is_known =
        |weights: Weights| convolutional::recognises(&weights) || transformer::recognises(&weights);
    files::read(&file).is_ok_and(|bytes| Weights::new(&bytes).is_ok_and(is_known))
}

/// The file that `spec` stands for, which is downloaded if need be.
pub(super) fn locate(spec: &str, monitor: &dyn Monitor) -> Result<PathBuf> {
    // A name wins over a path, because a run folder may well be called after its backbone.
    if let Some(weights) = named(spec) {
        return match env::var_os(FOLDER_VARIABLE).filter(|folder| !folder.is_empty()) {
            Some(folder) => Ok(Path::new(&folder).join(spec).join(hub::WEIGHTS_FILE)),
            None => hub::weights(&weights, monitor),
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

/// The mean and deviation of each colour that a file beside `weights` gives, or else ImageNet's.
pub(super) fn normalisation(weights: &Path) -> Result<[Vec<f32>; 2]> {
    for (name, places) in NORMALISATIONS {
        let path = weights.with_file_name(name);
        if !path.is_file() {
            continue;
        }
        let bytes = files::read(&path)?;
        // Some editors start a file with a byte order mark, which JSON does not allow.
        let (text, _, _) = encoding_rs::UTF_8.decode(&bytes);
        let config: Value = serde_json::from_str(&text)
            .map_err(|cause| Error::file(&path, format_args!("is not JSON ({cause})")))?;
        if config["do_normalize"] == false {
            return Ok([vec![0.0; 3], vec![1.0; 3]]);
        }
        let given = places.map(|place| config.pointer(place));
        if given == [None, None] {
            continue;
        }
        return match given.map(|value| colours(value?)) {
            [Some(mean), Some(std)] if std.iter().all(|std| std.is_normal()) => Ok([mean, std]),
            _ => Err(Error::file(
                &path,
                "needs a mean and a deviation for each of red, green and blue",
            )),
        };
    }
    Ok([IMAGENET_MEAN.into(), IMAGENET_STD.into()])
}

/// Three numbers, or one for all three.
fn colours(value: &Value) -> Option<Vec<f32>> {
    let colours = match value.as_f64() {
        Some(all) => [all as f32; 3],
        None => serde_json::from_value(value.clone()).ok()?,
    };
    colours
        .iter()
        .all(|colour| colour.is_finite())
        .then(|| colours.into())
}
