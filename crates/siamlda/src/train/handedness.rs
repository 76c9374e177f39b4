//! Whether one class is the mirror image of another, as a left arrow is of a right one. Training
//! with flips would make the two one class.

use std::f32::consts::TAU;

use rayon::prelude::*;

use super::{Augment, Job};
use crate::base::lists::counts;
use crate::data::image::mirror;
use crate::stats::clusters::scale_to_unit_length;
use crate::stats::neighbours::squared_distance;
use crate::{Monitor, Result};

const MOST_IMAGES: usize = 1000;
/// The cells along each side of a thumbnail.
const CELLS: usize = 12;
const DIRECTIONS: usize = 16;
/// A mirror image passes for a real one if its squared distance from its nearest neighbour is at
/// most this many times the original's.
const LOOSEST_MATCH: f32 = 1.5;
/// Fewer images that cross over could be chance.
const FEWEST_CROSSINGS: usize = 8;

/// Describes a grey image of some height and width.
type Describe = fn(&[f32], usize, usize) -> Vec<f32>;

impl Job {
    /// The recipe's augmentation, less the flips if they would confuse two classes.
    pub(super) fn without_harmful_flips(&self, monitor: &dyn Monitor) -> Result<Augment> {
        let sample = self.training_rows().mixed(MOST_IMAGES);
        let [height, width, channels] = self.facts.input;
        let all_groups = self.splits.train.group_numbers();
        let groups: Vec<usize> = sample.rows.iter().map(|&row| all_groups[row]).collect();
        // One sees shapes that keep their place, and the other shapes that move about.
        for describe in [thumbnail as Describe, edge_directions] {
            let both_sides = |index: usize| {
                let mut pixels = vec![0.0; height * width * channels];
                sample.read(index, &mut pixels)?;
                let sums = pixels.chunks(channels).map(|pixel| pixel.iter().sum());
                let mut grey: Vec<f32> = sums.collect();
                let plain = describe(&grey, height, width);
                mirror(&mut grey, [height, width, 1]);
                Ok([plain, describe(&grey, height, width)])
            };
            let views = (0..sample.len()).into_par_iter().map(both_sides);
            let views: Vec<[Vec<f32>; 2]> = views.collect::<Result<_>>()?;
            if let Some(pair) = mirrored_classes(&views, &sample.labels, &groups) {
                let [first, second] = pair.map(|class| &self.splits.train.classes()[class]);
                monitor.note(format!(
                    "flips: none, since {first:?} looks like {second:?} in a mirror"
                ));
                return Ok(Augment {
                    flips: false,
                    ..self.recipe.augment
                });
            }
        }
        Ok(self.recipe.augment)
    }
}

/// Two classes in which most images lie nearest to their own class, and their mirror images just as
/// near to the other. `views` has each image and its mirror image.
fn mirrored_classes(
    views: &[[Vec<f32>; 2]],
    labels: &[usize],
    groups: &[usize],
) -> Option<[usize; 2]> {
    let nearest = |row: usize, side: usize| {
        let others = (0..views.len()).filter(|&other| groups[other] != groups[row]);
        let distance = |other: usize| squared_distance(&views[row][side], &views[other][0]);
        let found = others.map(|other| (distance(other), labels[other]));
        found.min_by(|a, b| a.0.total_cmp(&b.0))
    };
    let crossing = |row: usize| {
        let (plain_distance, plain_class) = nearest(row, 0)?;
        let (mirror_distance, mirror_class) = nearest(row, 1)?;
        let class = labels[row];
        let crosses = plain_class == class && mirror_class != class;
        let passes = mirror_distance <= LOOSEST_MATCH * plain_distance;
        (crosses && passes).then(|| [class.min(mirror_class), class.max(mirror_class)])
    };
    let crossings: Vec<[usize; 2]> = (0..views.len())
        .into_par_iter()
        .filter_map(crossing)
        .collect();
    let counts = counts(crossings.iter().copied());
    crossings.into_iter().find(|pair| {
        let images = labels.iter().filter(|label| pair.contains(label)).count();
        counts[pair] >= FEWEST_CROSSINGS && 2 * counts[pair] > images
    })
}

/// The brightness of each cell of a coarse grid, relative to the whole.
fn thumbnail(grey: &[f32], height: usize, width: usize) -> Vec<f32> {
    let mean = grey.iter().sum::<f32>() / grey.len() as f32;
    let mut cells = vec![0.0; CELLS * CELLS];
    for (at, value) in grey.iter().enumerate() {
        let row = at / width * CELLS / height;
        let column = at % width * CELLS / width;
        cells[row * CELLS + column] += value - mean;
    }
    scale_to_unit_length(&mut cells);
    cells
}

/// The energy of the edges that face each way, wherever they lie.
fn edge_directions(grey: &[f32], height: usize, width: usize) -> Vec<f32> {
    let mut energies = vec![0.0; DIRECTIONS];
    for row in 1..height - 1 {
        for at in row * width + 1..(row + 1) * width - 1 {
            let across = grey[at + 1] - grey[at - 1];
            let down = grey[at + width] - grey[at - width];
            let direction = down.atan2(across).rem_euclid(TAU) / TAU * DIRECTIONS as f32;
            energies[direction.round() as usize % DIRECTIONS] += across * across + down * down;
        }
    }
    scale_to_unit_length(&mut energies);
    energies
}
