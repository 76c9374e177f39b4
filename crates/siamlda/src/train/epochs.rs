//! The loop around the steps: progress, validation, checkpoints and stopping.

use std::path::Path;
use std::time::Instant;

use serde::{Deserialize, Serialize};

use super::fit::quick_accuracy;
use super::trainer::Trainer;
use crate::data::Rows;
use crate::net::Runtime;
use crate::{ErrorKind, Result};

/// Validations in a run, at most.
const VALIDATIONS: usize = 20;
/// The time after which the rate is steady enough to estimate the rest.
const ESTIMATE_AFTER_SECONDS: f64 = 3.0;
/// The steps between copies of the weights that a diverged run falls back to.
const SNAPSHOT_STEPS: usize = 10;

/// One line of the training history.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Epoch {
    /// Counted from 1.
    pub epoch: usize,
    /// The mean loss of its batches.
    pub loss: f64,
    /// From a quick fit, on a class-balanced sample of the validation images. Long runs skip some epochs.
    pub validation_accuracy: Option<f64>,
    /// At its last step.
    pub learning_rate: f64,
    /// Since the start of training, validation included.
    pub seconds: f64,
}

/// Where a run keeps its checkpoint. If the file is there, the run goes on from it.
#[derive(Clone, Copy)]
pub(crate) struct Checkpoints<'a> {
    pub path: &'a Path,
    /// Called with the history after each epoch.
    pub on_epoch: &'a (dyn Fn(&[Epoch]) -> Result<()> + Sync),
}

impl Trainer<'_> {
    /// Trains to the end. If it diverges, the network is left with the last weights that gave a finite loss.
    pub(super) fn run(
        &mut self,
        validation: Option<&Rows<'_>>,
        checkpoints: Option<Checkpoints<'_>>,
        data: u64,
        runtime: &Runtime,
    ) -> Result<()> {
        let (recipe, monitor) = (self.recipe, runtime.monitor());
        if let Some(checkpoints) = checkpoints.filter(|checkpoints| checkpoints.path.exists()) {
            self.restore(checkpoints.path, data, runtime)?;
            monitor.note(format!(
                "resuming at step {} of {}",
                self.progress.step,
                recipe.steps()
            ));
        }
        let (started, seconds_before, first_step) =
            (Instant::now(), self.progress.seconds, self.progress.step);
        let (mut saved, mut estimated, mut warned) = (started, false, false);
        // A snapshot counts as good once a step has been taken from it.
        let (mut good, mut candidate) = (self.network.weights.clone(), Vec::new());
        while self.progress.step < recipe.steps() {
            let snapshot = self.progress.step.is_multiple_of(SNAPSHOT_STEPS);
            if snapshot {
                candidate.clone_from(&self.network.weights);
            }
            let stepped = self.step().and_then(|()| {
                self.progress.seconds = seconds_before + started.elapsed().as_secs_f64();
                self.close_epoch(validation, checkpoints, runtime)
            });
            match stepped {
                Ok(()) if snapshot => std::mem::swap(&mut good, &mut candidate),
                Ok(()) => {}
                Err(error) => {
                    self.network.weights = good;
                    return Err(error);
                }
            }
            let (step, elapsed) = (self.progress.step, started.elapsed().as_secs_f64());
            if self.collapsed && !std::mem::replace(&mut warned, true) {
                monitor.warn("the network has collapsed: it gives every image the same descriptor; lower `lr=`");
            }
            if elapsed > ESTIMATE_AFTER_SECONDS && !std::mem::replace(&mut estimated, true) {
                let left = elapsed * (recipe.steps() - step) as f64 / (step - first_step) as f64;
                monitor.note(format!("time: about {} to go", duration_in_words(left)));
            }
            let going_on = monitor.progress(
                "training",
                "images",
                step * recipe.batch_size(),
                recipe.steps() * recipe.batch_size(),
            );
            let due = going_on.is_err()
                || step == recipe.steps()
                || saved.elapsed().as_secs_f64() >= recipe.checkpoint_seconds;
            if let Some(checkpoints) = checkpoints.filter(|_| due) {
                self.save(checkpoints.path, data, runtime)?;
                saved = Instant::now();
            }
            going_on?;
        }
        if !self.average.is_empty() {
            self.network.weights = std::mem::take(&mut self.average);
        }
        Ok(())
    }

    pub(crate) fn close_epoch(
        &mut self,
        validation: Option<&Rows<'_>>,
        checkpoints: Option<Checkpoints<'_>>,
        runtime: &Runtime,
    ) -> Result<()> {
        let (recipe, step) = (self.recipe, self.progress.step);
        if !step.is_multiple_of(recipe.steps_per_epoch) {
            return Ok(());
        }
        let (epoch, interval) = (
            step / recipe.steps_per_epoch,
            recipe.epochs.div_ceil(VALIDATIONS),
        );
        let shown = (recipe.epochs - epoch).is_multiple_of(interval);
        let validation_accuracy = match validation
            .filter(|_| shown)
            .map(|rows| self.validate(rows, interval))
        {
            // Descriptors that are all alike have no accuracy, but training may yet recover.
            Some(Err(error)) if error.kind() == ErrorKind::Diverged => None,
            other => other.transpose()?,
        };
        let loss = std::mem::take(&mut self.progress.loss) / recipe.steps_per_epoch as f64;
        let (learning_rate, seconds) =
            (recipe.lr * recipe.schedule(step - 1), self.progress.seconds);
        self.progress.history.push(Epoch {
            epoch,
            loss,
            validation_accuracy,
            learning_rate,
            seconds,
        });
        if shown {
            let accuracy =
                validation_accuracy.map(|accuracy| format!(", validation accuracy {accuracy:.4}"));
            runtime.monitor().note(format!(
                "epoch {epoch}/{}: loss {loss:.4}{}",
                recipe.epochs,
                accuracy.unwrap_or_default()
            ));
            checkpoints.map_or(Ok(()), |checkpoints| {
                (checkpoints.on_epoch)(&self.progress.history)
            })?;
        }
        Ok(())
    }

    /// The samples are sized so that validation costs about a twentieth of the training since the last one.
    fn validate(&mut self, validation: &Rows<'_>, epochs: usize) -> Result<f64> {
        let (trained, classes) = (
            epochs * self.train.len(),
            self.train.labels.iter().max().map_or(0, |last| last + 1),
        );
        let train = self.train.mixed((trained / 40).max(200).max(4 * classes));
        let validation = validation.mixed((trained / 10).max(500));
        quick_accuracy(
            &mut self.engine,
            &self.network,
            self.recipe,
            &train,
            &validation,
        )
    }
}

pub(crate) fn duration_in_words(seconds: f64) -> String {
    match seconds {
        ..100.0 => format!("{seconds:.0} seconds"),
        ..6000.0 => format!("{:.0} minutes", seconds / 60.0),
        _ => format!("{:.1} hours", seconds / 3600.0),
    }
}
