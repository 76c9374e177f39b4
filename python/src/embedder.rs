//! Descriptors and clusters, from one space of a model or from a backbone alone.

use std::path::PathBuf;

use pyo3::prelude::*;
use siamlda::{EvalOptions, Task};

use crate::compute::{Compute, exception, json};
use crate::data::{Array, Dataset, array};
use crate::model::Model;

#[pyclass(frozen, module = "siamlda._native")]
pub struct Embedder(pub siamlda::Embedder);

#[pymethods]
impl Embedder {
    #[staticmethod]
    fn from_model(model: &Model, space: Option<&str>) -> PyResult<Self> {
        let space = space.map(str::parse).transpose().map_err(exception)?;
        let space = space.unwrap_or(model.0.space(Task::Pairs));
        Ok(Self(siamlda::Embedder::from_model(&model.0, space)))
    }

    #[staticmethod]
    fn from_backbone(
        py: Python<'_>,
        backbone: PathBuf,
        img_size: Option<&str>,
        images: &Dataset,
        compute: Compute,
    ) -> PyResult<Self> {
        let img_size = img_size.map(str::parse).transpose().map_err(exception)?;
        compute.run(py, |runtime| {
            siamlda::Embedder::from_backbone(backbone, img_size, &images.0, runtime).map(Self)
        })
    }

    fn embed<'py>(
        &self,
        py: Python<'py>,
        data: &Dataset,
        compute: Compute,
    ) -> PyResult<Array<'py, f32>> {
        let descriptors = compute.run(py, |runtime| self.0.embed(&data.0, runtime))?;
        let shape = [data.0.len(), descriptors.dim()];
        array(py, descriptors.values().to_vec(), &shape)
    }

    fn evaluate(
        &self,
        py: Python<'_>,
        data: &Dataset,
        retrieval: bool,
        compute: Compute,
    ) -> PyResult<String> {
        let mut options = EvalOptions::default();
        if !retrieval {
            options.max_queries = 0;
        }
        json(&compute.run(py, |runtime| {
            self.0.evaluate(&data.grouped(runtime)?, &options, runtime)
        })?)
    }

    /// The cluster of each image, and its distance from the centre.
    fn cluster(
        &self,
        py: Python<'_>,
        data: &Dataset,
        count: Option<usize>,
        compute: Compute,
    ) -> PyResult<(Vec<usize>, Vec<f32>)> {
        let clusters = compute.run(py, |runtime| {
            self.0.embed(&data.0, runtime)?.cluster(count, runtime)
        })?;
        Ok((clusters.labels, clusters.distances))
    }
}
