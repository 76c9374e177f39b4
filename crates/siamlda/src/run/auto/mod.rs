//! A run of several candidates, of which the useful ones become the model's branches.
//!
//! Each candidate is a run of its own on the same splits, with a checkpoint in a folder within this
//! run's. So resuming fits the finished ones again, and goes on with the one that was stopped.

mod plan;
mod size;

use std::time::Instant;

pub(super) use self::plan::plan;
use super::folder::{CONFIG, RunFolder};
use super::quiet::without_repeats;
use super::session::{Session, deliver};
use super::{Trained, Training};
use crate::base::error::ensure;
use crate::net::Runtime;
use crate::train::settings::{Settings, TimeBudget};
use crate::train::{Candidate, Epoch, Job, Joined, Outcome, Splits, join};
use crate::{Error, Result};

/// `settings` are what [`plan`] gave, with their candidates.
pub(super) fn run(
    training: &Training,
    folder: Option<RunFolder>,
    settings: Settings,
    runtime: &Runtime,
) -> Result<Trained> {
    let contest = Contest {
        training,
        folder: folder.as_ref(),
        settings: &settings,
    };
    let trained = contest.run(&without_repeats(runtime));
    trained.map_err(|error| match contest.folder_for_results() {
        Some(folder) => folder.explain(error),
        None => error,
    })
}

struct Contest<'a> {
    training: &'a Training,
    folder: Option<&'a RunFolder>,
    settings: &'a Settings,
}

/// The candidates that have been trained so far.
#[derive(Default)]
struct Field {
    candidates: Vec<Candidate>,
    names: Vec<String>,
    histories: Vec<Vec<Epoch>>,
    /// Of these and of any that diverged.
    settings: Vec<Settings>,
    last_failure: Option<Error>,
}

impl Contest<'_> {
    fn run(&self, runtime: &Runtime) -> Result<Trained> {
        let monitor = runtime.monitor();
        let planned = self.settings.candidates.as_deref().unwrap_or_default();
        let splits = Splits::of(&self.training.screen(runtime)?, self.settings)?;
        if let Some(folder) = self.folder {
            folder.begin(self.settings, &splits, None)?;
        }
        monitor.note(splits.describe(None));
        let names: Vec<String> = planned.iter().map(plan::name_of).collect();
        monitor.note(format!(
            "plan: try {}; then join those that help",
            names.join("; ")
        ));

        let mut field = Field::default();
        for (index, name) in names.into_iter().enumerate() {
            monitor.note(format!(
                "candidate {} of {}: {name}",
                index + 1,
                planned.len()
            ));
            let settings = self.settings_of(&planned[index..], index, &field);
            let (job, outcome) = self.train(index, settings, runtime)?;
            ensure!(
                job.splits.fingerprint() == splits.fingerprint(),
                "candidate {} holds other images out than the run does; give seed, val_fraction, \
                 val_classes and init for the whole run, and not for a candidate",
                index + 1
            );
            field.add(name, job, outcome, runtime);
        }
        self.finish(field, runtime)
    }

    /// The settings of the first of the `remaining` candidates, with its share of any time budget.
    fn settings_of(&self, remaining: &[Settings], index: usize, field: &Field) -> Settings {
        let mut settings = remaining[0].clone().or(&plan::shared(self.settings));
        let has_begun = |folder: &RunFolder| folder.of_candidate(index).join(CONFIG).exists();
        if let (Some(budget), Some(started)) = (self.settings.time, self.training.started)
            && plan::takes_steps(&settings)
            && !settings.has_length()
            && !self.folder.is_some_and(has_begun)
        {
            let jobs = field.candidates.iter().map(|candidate| &candidate.job);
            let deferred: f64 = jobs.map(Job::seconds_to_deliver).sum();
            let left = budget.seconds - started.elapsed().as_secs_f64() - deferred;
            let sharing = remaining
                .iter()
                .filter(|&other| plan::takes_steps(other))
                .count();
            settings.time = Some(TimeBudget {
                seconds: (left / sharing as f64).round().max(1.0),
            });
        }
        settings
    }

    fn train(&self, index: usize, settings: Settings, runtime: &Runtime) -> Result<(Job, Outcome)> {
        let mut training = Training::screened(self.training.screen(runtime)?).settings(settings);
        training.started = Some(Instant::now());
        if let Some(folder) = self.folder {
            training = training.checkpoints_only(folder.of_candidate(index));
        }
        let mut session = Session::lead(&training, runtime)?;
        session.learn(runtime)?;
        session.into_outcome(runtime)
    }

    fn finish(&self, mut field: Field, runtime: &Runtime) -> Result<Trained> {
        if let (true, Some(error)) = (field.candidates.is_empty(), field.last_failure) {
            return Err(error);
        }
        let Joined {
            kept,
            model,
            validation,
        } = join(&field.candidates, true, runtime)?;
        let names: Vec<&str> = kept.iter().map(|&index| &*field.names[index]).collect();
        runtime
            .monitor()
            .note(format!("kept: {}", names.join(" + ")));

        let mut settings = self.settings.clone();
        settings.candidates = Some(field.settings);
        let folder = self.folder_for_results();
        if let Some(folder) = folder {
            folder.record(&settings)?;
        }
        let training_seconds = field.histories.iter().filter_map(|history| history.last());
        let training_seconds = training_seconds.map(|epoch| epoch.seconds).sum();
        let trained = kept
            .iter()
            .rfind(|&&index| !field.histories[index].is_empty());
        let outcome = Outcome {
            model,
            history: trained.map_or(Vec::new(), |&index| field.histories.swap_remove(index)),
            training_seconds,
            validation,
            diverged: None,
        };
        let jobs: Vec<&Job> = kept
            .iter()
            .map(|&index| &field.candidates[index].job)
            .collect();
        deliver(outcome, settings, &jobs, folder, runtime)
    }

    fn folder_for_results(&self) -> Option<&RunFolder> {
        self.folder.filter(|_| !self.training.checkpoints_only)
    }
}

impl Field {
    fn add(&mut self, name: String, job: Job, outcome: Outcome, runtime: &Runtime) {
        let monitor = runtime.monitor();
        self.settings.push(job.recipe.settings.clone());
        if let Some(error) = outcome.diverged {
            monitor.warn(format!("{name} is left out: {error}"));
            self.last_failure = Some(error);
            return;
        }
        let scores = outcome.validation.as_ref();
        if let Some(accuracy) = scores.and_then(|(_, scores)| scores.metrics.accuracy) {
            monitor.note(format!("{name}: validation accuracy {accuracy:.4}"));
        }
        self.candidates.push(Candidate {
            job,
            model: outcome.model,
        });
        self.names.push(name);
        self.histories.push(outcome.history);
    }
}
