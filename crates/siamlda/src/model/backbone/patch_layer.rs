//! One linear layer that scores each patch of an image for each class.
//!
//! A class's score is the mean of its best few patches. So a small defect is not averaged away, and
//! the patch scores are the map of the evidence.

use std::sync::Arc;

use super::blocks::{self, Map};
use super::info::{DAMAGED, PatchPlan};
use super::{Backbone, Kind};
use crate::Result;
use crate::base::error::ensure;
use crate::base::tensor_file::{Reader, Writer};
use crate::onnx::{Attribute, Graph, Value};

#[derive(Clone)]
pub(crate) struct PatchLayer {
    pub plan: PatchPlan,
    /// Classes × the channels of all the maps, side by side.
    pub weights: Vec<f32>,
}

impl Backbone {
    /// The rows, columns and values of an image's patches, if a patch layer could read them. That
    /// takes a transformer with maps of several depths.
    pub(crate) fn shape_of_patches(&self) -> Option<[usize; 3]> {
        let Kind::Transformer(network) = &*self.network else {
            return None;
        };
        let [rows, columns, width] = network.shape_of_map();
        let depths = blocks::depths(&self.info.blocks).len();
        (depths > 1).then_some([rows, columns, depths * width])
    }

    pub(crate) fn patch_layer(&self) -> Option<&PatchLayer> {
        self.patch_layer.as_deref()
    }

    /// The same network with another patch layer, or with none.
    pub(crate) fn with_patch_layer(&self, layer: Option<PatchLayer>) -> Self {
        let mut backbone = self.clone();
        backbone.info.dim -= self.info.patch_scores();
        backbone.info.patch_layer = layer.as_ref().map(|layer| layer.plan.clone());
        backbone.info.dim += backbone.info.patch_scores();
        backbone.patch_layer = layer.map(Arc::new);
        backbone
    }
}

impl PatchLayer {
    pub(super) fn write<'a>(&'a self, file: &mut Writer<'a>, prefix: &str) {
        let classes = self.plan.classes.len();
        let shape = [classes, self.weights.len() / classes];
        file.add(&format!("{prefix}patch_layer"), &shape, &self.weights);
    }

    /// `shape` is the backbone's [`Backbone::shape_of_patches`].
    pub(super) fn read(
        plan: &PatchPlan,
        shape: Option<[usize; 3]>,
        file: &Reader<'_>,
        prefix: &str,
    ) -> Result<Self> {
        let [rows, columns, width] = shape.unwrap_or_default();
        ensure!(
            !plan.classes.is_empty() && (1..=rows * columns).contains(&plan.best),
            "{DAMAGED}"
        );
        Ok(Self {
            plan: plan.clone(),
            weights: file.finite(
                &format!("{prefix}patch_layer"),
                &[plan.classes.len(), width],
            )?,
        })
    }

    /// Classes × patches. The `maps` all have one grid.
    pub(crate) fn patch_scores(&self, maps: &[Map<'_>]) -> Vec<f32> {
        let [rows, columns, _] = maps[0].shape;
        let patches = rows * columns;
        let mut scores = vec![0.0; self.plan.classes.len() * patches];
        let width = self.weights.len() / self.plan.classes.len();
        for (scores, mut weights) in scores.chunks_mut(patches).zip(self.weights.chunks(width)) {
            for map in maps {
                let [_, _, channels] = map.shape;
                let own;
                (own, weights) = weights.split_at(channels);
                for (score, patch) in scores.iter_mut().zip(map.patches.chunks(channels)) {
                    *score += dot(own, patch);
                }
            }
        }
        scores
    }

    /// A score for each class.
    pub(super) fn class_scores(&self, maps: &[Map<'_>]) -> Vec<f32> {
        let scores = self.patch_scores(maps);
        let of_classes = scores.chunks(scores.len() / self.plan.classes.len());
        let pool = |scores| best_patches(scores, self.plan.best).1;
        of_classes.map(pool).collect()
    }

    /// The same in ONNX, from maps of images × channels × rows × columns. It returns the patch
    /// scores too, as images × classes × rows × columns.
    pub(super) fn class_scores_in_onnx(&self, graph: &mut Graph, maps: &[Value]) -> [Value; 2] {
        let classes = self.plan.classes.len();
        let patches = graph.node("Concat", maps, &[("axis", Attribute::Int(1))]);
        let shape = [classes, self.weights.len() / classes, 1, 1];
        let patch_scores = graph.convolve(patches, shape, &self.weights, &vec![0.0; classes], 1, 0);
        let scores = graph.reshape(patch_scores, &[0, 0, -1]);
        let best = graph.largest(scores, 2, self.plan.best);
        let means = graph.reduce("ReduceMean", best, &[2]);
        [graph.reshape(means, &[-1, classes as i64]), patch_scores]
    }
}

/// The places of the `count` highest scores, and their mean. There are at least so many.
pub(crate) fn best_patches(scores: &[f32], count: usize) -> (Vec<usize>, f32) {
    // From the highest down. Few scores get past its end.
    let mut best: Vec<usize> = Vec::with_capacity(count + 1);
    let mut to_beat = f32::NEG_INFINITY;
    for (patch, &score) in scores.iter().enumerate() {
        if score > to_beat || best.len() < count {
            best.insert(best.partition_point(|&other| scores[other] >= score), patch);
            best.truncate(count);
            to_beat = scores[best[best.len() - 1]];
        }
    }
    let sum: f32 = best.iter().map(|&patch| scores[patch]).sum();
    (best, sum / count as f32)
}

/// Summed in independent lanes, which the compiler can vectorise.
fn dot(left: &[f32], right: &[f32]) -> f32 {
    const LANES: usize = 16;
    let mut sums = [0.0; LANES];
    // A transformer's width is a multiple of that.
    for (left, right) in left
        .as_chunks::<LANES>()
        .0
        .iter()
        .zip(right.as_chunks::<LANES>().0)
    {
        sums = std::array::from_fn(|lane| sums[lane] + left[lane] * right[lane]);
    }
    sums.iter().sum()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::rng::Rng;

    #[test]
    fn the_best_patches_are_those_that_a_sort_puts_first() {
        let mut rng = Rng::new(0, "test");
        for length in 1..40 {
            // Whole numbers, so that some are equal.
            let scores: Vec<f32> = (0..length).map(|_| rng.below(20) as f32 - 10.0).collect();
            let count = 1 + rng.below(length);
            let mut order: Vec<usize> = (0..length).collect();
            order.sort_by(|&a, &b| scores[b].total_cmp(&scores[a]));
            order.truncate(count);
            let mean = order.iter().map(|&at| scores[at]).sum::<f32>() / count as f32;
            assert_eq!(best_patches(&scores, count), (order, mean));
        }
    }
}
