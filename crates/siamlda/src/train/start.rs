//! The weights and the learner that a new run starts with.

use super::Recipe;
use crate::Result;
use crate::data::Rows;
use crate::net::{Blueprint, CpuLearner, Engine, Layout, Learner, OptimizerKind, Runtime, State};

/// Enough pixels to estimate the covariance of small patches.
const WHITENING_PIXELS: usize = 500_000;

pub(crate) fn initial_state(recipe: &Recipe, train: &Rows<'_>) -> Result<State<'static>> {
    let mut network = recipe.network.clone();
    if recipe.closed_form {
        // The fit supplies the one layer.
        network.weights = vec![0.0; network.weight_count()];
    } else {
        network.initialise(recipe.seed, recipe.optimizer == OptimizerKind::Muon);
    }
    if let Some(earlier) = &recipe.earlier {
        network.inherit(earlier);
    } else if network.architecture.whitens() {
        let [height, width, _] = network.input;
        let sample = train.mixed(WHITENING_PIXELS.div_ceil(height * width));
        let every_row: Vec<usize> = (0..sample.len()).collect();
        network.fit_whitening(&super::batch::read_all(
            &sample,
            &every_row,
            network.input_len(),
        )?);
    }
    Ok(State::starting_from(network.weights))
}

impl Recipe {
    /// A learner on the runtime's device, or else on our own kernels.
    pub(crate) fn learner(&self, state: State<'_>, runtime: &Runtime) -> Result<Box<dyn Learner>> {
        match runtime.device() {
            // Without a step to take, there is nothing to send there.
            Some(device) if self.steps() > 0 => device.learner(&self.blueprint(), state),
            _ => Ok(Box::new(self.cpu_learner(state, runtime)?)),
        }
    }

    pub(crate) fn blueprint(&self) -> Blueprint<'_> {
        Blueprint {
            layout: Layout::of(&self.network),
            update_rule: &self.update_rule,
            seed: self.seed,
            batch_size: self.batch_size(),
        }
    }

    pub(crate) fn cpu_learner(&self, state: State<'_>, runtime: &Runtime) -> Result<CpuLearner> {
        CpuLearner::new(
            &self.network,
            &self.update_rule,
            self.seed,
            state,
            Engine::new(runtime),
        )
    }
}
