//! The 95% interval of a share of images, which may come in groups that resemble each other.
//!
//! It is Wilson's interval, which unlike the normal approximation stays honest for few images and
//! for a share near 0 or 1. With groups it counts only as many images as the groups are worth.
//! `cargo test --lib interval:: -- --nocapture` prints how often it holds the true share.

use std::collections::BTreeMap;

/// The 97.5th percentile of the standard normal distribution.
const Z_95: f64 = 1.959_963_984_540_054;
/// A few failures cannot show that the images of a group are independent. So the assumption that
/// they succeed and fail together weighs as much as this many groups with a failure. In simulation,
/// less covers too seldom with unequal groups, and more too often with equal ones.
const PRIOR_GROUPS: f64 = 1.5;

/// How many of some images have a property.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Share {
    pub hits: usize,
    pub count: usize,
    /// The number of groups that the images are in. Without groups, it is `count`.
    pub groups: usize,
    /// The number of independent images that would make the share as certain.
    effective_count: f64,
}

#[derive(Clone, Copy, Default)]
struct Tally {
    hits: usize,
    count: usize,
}

impl Share {
    /// From the row of each image and whether it is a hit. `groups` has a number for each row.
    pub(crate) fn of(
        images: impl Iterator<Item = (usize, bool)>,
        groups: Option<&[usize]>,
    ) -> Self {
        let mut total = Tally::default();
        let mut by_group: BTreeMap<usize, Tally> = BTreeMap::new();
        for (row, is_hit) in images {
            total.add(is_hit);
            if let Some(groups) = groups {
                by_group.entry(groups[row]).or_default().add(is_hit);
            }
        }
        let tallies: Vec<Tally> = by_group.into_values().collect();
        let groups = groups.map_or(total.count, |_| tallies.len());
        let effective_count = if groups == total.count {
            total.count as f64
        } else {
            effective_count(total, &tallies)
        };
        Self {
            hits: total.hits,
            count: total.count,
            groups,
            effective_count,
        }
    }

    /// `None` without images.
    pub(crate) fn value(&self) -> Option<f64> {
        (self.count > 0).then(|| self.hits as f64 / self.count as f64)
    }

    /// `None` without images.
    pub(crate) fn interval(&self) -> Option<[f64; 2]> {
        let share = self.value()?;
        let pull = Z_95 * Z_95 / self.effective_count;
        let centre = (share + pull / 2.0) / (1.0 + pull);
        let margin = (pull * share * (1.0 - share) + pull * pull / 4.0).sqrt() / (1.0 + pull);
        Some([
            (centre - margin).clamp(0.0, share),
            (centre + margin).clamp(share, 1.0),
        ])
    }

    /// For the mean of the shares that have images. Their margins add as squares (the method of
    /// variance estimates recovery).
    pub(crate) fn interval_of_mean(shares: &[Self]) -> Option<[f64; 2]> {
        let measured = shares
            .iter()
            .filter_map(|share| share.value().zip(share.interval()));
        let count = measured.clone().count() as f64;
        let sum: f64 = measured.clone().map(|(value, _)| value).sum();
        let [below, above] = [0, 1].map(|end| {
            let squares = measured
                .clone()
                .map(|(value, ends)| (value - ends[end]).powi(2));
            squares.sum::<f64>().sqrt()
        });
        (count > 0.0).then(|| [(sum - below) / count, (sum + above) / count])
    }
}

impl Tally {
    fn add(&mut self, is_hit: bool) {
        self.hits += usize::from(is_hit);
        self.count += 1;
    }
}

/// The number of images over the design effect, which the jackknife estimates by leaving out each
/// group in turn.
fn effective_count(total: Tally, groups: &[Tally]) -> f64 {
    let count = total.count as f64;
    // Kish's number: what the groups are worth if the images of each always agree.
    let squares: f64 = groups
        .iter()
        .map(|group| (group.count as f64).powi(2))
        .sum();
    let if_alike = count * count / squares;

    // Only the groups with the rarer outcome say whether it comes in clusters.
    let with_hit = groups.iter().filter(|group| group.hits > 0).count();
    let with_miss = groups
        .iter()
        .filter(|group| group.hits < group.count)
        .count();
    let evidence = with_hit.min(with_miss) as f64;
    if evidence == 0.0 || groups.len() < 2 {
        return if_alike;
    }

    let share = total.hits as f64 / count;
    let without = |group: &Tally| (total.hits - group.hits) as f64 / (count - group.count as f64);
    let spread: f64 = groups
        .iter()
        .map(|group| (without(group) - share).powi(2))
        .sum();
    let variance = spread * (groups.len() - 1) as f64 / groups.len() as f64;
    // Groups that happen to agree with each other are not worth more than their images.
    let measured = (share * (1.0 - share) / variance).min(count);
    (evidence + PRIOR_GROUPS) / (evidence / measured + PRIOR_GROUPS / if_alike)
}

#[cfg(test)]
mod tests {
    use std::ops::RangeInclusive;

    use super::*;
    use crate::base::rng::Rng;

    /// How often in 100 the intervals with and without groups hold the true share.
    ///
    /// Each image repeats its group's outcome with the probability √`correlation`, and otherwise
    /// draws its own, so two images of a group have that correlation.
    fn coverage(groups: usize, is_unequal: bool, truth: f32, correlation: f32) -> [f64; 2] {
        const TRIALS: usize = 4_000;
        let mut rng = Rng::new(groups as u64, "coverage");
        let mut covered = [0; 2];
        for _ in 0..TRIALS {
            let mut hits = Vec::new();
            let mut numbers = Vec::new();
            for group in 0..groups {
                // From 1 to 20 images, most often few.
                let largest = 1 + rng.below(20);
                let size = if is_unequal {
                    1 + rng.below(largest)
                } else {
                    6
                };
                let shared = rng.unit() < truth;
                for _ in 0..size {
                    let is_repeat = rng.unit() < correlation.sqrt();
                    hits.push(if is_repeat {
                        shared
                    } else {
                        rng.unit() < truth
                    });
                    numbers.push(group);
                }
            }
            for (count, groups) in covered.iter_mut().zip([Some(&numbers[..]), None]) {
                let share = Share::of(hits.iter().copied().enumerate(), groups);
                let [low, high] = share.interval().unwrap();
                *count += usize::from((low..=high).contains(&truth.into()));
            }
        }
        covered.map(|count| 100.0 * count as f64 / TRIALS as f64)
    }

    /// Checks the coverage with so many groups, for several true shares and correlations.
    fn assert_covers(groups: usize, is_unequal: bool, wanted: RangeInclusive<f64>) {
        for (truth, correlation) in [(0.6, 0.1), (0.6, 0.9), (0.8, 0.5), (0.9, 0.2)] {
            let [grouped, plain] = coverage(groups, is_unequal, truth, correlation);
            let case = format!("{groups} {is_unequal} {truth} {correlation}: {grouped}, {plain}");
            println!("{case}");
            assert!(wanted.contains(&grouped) && plain < grouped - 3.0, "{case}");
        }
    }

    #[test]
    fn the_grouped_interval_covers_the_truth_93_to_97_times_in_100() {
        for (groups, is_unequal) in [(30, false), (100, false), (100, true)] {
            assert_covers(groups, is_unequal, 93.0..=97.0);
        }
    }

    #[test]
    fn with_few_groups_it_mostly_errs_on_the_wide_side() {
        for (groups, is_unequal) in [(5, false), (5, true), (10, false), (10, true), (30, true)] {
            assert_covers(groups, is_unequal, 92.0..=99.9);
        }
    }

    #[test]
    fn copies_without_an_error_add_no_certainty() {
        let perfect = |count| (0..count).map(|row| (row, true));
        let groups: Vec<usize> = (0..60).map(|row| row / 6).collect();
        let copied = Share::of(perfect(60), Some(&groups));
        assert_eq!(copied.interval(), Share::of(perfect(10), None).interval());
        assert_eq!([copied.count, copied.groups], [60, 10]);
    }

    #[test]
    fn groups_of_one_image_change_nothing_and_one_group_says_little() {
        let images = || (0..9).map(|row| (row, row % 3 > 0));
        let apart: Vec<usize> = (0..9).collect();
        assert_eq!(Share::of(images(), Some(&apart)), Share::of(images(), None));
        let [low, high] = Share::of(images(), Some(&[4; 9])).interval().unwrap();
        assert!(low < 0.15 && high > 0.95, "{low} to {high}");
    }
}
