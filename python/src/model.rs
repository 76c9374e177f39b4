//! A trained model. Whatever would change it returns a new one.

use std::path::PathBuf;

use pyo3::prelude::*;
use pyo3::types::PyBytes;
use siamlda::{Enrollment, Output, Pairs, Rates, Silent, external};

use crate::compute::{Compute, exception, json, quickly};
use crate::data::{Array, Dataset, array, values};

/// What a model decides of each image. A flag is `None` if the model lacks its threshold.
#[derive(Default)]
#[pyclass(frozen, get_all, module = "siamlda._native")]
pub struct Decisions {
    classes: Vec<usize>,
    unknown_scores: Vec<f32>,
    is_unknown: Vec<Option<bool>>,
    passed: Vec<Option<bool>>,
}

/// The distance, and the probability and verdict if the model is calibrated for them.
type Verifications = (Vec<f32>, Option<Vec<f32>>, Option<Vec<bool>>);

#[pyclass(frozen, module = "siamlda._native")]
pub struct Model(pub siamlda::Model);

#[pymethods]
impl Model {
    #[new]
    fn new(py: Python<'_>, content: &[u8]) -> PyResult<Self> {
        quickly(py, || siamlda::Model::from_bytes(content)).map(Self)
    }

    /// A pickle holds the model file.
    fn __getnewargs__<'py>(&self, py: Python<'py>) -> PyResult<(Bound<'py, PyBytes>,)> {
        Ok((self.to_bytes(py)?,))
    }

    #[staticmethod]
    fn load(py: Python<'_>, path: PathBuf) -> PyResult<Self> {
        quickly(py, || siamlda::Model::load(path)).map(Self)
    }

    fn to_bytes<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyBytes>> {
        Ok(PyBytes::new(py, &quickly(py, || self.0.to_bytes())?))
    }

    fn save_onnx(
        &self,
        py: Python<'_>,
        path: PathBuf,
        img_size: Option<&str>,
        force: bool,
    ) -> PyResult<()> {
        quickly(py, || {
            let size = img_size.map(str::parse).transpose()?;
            let claim = Output::new(path).force(force).claim(&Silent)?;
            self.0.save_onnx(claim.path(), size)
        })
    }

    fn info(&self) -> PyResult<String> {
        json(&self.0.info())
    }

    fn takes_vectors(&self) -> bool {
        external::takes_vectors(&self.0)
    }

    /// It holds no table of images × classes.
    fn decide(&self, py: Python<'_>, data: &Dataset, compute: Compute) -> PyResult<Decisions> {
        compute.run(py, |runtime| {
            let mut all = Decisions::default();
            for prediction in self.0.predictions(&data.0, runtime) {
                let prediction = prediction?;
                all.classes.push(prediction.class);
                all.unknown_scores.push(prediction.unknown_score);
                all.is_unknown.push(prediction.is_unknown);
                all.passed.push(prediction.passed);
            }
            Ok(all)
        })
    }

    fn probabilities<'py>(
        &self,
        py: Python<'py>,
        data: &Dataset,
        compute: Compute,
    ) -> PyResult<Array<'py, f32>> {
        let probabilities = compute.run(py, |runtime| {
            let mut all = Vec::new();
            for prediction in self.0.predictions(&data.0, runtime) {
                all.extend(prediction?.probabilities);
            }
            Ok(all)
        })?;
        array(py, probabilities, &[data.0.len(), self.0.classes().len()])
    }

    fn with_label_type(&self, label_type: Option<&str>) -> Self {
        Self(self.0.with_label_type(label_type))
    }

    fn with_good_class(&self, name: &str) -> PyResult<Self> {
        self.0.with_good_class(name).map(Self).map_err(exception)
    }

    fn with_false_reject_rate(&self, rate: f64) -> PyResult<Self> {
        let model = self.0.with_false_reject_rate(rate);
        model.map(Self).map_err(exception)
    }

    fn verify(
        &self,
        py: Python<'_>,
        a: &Dataset,
        b: &Dataset,
        by_name: bool,
        compute: Compute,
    ) -> PyResult<Verifications> {
        let pair = if by_name { Pairs::by_name } else { Pairs::new };
        let all = compute.run(py, |runtime| pair(&a.0, &b.0)?.verify(&self.0, runtime))?;
        Ok((
            all.iter().map(|one| one.distance).collect(),
            all.iter().map(|one| one.probability).collect(),
            all.iter().map(|one| one.same).collect(),
        ))
    }

    fn calibrate(
        &self,
        py: Python<'_>,
        data: &Dataset,
        false_reject_rate: Option<f64>,
        false_accept_rate: Option<f64>,
        escape_rate: Option<f64>,
        compute: Compute,
    ) -> PyResult<Self> {
        let mut rates = Rates::default();
        rates.false_reject_rate = false_reject_rate;
        rates.false_accept_rate = false_accept_rate;
        rates.escape_rate = escape_rate;
        compute
            .run(py, |runtime| {
                self.0.calibrate(&data.grouped(runtime)?, rates, runtime)
            })
            .map(Self)
    }

    fn enroll(
        &self,
        py: Python<'_>,
        data: &Dataset,
        replace: bool,
        add: bool,
        compute: Compute,
    ) -> PyResult<Self> {
        let mode = match (add, replace) {
            (true, _) => Enrollment::Add,
            (_, true) => Enrollment::Replace,
            _ => Enrollment::New,
        };
        compute.run(py, |runtime| {
            self.0.enroll(&data.0, mode, runtime).map(Self)
        })
    }

    fn remove_classes(&self, names: Vec<String>) -> PyResult<Self> {
        self.0.remove_classes(&names).map(Self).map_err(exception)
    }

    fn save_report(
        &self,
        py: Python<'_>,
        path: PathBuf,
        data: &Dataset,
        training: Option<&Dataset>,
        force: bool,
        compute: Compute,
    ) -> PyResult<()> {
        let training = training.map(|data| &data.0);
        compute.run(py, |runtime| {
            let claim = Output::new(path).force(force).claim(runtime.monitor())?;
            for images in training.into_iter().chain([&data.0]) {
                claim.ensure_distinct_from(images)?;
            }
            self.0.save_report(
                claim.path(),
                &data.grouped(runtime)?,
                training,
                None,
                runtime,
            )
        })
    }

    fn network<'py>(&self, py: Python<'py>) -> PyResult<(String, Array<'py, f32>)> {
        let (description, weights) = external::network(&self.0);
        Ok((
            json(&description)?,
            array(py, weights.to_vec(), &[weights.len()])?,
        ))
    }

    fn inputs<'py>(
        &self,
        py: Python<'py>,
        data: &Dataset,
        compute: Compute,
    ) -> PyResult<Array<'py, f32>> {
        let (inputs, [height, width, channels]) =
            compute.run(py, |runtime| external::inputs(&self.0, &data.0, runtime))?;
        array(py, inputs, &[data.0.len(), height, width, channels])
    }

    fn refit(
        &self,
        py: Python<'_>,
        weights: numpy::PyReadonlyArray1<'_, f32>,
        data: &Dataset,
        validation: Option<&Dataset>,
        compute: Compute,
    ) -> PyResult<Self> {
        let weights = values(&weights);
        let validation = validation.map(|data| &data.0);
        compute
            .run(py, |runtime| {
                external::refit(&self.0, weights, &data.0, validation, runtime)
            })
            .map(Self)
    }
}

#[pyfunction]
#[pyo3(signature = (path, content, force = true))]
pub fn write_file(py: Python<'_>, path: PathBuf, content: &[u8], force: bool) -> PyResult<()> {
    quickly(py, || {
        let claim = Output::new(path).force(force).claim(&Silent)?;
        external::write_file(claim.path(), content)
    })
}
