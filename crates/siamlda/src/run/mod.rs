//! Training from start to finish: what the command line and Python call.

#[doc(hidden)]
pub mod external;
mod folder;
mod outputs;
mod session;
mod sweep;

use std::path::{Path, PathBuf};

use serde::Serialize;

use self::session::Session;
pub use self::sweep::{Grid, Sweep, Swept};
use crate::Result;
use crate::data::Dataset;
use crate::model::Model;
use crate::net::Runtime;
use crate::stats::eval::Metrics;
use crate::train::settings::Settings;
use crate::train::{Epoch, Job};

/// A training run, before it starts.
///
/// ```
/// use siamlda::{Dataset, Precision, Runtime, Training};
///
/// let runtime = Runtime::new(None, Precision::Auto)?;
/// let points = (0..60).flat_map(|i| [(i % 2 * 9 + i % 3) as f32, (i % 5) as f32]).collect();
/// let labels: Vec<_> = (0..60).map(|i| ["left", "right"][i % 2]).collect();
/// let data = Dataset::from_vectors(2, points)?.with_labels(&labels)?;
/// let model = Training::new(&data).run(&runtime)?.model;
///
/// let new = Dataset::from_vectors(2, vec![10.0, 2.0])?;
/// assert_eq!(model.classes()[model.predict(&new, &runtime)?[0].class], "right");
/// # Ok::<(), siamlda::Error>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct Training {
    data: Dataset,
    validation: Option<Dataset>,
    settings: Settings,
    folder: Option<PathBuf>,
    resume: bool,
    force: bool,
    skip_bad: bool,
}

/// The result of a run.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Trained {
    /// The model.
    #[serde(skip)]
    pub model: Model,
    /// Every setting, resolved.
    #[serde(skip)]
    pub settings: Settings,
    /// A line for each epoch.
    #[serde(skip)]
    pub history: Vec<Epoch>,
    /// The time of the training loop.
    pub training_seconds: f64,
    /// The scores on the held-out images. These had no part in choosing the weights, but they
    /// calibrated the probabilities.
    pub validation: Option<Metrics>,
    /// The scores on the data's test split, if it has one.
    pub test: Option<Metrics>,
}

impl Training {
    /// Trains on the training split of `data`, or on all of it if it has no splits.
    pub fn new(data: &Dataset) -> Self {
        Self {
            data: data.clone(),
            validation: None,
            settings: Settings::default(),
            folder: None,
            resume: false,
            force: false,
            skip_bad: false,
        }
    }

    /// Validates and calibrates on these images, and holds none of the training images out.
    pub fn validation(self, data: &Dataset) -> Self {
        Self {
            validation: Some(data.clone()),
            ..self
        }
    }

    /// Uses these settings. What they leave open is chosen from the data.
    pub fn settings(self, settings: Settings) -> Self {
        Self { settings, ..self }
    }

    /// Writes checkpoints, the model, its scores and its figures to a run folder.
    pub fn folder(self, path: impl AsRef<Path>) -> Self {
        Self {
            folder: Some(path.as_ref().into()),
            ..self
        }
    }

    /// Goes on with the run in the folder, to the same weights as if it had never stopped.
    pub fn resume(self, resume: bool) -> Self {
        Self { resume, ..self }
    }

    /// Replaces a run that is already in the folder.
    pub fn force(self, force: bool) -> Self {
        Self { force, ..self }
    }

    /// Leaves unreadable images out, where they would otherwise stop the run before it starts.
    pub fn skip_bad(self, skip_bad: bool) -> Self {
        Self { skip_bad, ..self }
    }

    /// Trains, fits, calibrates and scores a model.
    pub fn run(&self, runtime: &Runtime) -> Result<Trained> {
        runtime.install(|| {
            let mut session = Session::lead(self, runtime)?;
            let state = session.restore(runtime)?;
            let mut learner = session.learner(state, runtime)?;
            session.train(&mut *learner, runtime)?;
            drop(learner);
            session.finish(runtime)
        })
    }

    fn prepare(&self, settings: &Settings, runtime: &Runtime) -> Result<Job> {
        Job::prepare(
            &self.data,
            self.validation.as_ref(),
            settings,
            self.skip_bad,
            runtime,
        )
    }
}
