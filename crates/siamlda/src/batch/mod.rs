//! Training batches: which images, and what is done to them.

mod augment;
mod sampler;

use rayon::prelude::*;

pub(crate) use self::augment::mirror;
use self::sampler::Sampler;
use crate::Result;
use crate::data::Samples;
use crate::rng::Rng;
use crate::settings::{Augment, Recipe};

/// Some rows of loaded samples, with their labels.
#[derive(Clone)]
pub(crate) struct Rows<'a> {
    pub samples: &'a Samples,
    pub rows: Vec<usize>,
    /// One for each of `rows`.
    pub labels: Vec<usize>,
}

impl<'a> Rows<'a> {
    pub(crate) fn all(samples: &'a Samples, labels: &[usize]) -> Self {
        Self { samples, rows: (0..samples.len()).collect(), labels: labels.to_vec() }
    }

    pub(crate) fn len(&self) -> usize {
        self.rows.len()
    }

    pub(crate) fn read(&self, index: usize, out: &mut [f32]) -> Result<()> {
        self.samples.read(self.rows[index], out)
    }

    pub(crate) fn pick(&self, indices: &[usize]) -> Self {
        let pick = |from: &[usize]| indices.iter().map(|&index| from[index]).collect();
        Self { samples: self.samples, rows: pick(&self.rows), labels: pick(&self.labels) }
    }

    /// At most `limit` rows, from each class in turn, so that any run of them mixes the classes.
    pub(crate) fn mixed(&self, limit: usize) -> Self {
        let mut order: Vec<usize> = (0..self.len()).collect();
        Rng::new(0, "mixing").shuffle(&mut order);
        let mut seen = vec![0_usize; self.labels.iter().max().map_or(0, |last| last + 1)];
        let mut turn = |index: usize| (seen[self.labels[index]] += 1, seen[self.labels[index]]).1;
        let mut turns: Vec<(usize, usize)> = order.into_iter().map(|index| (turn(index), index)).collect();
        turns.sort_by_key(|&(turn, _)| turn);
        self.pick(&turns.iter().take(limit).map(|&(_, index)| index).collect::<Vec<_>>())
    }
}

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
        let labels = (0..turns).flat_map(|turn| labels.iter().map(move |label| label * turns + turn)).collect();
        let mut sampler = Sampler::new(labels, recipe.classes_per_batch, recipe.images_per_class, recipe.seed);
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
    pub(crate) fn advance_share(&mut self, rows: &Rows<'_>, rank: usize, world: usize) -> Result<()> {
        self.sampler.advance();
        let (batch, length) = (self.sampler.batch(), self.shape.iter().product());
        self.labels.clear();
        self.labels.extend(batch.iter().skip(rank).step_by(world).map(|draw| draw.label));
        self.pixels.resize(self.labels.len() * length, 0.0);
        self.clean.resize(self.labels.len() * length, 0.0);
        let (stream, first_flips) = (Rng::new(self.seed, "augment").at(self.step), Rng::new(self.seed, "flips"));
        self.step += 1;
        let images = self.pixels.par_chunks_mut(length).zip(self.clean.par_chunks_mut(length));
        images.enumerate().with_min_len(4).try_for_each(|(nth, (out, clean))| {
            let (position, draw) = (rank + nth * world, batch[rank + nth * world]);
            rows.read(draw.item % rows.len(), clean)?;
            // Alternating shows both sides of an image sooner than tossing a coin does.
            let flipped = (first_flips.at(draw.item).below(2) + draw.visit) % 2 == 1;
            let view = augment::View { flipped, quarter_turns: draw.item / rows.len() };
            augment::apply(self.augment, self.shape, view, stream.at(position), clean, out);
            Ok(())
        })
    }
}
