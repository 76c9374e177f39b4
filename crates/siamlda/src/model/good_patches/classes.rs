//! Thousands of classes of patches, and the search for the nearest.

use rayon::prelude::*;
use siamlda_kernels::{Products, View};

use crate::Result;
use crate::base::lists::push_rounded;
use crate::base::tensor_file::{Reader, Writer};
use crate::net::Runtime;

/// The rows of each factor of one product, whose result then stays in the cache.
const BLOCK: usize = 512;

/// The means are rounded to eight bits, which makes the file a quarter as large.
#[derive(Clone, Default)]
pub(crate) struct PatchClasses {
    /// Classes × width: each row of `rounded` times its scale.
    pub means: Vec<f32>,
    /// The squared length of each mean.
    pub squares: Vec<f32>,
    rounded: Vec<i8>,
    scales: Vec<f32>,
}

impl PatchClasses {
    pub(crate) fn len(&self) -> usize {
        self.scales.len()
    }

    pub(crate) fn push(&mut self, mean: &[f32]) {
        let mut rounded = Vec::new();
        let scale = push_rounded(mean, &mut rounded);
        self.push_bytes(&rounded, scale);
    }

    fn push_bytes(&mut self, rounded: &[i8], scale: f32) {
        let mean = Vec::from_iter(rounded.iter().map(|&value| scale * f32::from(value)));
        self.squares.push(squared_length(&mean));
        self.means.extend(mean);
        self.rounded.extend(rounded);
        self.scales.push(scale);
    }

    /// For each row of `patches`, the nearest class and the distance from it. There is a class.
    pub(crate) fn nearest(&self, patches: &[f32], runtime: &Runtime) -> Vec<(usize, f32)> {
        let width = self.means.len() / self.len();
        let blocks = patches.par_chunks(BLOCK * width);
        let found = blocks.flat_map_iter(|block| self.nearest_in_block(block, width, runtime));
        found.collect()
    }

    fn nearest_in_block(
        &self,
        patches: &[f32],
        width: usize,
        runtime: &Runtime,
    ) -> impl Iterator<Item = (usize, f32)> + use<> {
        let own_squares: Vec<f32> = patches.chunks(width).map(squared_length).collect();
        let count = own_squares.len();
        let mut least = vec![f32::MAX; count];
        let mut nearest = vec![0_u32; count];
        let mut kernels = runtime.backend().kernels();
        let mut products = Vec::new();
        for (block, means) in self.means.chunks(BLOCK * width).enumerate() {
            let classes = means.len() / width;
            products.resize(classes * count, 0.0);
            let left = View::new(means, classes, width);
            let right = View::new(patches, count, width).transpose();
            kernels.matmul(left, right, Products::Fastest, &mut products);
            for (class, products) in (block * BLOCK..).zip(products.chunks(count)) {
                let square = self.squares[class];
                let so_far = least.iter_mut().zip(&mut nearest);
                let terms = own_squares.iter().zip(products);
                for ((least, nearest), (own_square, product)) in so_far.zip(terms) {
                    let cost = own_square + square - 2.0 * product;
                    // Without a branch, so that the compiler vectorises it.
                    *nearest = if cost < *least {
                        class as u32
                    } else {
                        *nearest
                    };
                    *least = if cost < *least { cost } else { *least };
                }
            }
        }
        let found = nearest.into_iter().zip(least);
        found.map(|(class, cost)| (class as usize, cost.max(0.0).sqrt()))
    }

    pub(super) fn write<'a>(&'a self, file: &mut Writer<'a>, name: &str, width: usize) {
        let shape = [self.len(), width];
        file.add(&format!("{name}.means"), &shape, &self.rounded);
        file.add(&format!("{name}.scales"), &shape[..1], &self.scales);
    }

    pub(super) fn read(file: &Reader<'_>, name: &str, shape: [usize; 2]) -> Result<Self> {
        let rounded: Vec<i8> = file.values(&format!("{name}.means"), Some(&shape))?;
        let scales = file.finite(&format!("{name}.scales"), &shape[..1])?;
        let mut classes = Self::default();
        for (mean, scale) in rounded.chunks(shape[1]).zip(scales) {
            classes.push_bytes(mean, scale);
        }
        Ok(classes)
    }
}

fn squared_length(row: &[f32]) -> f32 {
    row.iter().map(|value| value * value).sum()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Precision;
    use crate::base::rng::Rng;

    #[test]
    fn the_nearest_class_is_the_one_that_a_plain_search_finds() {
        const WIDTH: usize = 5;
        let mut rng = Rng::new(0, "test");
        let mut classes = PatchClasses::default();
        for _ in 0..BLOCK + 30 {
            classes.push(&[0; WIDTH].map(|_| rng.normal()));
        }
        let patches = Vec::from_iter((0..(BLOCK + 7) * WIDTH).map(|_| 2.0 * rng.normal()));
        let found = classes.nearest(&patches, &Runtime::new(Some(2), Precision::F32).unwrap());
        assert_eq!(found.len(), BLOCK + 7);
        for (patch, (class, distance)) in patches.chunks(WIDTH).zip(found) {
            let plain = |mean: &[f32]| {
                let squares = mean.iter().zip(patch).map(|(a, b)| (a - b) * (a - b));
                squares.sum::<f32>().sqrt()
            };
            let all = Vec::from_iter(classes.means.chunks(WIDTH).map(plain));
            assert!((all[class] - distance).abs() < 1e-3);
            assert!(all.iter().all(|&other| other > distance - 1e-3));
        }
    }
}
