//! Training by another engine, for the Python package. Internal: no stable interface.
//!
//! The engine takes the steps. The data, the loss, the checkpoint and all that follows training stay here, so its run
//! folder is one of ours. Weights cross as the network's flat array.

use std::path::Path;

use rayon::prelude::*;
use serde_json::{Value, json};
use siamlda_linalg::Matrix;

use super::folder::RunFolder;
use super::{Trained, Training, conclude};
use crate::base::error::ensure;
use crate::base::files;
use crate::data::Dataset;
use crate::data::Samples;
use crate::model::Model;
use crate::model::Space;
use crate::net::Runtime;
use crate::net::{BATCH_NORM_EPSILON, Engine, Network};
use crate::stats::loss::LossValue;
use crate::train::batch::Batches;
use crate::train::settings::Augment;
use crate::train::settings::Settings;
use crate::train::settings::{Facts, Recipe};
use crate::train::{Checkpoints, Epoch, Job, Outcome, Progress, Splits, Trainer};
use crate::{Error, ErrorKind, Result};

/// What steps change. Each array is laid out like the weights; `average` is empty until averaging begins.
#[allow(missing_docs)]
pub struct State {
    pub weights: Vec<f32>,
    pub momentum: Vec<f32>,
    pub squares: Vec<f32>,
    pub average: Vec<f32>,
}

/// One process's part in a run.
pub struct Session {
    job: Job,
    folder: Option<RunFolder>,
    progress: Progress,
    /// The sampler, and the step that it has come to.
    batches: Option<(usize, Batches)>,
}

impl Session {
    /// Loads the data. With the `settings` of another session's plan it follows that one, and writes nothing.
    pub fn start(training: &Training, settings: Option<&str>, runtime: &Runtime) -> Result<Self> {
        let (job, folder) = match settings {
            None => training.start(runtime)?,
            Some(text) => {
                let settings = toml::from_str(text).map_err(Error::invalid)?;
                Training {
                    settings,
                    folder: None,
                    resume: false,
                    ..training.clone()
                }
                .start(runtime)?
            }
        };
        Ok(Self {
            job,
            folder,
            progress: Progress::default(),
            batches: None,
        })
    }

    /// The network and the recipe, and a hash of the data that all processes must agree on.
    pub fn plan(&self) -> Value {
        let recipe = &self.job.recipe;
        json!({
            "layout": layout(&recipe.network),
            "settings": recipe.settings.to_toml(),
            "data": self.job.splits.fingerprint(),
            "optimizer": recipe.optimizer,
            "lr": recipe.lr,
            "head_lr": recipe.head_lr,
            "weight_decay": recipe.weight_decay,
            "steps": recipe.steps(),
            "steps_per_epoch": recipe.steps_per_epoch,
            "averaged_steps": (recipe.average * recipe.steps() as f64) as usize,
            "batch_size": recipe.batch_size(),
            "seed": recipe.seed,
            "checkpoint_seconds": recipe.checkpoint_seconds.min(f64::MAX),
        })
    }

    /// The height, width and channels of a batch's images.
    pub fn input(&self) -> [usize; 3] {
        self.job.recipe.network.input
    }

    /// The share of the peak learning rate at a step.
    pub fn schedule(&self, step: usize) -> f64 {
        self.job.recipe.schedule(step)
    }

    /// The step to go on from and its state: the checkpoint's, or those of a new run.
    pub fn restore(&mut self, runtime: &Runtime) -> Result<(usize, State)> {
        let (recipe, rows) = (&self.job.recipe, self.job.training_rows());
        let mut trainer = Trainer::new(recipe, &rows, runtime)?;
        if let Some(path) = self
            .folder
            .as_ref()
            .map(RunFolder::checkpoint)
            .filter(|path| path.exists())
        {
            trainer.restore(&path, self.job.splits.fingerprint(), runtime)?;
            runtime.monitor().note(format!(
                "resuming at step {} of {}",
                trainer.progress.step,
                recipe.steps()
            ));
        }
        let Trainer {
            network,
            optimizer,
            average,
            progress,
            ..
        } = trainer;
        self.progress = progress;
        let state = State {
            weights: network.weights,
            momentum: optimizer.momentum,
            squares: optimizer.squares,
            average,
        };
        Ok((self.progress.step, state))
    }

    /// The normalised, augmented pixels and the labels of every `world`-th image of a step's batch, from `rank` on.
    pub fn batch(
        &mut self,
        step: usize,
        rank: usize,
        world: usize,
    ) -> Result<(Vec<f32>, Vec<usize>)> {
        ensure!(rank < world, "there is no process {rank} among {world}");
        let rows = self.job.training_rows();
        let kept = self.batches.take().filter(|(next, _)| *next == step);
        let mut batches = kept.map_or_else(
            || Batches::new(&self.job.recipe, &rows.labels, step),
            |kept| kept.1,
        );
        batches.advance_share(&rows, rank, world)?;
        let batch = (
            std::mem::take(&mut batches.pixels),
            std::mem::take(&mut batches.labels),
        );
        self.batches = Some((step + 1, batches));
        Ok(batch)
    }

    /// The recipe's loss of the whole batch's outputs.
    pub fn loss(&self, step: usize, outputs: Vec<f64>, labels: &[usize]) -> Result<LossValue> {
        let (recipe, width) = (&self.job.recipe, self.job.recipe.network.outputs());
        ensure!(
            outputs.len() == labels.len() * width,
            "a batch needs {width} outputs for each label"
        );
        if !outputs.iter().all(|value| value.is_finite()) {
            let advice = format!(
                "lower `lr=` from {}, or check the data for extreme values",
                recipe.lr
            );
            let message = format!("the loss is not finite at step {}; {advice}", step + 1);
            return Err(Error::new(ErrorKind::Diverged, message));
        }
        recipe
            .loss
            .evaluate(Matrix::new(labels.len(), width, outputs), labels)
    }

    /// Counts a step that was taken.
    pub fn record(&mut self, loss: f64, seconds: f64) {
        self.progress.step += 1;
        self.progress.loss += loss;
        self.progress.seconds += seconds;
    }

    /// Validates and adds a line to the history, after the last step of an epoch.
    pub fn close_epoch(&mut self, weights: Vec<f32>, runtime: &Runtime) -> Result<()> {
        let Some(folder) = &self.folder else {
            return Ok(());
        };
        let rows = self.job.training_rows();
        let mut trainer = Trainer::new(&self.job.recipe, &rows, runtime)?;
        (trainer.network, trainer.progress) = (
            with_weights(&trainer.network, weights)?,
            self.progress.clone(),
        );
        let (path, on_epoch) = (&folder.checkpoint(), &|history: &[Epoch]| {
            folder.write_history(history)
        });
        trainer.close_epoch(
            self.job.validation_rows().as_ref(),
            Some(Checkpoints { path, on_epoch }),
            runtime,
        )?;
        self.progress = trainer.progress;
        Ok(())
    }

    /// Writes the checkpoint, which `siamlda train --resume` reads too.
    pub fn save(&self, state: State, runtime: &Runtime) -> Result<()> {
        let Some(folder) = &self.folder else {
            return Ok(());
        };
        let rows = self.job.training_rows();
        let mut trainer = Trainer::new(&self.job.recipe, &rows, runtime)?;
        (trainer.network.weights, trainer.average) = (state.weights, state.average);
        (trainer.optimizer.momentum, trainer.optimizer.squares) = (state.momentum, state.squares);
        trainer.progress = self.progress.clone();
        trainer.save(&folder.checkpoint(), self.job.splits.fingerprint(), runtime)
    }

    /// Fits, calibrates and scores the model of the final weights, and completes the run folder.
    pub fn finish(&self, weights: Vec<f32>, runtime: &Runtime) -> Result<Trained> {
        let network = with_weights(&self.job.recipe.network, weights)?;
        let outcome = self
            .job
            .finish(&mut Engine::new(runtime.path()), &network, runtime)?;
        conclude(
            &self.job,
            Outcome {
                history: self.progress.history.clone(),
                ..outcome
            },
            self.folder.as_ref(),
            runtime,
        )
    }
}

/// Whether a model reads feature vectors rather than images.
pub fn takes_vectors(model: &Model) -> bool {
    model.frozen.is_none() && model.preprocess.is_vectors()
}

/// A model's layers with the normalisation before them, and their weights.
pub fn network(model: &Model) -> (Value, &[f32]) {
    let (centre, scale) = model.preprocess.unit_normalisation();
    let description = json!({
        "layout": layout(&model.encoder.network),
        "vectors": model.preprocess.is_vectors(),
        "mirror_view": model.encoder.mirror_view,
        "centre": centre,
        "scale": scale,
    });
    (description, &model.encoder.network.weights)
}

/// What a model's [`network`] reads, and the height, width and channels of each input: resized images on the scale
/// where white is 1, or vectors, or the backbone's features.
pub fn inputs(model: &Model, data: &Dataset, runtime: &Runtime) -> Result<(Vec<f32>, [usize; 3])> {
    let (preprocess, inputs) = (&model.preprocess, head_inputs(model, data, runtime)?);
    let mut values = vec![0.0; data.len() * preprocess.len()];
    values
        .par_chunks_mut(preprocess.len())
        .enumerate()
        .try_for_each(|(index, out)| {
            let image = preprocess
                .conform(&inputs.image(index)?)
                .map_err(|error| error.about(data.name(index)))?;
            out.iter_mut()
                .enumerate()
                .for_each(|(at, value)| *value = image.pixels().unit(at));
            runtime.monitor().check_stop()
        })?;
    Ok((values, model.encoder.network.input))
}

/// `model` with new weights: its statistics and LDA are fitted to `data`, and its calibration to `validation`.
pub fn refit(
    model: &Model,
    weights: Vec<f32>,
    data: &Dataset,
    validation: Option<&Dataset>,
    runtime: &Runtime,
) -> Result<Model> {
    let network = with_weights(&model.encoder.network, weights)?;
    let mut settings = Settings::default();
    // Nothing is held out of `data`, because the weights have seen all of it.
    (settings.val_fraction, settings.augment) = (Some(0.0), Some(Augment::default()));
    (settings.dim, settings.mirror_view) = (
        Some(model.dim(Space::Discriminant)),
        Some(model.encoder.mirror_view),
    );
    let splits = Splits::new(data, validation, &mut settings, false, runtime.monitor())?;
    let facts = Facts {
        images: splits.train.len(),
        classes: splits.train.classes().len(),
        input: network.input,
        vectors: model.preprocess.is_vectors(),
        benchmark: None,
    };
    let recipe = Recipe {
        network: network.clone(),
        ..Recipe::new(settings, &facts)?
    };
    let load = |data: &Dataset| {
        Samples::load(
            &head_inputs(model, data, runtime)?,
            &model.preprocess,
            runtime.monitor(),
        )
    };
    let (train, validation) = (
        load(&splits.train)?,
        splits.validation.as_ref().map(load).transpose()?,
    );
    let (frozen, preprocess) = (model.frozen.clone(), model.preprocess.clone());
    let job = Job {
        splits,
        recipe,
        facts,
        frozen,
        preprocess,
        train,
        validation,
    };
    Ok(job
        .finish(&mut Engine::new(runtime.path()), &network, runtime)?
        .model)
}

/// Writes a file as the library does: an old one stays whole until the new one is complete.
pub fn write_file(path: &Path, bytes: &[u8]) -> Result<()> {
    files::write(path, bytes)
}

fn layout(network: &Network) -> Value {
    json!({
        "input": network.input,
        "architecture": network.architecture,
        "linear": network.linear.iter().map(|layer| layer.weight.matrix()).collect::<Vec<_>>(),
        "epsilon": BATCH_NORM_EPSILON,
    })
}

fn with_weights(network: &Network, weights: Vec<f32>) -> Result<Network> {
    let (needed, given) = (network.weight_count(), weights.len());
    ensure!(
        given == needed,
        "the network has {needed} weights, but {given} were given; keep its layers as they are"
    );
    if !weights.iter().all(|weight| weight.is_finite()) {
        return Err(Error::new(
            ErrorKind::Diverged,
            "the weights are not finite; train with a lower learning rate",
        ));
    }
    Ok(Network {
        weights,
        ..network.clone()
    })
}

fn head_inputs(model: &Model, data: &Dataset, runtime: &Runtime) -> Result<Dataset> {
    model
        .frozen
        .as_ref()
        .map_or_else(|| Ok(data.clone()), |frozen| frozen.features(data, runtime))
}
