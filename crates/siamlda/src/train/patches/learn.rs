//! Training patch layers on kept tokens, by softmax and AdamW.
//!
//! There is a layer for each fold, which never learns from that fold, and a last one that learns
//! from all. They train side by side, since reading the tokens is much of the work.
//!
//! A class learns only from its best patches, so it stays with whichever it starts on. From a random
//! start those are often background, whose tokens have heard of the rest through attention. So the
//! first steps learn from each image's rarest patches.
//!
//! The KL loss suits these layers less: in grouped cross-validation it tied with softmax on solar
//! cells, and lost ten points on magnetic tiles.

use std::sync::Arc;

use rayon::prelude::*;

use super::standardisation::Standardisation;
use super::tokens::Tokens;
use crate::Result;
use crate::base::rng::Rng;
use crate::model::backbone::best_patches;
use crate::net::{Rates, Runtime, adamw};

const STEPS: usize = 200;
const STEPS_ON_RAREST: usize = 40;
/// A batch has as many images as there are classes, within these bounds.
const BATCH: [usize; 2] = [16, 32];
/// A patch is rare if it lies far from all of so many random ones.
const USUAL_PATCHES: usize = 128;
const RATE: f32 = 0.002;
const WEIGHT_DECAY: f32 = 0.3;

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
pub(super) struct Slope {
    pub patches: Vec<usize>,
    pub slope: f32,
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
        let rarest = self.rarest_patches(&standardisation, &mut rng, runtime);
        let zeros = vec![0.0; self.tokens[0].width() + 1];
        let unit = Unit {
            weights: zeros.clone(),
            means: zeros.clone(),
            squares: zeros,
        };
        let mut units = vec![unit; self.layers * self.classes];
        let weights_of =
            |units: &[Unit]| standardisation.folded_into(units.iter().map(|unit| &*unit.weights));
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
            let batch_size = self.classes.clamp(BATCH[0], BATCH[1]);
            let batch: Vec<usize> = (0..batch_size).map(draw).collect();
            let layers = weights_of(&units);
            let slopes = batch.par_iter().map(|&image| {
                let tokens = &self.tokens[image];
                let pooled = match step {
                    ..STEPS_ON_RAREST => layers.pool_given(tokens, &rarest[image]),
                    _ => layers.pool(tokens, self.best, runtime),
                };
                self.slopes(image, &pooled, batch_size)
            });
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
        Ok(weights_of(&units))
    }

    /// For each image, the patches that lie farthest from their nearest usual one.
    fn rarest_patches(
        &self,
        standardisation: &Standardisation,
        rng: &mut Rng,
        runtime: &Runtime,
    ) -> Vec<Vec<usize>> {
        let half_square = |patch: &[f32]| 0.5 * patch.iter().map(|it| it * it).sum::<f32>();
        let patches = self.tokens[0].patches();
        // ½‖x − u‖² = ½‖x‖² − (u·x − ½‖u‖²), and the bracket is a linear layer.
        let usual = (0..USUAL_PATCHES).map(|_| {
            let image = &self.tokens[rng.below(self.tokens.len())];
            let mut unit = standardisation.patch(image, rng.below(patches));
            unit.push(-half_square(&unit));
            unit
        });
        let usual: Vec<Vec<f32>> = usual.collect();
        let usual = standardisation.folded_into(usual.iter().map(Vec::as_slice));
        let rarest = |tokens: &Arc<Tokens>| {
            let scores = tokens.scores(&usual.weights, runtime);
            let distance = |patch: usize| {
                let nearness = scores[patch..].iter().step_by(patches).zip(&usual.biases);
                let nearest = nearness.fold(f32::MIN, |most, (score, bias)| most.max(score + bias));
                half_square(&standardisation.patch(tokens, patch)) - nearest
            };
            best_patches(&Vec::from_iter((0..patches).map(distance)), self.best).0
        };
        self.tokens.par_iter().map(rarest).collect()
    }

    /// One for each unit, from what each has `pooled` of an image.
    fn slopes(&self, image: usize, pooled: &[(Vec<usize>, f32)], batch_size: usize) -> Vec<Slope> {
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
                    slope: f32::from(has_a_say) * error / batch_size as f32,
                });
            }
        }
        slopes
    }
}

impl Layers {
    /// For each unit, these `patches` of an image and their mean score.
    fn pool_given(&self, tokens: &Tokens, patches: &[usize]) -> Vec<(Vec<usize>, f32)> {
        let mut mean = vec![0.0; tokens.width()];
        for &patch in patches {
            tokens.add_patch(patch, 1.0 / patches.len() as f32, &mut mean);
        }
        let units = self.weights.chunks(mean.len()).zip(&self.biases);
        let pool = |(weights, bias): (&[f32], &f32)| {
            let score: f32 = weights.iter().zip(&mean).map(|(a, b)| a * b).sum();
            (patches.to_vec(), score + bias)
        };
        units.map(pool).collect()
    }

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

impl Unit {
    /// The rate rises over the first twentieth of the steps, and then falls straight to zero.
    fn update(&mut self, gradient: &[f32], step: usize) {
        let progress = (step + 1) as f32 / (STEPS + 1) as f32;
        let rates = Rates {
            lr: RATE * (20.0 * progress).min((1.0 - progress) / 0.95),
            weight_decay: WEIGHT_DECAY,
            clip: 1.0,
        };
        let (means, squares) = (&mut self.means, &mut self.squares);
        adamw(rates, step, &mut self.weights, gradient, means, squares);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::backbone::Map;
    use crate::net::Precision;

    const PATCHES: usize = 60;
    const WIDTH: usize = 32;

    /// One patch shows the image's class. All the others hint at it, as attention makes them.
    fn tokens(label: usize, marked: usize, rng: &mut Rng) -> Arc<Tokens> {
        let mut values: Vec<f32> = (0..PATCHES * WIDTH).map(|_| rng.normal()).collect();
        for patch in values.chunks_mut(WIDTH) {
            patch[10 + label] += 0.5;
        }
        values[marked * WIDTH + label] += 12.0;
        let map = Map {
            depth: 1,
            shape: [1, PATCHES, WIDTH],
            patches: &values,
            class_token: &[],
        };
        Arc::new(Tokens::new(Vec::new(), &[map]))
    }

    #[test]
    fn a_class_peaks_on_its_mark_and_no_layer_learns_from_its_own_fold() {
        let runtime = Runtime::new(Some(2), Precision::F32).unwrap();
        let mut rng = Rng::new(0, "tokens");
        let labels: Vec<usize> = (0..90).map(|image| image % 3).collect();
        let images = labels
            .iter()
            .zip(0..)
            .map(|(&label, at)| tokens(label, at % PATCHES, &mut rng));
        let images: Vec<Arc<Tokens>> = images.collect();
        let examples = Examples {
            tokens: &images,
            labels: &labels,
            classes: 3,
            folds: &[0; 90],
            layers: 2,
            best: 1,
        };
        let layers = examples.learn(0, &runtime).unwrap();
        assert!(
            layers.weights[..3 * WIDTH]
                .iter()
                .all(|weight| weight.abs() < 1e-6)
        );
        for marked in 0..PATCHES {
            let label = marked % 3;
            let pooled = layers.pool(&tokens(label, marked, &mut rng), 1, &runtime);
            let (patches, score) = &pooled[3 + label];
            assert_eq!(patches, &[marked]);
            assert!(pooled[3..].iter().all(|(_, other)| other <= score));
        }
    }
}
