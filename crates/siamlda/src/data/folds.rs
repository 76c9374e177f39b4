//! Stratified folds for cross-validation that never divide a group.

use std::cmp::Reverse;

use super::Dataset;
use super::names::examples;
use super::units::{Unit, class_sizes, units_of};
use crate::Result;
use crate::base::error::ensure;
use crate::base::rng::Rng;

/// Exchanges are tried among this many of the largest units. With more, the small ones have already
/// evened the folds out.
const EXCHANGED_UNITS: usize = 300;
const MOST_PASSES: usize = 10;

impl Dataset {
    /// The fold of each image, from 0 to `count` − 1.
    ///
    /// Each fold gets as nearly the same share of every class as the groups allow, a group is never
    /// divided, and no fold is empty. It fails if there are fewer groups than folds.
    pub fn folds(&self, count: usize, seed: u64) -> Result<Vec<usize>> {
        ensure!(count >= 2, "`folds=` must be at least 2, not {count}");
        let mut units = units_of(self);
        ensure!(
            units.len() >= count,
            "{}",
            self.too_few_for_folds(count, &units)
        );
        Rng::new(seed, "folds").shuffle(&mut units);
        // Large units go first, so that small ones can fill the gaps.
        units.sort_by_key(|unit| Reverse(unit.images.len()));

        let mut balance = Balance::new(self, count);
        let mut fold_of_unit = Vec::with_capacity(units.len());
        for unit in &units {
            let fold = balance.best_fold(unit);
            balance.add(unit, fold, 1);
            fold_of_unit.push(fold);
        }
        if self.group_count() > 0 {
            let largest = units.len().min(EXCHANGED_UNITS);
            balance.improve(&units[..largest], &mut fold_of_unit[..largest]);
        }

        let mut folds = vec![0; self.len()];
        for (unit, fold) in units.iter().zip(fold_of_unit) {
            for &index in &unit.images {
                folds[index] = fold;
            }
        }
        Ok(folds)
    }

    fn too_few_for_folds(&self, count: usize, units: &[Unit]) -> String {
        if self.group_count() == 0 {
            return format!(
                "{} images cannot fill {count} folds; lower `folds=`",
                self.len()
            );
        }
        let name = |unit: &Unit| match self.group_name(unit.images[0]) {
            Some(group) => group.to_owned(),
            None => self.name(unit.images[0]),
        };
        let names: Vec<String> = units.iter().map(name).collect();
        format!(
            "{count} folds need {count} groups, but the only ones are {}; lower `folds=`, or \
             change `group=`",
            examples(&names)
        )
    }
}

/// The images of each class in each fold. The imbalance is the sum, over folds and classes, of the
/// squared share of the class that the fold holds. It is least when the shares are equal.
struct Balance {
    /// One over the square of each class's size.
    weights: Vec<f64>,
    /// Folds × classes.
    counts: Vec<Vec<isize>>,
    fold_sizes: Vec<isize>,
}

impl Balance {
    fn new(data: &Dataset, folds: usize) -> Self {
        let sizes = class_sizes(data);
        Self {
            weights: sizes.iter().map(|&size| (size as f64).powi(-2)).collect(),
            counts: vec![vec![0; sizes.len()]; folds],
            fold_sizes: vec![0; folds],
        }
    }

    /// Where `unit` adds the least imbalance, and in a tie the smallest fold.
    fn best_fold(&self, unit: &Unit) -> usize {
        let crowding = |fold: usize| {
            let overlap = |&(class, count): &(usize, usize)| {
                self.weights[class] * self.counts[fold][class] as f64 * count as f64
            };
            unit.classes.iter().map(overlap).sum::<f64>()
        };
        let better = |&left: &usize, &right: &usize| {
            let by_size = self.fold_sizes[left].cmp(&self.fold_sizes[right]);
            crowding(left).total_cmp(&crowding(right)).then(by_size)
        };
        (0..self.counts.len()).min_by(better).unwrap_or(0)
    }

    /// Puts `unit` into a fold, or with a `sign` of −1 takes it out. Returns the change of
    /// imbalance.
    fn add(&mut self, unit: &Unit, fold: usize, sign: isize) -> f64 {
        self.fold_sizes[fold] += sign * unit.images.len() as isize;
        let mut change = 0.0;
        for &(class, count) in &unit.classes {
            let before = self.counts[fold][class];
            let after = before + sign * count as isize;
            self.counts[fold][class] = after;
            change += self.weights[class] * (after * after - before * before) as f64;
        }
        change
    }

    /// Makes the moves of (unit, from, to) if together they lower the imbalance.
    fn try_moves(&mut self, moves: &[(&Unit, usize, usize)]) -> bool {
        /// A smaller gain may be a rounding error.
        const LEAST_GAIN: f64 = 1e-12;
        let mut change = 0.0;
        for &(unit, from, to) in moves {
            change += self.add(unit, from, -1);
            change += self.add(unit, to, 1);
        }
        let is_better = change < -LEAST_GAIN;
        if !is_better {
            for &(unit, from, to) in moves {
                self.add(unit, to, -1);
                self.add(unit, from, 1);
            }
        }
        is_better
    }

    /// Moves and exchanges units while that helps. A fold's last unit never gains by leaving.
    fn improve(&mut self, units: &[Unit], folds: &mut [usize]) {
        for _ in 0..MOST_PASSES {
            let before = folds.to_vec();
            for (first, unit) in units.iter().enumerate() {
                for fold in 0..self.counts.len() {
                    if self.try_moves(&[(unit, folds[first], fold)]) {
                        folds[first] = fold;
                    }
                }
                for (second, other) in units[..first].iter().enumerate() {
                    let [here, there] = [folds[first], folds[second]];
                    if here != there && self.try_moves(&[(unit, here, there), (other, there, here)])
                    {
                        folds.swap(first, second);
                    }
                }
            }
            if before == folds {
                return;
            }
        }
    }
}
