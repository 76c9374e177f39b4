//! The `k` nearest rows seen so far.

use super::Neighbour;

/// Gathers up to `2k` candidates and then drops the farther half, which costs less for each than a
/// heap does.
#[derive(Clone)]
pub(super) struct Shortlist {
    /// The candidates in no order, each packed by [`key`].
    keys: Vec<u64>,
    k: usize,
    bound: f32,
}

impl Shortlist {
    /// `k` is at least 1.
    pub(super) fn new(k: usize) -> Self {
        Self {
            keys: Vec::new(),
            k,
            bound: f32::NAN,
        }
    }

    /// A later row whose squared distance is `>=` this cannot be among the nearest.
    /// Until the list has filled it is NaN, which rules out nothing, not even infinity.
    #[inline(always)]
    pub(super) fn bound(&self) -> f32 {
        self.bound
    }

    /// Takes the rows `first + lane` for each lane whose bit is set.
    #[inline]
    pub(super) fn offer(&mut self, first: usize, squared_distances: &[f32], mut lanes: u64) {
        while lanes != 0 {
            let lane = lanes.trailing_zeros() as usize;
            // Clears the lowest set bit.
            lanes &= lanes - 1;
            self.keys.push(key(squared_distances[lane], first + lane));
        }
        if self.keys.len() >= 2 * self.k {
            self.trim();
        }
    }

    pub(super) fn merge(mut self, other: Self) -> Self {
        self.keys.extend(other.keys);
        self.trim();
        self
    }

    pub(super) fn into_neighbours(mut self) -> Vec<Neighbour> {
        self.trim();
        self.keys.sort_unstable();
        let neighbour = |&key: &u64| Neighbour {
            index: index(key),
            distance: squared_distance(key).sqrt(),
        };
        self.keys.iter().map(neighbour).collect()
    }

    /// Keeps the `k` nearest, by quickselect.
    fn trim(&mut self) {
        if self.keys.len() > self.k {
            let (_, farthest_kept, _) = self.keys.select_nth_unstable(self.k - 1);
            self.bound = squared_distance(*farthest_kept);
            self.keys.truncate(self.k);
        }
    }
}

/// The bits of the squared distance above those of the index. Non-negative floats order as their
/// bits do, so keys order by distance and then by index.
#[inline]
fn key(squared_distance: f32, index: usize) -> u64 {
    // The bits of every NaN lie above those of infinity, so a NaN becomes infinity.
    let bits = squared_distance.to_bits().min(f32::INFINITY.to_bits());
    u64::from(bits) << 32 | index as u64
}

fn squared_distance(key: u64) -> f32 {
    f32::from_bits((key >> 32) as u32)
}

fn index(key: u64) -> usize {
    key as u32 as usize
}
