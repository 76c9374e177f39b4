//! Training from start to finish: what the command line and Python call.

#[doc(hidden)]
pub mod external;
mod folder;
mod outputs;
mod sweep;

use std::path::{Path, PathBuf};

use serde::Serialize;

use self::folder::RunFolder;
pub use self::sweep::{Grid, Sweep, Swept};
use crate::data::Dataset;
use crate::model::Model;
use crate::net::Runtime;
use crate::stats::eval::Metrics;
use crate::train::settings::Settings;
use crate::train::{Checkpoints, Epoch, Job, Outcome};
use crate::{Error, ErrorKind, Result};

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
    /// The scores on the held-out images. They chose nothing, but they calibrated the probabilities.
    pub validation: Option<Metrics>,
    /// The scores on the data's test split, if it has one.
    pub test: Option<Metrics>,
}

impl Training {
    /// Trains on the training split of `data`, or on all of it if it has no splits.
    pub fn new(data: &Dataset) -> Self {
        let settings = Settings::default();
        Self {
            data: data.clone(),
            validation: None,
            settings,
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
            let (job, folder) = self.start(runtime)?;
            let outcome = match &folder {
                None => job.run(None, runtime)?,
                Some(folder) => {
                    let (path, on_epoch) = (&folder.checkpoint(), &|history: &[Epoch]| {
                        folder.write_history(history)
                    });
                    job.run(Some(Checkpoints { path, on_epoch }), runtime)
                        .map_err(|error| folder.explain(error))?
                }
            };
            conclude(&job, outcome, folder.as_ref(), runtime)
        })
    }

    /// Claims the folder, loads the data, and records the settings and the split.
    fn start(&self, runtime: &Runtime) -> Result<(Job, Option<RunFolder>)> {
        let mut folder = self
            .folder
            .as_deref()
            .map(|path| RunFolder::open(path, self.resume, self.force))
            .transpose()?;
        let settings = match &folder {
            Some(folder) => folder.settings(&self.settings)?,
            None if self.resume => {
                return Err(Error::invalid("there is no run folder to resume from"));
            }
            None => self.settings.clone(),
        };
        let job = Job::prepare(
            &self.data,
            self.validation.as_ref(),
            &settings,
            self.skip_bad,
            runtime,
        )?;
        folder
            .as_mut()
            .map_or(Ok(()), |folder| folder.begin(&job))?;
        Ok((job, folder))
    }
}

/// Saves the model, scores it on the test split, and writes the rest of the run folder.
fn conclude(
    job: &Job,
    outcome: Outcome,
    folder: Option<&RunFolder>,
    runtime: &Runtime,
) -> Result<Trained> {
    let Outcome {
        model,
        history,
        validation,
        diverged,
    } = outcome;
    if let Some(error) = diverged {
        let Some(folder) = folder else {
            return Err(error);
        };
        let path = folder.save_last_good(&model)?;
        return Err(Error::new(
            ErrorKind::Diverged,
            format_args!("{error}. The last good weights are in {}", path.display()),
        ));
    }
    folder.map_or(Ok(()), |folder| folder.save_model(&model))?;
    let explain = |error| match folder {
        Some(folder) => folder.explain(error),
        None => error,
    };
    let test = job
        .splits
        .test
        .as_ref()
        .map(|data| Ok((data.clone(), model.evaluation(data, runtime)?)))
        .transpose()
        .map_err(explain)?;
    let [validation_metrics, test_metrics] =
        [&validation, &test].map(|part| Some(part.as_ref()?.1.metrics.clone()));
    let trained = Trained {
        model,
        settings: job.recipe.settings.clone(),
        training_seconds: history.last().map_or(0.0, |epoch| epoch.seconds),
        history,
        validation: validation_metrics,
        test: test_metrics,
    };
    if let Some(folder) = folder {
        let (data, evaluation) = match test.or(validation) {
            Some(held_out) => held_out,
            None => (
                job.splits.train.clone(),
                trained
                    .model
                    .evaluation(&job.splits.train, runtime)
                    .map_err(explain)?,
            ),
        };
        folder
            .finish(job, &trained, &data, &evaluation, runtime)
            .map_err(explain)?;
    }
    Ok(trained)
}
