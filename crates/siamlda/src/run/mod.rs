//! Training from start to finish: what the command line and Python call.

mod audit;
mod auto;
mod cross_validation;
#[doc(hidden)]
pub mod external;
mod folder;
mod inputs;
mod outputs;
mod quiet;
mod session;
mod split_file;
mod sweep;

use std::path::{Path, PathBuf};
use std::time::Instant;

use serde::Serialize;

pub use self::audit::{Audit, Audited, Suspect};
pub use self::cross_validation::{CrossValidated, CrossValidation, FoldPrediction};
use self::folder::{CHECKPOINT, Intent, REPLACEMENT, RunFolder, SPLIT};
use self::session::Session;
pub use self::sweep::{Grid, Sweep, Swept};
use crate::Result;
use crate::base::error::ensure;
use crate::data::Dataset;
use crate::model::{MODEL_FILE, Model};
use crate::net::Runtime;
use crate::stats::eval::Metrics;
use crate::train::settings::Settings;
use crate::train::{Epoch, Job, Screened, Splits};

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
    inputs: Vec<PathBuf>,
    intent: Intent,
    skip_bad: bool,
    /// `data`, if a sweep or a cross-validation has already checked it.
    screened: Option<Screened>,
    /// Whether the folder is only for stopping and resuming, and gets no results.
    checkpoints_only: bool,
    /// When a time budget began to count.
    started: Option<Instant>,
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
    /// A line for each epoch. Of several branches, it is that of the last one that was trained.
    #[serde(skip)]
    pub history: Vec<Epoch>,
    /// The time of the training loop.
    pub training_seconds: f64,
    /// The scores on images that were held out, from this model or each from the head of its fold;
    /// their `method` says which. They also calibrated the probabilities.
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
            inputs: Vec::new(),
            intent: Intent::default(),
            skip_bad: false,
            screened: None,
            checkpoints_only: false,
            started: None,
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

    /// Names files that the data or the settings came from. The run fails rather than replace one.
    pub fn reading(mut self, inputs: impl IntoIterator<Item = impl AsRef<Path>>) -> Self {
        let inputs = inputs.into_iter().map(|input| input.as_ref().into());
        self.inputs.extend(inputs);
        self
    }

    /// Goes on with the run in the folder, to the same weights as if it had never stopped.
    pub fn resume(mut self, resume: bool) -> Self {
        self.intent.resume = resume;
        self
    }

    /// Replaces a run that is already in the folder, once the new one is whole.
    pub fn force(mut self, force: bool) -> Self {
        self.intent.force = force;
        self
    }

    /// Leaves unreadable images out, where they would otherwise stop the run before it starts.
    pub fn skip_bad(self, skip_bad: bool) -> Self {
        Self { skip_bad, ..self }
    }

    /// Trains, fits, calibrates and scores a model.
    pub fn run(&self, runtime: &Runtime) -> Result<Trained> {
        runtime.install(|| {
            let (folder, settings) = self.claim()?;
            settings.with_preset().validate()?;
            let mut training = self.clone();
            training.started = Some(Instant::now());
            training.screened = Some(self.screen(runtime)?);
            let settings = auto::plan(&training, settings, runtime)?;
            if settings.candidates.is_some() {
                return auto::run(&training, folder, settings, runtime);
            }
            let mut session = Session::begin(&training, folder, &settings, runtime)?;
            session.learn(runtime)?;
            session.finish(runtime)
        })
    }

    /// Takes the folder, if there is one, and returns it with the settings to train by.
    fn claim(&self) -> Result<(Option<RunFolder>, Settings)> {
        let Some(path) = &self.folder else {
            ensure!(!self.intent.resume, "there is no run folder to resume from");
            return Ok((None, self.settings.clone()));
        };
        let folder = RunFolder::claim(path, self.intent, &self.all_inputs())?;
        let settings = folder.settings(&self.settings)?;
        Ok((Some(folder), settings))
    }

    fn screen(&self, runtime: &Runtime) -> Result<Screened> {
        match &self.screened {
            Some(screened) => Ok(screened.clone()),
            None => Screened::new(
                &self.data,
                self.validation.as_ref(),
                self.skip_bad,
                runtime.monitor(),
            ),
        }
    }

    /// Whether `folder` has a stopped run of version 0.1, which read its data as
    /// [`DataOptions::no_guess`](crate::DataOptions::no_guess) does.
    #[doc(hidden)]
    pub fn stopped_before_guessing(folder: &Path) -> bool {
        folder.join(CHECKPOINT).exists()
            && !folder.join(REPLACEMENT).exists()
            && split_file::is_of_the_first_version(&folder.join(SPLIT))
    }

    fn screened(images: Screened) -> Self {
        let mut training = Self::new(&images.data);
        training.screened = Some(images);
        training
    }

    /// Keeps a checkpoint at `path`, even of the finished run, and goes on from any that is there.
    fn checkpoints_only(self, path: PathBuf) -> Self {
        Self {
            checkpoints_only: true,
            ..self.folder(path).resume(true)
        }
    }

    /// The files that the run reads, as far as they are known.
    fn all_inputs(&self) -> Vec<PathBuf> {
        let mut inputs = self.inputs.clone();
        inputs.extend(self.settings.arch.as_ref().map(PathBuf::from));
        inputs.extend(self.settings.init.as_ref().map(PathBuf::from));
        for folder in self.settings.backbone.iter().chain(&self.settings.init) {
            inputs.push(Path::new(folder).join(MODEL_FILE));
        }
        inputs
    }

    /// `began_with` is the fingerprint of the training images of a run that is under way.
    fn prepare(
        &self,
        settings: &Settings,
        began_with: Option<u64>,
        runtime: &Runtime,
    ) -> Result<Job> {
        let started = self.started.unwrap_or_else(Instant::now);
        let monitor = runtime.monitor();
        let given = settings.with_preset();
        given.validate()?;
        let screened = self.screen(runtime)?;
        let splits = match began_with {
            Some(fingerprint) => Splits::matching(fingerprint, &screened, &given, monitor)?,
            None => Splits::of(&screened, &given)?,
        };
        Job::load(splits, given, started, runtime)
    }
}
