//! Running an ONNX model with rten, on threads that live no longer than the call.

use std::panic::{self, AssertUnwindSafe};
use std::sync::{Arc, Mutex};
use std::thread;

use rten::{ModelOptions, RunOptions, ThreadPool, Value, ValueView};

use super::BackboneInfo;
use crate::base::error::ensure;
use crate::{Error, Result};

/// Enough for a batch to repay rten's packing of the weights, and little enough to stay near the CPU's caches.
const BATCH_PIXELS: usize = 4 * 224 * 224;
const MAX_BATCH: usize = 64;
/// Bounds memory. Threads beyond this many batches share the work inside a batch.
const PIXELS_IN_FLIGHT: usize = 16 * BATCH_PIXELS;

pub(super) struct Runtime(rten::Model);

impl Runtime {
    pub(super) fn load(onnx: Vec<u8>) -> Result<Self> {
        // rten's optimiser always runs on rten's global pool, whose threads are gone after a fork. So it stays off,
        // and the graphs that we build use the fused operators directly.
        let model = guarded(|| {
            ModelOptions::with_all_ops()
                .enable_optimization(false)
                .load(onnx)
        });
        model.map(Self).map_err(|cause| {
            Error::invalid(format_args!(
                "cannot be loaded ({cause}); export it again with standard ONNX operators only"
            ))
        })
    }

    /// The shape of the first output for blank images.
    pub(super) fn output_shape(&self, input_shape: [usize; 4]) -> Result<Vec<usize>> {
        fn shape<const RANK: usize>(value: &Value) -> Option<Vec<usize>> {
            value
                .clone()
                .into_shape_vec::<f32, RANK>()
                .ok()
                .map(|(shape, _)| shape.to_vec())
        }
        let output = self.run(
            input_shape,
            &vec![0.0; input_shape.iter().product()],
            &pool(1),
        )?;
        let ranks = [shape::<1>, shape::<2>, shape::<3>, shape::<4>, shape::<5>];
        let shape = ranks.iter().find_map(|shape| shape(&output));
        shape.ok_or_else(|| {
            Error::invalid("its first output must be a tensor with one to five axes")
        })
    }

    pub(super) fn features(
        &self,
        info: &BackboneInfo,
        fixed_batch: Option<usize>,
        images: &[f32],
        threads: usize,
    ) -> Result<Vec<f32>> {
        let &BackboneInfo {
            height,
            width,
            channels,
            ..
        } = info;
        let (pixels, image_len) = (height * width, height * width * channels);
        ensure!(
            images.len().is_multiple_of(image_len),
            "{} values are not a whole number of {height}x{width}x{channels} images",
            images.len()
        );
        // The batches do not depend on the number of threads, so neither does the result.
        let batch = fixed_batch.unwrap_or((BATCH_PIXELS / pixels).clamp(1, MAX_BATCH));
        let batches = images.chunks(batch * image_len);
        let threads = threads.max(1);
        let workers = threads
            .min(PIXELS_IN_FLIGHT / (batch * pixels))
            .min(batches.len())
            .max(1);

        let mut results = vec![Ok(Vec::new()); batches.len()];
        let queue = Mutex::new(batches.zip(&mut results));
        let next = || queue.lock().ok()?.next();
        // A pool each: in a shared one, a waiting thread would start further batches and hold all their memory.
        let work = |worker: usize| {
            let pool = pool((threads + worker) / workers);
            while let Some((images, result)) = next() {
                *result = self.batch_features(info, fixed_batch, images, &pool);
                if result.is_err() {
                    while next().is_some() {}
                }
            }
        };
        thread::scope(|scope| {
            for worker in 1..workers {
                // If the system refuses a thread, the others do its share.
                let _ = thread::Builder::new().spawn_scoped(scope, move || work(worker));
            }
            work(0);
        });
        Ok(results.into_iter().collect::<Result<Vec<_>>>()?.concat())
    }

    fn batch_features(
        &self,
        info: &BackboneInfo,
        fixed_batch: Option<usize>,
        images: &[f32],
        pool: &Arc<ThreadPool>,
    ) -> Result<Vec<f32>> {
        let &BackboneInfo {
            height,
            width,
            channels,
            dim,
            ..
        } = info;
        let image_len = height * width * channels;
        let count = images.len() / image_len;
        let rows = fixed_batch.unwrap_or(count);
        let mut planes = Vec::with_capacity(rows * image_len);
        for image in images.chunks(image_len) {
            for channel in 0..channels {
                planes.extend(image[channel..].iter().step_by(channels));
            }
        }
        planes.resize(rows * image_len, 0.0);

        let output = self.run([rows, channels, height, width], &planes, pool)?;
        let (shape, mut features) = output.into_shape_vec::<f32, 2>().map_err(Error::invalid)?;
        ensure!(
            shape == [rows, dim],
            "gave an output of {shape:?} where [{rows}, {dim}] was expected"
        );
        features.truncate(count * dim);
        ensure!(
            features.iter().all(|feature| feature.is_finite()),
            "gave features that are not finite; check its weights and the range of the pixel values"
        );
        Ok(features)
    }

    fn run(&self, shape: [usize; 4], planes: &[f32], pool: &Arc<ThreadPool>) -> Result<Value> {
        let input = ValueView::from_shape(shape, planes).map_err(Error::invalid)?;
        let options = RunOptions::default().with_thread_pool(Some(pool.clone()));
        guarded(|| self.0.run_one(input.into(), Some(options))).map_err(|cause| {
            Error::invalid(format_args!(
                "fails on an input of {shape:?} ({cause}); use the image size it was made for"
            ))
        })
    }
}

fn pool(threads: usize) -> Arc<ThreadPool> {
    Arc::new(ThreadPool::with_num_threads(threads))
}

/// Turns rten's errors, and its panics on odd graphs, into their messages.
fn guarded<T, E: ToString>(
    work: impl FnOnce() -> std::result::Result<T, E>,
) -> std::result::Result<T, String> {
    match panic::catch_unwind(AssertUnwindSafe(work)) {
        Ok(result) => result.map_err(|error| error.to_string()),
        Err(payload) => {
            let text = payload
                .downcast_ref::<String>()
                .map(String::as_str)
                .or(payload.downcast_ref::<&str>().copied());
            Err(text.unwrap_or("the ONNX runtime failed").into())
        }
    }
}
