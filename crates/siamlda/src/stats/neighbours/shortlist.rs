//! The `k` nearest rows seen so far.

use super::Neighbour;

/// Gathers up to `2k` candidates and then drops the farther half, which costs less for each than a heap does.
#[derive(Clone)]
pub(super) struct Shortlist {
    /// The bits of the squared distance above those of the index. Non-negative floats order as their bits do,
    /// so these order by distance and then by index.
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
            lanes &= lanes - 1;
            // The bits of every NaN lie above those of infinity.
            let bits = squared_distances[lane]
                .to_bits()
                .min(f32::INFINITY.to_bits());
            self.keys
                .push(u64::from(bits) << 32 | (first + lane) as u64);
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
            index: key as u32 as usize,
            distance: squared_distance(key).sqrt(),
        };
        self.keys.iter().map(neighbour).collect()
    }

    fn trim(&mut self) {
        if self.keys.len() > self.k {
            self.bound = squared_distance(*self.keys.select_nth_unstable(self.k - 1).1);
            self.keys.truncate(self.k);
        }
    }
}

fn squared_distance(key: u64) -> f32 {
    f32::from_bits((key >> 32) as u32)
}
