//! A training job: loaded data and a recipe, and the way from trained weights to a model.

use std::sync::Arc;
use std::time::Instant;

use super::budget::Pace;
use super::cross_fit::folds_of;
use super::fit::{Fitted, fit};
use super::origin::Origin;
use super::settings::{Facts, Recipe, Settings};
use super::{Epoch, Learned, Splits, memory};
use crate::base::error::ensure;
use crate::data::image::{Preprocess, Resize};
use crate::data::{Dataset, ImageSize, Rows, Samples};
use crate::model::{Both, Branch, Calibration, Descriptors, Evaluation, Frozen, Model};
use crate::net::{Network, Runtime};
use crate::{Error, Monitor, Result};

pub(crate) struct Job {
    pub splits: Splits,
    pub facts: Facts,
    pub recipe: Recipe,
    pub frozen: Option<Frozen>,
    pub preprocess: Preprocess,
    pub train: Samples,
    pub validation: Option<Samples>,
    pub pace: Pace,
}

/// What training gives.
pub(crate) struct Outcome {
    pub model: Model,
    pub history: Vec<Epoch>,
    pub training_seconds: f64,
    /// The held-out images and their scores.
    pub validation: Option<(Dataset, Evaluation)>,
    /// Why training stopped early, in which case the model has the last good weights.
    pub diverged: Option<Error>,
}

impl Job {
    /// Checks and loads the data, and makes the recipe. Call it on the runtime's threads.
    pub(crate) fn prepare(
        data: &Dataset,
        validation: Option<&Dataset>,
        settings: &Settings,
        skip_bad: bool,
        runtime: &Runtime,
    ) -> Result<Self> {
        let started = Instant::now();
        let given = settings.with_preset();
        given.validate()?;
        let splits = Splits::new(data, validation, &given, skip_bad, runtime.monitor())?;
        Self::load(splits, given, started, runtime)
    }

    /// Loads the images, and makes the recipe. `given` has its preset, and is valid. A time budget
    /// counts from `started`.
    pub(crate) fn load(
        splits: Splits,
        given: Settings,
        started: Instant,
        runtime: &Runtime,
    ) -> Result<Self> {
        let monitor = runtime.monitor();
        ensure!(
            !given.asks_for_auto(),
            "`backbone=auto` trains several networks, and this command trains one; name a \
             backbone, or give `backbone=none`"
        );
        let loading = Instant::now();
        let origin = Origin::open(&given, &splits, runtime)?;
        let images = origin.image_preprocess().clone();
        let Origin {
            frozen,
            inputs,
            preprocess,
            earlier,
        } = origin;
        let facts = Facts {
            images: inputs.len(),
            classes: splits.train.classes().len(),
            images_of_smallest_class: splits.train.class_counts().into_iter().min().unwrap_or(0),
            input: [preprocess.height, preprocess.width, preprocess.channels],
            vectors: preprocess.is_vectors(),
            benchmark: splits.train.benchmark().map(String::from),
            image_size: (!images.is_vectors()).then(|| ImageSize::new(images.height, images.width)),
            held_out_share: splits.held_out_share,
            photographs: splits.are_photographs(),
            earlier,
        };
        let recipe = Recipe::new(given.clone(), &facts)?;
        monitor.note(splits.describe(folds_of(&splits, &recipe).as_ref()));
        memory::check(&recipe, runtime)?;

        let validation = match &splits.validation {
            Some(data) => Some(Frozen::head_inputs(frozen.as_ref(), data, runtime)?),
            None => None,
        };
        if images.resize == Resize::Pad {
            monitor.note("resizing: images vary in shape, so they are padded, not stretched");
        }
        let load = |data: &Dataset| Samples::load(data, &preprocess, monitor);
        let validation = validation.as_ref().map(load).transpose()?;
        let train = load(&inputs)?;
        let loaded = (train.len() + validation.as_ref().map_or(0, Samples::len)) as f64;
        let mut job = Self {
            pace: Pace::loading(loading.elapsed().as_secs_f64() / loaded),
            splits,
            facts,
            recipe,
            frozen,
            preprocess,
            train,
            validation,
        };
        let mut given = given;
        if job.has_choice_of_head(&given) {
            given = job.choose_head(given, runtime)?;
            job.recipe = Recipe::new(given.clone(), &job.facts)?;
        }
        if let (Some(budget), None) = (given.time, given.steps) {
            given.steps = Some(job.steps_within(budget, &given, started, runtime)?);
            job.recipe = Recipe::new(given, &job.facts)?;
        }
        announce(&job.recipe, monitor);
        Ok(job)
    }

    pub(crate) fn training_rows(&self) -> Rows<'_> {
        Rows::all(&self.train, &self.splits.labels)
    }

    /// The validation images of known classes.
    pub(crate) fn validation_rows(&self) -> Option<Rows<'_>> {
        let samples = self.validation.as_ref()?;
        let (rows, labels) = self.splits.known_validation();
        (!rows.is_empty()).then_some(Rows {
            samples,
            rows,
            labels,
        })
    }

    /// Makes the model of what the loop learned. After a divergence it is not calibrated.
    pub(crate) fn conclude(&self, learned: Learned, runtime: &Runtime) -> Result<Outcome> {
        let Learned {
            network,
            history,
            diverged,
        } = learned;
        let training_seconds = history.last().map_or(0.0, |epoch| epoch.seconds);
        let fitted = self.fitted_model(network, &self.training_rows(), runtime);
        if let Some(error) = diverged {
            // If not even the last good weights give a model, the divergence is still the cause.
            let Ok(model) = fitted else { return Err(error) };
            return Ok(Outcome {
                model,
                history,
                training_seconds,
                validation: None,
                diverged: Some(error),
            });
        }
        let mut model = fitted?;
        let validation = self.calibrate_and_score(&mut model, runtime)?;
        Ok(Outcome {
            model,
            history,
            training_seconds,
            validation,
            diverged: None,
        })
    }

    /// An uncalibrated model, with its statistics and LDA fitted to `train`.
    pub(super) fn fitted_model(
        &self,
        network: Network,
        train: &Rows<'_>,
        runtime: &Runtime,
    ) -> Result<Model> {
        let Fitted {
            encoder,
            means,
            scatter,
            eigenvalues,
        } = fit(network, &self.recipe, train, runtime)?;
        let mut training_images = self.splits.fingerprints.clone();
        if let Some(earlier) = &self.splits.earlier {
            training_images.extend(&earlier.training_images);
        }
        training_images.sort_unstable();
        let branch = Branch {
            frozen: self.frozen.clone(),
            preprocess: self.preprocess.clone(),
            encoder: Arc::new(encoder),
        };
        Ok(Model {
            branches: vec![branch],
            classes: self.splits.train.classes().to_vec(),
            counts: self.splits.train.class_counts(),
            means,
            scatter,
            eigenvalues,
            calibration: Calibration::default(),
            training_images,
        })
    }

    /// Calibrates `model` on the held-out images, and returns them with their scores.
    fn calibrate_and_score(
        &self,
        model: &mut Model,
        runtime: &Runtime,
    ) -> Result<Option<(Dataset, Evaluation)>> {
        if let Some(folds) = self.folds() {
            let scores = self.cross_fit(model, &folds, runtime)?;
            return Ok(Some((self.splits.train.clone(), scores)));
        }
        let (Some(data), Some(samples)) = (&self.splits.validation, &self.validation) else {
            model.calibrate_on(&model.no_descriptors(), &[], runtime.monitor());
            return Ok(None);
        };
        let descriptors = model.describe_rows(&[Rows::all(samples, &[])], runtime)?;
        let descriptors = self.calibrate(model, descriptors, runtime.monitor())?;
        let mut scores = model.score(data, &descriptors)?;
        scores.metrics.method = self.splits.method();
        Ok(Some((data.clone(), scores)))
    }

    /// Calibrates `model` on its `descriptors` of the validation images, and returns them in its
    /// new units.
    pub(super) fn calibrate(
        &self,
        model: &mut Model,
        mut descriptors: Both<Descriptors>,
        monitor: &dyn Monitor,
    ) -> Result<Both<Descriptors>> {
        let (rows, labels) = self.splits.known_validation();
        if self.recipe.held_out_units {
            let factors = model.factors_to_held_out_units(&descriptors.pick(&rows), &labels);
            *model = model.scaled(&factors)?;
            descriptors = descriptors.scaled(&factors);
        }
        model.calibrate_on(&descriptors.pick(&rows), &labels, monitor);
        Ok(descriptors)
    }
}

/// Tells the user what was chosen.
fn announce(recipe: &Recipe, monitor: &dyn Monitor) {
    if let Some(name) = recipe.settings.overruled_arch() {
        monitor.warn(format!(
            "the settings' [network] section is trained, and not {name:?}; delete the section to \
             train that"
        ));
    }
    for line in recipe.describe() {
        monitor.note(line);
    }
}
