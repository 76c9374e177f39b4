//! The one training loop: steps, validation, checkpoints, divergence and stopping, for any
//! [`Learner`].

use std::time::Instant;

use siamlda_linalg::Matrix;

use super::fit::quick_accuracy;
use super::{Batches, Checkpoint, Epoch, Progress, Recipe, duration_in_words};
use crate::base::error::ensure;
use crate::data::Rows;
use crate::net::{Batch, Learner, Network, Runner, Runtime, Snapshot};
use crate::stats::loss::LossValue;
use crate::{Error, ErrorKind, Event, Monitor, Result};

/// Validations in a run, at most.
const VALIDATIONS: usize = 20;
/// The time after which the rate is steady enough to estimate the rest.
const ESTIMATE_AFTER_SECONDS: f64 = 3.0;
/// The steps between copies of the weights that a diverged run falls back to.
const SNAPSHOT_STEPS: usize = 10;
/// A warning at first, since a network can recover.
const COLLAPSED: &str = "the network has collapsed, and its descriptors are all the same; check that \
                         the images differ, or lower `lr=`";

pub(crate) struct Trainer<'a> {
    recipe: &'a Recipe,
    train: &'a Rows<'a>,
    pub learner: &'a mut dyn Learner,
    batches: Batches,
    /// The next step's batch, if it was prepared while a device worked.
    ahead: Option<Result<Batch>>,
    progress: Progress,
    pub validation: Option<&'a Rows<'a>>,
    pub checkpoint: Option<&'a Checkpoint>,
    /// Is given the history after each epoch that is shown.
    pub on_epoch: &'a dyn Fn(&[Epoch]),
    /// Whether the last batch's descriptors were all the same.
    collapsed: bool,
}

/// What the loop gives.
pub(crate) struct Learned {
    pub network: Network,
    pub history: Vec<Epoch>,
    /// Why training ended early, in which case the network has the last good weights.
    pub diverged: Option<Error>,
}

impl<'a> Trainer<'a> {
    /// `learner` must have the state that belongs to `progress`.
    pub(crate) fn new(
        recipe: &'a Recipe,
        train: &'a Rows<'a>,
        learner: &'a mut dyn Learner,
        progress: Progress,
    ) -> Self {
        Self {
            recipe,
            train,
            batches: Batches::new(recipe, &train.labels, progress.step, learner.share()),
            ahead: None,
            learner,
            progress,
            validation: None,
            checkpoint: None,
            on_epoch: &|_| {},
            collapsed: false,
        }
    }

    /// Trains to the end, or until it diverges.
    pub(crate) fn run(mut self, runtime: &Runtime) -> Result<Learned> {
        let mut last_good = self.learner.snapshot()?;
        let trained = self
            .take_steps(&mut last_good, runtime)
            .and_then(|()| self.final_network());
        let (network, diverged) = match trained {
            Ok(network) => (network, None),
            Err(error) if error.kind() == ErrorKind::Diverged => {
                (self.recipe.trained_network(last_good()?)?, Some(error))
            }
            Err(error) => return Err(error),
        };
        Ok(Learned {
            network,
            history: self.progress.history,
            diverged,
        })
    }

    /// Keeps in `last_good` a recent copy of weights that gave a finite loss.
    fn take_steps(&mut self, last_good: &mut Snapshot, runtime: &Runtime) -> Result<()> {
        let monitor = runtime.monitor();
        let seconds_before = self.progress.seconds;
        let mut reporter = Reporter::new(self.recipe, self.progress.step);
        let mut last_saved = Instant::now();
        while self.progress.step < self.recipe.steps() {
            let takes_snapshot = self.progress.step.is_multiple_of(SNAPSHOT_STEPS);
            let snapshot = takes_snapshot
                .then(|| self.learner.snapshot())
                .transpose()?;
            self.step()?;
            if let Some(snapshot) = snapshot {
                // It counts as good now that a step has been taken from it.
                *last_good = snapshot;
            }
            self.progress.seconds = seconds_before + reporter.started.elapsed().as_secs_f64();
            let step = self.progress.step;
            let is_last = step == self.recipe.steps();
            if is_last || step.is_multiple_of(self.recipe.steps_per_epoch) {
                self.close_epoch(runtime)?;
            }
            reporter.report(self.progress.step, self.collapsed, monitor);
            if is_last && self.collapsed {
                return Err(Error::new(ErrorKind::Diverged, COLLAPSED));
            }

            let stopping = self.learner.should_stop(monitor.should_stop())?;
            let is_due = last_saved.elapsed().as_secs_f64() >= self.recipe.checkpoint_seconds;
            if stopping || is_last || is_due {
                self.save(runtime)?;
                last_saved = Instant::now();
            }
            if stopping {
                return Err(Error::interrupted());
            }
        }
        Ok(())
    }

    /// Draws a batch and learns from it.
    pub(super) fn step(&mut self) -> Result<()> {
        let step = self.progress.step;
        let taken = if let Some(engine) = self.learner.engine() {
            // Our own kernels keep every thread busy, so preparing ahead would gain nothing.
            let batch = self.batches.advance(self.train)?;
            engine.clock.lap(None, "sampling");
            learn(self.recipe, self.learner, step, batch)?
        } else {
            let batch = match self.ahead.take() {
                Some(prepared) => prepared?,
                None => self.batches.take(self.train)?,
            };
            let (taken, ahead) = rayon::join(
                || learn(self.recipe, self.learner, step, &batch),
                || self.batches.take(self.train),
            );
            self.ahead = Some(ahead);
            taken?
        };
        self.collapsed = taken.collapsed;
        self.progress.step += 1;
        self.progress.loss += taken.loss;
        Ok(())
    }

    fn close_epoch(&mut self, runtime: &Runtime) -> Result<()> {
        let recipe = self.recipe;
        let epoch = self.progress.step.div_ceil(recipe.steps_per_epoch);
        let steps = self.progress.step - (epoch - 1) * recipe.steps_per_epoch;
        // Counted back from the end, so that the last epoch is shown.
        let interval = recipe.epochs.div_ceil(VALIDATIONS);
        let is_shown = (recipe.epochs - epoch).is_multiple_of(interval);
        let line = Epoch {
            epoch,
            loss: std::mem::take(&mut self.progress.loss) / steps as f64,
            validation_accuracy: if is_shown {
                self.validate(interval, runtime)?
            } else {
                None
            },
            learning_rate: recipe.lr * recipe.schedule(self.progress.step - 1),
            seconds: self.progress.seconds,
        };
        if is_shown {
            runtime.monitor().note(line.describe(recipe.epochs));
        }
        self.progress.history.push(line);
        if is_shown {
            (self.on_epoch)(&self.progress.history);
        }
        Ok(())
    }

    /// The samples are sized so that this costs about a twentieth of the last `epochs` of training.
    fn validate(&mut self, epochs: usize, runtime: &Runtime) -> Result<Option<f64>> {
        let Some(validation) = self.validation else {
            return Ok(None);
        };
        let classes = self.train.labels.iter().max().map_or(0, |last| last + 1);
        let [to_fit, to_score] = validation_samples(epochs * self.train.len());
        let train = self.train.mixed(to_fit.max(4 * classes));
        let validation = validation.mixed(to_score);
        let weights = self.learner.weights()?.into_owned();
        let mut own_runner;
        let runner: &mut dyn Runner = match self.learner.engine() {
            Some(engine) => engine,
            None => {
                own_runner = runtime.runner();
                &mut *own_runner
            }
        };
        let network = self.recipe.trained_network(weights);
        let accuracy = network
            .and_then(|network| quick_accuracy(runner, network, self.recipe, &train, &validation));
        match accuracy {
            // Descriptors that are all alike have no accuracy, but training may yet recover.
            Err(error) if error.kind() == ErrorKind::Diverged => Ok(None),
            other => other.map(Some),
        }
    }

    fn save(&mut self, runtime: &Runtime) -> Result<()> {
        let Some(checkpoint) = self.checkpoint else {
            return Ok(());
        };
        let state = self.learner.state()?;
        // The checkpoint before it is worth more than one that cannot go on.
        if !state.weights.iter().all(|weight| weight.is_finite()) {
            return Err(divergence(self.recipe, self.progress.step));
        }
        checkpoint.save(self.recipe, &state, &self.progress, runtime)
    }

    fn final_network(&mut self) -> Result<Network> {
        let state = self.learner.state()?;
        let weights = if state.average.is_empty() {
            state.weights
        } else {
            state.average
        };
        self.recipe.trained_network(weights.into_owned())
    }
}

/// The most images that a validation fits and scores, after training has seen so many more.
fn validation_samples(trained: usize) -> [usize; 2] {
    [(trained / 40).max(200), (trained / 10).max(500)]
}

/// About how many forward passes the validations take in a run of `steps`, with so many training
/// and validation images.
pub(super) fn images_in_validations(
    recipe: &Recipe,
    steps: usize,
    train: usize,
    validation: usize,
) -> usize {
    if validation == 0 {
        return 0;
    }
    let epochs = steps.div_ceil(recipe.steps_per_epoch).max(1);
    let interval = epochs.div_ceil(VALIDATIONS);
    let [to_fit, to_score] = validation_samples(interval * train);
    let each = recipe.batch_size() + to_fit.min(train) + to_score.min(validation);
    epochs.div_ceil(interval) * each
}

/// What one step showed.
struct TakenStep {
    loss: f64,
    /// Whether the batch's descriptors were all the same.
    collapsed: bool,
}

/// The forward pass, the loss, the backward pass and the update.
fn learn(
    recipe: &Recipe,
    learner: &mut dyn Learner,
    step: usize,
    batch: &Batch,
) -> Result<TakenStep> {
    let (outputs, labels) = learner.forward(step, batch)?;
    let mut descriptors = outputs.chunks(recipe.network.outputs());
    let first = descriptors.next();
    let collapsed = descriptors.all(|descriptor| Some(descriptor) == first);
    let loss = loss_of_step(recipe, step, outputs, &labels)?;
    learner.backward(batch, &loss.gradient)?;
    match learner.update(step, recipe.schedule(step)) {
        Err(error) if error.kind() == ErrorKind::Diverged => Err(divergence(recipe, step)),
        updated => updated.map(|()| TakenStep {
            loss: loss.value,
            collapsed,
        }),
    }
}

/// The loss of a whole batch's outputs, and its gradient.
pub(crate) fn loss_of_step(
    recipe: &Recipe,
    step: usize,
    outputs: Vec<f64>,
    labels: &[usize],
) -> Result<LossValue> {
    let width = recipe.network.outputs();
    ensure!(
        outputs.len() == labels.len() * width,
        "a batch needs {width} outputs for each label"
    );
    if !outputs.iter().all(|value| value.is_finite()) {
        return Err(divergence(recipe, step));
    }
    let outputs = Matrix::new(labels.len(), width, outputs);
    let loss = match recipe.auxiliary {
        Some(auxiliary) => auxiliary.evaluate(&recipe.loss, &outputs, labels)?,
        None => recipe.loss.evaluate(outputs, labels)?,
    };
    if loss.value.is_finite() {
        Ok(loss)
    } else {
        Err(divergence(recipe, step))
    }
}

fn divergence(recipe: &Recipe, step: usize) -> Error {
    let message = format!(
        "the loss is not finite at step {}; lower `lr=` from {}, or check the data for extreme \
         values",
        step + 1,
        recipe.lr
    );
    Error::new(ErrorKind::Diverged, message)
}

/// Tells the user of each step, and once each of the time left and of a collapse.
struct Reporter<'a> {
    recipe: &'a Recipe,
    started: Instant,
    first_step: usize,
    has_estimated: bool,
    has_warned: bool,
}

impl<'a> Reporter<'a> {
    fn new(recipe: &'a Recipe, first_step: usize) -> Self {
        let started = Instant::now();
        Self {
            recipe,
            started,
            first_step,
            has_estimated: false,
            has_warned: false,
        }
    }

    fn report(&mut self, steps_taken: usize, collapsed: bool, monitor: &dyn Monitor) {
        if collapsed && !self.has_warned {
            self.has_warned = true;
            monitor.warn(COLLAPSED);
        }
        let steps = self.recipe.steps();
        let elapsed = self.started.elapsed().as_secs_f64();
        if elapsed > ESTIMATE_AFTER_SECONDS && !self.has_estimated {
            self.has_estimated = true;
            let seconds_a_step = elapsed / (steps_taken - self.first_step) as f64;
            let left = duration_in_words(seconds_a_step * (steps - steps_taken) as f64);
            monitor.note(format!("time: about {left} to go"));
        }
        let [done, total] =
            [steps_taken, steps].map(|steps| (steps * self.recipe.batch_size()) as u64);
        monitor.event(Event::Progress {
            task: "training",
            unit: "images",
            done,
            total,
        });
    }
}
