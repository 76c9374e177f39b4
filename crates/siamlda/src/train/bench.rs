//! Timing whole training steps and inference on random images.

use std::fmt::{self, Display};
use std::time::Instant;

use serde::Serialize;

use super::{
    Batches, Job, Plan, Progress, Screened, Settings, Splits, Trainer, initial_state, loss_of_step,
};
use crate::Result;
use crate::base::error::ensure;
use crate::base::rng::Rng;
use crate::data::{Dataset, Image, ImageSize};
use crate::line::sorted_times;
use crate::model::{Frozen, encode};
use crate::net::{Architecture, CpuLearner, Network, NodeId, Runtime};

const CLASSES: usize = 10;
/// A batch holds equally many images of each class, so some sizes need fewer classes.
const FEWEST_CLASSES: usize = 4;
/// As many as [`Frozen`] hands its backbone at a time.
const BACKBONE_BATCH: usize = 16;
const USUAL_INPUT: [usize; 3] = [32, 32, 3];
const USUAL_BATCH: usize = 500;
/// More than any benchmark gets through, so that its run never ends.
const ENDLESS_EPOCHS: usize = 1_000_000;
/// Some tens of milliseconds of products.
const PEAK_ROUNDS: usize = 6_000_000;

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
    /// With a backbone, from resized pixels to its features. The other rates are then the head's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub backbone_images_per_second: Option<f64>,
    /// The most that these threads reach on products in registers, in 10⁹ operations a second.
    pub peak_gflops: f64,
    /// Training's operations, counted as direct convolutions, over the peak. Winograd's method can
    /// take it past 1.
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

/// Times the network and recipe of `settings`: about `seconds` of training, and half as long of
/// inference.
///
/// Images have the size and channels that a network of the paper was made for, and are otherwise
/// 32×32 in colour.
pub fn benchmark(settings: &Settings, seconds: f64, runtime: &Runtime) -> Result<Benchmark> {
    ensure!(
        (0.0..=3600.0).contains(&seconds),
        "a benchmark can take from 0 to 3600 seconds"
    );
    let mut settings = settings.with_preset();
    settings.validate()?;
    let paper = settings.arch.as_deref().and_then(Architecture::paper);
    let input = paper.map_or(USUAL_INPUT, |(_, input)| input);
    let batch_size = settings.batch_size.unwrap_or(USUAL_BATCH);
    settings.batch_size = Some(batch_size);
    settings.img_size = settings
        .img_size
        .or(Some(ImageSize::new(input[0], input[1])));
    settings.epochs = Some(ENDLESS_EPOCHS);
    settings.val_fraction = Some(0.0);
    let classes = classes_for(batch_size);
    let count = batch_size.next_multiple_of(classes).max(2 * classes);
    let data = random_images(count, classes, input)?;
    runtime.install(|| {
        let quiet = runtime.silenced();
        let screened = Screened::new(&data, None, false, quiet.monitor())?;
        let splits = Splits::of(&screened, &settings)?;
        let plan = Plan::of_one_network(settings, splits, &quiet)?;
        measure(&Job::untried(&plan, &quiet)?, seconds, runtime)
    })
}

/// The most classes that share a batch evenly, with at least two images each.
fn classes_for(batch_size: usize) -> usize {
    let fits = |&classes: &usize| batch_size.is_multiple_of(classes) && batch_size >= 2 * classes;
    (FEWEST_CLASSES..=CLASSES).rfind(fits).unwrap_or(CLASSES)
}

fn random_images(
    count: usize,
    classes: usize,
    [height, width, channels]: [usize; 3],
) -> Result<Dataset> {
    let mut rng = Rng::new(0, "bench");
    let mut images = Vec::new();
    for _ in 0..count {
        let pixels = (0..height * width * channels)
            .map(|_| rng.below(256) as u8)
            .collect();
        images.push(Image::from_u8(height, width, channels, pixels)?);
    }
    let labels: Vec<String> = (0..count)
        .map(|index| (index % classes).to_string())
        .collect();
    Dataset::from_images(images).with_labels(&labels)
}

fn measure(job: &Job, seconds: f64, runtime: &Runtime) -> Result<Benchmark> {
    ensure!(
        !job.recipe.closed_form,
        "the closed-form LDA has no training step to time"
    );
    let (step_time, steps, mut learner) = time_steps(job, seconds, runtime)?;
    let CpuLearner {
        network, engine, ..
    } = &mut learner;
    let layers = engine.clock.laps.iter().map(|lap| LayerTime {
        name: part_name(network, lap.node, lap.part),
        milliseconds: lap.time.as_secs_f64() * 1e3 / steps as f64,
    });
    let layers = layers.collect();

    let batch_size = job.recipe.batch_size();
    let rows = job.training_rows();
    let read = |index, out: &mut [f32]| rows.read(index, out);
    engine.load(network);
    let infer = || encode(engine, network, false, batch_size, &read, |_, _| Ok(()));
    let (infer_time, _) = median_time(seconds / 2.0, runtime, infer)?;

    let time_backbone = |frozen| backbone_rate(frozen, seconds, runtime);
    let backbone_images_per_second = job.frozen.as_ref().map(time_backbone).transpose()?;

    let peak = (0..5).map(|_| peak_flops(runtime)).fold(0.0, f64::max);
    let operations = 2.0 * network.multiplications() * batch_size as f64;
    Ok(Benchmark {
        kernels: runtime.kernels().into(),
        threads: runtime.threads(),
        batch_size,
        train_images_per_second: batch_size as f64 / step_time,
        infer_images_per_second: batch_size as f64 / infer_time,
        backbone_images_per_second,
        peak_gflops: peak / 1e9,
        // The two gradients each cost as much as the forward pass.
        train_share_of_peak: 3.0 * operations / step_time / peak,
        infer_share_of_peak: operations / infer_time / peak,
        layers,
    })
}

fn backbone_rate(frozen: &Frozen, seconds: f64, runtime: &Runtime) -> Result<f64> {
    let images = BACKBONE_BATCH.max(runtime.threads());
    let mut rng = Rng::new(0, "bench");
    let mut pixels = vec![0.0; images * frozen.preprocess.len()];
    pixels.fill_with(|| rng.within(2.0));
    let run = || frozen.backbone.features(&pixels, runtime).map(drop);
    let (time, _) = median_time(seconds, runtime, run)?;
    Ok(images as f64 / time)
}

/// Returns the median time of a step, their number, and the learner, whose clock has their parts.
fn time_steps(job: &Job, seconds: f64, runtime: &Runtime) -> Result<(f64, usize, CpuLearner)> {
    let rows = job.training_rows();
    let mut learner = job
        .recipe
        .cpu_learner(initial_state(&job.recipe, &rows)?, runtime)?;
    let mut trainer = Trainer::new(&job.recipe, &rows, &mut learner, Progress::default());
    // The first step allocates the buffers.
    trainer.step()?;
    if let Some(engine) = trainer.learner.engine() {
        engine.clock.start();
    }
    let (time, steps) = median_time(seconds, runtime, || trainer.step())?;
    Ok((time, steps, learner))
}

fn part_name(network: &Network, conv: Option<NodeId>, part: &str) -> String {
    let Some(id) = conv else { return part.into() };
    let number = network
        .convs()
        .take_while(|&(other, _)| other <= id)
        .count();
    let node = &network.nodes[id];
    let [height, width, inputs] = network.nodes[node.inputs[0]].shape;
    let [_, _, outputs] = node.shape;
    format!("conv {number} ({inputs}→{outputs} at {height}×{width}) {part}")
}

/// The operations a second that all threads reach together on products in registers.
fn peak_flops(runtime: &Runtime) -> f64 {
    let backend = runtime.backend();
    let started = Instant::now();
    let operations = rayon::broadcast(|_| backend.kernels().peak_flops_loop(PEAK_ROUNDS));
    operations.iter().sum::<f64>() / started.elapsed().as_secs_f64()
}

impl Job {
    /// The rate of training steps, in multiplications of the forward pass a second. It takes no
    /// update, since a sweep's first run may be one that diverges.
    pub(crate) fn measure_rate(&self, runtime: &Runtime) -> Result<f64> {
        let recipe = &self.recipe;
        let rows = self.training_rows();
        let mut learner = recipe.learner(initial_state(recipe, &rows)?, runtime)?;
        let mut batches = Batches::new(recipe, &rows.labels, 0, learner.share());
        let differentiate = || {
            let batch = batches.advance(&rows)?;
            let (outputs, labels) = learner.forward(0, batch)?;
            learner.backward(batch, &loss_of_step(recipe, 0, outputs, &labels)?.gradient)
        };
        let (time, _) = median_time(1.0, runtime, differentiate)?;
        Ok(recipe.network.multiplications() * recipe.batch_size() as f64 / time)
    }
}

/// The median of the [`sorted_times`], and their number.
pub(super) fn median_time(
    seconds: f64,
    runtime: &Runtime,
    work: impl FnMut() -> Result<()>,
) -> Result<(f64, usize)> {
    let times = sorted_times(seconds, runtime, work)?;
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
            "{kernels} kernels, {threads} threads, batch {batch_size}, \
             peak {peak_gflops:.0} GFLOP/s"
        )?;
        if let Some(rate) = self.backbone_images_per_second {
            writeln!(out, "{:<10} {rate:>8.0} images/s", "backbone")?;
        }
        for (name, rate, share) in [
            (
                "training",
                self.train_images_per_second,
                self.train_share_of_peak,
            ),
            (
                "inference",
                self.infer_images_per_second,
                self.infer_share_of_peak,
            ),
        ] {
            let percent = 100.0 * share;
            writeln!(
                out,
                "{name:<10} {rate:>8.0} images/s  {percent:>4.0}% of peak"
            )?;
        }
        Ok(())
    }
}
