//! From what the user typed to a data set: a path of any known format, or a name.

use std::path::{Path, PathBuf};

use super::Dataset;
use super::formats::{self, idx};
use super::limits::check_count;
use super::problems::examples;
use crate::base::error::ensure;
use crate::data::hub;
use crate::{Error, ErrorKind, Monitor, Result};

const BUILTIN_PREFIX: &str = "builtin:";
const NAMES: [&str; 5] = ["demo", "mnist", "fashion-mnist", "cifar10", "stl10"];

impl Dataset {
    /// Opens labelled data: a folder of class folders, a manifest, NumPy arrays, Parquet, or the
    /// files of MNIST, CIFAR-10 or STL-10.
    ///
    /// If no such path exists, `demo` is the built-in sample, and `mnist`, `fashion-mnist`,
    /// `cifar10` and `stl10` are downloaded once. `builtin:NAME` forces the name. Images without a
    /// label are left out, with a warning.
    pub fn open(spec: impl AsRef<Path>, monitor: &dyn Monitor) -> Result<Self> {
        let spec = spec.as_ref();
        let data = open_any(spec, monitor)?;
        let (labelled, unlabelled): (Vec<usize>, Vec<usize>) =
            (0..data.len()).partition(|&index| data.label(index).is_some());
        if labelled.is_empty() {
            return Err(Error::file(
                spec,
                format_args!("has no labels; {}", formats::how_to_label(spec)),
            ));
        }
        if !unlabelled.is_empty() {
            let names: Vec<String> = unlabelled.iter().map(|&index| data.name(index)).collect();
            monitor.warn(format!(
                "left out, for want of a label: {}",
                examples(&names)
            ));
        }
        Ok(data.subset(&labelled))
    }

    /// Opens image files, folders, and anything that [`Self::open`] takes, in the order given.
    /// Labels are optional.
    pub fn open_inputs(inputs: &[PathBuf], monitor: &dyn Monitor) -> Result<Self> {
        ensure!(
            !inputs.is_empty(),
            "no input was given; name image files, a folder or a data set"
        );
        let is_image = |path: &PathBuf| formats::is_single_image(path);
        let mut parts = Vec::new();
        for run in inputs.chunk_by(|left, right| is_image(left) && is_image(right)) {
            parts.push(if is_image(&run[0]) {
                Self::from_paths(run.to_vec())
            } else {
                open_any(&run[0], monitor)?
            });
        }
        Ok(Self::concat(&parts).without_empty_classes())
    }
}

fn open_any(spec: &Path, monitor: &dyn Monitor) -> Result<Dataset> {
    let text = spec.to_string_lossy();
    let data = match (text.strip_prefix(BUILTIN_PREFIX), spec.metadata()) {
        (Some(name), _) => open_named(name, monitor)?,
        (None, Ok(_)) => formats::open(spec, monitor)?,
        (None, Err(_)) if known_name(&text).is_some() => open_named(&text, monitor)?,
        (None, Err(cause))
            if cause.kind() == std::io::ErrorKind::NotFound && is_bare_word(&text) =>
        {
            let message = format!(
                "{text}: no such file or folder, and not one of the names {}",
                NAMES.join(", ")
            );
            return Err(Error::new(ErrorKind::NotFound, message));
        }
        (None, Err(cause)) => return Err(Error::io(spec, cause)),
    };
    check_count(data.len() as u64).map_err(|error| error.about(&text))?;
    ensure!(!data.is_empty(), "{text}: holds no images");
    Ok(data)
}

fn is_bare_word(text: &str) -> bool {
    !text.contains(['/', '\\', '.'])
}

/// Also takes the publishers' spellings, such as `CIFAR-10`.
fn known_name(text: &str) -> Option<&'static str> {
    let plain = |name: &str| name.replace(['-', '_'], "").to_ascii_lowercase();
    NAMES.into_iter().find(|name| plain(name) == plain(text))
}

fn open_named(name: &str, monitor: &dyn Monitor) -> Result<Dataset> {
    match known_name(name) {
        Some("demo") => idx::demo(),
        Some(name) => {
            Ok(formats::open(&hub::dataset(name, monitor)?, monitor)?.with_benchmark(Some(name)))
        }
        None => {
            let message = format!(
                "there is no data set named '{name}'; the names are {}",
                NAMES.join(", ")
            );
            Err(Error::new(ErrorKind::NotFound, message))
        }
    }
}
