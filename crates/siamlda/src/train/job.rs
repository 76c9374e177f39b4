//! A training job: loaded data and a recipe, and the way from them to a model.

use std::sync::Arc;

use super::fit::{Fitted, fit};
use super::trainer::Trainer;
use super::{Checkpoints, Epoch, Splits, memory};
use crate::data::ImageSize;
use crate::data::Rows;
use crate::data::image::Preprocess;
use crate::data::{Dataset, Samples, fit_preprocess};
use crate::model::{Both, Calibration, Descriptors, Evaluation, Frozen, Model};
use crate::net::Runtime;
use crate::net::{Engine, Network};
use crate::train::settings::{Facts, Recipe, Settings};
use crate::{Error, ErrorKind, Result};

/// With fewer images a class than this, a pretrained backbone usually beats training from scratch.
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
    /// Checks and loads the data, and completes the settings. Call it on the runtime's threads.
    pub(crate) fn prepare(
        data: &Dataset,
        validation: Option<&Dataset>,
        settings: &Settings,
        skip_bad: bool,
        runtime: &Runtime,
    ) -> Result<Self> {
        let (mut settings, monitor) = (settings.with_preset(), runtime.monitor());
        settings.validate()?;
        let splits = Splits::new(data, validation, &mut settings, skip_bad, monitor)?;
        monitor.note(splits.describe());
        let frozen = settings
            .backbone
            .as_deref()
            .map(|spec| Frozen::open(spec, settings.img_size, &splits.train, runtime))
            .transpose()?;
        let size = match &frozen {
            Some(frozen) => ImageSize::new(frozen.preprocess.height, frozen.preprocess.width),
            None => settings.input_size(splits.typical_size)?,
        };
        settings.img_size = (!data.is_vectors()).then_some(size);

        let inputs = |data: &Dataset| {
            frozen
                .as_ref()
                .map_or_else(|| Ok(data.clone()), |frozen| frozen.features(data, runtime))
        };
        let train = inputs(&splits.train)?;
        let preprocess = fit_preprocess(&train, (size.height, size.width), None, monitor)?;
        let facts = Facts {
            images: train.len(),
            classes: splits.train.classes().len(),
            input: [preprocess.height, preprocess.width, preprocess.channels],
            vectors: preprocess.is_vectors(),
            benchmark: data.benchmark().map(String::from),
        };
        let recipe = Recipe::new(settings, &facts)?;
        memory::check(&recipe, runtime.path())?;
        recipe.describe().iter().for_each(|line| monitor.note(line));
        if !facts.vectors && facts.images < SUGGEST_BACKBONE_BELOW * facts.classes {
            monitor.note("hint: for so few photographs, `backbone=dinov2-small` is usually far more accurate");
        }
        let load = |data: &Dataset| Samples::load(data, &preprocess, monitor);
        let validation = splits
            .validation
            .as_ref()
            .map(|data| load(&inputs(data)?))
            .transpose()?;
        Ok(Self {
            train: load(&train)?,
            validation,
            splits,
            facts,
            recipe,
            frozen,
            preprocess,
        })
    }

    pub(crate) fn training_rows(&self) -> Rows<'_> {
        Rows::all(&self.train, &self.splits.labels)
    }

    /// The validation images of known classes.
    pub(crate) fn validation_rows(&self) -> Option<Rows<'_>> {
        let labels = self
            .splits
            .validation
            .as_ref()?
            .labels_in(self.splits.train.classes());
        let (rows, labels): (Vec<_>, _) = labels
            .iter()
            .enumerate()
            .filter_map(|(row, &label)| Some((row, label?)))
            .unzip();
        Some(Rows {
            samples: self.validation.as_ref().filter(|_| !rows.is_empty())?,
            rows,
            labels,
        })
    }

    pub(crate) fn run(
        &self,
        checkpoints: Option<Checkpoints<'_>>,
        runtime: &Runtime,
    ) -> Result<Outcome> {
        let train = self.training_rows();
        let mut trainer = Trainer::new(&self.recipe, &train, runtime)?;
        let diverged = match trainer.run(
            self.validation_rows().as_ref(),
            checkpoints,
            self.splits.fingerprint(),
            runtime,
        ) {
            Err(error) if error.kind() == ErrorKind::Diverged => Some(error),
            other => other.map(|()| None)?,
        };
        let Trainer {
            mut engine,
            network,
            progress,
            ..
        } = trainer;
        let finished = match diverged {
            None => self.finish(&mut engine, &network, runtime)?,
            Some(error) => match fit(
                &mut engine,
                &network,
                &self.recipe,
                &train,
                runtime.monitor(),
            ) {
                Ok(fitted) => Outcome {
                    model: self.model(fitted),
                    history: Vec::new(),
                    validation: None,
                    diverged: Some(error),
                },
                Err(_) => return Err(error),
            },
        };
        Ok(Outcome {
            history: progress.history,
            ..finished
        })
    }

    /// The steps after training: statistics, LDA and calibration.
    pub(crate) fn finish(
        &self,
        engine: &mut Engine,
        network: &Network,
        runtime: &Runtime,
    ) -> Result<Outcome> {
        let mut model = self.model(fit(
            engine,
            network,
            &self.recipe,
            &self.training_rows(),
            runtime.monitor(),
        )?);
        let held_out = match (&self.splits.validation, &self.validation) {
            (Some(data), Some(samples)) => Some((
                data.clone(),
                describe(&model, &Rows::all(samples, &[]), runtime)?,
            )),
            _ if network.conv.is_empty() => self.cross_fit(&model, runtime)?,
            _ => None,
        };
        let (mut known, mut labels) = (model.no_descriptors(), Vec::new());
        if let Some((data, descriptors)) = &held_out {
            for (row, label) in data.labels_in(&model.classes).into_iter().enumerate() {
                let Some(label) = label else { continue };
                known.discriminant.extend(descriptors.discriminant.row(row));
                known.features.extend(descriptors.features.row(row));
                labels.push(label);
            }
        }
        model.calibrate_on(&known, &labels, runtime.monitor());
        let validation = held_out
            .map(|(data, both)| {
                model
                    .score(&data, both.discriminant)
                    .map(|scores| (data, scores))
            })
            .transpose()?;
        Ok(Outcome {
            model,
            history: Vec::new(),
            validation,
            diverged: None,
        })
    }

    /// An uncalibrated model.
    pub(super) fn model(&self, fitted: Fitted) -> Model {
        let mut training_images = self.splits.fingerprints.clone();
        training_images.sort_unstable();
        Model {
            frozen: self.frozen.clone(),
            preprocess: self.preprocess.clone(),
            encoder: Arc::new(fitted.encoder),
            classes: self.splits.train.classes().to_vec(),
            counts: self.splits.train.class_counts(),
            means: fitted.means,
            scatter: fitted.scatter,
            eigenvalues: fitted.eigenvalues,
            calibration: Calibration::default(),
            training_images,
        }
    }
}

pub(super) fn describe(
    model: &Model,
    rows: &Rows<'_>,
    runtime: &Runtime,
) -> Result<Both<Descriptors>> {
    let mut all = model.no_descriptors();
    model.encoder.run(
        rows.len(),
        &|index, out| rows.read(index, out),
        runtime,
        |_, batch| {
            all.append(&batch);
            runtime.monitor().progress(
                "validating",
                "images",
                all.discriminant.rows().len(),
                rows.len(),
            )
        },
    )?;
    Ok(all)
}
