//! Images and data sets, from paths and arrays.

use std::collections::HashMap;
use std::path::PathBuf;

use numpy::{
    Element, PyArray1, PyArrayDyn, PyArrayMethods, PyReadonlyArray, PyReadonlyArray2,
    PyReadonlyArray3,
};
use numpy::{PyUntypedArrayMethods, ndarray::Dimension};
use pyo3::prelude::*;
use siamlda::{Audit, CrossValidation, DataOptions, Runtime, Settings, Split};

use crate::compute::{Compute, exception, json, quickly};

/// A copy in row-major order, whatever the array's strides.
pub fn values<T: Element + Copy, D: Dimension>(array: &PyReadonlyArray<'_, T, D>) -> Vec<T> {
    let view = array.as_array();
    view.as_slice()
        .map_or_else(|| view.iter().copied().collect(), <[T]>::to_vec)
}

/// Hands row-major `values` to NumPy without a copy.
pub fn array<'py, T: Element>(
    py: Python<'py>,
    values: Vec<T>,
    shape: &[usize],
) -> PyResult<Array<'py, T>> {
    PyArray1::from_vec(py, values).reshape(shape)
}

pub type Array<'py, T> = Bound<'py, PyArrayDyn<T>>;

#[derive(FromPyObject)]
enum Pixels<'py> {
    U8(PyReadonlyArray3<'py, u8>),
    U16(PyReadonlyArray3<'py, u16>),
    F32(PyReadonlyArray3<'py, f32>),
}

#[pyclass(frozen, module = "siamlda._native")]
pub struct Image(siamlda::Image);

#[pymethods]
impl Image {
    /// From an array of height × width × channels.
    #[new]
    fn new(pixels: Pixels<'_>) -> PyResult<Self> {
        fn convert<T: Element + Copy>(
            pixels: &PyReadonlyArray3<'_, T>,
            make: fn(usize, usize, usize, Vec<T>) -> siamlda::Result<siamlda::Image>,
        ) -> PyResult<Image> {
            let (height, width, channels) = pixels.as_array().dim();
            make(height, width, channels, values(pixels))
                .map(Image)
                .map_err(exception)
        }
        match &pixels {
            Pixels::U8(pixels) => convert(pixels, siamlda::Image::from_u8),
            Pixels::U16(pixels) => convert(pixels, siamlda::Image::from_u16),
            Pixels::F32(pixels) => convert(pixels, siamlda::Image::from_f32),
        }
    }

    #[staticmethod]
    fn open(py: Python<'_>, path: PathBuf) -> PyResult<Self> {
        quickly(py, || siamlda::Image::open(path)).map(Self)
    }
}

#[pyclass(frozen, module = "siamlda._native")]
pub struct Dataset(pub siamlda::Dataset);

/// The attributes of `siamlda.Source`.
#[derive(FromPyObject)]
struct Source {
    path: PathBuf,
    group: String,
    exclude: Vec<String>,
    path_column: Option<String>,
    label_column: Option<String>,
    path_pattern: Option<String>,
    no_guess: bool,
}

impl Source {
    fn options(&self) -> DataOptions {
        let mut options = DataOptions::default();
        let Ok(group) = self.group.parse();
        options.group = group;
        options.exclude = self.exclude.clone();
        options.path_column = self.path_column.clone();
        options.label_column = self.label_column.clone();
        options.path_pattern = self.path_pattern.clone();
        options.no_guess = self.no_guess;
        options
    }
}

/// A sample's name, its predicted label, the probability of that, and its fold.
type FoldRow = (String, String, f64, usize);
/// A sample's place in the data, the suggested label, and the chance that its own is wrong.
type SuspectRow = (usize, String, f64);

impl Dataset {
    fn validation(
        &self,
        pairs: &[(String, String)],
        folds: usize,
        out: Option<PathBuf>,
        force: bool,
        skip_bad: bool,
    ) -> PyResult<CrossValidation> {
        let mut settings = Settings::default();
        for (key, value) in pairs {
            settings.set(key, value).map_err(exception)?;
        }
        let job = CrossValidation::new(&self.0)
            .folds(folds)
            .settings(settings)
            .force(force)
            .skip_bad(skip_bad);
        Ok(match out {
            Some(folder) => job.folder(folder),
            None => job,
        })
    }

    /// Finds each suspect by its name and label, since one file may be listed twice.
    fn suspect_rows(&self, suspects: Vec<siamlda::Suspect>) -> Vec<SuspectRow> {
        let mut places: HashMap<(String, String), Vec<usize>> = HashMap::new();
        for index in 0..self.0.len() {
            let label = self.0.class_name(index).unwrap_or_default().to_owned();
            let key = (self.0.name(index), label);
            places.entry(key).or_default().push(index);
        }
        let row = |suspect: siamlda::Suspect| {
            let place = places.get_mut(&(suspect.name, suspect.label))?.pop()?;
            Some((place, suspect.suggested, suspect.score))
        };
        suspects.into_iter().filter_map(row).collect()
    }

    /// With repeated shots as groups, as the command line has them for scores and thresholds.
    pub fn grouped(&self, runtime: &Runtime) -> siamlda::Result<siamlda::Dataset> {
        let (data, survey) = self.0.screened(false, runtime.monitor())?;
        data.grouped_by_near_duplicates(&survey, runtime.monitor())
    }
}

#[pymethods]
impl Dataset {
    #[staticmethod]
    fn open(py: Python<'_>, source: Source, compute: Compute) -> PyResult<Self> {
        compute.run(py, |runtime| {
            siamlda::Dataset::open_with(&source.path, &source.options(), runtime.monitor())
                .map(Self)
        })
    }

    #[staticmethod]
    fn open_partly_labelled(py: Python<'_>, source: Source, compute: Compute) -> PyResult<Self> {
        let options = source.options();
        compute.run(py, |runtime| {
            siamlda::Dataset::open_partly_labelled(&source.path, &options, runtime.monitor())
                .map(Self)
        })
    }

    #[staticmethod]
    fn open_input(py: Python<'_>, source: Source, compute: Compute) -> PyResult<Self> {
        let options = source.options();
        compute.run(py, |runtime| {
            siamlda::Dataset::open_inputs(&[source.path], &options, runtime.monitor()).map(Self)
        })
    }

    #[staticmethod]
    fn from_paths(paths: Vec<PathBuf>) -> Self {
        Self(siamlda::Dataset::from_paths(paths))
    }

    #[staticmethod]
    fn from_images(images: Vec<PyRef<'_, Image>>) -> Self {
        Self(siamlda::Dataset::from_images(
            images.iter().map(|image| image.0.clone()).collect(),
        ))
    }

    #[staticmethod]
    fn from_vectors(vectors: PyReadonlyArray2<'_, f32>) -> PyResult<Self> {
        siamlda::Dataset::from_vectors(vectors.shape()[1], values(&vectors))
            .map(Self)
            .map_err(exception)
    }

    fn with_labels(&self, labels: Vec<String>) -> PyResult<Self> {
        self.0
            .clone()
            .with_labels(&labels)
            .map(Self)
            .map_err(exception)
    }

    fn with_groups(&self, groups: Vec<String>) -> PyResult<Self> {
        self.0
            .clone()
            .with_groups(&groups)
            .map(Self)
            .map_err(exception)
    }

    /// The first of these splits that there is, or else everything.
    fn preferring(&self, splits: Vec<String>) -> PyResult<Self> {
        let splits: Vec<Split> = splits
            .iter()
            .map(|name| name.parse().map_err(exception))
            .collect::<PyResult<_>>()?;
        Ok(Self(
            splits
                .into_iter()
                .find_map(|split| self.0.split(split))
                .unwrap_or_else(|| self.0.clone()),
        ))
    }

    /// The scores as JSON, and each sample's row.
    #[allow(
        clippy::too_many_arguments,
        reason = "they are those of the Python method"
    )]
    fn cross_validate(
        &self,
        py: Python<'_>,
        settings: Vec<(String, String)>,
        folds: usize,
        good: Option<String>,
        out: Option<PathBuf>,
        force: bool,
        skip_bad: bool,
        compute: Compute,
    ) -> PyResult<(String, Vec<FoldRow>)> {
        let mut job = self.validation(&settings, folds, out, force, skip_bad)?;
        if let Some(name) = &good {
            job = job.good_class(name);
        }
        let result = compute.run(py, |runtime| job.run(runtime))?;
        let metrics = json(&result)?;
        let rows = result
            .predictions
            .into_iter()
            .map(|row| (row.name, row.predicted, row.confidence, row.fold));
        Ok((metrics, rows.collect()))
    }

    /// The summary as JSON, and every sample from the most doubtful label on.
    #[allow(
        clippy::too_many_arguments,
        reason = "they are those of the Python method"
    )]
    fn audit(
        &self,
        py: Python<'_>,
        settings: Vec<(String, String)>,
        folds: usize,
        out: Option<PathBuf>,
        force: bool,
        skip_bad: bool,
        compute: Compute,
    ) -> PyResult<(String, Vec<SuspectRow>)> {
        let job = Audit::from(self.validation(&settings, folds, out, force, skip_bad)?);
        let result = compute.run(py, |runtime| job.run(runtime))?;
        Ok((json(&result)?, self.suspect_rows(result.suspects)))
    }

    fn labels(&self) -> Vec<Option<&str>> {
        (0..self.0.len())
            .map(|index| self.0.class_name(index))
            .collect()
    }

    fn names(&self) -> Vec<String> {
        (0..self.0.len()).map(|index| self.0.name(index)).collect()
    }

    fn __len__(&self) -> usize {
        self.0.len()
    }
}
