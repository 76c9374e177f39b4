//! Layers learn on standardised tokens, while the kept tokens stay as they are.

use std::sync::Arc;

use super::learn::{Layers, Slope};
use super::tokens::Tokens;
use crate::base::rng::Rng;

/// The patches from which each channel's mean and deviation are measured.
const PATCHES_TO_STANDARDISE: usize = 20_000;

/// Each channel's mean, and the inverse of its deviation.
pub(super) struct Standardisation {
    centre: Vec<f32>,
    scale: Vec<f32>,
}

impl Standardisation {
    pub(super) fn of(images: &[Arc<Tokens>]) -> Self {
        let (patches, width) = (images[0].patches(), images[0].width());
        let mut rng = Rng::new(0, "standardising");
        let mut sums = vec![[0.0_f64; 2]; width];
        let count = PATCHES_TO_STANDARDISE.min(images.len() * patches);
        for _ in 0..count {
            let mut patch = vec![0.0; width];
            images[rng.below(images.len())].add_patch(rng.below(patches), 1.0, &mut patch);
            for ([sum, squares], value) in sums.iter_mut().zip(patch) {
                *sum += f64::from(value);
                *squares += f64::from(value * value);
            }
        }
        let count = count as f64;
        let moments = sums.iter().map(|[sum, squares]| {
            let mean = sum / count;
            let variance = (squares / count - mean * mean).max(1e-6);
            (mean as f32, variance.sqrt().recip() as f32)
        });
        let (centre, scale) = moments.unzip();
        Self { centre, scale }
    }

    /// A patch in standard units.
    pub(super) fn patch(&self, tokens: &Tokens, patch: usize) -> Vec<f32> {
        let mut values: Vec<f32> = self.centre.iter().map(|mean| -mean).collect();
        tokens.add_patch(patch, 1.0, &mut values);
        for (value, scale) in values.iter_mut().zip(&self.scale) {
            *value *= scale;
        }
        values
    }

    /// The same units for raw tokens. Each is its weights on standardised ones, and then its bias.
    pub(super) fn folded_into<'a>(&self, units: impl Iterator<Item = &'a [f32]>) -> Layers {
        let width = self.scale.len();
        let mut weights = Vec::new();
        let mut biases = Vec::new();
        for unit in units {
            let start = weights.len();
            weights.extend(unit.iter().zip(&self.scale).map(|(a, b)| a * b));
            let at_centre = weights[start..]
                .iter()
                .zip(&self.centre)
                .map(|(a, b)| a * b);
            biases.push(unit[width] - at_centre.sum::<f32>());
        }
        Layers { weights, biases }
    }

    /// In a unit's weights and its bias. Only the best patches of an image have a slope.
    pub(super) fn gradient<'a>(
        &self,
        batch: impl Iterator<Item = (&'a Tokens, &'a Slope)>,
    ) -> Vec<f32> {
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
