//! What the patches of good parts look like, and how far those of an image lie from them.
//!
//! This is the paper's model on patches: good patches form classes that share one covariance, and a
//! defect is a patch far from all of them. `train/good_parts/` fits it, and `export/good_patches.rs`
//! repeats this:
//!
//! ```text
//! x        = the backbone's last token of a patch, whitened
//! good     = the least of ‖x − mean‖ over the classes, and ‖x − p‖ / √2 over the accepted patches p
//! defect   = the least ‖x − p‖ over the patches p of defects that once passed
//! distance = (good + max(0, good − defect)) / unit
//! score    = the largest mean distance of 2×2 neighbouring patches
//! ```

mod classes;
mod model;

use std::f32::consts::FRAC_1_SQRT_2;

use serde::{Deserialize, Serialize};

pub(crate) use self::classes::PatchClasses;
use super::Whitening;
use super::backbone::Map;
use crate::Result;
use crate::base::error::ensure;
use crate::base::tensor_file::{Reader, Writer};
use crate::net::Runtime;

/// A patch counts towards the look of an image's oddest place by this power of its distance.
pub(crate) const FOCUS: i32 = 8;
/// The side of the square of patches that gives the score. A lone odd patch is mostly noise.
pub(crate) const WINDOW: usize = 2;

#[derive(Clone)]
pub(crate) struct GoodPatches {
    pub whitening: Whitening,
    pub good: PatchClasses,
    /// Patches of good parts that were once rejected.
    pub accepted: PatchClasses,
    pub defects: PatchClasses,
    /// The distance that is given as 1.
    pub unit: f32,
}

/// For a file's header: the numbers of classes, and the unit.
#[derive(Serialize, Deserialize)]
pub(super) struct StoredGoodPatches {
    good: usize,
    accepted: usize,
    defects: usize,
    unit: f32,
}

/// The patches of one image, beside the good ones.
pub(crate) struct Comparison {
    /// Rows and columns.
    pub grid: [usize; 2],
    /// Whitened, row by row.
    pub patches: Vec<f32>,
    pub distances: Vec<f32>,
}

impl GoodPatches {
    pub(crate) fn width(&self) -> usize {
        self.whitening.centre.len()
    }

    pub(crate) fn compare(&self, map: &Map<'_>, runtime: &Runtime) -> Comparison {
        let mut kernels = runtime.backend().kernels();
        let patches = self.whitening.apply(&mut *kernels, map.patches.to_vec());
        self.compare_whitened([map.shape[0], map.shape[1]], patches, runtime)
    }

    pub(crate) fn compare_whitened(
        &self,
        grid: [usize; 2],
        patches: Vec<f32>,
        runtime: &Runtime,
    ) -> Comparison {
        let good = self.good.nearest(&patches, runtime);
        let mut distances = Vec::from_iter(good.into_iter().map(|(_, distance)| distance));
        if self.accepted.len() > 0 {
            let accepted = self.accepted.nearest(&patches, runtime);
            // One patch is as noisy as the next, so they differ by twice the variance of a class.
            for (distance, (_, to_accepted)) in distances.iter_mut().zip(accepted) {
                *distance = distance.min(to_accepted * FRAC_1_SQRT_2);
            }
        }
        if self.defects.len() > 0 {
            let defects = self.defects.nearest(&patches, runtime);
            for (distance, (_, to_defect)) in distances.iter_mut().zip(defects) {
                *distance += (*distance - to_defect).max(0.0);
            }
        }
        distances.iter_mut().for_each(|it| *it /= self.unit);
        Comparison {
            grid,
            patches,
            distances,
        }
    }

    pub(super) fn write<'a>(&'a self, file: &mut Writer<'a>, prefix: &str) -> StoredGoodPatches {
        let width = self.width();
        let name = |part| format!("{prefix}patches.{part}");
        file.add(&name("centre"), &[width], &self.whitening.centre);
        file.add(&name("axes"), &[width; 2], &self.whitening.axes);
        self.good.write(file, &name("good"), width);
        self.accepted.write(file, &name("accepted"), width);
        self.defects.write(file, &name("defects"), width);
        StoredGoodPatches {
            good: self.good.len(),
            accepted: self.accepted.len(),
            defects: self.defects.len(),
            unit: self.unit,
        }
    }

    /// `shape` is that of the last map of the branch's backbone, if that is a transformer.
    pub(super) fn read(
        stored: StoredGoodPatches,
        shape: Option<[usize; 3]>,
        file: &Reader<'_>,
        prefix: &str,
    ) -> Result<Self> {
        let [rows, columns, width] = shape.unwrap_or_default();
        ensure!(
            rows.min(columns) >= WINDOW && stored.good > 0 && stored.unit > 0.0,
            "has good patches that do not fit its backbone"
        );
        let name = |part| format!("{prefix}patches.{part}");
        Ok(Self {
            whitening: Whitening {
                centre: file.finite(&name("centre"), &[width])?,
                axes: file.finite(&name("axes"), &[width; 2])?,
                length: None,
            },
            good: PatchClasses::read(file, &name("good"), [stored.good, width])?,
            accepted: PatchClasses::read(file, &name("accepted"), [stored.accepted, width])?,
            defects: PatchClasses::read(file, &name("defects"), [stored.defects, width])?,
            unit: stored.unit,
        })
    }
}

impl Comparison {
    /// The score, and the patches that give it.
    fn oddest_window(&self) -> (f32, [usize; 4]) {
        let columns = self.grid[1];
        let corners = 0..self.distances.len() - columns;
        let corners = corners.filter(|corner| corner % columns + 1 < columns);
        let scored = corners.map(|corner| {
            let window = [0, 1, columns, columns + 1].map(|offset| corner + offset);
            let sum: f32 = window.iter().map(|&patch| self.distances[patch]).sum();
            (sum / 4.0, window)
        });
        let oddest = scored.max_by(|a, b| a.0.total_cmp(&b.0));
        oddest.expect("a grid holds a window")
    }

    pub(crate) fn score(&self) -> f32 {
        self.oddest_window().0
    }

    fn patch(&self, patch: usize) -> &[f32] {
        let width = self.patches.len() / self.distances.len();
        &self.patches[patch * width..][..width]
    }

    /// The backbone's `features`, then the look of the oddest place, which tells kinds of defect
    /// apart, and last the score.
    pub(crate) fn extend(&self, mut features: Vec<f32>) -> Vec<f32> {
        let weights = self.distances.iter().map(|distance| distance.powi(FOCUS));
        let total = weights.clone().sum::<f32>() + f32::MIN_POSITIVE;
        let mut look = vec![0.0; self.patch(0).len()];
        for (patch, weight) in weights.enumerate() {
            for (sum, value) in look.iter_mut().zip(self.patch(patch)) {
                *sum += weight / total * value;
            }
        }
        features.extend(look);
        features.push(self.score());
        features
    }
}
