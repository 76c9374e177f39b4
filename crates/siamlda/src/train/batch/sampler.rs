//! Class-balanced batches of P classes × K images. Classes, and the images of each class, are
//! sampled without replacement: like cards, all are dealt before any comes again.

use crate::base::rng::Rng;

/// One image of a batch.
#[derive(Clone, Copy, Debug)]
pub(super) struct Draw {
    /// Its place in the labels that the sampler was given.
    pub item: usize,
    pub label: usize,
    /// How often it was drawn before.
    pub visit: usize,
}

/// Numbers that are dealt in a random order, and shuffled again when they run out.
struct Deck {
    cards: Vec<usize>,
    /// The cards before this one have been dealt in the present round.
    next: usize,
    rng: Rng,
}

impl Deck {
    fn new(mut cards: Vec<usize>, mut rng: Rng) -> Self {
        rng.shuffle(&mut cards);
        Self {
            cards,
            next: 0,
            rng,
        }
    }

    /// Replaces `hand` by `count` different cards, or by all of them if there are fewer.
    fn deal(&mut self, count: usize, hand: &mut Vec<usize>) {
        let count = count.min(self.cards.len());
        let undealt = &self.cards[self.next..];
        hand.clear();
        hand.extend(undealt.iter().take(count));
        let missing = count - hand.len();
        if missing == 0 {
            self.next += count;
            return;
        }
        // A new round. It must not start with a card that is in the hand, so its first cards come
        // from those that were dealt before. Then all the others are shuffled together.
        self.rng.shuffle(&mut self.cards[..self.next]);
        self.rng.shuffle(&mut self.cards[missing..]);
        hand.extend(&self.cards[..missing]);
        self.next = missing;
    }
}

pub(super) struct Sampler {
    /// The classes that have images.
    classes: Deck,
    /// The classes with at least two images.
    classes_with_scatter: Deck,
    /// For each class, its items.
    images: Vec<Deck>,
    /// For each item, how often it has been drawn.
    visits: Vec<usize>,
    classes_per_batch: usize,
    images_per_class: usize,
    /// These three are filled anew for each batch.
    class_hand: Vec<usize>,
    hand: Vec<usize>,
    batch: Vec<Draw>,
}

impl Sampler {
    pub(super) fn new(
        labels: Vec<usize>,
        classes_per_batch: usize,
        images_per_class: usize,
        seed: u64,
    ) -> Self {
        let class_count = labels.iter().max().map_or(0, |last| last + 1);
        let mut members = vec![Vec::new(); class_count];
        for (item, &label) in labels.iter().enumerate() {
            members[label].push(item);
        }
        let with_at_least = |images: usize| {
            (0..class_count)
                .filter(|&class| members[class].len() >= images)
                .collect()
        };
        // The names of the streams are seeds, so stored runs depend on them.
        let classes = Deck::new(with_at_least(1), Rng::new(seed, "classes"));
        let classes_with_scatter = Deck::new(with_at_least(2), Rng::new(seed, "crowded classes"));
        let image_streams = Rng::new(seed, "images");
        let images = members
            .into_iter()
            .enumerate()
            .map(|(class, items)| Deck::new(items, image_streams.at(class)))
            .collect();
        Self {
            classes,
            classes_with_scatter,
            images,
            visits: vec![0; labels.len()],
            classes_per_batch,
            images_per_class,
            class_hand: Vec::new(),
            hand: Vec::new(),
            batch: Vec::new(),
        }
    }

    /// Draws the next batch.
    pub(super) fn advance(&mut self) {
        let classes = &mut self.class_hand;
        self.classes.deal(self.classes_per_batch, classes);
        // Single images alone have no within-class scatter to measure a divergence in.
        let has_one_image = |&class: &usize| self.images[class].cards.len() == 1;
        if classes.iter().all(has_one_image) {
            self.classes_with_scatter.deal(1, &mut self.hand);
            classes.append(&mut self.hand);
        }

        self.batch.clear();
        for &label in classes.iter() {
            self.images[label].deal(self.images_per_class, &mut self.hand);
            for &item in &self.hand {
                let visit = self.visits[item];
                self.batch.push(Draw { item, label, visit });
                self.visits[item] += 1;
            }
        }
    }

    /// The batch that [`Self::advance`] drew last, class by class.
    pub(super) fn batch(&self) -> &[Draw] {
        &self.batch
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    /// Class 0 has two images, and each of some others has from one to `largest`.
    fn uneven_labels(largest: usize, rng: &mut Rng) -> Vec<usize> {
        let classes = 2 + rng.below(12);
        let mut labels = vec![0, 0];
        for class in 1..classes {
            labels.extend(vec![class; 1 + rng.below(largest)]);
        }
        labels
    }

    #[test]
    fn batches_are_usable_and_visit_images_in_turn() {
        for seed in 0..40 {
            let mut rng = Rng::new(seed, "test");
            let labels = uneven_labels(1 + seed as usize % 9, &mut rng);
            let classes_per_batch = 2 + rng.below(4);
            let images_per_class = 2 + rng.below(4);
            let mut sampler =
                Sampler::new(labels.clone(), classes_per_batch, images_per_class, seed);
            for _ in 0..60 {
                sampler.advance();
                let items: BTreeSet<usize> = sampler.batch().iter().map(|draw| draw.item).collect();
                let classes: BTreeSet<usize> = items.iter().map(|&item| labels[item]).collect();
                assert_eq!(items.len(), sampler.batch().len(), "an image came twice");
                assert!(classes.len() >= 2);
                assert!(items.len() > classes.len(), "no class has two images");
                for deck in &sampler.images {
                    let visits = || deck.cards.iter().map(|&item| sampler.visits[item]);
                    assert!(visits().max().unwrap() - visits().min().unwrap() <= 1);
                }
            }
        }
    }

    #[test]
    fn seven_hundred_classes_and_a_small_batch_reach_every_image() {
        let labels: Vec<usize> = (0..7000).map(|item| item % 700).collect();
        let steps_in_an_epoch = labels.len().div_ceil(12 * 5);
        let mut sampler = Sampler::new(labels, 12, 5, 0);
        for _ in 0..steps_in_an_epoch {
            sampler.advance();
        }
        assert!(sampler.visits.iter().all(|visits| (1..=2).contains(visits)));
    }
}
