//! Opening a data set from a path in any known format, or from the name of a benchmark.

use std::path::{Path, PathBuf};

use super::csv_file::plain;
use super::formats::{self, idx};
use super::limits::check_count;
use super::names::{counted, examples};
use super::opener::{Labelling, Opener};
use super::problems::names_of;
use super::remarks::ProblemKind;
use super::{DataOptions, Dataset, Survey};
use crate::base::error::ensure;
use crate::data::hub::{self, BENCHMARKS};
use crate::{Error, ErrorKind, Monitor, Result};

const BUILTIN_PREFIX: &str = "builtin:";
const DEMO: &str = "demo";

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

    /// As [`Self::open`], with options. Guesses about the layout go to the monitor as notes, and
    /// files that were not read as warnings.
    pub fn open_with(
        spec: impl AsRef<Path>,
        options: &DataOptions,
        monitor: &dyn Monitor,
    ) -> Result<Self> {
        let data = open_labelled(spec.as_ref(), options, monitor)?;
        data.remarks().announce(monitor);
        Ok(data)
    }

    /// As [`Self::open_with`], but keeps the images that have no label, even if that is all.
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

    /// Opens labelled data and makes its [`Survey`], as `siamlda check` does. Guesses and problems
    /// go into the survey, and not to the monitor.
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
        // Image files that follow one another become one part.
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
        ensure!(!data.is_empty(), Data: "`exclude=` leaves no image");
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
        // A remark, such as one about a table that cannot be read, may give the reason.
        opener.remarks.announce(monitor);
        let cure = formats::how_to_label(spec);
        let error = Error::file(spec, format_args!("has no labels; {cure}"));
        return Err(error.or_kind(ErrorKind::Data));
    }
    if !unlabelled.is_empty() {
        let names = names_of(&data, &unlabelled);
        let count = counted(names.len(), "image");
        let message = format!("left out {count} without a label: {}", examples(&names));
        opener
            .remarks
            .problem(ProblemKind::Unlabelled, message, names);
    }
    Ok(opener.finish(data.subset(&labelled)))
}

/// An existing path wins over a name, unless the name has the prefix.
fn open_any(spec: &Path, opener: &mut Opener<'_>) -> Result<Dataset> {
    let text = spec.to_string_lossy();
    let may_be_a_name = !text.contains(['/', '\\', '.']);
    let data = match (text.strip_prefix(BUILTIN_PREFIX), spec.metadata()) {
        (Some(name), _) => open_named(name, opener),
        (None, Ok(_)) => formats::open(spec, opener),
        (None, Err(_)) if may_be_a_name => open_named(&text, opener),
        (None, Err(cause)) => Err(Error::io(spec, cause)),
    };
    let data = data.map_err(|error| error.or_kind(ErrorKind::Data))?;
    check_count(data.len() as u64).map_err(|error| error.about(&text))?;
    ensure!(!data.is_empty(), Data: "{text}: holds no images");
    Ok(data)
}

/// Also takes the publishers' spellings, such as `CIFAR-10`.
fn open_named(name: &str, opener: &mut Opener<'_>) -> Result<Dataset> {
    if plain(name) == DEMO {
        return formats::group_rows(idx::demo()?, opener);
    }
    let Some(benchmark) = BENCHMARKS.iter().find(|it| plain(it.name) == plain(name)) else {
        let names = BENCHMARKS.map(|benchmark| benchmark.name).join(", ");
        let message =
            format!("{name}: no such file or folder, and not one of the names {DEMO}, {names}");
        return Err(Error::new(ErrorKind::NotFound, message));
    };
    let folder = hub::dataset(benchmark, opener.monitor)?;
    Ok(formats::open(&folder, opener)?.with_benchmark(Some(benchmark.name)))
}
