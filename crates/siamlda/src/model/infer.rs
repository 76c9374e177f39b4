//! Descriptors and predictions for new images.

use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};

use npyz::WriterBuilder;
use rayon::prelude::*;

use super::{Both, Model, Space};
use crate::data::Dataset;
use crate::error::ensure;
use crate::{Result, Runtime, files};

/// One descriptor for each image, row by row.
#[derive(Clone, Debug, PartialEq)]
pub struct Descriptors {
    dim: usize,
    values: Vec<f32>,
}

impl Descriptors {
    pub(crate) fn new(dim: usize, values: Vec<f32>) -> Self {
        Self { dim, values }
    }

    /// The numbers in each descriptor.
    pub fn dim(&self) -> usize {
        self.dim
    }

    /// All numbers, row by row.
    pub fn values(&self) -> &[f32] {
        &self.values
    }

    /// The descriptor of each image.
    pub fn rows(&self) -> impl ExactSizeIterator<Item = &[f32]> {
        self.values.chunks_exact(self.dim)
    }

    /// Writes a float32 NumPy array of images × dim.
    pub fn save_npy(&self, path: impl AsRef<Path>) -> Result<()> {
        files::write_with(path.as_ref(), |out| {
            let shape = [self.rows().len() as u64, self.dim as u64];
            let mut writer = npyz::WriteOptions::new().default_dtype().shape(&shape).writer(out).begin_nd()?;
            writer.extend(self.values.iter().copied())?;
            writer.finish()
        })
    }

    pub(crate) fn row(&self, index: usize) -> &[f32] {
        &self.values[index * self.dim..][..self.dim]
    }

    pub(crate) fn extend(&mut self, values: &[f32]) {
        self.values.extend_from_slice(values);
    }
}

impl Both<Descriptors> {
    pub(crate) fn append(&mut self, other: &Self) {
        self.discriminant.extend(other.discriminant.values());
        self.features.extend(other.features.values());
    }
}

/// What a model makes of one image.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Prediction {
    /// The most probable class. An unknown image keeps it.
    pub class: usize,
    /// The calibrated probability of each class.
    pub probabilities: Vec<f32>,
    /// The distance to each class's mean, in within-class standard deviations.
    pub distances: Vec<f32>,
    /// Whether the image belongs to no class. `None` if the model has no threshold.
    pub is_unknown: Option<bool>,
}

impl Prediction {
    /// The classes, most probable first.
    pub fn ranking(&self) -> Vec<usize> {
        let mut classes: Vec<usize> = (0..self.distances.len()).collect();
        classes.sort_by(|&a, &b| self.distances[a].total_cmp(&self.distances[b]));
        classes
    }
}

impl Model {
    /// The descriptor of each image.
    pub fn embed(&self, data: &Dataset, space: Space, runtime: &Runtime) -> Result<Descriptors> {
        let mut all = Descriptors::new(self.dim(space), Vec::new());
        self.describe(data, None, runtime, |batch| all.extend(batch.get(space).values()))?;
        Ok(all)
    }

    /// Classifies each image.
    pub fn predict(&self, data: &Dataset, runtime: &Runtime) -> Result<Vec<Prediction>> {
        let mut predictions = Vec::with_capacity(data.len());
        self.describe(data, None, runtime, |batch| {
            let distances = self.half_squared_distances(&batch.discriminant, Space::Discriminant);
            predictions.extend(distances.chunks(self.classes.len()).map(|row| self.prediction(row)));
        })?;
        Ok(predictions)
    }

    fn prediction(&self, half_squares: &[f32]) -> Prediction {
        let mut logs = vec![0.0; half_squares.len()];
        self.calibration.posterior.log_probabilities(half_squares, &mut logs);
        let distances: Vec<f32> = half_squares.iter().map(|half_square| (2.0 * half_square).sqrt()).collect();
        let class = (0..distances.len()).min_by(|&a, &b| distances[a].total_cmp(&distances[b])).unwrap_or(0);
        let is_unknown = self.calibration.unknown.map(|threshold| f64::from(distances[class]) > threshold.value);
        Prediction { class, probabilities: logs.iter().map(|log| log.exp() as f32).collect(), distances, is_unknown }
    }

    /// From each descriptor to each class's mean.
    pub(crate) fn half_squared_distances(&self, descriptors: &Descriptors, space: Space) -> Vec<f32> {
        let (means, mut distances) = (self.means.get(space), vec![0.0; descriptors.rows().len() * self.classes.len()]);
        distances.par_chunks_mut(self.classes.len()).enumerate().with_min_len(64).for_each(|(row, out)| {
            for (out, mean) in out.iter_mut().zip(means.rows()) {
                *out = 0.5 * descriptors.row(row).iter().zip(mean).map(|(a, b)| (a - b) * (a - b)).sum::<f32>();
            }
        });
        distances
    }

    /// Empty descriptors to append to.
    pub(crate) fn no_descriptors(&self) -> Both<Descriptors> {
        Both::from_fn(|space| Descriptors::new(self.dim(space), Vec::new()))
    }

    /// Streams the descriptors of `data` in batches, and counts the training images among it into `familiar`.
    pub(crate) fn describe(
        &self,
        data: &Dataset,
        familiar: Option<&AtomicUsize>,
        runtime: &Runtime,
        mut take: impl FnMut(Both<Descriptors>) + Send,
    ) -> Result<()> {
        runtime.install(|| {
            let features = self
                .frozen
                .as_ref()
                .filter(|_| !data.is_empty())
                .map(|frozen| frozen.features(data, runtime))
                .transpose()?;
            let read = |index: usize, out: &mut [f32]| {
                let input = features.as_ref().unwrap_or(data).image(index)?;
                if let Some(familiar) = familiar {
                    let fingerprint =
                        if features.is_some() { data.image(index)?.fingerprint() } else { input.fingerprint() };
                    familiar
                        .fetch_add(self.training_images.binary_search(&fingerprint).is_ok().into(), Ordering::Relaxed);
                }
                self.preprocess.apply(&input, out).map_err(|error| error.about(data.name(index)))
            };
            self.encoder.run(data.len(), &read, runtime, |first, batch| {
                for (index, row) in (first..).zip(batch.discriminant.rows()) {
                    let usable = row.iter().all(|value| value.abs() < 1e15);
                    ensure!(usable, "{}: its values are too far from those of the training images", data.name(index));
                }
                let done = first + batch.discriminant.rows().len();
                take(batch);
                runtime.monitor().progress("embedding", "images", done, data.len())
            })
        })
    }
}
