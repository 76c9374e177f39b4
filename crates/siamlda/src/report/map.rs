//! A flat map of descriptors in which neighbours stay together, so that all classes show apart.
//!
//! It follows UMAP (McInnes, Healy and Melville, 2018): each point is drawn to its nearest
//! neighbours and pushed from random others, with the similarity 1 / (1 + d²) in the map.

use super::Subject;
use super::catalogue::Catalogue;
use crate::base::rng::Rng;
use crate::data::sample_rows;
use crate::model::Descriptors;
use crate::stats::neighbours::nearest;

/// More dots would only hide each other, and slow the page.
const MOST_POINTS: usize = 2_000;
const NEIGHBOURS: usize = 8;
const EPOCHS: usize = 120;
const PUSHES_PER_PULL: usize = 4;
/// Neighbours nearer than this are left as they are, so that a class is a patch and not a dot.
const ROOM: f32 = 0.7;
/// The start spans this much either way, and no single step is longer than `LONGEST_STEP`.
const START_RADIUS: f32 = 10.0;
const LONGEST_STEP: f32 = 2.0;

/// A sample of the scored and the unlabelled images, taken from each class in turn.
pub(super) struct Points {
    /// In the catalogue.
    pub rows: Vec<usize>,
    /// In the discriminant space.
    pub descriptors: Descriptors,
    /// On the map. One or two axes need none.
    pub places: Option<Vec<[f32; 2]>>,
}

impl Points {
    pub(super) fn new(catalogue: &Catalogue, subject: Subject<'_>) -> Self {
        let scored = subject.scored.map(|(_, it)| &it.outputs.descriptors);
        let unlabelled = subject.unlabelled.map(|(_, sorted)| &sorted.descriptors);
        let dim = scored.or(unlabelled).map_or(1, Descriptors::dim);
        let descriptors = [scored, unlabelled].into_iter().flatten();
        let rows = catalogue.scored.iter().chain(&catalogue.unlabelled);
        let mut all: Vec<_> = rows.zip(descriptors.flat_map(Descriptors::rows)).collect();
        all.retain(|(_, descriptor)| descriptor.iter().all(|value| value.is_finite()));

        let class = |&(&row, _): &(&usize, &[f32])| {
            let entry = &catalogue.entries[row];
            let known = entry.guess.filter(|guess| !guess.unknown);
            let predicted = known.map(|guess| guess.predicted);
            entry.label.or(predicted).unwrap_or(usize::MAX)
        };
        let sample = sample_rows(&Vec::from_iter(all.iter().map(class)), MOST_POINTS);
        let values = sample.iter().flat_map(|&at| all[at].1).copied();
        let descriptors = Descriptors::new(dim, values.collect());
        Self {
            rows: sample.iter().map(|&at| *all[at].0).collect(),
            places: (dim > 2).then(|| layout(&descriptors)),
            descriptors,
        }
    }
}

/// A place for each descriptor. They have at least two axes, the best first.
fn layout(descriptors: &Descriptors) -> Vec<[f32; 2]> {
    let values = descriptors.values();
    let neighbours = nearest(values, values, descriptors.dim(), NEIGHBOURS + 1);
    let mut rng = Rng::new(0, "map");
    let mut places = start(descriptors, &mut rng);
    for epoch in 0..EPOCHS {
        let rate = 1.0 - epoch as f32 / EPOCHS as f32;
        for (point, nearest) in neighbours.iter().enumerate() {
            // The first neighbour is the point itself.
            for near in nearest.iter().skip(1) {
                pull(&mut places, point, near.index, rate);
                for _ in 0..PUSHES_PER_PULL {
                    push(&mut places, point, rng.below(neighbours.len()), rate);
                }
            }
        }
    }
    places
}

/// The two leading axes, which give the map its overall shape, with a little noise to part copies.
fn start(descriptors: &Descriptors, rng: &mut Rng) -> Vec<[f32; 2]> {
    let extent = |axis: usize| {
        let sizes = descriptors.rows().map(|row| row[axis].abs());
        sizes.fold(f32::MIN_POSITIVE, f32::max)
    };
    let extents = [extent(0), extent(1)];
    let place = |row: &[f32]| {
        [0, 1].map(|axis| START_RADIUS * (row[axis] / extents[axis]) + rng.within(0.01))
    };
    descriptors.rows().map(place).collect()
}

/// The way from one point to another, and its squared length.
fn way(places: &[[f32; 2]], from: usize, to: usize) -> ([f32; 2], f32) {
    let x = places[to][0] - places[from][0];
    let y = places[to][1] - places[from][1];
    ([x, y], x * x + y * y)
}

fn pull(places: &mut [[f32; 2]], point: usize, neighbour: usize, rate: f32) {
    let (way, square) = way(places, point, neighbour);
    if square < ROOM * ROOM {
        return;
    }
    for (axis, length) in way.into_iter().enumerate() {
        let step = rate * length / (1.0 + square);
        places[point][axis] += step;
        places[neighbour][axis] -= step;
    }
}

fn push(places: &mut [[f32; 2]], point: usize, other: usize, rate: f32) {
    let (way, square) = way(places, point, other);
    let strength = 1.0 / ((0.01 + square) * (1.0 + square));
    for (axis, length) in way.into_iter().enumerate() {
        places[point][axis] -= rate * (strength * length).clamp(-LONGEST_STEP, LONGEST_STEP);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The share of the places whose nearest other place has their label.
    fn purity(places: &[[f32; 2]], classes: usize) -> f64 {
        let found = nearest(places.as_flattened(), places.as_flattened(), 2, 2);
        let is_pure = |point: &usize| found[*point][1].index % classes == point % classes;
        (0..places.len()).filter(is_pure).count() as f64 / places.len() as f64
    }

    #[test]
    fn classes_that_two_axes_heap_together_lie_apart() {
        // Each class is far out along an axis of its own.
        let classes = 12;
        let mut rng = Rng::new(1, "test");
        let value = |at: usize| {
            let is_own_axis = at % classes == at / classes % classes;
            8.0 * f32::from(is_own_axis) + rng.normal()
        };
        let descriptors = Descriptors::new(classes, (0..600 * classes).map(value).collect());
        let two_axes: Vec<[f32; 2]> = descriptors.rows().map(|row| [row[0], row[1]]).collect();
        assert!(purity(&two_axes, classes) < 0.4);
        assert!(purity(&layout(&descriptors), classes) > 0.97);
    }

    #[test]
    fn copies_and_lone_points_get_finite_places() {
        for count in [1, 2, 30] {
            let places = layout(&Descriptors::new(3, vec![0.0; 3 * count]));
            assert_eq!(places.len(), count);
            assert!(places.as_flattened().iter().all(|value| value.is_finite()));
        }
    }
}
