//! Carrying out a plan: each candidate in turn, with its checkpoint and its share of the time.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::folder::{RunFolder, SPLIT};
use super::split_file;
use crate::net::{Learner, Runtime, State};
use crate::train::{
    Checkpoint, Epoch, Job, Learned, Outcome, Plan, Progress, Settings, TrainedBranch, Trainer,
    conclude, initial_state, without_repeats,
};
use crate::{Error, Result};

/// A plan, and where and by when to carry it out.
#[derive(Clone, Copy)]
pub(super) struct Execution<'a> {
    pub plan: &'a Plan,
    pub folder: Option<&'a RunFolder>,
    /// If the plan is carried out once for each fold. Only its checkpoints are then written.
    pub fold: Option<usize>,
    pub deadline: Option<Instant>,
}

/// One candidate, from its loaded images to its last step.
pub(super) struct Loaded {
    pub job: Arc<Job>,
    pub checkpoint: Option<Checkpoint>,
    pub progress: Progress,
}

/// What was planned, and what came of it.
pub(super) struct Executed {
    pub outcome: Outcome,
    /// Every setting, resolved.
    pub settings: Settings,
    pub training_seconds: f64,
}

impl Execution<'_> {
    pub(super) fn run(&self, runtime: &Runtime) -> Result<Executed> {
        // The candidates have much the same to say of the data.
        let runtime = &without_repeats(runtime);
        let monitor = runtime.monitor();
        let candidates = &self.plan.candidates;
        let names = candidates
            .iter()
            .map(|each| each.settings.method_in_words());
        let names: Vec<String> = names.collect();
        if names.len() > 1 {
            let list = names.join("; ");
            monitor.note(format!("plan: try {list}; then join those that help"));
        }
        let mut trained = Vec::new();
        for (index, name) in names.iter().enumerate() {
            if names.len() > 1 {
                monitor.note(format!(
                    "candidate {} of {}: {name}",
                    index + 1,
                    names.len()
                ));
            }
            let mut loaded = self.prepare(&trained, runtime)?;
            let state = loaded.restore(runtime)?;
            let mut learner = loaded.job.recipe.learner(state, runtime)?;
            let learned = self.train(&loaded, &mut *learner, true, runtime)?;
            drop(learner);
            trained.push(loaded.job.finish(learned, runtime)?);
        }
        self.conclude(trained, runtime)
    }

    /// Loads the candidate that follows those that are `trained`. The first begins the run's folder.
    pub(super) fn prepare(&self, trained: &[TrainedBranch], runtime: &Runtime) -> Result<Loaded> {
        let plan = self.plan;
        let index = trained.len();
        let planned = &plan.candidates[index].settings;
        let number = plan.settings.candidates.as_ref().map(|_| index);
        let checkpoint = self.folder.map(|folder| {
            let path = folder.checkpoint(self.fold, number);
            Checkpoint::new(path, plan.splits.fingerprint(), planned)
        });
        let checkpoint = checkpoint.transpose()?;
        let continues = self.folder.is_some_and(RunFolder::continues_saved_work);
        let settings = match &checkpoint {
            Some(checkpoint) if continues && checkpoint.exists() => checkpoint.complete(planned)?,
            _ => planned.clone(),
        };
        let job = Job::prepare(plan, index, settings, self.deadline_of(trained), runtime)?;
        if let Some(folder) = self.run_folder().filter(|_| index == 0) {
            folder.begin(&plan.settings_with(&[&job.recipe.settings]), None)?;
            if !continues {
                let folds = job.folds().filter(|_| plan.candidates.len() == 1);
                split_file::write(&folder.work.join(SPLIT), &plan.splits, folds)?;
            }
        }
        Ok(Loaded {
            job: Arc::new(job),
            checkpoint,
            progress: Progress::default(),
        })
    }

    /// Takes the remaining steps. Of several processes, only the one that `leads` validates.
    pub(super) fn train(
        &self,
        loaded: &Loaded,
        learner: &mut dyn Learner,
        leads: bool,
        runtime: &Runtime,
    ) -> Result<Learned> {
        let job = &loaded.job;
        let train = job.training_rows();
        let validation = job.validation_rows().filter(|_| leads);
        let write_history = |history: &[Epoch]| {
            if let Some(folder) = self.run_folder() {
                folder.write_history(history, runtime.monitor());
            }
        };
        let mut trainer = Trainer::new(&job.recipe, &train, learner, loaded.progress.clone());
        trainer.validation = validation.as_ref();
        trainer.checkpoint = loaded.checkpoint.as_ref();
        trainer.on_epoch = &write_history;
        trainer.run(runtime)
    }

    /// Makes the model of the candidates that did not diverge.
    pub(super) fn conclude(
        &self,
        trained: Vec<TrainedBranch>,
        runtime: &Runtime,
    ) -> Result<Executed> {
        let monitor = runtime.monitor();
        let resolved = trained.iter().map(|branch| &branch.job.recipe.settings);
        let settings = self.plan.settings_with(&Vec::from_iter(resolved));
        let last_epochs = trained.iter().filter_map(|branch| branch.history.last());
        let training_seconds = last_epochs.fold(0.0, |sum, epoch| sum + epoch.seconds);

        let name = |branch: &TrainedBranch| branch.job.recipe.settings.method_in_words();
        let (sound, failed): (Vec<_>, Vec<_>) = trained
            .into_iter()
            .partition(|branch| branch.diverged.is_none());
        for branch in &failed {
            let Some(error) = &branch.diverged else {
                continue;
            };
            if sound.is_empty() {
                return Err(self.keep_last_good(branch, error.clone()));
            }
            monitor.warn(format!("{} is left out: {error}", name(branch)));
        }
        let outcome = conclude(sound, true, runtime)?;
        if self.plan.candidates.len() > 1 {
            let kept: Vec<String> = outcome.branches.iter().map(name).collect();
            monitor.note(format!("kept: {}", kept.join(" + ")));
        }
        Ok(Executed {
            outcome,
            settings,
            training_seconds,
        })
    }

    fn keep_last_good(&self, branch: &TrainedBranch, divergence: Error) -> Error {
        let Some(folder) = self.run_folder() else {
            return divergence;
        };
        match folder.save_last_good(&branch.model) {
            Ok(path) => {
                divergence.followed_by(format!("The last good weights are in {}", path.display()))
            }
            Err(error) => divergence.followed_by(error),
        }
    }

    /// The folder, if it is for this plan alone.
    fn run_folder(&self) -> Option<&RunFolder> {
        self.folder.filter(|_| self.fold.is_none())
    }

    /// When the candidate that follows those that are `trained` must be done. Those that take steps
    /// share evenly what is left, less the time that scoring with the earlier ones will take.
    fn deadline_of(&self, trained: &[TrainedBranch]) -> Option<Instant> {
        let now = Instant::now();
        let remaining = &self.plan.candidates[trained.len()..];
        let Some(deadline) = self.deadline else {
            let own = remaining[0].settings.time?;
            return Some(now + Duration::from_secs_f64(own.seconds));
        };
        let deferred = trained.iter().map(|branch| branch.job.seconds_to_deliver());
        let deferred = Duration::from_secs_f64(deferred.sum());
        let left = deadline.saturating_duration_since(now + deferred);
        let sharing = remaining
            .iter()
            .filter(|each| !each.settings.ask_for_closed_form());
        Some(now + left / sharing.count().max(1) as u32)
    }
}

impl Loaded {
    /// The state to start from: the checkpoint's, or that of a new run.
    pub(super) fn restore(&mut self, runtime: &Runtime) -> Result<State<'static>> {
        let recipe = &self.job.recipe;
        let Some(checkpoint) = self.checkpoint.as_ref().filter(|it| it.exists()) else {
            return initial_state(recipe, &self.job.training_rows());
        };
        let (state, progress) = checkpoint.load(recipe, runtime)?;
        runtime.monitor().note(format!(
            "resuming at step {} of {}",
            progress.step,
            recipe.steps()
        ));
        self.progress = progress;
        Ok(state)
    }
}
