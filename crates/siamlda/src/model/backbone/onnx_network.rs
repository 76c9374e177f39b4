//! A backbone that is stored as ONNX. It runs on rten, in batches, on threads that live no longer
//! than the call.

use std::sync::Mutex;
use std::thread;

use super::info::{BackboneInfo, DAMAGED, check_input_shape};
use crate::Result;
use crate::base::error::ensure;
use crate::base::tensor_file::{Reader, Writer};
use crate::onnx::{Model, Session, ThreadPool};

/// Enough for a batch to repay rten's packing of the weights, and little enough to stay near the
/// CPU's caches.
const BATCH_PIXELS: usize = 4 * 224 * 224;
/// Keeps a few hundred tiny images from becoming one batch, which one thread would take.
const MAX_BATCH: usize = 64;
/// Bounds memory. Threads beyond this many batches share the work inside a batch.
const PIXELS_IN_FLIGHT: usize = 16 * BATCH_PIXELS;

pub(super) struct OnnxNetwork {
    /// A self-contained model from normalised NCHW images to an n × dim matrix.
    pub bytes: Vec<u8>,
    /// The only batch size that it takes, if it insists on one.
    fixed_batch: Option<usize>,
    session: Session,
}

impl OnnxNetwork {
    pub(super) fn load(info: &BackboneInfo, bytes: Vec<u8>) -> Result<Self> {
        let declared_shape = Model::from_bytes(&bytes)?.input_shape();
        let fixed_batch = declared_shape.first().copied().flatten();
        let [channels, height, width] = info.image_shape();
        check_input_shape([fixed_batch.unwrap_or(1), channels, height, width])?;
        let described_shape = [fixed_batch, Some(channels), Some(height), Some(width)];
        ensure!(declared_shape == described_shape, "{DAMAGED}");
        Ok(Self {
            session: Session::load(bytes.clone())?,
            bytes,
            fixed_batch,
        })
    }

    pub(super) fn write<'a>(&'a self, file: &mut Writer<'a>, prefix: &str) {
        file.add(&format!("{prefix}onnx"), &[self.bytes.len()], &self.bytes);
    }

    pub(super) fn read(info: &BackboneInfo, file: &Reader<'_>, prefix: &str) -> Result<Self> {
        Self::load(
            info,
            file.bytes::<u8>(&format!("{prefix}onnx"), None)?.to_vec(),
        )
    }

    /// The n × dim features of n × height × width × channels images.
    pub(super) fn features(
        &self,
        info: &BackboneInfo,
        images: &[f32],
        threads: usize,
    ) -> Result<Vec<f32>> {
        // The batches do not depend on the number of threads, so neither does the result.
        let pixels = info.height * info.width;
        let best_batch_size = (BATCH_PIXELS / pixels).clamp(1, MAX_BATCH);
        let batch_size = self.fixed_batch.unwrap_or(best_batch_size);
        let batches = images.chunks(batch_size * info.image_len());

        let batches_in_flight = PIXELS_IN_FLIGHT / (batch_size * pixels);
        let workers = threads.min(batches_in_flight).min(batches.len()).max(1);

        let mut results = vec![Ok(Vec::new()); batches.len()];
        let queue = Mutex::new(batches.zip(&mut results));
        let next_batch = || queue.lock().ok()?.next();
        let work = |worker: usize| {
            // A pool each: in a shared one, a waiting thread would start further batches and hold all
            // their memory. The shares differ by one at most, and add up to `threads`.
            let pool = ThreadPool::new((threads + worker) / workers);
            while let Some((batch, result)) = next_batch() {
                *result = self.batch_features(info, batch, &pool);
                if result.is_err() {
                    // An empty queue stops the other workers.
                    while next_batch().is_some() {}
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
        let features_by_batch = results.into_iter().collect::<Result<Vec<_>>>()?;
        Ok(features_by_batch.concat())
    }

    fn batch_features(
        &self,
        info: &BackboneInfo,
        images: &[f32],
        pool: &ThreadPool,
    ) -> Result<Vec<f32>> {
        let count = images.len() / info.image_len();
        let batch_size = self.fixed_batch.unwrap_or(count);

        // NHWC to NCHW. Blank images fill up a batch of a fixed size.
        let mut planes = Vec::with_capacity(batch_size * info.image_len());
        for image in images.chunks(info.image_len()) {
            for channel in 0..info.channels {
                planes.extend(image[channel..].iter().step_by(info.channels));
            }
        }
        planes.resize(batch_size * info.image_len(), 0.0);

        let input_shape = [batch_size, info.channels, info.height, info.width];
        let output = self.session.run(input_shape, &planes, pool)?;
        let expected_shape = [batch_size, info.dim];
        ensure!(
            output.shape == expected_shape,
            "gave an output of {:?} where {expected_shape:?} was expected",
            output.shape
        );
        let mut features = output.values;
        features.truncate(count * info.dim);
        Ok(features)
    }
}
