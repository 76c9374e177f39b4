//! From preprocessed images to descriptors in both spaces.

use std::sync::Mutex;

use rayon::prelude::*;
use siamlda_kernels::{Kernels, Products, View};

use super::{Both, Descriptors};
use crate::Result;
use crate::data::image::mirror;
use crate::net::{Network, Runner, Runtime};
use crate::stats::lda::Projection;

const MOST_IMAGES_IN_BATCH: usize = 1024;

/// Writes input `index`, preprocessed, to the buffer.
pub(crate) type Read<'a> = &'a (dyn Fn(usize, &mut [f32]) -> Result<()> + Sync);

/// `features ↦ axes · (features − centre)`
pub(crate) struct Whitening {
    pub centre: Vec<f32>,
    pub axes: Vec<f32>,
}

impl Whitening {
    pub(crate) fn dim(&self) -> usize {
        self.axes.len() / self.centre.len()
    }

    pub(crate) fn apply(&self, kernels: &mut dyn Kernels, mut features: Vec<f32>) -> Vec<f32> {
        let width = self.centre.len();
        let rows = features.len() / width;
        for row in features.chunks_mut(width) {
            for (value, mean) in row.iter_mut().zip(&self.centre) {
                *value -= mean;
            }
        }
        let mut out = vec![0.0; rows * self.dim()];
        let axes = View::new(&self.axes, self.dim(), width).transpose();
        kernels.matmul(
            View::new(&features, rows, width),
            axes,
            Products::F32,
            &mut out,
        );
        out
    }
}

impl From<Projection> for Whitening {
    fn from(projection: Projection) -> Self {
        let centre = projection.centre.iter().map(|&mean| mean as f32).collect();
        Self {
            centre,
            axes: projection.axes.to_f32(),
        }
    }
}

pub(crate) struct Encoder {
    /// Its outputs are the discriminant space.
    pub network: Network,
    pub mirror_view: bool,
    pub whitening: Whitening,
    /// An engine that has the filters packed, and the name of its kernels. Packing costs more than
    /// one image does.
    idle: Mutex<Option<(&'static str, Box<dyn Runner>)>>,
}

impl Encoder {
    pub(crate) fn new(network: Network, mirror_view: bool, whitening: Whitening) -> Self {
        Self {
            network,
            mirror_view,
            whitening,
            idle: Mutex::default(),
        }
    }

    /// Empty descriptors to append to.
    pub(crate) fn no_descriptors(&self) -> Both<Descriptors> {
        Both {
            discriminant: Descriptors::new(self.network.outputs(), Vec::new()),
            features: Descriptors::new(self.whitening.dim(), Vec::new()),
        }
    }

    /// Describes `count` inputs, and hands over each batch with the index of its first input.
    pub(crate) fn run(
        &self,
        count: usize,
        read: Read<'_>,
        runtime: &Runtime,
        mut take: impl FnMut(usize, Both<Descriptors>) -> Result<()>,
    ) -> Result<()> {
        let Self {
            network,
            mirror_view,
            whitening,
            ..
        } = self;
        let mut runner = self.loaded_runner(runtime)?;
        let describe = |kernels: &mut dyn Kernels, batch: Encoded| {
            let features = whitening.apply(kernels, batch.features);
            let descriptors = Both {
                discriminant: Descriptors::new(network.outputs(), batch.outputs),
                features: Descriptors::new(whitening.dim(), features),
            };
            take(batch.first, descriptors)
        };
        let result = encode(&mut *runner, network, *mirror_view, count, read, describe);
        // A model must not hold on to a device's memory.
        if runtime.device().is_none()
            && let Ok(mut idle) = self.idle.try_lock()
        {
            *idle = Some((runtime.kernels(), runner));
        }
        result
    }

    fn loaded_runner(&self, runtime: &Runtime) -> Result<Box<dyn Runner>> {
        let idle = self.idle.try_lock().ok().and_then(|mut idle| idle.take());
        if let Some((kernels, runner)) = idle
            && kernels == runtime.kernels()
            && runtime.device().is_none()
        {
            return Ok(runner);
        }
        let mut runner = runtime.runner();
        runner.load(&self.network)?;
        Ok(runner)
    }
}

/// What a network gives for a batch of inputs, a row for each.
pub(crate) struct Encoded {
    /// The index of the first input.
    pub first: usize,
    pub outputs: Vec<f32>,
    /// Before whitening.
    pub features: Vec<f32>,
}

/// Runs a loaded network over `count` inputs, and hands over each batch.
pub(crate) fn encode(
    runner: &mut dyn Runner,
    network: &Network,
    mirror_view: bool,
    count: usize,
    read: Read<'_>,
    mut take: impl FnMut(&mut dyn Kernels, Encoded) -> Result<()>,
) -> Result<()> {
    let [height, width, _] = network.input;
    let batch_size = (runner.pixels_in_batch() / (height * width)).clamp(1, MOST_IMAGES_IN_BATCH);
    let mut pixels = Vec::new();
    for first in (0..count).step_by(batch_size) {
        pixels.resize(batch_size.min(count - first) * network.input_len(), 0.0);
        let images = pixels.par_chunks_mut(network.input_len()).enumerate();
        // Collected first, so that the error is the first image's whatever the threads did.
        let results: Vec<_> = images.map(|(nth, out)| read(first + nth, out)).collect();
        results.into_iter().collect::<Result<()>>()?;

        let mut inferred = runner.infer(network, &pixels)?;
        if mirror_view {
            mirror(&mut pixels, network.input);
            let mirrored = runner.infer(network, &pixels)?;
            average_into(&mut inferred.outputs, &mirrored.outputs);
            average_into(&mut inferred.features, &mirrored.features);
        }
        let batch = Encoded {
            first,
            outputs: inferred.outputs,
            features: inferred.features,
        };
        take(runner.kernels(), batch)?;
    }
    Ok(())
}

fn average_into(values: &mut [f32], others: &[f32]) {
    for (value, other) in values.iter_mut().zip(others) {
        *value = 0.5 * (*value + other);
    }
}
