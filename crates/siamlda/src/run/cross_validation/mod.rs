//! Scoring a recipe on every image, each time by a model that never saw it.

mod folder;

use std::fmt::{self, Display};
use std::path::{Path, PathBuf};

use serde::Serialize;

use self::folder::Folder;
use super::folder::Intent;
use super::outputs::{listed, title_of};
use super::quiet::without_notes;
use super::{Trained, Training};
use crate::base::error::ensure;
use crate::data::{Dataset, Split};
use crate::model::{Evaluation, OutOfFold};
use crate::net::Runtime;
use crate::report::Context;
use crate::stats::eval::Metrics;
use crate::train::settings::Settings;
use crate::train::{Folds, Screened};
use crate::{ErrorKind, Monitor, Result};

const USUAL_FOLDS: usize = 5;

/// A cross-validation, before it starts.
///
/// The folds are stratified, and never divide a group or a set of near-duplicates. Each is scored
/// by a whole [`Training`] on the others, which sets its own validation images aside.
///
/// ```
/// use siamlda::{CrossValidation, Dataset, Precision, Runtime, Settings};
///
/// let runtime = Runtime::new(None, Precision::Auto)?;
/// let points = (0..60).flat_map(|i| [(i % 2 * 9 + i % 3) as f32, i as f32]).collect();
/// let labels: Vec<_> = (0..60).map(|i| ["left", "right"][i % 2]).collect();
/// let data = Dataset::from_vectors(2, points)?.with_labels(&labels)?;
/// let mut settings = Settings::default();
/// settings.set("arch", "lda")?;
///
/// let scores = CrossValidation::new(&data).folds(3).settings(settings).run(&runtime)?;
/// assert_eq!((scores.metrics.accuracy, scores.folds.len()), (Some(1.0), 3));
/// # Ok::<(), siamlda::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct CrossValidation {
    data: Dataset,
    folds: usize,
    settings: Settings,
    good_class: Option<String>,
    folder: Option<PathBuf>,
    inputs: Vec<PathBuf>,
    intent: Intent,
    skip_bad: bool,
}

/// The result of a cross-validation. `Serialize` gives `metrics.json`.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct CrossValidated {
    /// The scores of all images together.
    #[serde(flatten)]
    pub metrics: Metrics,
    /// The scores of each fold.
    pub folds: Vec<Metrics>,
    /// One for each image, in the order of the data.
    #[serde(skip)]
    pub predictions: Vec<FoldPrediction>,
}

/// What the model that never saw an image made of it.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct FoldPrediction {
    /// The image's path, or `file#row`.
    pub name: String,
    /// Its class.
    pub label: String,
    /// The likeliest class.
    pub predicted: String,
    /// The probability of that class.
    pub confidence: f64,
    /// Counted from 1.
    pub fold: usize,
    /// Its group, or its set of near-duplicates.
    pub group: Option<String>,
}

impl CrossValidation {
    /// Divides all of `data` but its test split, which is left untouched.
    pub fn new(data: &Dataset) -> Self {
        Self {
            data: data.clone(),
            folds: USUAL_FOLDS,
            settings: Settings::default(),
            good_class: None,
            folder: None,
            inputs: Vec::new(),
            intent: Intent::default(),
            skip_bad: false,
        }
    }

    /// The number of folds. The default is 5.
    pub fn folds(self, folds: usize) -> Self {
        Self { folds, ..self }
    }

    /// Trains with these settings. What they leave open is chosen from each fold's training images.
    /// Their seed also draws the folds.
    pub fn settings(self, settings: Settings) -> Self {
        Self { settings, ..self }
    }

    /// Also counts escapes and false alarms, with this as the class that should pass.
    pub fn good_class(self, name: impl Into<String>) -> Self {
        Self {
            good_class: Some(name.into()),
            ..self
        }
    }

    /// Writes `metrics.json`, `predictions.csv` and `report.html` to a folder.
    pub fn folder(self, path: impl AsRef<Path>) -> Self {
        Self {
            folder: Some(path.as_ref().into()),
            ..self
        }
    }

    /// As [`Training::reading`].
    pub fn reading(mut self, inputs: impl IntoIterator<Item = impl AsRef<Path>>) -> Self {
        let inputs = inputs.into_iter().map(|input| input.as_ref().into());
        self.inputs.extend(inputs);
        self
    }

    /// Goes on with the cross-validation in the folder, to the same scores as if it had never
    /// stopped.
    pub fn resume(mut self, resume: bool) -> Self {
        self.intent.resume = resume;
        self
    }

    /// Replaces the results in the folder, once the new ones are whole.
    pub fn force(mut self, force: bool) -> Self {
        self.intent.force = force;
        self
    }

    /// Leaves unreadable images out.
    pub fn skip_bad(self, skip_bad: bool) -> Self {
        Self { skip_bad, ..self }
    }

    /// Trains a model for each fold, and pools their scores. The models are not kept.
    pub fn run(&self, runtime: &Runtime) -> Result<CrossValidated> {
        self.settings.with_preset().validate()?;
        ensure!(
            self.folder.is_some() || !self.intent.resume,
            "there is no folder to resume from"
        );
        let folder = match &self.folder {
            Some(path) => Some(Folder::claim(path, self.intent, &self.inputs)?),
            None => None,
        };
        let result = runtime.install(|| self.run_in(folder.as_ref(), runtime));
        result.map_err(|error| match (&folder, error.kind()) {
            (Some(folder), ErrorKind::Interrupted | ErrorKind::Io) => folder.explain(error),
            (Some(folder), _) => folder.give_up(error),
            (None, _) => error,
        })
    }

    fn run_in(&self, folder: Option<&Folder>, runtime: &Runtime) -> Result<CrossValidated> {
        let monitor = runtime.monitor();
        let screened = Screened::new(&self.pooled_splits(monitor), None, self.skip_bad, monitor)?;
        let data = &screened.data;
        let folds = self.divide(data, monitor)?;
        if let Some(folder) = folder {
            folder.begin(self.folds, &self.settings)?;
        }

        let mut pool = OutOfFold::new(data, data.classes(), folds.method())?;
        let mut fold_metrics = Vec::new();
        let quiet = without_notes(runtime);
        let mut score = |fold: usize, watched: &Runtime| -> Result<Trained> {
            let name = format!("fold {}/{}", fold + 1, folds.count);
            let (train, held) = folds.rows(fold);
            let checkpoints = folder.map(|folder| folder.of_fold(fold));
            let trained = self
                .train(screened.subset(&train), checkpoints, watched)
                .map_err(|error| error.about(&name))?;
            let metrics = pool.add(&trained.model, &held, runtime)?;
            monitor.note(format!("{name}: {}", accuracy_in_words(&metrics)));
            fold_metrics.push(metrics);
            Ok(trained)
        };
        // The first fold shows the recipe and the time that one takes.
        let first = score(0, runtime)?;
        for fold in 1..folds.count {
            score(fold, &quiet)?;
        }

        let evaluation = pool.finish()?;
        let result = CrossValidated {
            metrics: evaluation.metrics.clone(),
            folds: fold_metrics,
            predictions: predictions(data, &evaluation, &folds),
        };
        if let Some(folder) = folder {
            let context = Context {
                title: title_of(&folder.path),
                scored: Some("cross-validated images"),
                settings: listed(&first.settings),
                ..Context::default()
            };
            let model = &first.model;
            let page = model.compose(data, &evaluation, None, &context, runtime)?;
            folder.finish(&result, &page)?;
        }
        Ok(result)
    }

    /// The training and validation splits as one.
    fn pooled_splits(&self, monitor: &dyn Monitor) -> Dataset {
        let data = &self.data;
        let (test, rest): (Vec<usize>, Vec<usize>) =
            (0..data.len()).partition(|&row| data.split_of(row) == Some(Split::Test));
        if !test.is_empty() {
            let count = test.len();
            monitor.note(format!("the {count} images of the test split are left out"));
        }
        data.subset(&rest).with_splits(|_| None)
    }

    fn divide(&self, data: &Dataset, monitor: &dyn Monitor) -> Result<Folds> {
        if let Some(name) = &self.good_class {
            ensure!(
                data.classes().contains(name),
                "`good=`: the data has no class {name:?}; `check` lists its classes"
            );
        }
        let folds = Folds::new(data, self.folds, self.settings.seed.unwrap_or(0))?;
        monitor.note(format!(
            "{} images: {}; the first fold follows in full",
            data.len(),
            folds.method()
        ));
        folds.warn_of_lone_classes(data, monitor);
        Ok(folds)
    }

    fn train(
        &self,
        images: Screened,
        checkpoints: Option<PathBuf>,
        runtime: &Runtime,
    ) -> Result<Trained> {
        let mut training = Training::screened(images).settings(self.settings.clone());
        if let Some(path) = checkpoints {
            training = training.checkpoints_only(path);
        }
        let mut trained = training.run(runtime)?;
        if let Some(name) = &self.good_class {
            trained.model = trained.model.with_good_class(name)?;
        }
        Ok(trained)
    }
}

fn predictions(data: &Dataset, evaluation: &Evaluation, folds: &Folds) -> Vec<FoldPrediction> {
    let classes = &evaluation.metrics.classes;
    let prediction = |row: usize| {
        let verdict = evaluation.outputs.verdicts[row];
        FoldPrediction {
            name: data.name(row),
            label: classes[evaluation.labels[row]].clone(),
            predicted: classes[verdict.predicted].clone(),
            confidence: verdict.confidence(),
            fold: folds.of_image[row] + 1,
            group: data.group_name(row).map(String::from),
        }
    };
    (0..data.len()).map(prediction).collect()
}

fn accuracy_in_words(metrics: &Metrics) -> String {
    let count = metrics.count;
    match metrics.accuracy {
        Some(accuracy) => format!("accuracy {accuracy:.4} on {count} images"),
        None => format!("no accuracy on {count} images"),
    }
}

impl Display for CrossValidated {
    /// Each fold's accuracy, and then the pooled scores.
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, fold) in self.folds.iter().enumerate() {
            writeln!(formatter, "fold {}: {}", index + 1, accuracy_in_words(fold))?;
        }
        writeln!(formatter)?;
        self.metrics.fmt(formatter)
    }
}
