//! The patches of some good images, sorted into classes.
//!
//! Each class gathers the patches that are nearest to one patch drawn at random, its seed. That is
//! the first step of k-means. With no more steps, an image can be taken out again without a trace:
//! its patches go, and so do the classes that it seeded.

use rayon::prelude::*;

use crate::Result;
use crate::base::rng::Rng;
use crate::data::Dataset;
use crate::model::{Frozen, GoodPatches, PatchClasses, Whitening};
use crate::net::Runtime;
use crate::stats::lda::Scatter;

/// More classes find more defects in parts that lie at any angle, and take time and room.
const MOST_CLASSES: usize = 8192;
const FEWEST_PATCHES_FOR_A_CLASS: usize = 4;
/// The covariance comes from whole classes with about so many patches in all.
const PATCHES_FOR_COVARIANCE: usize = 20_000;
/// Whitening in full makes too much of the noise of a rough surface.
const SHRINKAGE: f64 = 0.5;

pub(super) struct PatchSample {
    /// The backbone's features of each image.
    pub features: Vec<Vec<f32>>,
    /// Each image's patches × width, whitened.
    pub patches: Vec<Vec<f32>>,
    whitening: Whitening,
    /// The class of each patch of each image.
    labels: Vec<Vec<usize>>,
    /// For each class, the image of its seed.
    seed_images: Vec<usize>,
}

impl PatchSample {
    pub(super) fn new(
        frozen: &Frozen,
        images: &Dataset,
        width: usize,
        seed: u64,
        runtime: &Runtime,
    ) -> Result<Self> {
        let read = frozen.read_features(images, runtime, |features, maps| {
            (features, maps[maps.len() - 1].patches.to_vec())
        })?;
        let (features, patches): (Vec<_>, Vec<_>) = read.into_iter().unzip();
        let each = patches[0].len() / width;
        let total = each * patches.len();
        let count = MOST_CLASSES.min(total / FEWEST_PATCHES_FOR_A_CLASS);
        // As many from each image, so that no fold is left without any.
        let mut rng = Rng::new(seed, "seeds of patches");
        let mut seeds = PatchClasses::default();
        let mut places = Vec::new();
        for (image, patches) in patches.iter().enumerate() {
            for patch in rng.sample(each, (count / images.len()).max(1)) {
                seeds.push(&patches[patch * width..][..width]);
                places.push((image, patch));
            }
        }
        let mut labels: Vec<Vec<usize>> = Vec::new();
        for patches in &patches {
            let nearest = seeds.nearest(patches, runtime).into_iter();
            labels.push(Vec::from_iter(nearest.map(|(class, _)| class)));
            let monitor = runtime.monitor();
            monitor.progress("sorting patches", "images", labels.len(), images.len())?;
        }
        // A seed stays in its own class, even if another image has the same patch.
        for (class, &(image, patch)) in places.iter().enumerate() {
            labels[image][patch] = class;
        }

        let step = total.div_ceil(PATCHES_FOR_COVARIANCE);
        let rows = patches.iter().flat_map(|patches| patches.chunks(width));
        let rows = rows.zip(labels.iter().flatten());
        let (rows, classes): (Vec<&[f32]>, Vec<usize>) =
            rows.filter(|(_, class)| class.is_multiple_of(step)).unzip();
        let scatter = Scatter::from_f32(&rows.concat(), width, &classes);
        let whitening = Whitening::from(scatter.whitening(SHRINKAGE)?);
        let whiten = |patches| whitening.apply(&mut *runtime.backend().kernels(), patches);
        Ok(Self {
            features,
            patches: patches.into_par_iter().map(whiten).collect(),
            whitening,
            labels,
            seed_images: places.into_iter().map(|(image, _)| image).collect(),
        })
    }

    /// The classes of the images that are kept, of which there is one at least.
    pub(super) fn good_patches(&self, is_kept: impl Fn(usize) -> bool) -> GoodPatches {
        let width = self.whitening.centre.len();
        let mut sums = vec![0.0; self.seed_images.len() * width];
        let mut counts = vec![0.0; self.seed_images.len()];
        for image in (0..self.patches.len()).filter(|&image| is_kept(image)) {
            for (patch, &class) in self.patches[image].chunks(width).zip(&self.labels[image]) {
                counts[class] += 1.0;
                for (sum, value) in sums[class * width..].iter_mut().zip(patch) {
                    *sum += value;
                }
            }
        }
        let mut good = PatchClasses::default();
        for (class, sums) in sums.chunks(width).enumerate() {
            if counts[class] > 0.0 && is_kept(self.seed_images[class]) {
                good.push(&Vec::from_iter(sums.iter().map(|sum| sum / counts[class])));
            }
        }
        GoodPatches {
            whitening: self.whitening.clone(),
            good,
            accepted: PatchClasses::default(),
            defects: PatchClasses::default(),
            unit: 1.0,
        }
    }
}
