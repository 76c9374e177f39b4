//! Timing whole training steps and inference on random images.

use std::fmt::{self, Display};
use std::sync::Arc;
use std::time::Instant;

use serde::Serialize;

use super::Job;
use super::trainer::Trainer;
use crate::base::error::ensure;
use crate::base::rng::Rng;
use crate::data::Dataset;
use crate::data::ImageSize;
use crate::data::image::Image;
use crate::model::encode;
use crate::net::Architecture;
use crate::net::Runtime;
use crate::train::settings::Settings;
use crate::{Result, Silent};

const CLASSES: usize = 10;

/// What `siamlda bench --json` prints. Rates are medians.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Benchmark {
    /// The kernels that ran.
    pub kernels: String,
    /// The threads that ran them.
    pub threads: usize,
    /// The images in a batch.
    pub batch_size: usize,
    /// Sampling, augmentation, forward, loss, backward and optimiser.
    pub train_images_per_second: f64,
    /// One view of each image, from loaded pixels to descriptors.
    pub infer_images_per_second: f64,
    /// The most that these threads reach on products in registers, in 10⁹ operations a second.
    pub peak_gflops: f64,
    /// Training's operations, counted as direct convolutions, over the peak. Winograd's method can take it past 1.
    pub train_share_of_peak: f64,
    /// The same for inference.
    pub infer_share_of_peak: f64,
    /// The mean time of each part of a training step.
    pub layers: Vec<LayerTime>,
}

/// One part of a training step.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct LayerTime {
    /// The layer and the pass.
    pub name: String,
    /// Its time in one step.
    pub milliseconds: f64,
}

/// Times the network and recipe of `settings`: about `seconds` of training, and half as long of inference.
///
/// Images have the size and channels that a network of the paper was made for, and are otherwise 32×32 in colour.
pub fn benchmark(settings: &Settings, seconds: f64, runtime: &Runtime) -> Result<Benchmark> {
    ensure!(
        (0.0..=3600.0).contains(&seconds),
        "a benchmark can take from 0 to 3600 seconds"
    );
    let mut settings = settings.with_preset();
    settings.validate()?;
    let [height, width, channels] = settings
        .arch
        .as_deref()
        .and_then(Architecture::paper)
        .map_or([32, 32, 3], |paper| paper.1);
    settings
        .img_size
        .get_or_insert(ImageSize::new(height, width));
    let count = settings
        .batch_size
        .get_or_insert(500)
        .next_multiple_of(CLASSES)
        .max(2 * CLASSES);
    (settings.epochs, settings.val_fraction) = (Some(1_000_000), Some(0.0));
    let mut rng = Rng::new(0, "bench");
    let mut image = || {
        Image::from_u8(
            height,
            width,
            channels,
            (0..height * width * channels)
                .map(|_| rng.below(256) as u8)
                .collect(),
        )
    };
    let labels: Vec<String> = (0..count)
        .map(|index| (index % CLASSES).to_string())
        .collect();
    let data = Dataset::from_images((0..count).map(|_| image()).collect::<Result<_>>()?)
        .with_labels(&labels)?;
    let quiet = runtime.clone().with_monitor(Arc::new(Silent));
    runtime.install(|| {
        measure(
            &Job::prepare(&data, None, &settings, false, &quiet)?,
            seconds,
            runtime,
        )
    })
}

fn measure(job: &Job, seconds: f64, runtime: &Runtime) -> Result<Benchmark> {
    ensure!(
        job.recipe.epochs > 0,
        "the closed-form LDA has no training step to time"
    );
    let rows = job.training_rows();
    let mut trainer = Trainer::new(&job.recipe, &rows, runtime)?;
    trainer.step()?;
    trainer.engine.clock.start();
    let (step_time, steps) = median_time(seconds, runtime, || trainer.step())?;
    let layer =
        |(convolution, part, time): &(Option<usize>, &str, std::time::Duration)| LayerTime {
            name: convolution.map_or(part.to_string(), |index| {
                let block = &trainer.network.conv[index];
                let ([height, width, inputs], outputs) = (block.input, block.filter.matrix().1);
                format!(
                    "conv {} ({inputs}→{outputs} at {height}×{width}) {part}",
                    index + 1
                )
            }),
            milliseconds: time.as_secs_f64() * 1e3 / steps as f64,
        };
    let layers = trainer.engine.clock.laps.iter().map(layer).collect();

    let (network, engine, batch_size) = (
        &trainer.network,
        &mut trainer.engine,
        job.recipe.batch_size(),
    );
    engine.load(network);
    let infer = || {
        encode(
            engine,
            network,
            false,
            batch_size,
            &|index, out| rows.read(index, out),
            |_, _, _, _| Ok(()),
        )
    };
    let infer_time = median_time(seconds / 2.0, runtime, infer)?.0;

    let path = runtime.path();
    let burn = || {
        let started = Instant::now();
        rayon::broadcast(|_| path.kernels().peak_flops_loop(6_000_000))
            .iter()
            .sum::<f64>()
            / started.elapsed().as_secs_f64()
    };
    let peak = (0..5).map(|_| burn()).fold(0.0, f64::max);
    let operations = 2.0 * network.multiplications() * batch_size as f64;
    Ok(Benchmark {
        kernels: runtime.kernels().into(),
        threads: runtime.threads(),
        batch_size,
        train_images_per_second: batch_size as f64 / step_time,
        infer_images_per_second: batch_size as f64 / infer_time,
        peak_gflops: peak / 1e9,
        train_share_of_peak: 3.0 * operations / step_time / peak,
        infer_share_of_peak: operations / infer_time / peak,
        layers,
    })
}

impl Job {
    /// The rate of training steps, in multiplications of the forward pass a second.
    pub(crate) fn measure_rate(&self, runtime: &Runtime) -> Result<f64> {
        let rows = self.training_rows();
        let mut trainer = Trainer::new(&self.recipe, &rows, runtime)?;
        let recipe = &self.recipe;
        let step = || {
            trainer
                .batches
                .advance(&rows)
                .and_then(|()| trainer.differentiate())
                .map(drop)
        };
        Ok(
            recipe.network.multiplications() * recipe.batch_size() as f64
                / median_time(1.0, runtime, step)?.0,
        )
    }
}

/// Repeats `work` for `seconds`, and at least three times. Returns its median time and the number of runs.
fn median_time(
    seconds: f64,
    runtime: &Runtime,
    mut work: impl FnMut() -> Result<()>,
) -> Result<(f64, usize)> {
    let mut times: Vec<f64> = Vec::new();
    while times.len() < 3 || times.iter().sum::<f64>() < seconds {
        let started = Instant::now();
        work()?;
        times.push(started.elapsed().as_secs_f64());
        runtime.monitor().check_stop()?;
    }
    times.sort_by(f64::total_cmp);
    Ok((times[times.len() / 2], times.len()))
}

impl Display for Benchmark {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            kernels,
            threads,
            batch_size,
            peak_gflops,
            ..
        } = self;
        writeln!(
            out,
            "{kernels} kernels, {threads} threads, batch {batch_size}, peak {peak_gflops:.0} GFLOP/s"
        )?;
        let line = |name, rate: f64, share: f64| {
            format!(
                "{name:<10} {rate:>8.0} images/s  {:>4.0}% of peak",
                100.0 * share
            )
        };
        writeln!(
            out,
            "{}",
            line(
                "training",
                self.train_images_per_second,
                self.train_share_of_peak
            )
        )?;
        write!(
            out,
            "{}",
            line(
                "inference",
                self.infer_images_per_second,
                self.infer_share_of_peak
            )
        )
    }
}
