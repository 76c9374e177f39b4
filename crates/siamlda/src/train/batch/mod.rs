//! Training batches: which images, and what is done to them.

mod augment;
mod sampler;

use rayon::prelude::*;

use self::sampler::Sampler;
use super::{Augment, Recipe};
use crate::Result;
use crate::base::rng::Rng;
use crate::data::Rows;
use crate::net::{Batch, Share};

/// The sequence of batches of a run. It depends on the seed alone.
pub(crate) struct Batches {
    sampler: Sampler,
    share: Share,
    shape: [usize; 3],
    augment: Augment,
    seed: u64,
    step: usize,
    /// The images before augmentation.
    clean: Vec<f32>,
    batch: Batch,
}

impl Batches {
    /// Starts at `step`. `labels` are those of the rows that [`Self::advance`] will be given.
    pub(crate) fn new(recipe: &Recipe, labels: &[usize], step: usize, share: Share) -> Self {
        // Item `turn · images + i` is image `i` after that many quarter turns, in its own class.
        let turns = recipe.augment.copies_of_a_class();
        let turned = |turn| labels.iter().map(move |label| label * turns + turn);
        let labels = (0..turns).flat_map(turned).collect();
        let mut sampler = Sampler::new(
            labels,
            recipe.classes_per_batch,
            recipe.images_per_class,
            recipe.seed,
        );
        for _ in 0..step {
            sampler.advance();
        }
        Self {
            sampler,
            share,
            shape: recipe.network.input,
            augment: recipe.augment,
            seed: recipe.seed,
            step,
            clean: Vec::new(),
            batch: Batch::default(),
        }
    }

    /// As [`Self::advance`], but the batch is the caller's, so the next can be prepared meanwhile.
    pub(crate) fn take(&mut self, rows: &Rows<'_>) -> Result<Batch> {
        self.advance(rows)?;
        Ok(std::mem::take(&mut self.batch))
    }

    /// This process's share of the next batch.
    pub(crate) fn advance(&mut self, rows: &Rows<'_>) -> Result<&Batch> {
        self.sampler.advance();
        let draws = self.sampler.batch();
        let Share { rank, world } = self.share;
        let Batch { pixels, labels } = &mut self.batch;
        labels.clear();
        labels.extend(
            draws
                .iter()
                .skip(rank)
                .step_by(world)
                .map(|draw| draw.label),
        );
        let length = self.shape.iter().product();
        pixels.resize(labels.len() * length, 0.0);
        self.clean.resize(pixels.len(), 0.0);

        let streams = Rng::new(self.seed, "augment").at(self.step);
        let first_flips = Rng::new(self.seed, "flips");
        let images = pixels
            .par_chunks_mut(length)
            .zip(self.clean.par_chunks_mut(length));
        images
            .enumerate()
            .with_min_len(4)
            .try_for_each(|(nth, (out, clean))| -> Result<()> {
                let position = rank + nth * world;
                let draw = draws[position];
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
                    streams.at(position),
                    clean,
                    out,
                );
                Ok(())
            })?;
        self.step += 1;
        Ok(&self.batch)
    }
}

/// The pixels of some rows, without augmentation. An image has `length` values.
pub(super) fn read_all(rows: &Rows<'_>, indices: &[usize], length: usize) -> Result<Vec<f32>> {
    let mut pixels = vec![0.0; indices.len() * length];
    let images = pixels.par_chunks_mut(length).zip(indices);
    images.try_for_each(|(out, &index)| rows.read(index, out))?;
    Ok(pixels)
}
