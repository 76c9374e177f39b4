//! From preprocessed images to descriptors in both spaces.

use std::sync::Mutex;

use rayon::prelude::*;
use siamlda_kernels::{Kernels, Products, View};

use super::{Both, Descriptors};
use crate::Result;
use crate::data::image::mirror;
use crate::net::{Network, Runner, Runtime};
use crate::stats::clusters::scale_to_unit_length;
use crate::stats::lda::Projection;

const MOST_IMAGES_IN_BATCH: usize = 1024;

/// Writes input `index`, preprocessed, to the buffer.
pub(crate) type Read<'a> = &'a (dyn Fn(usize, &mut [f32]) -> Result<()> + Sync);

/// `features ↦ axes · (features − centre)`, perhaps scaled to one length.
#[derive(Clone)]
pub(crate) struct Whitening {
    pub centre: Vec<f32>,
    pub axes: Vec<f32>,
    pub length: Option<f32>,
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
        if let Some(length) = self.length {
            out.chunks_mut(self.dim()).for_each(scale_to_unit_length);
            out.iter_mut().for_each(|value| *value *= length);
        }
        out
    }
}

/// Axes that are mostly zeros, as a file has them.
pub(super) struct Bands {
    /// For each axis, where its run of values starts and ends.
    pub bounds: Vec<u64>,
    /// Those runs, one after another.
    pub values: Vec<f32>,
}

impl Bands {
    /// Wider ones are stored whole, so that a small file cannot ask for gigabytes.
    const WIDEST: usize = 8192;

    /// `None` unless they save two thirds of the room.
    pub(super) fn of(whitening: &Whitening) -> Option<Self> {
        let width = whitening.centre.len();
        let mut bounds = Vec::new();
        let mut values = Vec::new();
        for axis in whitening.axes.chunks(width) {
            let start = axis.iter().position(|&value| value != 0.0).unwrap_or(0);
            let end = axis.iter().rposition(|&value| value != 0.0);
            let end = end.map_or(0, |last| last + 1);
            bounds.extend([start as u64, end as u64]);
            values.extend(&axis[start..end]);
        }
        let is_small = whitening.dim().max(width) <= Self::WIDEST;
        (is_small && 3 * values.len() < whitening.axes.len()).then_some(Self { bounds, values })
    }

    /// `None` if they are damaged.
    pub(super) fn axes(&self, width: usize) -> Option<Vec<f32>> {
        let (bounds, _) = self.bounds.as_chunks();
        if !(1..=Self::WIDEST).contains(&width) || bounds.len() > Self::WIDEST {
            return None;
        }
        let mut axes = vec![0.0; bounds.len() * width];
        let mut values = &self.values[..];
        for (axis, &[start, end]) in axes.chunks_mut(width).zip(bounds) {
            let run = axis.get_mut(start as usize..end as usize)?;
            run.copy_from_slice(values.split_off(..run.len())?);
        }
        Some(axes).filter(|axes| axes.iter().all(|value| value.is_finite()))
    }
}

impl From<Projection> for Whitening {
    fn from(projection: Projection) -> Self {
        let centre = projection.centre.iter().map(|&mean| mean as f32).collect();
        Self {
            centre,
            axes: projection.axes.to_f32(),
            length: None,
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bands_give_the_axes_back_unless_they_are_damaged() {
        let mut axes = vec![0.0; 3 * 8];
        axes[..3].copy_from_slice(&[1.0, 0.0, 2.0]);
        axes[23] = 3.0;
        let centre = vec![0.0; 8];
        let whitening = Whitening {
            centre,
            axes,
            length: None,
        };
        let mut bands = Bands::of(&whitening).unwrap();
        assert_eq!(bands.values, [1.0, 0.0, 2.0, 3.0]);
        assert_eq!(bands.axes(8), Some(whitening.axes));
        assert_eq!(bands.axes(7), None);
        bands.bounds[3] = 5;
        assert_eq!(bands.axes(8), None);
    }
}
