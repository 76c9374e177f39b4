//! A training job: loaded data and a recipe, and the way from trained weights to a model.

use std::sync::Arc;

use super::cross_fit::folds_of;
use super::fit::{Fitted, fit};
use super::settings::{Facts, Recipe, Settings};
use super::{Epoch, Learned, Splits, memory};
use crate::data::image::{Preprocess, Resize};
use crate::data::{Dataset, ImageSize, Rows, Samples, fit_preprocess};
use crate::model::{Branch, Calibration, Evaluation, Frozen, Model};
use crate::net::{Network, Runtime};
use crate::{Error, Monitor, Result};

/// With fewer images a class than this, a pretrained backbone often beats training from scratch.
const SUGGEST_BACKBONE_BELOW: usize = 200;

pub(crate) struct Job {
    pub splits: Splits,
    pub facts: Facts,
    pub recipe: Recipe,
    pub frozen: Option<Frozen>,
    pub preprocess: Preprocess,
    pub train: Samples,
    pub validation: Option<Samples>,
}

/// What training gives.
pub(crate) struct Outcome {
    pub model: Model,
    pub history: Vec<Epoch>,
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
        let given = settings.with_preset();
        given.validate()?;
        let splits = Splits::new(data, validation, &given, skip_bad, runtime.monitor())?;
        Self::load(splits, given, runtime)
    }

    /// Loads the images, and makes the recipe. `given` has its preset, and is valid.
    pub(crate) fn load(splits: Splits, given: Settings, runtime: &Runtime) -> Result<Self> {
        let monitor = runtime.monitor();
        let frozen = match &given.backbone {
            Some(name) => Some(Frozen::open(name, given.img_size, &splits.train, runtime)?),
            None => None,
        };
        let size = match &frozen {
            Some(frozen) => ImageSize::new(frozen.preprocess.height, frozen.preprocess.width),
            None => given.input_size(splits.typical_size)?,
        };

        let train = Frozen::head_inputs(frozen.as_ref(), &splits.train, runtime)?;
        let preprocess = fit_preprocess(&train, (size.height, size.width), None, monitor)?;
        let facts = Facts {
            images: train.len(),
            classes: splits.train.classes().len(),
            input: [preprocess.height, preprocess.width, preprocess.channels],
            vectors: preprocess.is_vectors(),
            benchmark: splits.train.benchmark().map(String::from),
            image_size: (!splits.train.is_vectors()).then_some(size),
            held_out_share: splits.held_out_share,
        };
        let recipe = Recipe::new(given, &facts)?;
        monitor.note(splits.describe(folds_of(&splits, &recipe).as_ref()));
        memory::check(&recipe, runtime)?;

        let validation = match &splits.validation {
            Some(data) => Some(Frozen::head_inputs(frozen.as_ref(), data, runtime)?),
            None => None,
        };
        let image_preprocess = frozen
            .as_ref()
            .map_or(&preprocess, |frozen| &frozen.preprocess);
        announce(&recipe, &facts, image_preprocess, monitor);
        let load = |data: &Dataset| Samples::load(data, &preprocess, monitor);
        let validation = validation.as_ref().map(load).transpose()?;
        let train = load(&train)?;
        Ok(Self {
            splits,
            facts,
            recipe,
            frozen,
            preprocess,
            train,
            validation,
        })
    }

    pub(crate) fn training_rows(&self) -> Rows<'_> {
        Rows::all(&self.train, &self.splits.labels)
    }

    /// The validation images of known classes.
    pub(crate) fn validation_rows(&self) -> Option<Rows<'_>> {
        let samples = self.validation.as_ref()?;
        let labels = self
            .splits
            .validation
            .as_ref()?
            .labels_in(self.splits.train.classes());
        let known = labels
            .into_iter()
            .enumerate()
            .filter_map(|(row, label)| Some((row, label?)));
        let (rows, labels): (Vec<_>, Vec<_>) = known.unzip();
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
        let fitted = self.fitted_model(network, &self.training_rows(), runtime);
        if let Some(error) = diverged {
            // If not even the last good weights give a model, the divergence is still the cause.
            let Ok(model) = fitted else { return Err(error) };
            return Ok(Outcome {
                model,
                history,
                validation: None,
                diverged: Some(error),
            });
        }
        let mut model = fitted?;
        let validation = self.calibrate_and_score(&mut model, runtime)?;
        Ok(Outcome {
            model,
            history,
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
        let mut of_known_classes = model.no_descriptors();
        let mut labels = Vec::new();
        for (row, label) in data.labels_in(&model.classes).into_iter().enumerate() {
            let Some(label) = label else { continue };
            of_known_classes
                .discriminant
                .extend(descriptors.discriminant.row(row));
            of_known_classes
                .features
                .extend(descriptors.features.row(row));
            labels.push(label);
        }
        model.calibrate_on(&of_known_classes, &labels, runtime.monitor());
        let mut scores = model.score(data, descriptors.discriminant)?;
        scores.metrics.method = self.splits.method();
        Ok(Some((data.clone(), scores)))
    }
}

/// Tells the user what was chosen.
fn announce(recipe: &Recipe, facts: &Facts, images: &Preprocess, monitor: &dyn Monitor) {
    if images.resize == Resize::Pad {
        monitor.note("resizing: images vary in shape, so they are padded, not stretched");
    }
    if let Some(name) = recipe.settings.overruled_arch() {
        monitor.warn(format!(
            "the settings' [network] section is trained, and not {name:?}; delete the section to \
             train that"
        ));
    }
    for line in recipe.describe() {
        monitor.note(line);
    }
    if !facts.vectors && facts.images < SUGGEST_BACKBONE_BELOW * facts.classes {
        monitor.note(
            "hint: with so few images, also try `backbone=dinov2-small`, and compare the \
             validation scores",
        );
    }
}
