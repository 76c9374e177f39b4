//! Class-balanced batches. Classes, and the images of each class, are dealt like cards: all before any comes again.

use crate::base::rng::Rng;

/// One image of a batch.
#[derive(Clone, Copy, Debug)]
pub(super) struct Draw {
    pub item: usize,
    pub label: usize,
    /// How often it was drawn before.
    pub visit: usize,
}

struct Deck {
    cards: Vec<usize>,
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

    /// Replaces `hand` by `count` different cards, or by all of fewer.
    fn deal(&mut self, count: usize, hand: &mut Vec<usize>) {
        let (size, count) = (self.cards.len(), count.min(self.cards.len()));
        hand.clear();
        hand.extend(&self.cards[self.next..size.min(self.next + count)]);
        if hand.len() == count {
            self.next += count;
        } else {
            // The new round must not start with a card that is already in the hand.
            let (dealt, missing) = (self.next, count - hand.len());
            self.rng.shuffle(&mut self.cards[..dealt]);
            self.rng.shuffle(&mut self.cards[missing..]);
            hand.extend(&self.cards[..missing]);
            self.next = missing;
        }
    }
}

pub(super) struct Sampler {
    classes: Deck,
    images: Vec<Deck>,
    /// The classes with at least two images.
    crowded: Deck,
    visits: Vec<usize>,
    classes_per_batch: usize,
    images_per_class: usize,
    hands: [Vec<usize>; 2],
    batch: Vec<Draw>,
}

impl Sampler {
    pub(super) fn new(
        labels: Vec<usize>,
        classes_per_batch: usize,
        images_per_class: usize,
        seed: u64,
    ) -> Self {
        let mut members = vec![Vec::new(); labels.iter().max().map_or(0, |last| last + 1)];
        labels
            .iter()
            .enumerate()
            .for_each(|(item, &label)| members[label].push(item));
        let with_at_least = |count: usize| {
            (0..members.len())
                .filter(|&class| members[class].len() >= count)
                .collect()
        };
        let classes = Deck::new(with_at_least(1), Rng::new(seed, "classes"));
        let crowded = Deck::new(with_at_least(2), Rng::new(seed, "crowded classes"));
        let deck = |(class, items)| Deck::new(items, Rng::new(seed, "images").at(class));
        let (images, visits) = (
            members.into_iter().enumerate().map(deck).collect(),
            vec![0; labels.len()],
        );
        Self {
            classes,
            images,
            crowded,
            visits,
            classes_per_batch,
            images_per_class,
            hands: Default::default(),
            batch: Vec::new(),
        }
    }

    pub(super) fn advance(&mut self) {
        let [classes, hand] = &mut self.hands;
        self.classes.deal(self.classes_per_batch, classes);
        // Single images alone have no scatter to measure a divergence in.
        if classes
            .iter()
            .all(|&class| self.images[class].cards.len() == 1)
        {
            self.crowded.deal(1, hand);
            classes.append(hand);
        }
        self.batch.clear();
        for &label in classes.iter() {
            self.images[label].deal(self.images_per_class, hand);
            for &item in hand.iter() {
                self.batch.push(Draw {
                    item,
                    label,
                    visit: self.visits[item],
                });
                self.visits[item] += 1;
            }
        }
    }

    pub(super) fn batch(&self) -> &[Draw] {
        &self.batch
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn batches_are_usable_and_visit_images_in_turn() {
        for seed in 0..40 {
            let mut rng = Rng::new(seed, "test");
            let sizes: Vec<usize> = (0..2 + rng.below(12))
                .map(|class| {
                    if class == 0 {
                        2
                    } else {
                        1 + rng.below(1 + seed as usize % 9)
                    }
                })
                .collect();
            let labels: Vec<usize> = sizes
                .iter()
                .enumerate()
                .flat_map(|(class, &size)| vec![class; size])
                .collect();
            let mut sampler =
                Sampler::new(labels.clone(), 2 + rng.below(4), 2 + rng.below(4), seed);
            for _ in 0..60 {
                sampler.advance();
                let items: BTreeSet<usize> = sampler.batch().iter().map(|draw| draw.item).collect();
                let classes: BTreeSet<usize> = items.iter().map(|&item| labels[item]).collect();
                assert_eq!(items.len(), sampler.batch().len(), "an image came twice");
                assert!(classes.len() >= 2 && items.len() > classes.len());
                for deck in &sampler.images {
                    let visits = || deck.cards.iter().map(|&item| sampler.visits[item]);
                    assert!(visits().max().unwrap() - visits().min().unwrap() <= 1);
                }
            }
        }
    }

    #[test]
    fn seven_hundred_classes_and_a_small_batch_reach_every_image() {
        let mut sampler = Sampler::new((0..7000).map(|item| item % 700).collect(), 12, 5, 0);
        (0..7000_usize.div_ceil(60)).for_each(|_| sampler.advance());
        assert!(sampler.visits.iter().all(|visits| (1..=2).contains(visits)));
    }
}
