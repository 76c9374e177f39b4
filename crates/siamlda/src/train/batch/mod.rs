//! Training batches: which images, and what is done to them.

mod augment;
mod sampler;

use rayon::prelude::*;

use self::sampler::Sampler;
use crate::Result;
use crate::base::rng::Rng;
use crate::data::Rows;
use crate::train::settings::{Augment, Recipe};

/// The sequence of batches of a run. It depends on the seed alone.
pub(crate) struct Batches {
    sampler: Sampler,
    shape: [usize; 3],
    augment: Augment,
    seed: u64,
    step: usize,
    /// The images before augmentation.
    clean: Vec<f32>,
    pub pixels: Vec<f32>,
    pub labels: Vec<usize>,
}

impl Batches {
    /// Starts at `step`. `labels` are those of the rows that [`Self::advance`] will be given.
    pub(crate) fn new(recipe: &Recipe, labels: &[usize], step: usize) -> Self {
        // Item `turn · images + i` is image `i` after that many quarter turns, in a class of its own.
        let turns = if recipe.augment.turn_classes { 4 } else { 1 };
        let labels = (0..turns)
            .flat_map(|turn| labels.iter().map(move |label| label * turns + turn))
            .collect();
        let mut sampler = Sampler::new(
            labels,
            recipe.classes_per_batch,
            recipe.images_per_class,
            recipe.seed,
        );
        (0..step).for_each(|_| sampler.advance());
        let (clean, pixels, labels) = Default::default();
        Self {
            sampler,
            shape: recipe.network.input,
            augment: recipe.augment,
            seed: recipe.seed,
            step,
            clean,
            pixels,
            labels,
        }
    }

    /// Fills `pixels` and `labels` with the next batch.
    pub(crate) fn advance(&mut self, rows: &Rows<'_>) -> Result<()> {
        self.advance_share(rows, 0, 1)
    }

    /// As [`Self::advance`], with only every `world`th image from number `rank` on: one process's share.
    pub(crate) fn advance_share(
        &mut self,
        rows: &Rows<'_>,
        rank: usize,
        world: usize,
    ) -> Result<()> {
        self.sampler.advance();
        let (batch, length) = (self.sampler.batch(), self.shape.iter().product());
        self.labels.clear();
        self.labels.extend(
            batch
                .iter()
                .skip(rank)
                .step_by(world)
                .map(|draw| draw.label),
        );
        self.pixels.resize(self.labels.len() * length, 0.0);
        self.clean.resize(self.labels.len() * length, 0.0);
        let (stream, first_flips) = (
            Rng::new(self.seed, "augment").at(self.step),
            Rng::new(self.seed, "flips"),
        );
        self.step += 1;
        let images = self
            .pixels
            .par_chunks_mut(length)
            .zip(self.clean.par_chunks_mut(length));
        images
            .enumerate()
            .with_min_len(4)
            .try_for_each(|(nth, (out, clean))| {
                let (position, draw) = (rank + nth * world, batch[rank + nth * world]);
                rows.read(draw.item % rows.len(), clean)?;
                // Alternating shows both sides of an image sooner than tossing a coin does.
                let flipped = (first_flips.at(draw.item).below(2) + draw.visit) % 2 == 1;
                let view = augment::View {
                    flipped,
                    quarter_turns: draw.item / rows.len(),
                };
                augment::apply(
                    self.augment,
                    self.shape,
                    view,
                    stream.at(position),
                    clean,
                    out,
                );
                Ok(())
            })
    }
}
