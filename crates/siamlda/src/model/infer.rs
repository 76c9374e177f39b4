//! Descriptors for new images.

use std::sync::atomic::{AtomicU64, Ordering};

use super::{Both, Descriptors, Model, Space};
use crate::Result;
use crate::base::error::ensure;
use crate::data::Dataset;
use crate::net::Runtime;

impl Model {
    /// The descriptor of each image.
    pub fn embed(&self, data: &Dataset, space: Space, runtime: &Runtime) -> Result<Descriptors> {
        let mut all = Descriptors::new(self.dim(space), Vec::new());
        self.describe(data, None, runtime, |batch| {
            all.extend(batch.get(space).values())
        })?;
        Ok(all)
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

    /// Hands over the descriptors of `data` in batches, and fills in the `fingerprints` if asked.
    pub(super) fn describe(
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
                    // A fingerprint is of the pixels, not of a backbone's features.
                    let fingerprint = match features {
                        Some(_) => data.image(index)?.fingerprint(),
                        None => input.fingerprint(),
                    };
                    fingerprints[index].store(fingerprint, Ordering::Relaxed);
                }
                self.preprocess
                    .apply(&input, out)
                    .map_err(|error| error.about(data.name(index)))
            };
            self.encoder
                .run(data.len(), &read, runtime, |first, batch| {
                    check_size(&batch, data, first)?;
                    let done = first + batch.discriminant.rows().len();
                    take(batch);
                    runtime
                        .monitor()
                        .progress("embedding", "images", done, data.len())
                })
        })
    }
}

/// Refuses a descriptor whose squared distances would overflow. The batch starts at image `first`.
fn check_size(batch: &Both<Descriptors>, data: &Dataset, first: usize) -> Result<()> {
    const LARGEST: f32 = 1e15;
    let rows = batch.discriminant.rows().zip(batch.features.rows());
    for (index, (discriminant, features)) in (first..).zip(rows) {
        ensure!(
            discriminant
                .iter()
                .chain(features)
                .all(|value| value.abs() < LARGEST),
            "{}: its values are too far from those of the training images",
            data.name(index)
        );
    }
    Ok(())
}
