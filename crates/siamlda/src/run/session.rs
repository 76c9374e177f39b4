//! A run from its loaded data to its finished folder, whichever learner takes the steps.

use serde::Serialize;

use super::folder::RunFolder;
use super::{Trained, Training};
use crate::base::error::ensure;
use crate::net::{Batch, Blueprint, Learner, Runtime, Share, State};
use crate::stats::loss::LossValue;
use crate::train::settings::Settings;
use crate::train::{
    Batches, Checkpoints, Epoch, Job, Learned, Outcome, Progress, Trainer, initial_state,
    loss_of_step,
};
use crate::{Error, Result};

/// One process's part in a run: [`Self::restore`], then [`Self::train`], then [`Self::finish`].
///
/// Of several processes, one leads. The others only take steps, and touch no file.
pub struct Session {
    job: Job,
    folder: Option<RunFolder>,
    checkpoints_only: bool,
    leads: bool,
    progress: Progress,
    learned: Option<Learned>,
}

/// What a learner is built from, and what a process needs in order to follow the leader.
#[derive(Serialize)]
pub struct Plan<'a> {
    #[serde(flatten)]
    blueprint: Blueprint<'a>,
    /// Every setting, resolved, as TOML.
    settings: String,
    /// A hash of the training images and their labels.
    data: u64,
    first_step: usize,
}

impl Session {
    /// Claims the folder, loads the data, and records the settings and the split.
    pub fn lead(training: &Training, runtime: &Runtime) -> Result<Self> {
        let (folder, settings) = training.claim()?;
        Self::begin(training, folder, &settings, runtime)
    }

    /// As [`Self::lead`], with what [`Training::claim`] gave.
    pub(super) fn begin(
        training: &Training,
        folder: Option<RunFolder>,
        settings: &Settings,
        runtime: &Runtime,
    ) -> Result<Self> {
        let began_with = match folder.as_ref().and_then(RunFolder::checkpoint_to_resume) {
            Some(checkpoint) => Some(Checkpoints::data_of(&checkpoint)?),
            None => None,
        };
        let job = training.prepare(settings, began_with, runtime)?;
        if let Some(folder) = &folder {
            folder.begin(&job.recipe.settings, &job.splits, job.folds())?;
        }
        Ok(Self {
            job,
            folder,
            checkpoints_only: training.checkpoints_only,
            leads: true,
            progress: Progress::default(),
            learned: None,
        })
    }

    /// Loads the data as the leader did. The arguments are those fields of its [`Plan`].
    pub fn follow(
        training: &Training,
        settings: &str,
        data: u64,
        first_step: usize,
        runtime: &Runtime,
    ) -> Result<Self> {
        let settings = toml::from_str(settings).map_err(Error::refused)?;
        let job = training.prepare(&settings, Some(data), runtime)?;
        ensure!(
            job.splits.fingerprint() == data,
            "this process has other images or labels than the first; give all the same"
        );
        let progress = Progress {
            step: first_step,
            ..Progress::default()
        };
        Ok(Self {
            job,
            folder: None,
            checkpoints_only: false,
            leads: false,
            progress,
            learned: None,
        })
    }

    /// The state to start from: the checkpoint's, or that of a new run.
    pub fn restore(&mut self, runtime: &Runtime) -> Result<State<'static>> {
        let recipe = &self.job.recipe;
        let checkpoint = self.folder.as_ref().map(RunFolder::checkpoint);
        let Some(path) = checkpoint.filter(|path| path.exists()) else {
            return initial_state(recipe, &self.job.training_rows());
        };
        let data = self.job.splits.fingerprint();
        let (state, progress) = Checkpoints::load(&path, data, recipe, runtime)?;
        runtime.monitor().note(format!(
            "resuming at step {} of {}",
            progress.step,
            recipe.steps()
        ));
        self.progress = progress;
        Ok(state)
    }

    /// It must follow [`Self::restore`], which finds the first step.
    pub fn plan(&self) -> Plan<'_> {
        let recipe = &self.job.recipe;
        Plan {
            blueprint: recipe.blueprint(),
            settings: recipe.settings.to_toml(),
            data: self.job.splits.fingerprint(),
            first_step: self.progress.step,
        }
    }

    /// Restores, and takes the remaining steps on the runtime's own learner.
    pub(super) fn learn(&mut self, runtime: &Runtime) -> Result<()> {
        let state = self.restore(runtime)?;
        let mut learner = self.job.recipe.learner(state, runtime)?;
        self.train(&mut *learner, runtime)
    }

    /// Takes the remaining steps. A divergence is reported by [`Self::finish`], which first keeps
    /// the last good weights.
    pub fn train(&mut self, learner: &mut dyn Learner, runtime: &Runtime) -> Result<()> {
        let train = self.job.training_rows();
        let validation = self.job.validation_rows().filter(|_| self.leads);
        let mut trainer = Trainer::new(&self.job.recipe, &train, learner, self.progress.clone());
        trainer.validation = validation.as_ref();
        let learned = match &self.folder {
            None => trainer.run(runtime),
            Some(folder) => {
                let checkpoints = Checkpoints {
                    path: &folder.checkpoint(),
                    data: self.job.splits.fingerprint(),
                    on_epoch: &|history: &[Epoch]| {
                        folder.write_history(history, runtime.monitor());
                        Ok(())
                    },
                };
                trainer.with_checkpoints(checkpoints).run(runtime)
            }
        };
        self.learned = Some(learned.map_err(|error| self.explain(error))?);
        Ok(())
    }

    /// Fits, calibrates and scores the model, and completes the run folder.
    pub fn finish(&mut self, runtime: &Runtime) -> Result<Trained> {
        let trained = self.try_to_finish(runtime);
        let trained = trained.map_err(|error| self.explain(error));
        // The folder is free again, though Python may keep the session.
        self.folder = None;
        trained
    }

    fn try_to_finish(&mut self, runtime: &Runtime) -> Result<Trained> {
        let mut outcome = self.conclude(runtime)?;
        let folder = self.folder_for_results();
        if let Some(error) = outcome.diverged.take() {
            let Some(folder) = folder else {
                return Err(error);
            };
            let path = folder.give_up(&outcome.model)?;
            let kept = format!("The last good weights are in {}", path.display());
            return Err(error.followed_by(kept));
        }
        let settings = self.job.recipe.settings.clone();
        deliver(outcome, settings, &[&self.job], folder, runtime)
    }

    fn conclude(&mut self, runtime: &Runtime) -> Result<Outcome> {
        let learned = self
            .learned
            .take()
            .ok_or_else(|| Error::invalid("nothing was trained"))?;
        self.job.conclude(learned, runtime)
    }

    /// In place of [`Self::finish`], for one of several candidates: it scores no test image.
    pub(super) fn into_outcome(mut self, runtime: &Runtime) -> Result<(Job, Outcome)> {
        let outcome = self.conclude(runtime)?;
        Ok((self.job, outcome))
    }

    fn folder_for_results(&self) -> Option<&RunFolder> {
        self.folder.as_ref().filter(|_| !self.checkpoints_only)
    }

    fn explain(&self, error: Error) -> Error {
        match self.folder_for_results() {
            Some(folder) => folder.explain(error),
            None => error,
        }
    }

    /// The height, width and channels of a batch's images.
    pub fn input(&self) -> [usize; 3] {
        self.job.recipe.network.input
    }

    /// One step's batch, for checking a learner outside the loop.
    pub fn batch(&self, step: usize, share: Share) -> Result<Batch> {
        let Share { rank, world } = share;
        ensure!(rank < world, "there is no process {rank} among {world}");
        let rows = self.job.training_rows();
        Batches::new(&self.job.recipe, &rows.labels, step, share)
            .advance(&rows)
            .cloned()
    }

    /// The loss of one step's outputs, for checking a learner outside the loop.
    pub fn loss(&self, step: usize, outputs: Vec<f64>, labels: &[usize]) -> Result<LossValue> {
        loss_of_step(&self.job.recipe, step, outputs, labels)
    }
}

/// Scores a trained model on the test images, and completes the run folder. There is a job for each
/// of its branches.
pub(super) fn deliver(
    outcome: Outcome,
    settings: Settings,
    jobs: &[&Job],
    folder: Option<&RunFolder>,
    runtime: &Runtime,
) -> Result<Trained> {
    let Outcome {
        model,
        history,
        training_seconds,
        validation,
        ..
    } = outcome;
    if let Some(folder) = folder {
        folder.save_model(&model)?;
    }
    let splits = &jobs[0].splits;
    let test = match &splits.test {
        Some(data) => Some((
            data.clone(),
            model.with_feature_cache()?.evaluation(data, runtime)?,
        )),
        None => None,
    };
    let trained = Trained {
        model,
        settings,
        training_seconds,
        history,
        validation: validation
            .as_ref()
            .map(|(_, scored)| scored.metrics.clone()),
        test: test.as_ref().map(|(_, scored)| scored.metrics.clone()),
    };
    if let Some(folder) = folder {
        let (data, evaluation) = match test.or(validation) {
            Some(held_out) => held_out,
            None => (
                splits.train.clone(),
                trained.model.evaluation(&splits.train, runtime)?,
            ),
        };
        folder.finish(jobs, &trained, &data, &evaluation, runtime)?;
    }
    Ok(trained)
}
