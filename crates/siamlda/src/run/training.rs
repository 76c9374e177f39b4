//! One run: from a data set to a model, its scores and its folder.

use std::path::Path;

use serde::Serialize;

use super::execution::{Executed, Execution};
use super::folder::{Kind, RunFolder, SPLIT, has_a_stopped_run_of_version_1};
use super::good_parts::{Parts, labelled};
use super::outputs::{Account, record_of};
use super::request::{Request, Started, request_methods};
use super::split_file;
use crate::data::Dataset;
use crate::model::{MODEL_FILE, Model};
use crate::net::Runtime;
use crate::report::training_sample;
use crate::score::{Evaluation, described_rows, evaluate_all};
use crate::stats::eval::Metrics;
use crate::train::{Epoch, Outcome, Plan, Screened, Settings, Splits};
use crate::{Monitor, Result};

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
    pub(super) request: Request,
    validation: Option<Dataset>,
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
    /// The good training images that are least like the others, each with its unknown score out of
    /// fold. It is empty, and absent in JSON, unless the model compares parts with good ones.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub oddest: Vec<(String, f32)>,
}

impl Training {
    /// Trains on the training split of `data`, or on all of it if it has no splits. Images of one
    /// class alone are taken for good parts, as with [`Settings::good`].
    pub fn new(data: &Dataset) -> Self {
        Self {
            request: Request::new(data),
            validation: None,
        }
    }

    /// Validates and calibrates on these images, and holds none of the training images out.
    pub fn validation(self, data: &Dataset) -> Self {
        Self {
            validation: Some(data.clone()),
            ..self
        }
    }

    request_methods!(request);

    /// Trains, fits, calibrates and scores a model.
    pub fn run(&self, runtime: &Runtime) -> Result<Trained> {
        self.request.carry_out(Kind::RUN, runtime, |started| {
            let screened = self.screened(started, runtime.monitor())?;
            let splits = || self.splits(&screened, started, runtime.monitor());
            if let Some(parts) = Parts::of(&screened, &started.settings, runtime.monitor())? {
                return parts.run(&screened, splits, started, runtime);
            }
            let plan = Plan::new(started.settings.clone(), splits()?, runtime)?;
            let executed = started.execution(&plan).run(runtime)?;
            let mut finished = Finished::of(executed, started.folder.is_some(), runtime)?;
            if let Some(good) = &started.settings.good {
                finished.model = finished.model.with_good_class(good)?;
            }
            deliver(finished, started.folder.as_ref(), runtime)
        })
    }

    /// Whether `folder` has a stopped run of version 0.1, which read its data as
    /// [`DataOptions::no_guess`](crate::DataOptions::no_guess) does.
    #[doc(hidden)]
    pub fn stopped_before_guessing(folder: &Path) -> bool {
        has_a_stopped_run_of_version_1(folder)
    }

    pub(super) fn screened(&self, started: &Started, monitor: &dyn Monitor) -> Result<Screened> {
        let Request { data, skip_bad, .. } = &self.request;
        let data = labelled(data, started.settings.good.as_deref(), monitor)?;
        Screened::new(&data, self.validation.as_ref(), *skip_bad, monitor)
    }

    /// A run that has begun keeps the split that it recorded, since the release that began it may
    /// have found other near-duplicates.
    pub(super) fn splits(
        &self,
        screened: &Screened,
        started: &Started,
        monitor: &dyn Monitor,
    ) -> Result<Splits> {
        let usual = Splits::of(screened, &started.settings)?;
        let begun = started.folder.as_ref();
        let recorded = begun
            .filter(|folder| folder.continues_saved_work())
            .and_then(|folder| split_file::read_names(&folder.work.join(SPLIT)))
            .and_then(|[train, held_out]| usual.as_recorded(screened, &train, &held_out));
        match recorded {
            Some(recorded) if recorded.fingerprint() != usual.fingerprint() => {
                monitor.warn(
                    "this run keeps the split that it began with, which may divide \
                     near-duplicates and flatter its score",
                );
                Ok(recorded)
            }
            _ => Ok(usual),
        }
    }
}

impl Started {
    pub(super) fn execution<'a>(&'a self, plan: &'a Plan) -> Execution<'a> {
        Execution {
            plan,
            folder: self.folder.as_ref(),
            fold: None,
            deadline: self.deadline,
        }
    }
}

/// A run's model before its test.
pub(super) struct Finished {
    pub model: Model,
    pub settings: Settings,
    pub history: Vec<Epoch>,
    pub training_seconds: f64,
    pub validation: Option<(Dataset, Evaluation)>,
    pub account: Account,
}

impl Finished {
    /// `with_references`, it describes some training images while they are still loaded.
    pub(super) fn of(executed: Executed, with_references: bool, runtime: &Runtime) -> Result<Self> {
        let Outcome {
            model,
            branches,
            validation,
        } = executed.outcome;
        let job = &branches[0].job;
        let mut references = None;
        if with_references {
            let sample = training_sample(&job.splits.labels);
            let sampled = branches
                .iter()
                .map(|it| it.job.training_rows().pick(&sample));
            let described = described_rows(&model, &Vec::from_iter(sampled), runtime)?;
            references = Some((job.splits.train.subset(&sample), described));
        }
        let histories = branches.iter().map(|branch| &branch.history);
        let last_history = histories.rev().find(|history| !history.is_empty());
        Ok(Self {
            model,
            history: last_history.cloned().unwrap_or_default(),
            training_seconds: executed.training_seconds,
            validation,
            account: Account {
                splits: Splits::clone(&job.splits),
                records: branches.iter().map(record_of).collect(),
                references,
                oddest: None,
                could_try_more: job.facts.profile.are_photographs
                    && executed.settings.candidates.is_none(),
            },
            settings: executed.settings,
        })
    }
}

/// Scores a model on the test images, and completes the run folder.
pub(super) fn deliver(
    finished: Finished,
    folder: Option<&RunFolder>,
    runtime: &Runtime,
) -> Result<Trained> {
    let Finished {
        model,
        validation,
        account,
        ..
    } = finished;
    if let Some(folder) = folder {
        model.save(folder.work.join(MODEL_FILE))?;
    }
    let cached = model.with_feature_cache()?;
    let score = |data: &Dataset| evaluate_all(&cached, data, runtime).map(|it| (data.clone(), it));
    let test = account.splits.test.as_ref().map(score).transpose()?;
    let oddest = account.oddest.iter().flat_map(|oddest| {
        let images = oddest.maps.iter().enumerate();
        images.map(|(index, map)| (oddest.images.name(index), map.evidence()))
    });
    let trained = Trained {
        model,
        settings: finished.settings,
        history: finished.history,
        training_seconds: finished.training_seconds,
        validation: validation
            .as_ref()
            .map(|(_, scores)| scores.metrics.clone()),
        test: test.as_ref().map(|(_, scores)| scores.metrics.clone()),
        oddest: oddest.collect(),
    };
    if let Some(folder) = folder {
        let (data, evaluation) = match test.or(validation) {
            Some(held_out) => held_out,
            None => score(&account.splits.train)?,
        };
        folder.finish(account, &trained, &data, &evaluation, runtime)?;
    }
    Ok(trained)
}
