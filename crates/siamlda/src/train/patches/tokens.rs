//! What a frozen transformer makes of each training image, kept so that it need run only once.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use siamlda_kernels::{Products, View};

use crate::Result;
use crate::base::lists::push_rounded;
use crate::data::{Dataset, memory_budget};
use crate::model::Frozen;
use crate::model::backbone::Map;
use crate::net::Runtime;

/// One image's pooled features, and its patches in eight bits.
pub(super) struct Tokens {
    pub pooled: Vec<f32>,
    /// Patches × the channels of all the maps, side by side.
    values: Vec<i8>,
    /// Each patch is its values times its scale.
    scales: Vec<f32>,
}

impl Tokens {
    pub(super) fn new(pooled: Vec<f32>, maps: &[Map<'_>]) -> Self {
        let [rows, columns, channels] = maps[0].shape;
        let mut values = Vec::with_capacity(rows * columns * channels * maps.len());
        let mut scales = Vec::new();
        let mut joined = Vec::new();
        for patch in 0..rows * columns {
            joined.clear();
            for map in maps {
                joined.extend(&map.patches[patch * channels..][..channels]);
            }
            scales.push(push_rounded(&joined, &mut values));
        }
        Self {
            pooled,
            values,
            scales,
        }
    }

    pub(super) fn patches(&self) -> usize {
        self.scales.len()
    }

    pub(super) fn width(&self) -> usize {
        self.values.len() / self.patches()
    }

    /// `sum += factor · patch`
    pub(super) fn add_patch(&self, patch: usize, factor: f32, sum: &mut [f32]) {
        let factor = factor * self.scales[patch];
        for (sum, &value) in sum.iter_mut().zip(&self.values[patch * self.width()..]) {
            *sum += factor * f32::from(value);
        }
    }

    /// The score of each patch by each row of `weights`, as rows × patches.
    pub(super) fn scores(&self, weights: &[f32], runtime: &Runtime) -> Vec<f32> {
        let (patches, width) = (self.patches(), self.width());
        let values: Vec<f32> = self.values.iter().map(|&value| f32::from(value)).collect();
        let rows = weights.len() / width;
        let mut scores = vec![0.0; rows * patches];
        let left = View::new(weights, rows, width);
        let right = View::new(&values, patches, width).transpose();
        let mut kernels = runtime.backend().kernels();
        kernels.matmul(left, right, Products::Fastest, &mut scores);
        for row in scores.chunks_mut(patches) {
            for (score, scale) in row.iter_mut().zip(&self.scales) {
                *score *= scale;
            }
        }
        scores
    }
}

/// A backbone, and the tokens of as many images as the memory budget holds. All the folds of a plan
/// share it.
pub(crate) struct TokenStore {
    pub frozen: Frozen,
    /// The most images whose tokens are kept.
    pub capacity: usize,
    /// By the image's fingerprint.
    kept: Mutex<HashMap<u64, Arc<Tokens>>>,
}

impl TokenStore {
    pub(crate) fn new(frozen: Frozen) -> Result<Self> {
        let bytes_of_an_image = frozen
            .backbone
            .shape_of_patches()
            .into_iter()
            .flatten()
            .product::<usize>();
        Ok(Self {
            capacity: (memory_budget()? / bytes_of_an_image).max(1),
            frozen,
            kept: Mutex::default(),
        })
    }

    /// The tokens of each image. The backbone runs on those that are not kept.
    pub(super) fn of(&self, data: &Dataset, runtime: &Runtime) -> Result<Vec<Arc<Tokens>>> {
        let fingerprint = |index| data.traits(index).map(|traits| traits.fingerprint);
        let keys: Vec<u64> = (0..data.len()).map(fingerprint).collect::<Result<_>>()?;
        let kept = || {
            self.kept
                .lock()
                .unwrap_or_else(|poisoned| poisoned.into_inner())
        };
        let mut found: Vec<_> = keys.iter().map(|key| kept().get(key).cloned()).collect();
        let missing: Vec<usize> = (0..data.len()).filter(|&at| found[at].is_none()).collect();
        let images = data.subset(&missing);
        let computed = self.frozen.read_features(&images, runtime, Tokens::new)?;

        let mut kept = kept();
        for (at, tokens) in missing.into_iter().zip(computed) {
            let tokens = found[at].insert(Arc::new(tokens));
            if kept.len() < self.capacity {
                kept.insert(keys[at], tokens.clone());
            }
        }
        Ok(found.into_iter().flatten().collect())
    }
}
