//! What `siamlda.torch` needs in order to train by the library's recipe.

use numpy::{PyReadonlyArray1, PyReadonlyArray2, PyUntypedArrayMethods};
use pyo3::prelude::*;
use siamlda::external::{self, State};
use siamlda::{KlLoss, LossValue, Runtime};

use crate::compute::{Compute, json, quickly};
use crate::data::{Array, array, values};
use crate::training::{Results, Training, results};

type Flat<'py> = PyReadonlyArray1<'py, f32>;

#[pyclass(module = "siamlda._native")]
pub struct Session {
    session: external::Session,
    /// For the calls of every step, which are too short to start threads for.
    runtime: Runtime,
}

#[pymethods]
impl Session {
    /// `settings` are those of the session that leads, for one that follows it.
    #[new]
    fn new(
        py: Python<'_>,
        training: &Training,
        settings: Option<String>,
        compute: Compute,
    ) -> PyResult<Self> {
        let session = compute.run(py, |runtime| {
            external::Session::start(&training.0, settings.as_deref(), runtime)
        })?;
        Ok(Self {
            session,
            runtime: compute.runtime()?,
        })
    }

    fn plan(&self) -> PyResult<String> {
        json(&self.session.plan())
    }

    fn restore<'py>(
        &mut self,
        py: Python<'py>,
        compute: Compute,
    ) -> PyResult<(usize, Vec<Array<'py, f32>>)> {
        let (step, state) = compute.run(py, |runtime| self.session.restore(runtime))?;
        let flat = |values: Vec<f32>| {
            let length = values.len();
            array(py, values, &[length])
        };
        let State {
            weights,
            momentum,
            squares,
            average,
        } = state;
        Ok((
            step,
            [weights, momentum, squares, average]
                .into_iter()
                .map(flat)
                .collect::<PyResult<_>>()?,
        ))
    }

    fn schedule(&self, step: usize) -> f64 {
        self.session.schedule(step)
    }

    fn batch<'py>(
        &mut self,
        py: Python<'py>,
        step: usize,
        rank: usize,
        world: usize,
    ) -> PyResult<(Array<'py, f32>, Vec<usize>)> {
        let Self { session, runtime } = self;
        let (pixels, labels) =
            quickly(py, || runtime.install(|| session.batch(step, rank, world)))?;
        let [height, width, channels] = session.input();
        Ok((
            array(py, pixels, &[labels.len(), height, width, channels])?,
            labels,
        ))
    }

    fn loss<'py>(
        &self,
        step: usize,
        outputs: PyReadonlyArray2<'py, f64>,
        labels: Vec<usize>,
    ) -> PyResult<(f64, Array<'py, f64>)> {
        let rows = values(&outputs);
        let loss = quickly(outputs.py(), || {
            self.runtime
                .install(|| self.session.loss(step, rows, &labels))
        })?;
        shaped_like(loss, &outputs)
    }

    fn record(&mut self, loss: f64, seconds: f64) {
        self.session.record(loss, seconds);
    }

    fn close_epoch(&mut self, py: Python<'_>, weights: Flat<'_>, compute: Compute) -> PyResult<()> {
        let weights = values(&weights);
        compute.run(py, |runtime| self.session.close_epoch(weights, runtime))
    }

    fn save(&self, py: Python<'_>, state: [Flat<'_>; 4], compute: Compute) -> PyResult<()> {
        let [weights, momentum, squares, average] = state.each_ref().map(values);
        compute.run(py, |runtime| {
            self.session.save(
                State {
                    weights,
                    momentum,
                    squares,
                    average,
                },
                runtime,
            )
        })
    }

    fn finish(&self, py: Python<'_>, weights: Flat<'_>, compute: Compute) -> PyResult<Results> {
        let weights = values(&weights);
        results(compute.run(py, |runtime| self.session.finish(weights, runtime))?)
    }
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
    (loss.power, loss.shrinkage, loss.cap) = (power, shrinkage, cap);
    let (rows, dim) = (values(&descriptors), descriptors.shape()[1]);
    shaped_like(
        quickly(descriptors.py(), || loss.evaluate(&rows, dim, &labels))?,
        &descriptors,
    )
}

fn shaped_like<'py>(
    loss: LossValue,
    rows: &PyReadonlyArray2<'py, f64>,
) -> PyResult<(f64, Array<'py, f64>)> {
    Ok((loss.value, array(rows.py(), loss.gradient, rows.shape())?))
}
