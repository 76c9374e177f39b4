//! Random numbers addressed by (seed, purpose, position), so that neither resuming nor threads
//! change them.
//!
//! The generator is SplitMix64, written out because a stored run must resume to the same weights in
//! every release.

/// A stream of random numbers.
#[derive(Clone, Debug)]
pub(crate) struct Rng(u64);

impl Rng {
    /// The stream for one purpose, such as "split" or "dropout".
    pub(crate) fn new(seed: u64, purpose: &str) -> Self {
        let mut rng = Self(seed);
        for byte in purpose.bytes() {
            rng = rng.at(byte.into());
        }
        rng
    }

    /// An independent stream for one step, image or layer.
    pub(crate) fn at(&self, position: usize) -> Self {
        let mut mixed = Self(self.clone().next_u64() ^ position as u64);
        Self(mixed.next_u64())
    }

    pub(crate) fn next_u64(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ (mixed >> 31)
    }

    /// Uniform in `0..bound`.
    pub(crate) fn below(&mut self, bound: usize) -> usize {
        ((u128::from(self.next_u64()) * bound as u128) >> 64) as usize
    }

    /// Uniform in [0, 1).
    pub(crate) fn unit(&mut self) -> f32 {
        (self.next_u64() >> 40) as f32 / (1 << 24) as f32
    }

    /// Uniform in [−limit, limit).
    pub(crate) fn within(&mut self, limit: f32) -> f32 {
        (2.0 * self.unit() - 1.0) * limit
    }

    /// Standard normal, by the Box–Muller transform.
    pub(crate) fn normal(&mut self) -> f32 {
        let radius = (-2.0 * (1.0 - self.unit()).ln()).sqrt();
        let angle = std::f32::consts::TAU * self.unit();
        radius * angle.cos()
    }

    /// At most `most` of the numbers below `count`, in order.
    pub(crate) fn sample(&mut self, count: usize, most: usize) -> Vec<usize> {
        let mut sample: Vec<usize> = (0..count).collect();
        self.shuffle(&mut sample);
        sample.truncate(most);
        sample.sort_unstable();
        sample
    }

    pub(crate) fn shuffle<T>(&mut self, items: &mut [T]) {
        for last in (1..items.len()).rev() {
            items.swap(last, self.below(last + 1));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_generator_gives_the_published_outputs_of_splitmix64() {
        let mut rng = Rng(0);
        let outputs = [rng.next_u64(), rng.next_u64()];
        assert_eq!(outputs, [0xe220_a839_7b1d_cdaf, 0x6e78_9e6a_a1b9_65f4]);
    }

    /// Stored runs resume by these streams. The values come from a separate implementation in
    /// Python.
    #[test]
    fn a_stream_gives_its_known_answers() {
        let mut rng = Rng::new(7, "dropout").at(3);
        assert_eq!(rng.next_u64(), 18048873223023004501);
        assert_eq!([1000; 3].map(|bound| rng.below(bound)), [589, 608, 333]);
        assert!((rng.unit() - 0.668971).abs() < 1e-6);
        assert!((rng.within(2.0) - 0.083505).abs() < 1e-6);
        assert!((rng.normal() - -0.49517).abs() < 1e-5);
        let mut cards = [0, 1, 2, 3, 4, 5, 6, 7];
        rng.shuffle(&mut cards);
        assert_eq!(cards, [1, 0, 2, 4, 6, 3, 5, 7]);
    }
}
