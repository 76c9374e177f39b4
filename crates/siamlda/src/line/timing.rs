//! Timing a trained model.

use std::fmt::{self, Display};
use std::time::Instant;

use serde::Serialize;

use super::predictor::noise_image;
use crate::Result;
use crate::base::error::ensure;
use crate::data::Dataset;
use crate::model::Model;
use crate::net::Runtime;

/// A batch takes about this long, so that the cost of a call does not count.
const BATCH_SECONDS: f64 = 0.25;
/// The images of a batch, at least and at most.
const BATCH_SIZES: [usize; 2] = [16, 1024];

/// What `siamlda bench MODEL --json` prints. Times run from pixels of the model's input size to the
/// prediction, so they leave out reading, decoding and shrinking a file.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ModelBenchmark {
    /// The kernels that ran.
    pub kernels: String,
    /// The threads that ran them.
    pub threads: usize,
    /// The median time for one image on its own.
    pub latency_ms: f64,
    /// The longest such time.
    pub slowest_ms: f64,
    /// The images that were timed on their own.
    pub single_images: usize,
    /// The images in a batch.
    pub batch_size: usize,
    /// The median rate in such batches.
    pub infer_images_per_second: f64,
}

impl ModelBenchmark {
    /// Times predictions for about `seconds`: single images for half of that, and then batches.
    pub fn measure(model: &Model, seconds: f64, runtime: &Runtime) -> Result<Self> {
        ensure!(
            (0.0..=3600.0).contains(&seconds),
            "a benchmark can take from 0 to 3600 seconds"
        );
        let image = noise_image(model)?;
        let silent = runtime.silenced();
        runtime.install(|| {
            let predictor = model.predictor(&silent)?;
            let predict_one = || predictor.predict(&image).map(drop);
            let singles = sorted_times(seconds / 2.0, runtime, predict_one)?;
            let latency = singles[singles.len() / 2];

            let [fewest, most] = BATCH_SIZES;
            let batch_size = ((BATCH_SECONDS / latency) as usize).clamp(fewest, most);
            let batch = Dataset::from_images(vec![image.clone(); batch_size]);
            let predict_batch = || model.predict(&batch, &silent).map(drop);
            let batches = sorted_times(seconds / 2.0, runtime, predict_batch)?;
            Ok(Self {
                kernels: runtime.kernels().into(),
                threads: runtime.threads(),
                latency_ms: 1e3 * latency,
                slowest_ms: 1e3 * singles[singles.len() - 1],
                single_images: singles.len(),
                batch_size,
                infer_images_per_second: batch_size as f64 / batches[batches.len() / 2],
            })
        })
    }
}

/// Repeats `work` for `seconds`, and at least three times.
pub(crate) fn sorted_times(
    seconds: f64,
    runtime: &Runtime,
    mut work: impl FnMut() -> Result<()>,
) -> Result<Vec<f64>> {
    let first_started = Instant::now();
    let mut times = Vec::new();
    while times.len() < 3 || first_started.elapsed().as_secs_f64() < seconds {
        let started = Instant::now();
        work()?;
        times.push(started.elapsed().as_secs_f64());
        runtime.monitor().check_stop()?;
    }
    times.sort_by(f64::total_cmp);
    Ok(times)
}

impl Display for ModelBenchmark {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(out, "{} kernels, {} threads", self.kernels, self.threads)?;
        writeln!(
            out,
            "one image  {:>8.2} ms; the slowest of {} took {:.2} ms",
            self.latency_ms, self.single_images, self.slowest_ms
        )?;
        write!(
            out,
            "batches    {:>8.0} images/s, {} at a time",
            self.infer_images_per_second, self.batch_size
        )
    }
}
