//! From preprocessed images to descriptors in both spaces.

use std::sync::Mutex;

use rayon::prelude::*;
use siamlda_kernels::{Products, View};

use super::{Both, Descriptors};
use crate::Result;
use crate::data::image::mirror;
use crate::net::Runtime;
use crate::net::{Engine, Mode, Network};
use crate::stats::lda::Projection;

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

    pub(crate) fn apply(&self, engine: &mut Engine, mut features: Vec<f32>) -> Vec<f32> {
        let (width, rows) = (self.centre.len(), features.len() / self.centre.len());
        features.chunks_mut(width).for_each(|row| {
            row.iter_mut()
                .zip(&self.centre)
                .for_each(|(value, mean)| *value -= mean)
        });
        let mut out = vec![0.0; rows * self.dim()];
        let axes = View::new(&self.axes, self.dim(), width).transpose();
        engine.kernels.matmul(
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
        Self {
            centre: projection.centre.iter().map(|&mean| mean as f32).collect(),
            axes: projection.axes.to_f32(),
        }
    }
}

pub(crate) struct Encoder {
    /// Its outputs are the discriminant space.
    pub network: Network,
    pub mirror_view: bool,
    pub whitening: Whitening,
    /// An engine that has the filters packed, and the name of its kernels. Packing costs more than one image does.
    idle: Mutex<Option<(&'static str, Engine)>>,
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

    /// Describes `count` inputs, and hands over each batch with the index of its first input.
    pub(crate) fn run(
        &self,
        count: usize,
        read: Read<'_>,
        runtime: &Runtime,
        mut take: impl FnMut(usize, Both<Descriptors>) -> Result<()>,
    ) -> Result<()> {
        let idle = self.idle.try_lock().ok().and_then(|mut idle| idle.take());
        let mut engine = idle
            .filter(|(name, _)| *name == runtime.kernels())
            .map(|(_, engine)| engine)
            .unwrap_or_else(|| {
                let mut engine = Engine::new(runtime.path());
                engine.load(&self.network);
                engine
            });
        let result = encode(
            &mut engine,
            &self.network,
            self.mirror_view,
            count,
            read,
            |engine, first, outputs, features| {
                let discriminant = Descriptors::new(self.network.outputs(), outputs);
                let features =
                    Descriptors::new(self.whitening.dim(), self.whitening.apply(engine, features));
                take(
                    first,
                    Both {
                        discriminant,
                        features,
                    },
                )
            },
        );
        if let Ok(mut idle) = self.idle.try_lock() {
            *idle = Some((runtime.kernels(), engine));
        }
        result
    }
}

/// Runs a loaded engine over `count` inputs, and hands over each batch's first index, outputs and features.
pub(crate) fn encode(
    engine: &mut Engine,
    network: &Network,
    mirror_view: bool,
    count: usize,
    read: Read<'_>,
    mut take: impl FnMut(&mut Engine, usize, Vec<f32>, Vec<f32>) -> Result<()>,
) -> Result<()> {
    // Enough pixels to keep every thread busy, and few enough that a layer's output stays in the L3 cache.
    let pixels_in_batch = (1 << 16) * rayon::current_num_threads().min(16);
    let batch = (pixels_in_batch / (network.input[0] * network.input[1])).clamp(1, 1024);
    let mut pixels = Vec::new();
    for first in (0..count).step_by(batch) {
        pixels.resize(batch.min(count - first) * network.input_len(), 0.0);
        let results: Vec<_> = pixels
            .par_chunks_mut(network.input_len())
            .enumerate()
            .map(|(nth, out)| read(first + nth, out))
            .collect();
        results.into_iter().collect::<Result<()>>()?;
        let mut outputs = engine.forward(network, &pixels, &Mode::Infer).to_vec();
        let mut features = engine.features(network).to_vec();
        if mirror_view {
            let blend = |own: &mut [f32], other: &[f32]| {
                own.iter_mut()
                    .zip(other)
                    .for_each(|(a, b)| *a = 0.5 * (*a + b))
            };
            mirror(&mut pixels, network.input);
            blend(&mut outputs, engine.forward(network, &pixels, &Mode::Infer));
            blend(&mut features, engine.features(network));
        }
        take(engine, first, outputs, features)?;
    }
    Ok(())
}
