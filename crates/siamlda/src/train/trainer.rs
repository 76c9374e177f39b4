//! One step of training, and the state that it changes.

use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use siamlda_linalg::Matrix;

use super::Epoch;
use super::optimizer::{Optimizer, norm};
use crate::base::rng::Rng;
use crate::data::Rows;
use crate::net::Runtime;
use crate::net::{Engine, Mode, Network};
use crate::train::batch::Batches;
use crate::train::settings::{OptimizerKind, Recipe};
use crate::{Error, ErrorKind, Result};

/// Enough pixels to estimate the covariance of small patches.
const WHITENING_PIXELS: usize = 500_000;

/// How far a run has come.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Progress {
    pub step: usize,
    /// The sum of the current epoch's losses.
    pub loss: f64,
    pub seconds: f64,
    pub history: Vec<Epoch>,
}

pub(crate) struct Trainer<'a> {
    pub recipe: &'a Recipe,
    pub train: &'a Rows<'a>,
    pub network: Network,
    pub engine: Engine,
    pub optimizer: Optimizer,
    /// The running mean of the weights, once averaging has begun.
    pub average: Vec<f32>,
    pub batches: Batches,
    pub progress: Progress,
    pub gradient: Vec<f32>,
    /// Whether the last batch's descriptors were all the same.
    pub collapsed: bool,
}

/// The network that a run starts from.
fn initial_network(recipe: &Recipe, train: &Rows<'_>) -> Result<Network> {
    let mut network = recipe.network.clone();
    if recipe.epochs == 0 {
        network.pass_through();
        return Ok(network);
    }
    network.initialise(recipe.seed, recipe.optimizer == OptimizerKind::Muon);
    if network
        .architecture
        .conv
        .first()
        .is_some_and(|conv| conv.whiten)
    {
        let sample = train.mixed(WHITENING_PIXELS.div_ceil(network.input[0] * network.input[1]));
        let mut images = vec![0.0; sample.len() * network.input_len()];
        images
            .par_chunks_mut(network.input_len())
            .enumerate()
            .try_for_each(|(index, out)| sample.read(index, out))?;
        network.fit_whitening(&images);
    }
    Ok(network)
}

impl<'a> Trainer<'a> {
    pub(crate) fn new(recipe: &'a Recipe, train: &'a Rows<'a>, runtime: &Runtime) -> Result<Self> {
        let count = recipe.network.weight_count();
        Ok(Self {
            recipe,
            train,
            network: initial_network(recipe, train)?,
            engine: Engine::new(runtime.path()),
            optimizer: Optimizer::new(count),
            average: Vec::new(),
            batches: Batches::new(recipe, &train.labels, 0),
            progress: Progress::default(),
            gradient: vec![0.0; count],
            collapsed: false,
        })
    }

    /// Samples a batch and learns from it.
    pub(super) fn step(&mut self) -> Result<()> {
        self.batches.advance(self.train)?;
        self.engine.clock.lap(None, "sampling");
        self.learn()
    }

    pub(super) fn learn(&mut self) -> Result<()> {
        let (loss, length) = self.differentiate()?;
        let (step, kernels) = (self.progress.step, &mut *self.engine.kernels);
        self.optimizer.step(
            kernels,
            self.recipe,
            step,
            &mut self.network,
            &mut self.gradient,
            length,
        );
        let first_averaged =
            self.recipe.steps() - (self.recipe.average * self.recipe.steps() as f64) as usize;
        if let Some(before) = step.checked_sub(first_averaged) {
            self.average.resize(self.gradient.len(), 0.0);
            let share = 1.0 / (before + 1) as f32;
            self.average
                .iter_mut()
                .zip(&self.network.weights)
                .for_each(|(mean, weight)| *mean += (weight - *mean) * share);
        }
        self.engine.clock.lap(None, "optimiser");
        self.progress.step += 1;
        self.progress.loss += loss;
        Ok(())
    }

    /// Fills `gradient` from the current batch. Returns the loss and the gradient's length.
    pub(super) fn differentiate(&mut self) -> Result<(f64, f64)> {
        let (Batches { pixels, labels, .. }, step) = (&self.batches, self.progress.step);
        let diverged = || {
            let advice = format!(
                "lower `lr=` from {}, or check the data for extreme values",
                self.recipe.lr
            );
            Error::new(
                ErrorKind::Diverged,
                format_args!("the loss is not finite at step {}; {advice}", step + 1),
            )
        };
        self.engine.load(&self.network);
        let mode = Mode::Train(Rng::new(self.recipe.seed, "dropout").at(step));
        let (outputs, width) = (
            self.engine.forward(&self.network, pixels, &mode),
            self.network.outputs(),
        );
        if !outputs.iter().all(|value| value.is_finite()) {
            return Err(diverged());
        }
        self.collapsed = outputs.chunks(width).all(|row| row == &outputs[..width]);
        let loss = self
            .recipe
            .loss
            .evaluate(Matrix::from_f32(labels.len(), width, outputs), labels)?;
        self.engine.clock.lap(None, "loss");
        self.engine
            .backward(&self.network, pixels, &loss.gradient, &mut self.gradient);
        let length = norm(&self.gradient);
        if (loss.value + length).is_finite() {
            Ok((loss.value, length))
        } else {
            Err(diverged())
        }
    }
}
