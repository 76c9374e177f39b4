//! Predictions for new images, all at once or as a stream.

use std::sync::atomic::{AtomicUsize, Ordering};

use rayon::prelude::*;

use super::decision::Decision;
use super::{Both, Descriptors, Model};
use crate::data::Dataset;
use crate::net::Runtime;
use crate::{Event, Result};

/// A stream works ahead by about this many probabilities, which with their distances take 8 MB,
/// but by a number of images within `IMAGES_AHEAD`.
const PROBABILITIES_AHEAD: usize = 1 << 20;
/// Enough to keep the threads busy, and few enough that the first results come soon.
const IMAGES_AHEAD: [usize; 2] = [64, 1024];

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
    /// the image. In a model that compares parts with good ones, it is the distance of the image's
    /// oddest place from those, where a usual good part has 1.
    pub unknown_score: f32,
    /// Whether the image belongs to no class. `None` if the model has no threshold.
    pub is_unknown: Option<bool>,
    /// The log-odds of the good class against the likeliest other one, which decide `passed`. In a
    /// model of good parts alone, it is how far the unknown score lies below its threshold.
    /// `None` if the model has no good class.
    pub good_score: Option<f32>,
    /// Whether the image passes inspection. An unknown image does not. `None` if the model has no
    /// good class.
    pub passed: Option<bool>,
}

/// One answer for an image.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict {
    /// The class at this place in [`Model::classes`].
    Class(usize),
    /// None of the classes.
    Unknown,
}

impl Prediction {
    /// Withholds the pass of an image that has lost its colour or its scale, in which a defect may
    /// not show.
    pub(crate) fn unless(mut self, is_doubtful: bool) -> Self {
        if is_doubtful && self.passed == Some(true) {
            self.passed = Some(false);
            self.is_unknown = Some(true);
        }
        self
    }

    /// The `count` most probable classes, in that order.
    pub fn top(&self, count: usize) -> Vec<usize> {
        // Rounding makes probabilities tie, most of all at zero.
        let order = |&a: &usize, &b: &usize| {
            let chosen_first = (b == self.class).cmp(&(a == self.class));
            chosen_first
                .then_with(|| self.probabilities[b].total_cmp(&self.probabilities[a]))
                .then_with(|| self.distances[a].total_cmp(&self.distances[b]))
                .then(a.cmp(&b))
        };
        let all = self.distances.len().min(self.probabilities.len());
        let mut classes: Vec<usize> = (0..all).collect();
        if (1..all).contains(&count) {
            classes.select_nth_unstable_by(count - 1, order);
        }
        classes.truncate(count);
        classes.sort_unstable_by(order);
        classes
    }
}

impl Model {
    /// Classifies each image. It warns if the calibration is stale, and fails if a threshold for
    /// escapes has been withdrawn.
    ///
    /// The result holds two numbers for each image and class. [`Model::predictions`] does not.
    pub fn predict(&self, data: &Dataset, runtime: &Runtime) -> Result<Vec<Prediction>> {
        self.check_calibration(runtime.monitor())?;
        self.predict_by(&self.decision(), data, runtime)
    }

    /// As [`Model::predict`], but one image after another, in memory that does not grow with their
    /// number. The stream ends after its first error.
    pub fn predictions(
        &self,
        data: &Dataset,
        runtime: &Runtime,
    ) -> impl Iterator<Item = Result<Prediction>> {
        let refusal = self.check_calibration(runtime.monitor()).err().map(Err);
        let decision = self.decision();
        let [fewest, most] = IMAGES_AHEAD;
        let step = (PROBABILITIES_AHEAD / self.classes.len()).clamp(fewest, most);
        let parts = (0..data.len()).step_by(step).map(move |first| {
            let rows: Vec<usize> = (first..data.len()).take(step).collect();
            let progress = as_part(runtime, first, data.len());
            self.predict_by(&decision, &data.subset(&rows), &progress)
        });
        let mut parts = refusal.into_iter().chain(parts);
        let mut has_failed = false;
        let next_part = move || {
            let part = (!has_failed).then(|| parts.next())??;
            has_failed = part.is_err();
            Some(match part {
                Ok(predictions) => predictions.into_iter().map(Ok).collect(),
                Err(error) => vec![Err(error)],
            })
        };
        std::iter::from_fn(next_part).flatten()
    }

    pub(crate) fn descriptors(
        &self,
        data: &Dataset,
        runtime: &Runtime,
    ) -> Result<Both<Descriptors>> {
        let mut descriptors = self.no_descriptors();
        self.describe(data, runtime, |batch, _| descriptors.append(&batch))?;
        Ok(descriptors)
    }

    /// The prediction for each of the `descriptors`.
    pub(crate) fn predictions_for<'a>(
        &'a self,
        descriptors: &'a Both<Descriptors>,
    ) -> impl Iterator<Item = Prediction> + 'a {
        let decision = self.decision();
        let rows = 0..descriptors.discriminant.rows().len();
        rows.map(move |row| decision.predict(descriptors, row))
    }

    /// The answer to act on: unknown if the image is, and otherwise its likeliest class. In a model
    /// with a good class, exactly the images that pass are good, and any other has its likeliest
    /// defect.
    pub fn verdict(&self, prediction: &Prediction) -> Verdict {
        if prediction.is_unknown == Some(true) {
            return Verdict::Unknown;
        }
        let is_good = |&class: &usize| {
            let name = self.classes.get(class);
            name.map(String::as_str) == self.good_class()
        };
        let class = match prediction.passed {
            None => None,
            Some(true) => (0..self.classes.len()).find(is_good),
            Some(false) => prediction.top(2).into_iter().find(|class| !is_good(class)),
        };
        Verdict::Class(class.unwrap_or(prediction.class))
    }

    pub(crate) fn predict_by(
        &self,
        decision: &Decision<'_>,
        data: &Dataset,
        runtime: &Runtime,
    ) -> Result<Vec<Prediction>> {
        let mut predictions = Vec::with_capacity(data.len());
        self.describe(data, runtime, |batch, are_doubtful| {
            let rows = are_doubtful.par_iter().enumerate().with_min_len(16);
            predictions.par_extend(
                rows.map(|(row, &is_doubtful)| decision.predict(&batch, row).unless(is_doubtful)),
            );
        })?;
        Ok(predictions)
    }
}

/// Reports the progress through the images from `first` on as progress through all `total`.
fn as_part(runtime: &Runtime, first: usize, total: usize) -> Runtime {
    // A backbone and its head each count the same images, and only the first count is passed on.
    let counted = AtomicUsize::new(0);
    runtime.with_relay(move |event, outer| {
        let Event::Progress { unit, done, .. } = event else {
            return outer.event(event);
        };
        let done = done as usize;
        if done > counted.fetch_max(done, Ordering::Relaxed) {
            outer.event(Event::Progress {
                task: "predicting",
                unit,
                done: (first + done) as u64,
                total: total as u64,
            });
        }
    })
}
