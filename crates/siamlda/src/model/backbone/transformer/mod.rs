//! A vision transformer as a backbone. The kernels hold its layers, and run them.

mod bicubic;
mod dinov2;
mod export;
mod file;
mod tiles;

use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use siamlda_kernels::transformer::{HEAD_WIDTH, Linear, Transformer};

use super::blocks::Map;
use crate::net::Runtime;
pub(super) use dinov2::recognises;
use tiles::Tiling;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct TransformerPlan {
    /// The side of a patch, in pixels.
    patch: usize,
    /// The rows and columns of patches that it reads at once.
    tile: [usize; 2],
    /// The channels of a token, and those inside a layer's MLP.
    width: usize,
    hidden: usize,
    layers: usize,
    /// Whether the layers' matrices have eight bits.
    rounded: bool,
}

impl TransformerPlan {
    /// Whether the kernels can run it.
    fn is_supported(&self) -> bool {
        let fits = |channels: usize| {
            channels.is_multiple_of(HEAD_WIDTH) && (1..=Linear::MAX_INPUTS).contains(&channels)
        };
        self.patch > 0 && fits(self.width) && fits(self.hidden)
    }

    /// The values in a patch, in the order row, column, colour.
    fn patch_len(&self) -> usize {
        3 * self.patch * self.patch
    }
}

pub(super) struct VisionTransformer {
    plan: TransformerPlan,
    tiling: Tiling,
    weights: Transformer,
}

impl VisionTransformer {
    pub(super) fn deepest(&self) -> usize {
        self.plan.layers
    }

    /// Rows, columns and channels.
    pub(super) fn shape_of_map(&self) -> [usize; 3] {
        let [rows, columns] = self.tiling.grid;
        [rows, columns, self.plan.width]
    }

    pub(super) fn weight_count(&self) -> usize {
        let plan = self.plan;
        plan.width * (plan.patch_len() + plan.layers * (4 * plan.width + 2 * plan.hidden))
    }

    pub(super) fn read_maps<T: Send>(
        &self,
        images: &[f32],
        depths: &[usize],
        runtime: &Runtime,
        read: &(impl Fn(&[Map<'_>]) -> T + Sync),
    ) -> Vec<T> {
        let Tiling { grid, tiles, .. } = &self.tiling;
        let width = self.plan.width;
        let images = images.par_chunks(grid[0] * grid[1] * self.plan.patch_len());
        let threads = runtime
            .threads()
            .div_ceil((images.len() * tiles.len()).max(1));
        let integers = runtime.integers();
        let read_image = |image| {
            let encode = |patches: &Vec<usize>| {
                let kernels = runtime.backend().kernels();
                let pixels = self.pixels_by_token(image, patches);
                kernels.encode(&self.weights, integers.as_ref(), &pixels, depths, threads)
            };
            let encoded: Vec<_> = tiles.par_iter().with_max_len(1).map(encode).collect();
            let stitch = |nth: usize| {
                let tiles: Vec<&[f32]> = encoded.iter().map(|tile| &*tile[nth]).collect();
                self.tiling.stitch(&tiles, width)
            };
            let tokens: Vec<_> = (0..depths.len()).map(stitch).collect();
            let maps = depths.iter().zip(&tokens).map(|(&depth, tokens)| Map {
                depth,
                shape: [grid[0], grid[1], width],
                class_token: &tokens[..width],
                patches: &tokens[width..],
            });
            read(&maps.collect::<Vec<_>>())
        };
        images.with_max_len(1).map(read_image).collect()
    }

    /// Zeros for the class token, and then each of `patches`.
    fn pixels_by_token(&self, image: &[f32], patches: &[usize]) -> Vec<f32> {
        let [_, columns] = self.tiling.grid;
        let patch_len = self.plan.patch_len();
        let patch_row = 3 * self.plan.patch;
        let mut pixels = Vec::with_capacity((1 + patches.len()) * patch_len);
        pixels.resize(patch_len, 0.0);
        for patch in patches {
            let band = &image[patch / columns * columns * patch_len..][..columns * patch_len];
            for row in band.chunks(columns * patch_row) {
                pixels.extend_from_slice(&row[patch % columns * patch_row..][..patch_row]);
            }
        }
        pixels
    }
}
