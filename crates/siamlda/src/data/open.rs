//! From what the user typed to a data set: a path of any known format, or a name.

use std::path::{Path, PathBuf};

use super::formats::{self, idx};
use super::limits::check_count;
use super::names::{counted, examples};
use super::opener::{Labelling, Opener};
use super::problems::names_of;
use super::remarks::Kind;
use super::{DataOptions, Dataset, Survey};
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
        Self::open_with(spec, &DataOptions::default(), monitor)
    }

    /// As [`Self::open`], with options. The monitor hears what was guessed, and what was passed
    /// over.
    pub fn open_with(
        spec: impl AsRef<Path>,
        options: &DataOptions,
        monitor: &dyn Monitor,
    ) -> Result<Self> {
        let data = open_labelled(spec.as_ref(), options, monitor)?;
        data.remarks().announce(monitor);
        Ok(data)
    }

    /// As [`Self::open_with`], but images without a label stay, and none need have one.
    pub fn open_partly_labelled(
        spec: impl AsRef<Path>,
        options: &DataOptions,
        monitor: &dyn Monitor,
    ) -> Result<Self> {
        let mut opener = Opener::new(options, Labelling::Optional, monitor)?;
        let data = open_any(spec.as_ref(), &mut opener)?;
        let data = opener.finish(data);
        data.remarks().announce(monitor);
        Ok(data)
    }

    /// [`Self::open_with`] and then [`Self::survey`], except that guesses and warnings are in the
    /// survey only.
    pub fn check(
        spec: impl AsRef<Path>,
        options: &DataOptions,
        monitor: &dyn Monitor,
    ) -> Result<(Self, Survey)> {
        let data = open_labelled(spec.as_ref(), options, monitor)?;
        let survey = data.survey(monitor)?;
        Ok((data, survey))
    }

    /// Opens image files, folders, and anything that [`Self::open`] takes, in the order given.
    /// Labels are optional.
    pub fn open_inputs(
        inputs: &[PathBuf],
        options: &DataOptions,
        monitor: &dyn Monitor,
    ) -> Result<Self> {
        ensure!(
            !inputs.is_empty(),
            "no input was given; name image files, a folder or a data set"
        );
        let mut opener = Opener::new(options, Labelling::Unsought, monitor)?;
        let is_image = |path: &PathBuf| formats::is_single_image(path);
        let mut parts = Vec::new();
        for run in inputs.chunk_by(|left, right| is_image(left) && is_image(right)) {
            if is_image(&run[0]) {
                let mut paths = run.to_vec();
                paths.retain(|path| !opener.exclusions.leave_out(Path::new(""), path));
                parts.push(Self::from_paths(paths));
            } else {
                parts.push(open_any(&run[0], &mut opener)?);
            }
        }
        let data = opener.finish(Self::concat(&parts).without_empty_classes());
        ensure!(!data.is_empty(), "`exclude=` leaves no image");
        data.remarks().announce(monitor);
        Ok(data)
    }
}

fn open_labelled(spec: &Path, options: &DataOptions, monitor: &dyn Monitor) -> Result<Dataset> {
    let mut opener = Opener::new(options, Labelling::Required, monitor)?;
    let data = open_any(spec, &mut opener)?;
    let (labelled, unlabelled): (Vec<usize>, Vec<usize>) =
        (0..data.len()).partition(|&index| data.label(index).is_some());
    if labelled.is_empty() {
        // They may well explain it.
        opener.remarks.announce(monitor);
        let cure = formats::how_to_label(spec);
        return Err(Error::file(spec, format_args!("has no labels; {cure}")));
    }
    if !unlabelled.is_empty() {
        let names = names_of(&data, &unlabelled);
        let count = counted(names.len(), "image");
        let message = format!(
            "left out {count}, for want of a label: {}",
            examples(&names)
        );
        opener.remarks.problem(Kind::Unlabelled, message, names);
    }
    Ok(opener.finish(data.subset(&labelled)))
}

fn open_any(spec: &Path, opener: &mut Opener<'_>) -> Result<Dataset> {
    let text = spec.to_string_lossy();
    let data = match (text.strip_prefix(BUILTIN_PREFIX), spec.metadata()) {
        (Some(name), _) => open_named(name, opener)?,
        (None, Ok(_)) => formats::open(spec, opener)?,
        (None, Err(_)) if known_name(&text).is_some() => open_named(&text, opener)?,
        (None, Err(cause))
            if cause.kind() == std::io::ErrorKind::NotFound && is_bare_word(&text) =>
        {
            let message = format!(
                "{text}: no such file or folder, and not one of the names {}",
                NAMES.join(", ")
            );
            return Err(Error::new(ErrorKind::NotFound, message).caused_by(cause));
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

fn open_named(name: &str, opener: &mut Opener<'_>) -> Result<Dataset> {
    match known_name(name) {
        Some("demo") => formats::group_rows(idx::demo()?, opener),
        Some(name) => {
            let folder = hub::dataset(name, opener.monitor)?;
            Ok(formats::open(&folder, opener)?.with_benchmark(Some(name)))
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
