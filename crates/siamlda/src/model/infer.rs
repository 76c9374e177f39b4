//! Descriptors for new images.

use rayon::prelude::*;

use super::{Both, Branch, Descriptors, Model, Space};
use crate::base::error::ensure;
use crate::data::{Dataset, Image, Rows};
use crate::net::Runtime;
use crate::{Error, Result};

// Images are decoded in batches, and each branch then reads the whole batch.
const MOST_IMAGES: usize = 4096;
const MOST_BYTES: usize = 64 << 20;
/// A few seconds of a CPU, so that progress shows and the work can be stopped.
const MOST_MULTIPLICATIONS: f64 = 1e11;
/// Fewer would not repay setting a backbone up.
const FEWEST_IMAGES: usize = 64;

/// What the branches need of an image, which is much smaller than a camera's original.
struct Decoded {
    /// One for each branch.
    resized: Vec<Image>,
    doubt: Option<&'static str>,
}

impl Model {
    /// The descriptor of each image.
    pub fn embed(&self, data: &Dataset, space: Space, runtime: &Runtime) -> Result<Descriptors> {
        let mut all = Descriptors::new(self.dim(space), Vec::new());
        self.describe(data, runtime, |batch, _| {
            all.extend(batch.get(space).values());
        })?;
        Ok(all)
    }

    /// As [`Dataset::without_bad`], but the model then need not decode the images again. That takes
    /// up to a quarter of `SIAMLDA_MEMORY_MB`; more images than fit in it are decoded twice.
    pub fn check_images(
        &self,
        data: &Dataset,
        skip_bad: bool,
        runtime: &Runtime,
    ) -> Result<Dataset> {
        data.checked_for(self.image_preprocess(), skip_bad, runtime.monitor())
    }

    /// Empty descriptors to append to.
    pub(crate) fn no_descriptors(&self) -> Both<Descriptors> {
        Both::from_fn(|space| Descriptors::new(self.dim(space), Vec::new()))
    }

    /// Whether the model was trained on, or enrolled from, the image with this fingerprint.
    pub(crate) fn has_seen(&self, fingerprint: u64) -> bool {
        self.training_images.binary_search(&fingerprint).is_ok()
    }

    /// Hands over the descriptors of `data` in batches. With them comes whether each image is doubtful:
    /// it seems to have been saved otherwise than the training images. It also warns of those.
    pub(crate) fn describe(
        &self,
        data: &Dataset,
        runtime: &Runtime,
        mut take: impl FnMut(Both<Descriptors>, &[bool]) + Send,
    ) -> Result<()> {
        let monitor = runtime.monitor();
        let quiet = runtime.silenced();
        let batch_size = self.batch_size(runtime);
        let mut doubts = Vec::new();
        for first in (0..data.len()).step_by(batch_size) {
            let end = data.len().min(first + batch_size);
            let decode = |index| self.decode(data, index);
            runtime.install(|| {
                let decoded: Vec<_> = (first..end).into_par_iter().map(decode).collect();
                let decoded: Vec<Decoded> = decoded.into_iter().collect::<Result<_>>()?;
                for (index, image) in (first..).zip(&decoded) {
                    doubts.extend(image.doubt.map(|doubt| (index, doubt)));
                }
                let batch = self.describe_decoded(&decoded, &quiet)?;
                check_size(&batch, data, first)?;
                let are_doubtful = decoded.iter().map(|image| image.doubt.is_some());
                take(batch, &Vec::from_iter(are_doubtful));
                monitor.progress("embedding", "images", end, data.len())
            })?;
        }
        if let Some(&(index, doubt)) = doubts.first() {
            let count = doubts.iter().filter(|(_, other)| *other == doubt).count();
            let name = data.name(index);
            monitor.warn(format!("{name} {doubt} ({count} of {} images)", data.len()));
        }
        Ok(())
    }

    fn batch_size(&self, runtime: &Runtime) -> usize {
        let input = self.image_preprocess();
        let within_memory = MOST_BYTES / (input.len() * input.depth.bytes());
        let multiplications: f64 = self.branches.iter().map(Branch::multiplications).sum();
        let within_time = match runtime.device() {
            Some(_) => MOST_IMAGES,
            None => (MOST_MULTIPLICATIONS / multiplications) as usize,
        };
        let images = within_time.clamp(FEWEST_IMAGES, MOST_IMAGES);
        images.min(within_memory).max(runtime.threads())
    }

    fn decode(&self, data: &Dataset, index: usize) -> Result<Decoded> {
        let inputs = || self.branches.iter().map(Branch::image_preprocess);
        let first = self.branches[0].image_preprocess();
        let named = |error: Error| error.about(data.name(index));
        let image = if first.frame.is_some() && inputs().all(|input| input.frame == first.frame) {
            first
                .resized(&data.image_for(index, first)?)
                .map_err(named)?
        } else {
            data.image(index)?
        };
        let resized: Result<Vec<Image>> = inputs().map(|input| input.resized(&image)).collect();
        let resized = resized.map_err(named)?;
        Ok(Decoded {
            doubt: first.doubt(&resized[0]),
            resized,
        })
    }

    fn describe_decoded(
        &self,
        decoded: &[Decoded],
        runtime: &Runtime,
    ) -> Result<Both<Descriptors>> {
        let mut parts = Vec::new();
        for (number, branch) in self.branches.iter().enumerate() {
            let images = decoded.iter().map(|image| image.resized[number].clone());
            parts.push(branch.describe(&Dataset::from_images(images.collect()), runtime)?);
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
