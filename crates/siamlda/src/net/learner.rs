//! What the training loop needs of whatever holds the weights and takes the steps.

use std::borrow::Cow;

use super::Engine;
use crate::Result;

/// Images and their labels.
#[derive(Clone, Default)]
pub struct Batch {
    /// Images × rows × columns × channels, normalised and augmented.
    pub pixels: Vec<f32>,
    /// One for each image.
    pub labels: Vec<usize>,
}

/// One process's part of each batch: every `world`th image, from number `rank` on.
#[derive(Clone, Copy, Debug)]
pub struct Share {
    /// This process, counted from 0.
    pub rank: usize,
    /// The number of processes.
    pub world: usize,
}

impl Share {
    /// The whole batch.
    pub const ALL: Self = Self { rank: 0, world: 1 };
}

/// All that steps change. Each array is laid out like the network's weights.
pub struct State<'a> {
    /// The weights themselves.
    pub weights: Cow<'a, [f32]>,
    /// The optimiser's running mean of the gradient.
    pub momentum: Cow<'a, [f32]>,
    /// Adam's running mean of the squared gradient.
    pub squares: Cow<'a, [f32]>,
    /// The mean of the last steps' weights. It is empty until averaging begins.
    pub average: Cow<'a, [f32]>,
}

impl State<'_> {
    /// The state before the first step.
    pub(crate) fn starting_from(weights: Vec<f32>) -> Self {
        Self {
            momentum: vec![0.0; weights.len()].into(),
            // Only Adam touches it, so elsewhere its pages take no memory.
            squares: vec![0.0; weights.len()].into(),
            average: Cow::default(),
            weights: weights.into(),
        }
    }
}

/// A copy of the weights, which stays with the learner's device unless it is called for.
pub type Snapshot = Box<dyn FnOnce() -> Result<Vec<f32>> + Send>;

/// A network and its optimiser, on some device. It is made from a [`State`], and keeps the weights
/// to itself: in a step only pixels, descriptors and their gradients cross.
pub trait Learner: Send {
    /// Runs the network on this process's share of a step's batch. Returns the outputs and the
    /// labels of the whole batch, since the loss compares its images with each other.
    fn forward(&mut self, step: usize, batch: &Batch) -> Result<(Vec<f64>, Vec<usize>)>;

    /// Finds the gradient of the weights from that of the outputs of the last forward pass.
    fn backward(&mut self, batch: &Batch, output_gradient: &[f64]) -> Result<()>;

    /// Takes step number `step`, at the share `schedule` of the peak learning rates.
    fn update(&mut self, step: usize, schedule: f64) -> Result<()>;

    /// The present weights.
    fn weights(&mut self) -> Result<Cow<'_, [f32]>>;

    /// A copy of the present weights, to fall back to.
    fn snapshot(&mut self) -> Result<Snapshot> {
        let weights = self.weights()?.into_owned();
        Ok(Box::new(|| Ok(weights)))
    }

    /// All that a checkpoint needs.
    fn state(&mut self) -> Result<State<'_>>;

    /// The CPU engine, if the learner runs on one. It also validates, so that its buffers serve
    /// twice.
    fn engine(&mut self) -> Option<&mut Engine> {
        None
    }

    /// The part of each batch that [`Self::forward`] wants.
    fn share(&self) -> Share {
        Share::ALL
    }

    /// Whether to stop after this step, given whether this process was `asked` to. All processes
    /// of a run must give the same answer.
    fn should_stop(&mut self, asked: bool) -> Result<bool> {
        Ok(asked)
    }
}
