//! SGD with Nesterov momentum, AdamW, and Muon with AdamW beside it.

use std::sync::Mutex;

use rayon::prelude::*;
use serde::Serialize;
use siamlda_kernels::Backend;

use super::Network;
use super::muon::Muon;
use super::slot::{Role, Slot};
use crate::base::choices::named_choices;
use crate::{Error, ErrorKind, Result};

/// Values for one task. It is fixed, so that sums do not depend on the number of threads.
pub(super) const CHUNK: usize = 1 << 14;
/// Added to Adam's moments, so that a dead unit's never decay into subnormal numbers, which are
/// slow.
const MOMENT_FLOOR: f32 = 1e-30;

named_choices! {
    /// How gradients change the weights.
    OptimizerKind "optimizer" {
        /// SGD with Nesterov momentum.
        Sgd "sgd",
        /// AdamW.
        AdamW "adamw",
        /// Muon on the convolutions' filters, and AdamW elsewhere.
        Muon "muon",
    }
}

/// What no setting changes. Every learner takes these from here.
#[derive(Clone, Copy, Debug, Serialize)]
pub(super) struct Constants {
    /// Nearly equal class means spike the gradient, so its length is limited to this.
    pub longest_gradient: f64,
    pub sgd_momentum: f32,
    /// β₁ and β₂.
    pub adam_decays: [f32; 2],
    pub adam_epsilon: f32,
    pub muon_momentum: f32,
    /// The Newton–Schulz polynomial of Jordan et al. (2024): `a s + b s³ + c s⁵`.
    pub muon_polynomial: [f32; 3],
    pub muon_iterations: usize,
}

pub(super) const CONSTANTS: Constants = Constants {
    longest_gradient: 5.0,
    sgd_momentum: 0.9,
    adam_decays: [0.9, 0.99],
    adam_epsilon: 1e-8,
    muon_momentum: 0.6,
    muon_polynomial: [3.4445, -4.7750, 2.0315],
    muon_iterations: 3,
};

/// All that a learner needs in order to turn gradients into steps.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct UpdateRule {
    /// One for each of the network's tensors, and `None` for those that are not trained.
    tensors: Vec<Option<TensorRule>>,
    /// From this step on, the weights are averaged.
    first_averaged_step: usize,
    constants: Constants,
}

#[derive(Clone, Copy, Debug, Serialize)]
struct TensorRule {
    method: OptimizerKind,
    peak_lr: f64,
    weight_decay: f64,
}

impl UpdateRule {
    /// `filter_lr` is the peak rate of the convolutions' filters, and `other_lr` that of the rest.
    pub(crate) fn new(
        network: &Network,
        kind: OptimizerKind,
        [filter_lr, other_lr]: [f64; 2],
        weight_decay: f64,
        first_averaged_step: usize,
    ) -> Self {
        let filter = TensorRule {
            method: kind,
            peak_lr: filter_lr,
            weight_decay,
        };
        let method = if kind == OptimizerKind::Muon {
            OptimizerKind::AdamW
        } else {
            kind
        };
        let linear = TensorRule {
            method,
            peak_lr: other_lr,
            weight_decay,
        };
        let tensors = network.slots().map(|slot| match slot.role {
            Role::Filter => Some(filter),
            Role::Linear => Some(linear),
            Role::Vector => Some(TensorRule {
                weight_decay: 0.0,
                ..linear
            }),
            Role::Fixed => None,
        });
        Self {
            tensors: tensors.collect(),
            first_averaged_step,
            constants: CONSTANTS,
        }
    }
}

/// The numbers of one step of one tensor.
#[derive(Clone, Copy)]
pub(crate) struct Rates {
    pub lr: f32,
    pub weight_decay: f32,
    /// The factor that limits the gradient's length.
    pub clip: f32,
}

/// Its arrays are laid out like the weights.
pub(super) struct Optimizer {
    rule: UpdateRule,
    pub momentum: Vec<f32>,
    pub squares: Vec<f32>,
    /// Empty until averaging begins.
    pub average: Vec<f32>,
    backend: Backend,
    /// Scratch memory for the filters that are stepped at the same time.
    idle_muons: Mutex<Vec<Muon>>,
}

/// One tensor's part of each flat array.
struct Tensor<'a> {
    slot: &'a Slot,
    rule: &'a TensorRule,
    weights: &'a mut [f32],
    gradient: &'a mut [f32],
    momentum: &'a mut [f32],
    squares: &'a mut [f32],
}

impl Optimizer {
    pub(super) fn new(
        rule: &UpdateRule,
        backend: Backend,
        momentum: Vec<f32>,
        squares: Vec<f32>,
        average: Vec<f32>,
    ) -> Self {
        Self {
            rule: rule.clone(),
            momentum,
            squares,
            average,
            backend,
            idle_muons: Mutex::default(),
        }
    }

    /// Takes step number `step` at the share `schedule` of the peak rates. It uses `gradient` up.
    pub(super) fn step(
        &mut self,
        step: usize,
        schedule: f64,
        network: &mut Network,
        gradient: &mut [f32],
    ) -> Result<()> {
        let length = norm(gradient);
        if !length.is_finite() {
            return Err(Error::new(
                ErrorKind::Diverged,
                "the gradient is not finite",
            ));
        }
        let clip = (CONSTANTS.longest_gradient / length).min(1.0) as f32;
        let slots = network.nodes.iter().flat_map(|node| node.slots());
        let arrays = [
            &mut network.weights[..],
            gradient,
            &mut self.momentum,
            &mut self.squares,
        ];
        let tensors = cut_into_tensors(slots.zip(&self.rule.tensors).collect(), arrays);
        let idle_muons = || {
            self.idle_muons
                .lock()
                .expect("no task panics with the lock")
        };
        // Most tensors are too small to share among threads, so threads take whole ones.
        tensors.into_par_iter().with_max_len(1).for_each(|tensor| {
            let Tensor {
                slot,
                rule,
                weights,
                gradient,
                momentum,
                squares,
            } = tensor;
            let rates = Rates {
                lr: (schedule * rule.peak_lr) as f32,
                weight_decay: rule.weight_decay as f32,
                clip,
            };
            match rule.method {
                OptimizerKind::Muon => {
                    let idle = idle_muons().pop();
                    let mut muon = idle.unwrap_or_else(|| Muon::new(self.backend));
                    muon.step(slot.matrix().1, rates, weights, gradient, momentum);
                    idle_muons().push(muon);
                }
                OptimizerKind::Sgd => sgd(rates, weights, gradient, momentum),
                OptimizerKind::AdamW => adamw(rates, step, weights, gradient, momentum, squares),
            }
        });
        self.add_to_average(step, &network.weights);
        Ok(())
    }

    fn add_to_average(&mut self, step: usize, weights: &[f32]) {
        let Some(already) = step.checked_sub(self.rule.first_averaged_step) else {
            return;
        };
        let share = 1.0 / (already + 1) as f32;
        self.average.resize(weights.len(), 0.0);
        for (mean, weight) in self.average.iter_mut().zip(weights) {
            *mean += (weight - *mean) * share;
        }
    }
}

/// The tensors that have a rule. `arrays` are the weights, gradient, momentum and squares.
fn cut_into_tensors<'a>(
    mut slots: Vec<(&'a Slot, &'a Option<TensorRule>)>,
    mut arrays: [&'a mut [f32]; 4],
) -> Vec<Tensor<'a>> {
    slots.sort_by_key(|(slot, _)| slot.range().start);
    let mut tensors = Vec::new();
    for (slot, rule) in slots {
        let length = slot.range().len();
        let parts = arrays.each_mut().map(|rest| rest.split_off_mut(..length));
        let [weights, gradient, momentum, squares] =
            parts.map(|part| part.expect("the arrays are laid out alike"));
        tensors.extend(rule.as_ref().map(|rule| Tensor {
            slot,
            rule,
            weights,
            gradient,
            momentum,
            squares,
        }));
    }
    tensors
}

/// The Euclidean length.
pub(crate) fn norm(values: &[f32]) -> f64 {
    let sums: Vec<f64> = values.par_chunks(CHUNK).map(sum_of_squares).collect();
    sums.iter().sum::<f64>().sqrt()
}

fn sum_of_squares(values: &[f32]) -> f64 {
    // Separate sums, so that the loop is vectorised.
    let mut sums = [0.0_f32; 16];
    let (groups, rest) = values.as_chunks::<16>();
    for group in groups {
        for (sum, value) in sums.iter_mut().zip(group) {
            *sum += value * value;
        }
    }
    let rest = rest.iter().map(|value| value * value);
    sums.into_iter().chain(rest).map(f64::from).sum()
}

fn sgd(rates: Rates, weights: &mut [f32], gradient: &[f32], momentum: &mut [f32]) {
    let chunks = (
        weights.par_chunks_mut(CHUNK),
        gradient.par_chunks(CHUNK),
        momentum.par_chunks_mut(CHUNK),
    );
    chunks
        .into_par_iter()
        .for_each(|(weights, gradient, momentum)| {
            let Rates {
                lr,
                weight_decay,
                clip,
            } = rates;
            for ((weight, gradient), momentum) in weights.iter_mut().zip(gradient).zip(momentum) {
                let gradient = clip * gradient + weight_decay * *weight;
                *momentum = CONSTANTS.sgd_momentum * *momentum + gradient;
                *weight -= lr * (gradient + CONSTANTS.sgd_momentum * *momentum);
            }
        });
}

/// One step of AdamW, whose moments are `means` and `squares`.
pub(crate) fn adamw(
    rates: Rates,
    step: usize,
    weights: &mut [f32],
    gradient: &[f32],
    means: &mut [f32],
    squares: &mut [f32],
) {
    // The moments start at zero, which these factors make up for.
    let corrections = CONSTANTS
        .adam_decays
        .map(|beta| 1.0 / (1.0 - beta.powf((step + 1) as f32)));
    let chunks = (
        weights.par_chunks_mut(CHUNK),
        gradient.par_chunks(CHUNK),
        means.par_chunks_mut(CHUNK),
        squares.par_chunks_mut(CHUNK),
    );
    chunks
        .into_par_iter()
        .for_each(|(weights, gradient, means, squares)| {
            let Rates {
                lr,
                weight_decay,
                clip,
            } = rates;
            let [beta1, beta2] = CONSTANTS.adam_decays;
            let [mean_correction, square_correction] = corrections;
            let moments = means.iter_mut().zip(squares);
            for ((weight, gradient), (mean, square)) in
                weights.iter_mut().zip(gradient).zip(moments)
            {
                let gradient = clip * gradient;
                *mean = beta1 * *mean + (1.0 - beta1) * gradient + MOMENT_FLOOR;
                *square = beta2 * *square + (1.0 - beta2) * gradient * gradient + MOMENT_FLOOR;
                let root = (*square * square_correction).sqrt() + CONSTANTS.adam_epsilon;
                *weight -= lr * (weight_decay * *weight + *mean * mean_correction / root);
            }
        });
}
