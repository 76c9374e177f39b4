//! A few likely neighbours of each image, found without comparing every pair.
//!
//! Each outline becomes a string of bits, the signs of random projections, whose Hamming distance
//! follows the angle (Charikar's SimHash). Sorting by a few of the bits brings similar strings
//! together, and each is compared with those just after it. Many sorts make up for the misses of
//! one.

use siamlda_linalg::Matrix;

use super::residual::as_matrix;
use super::signature::OUTLINE_LEN;
use crate::base::rng::Rng;
use crate::{Monitor, Result};

/// The neighbours that are kept for each image. Larger sets of shots are joined through chains.
const NEIGHBOURS: usize = 8;
const BITS: usize = 512;
const WORDS: usize = BITS / 64;
/// The strings that follow an image in one sort and are compared with it.
const WINDOW: usize = 32;
const SORTS: usize = 64;

pub(super) type Sketch = [u64; WORDS];

/// BITS × OUTLINE_LEN: Hadamard matrices with random signs on their columns. Their rows are
/// orthogonal, which estimates an angle better than independent rows do.
pub(super) fn projections() -> Matrix {
    let streams = Rng::new(0, "sketch");
    Matrix::from_fn(BITS, OUTLINE_LEN, |row, column| {
        let flip = streams.at(row / OUTLINE_LEN).at(column).below(2) as u32;
        let parity = (row & column).count_ones() + flip;
        if parity.is_multiple_of(2) { 1.0 } else { -1.0 }
    })
}

pub(super) fn sketches(outlines: &[Vec<f32>], projections: &Matrix) -> Vec<Sketch> {
    let projected = as_matrix(outlines).mul_transpose(projections);
    let sketch = |image: usize| {
        let mut sketch = [0; WORDS];
        for (bit, &value) in projected.row(image).iter().enumerate() {
            sketch[bit / 64] |= u64::from(value > 0.0) << (bit % 64);
        }
        sketch
    };
    (0..outlines.len()).map(sketch).collect()
}

/// The Hamming distances and indices of the nearest images seen so far, nearest first.
#[derive(Clone, Copy)]
pub(super) struct Nearest([(u32, u32); NEIGHBOURS]);

impl Nearest {
    const EMPTY_SLOT: (u32, u32) = (u32::MAX, u32::MAX);

    pub(super) fn indices(&self) -> impl Iterator<Item = usize> {
        let filled = self.0.iter().filter(|&&slot| slot != Self::EMPTY_SLOT);
        filled.map(|&(_, index)| index as usize)
    }

    fn offer(&mut self, distance: u32, index: u32) {
        let offered = (distance, index);
        if offered < self.0[NEIGHBOURS - 1] && !self.0.contains(&offered) {
            self.0[NEIGHBOURS - 1] = offered;
            self.0.sort_unstable();
        }
    }
}

pub(super) fn find(sketches: &[Sketch], monitor: &dyn Monitor) -> Result<Vec<Nearest>> {
    let count = sketches.len();
    // In a small set, every pair costs no more than the sorts would.
    let (sorts, window) = if count <= 2 * SORTS * WINDOW {
        (1, count)
    } else {
        (SORTS, WINDOW)
    };
    let mut nearest = vec![Nearest([Nearest::EMPTY_SLOT; NEIGHBOURS]); count];
    for sort in 0..sorts {
        let order = sorted_by_some_bits(sketches, sort);
        // Copies in that order keep the comparisons within the cache.
        let sorted: Vec<Sketch> = order.iter().map(|&at| sketches[at as usize]).collect();
        let mut found: Vec<Nearest> = order.iter().map(|&at| nearest[at as usize]).collect();
        for first in 0..count {
            for second in first + 1..count.min(first + 1 + window) {
                let distance = hamming(&sorted[first], &sorted[second]);
                found[first].offer(distance, order[second]);
                found[second].offer(distance, order[first]);
            }
        }
        for (&index, found) in order.iter().zip(found) {
            nearest[index as usize] = found;
        }
        monitor.progress("matching", "passes", sort + 1, sorts)?;
    }
    Ok(nearest)
}

fn sorted_by_some_bits(sketches: &[Sketch], sort: usize) -> Vec<u32> {
    let mut rng = Rng::new(0, "sort keys").at(sort);
    // Each sort leads with a byte of its own, so that their misses are independent.
    let bytes = [sort, rng.below(BITS / 8), rng.below(BITS / 8)];
    let key =
        |sketch: &Sketch| bytes.map(|byte| (sketch[byte / 8 % WORDS] >> (byte % 8 * 8)) as u8);
    let pack = |[high, middle, low]: [u8; 3]| u32::from_be_bytes([0, high, middle, low]);
    let mut keyed: Vec<(u32, u32)> = sketches.iter().map(key).map(pack).zip(0..).collect();
    keyed.sort_unstable();
    keyed.into_iter().map(|(_, index)| index).collect()
}

fn hamming(left: &Sketch, right: &Sketch) -> u32 {
    let words = left.iter().zip(right);
    words.map(|(left, right)| (left ^ right).count_ones()).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sorting_finds_close_sketches_in_a_set_too_large_for_every_pair() {
        let count = 2 * SORTS * WINDOW + 1;
        let mut rng = Rng::new(0, "sketches");
        let random = |_| std::array::from_fn(|_| rng.next_u64());
        let mut sketches: Vec<Sketch> = (0..count).map(random).collect();
        // A quarter of the bits differ, as between outlines that correlate at 0.7.
        for original in 0..100 {
            let altered = sketches[original].map(|word| word ^ (rng.next_u64() & rng.next_u64()));
            sketches.push(altered);
        }
        let nearest = find(&sketches, &crate::Silent).unwrap();
        let is_found =
            |&original: &usize| nearest[original].indices().next() == Some(count + original);
        assert!((0..100).filter(is_found).count() >= 98);
    }
}
