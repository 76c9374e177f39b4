//! Running the library without the interpreter lock, while Python still sees progress and Ctrl-C.

use std::any::Any;
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use pyo3::exceptions::{
    PyFileExistsError, PyFileNotFoundError, PyFloatingPointError, PyKeyboardInterrupt, PyOSError,
    PyRuntimeError, PyValueError,
};
use pyo3::import_exception;
use pyo3::prelude::*;
use siamlda::{Error, ErrorKind, Event, Monitor, Precision, Runtime};

use crate::device::PythonDevice;

import_exception!(siamlda.errors, DamagedFileError);
import_exception!(siamlda.errors, DataError);
import_exception!(siamlda.errors, DownloadError);
import_exception!(siamlda.errors, ImageError);
import_exception!(siamlda.errors, OutOfMemoryError);
import_exception!(siamlda.errors, SettingError);
import_exception!(siamlda.errors, TooNewError);
import_exception!(siamlda.errors, UncalibratedError);

/// How long a signal may wait while the work is silent.
const SIGNAL_INTERVAL: Duration = Duration::from_millis(50);

/// The attributes of `siamlda._compute.Compute`.
#[derive(FromPyObject)]
pub struct Compute {
    threads: Option<usize>,
    precision: String,
    listener: Py<PyAny>,
    device: Option<Py<PyAny>>,
}

enum Message {
    Progress(String, String, u64, u64),
    Note(String),
    Warning(String),
    Finished,
}

/// Hands events to the calling thread. Signal handlers run only there, and warning filters may be
/// local to it.
struct Relay {
    sender: mpsc::Sender<Message>,
    stop: AtomicBool,
}

impl Monitor for Relay {
    fn event(&self, event: Event<'_>) {
        let _ = self.sender.send(match event {
            Event::Progress {
                task,
                unit,
                done,
                total,
                ..
            } => Message::Progress(task.into(), unit.into(), done, total),
            Event::Note(note) => Message::Note(note.into()),
            Event::Warning(warning) => Message::Warning(warning.into()),
            _ => return,
        });
    }

    fn should_stop(&self) -> bool {
        self.stop.load(Ordering::Relaxed)
    }
}

impl Compute {
    fn runtime(&self, py: Python<'_>) -> PyResult<Runtime> {
        let precision = match self.precision.parse().map_err(exception)? {
            // A device can have bf16 though its host has none.
            Precision::Bf16 if self.device.is_some() => Precision::Auto,
            precision => precision,
        };
        let runtime = Runtime::new(self.threads, precision).map_err(exception)?;
        Ok(match &self.device {
            Some(device) => runtime.with_device(PythonDevice::shared(device.bind(py))?),
            None => runtime,
        })
    }

    /// Runs `work` on threads that end with the call, so a forked child never waits for its
    /// parent's.
    pub fn run<T: Send>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&Runtime) -> siamlda::Result<T> + Send,
    ) -> PyResult<T> {
        let (sender, receiver) = mpsc::channel();
        let relay = Arc::new(Relay {
            sender,
            stop: AtomicBool::new(false),
        });
        let runtime = self.runtime(py)?.with_monitor(relay.clone());
        let (relay, runtime) = (&*relay, &runtime);
        py.detach(move || {
            thread::scope(|scope| {
                let worker = thread::Builder::new().spawn_scoped(scope, move || {
                    let result = guarded(|| runtime.install(|| work(runtime)));
                    let _ = relay.sender.send(Message::Finished);
                    result
                })?;
                let listened = self.listen(&receiver);
                relay.stop.store(listened.is_err(), Ordering::Relaxed);
                let result = worker.join().unwrap_or_else(|cause| Err(bug(&*cause)));
                listened.and(result)
            })
        })
    }

    /// Returns when the work has finished, or when a signal handler or the listener has raised an
    /// exception.
    fn listen(&self, receiver: &mpsc::Receiver<Message>) -> PyResult<()> {
        loop {
            let first = receiver.recv_timeout(SIGNAL_INTERVAL).ok();
            let finished = Python::attach(|py| {
                let listener = self.listener.bind(py);
                // Taking the lock can be slow, so everything that has piled up goes in one turn.
                for message in first.into_iter().chain(receiver.try_iter()) {
                    match message {
                        Message::Progress(task, unit, done, total) => {
                            listener.call_method1("progress", (task, unit, done, total))?
                        }
                        Message::Note(note) => listener.call_method1("note", (note,))?,
                        Message::Warning(warning) => {
                            listener.call_method1("warning", (warning,))?
                        }
                        Message::Finished => return Ok(true),
                    };
                }
                py.check_signals().map(|()| false)
            })?;
            if finished {
                return Ok(());
            }
        }
    }
}

/// Runs short work that reports nothing, without the interpreter lock.
pub fn quickly<T: Send>(
    py: Python<'_>,
    work: impl FnOnce() -> siamlda::Result<T> + Send,
) -> PyResult<T> {
    py.detach(|| guarded(work))
}

fn guarded<T>(work: impl FnOnce() -> siamlda::Result<T>) -> PyResult<T> {
    panic::catch_unwind(AssertUnwindSafe(work))
        .map_err(|cause| bug(&*cause))?
        .map_err(exception)
}

fn bug(cause: &(dyn Any + Send)) -> PyErr {
    let cause = cause
        .downcast_ref::<String>()
        .map(String::as_str)
        .or(cause.downcast_ref::<&str>().copied());
    PyRuntimeError::new_err(format!(
        "a bug in siamlda stopped the call ({}); please report it",
        cause.unwrap_or("unknown")
    ))
}

/// The exception for an error's kind.
pub fn exception(error: Error) -> PyErr {
    let message = error.to_string();
    match error.kind() {
        ErrorKind::Invalid => PyValueError::new_err(message),
        ErrorKind::Setting => SettingError::new_err(message),
        ErrorKind::Data => DataError::new_err(message),
        ErrorKind::Image => ImageError::new_err(message),
        ErrorKind::Damaged => DamagedFileError::new_err(message),
        ErrorKind::TooNew => TooNewError::new_err(message),
        ErrorKind::Uncalibrated => UncalibratedError::new_err(message),
        ErrorKind::Download => DownloadError::new_err(message),
        ErrorKind::OutOfMemory => OutOfMemoryError::new_err(message),
        ErrorKind::NotFound => PyFileNotFoundError::new_err(message),
        ErrorKind::Exists => PyFileExistsError::new_err(message),
        ErrorKind::Io => PyOSError::new_err(message),
        ErrorKind::Diverged => PyFloatingPointError::new_err(message),
        ErrorKind::Interrupted => PyKeyboardInterrupt::new_err(message),
        _ => PyRuntimeError::new_err(message),
    }
}

pub fn json(value: &impl serde::Serialize) -> PyResult<String> {
    serde_json::to_string(value).map_err(|cause| PyRuntimeError::new_err(cause.to_string()))
}
