//! Descriptors to search, with their model or backbone.

use std::path::PathBuf;

use pyo3::prelude::*;
use pyo3::types::PyBytes;
use siamlda::Output;

use crate::compute::{Compute, quickly};
use crate::data::Dataset;
use crate::embedder::Embedder;

/// The row, the distance, and the row's name and label.
type Match = (usize, f32, Option<String>, Option<String>);

#[pyclass(module = "siamlda._native")]
pub struct Index(siamlda::Index);

#[pymethods]
impl Index {
    #[new]
    fn new(py: Python<'_>, content: &[u8]) -> PyResult<Self> {
        quickly(py, || siamlda::Index::from_bytes(content)).map(Self)
    }

    /// A pickle holds the index file.
    fn __getnewargs__<'py>(&self, py: Python<'py>) -> PyResult<(Bound<'py, PyBytes>,)> {
        Ok((self.to_bytes(py)?,))
    }

    #[staticmethod]
    fn empty(embedder: &Embedder) -> Self {
        Self(siamlda::Index::with_embedder(&embedder.0))
    }

    #[staticmethod]
    fn load(py: Python<'_>, path: PathBuf) -> PyResult<Self> {
        quickly(py, || siamlda::Index::load(path)).map(Self)
    }

    fn to_bytes<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyBytes>> {
        Ok(PyBytes::new(py, &quickly(py, || self.0.to_bytes())?))
    }

    fn add(&mut self, py: Python<'_>, data: &Dataset, compute: Compute) -> PyResult<()> {
        compute.run(py, |runtime| self.0.add(&data.0, runtime))
    }

    fn update(&mut self, py: Python<'_>, data: &Dataset, compute: Compute) -> PyResult<()> {
        compute.run(py, |runtime| self.0.update(&data.0, runtime))
    }

    fn search(
        &self,
        py: Python<'_>,
        queries: &Dataset,
        k: usize,
        distinct: bool,
        report: Option<(PathBuf, bool)>,
        compute: Compute,
    ) -> PyResult<Vec<Match>> {
        let found = compute.run(py, |runtime| {
            let claim = |(path, force)| Output::new(path).force(force).claim(runtime.monitor());
            let page = report.map(claim).transpose()?;
            let found = match distinct {
                true => self.0.search_distinct(&queries.0, k, runtime)?,
                false => self.0.search(&queries.0, k, runtime)?,
            };
            if let Some(page) = page {
                page.ensure_distinct_from(&queries.0)?;
                self.0
                    .save_report(page.path(), &queries.0, &found, runtime)?;
            }
            Ok(found)
        })?;
        let describe = |found: &siamlda::Neighbour| {
            let name = self.0.name(found.index).map(String::from);
            let label = self.0.label(found.index).map(String::from);
            (found.index, found.distance, name, label)
        };
        Ok(found.iter().flatten().map(describe).collect())
    }

    #[getter]
    fn label_type(&self) -> Option<String> {
        self.0.label_type.clone()
    }

    #[setter]
    fn set_label_type(&mut self, label_type: Option<String>) {
        self.0.label_type = label_type;
    }

    fn __len__(&self) -> usize {
        self.0.len()
    }
}
