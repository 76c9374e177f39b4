//! Descriptors and predictions for new images.

use std::sync::atomic::{AtomicU64, Ordering};

use super::{Both, Descriptors, Model, Space};
use crate::Result;
use crate::base::error::ensure;
use crate::data::Dataset;
use crate::net::Runtime;

/// What a model makes of one image.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Prediction {
    /// The most probable class. An unknown image keeps it.
    pub class: usize,
    /// The calibrated probability of each class.
    pub probabilities: Vec<f32>,
    /// The distance to each class's mean, in within-class standard deviations, in the space for
    /// classes.
    pub distances: Vec<f32>,
    /// The distance to the nearest class in the space for unknowns. The larger it is, the stranger
    /// the image.
    pub unknown_score: f32,
    /// Whether the image belongs to no class. `None` if the model has no threshold.
    pub is_unknown: Option<bool>,
}

impl Prediction {
    /// The classes, most probable first.
    pub fn ranking(&self) -> Vec<usize> {
        let mut classes: Vec<usize> =
            (0..self.distances.len().min(self.probabilities.len())).collect();
        // Rounding makes probabilities tie, most of all at zero.
        classes.sort_by(|&a, &b| {
            let chosen_first = (b == self.class).cmp(&(a == self.class));
            let likelier_first = self.probabilities[b].total_cmp(&self.probabilities[a]);
            chosen_first
                .then(likelier_first)
                .then(self.distances[a].total_cmp(&self.distances[b]))
        });
        classes
    }
}

impl Model {
    /// The descriptor of each image.
    pub fn embed(&self, data: &Dataset, space: Space, runtime: &Runtime) -> Result<Descriptors> {
        let mut all = Descriptors::new(self.dim(space), Vec::new());
        self.describe(data, None, runtime, |batch| {
            all.extend(batch.get(space).values())
        })?;
        Ok(all)
    }

    /// Classifies each image. It warns if the calibration is stale.
    pub fn predict(&self, data: &Dataset, runtime: &Runtime) -> Result<Vec<Prediction>> {
        self.warn_if_stale(runtime.monitor());
        let (decision, mut predictions) = (self.decision(), Vec::with_capacity(data.len()));
        self.describe(data, None, runtime, |batch| {
            predictions.extend(decision.predictions(&batch))
        })?;
        Ok(predictions)
    }

    /// Empty descriptors to append to.
    pub(crate) fn no_descriptors(&self) -> Both<Descriptors> {
        Both::from_fn(|space| Descriptors::new(self.dim(space), Vec::new()))
    }

    /// Whether the model was trained on, or enrolled from, the image with this fingerprint.
    pub(super) fn has_seen(&self, fingerprint: u64) -> bool {
        self.training_images.binary_search(&fingerprint).is_ok()
    }

    /// Streams the descriptors of `data` in batches, and returns the fingerprint of each image.
    pub(super) fn describe_and_fingerprint(
        &self,
        data: &Dataset,
        runtime: &Runtime,
        take: impl FnMut(Both<Descriptors>) + Send,
    ) -> Result<Vec<u64>> {
        let fingerprints: Vec<AtomicU64> = (0..data.len()).map(|_| AtomicU64::new(0)).collect();
        self.describe(data, Some(&fingerprints), runtime, take)?;
        Ok(fingerprints
            .into_iter()
            .map(AtomicU64::into_inner)
            .collect())
    }

    fn describe(
        &self,
        data: &Dataset,
        fingerprints: Option<&[AtomicU64]>,
        runtime: &Runtime,
        mut take: impl FnMut(Both<Descriptors>) + Send,
    ) -> Result<()> {
        runtime.install(|| {
            let frozen = self.frozen.as_ref().filter(|_| !data.is_empty());
            let features = frozen
                .map(|frozen| frozen.features(data, runtime))
                .transpose()?;
            let read = |index: usize, out: &mut [f32]| {
                let input = features.as_ref().unwrap_or(data).image(index)?;
                if let Some(fingerprints) = fingerprints {
                    let fingerprint = if features.is_some() {
                        data.image(index)?.fingerprint()
                    } else {
                        input.fingerprint()
                    };
                    fingerprints[index].store(fingerprint, Ordering::Relaxed);
                }
                self.preprocess
                    .apply(&input, out)
                    .map_err(|error| error.about(data.name(index)))
            };
            self.encoder
                .run(data.len(), &read, runtime, |first, batch| {
                    for (index, (row, features)) in
                        (first..).zip(batch.discriminant.rows().zip(batch.features.rows()))
                    {
                        let usable = row.iter().chain(features).all(|value| value.abs() < 1e15);
                        ensure!(
                            usable,
                            "{}: its values are too far from those of the training images",
                            data.name(index)
                        );
                    }
                    let done = first + batch.discriminant.rows().len();
                    take(batch);
                    runtime
                        .monitor()
                        .progress("embedding", "images", done, data.len())
                })
        })
    }
}
