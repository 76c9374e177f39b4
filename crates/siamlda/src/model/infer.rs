//! Descriptors for new images.

use std::sync::atomic::AtomicU64;

use super::{Both, Descriptors, Model, Space};
use crate::Result;
use crate::base::error::ensure;
use crate::data::{Dataset, Rows};
use crate::net::Runtime;

/// The images that one of several branches describes before the next takes its turn.
const IMAGES_IN_TURN: usize = 64;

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
    pub(crate) fn has_seen(&self, fingerprint: u64) -> bool {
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
        let mut hand_over = |first: usize, batch: Both<Descriptors>| {
            check_size(&batch, data, first)?;
            let done = first + batch.discriminant.rows().len();
            take(batch);
            runtime
                .monitor()
                .progress("embedding", "images", done, data.len())
        };
        runtime.install(|| {
            if let [only] = &self.branches[..] {
                return only.describe(data, fingerprints, runtime, hand_over);
            }
            let quiet = runtime.silenced();
            for first in (0..data.len()).step_by(IMAGES_IN_TURN) {
                let rows = first..data.len().min(first + IMAGES_IN_TURN);
                let fingerprints = fingerprints.map(|all| &all[rows.clone()]);
                let part = data.subset(&Vec::from_iter(rows));
                hand_over(first, self.join_branches(&part, fingerprints, &quiet)?)?;
            }
            Ok(())
        })
    }

    fn join_branches(
        &self,
        data: &Dataset,
        mut fingerprints: Option<&[AtomicU64]>,
        runtime: &Runtime,
    ) -> Result<Both<Descriptors>> {
        let mut parts = Vec::new();
        for branch in &self.branches {
            let mut part = branch.encoder.no_descriptors();
            branch.describe(data, fingerprints.take(), runtime, |_, batch| {
                part.append(&batch);
                runtime.monitor().check_stop()
            })?;
            parts.push(part);
        }
        Ok(Both::joined(&parts))
    }

    /// The descriptors of images that training has loaded, which need no decoding and no backbone.
    /// `rows` has them as each branch reads them.
    pub(crate) fn describe_rows(
        &self,
        rows: &[Rows<'_>],
        runtime: &Runtime,
    ) -> Result<Both<Descriptors>> {
        let mut parts = Vec::new();
        for (branch, rows) in self.branches.iter().zip(rows) {
            let mut part = branch.encoder.no_descriptors();
            let read = |index, out: &mut [f32]| rows.read(index, out);
            branch.encoder.run(rows.len(), &read, runtime, |_, batch| {
                part.append(&batch);
                let done = part.discriminant.rows().len();
                runtime
                    .monitor()
                    .progress("embedding", "images", done, rows.len())
            })?;
            parts.push(part);
        }
        Ok(Both::joined(&parts))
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
