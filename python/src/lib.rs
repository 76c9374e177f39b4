//! The native module of the Python package. It is private: `python/siamlda` wraps it, and
//! `_native.pyi` types it.

mod compute;
mod data;
mod device;
mod embedder;
mod explain;
mod external;
mod index;
mod learner;
mod model;
mod training;

use pyo3::prelude::*;

#[pymodule]
mod _native {
    use std::ffi::OsString;

    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::data::{Dataset, Image};
    use crate::device::PythonDevice;
    #[pymodule_export]
    use crate::embedder::Embedder;
    #[pymodule_export]
    use crate::explain::explain;
    #[pymodule_export]
    use crate::external::{Session, TrainCommand, kl_loss, with_flags};
    #[pymodule_export]
    use crate::index::Index;
    #[pymodule_export]
    use crate::model::{Decisions, Model, write_file};
    #[pymodule_export]
    use crate::training::Training;

    /// Runs the `siamlda` command, and returns its exit status.
    #[pyfunction]
    fn command(py: Python<'_>, arguments: Vec<OsString>) -> u8 {
        let open =
            |name: &str, precision, threads| Ok(PythonDevice::open(name, precision, threads)?);
        py.detach(|| siamlda_cli::run(arguments, Some(&open)))
    }

    /// The cores that this process may use, given its affinity and its container's CPU quota.
    #[pyfunction]
    fn available_cores() -> usize {
        std::thread::available_parallelism().map_or(1, usize::from)
    }

    /// `text` with its control characters spelled out.
    #[pyfunction]
    fn printable(text: &str) -> String {
        siamlda_cli::printable(text)
    }

    #[pymodule_init]
    fn init(module: &Bound<'_, PyModule>) -> PyResult<()> {
        // Every panic becomes an exception, so printing it too would only alarm. The hook is this
        // module's own, since each extension has its own copy of the standard library.
        std::panic::set_hook(Box::new(|_| {}));
        module.add("__version__", env!("CARGO_PKG_VERSION"))
    }
}
