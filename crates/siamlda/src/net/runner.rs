//! Running a network without training it, on the CPU or on the runtime's device.

use std::sync::Arc;

use siamlda_kernels::Kernels;

use super::{Device, DeviceNetwork, Engine, Inferred, Layout, Mode, Network, Runtime};
use crate::{Error, Result};

/// Enough pixels to keep a thread busy, and few enough that a layer's output stays in its share of
/// the L3 cache.
const PIXELS_FOR_A_THREAD: usize = 1 << 16;
/// Batches grow with the threads only up to here, which bounds their memory.
const MOST_THREADS_COUNTED: usize = 16;
/// A device costs a wait for each batch, so its batches are large: 512 images of 32×32, which is
/// about a training batch.
const PIXELS_FOR_A_DEVICE: usize = 1 << 19;

/// The pixels of a batch that the current pool's threads share.
pub(crate) fn pixels_for_the_threads() -> usize {
    PIXELS_FOR_A_THREAD * rayon::current_num_threads().min(MOST_THREADS_COUNTED)
}

/// Each method but [`Self::load`] must be given the network that was loaded last.
pub(crate) trait Runner: Send {
    /// Must come first, and again whenever a weight has changed.
    fn load(&mut self, network: &Network) -> Result<()>;

    /// See [`DeviceNetwork::infer`].
    fn infer(&mut self, network: &Network, pixels: &[f32]) -> Result<Inferred>;

    /// See [`DeviceNetwork::measure`].
    fn measure(&mut self, network: &Network, pixels: &[f32]) -> Result<Vec<[f64; 2]>>;

    /// The pixels that a batch should have.
    fn pixels_in_batch(&self) -> usize;

    /// The CPU's kernels, for the products that follow the network.
    fn kernels(&mut self) -> &mut dyn Kernels;
}

impl Runtime {
    /// What runs networks here.
    pub(crate) fn runner(&self) -> Box<dyn Runner> {
        match self.device() {
            None => Box::new(Engine::new(self)),
            Some(device) => Box::new(DeviceRunner {
                device: Arc::clone(device),
                loaded: None,
                kernels: self.backend().kernels(),
            }),
        }
    }
}

impl Runner for Engine {
    fn load(&mut self, network: &Network) -> Result<()> {
        Engine::load(self, network);
        Ok(())
    }

    fn infer(&mut self, network: &Network, pixels: &[f32]) -> Result<Inferred> {
        let outputs = self.forward(network, pixels, &Mode::Infer).to_vec();
        let features = self.features(network, pixels).to_vec();
        Ok(Inferred { outputs, features })
    }

    fn measure(&mut self, network: &Network, pixels: &[f32]) -> Result<Vec<[f64; 2]>> {
        self.forward(network, pixels, &Mode::Measure);
        let moments = network.convs().flat_map(|(id, _)| self.moments(id));
        Ok(moments.copied().collect())
    }

    fn pixels_in_batch(&self) -> usize {
        pixels_for_the_threads()
    }

    fn kernels(&mut self) -> &mut dyn Kernels {
        &mut *self.kernels
    }
}

struct DeviceRunner {
    device: Arc<dyn Device>,
    loaded: Option<Box<dyn DeviceNetwork>>,
    kernels: Box<dyn Kernels>,
}

impl DeviceRunner {
    fn loaded(&mut self) -> Result<&mut Box<dyn DeviceNetwork>> {
        let loaded = self.loaded.as_mut();
        loaded.ok_or_else(|| Error::invalid("no network is loaded on the device"))
    }
}

impl Runner for DeviceRunner {
    fn load(&mut self, network: &Network) -> Result<()> {
        // The old one goes first, so that the device never holds both.
        self.loaded = None;
        let layout = Layout::of(network);
        self.loaded = Some(self.device.network(&layout, &network.weights)?);
        Ok(())
    }

    fn infer(&mut self, _: &Network, pixels: &[f32]) -> Result<Inferred> {
        self.loaded()?.infer(pixels)
    }

    fn measure(&mut self, _: &Network, pixels: &[f32]) -> Result<Vec<[f64; 2]>> {
        self.loaded()?.measure(pixels)
    }

    fn pixels_in_batch(&self) -> usize {
        PIXELS_FOR_A_DEVICE
    }

    fn kernels(&mut self) -> &mut dyn Kernels {
        &mut *self.kernels
    }
}
