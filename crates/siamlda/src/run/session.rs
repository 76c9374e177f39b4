//! A run from its loaded data to its finished folder, whichever learner takes the steps.

use serde::Serialize;

use super::folder::RunFolder;
use super::{Trained, Training};
use crate::base::error::ensure;
use crate::net::{Batch, Blueprint, Learner, Runtime, Share, State};
use crate::stats::loss::LossValue;
use crate::train::{
    Batches, Checkpoints, Epoch, Job, Learned, Outcome, Progress, Trainer, initial_state,
    loss_of_step,
};
use crate::{Error, ErrorKind, Result};

/// One process's part in a run: [`Self::restore`], then [`Self::train`], then [`Self::finish`].
///
/// Of several processes, one leads. The others only take steps, and touch no file.
pub struct Session {
    job: Job,
    folder: Option<RunFolder>,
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
        let mut folder = match &training.folder {
            Some(path) => Some(RunFolder::open(path, training.resume, training.force)?),
            None => None,
        };
        let settings = match &folder {
            Some(folder) => folder.settings(&training.settings)?,
            None if training.resume => {
                return Err(Error::invalid("there is no run folder to resume from"));
            }
            None => training.settings.clone(),
        };
        let job = training.prepare(&settings, runtime)?;
        if let Some(folder) = &mut folder {
            folder.begin(&job)?;
        }
        Ok(Self {
            job,
            folder,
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
        let job = training.prepare(&settings, runtime)?;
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

    pub(super) fn learner(&self, state: State<'_>, runtime: &Runtime) -> Result<Box<dyn Learner>> {
        self.job.recipe.learner(state, runtime)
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
                    on_epoch: &|history: &[Epoch]| folder.write_history(history),
                };
                trainer.with_checkpoints(checkpoints).run(runtime)
            }
        };
        self.learned = Some(learned.map_err(|error| self.explain(error))?);
        Ok(())
    }

    /// Fits, calibrates and scores the model, and completes the run folder.
    pub fn finish(&mut self, runtime: &Runtime) -> Result<Trained> {
        self.try_to_finish(runtime)
            .map_err(|error| self.explain(error))
    }

    fn try_to_finish(&mut self, runtime: &Runtime) -> Result<Trained> {
        let learned = self
            .learned
            .take()
            .ok_or_else(|| Error::invalid("nothing was trained"))?;
        let Outcome {
            model,
            history,
            validation,
            diverged,
        } = self.job.conclude(learned, runtime)?;
        if let Some(error) = diverged {
            let Some(folder) = &self.folder else {
                return Err(error);
            };
            let path = folder.save_last_good(&model)?;
            let kept = format!("The last good weights are in {}", path.display());
            return Err(error.followed_by(kept));
        }
        if let Some(folder) = &self.folder {
            folder.save_model(&model)?;
        }
        let splits = &self.job.splits;
        let test = match &splits.test {
            Some(data) => Some((data.clone(), model.evaluation(data, runtime)?)),
            None => None,
        };
        let trained = Trained {
            model,
            settings: self.job.recipe.settings.clone(),
            training_seconds: history.last().map_or(0.0, |epoch| epoch.seconds),
            history,
            validation: validation
                .as_ref()
                .map(|(_, scored)| scored.metrics.clone()),
            test: test.as_ref().map(|(_, scored)| scored.metrics.clone()),
        };
        if let Some(folder) = &self.folder {
            let (data, evaluation) = match test.or(validation) {
                Some(held_out) => held_out,
                None => (
                    splits.train.clone(),
                    trained.model.evaluation(&splits.train, runtime)?,
                ),
            };
            folder.finish(&self.job, &trained, &data, &evaluation, runtime)?;
        }
        Ok(trained)
    }

    /// Adds to an error that the run is not lost, where that is so.
    fn explain(&self, error: Error) -> Error {
        let can_go_on = matches!(error.kind(), ErrorKind::Interrupted | ErrorKind::Io);
        match &self.folder {
            Some(folder) if can_go_on && folder.checkpoint().exists() => {
                let path = folder.path.display();
                error.followed_by(format!(
                    "The run is saved in {path}; add `resume=True` to go on"
                ))
            }
            _ => error,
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
