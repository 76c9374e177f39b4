//! A Python object as the runtime's device. `_native.pyi` has its protocol.

use std::sync::Arc;

use numpy::{PyReadonlyArray1, PyReadonlyArray2};
use pyo3::prelude::*;
use pyo3::types::PyBytes;
use siamlda::external::{
    Blueprint, Device, DeviceBackbone, DeviceInfo, DeviceNetwork, Inferred, Layout, Learner, State,
};
use siamlda::{Error, ErrorKind, Precision, Result};

use crate::compute::json;
use crate::data::{Array, array, values};
use crate::learner::{PythonLearner, state_arrays};

pub struct PythonDevice {
    object: Py<PyAny>,
    info: DeviceInfo,
}

impl PythonDevice {
    pub fn shared(object: &Bound<'_, PyAny>) -> PyResult<Arc<dyn Device>> {
        let info = DeviceInfo {
            name: object.getattr("name")?.extract()?,
            memory: object.getattr("memory")?.extract()?,
            is_bf16: object.getattr("bf16")?.extract()?,
            processes: object.getattr("processes")?.extract()?,
        };
        let object = object.clone().unbind();
        Ok(Arc::new(Self { object, info }))
    }

    /// The device that `--device` names. `None` means that `auto` found no GPU.
    pub fn open(
        name: &str,
        precision: Precision,
        threads: Option<usize>,
    ) -> Result<Option<Arc<dyn Device>>> {
        let precision = match precision {
            Precision::F32 => "f32",
            Precision::Bf16 => "bf16",
            _ => "auto",
        };
        Python::attach(|py| {
            let open = || {
                let module = py.import("siamlda._compute")?;
                let device = module.call_method1("open_device", (name, precision, threads))?;
                let found = !device.is_none();
                found.then(|| Self::shared(&device)).transpose()
            };
            open().map_err(|raised: PyErr| Error::new(ErrorKind::Invalid, raised.value(py)))
        })
    }
}

impl Device for PythonDevice {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn learner(&self, blueprint: &Blueprint<'_>, state: State<'_>) -> Result<Box<dyn Learner>> {
        let learner = call(&self.object, |device| {
            let arguments = (json(blueprint)?, state_arrays(device.py(), state)?);
            let object = device.call_method1("learner", arguments)?;
            PythonLearner::new(&object, blueprint.layout.input())
        })?;
        Ok(Box::new(learner))
    }

    fn network(&self, layout: &Layout<'_>, weights: &[f32]) -> Result<Box<dyn DeviceNetwork>> {
        let object = call(&self.object, |device| {
            let weights = array(device.py(), weights.to_vec(), &[weights.len()])?;
            let network = device.call_method1("network", (json(layout)?, weights))?;
            Ok(network.unbind())
        })?;
        let input = layout.input();
        Ok(Box::new(PythonNetwork { object, input }))
    }

    fn backbone(
        &self,
        graph: &str,
        constants: &[Vec<u8>],
        input: [usize; 3],
    ) -> Result<Box<dyn DeviceBackbone>> {
        let object = call(&self.object, |device| {
            let constants = constants.iter().map(|data| PyBytes::new(device.py(), data));
            let arguments = (graph, constants.collect::<Vec<_>>());
            Ok(device.call_method1("backbone", arguments)?.unbind())
        })?;
        Ok(Box::new(PythonNetwork { object, input }))
    }
}

/// A network or a backbone.
struct PythonNetwork {
    object: Py<PyAny>,
    /// The height, width and channels of an image.
    input: [usize; 3],
}

impl PythonNetwork {
    fn run<T>(
        &self,
        method: &str,
        pixels: &[f32],
        read: fn(Bound<'_, PyAny>) -> PyResult<T>,
    ) -> Result<T> {
        call(&self.object, |network| {
            let images = images(network.py(), pixels, self.input)?;
            read(network.call_method1(method, (images,))?)
        })
    }
}

impl DeviceNetwork for PythonNetwork {
    fn infer(&mut self, pixels: &[f32]) -> Result<Inferred> {
        self.run("infer", pixels, |returned| {
            let [outputs, features]: [PyReadonlyArray2<'_, f32>; 2] = returned.extract()?;
            Ok(Inferred {
                outputs: values(&outputs),
                features: values(&features),
            })
        })
    }

    fn measure(&mut self, pixels: &[f32]) -> Result<Vec<[f64; 2]>> {
        self.run("measure", pixels, |returned| {
            let moments: PyReadonlyArray2<'_, f64> = returned.extract()?;
            Ok(values(&moments).as_chunks().0.to_vec())
        })
    }
}

impl DeviceBackbone for PythonNetwork {
    fn features(&mut self, pixels: &[f32]) -> Result<Vec<f32>> {
        self.run("features", pixels, |returned| {
            let features: PyReadonlyArray2<'_, f32> = returned.extract()?;
            Ok(values(&features))
        })
    }
}

/// `pixels` as an array of images × rows × columns × channels.
pub fn images<'py>(
    py: Python<'py>,
    pixels: &[f32],
    input: [usize; 3],
) -> PyResult<Array<'py, f32>> {
    let [height, width, channels] = input;
    let count = pixels.len() / (height * width * channels);
    array(py, pixels.to_vec(), &[count, height, width, channels])
}

pub fn flat_values(array: &Bound<'_, PyAny>) -> PyResult<Vec<f32>> {
    let array: PyReadonlyArray1<'_, f32> = array.extract()?;
    Ok(values(&array))
}

/// Works with `object` under the interpreter lock, from any thread.
pub fn call<T>(
    object: &Py<PyAny>,
    work: impl FnOnce(&Bound<'_, PyAny>) -> PyResult<T>,
) -> Result<T> {
    Python::attach(|py| work(object.bind(py)).map_err(|raised| failure(py, &raised)))
}

/// The library's error for an exception on the device.
pub fn failure(py: Python<'_>, raised: &PyErr) -> Error {
    let cause = raised.value(py).to_string();
    // CUDA and MPS raise different types, but with these same words.
    let message = if cause.contains("out of memory") {
        format!("the device's memory is full ({cause}); lower `batch_size=` or `img_size=`")
    } else {
        format!("PyTorch failed: {cause}")
    };
    Error::new(ErrorKind::Io, message)
}
