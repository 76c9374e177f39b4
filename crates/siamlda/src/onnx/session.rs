//! Running an ONNX model with rten, on threads that the caller owns.

use std::any::Any;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;

use rten::{ModelOptions, RunOptions, Value, ValueView};

use crate::{Error, Result};

/// A loaded model with one float32 input. Several threads may run it at once.
pub(crate) struct Session(rten::Model);

/// The threads that share one run. They end when this is dropped.
pub(crate) struct ThreadPool(Arc<rten::ThreadPool>);

/// A model's first output, in row-major order.
pub(crate) struct Output {
    pub(crate) shape: Vec<usize>,
    pub(crate) values: Vec<f32>,
}

impl ThreadPool {
    pub(crate) fn new(threads: usize) -> Self {
        Self(Arc::new(rten::ThreadPool::with_num_threads(threads)))
    }
}

impl Session {
    /// Loads the content of an `.onnx` file.
    pub(crate) fn load(onnx: Vec<u8>) -> Result<Self> {
        // rten's optimiser always runs on rten's global pool, whose threads are gone after a fork.
        // So it stays off.
        // That costs a transformer from `torch.onnx.export` about 7% of its speed.
        let mut options = ModelOptions::with_all_ops();
        options.enable_optimization(false);
        let model = catch_panic(|| options.load(onnx)).map_err(|cause| {
            Error::invalid(format_args!(
                "cannot be loaded ({cause}); export it again with standard ONNX operators only"
            ))
            .caused_by(cause)
        })?;
        Ok(Self(model))
    }

    /// Runs the model on a batch of images. `shape` is batch, channels, height and width.
    pub(crate) fn run(
        &self,
        shape: [usize; 4],
        images: &[f32],
        pool: &ThreadPool,
    ) -> Result<Output> {
        let input = ValueView::from_shape(shape, images).map_err(Error::refused)?;
        let options = RunOptions::default().with_thread_pool(Some(pool.0.clone()));
        let run = || self.0.run_one(input.into(), Some(options));
        let output = catch_panic(run).map_err(|cause| {
            Error::invalid(format_args!(
                "fails on an input of {shape:?} ({cause}); use the image size it was made for"
            ))
            .caused_by(cause)
        })?;
        Output::new(&output)
    }
}

impl Output {
    /// rten gives up a tensor's shape only to a caller that names its rank, so each is tried.
    fn new(value: &Value) -> Result<Self> {
        Self::with_rank::<2>(value)
            .or_else(|| Self::with_rank::<1>(value))
            .or_else(|| Self::with_rank::<3>(value))
            .or_else(|| Self::with_rank::<4>(value))
            .or_else(|| Self::with_rank::<5>(value))
            .ok_or_else(|| {
                Error::invalid("its first output must be a tensor with one to five axes")
            })
    }

    fn with_rank<const RANK: usize>(value: &Value) -> Option<Self> {
        let (shape, values) = value.clone().into_shape_vec::<f32, RANK>().ok()?;
        Some(Self {
            shape: shape.to_vec(),
            values,
        })
    }
}

/// rten panics on some odd graphs. Those come from users, so a panic becomes an error too.
fn catch_panic<T, E>(work: impl FnOnce() -> std::result::Result<T, E>) -> Result<T>
where
    E: std::error::Error + Send + Sync + 'static,
{
    match panic::catch_unwind(AssertUnwindSafe(work)) {
        Ok(result) => result.map_err(Error::refused),
        Err(payload) => Err(Error::invalid(panic_message(&*payload))),
    }
}

fn panic_message(payload: &(dyn Any + Send)) -> &str {
    if let Some(message) = payload.downcast_ref::<String>() {
        return message;
    }
    let message = payload.downcast_ref::<&str>();
    message.copied().unwrap_or("the ONNX runtime failed")
}
