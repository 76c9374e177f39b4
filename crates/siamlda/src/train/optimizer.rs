//! SGD with Nesterov momentum, AdamW, and Muon with AdamW beside it.

use rayon::prelude::*;
use siamlda_kernels::Kernels;

use super::muon::Muon;
use crate::net::{Network, Role};
use crate::train::settings::{OptimizerKind, Recipe};

/// Values for one task. It is fixed, so that sums do not depend on the number of threads.
pub(super) const CHUNK: usize = 1 << 14;
/// Nearly equal class means spike the gradient, so its length is limited to this.
const LONGEST_GRADIENT: f64 = 5.0;
const SGD_MOMENTUM: f32 = 0.9;
const ADAM_DECAYS: [f32; 2] = [0.9, 0.99];

pub(super) fn norm(values: &[f32]) -> f64 {
    let squares = |chunk: &[f32]| {
        // Separate sums, so that the loop is vectorised.
        let (mut sums, (groups, rest)) = ([0.0_f32; 16], chunk.as_chunks::<16>());
        groups.iter().for_each(|group| {
            sums.iter_mut()
                .zip(group)
                .for_each(|(sum, value)| *sum += value * value)
        });
        sums.into_iter()
            .chain(rest.iter().map(|value| value * value))
            .map(f64::from)
            .sum::<f64>()
    };
    values
        .par_chunks(CHUNK)
        .map(squares)
        .collect::<Vec<f64>>()
        .iter()
        .sum::<f64>()
        .sqrt()
}

/// The moments are laid out like the weights.
pub(crate) struct Optimizer {
    pub momentum: Vec<f32>,
    /// Only Adam touches it, so elsewhere its pages take no memory.
    pub squares: Vec<f32>,
    muon: Muon,
}

impl Optimizer {
    pub(super) fn new(weights: usize) -> Self {
        Self {
            momentum: vec![0.0; weights],
            squares: vec![0.0; weights],
            muon: Muon::default(),
        }
    }

    /// Takes step number `step`, using up `gradient`, whose length is `length`.
    pub(super) fn step(
        &mut self,
        kernels: &mut dyn Kernels,
        recipe: &Recipe,
        step: usize,
        network: &mut Network,
        gradient: &mut [f32],
        length: f64,
    ) {
        let (schedule, clip) = (
            recipe.schedule(step),
            (LONGEST_GRADIENT / length).min(1.0) as f32,
        );
        for slot in recipe
            .network
            .slots()
            .filter(|slot| slot.role != Role::Fixed)
        {
            let (weights, gradient) = (slot.of_mut(&mut network.weights), slot.of_mut(gradient));
            let momentum = slot.of_mut(&mut self.momentum);
            let lr = (schedule
                * if slot.role == Role::Filter {
                    recipe.lr
                } else {
                    recipe.head_lr
                }) as f32;
            let decay = if slot.role == Role::Vector {
                0.0
            } else {
                recipe.weight_decay as f32
            };
            if (recipe.optimizer, slot.role) == (OptimizerKind::Muon, Role::Filter) {
                self.muon.step(
                    kernels,
                    slot.matrix().1,
                    [lr, clip],
                    weights,
                    gradient,
                    momentum,
                );
                continue;
            }
            let chunks = weights
                .par_chunks_mut(CHUNK)
                .zip(gradient.par_chunks(CHUNK))
                .zip(momentum.par_chunks_mut(CHUNK));
            if recipe.optimizer == OptimizerKind::Sgd {
                chunks.for_each(|((weights, gradient), momentum)| {
                    sgd([lr, decay, clip], weights, gradient, momentum)
                });
            } else {
                let chunks = chunks.zip(slot.of_mut(&mut self.squares).par_chunks_mut(CHUNK));
                chunks.for_each(|(((weights, gradient), momentum), squares)| {
                    adam(
                        [lr, decay, clip],
                        step,
                        weights,
                        gradient,
                        momentum,
                        squares,
                    );
                });
            }
        }
    }
}

fn sgd([lr, decay, clip]: [f32; 3], weights: &mut [f32], gradient: &[f32], momentum: &mut [f32]) {
    for ((weight, gradient), momentum) in weights.iter_mut().zip(gradient).zip(momentum) {
        let gradient = clip * gradient + decay * *weight;
        *momentum = SGD_MOMENTUM * *momentum + gradient;
        *weight -= lr * (gradient + SGD_MOMENTUM * *momentum);
    }
}

fn adam(
    [lr, decay, clip]: [f32; 3],
    step: usize,
    weights: &mut [f32],
    gradient: &[f32],
    means: &mut [f32],
    squares: &mut [f32],
) {
    let [first, second] = ADAM_DECAYS;
    let [first_bias, second_bias] =
        ADAM_DECAYS.map(|rate| 1.0 / (1.0 - rate.powf((step + 1) as f32)));
    for (((weight, gradient), mean), square) in
        weights.iter_mut().zip(gradient).zip(means).zip(squares)
    {
        let gradient = clip * gradient;
        // The offsets keep a dead unit's moments from decaying into subnormal numbers, which are slow.
        *mean = first * *mean + (1.0 - first) * gradient + 1e-30;
        *square = second * *square + (1.0 - second) * gradient * gradient + 1e-30;
        *weight -=
            lr * (decay * *weight + *mean * first_bias / ((*square * second_bias).sqrt() + 1e-8));
    }
}
