//! A Python object as a learner of the library's loop. `_native.pyi` has its protocol.

use std::borrow::Cow;

use numpy::{PyReadonlyArray1, PyReadonlyArray2};
use pyo3::prelude::*;
use siamlda::Result;
use siamlda::external::{Batch, Learner, Share, Snapshot, State};

use crate::data::{Array, array, values};
use crate::device::{call, failure, flat_values, images};

pub struct PythonLearner {
    object: Py<PyAny>,
    share: Share,
    /// The height, width and channels of an image.
    input: [usize; 3],
    /// The exception that ended the loop, to raise again once the loop has returned.
    pub raised: Option<PyErr>,
}

impl PythonLearner {
    pub fn new(object: &Bound<'_, PyAny>, input: [usize; 3]) -> PyResult<Self> {
        let share = Share {
            rank: object.getattr("rank")?.extract()?,
            world: object.getattr("world")?.extract()?,
        };
        Ok(Self {
            object: object.clone().unbind(),
            share,
            input,
            raised: None,
        })
    }

    fn call<T>(&mut self, work: impl FnOnce(&Bound<'_, PyAny>) -> PyResult<T>) -> Result<T> {
        Python::attach(|py| {
            work(self.object.bind(py)).map_err(|raised| failure(py, self.raised.insert(raised)))
        })
    }
}

/// The weights, the two moments and the average.
pub fn state_arrays<'py>(py: Python<'py>, state: State<'_>) -> PyResult<Vec<Array<'py, f32>>> {
    let parts = [state.weights, state.momentum, state.squares, state.average];
    let arrays = parts.map(|flat| {
        let shape = [flat.len()];
        array(py, flat.into_owned(), &shape)
    });
    arrays.into_iter().collect()
}

impl Learner for PythonLearner {
    fn forward(&mut self, step: usize, batch: &Batch) -> Result<(Vec<f64>, Vec<usize>)> {
        let input = self.input;
        self.call(|object| {
            let pixels = images(object.py(), &batch.pixels, input)?;
            let returned = object.call_method1("forward", (step, pixels, &batch.labels))?;
            let (outputs, labels): (PyReadonlyArray2<'_, f64>, _) = returned.extract()?;
            Ok((values(&outputs), labels))
        })
    }

    fn backward(&mut self, _: &Batch, output_gradient: &[f64]) -> Result<()> {
        self.call(|object| {
            let gradient = array(
                object.py(),
                output_gradient.to_vec(),
                &[output_gradient.len()],
            )?;
            object.call_method1("backward", (gradient,)).map(drop)
        })
    }

    fn update(&mut self, step: usize, schedule: f64) -> Result<()> {
        self.call(|object| object.call_method1("update", (step, schedule)).map(drop))
    }

    fn weights(&mut self) -> Result<Cow<'_, [f32]>> {
        self.call(|object| Ok(flat_values(&object.call_method0("weights")?)?.into()))
    }

    fn snapshot(&mut self) -> Result<Snapshot> {
        let fetch = self.call(|object| Ok(object.call_method0("snapshot")?.unbind()))?;
        Ok(Box::new(move || {
            call(&fetch, |fetch| flat_values(&fetch.call0()?))
        }))
    }

    fn state(&mut self) -> Result<State<'_>> {
        self.call(|object| {
            let arrays: [PyReadonlyArray1<'_, f32>; 4] = object.call_method0("state")?.extract()?;
            let [weights, momentum, squares, average] = arrays.map(|flat| values(&flat).into());
            Ok(State {
                weights,
                momentum,
                squares,
                average,
            })
        })
    }

    fn share(&self) -> Share {
        self.share
    }

    fn should_stop(&mut self, asked: bool) -> Result<bool> {
        self.call(|object| object.call_method1("should_stop", (asked,))?.extract())
    }
}
