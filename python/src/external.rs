//! What `siamlda.torch` needs in order to train in the library's loop.

use std::ffi::OsString;

use numpy::{PyReadonlyArray2, PyUntypedArrayMethods};
use pyo3::exceptions::PySystemExit;
use pyo3::prelude::*;
use siamlda::external::{self, Share};
use siamlda::{Error, ErrorKind, KlLoss, LossValue};

use crate::compute::{Compute, json, quickly};
use crate::data::{Array, array, values};
use crate::learner::{PythonLearner, state_arrays};
use crate::training::Training;

#[pyclass(module = "siamlda._native")]
pub struct Session(external::Session);

#[pymethods]
impl Session {
    #[staticmethod]
    fn lead(py: Python<'_>, training: &Training, compute: Compute) -> PyResult<Self> {
        compute
            .run(py, |runtime| external::Session::lead(&training.0, runtime))
            .map(Self)
    }

    #[staticmethod]
    fn follow(
        py: Python<'_>,
        training: &Training,
        settings: &str,
        data: u64,
        first_step: usize,
        compute: Compute,
    ) -> PyResult<Self> {
        compute.run(py, |runtime| {
            external::Session::follow(&training.0, settings, data, first_step, runtime).map(Self)
        })
    }

    fn restore<'py>(
        &mut self,
        py: Python<'py>,
        compute: Compute,
    ) -> PyResult<Vec<Array<'py, f32>>> {
        state_arrays(py, compute.run(py, |runtime| self.0.restore(runtime))?)
    }

    fn plan(&self) -> PyResult<String> {
        json(&self.0.plan())
    }

    fn train(&mut self, learner: &Bound<'_, PyAny>, compute: Compute) -> PyResult<()> {
        let py = learner.py();
        let mut learner = PythonLearner::new(learner, self.0.input())?;
        let trained = compute.run(py, |runtime| self.0.train(&mut learner, runtime));
        learner.raised.map_or(trained, Err)
    }

    fn batch<'py>(
        &self,
        py: Python<'py>,
        step: usize,
        rank: usize,
        world: usize,
    ) -> PyResult<(Array<'py, f32>, Vec<usize>)> {
        let batch = quickly(py, || self.0.batch(step, Share { rank, world }))?;
        let [height, width, channels] = self.0.input();
        let shape = [batch.labels.len(), height, width, channels];
        Ok((array(py, batch.pixels, &shape)?, batch.labels))
    }

    fn loss<'py>(
        &self,
        step: usize,
        outputs: PyReadonlyArray2<'py, f64>,
        labels: Vec<usize>,
    ) -> PyResult<(f64, Array<'py, f64>)> {
        let rows = values(&outputs);
        let loss = quickly(outputs.py(), || self.0.loss(step, rows, &labels))?;
        shaped_like(loss, &outputs)
    }
}

/// The flags of `siamlda train`, parsed by the command line's own definition.
#[pyclass(frozen, module = "siamlda._native")]
pub struct TrainCommand(siamlda_cli::Train);

#[pymethods]
impl TrainCommand {
    /// For help and for wrong usage it prints and raises `SystemExit`, as `argparse` does.
    #[new]
    fn new(py: Python<'_>, arguments: Vec<OsString>, more_help: String) -> PyResult<Self> {
        let (text, status) =
            match siamlda_cli::parse_train("python -m siamlda.torch.train", more_help, arguments) {
                Ok(train) => return Ok(Self(train)),
                Err(usage) => usage,
            };
        let stream = if status == 0 { "stdout" } else { "stderr" };
        py.import("sys")?
            .getattr(stream)?
            .call_method1("write", (text,))?;
        Err(PySystemExit::new_err(status))
    }

    fn training(&self, py: Python<'_>, compute: Compute) -> PyResult<Training> {
        compute.run(py, |runtime| {
            self.0.training(runtime).map(Training).map_err(|error| {
                let kind = error.downcast_ref().map_or(ErrorKind::Invalid, Error::kind);
                Error::new(kind, siamlda_cli::explain(&error))
            })
        })
    }

    /// Completes the run, and returns what the command prints of it.
    fn finish(&self, py: Python<'_>, session: &mut Session, compute: Compute) -> PyResult<String> {
        let trained = compute.run(py, |runtime| session.0.finish(runtime))?;
        Ok(self.0.summary(&trained))
    }
}

/// A message of the library, with its options written as flags.
#[pyfunction]
pub fn with_flags(message: &str) -> String {
    siamlda_cli::with_flags(message)
}

/// The library's KL loss and its gradient, which the PyTorch one is tested against.
#[pyfunction]
#[pyo3(signature = (descriptors, labels, power = -1.0, shrinkage = None, cap = None))]
pub fn kl_loss<'py>(
    descriptors: PyReadonlyArray2<'py, f64>,
    labels: Vec<usize>,
    power: f64,
    shrinkage: Option<f64>,
    cap: Option<f64>,
) -> PyResult<(f64, Array<'py, f64>)> {
    let mut loss = KlLoss::default();
    loss.power = power;
    loss.shrinkage = shrinkage;
    loss.cap = cap;
    let rows = values(&descriptors);
    let dim = descriptors.shape()[1];
    let value = quickly(descriptors.py(), || loss.evaluate(&rows, dim, &labels))?;
    shaped_like(value, &descriptors)
}

fn shaped_like<'py>(
    loss: LossValue,
    rows: &PyReadonlyArray2<'py, f64>,
) -> PyResult<(f64, Array<'py, f64>)> {
    Ok((loss.value, array(rows.py(), loss.gradient, rows.shape())?))
}
