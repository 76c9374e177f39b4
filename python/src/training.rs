//! A training run, before it starts.

use std::path::PathBuf;

use pyo3::prelude::*;
use siamlda::{Settings, Trained};

use crate::compute::{Compute, exception, json};
use crate::data::Dataset;
use crate::model::Model;

#[pyclass(frozen, module = "siamlda._native")]
pub struct Training(pub siamlda::Training);

#[pymethods]
impl Training {
    /// Of `settings`, a later one beats an earlier one, and each beats the file `config`.
    #[new]
    fn new(
        data: &Dataset,
        validation: Option<&Dataset>,
        config: Option<PathBuf>,
        settings: Vec<(String, String)>,
        skip_bad: bool,
    ) -> PyResult<Self> {
        let mut merged = config
            .map(Settings::read)
            .transpose()
            .map_err(exception)?
            .unwrap_or_default();
        settings
            .iter()
            .try_for_each(|(key, value)| merged.set(key, value))
            .map_err(exception)?;
        let training = siamlda::Training::new(&data.0)
            .settings(merged)
            .skip_bad(skip_bad);
        Ok(Self(match validation {
            Some(validation) => training.validation(&validation.0),
            None => training,
        }))
    }

    fn run(&self, py: Python<'_>, compute: Compute) -> PyResult<Results> {
        results(compute.run(py, |runtime| self.0.run(runtime))?)
    }
}

/// The model, and its scores and history as JSON.
type Results = (Model, String, String);

fn results(trained: Trained) -> PyResult<Results> {
    let scores = json(&trained)?;
    let history = json(&trained.history)?;
    Ok((Model(trained.model), scores, history))
}
