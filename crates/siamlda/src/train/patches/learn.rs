//! Training patch layers on kept tokens, by softmax and AdamW.
//!
//! There is a layer for each fold, which never learns from that fold, and a last one that learns
//! from all. They train side by side, since reading the tokens is much of the work.

use std::sync::Arc;

use rayon::prelude::*;

use super::tokens::Tokens;
use crate::Result;
use crate::base::rng::Rng;
use crate::model::backbone::best_patches;
use crate::net::Runtime;

const STEPS: usize = 300;
const BATCH: usize = 32;
const RATE: f32 = 0.002;
const WEIGHT_DECAY: f32 = 0.3;
/// Adam's decays of the mean and of the mean square.
const DECAYS: [f32; 2] = [0.9, 0.99];
/// The patches from which each channel's mean and deviation are measured.
const PATCHES_TO_STANDARDISE: usize = 20_000;

/// The images that the layers learn from.
pub(super) struct Examples<'a> {
    pub tokens: &'a [Arc<Tokens>],
    pub labels: &'a [usize],
    pub classes: usize,
    /// Each image's fold, which is the layer that must not learn from it.
    pub folds: &'a [usize],
    pub layers: usize,
    /// How many patches make a class's score.
    pub best: usize,
}

/// One class of one layer: its weights on standardised tokens, then its bias, and Adam's moments.
#[derive(Clone)]
struct Unit {
    weights: Vec<f32>,
    means: Vec<f32>,
    squares: Vec<f32>,
}

/// How the loss of one image depends on one unit: on which patches, and how steeply.
struct Slope {
    patches: Vec<usize>,
    slope: f32,
}

/// Each channel's mean, and the inverse of its deviation.
struct Standardisation {
    centre: Vec<f32>,
    scale: Vec<f32>,
}

/// Layers × classes units that read raw tokens.
pub(super) struct Layers {
    /// Units × channels.
    pub weights: Vec<f32>,
    pub biases: Vec<f32>,
}

impl Examples<'_> {
    pub(super) fn learn(&self, seed: u64, runtime: &Runtime) -> Result<Layers> {
        let mut rng = Rng::new(seed, "patch layer");
        let standardisation = Standardisation::of(self.tokens);
        let zeros = vec![0.0; self.tokens[0].width() + 1];
        let mut units = Vec::new();
        for _ in 0..self.classes {
            // Small, but enough that each class starts from other patches.
            let spread = 0.1 / (zeros.len() as f32).sqrt();
            units.push(Unit {
                weights: zeros.iter().map(|_| spread * rng.normal()).collect(),
                means: zeros.clone(),
                squares: zeros.clone(),
            });
        }
        let mut units: Vec<Unit> = (0..self.layers).flat_map(|_| units.clone()).collect();
        let mut members = vec![Vec::new(); self.classes];
        for (image, &label) in self.labels.iter().enumerate() {
            members[label].push(image);
        }
        members.retain(|images| !images.is_empty());

        for step in 0..STEPS {
            // Every class is equally likely, however rare.
            let draw = |_| {
                let images = &members[rng.below(members.len())];
                images[rng.below(images.len())]
            };
            let batch: Vec<usize> = (0..BATCH).map(draw).collect();
            let layers = standardisation.folded_into(&units);
            let slopes = batch
                .par_iter()
                .map(|&image| self.slopes(image, &layers, runtime));
            let slopes: Vec<Vec<Slope>> = slopes.collect();
            units.par_iter_mut().enumerate().for_each(|(index, unit)| {
                let own = slopes.iter().map(|slopes| &slopes[index]);
                let images = batch.iter().map(|&image| &*self.tokens[image]);
                unit.update(&standardisation.gradient(images.zip(own)), step);
            });
            runtime
                .monitor()
                .progress("patches", "steps", step + 1, STEPS)?;
        }
        Ok(standardisation.folded_into(&units))
    }

    /// One for each unit.
    fn slopes(&self, image: usize, layers: &Layers, runtime: &Runtime) -> Vec<Slope> {
        let pooled = layers.pool(&self.tokens[image], self.best, runtime);
        let mut slopes = Vec::new();
        for (layer, of_classes) in pooled.chunks(self.classes).enumerate() {
            let scores = of_classes.iter().map(|(_, score)| *score);
            let highest = scores.clone().fold(f32::NEG_INFINITY, f32::max);
            let total: f32 = scores.map(|score| (score - highest).exp()).sum();
            let has_a_say = layer != self.folds[image];
            for (class, (patches, score)) in of_classes.iter().enumerate() {
                let target = f32::from(class == self.labels[image]);
                let error = (score - highest).exp() / total - target;
                slopes.push(Slope {
                    patches: patches.clone(),
                    slope: f32::from(has_a_say) * error / BATCH as f32,
                });
            }
        }
        slopes
    }
}

impl Layers {
    /// For each unit, its `best` patches of an image and their mean score.
    pub(super) fn pool(
        &self,
        tokens: &Tokens,
        best: usize,
        runtime: &Runtime,
    ) -> Vec<(Vec<usize>, f32)> {
        let scores = tokens.scores(&self.weights, runtime);
        let units = scores.chunks(tokens.patches()).zip(&self.biases);
        let pool = |(scores, bias)| {
            let (patches, mean) = best_patches(scores, best);
            (patches, mean + bias)
        };
        units.map(pool).collect()
    }
}

impl Standardisation {
    fn of(images: &[Arc<Tokens>]) -> Self {
        let (patches, width) = (images[0].patches(), images[0].width());
        let mut rng = Rng::new(0, "standardising");
        let mut sums = vec![[0.0_f64; 2]; width];
        for _ in 0..PATCHES_TO_STANDARDISE.min(images.len() * patches) {
            let mut patch = vec![0.0; width];
            images[rng.below(images.len())].add_patch(rng.below(patches), 1.0, &mut patch);
            for ([sum, squares], value) in sums.iter_mut().zip(patch) {
                *sum += f64::from(value);
                *squares += f64::from(value * value);
            }
        }
        let count = PATCHES_TO_STANDARDISE.min(images.len() * patches) as f64;
        let moments = sums.iter().map(|[sum, squares]| {
            let mean = sum / count;
            let variance = (squares / count - mean * mean).max(1e-6);
            (mean as f32, variance.sqrt().recip() as f32)
        });
        let (centre, scale) = moments.unzip();
        Self { centre, scale }
    }

    fn folded_into(&self, units: &[Unit]) -> Layers {
        let width = self.scale.len();
        let mut weights = Vec::with_capacity(units.len() * width);
        let mut biases = Vec::new();
        for unit in units {
            let start = weights.len();
            weights.extend(unit.weights.iter().zip(&self.scale).map(|(a, b)| a * b));
            let at_centre = weights[start..]
                .iter()
                .zip(&self.centre)
                .map(|(a, b)| a * b);
            biases.push(unit.weights[width] - at_centre.sum::<f32>());
        }
        Layers { weights, biases }
    }

    /// In a unit's weights and its bias. Only the best patches of an image have a slope.
    fn gradient<'a>(&self, batch: impl Iterator<Item = (&'a Tokens, &'a Slope)>) -> Vec<f32> {
        /// Most classes are far too unlikely to be worth the time.
        const NEGLIGIBLE_SLOPE: f32 = 1e-5;
        let mut gradient = vec![0.0; self.scale.len()];
        let mut bias = 0.0;
        for (tokens, own) in batch.filter(|(_, it)| it.slope.abs() > NEGLIGIBLE_SLOPE) {
            let share = own.slope / own.patches.len() as f32;
            for &patch in &own.patches {
                tokens.add_patch(patch, share, &mut gradient);
            }
            bias += own.slope;
        }
        for ((slope, centre), scale) in gradient.iter_mut().zip(&self.centre).zip(&self.scale) {
            *slope = (*slope - bias * centre) * scale;
        }
        gradient.push(bias);
        gradient
    }
}

impl Unit {
    /// The rate rises over the first twentieth of the steps, and then falls straight to zero.
    fn update(&mut self, gradient: &[f32], step: usize) {
        let progress = (step + 1) as f32 / (STEPS + 1) as f32;
        let rate = RATE * (20.0 * progress).min((1.0 - progress) / 0.95);
        let shrink = 1.0 - rate * WEIGHT_DECAY;
        let [of_mean, of_square] = DECAYS;
        let [mean_bias, square_bias] = DECAYS.map(|decay| 1.0 - decay.powi(step as i32 + 1));
        let moments = self.means.iter_mut().zip(&mut self.squares);
        for ((weight, (mean, square)), slope) in self.weights.iter_mut().zip(moments).zip(gradient)
        {
            *mean += (1.0 - of_mean) * (slope - *mean);
            *square += (1.0 - of_square) * (slope * slope - *square);
            let direction = *mean / mean_bias / ((*square / square_bias).sqrt() + 1e-8);
            *weight = shrink * *weight - rate * direction;
        }
    }
}
