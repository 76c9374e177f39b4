//! Scoring a recipe on every image, each time by a model that never saw it.

mod folder;

use std::collections::HashSet;
use std::fmt::{self, Display};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use serde::Serialize;

pub(super) use self::folder::{Folder, Purpose};
use super::folder::{Intent, METRICS, REPORT};
use super::outputs::{listed, title_of};
use super::quiet::without_notes;
use super::{Trained, Training};
use crate::base::error::ensure;
use crate::base::{Cell, Staged, Table, files};
use crate::data::{Dataset, Split};
use crate::model::{Both, Descriptors, Evaluation, Model, OutOfFold};
use crate::net::Runtime;
use crate::report::{BranchRecord, Context, Effort, Subject, compose_beside};
use crate::stats::eval::Metrics;
use crate::train::settings::Settings;
use crate::train::{Folds, Screened};
use crate::{ErrorKind, Monitor, Result};

const USUAL_FOLDS: usize = 5;
const PREDICTIONS: &str = "predictions.csv";
const PURPOSE: Purpose = Purpose {
    work: "a cross-validation",
    results: &[PREDICTIONS, REPORT, METRICS],
};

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
    pub(super) data: Dataset,
    folds: usize,
    pub(super) settings: Settings,
    good_class: Option<String>,
    folder: Option<PathBuf>,
    inputs: Vec<PathBuf>,
    intent: Intent,
    pub(super) skip_bad: bool,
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

/// All folds, trained and scored.
pub(super) struct Scored {
    pub folds: Folds,
    pub evaluation: Evaluation,
    pub fold_metrics: Vec<Metrics>,
    /// The first fold's run, which stands for all of them in the report.
    pub first: Trained,
}

/// Is shown each fold's model, the rows that it held out, and their descriptors.
pub(super) type Watcher<'a> = &'a mut dyn FnMut(&Model, &[usize], &Both<Descriptors>);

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
        self.in_folder(PURPOSE, runtime, |folder| self.run_in(folder, runtime))
    }

    /// Claims the folder if there is one, and does `work` on the runtime's threads.
    pub(super) fn in_folder<T: Send>(
        &self,
        purpose: Purpose,
        runtime: &Runtime,
        work: impl FnOnce(Option<&Folder>) -> Result<T> + Send,
    ) -> Result<T> {
        self.settings.with_preset().validate()?;
        ensure!(
            self.settings.val_classes.unwrap_or(0) == 0,
            "every fold must learn every class, so `val_classes=` is only for training one model"
        );
        ensure!(
            self.folder.is_some() || !self.intent.resume,
            "there is no folder to resume from"
        );
        let folder = match &self.folder {
            Some(path) => Some(Folder::claim(path, purpose, self.intent, &self.inputs)?),
            None => None,
        };
        let result = runtime.install(|| work(folder.as_ref()));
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
        let scored = self.score_folds(&screened, &[], folder, &mut |_, _, _| {}, runtime)?;
        let result = CrossValidated {
            metrics: scored.evaluation.metrics.clone(),
            folds: scored.fold_metrics.clone(),
            predictions: predictions(data, &scored.evaluation, &scored.folds),
        };
        if let Some(folder) = folder {
            let context = Context {
                effort: Effort::Brief,
                ..self.context(&screened, &scored, folder)
            };
            let page = scored.report(data, &context, runtime)?;
            let path = |name: &str| folder.path.join(name);
            folder.finish([
                Staged::write(&path(PREDICTIONS), |out| {
                    write_csv(out, &result.predictions)
                })?,
                Staged::write(&path(REPORT), |out| out.write_all(page.as_bytes()))?,
                Staged::write(&path(METRICS), |out| files::fill_with_json(out, &result))?,
            ])?;
        }
        Ok(result)
    }

    /// No fold trains on the rows that are `left_out`, which are in order, but they are scored.
    pub(super) fn score_folds(
        &self,
        screened: &Screened,
        left_out: &[usize],
        folder: Option<&Folder>,
        watcher: Watcher<'_>,
        runtime: &Runtime,
    ) -> Result<Scored> {
        let monitor = runtime.monitor();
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
            let (mut train, held) = folds.rows(fold);
            train.retain(|row| left_out.binary_search(row).is_err());
            let checkpoints = folder.map(|folder| folder.of_fold(fold));
            let trained = self
                .train(screened.subset(&train), checkpoints, watched)
                .map_err(|error| error.about(&name))?;
            // The other folds train on these images, so a backbone need only read them once.
            let cached = trained.model.with_feature_cache()?;
            let descriptors = cached.descriptors(&data.subset(&held), runtime)?;
            watcher(&trained.model, &held, &descriptors);
            let metrics = pool.add_described(&trained.model, &held, descriptors)?;
            monitor.note(format!("{name}: {}", accuracy_in_words(&metrics)));
            fold_metrics.push(metrics);
            Ok(trained)
        };
        // The first fold shows the recipe and the time that one takes.
        let first = score(0, runtime)?;
        for fold in 1..folds.count {
            score(fold, &quiet)?;
        }
        Ok(Scored {
            evaluation: pool.finish()?,
            folds,
            fold_metrics,
            first,
        })
    }

    pub(super) fn context(&self, screened: &Screened, scored: &Scored, folder: &Folder) -> Context {
        // The manifest has the data as it was given, with its splits, but without any image that
        // could not be read.
        let names = (0..screened.data.len()).map(|row| screened.data.name(row));
        let readable: HashSet<String> = names.collect();
        let is_kept = |&row: &usize| {
            self.data.split_of(row) == Some(Split::Test) || readable.contains(&self.data.name(row))
        };
        let kept: Vec<usize> = (0..self.data.len()).filter(is_kept).collect();
        Context {
            title: title_of(&folder.path),
            scored: Some("cross-validated images"),
            branches: vec![BranchRecord {
                settings: listed(&scored.first.settings),
                ..BranchRecord::default()
            }],
            location: Some(folder.path.clone()),
            manifest: vec![(self.data.subset(&kept), None)],
            ..Context::default()
        }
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

impl Scored {
    /// `data` are the images that were scored.
    pub(super) fn report(
        &self,
        data: &Dataset,
        context: &Context,
        runtime: &Runtime,
    ) -> Result<String> {
        let subject = Subject {
            scored: Some((data, &self.evaluation)),
            ..Subject::default()
        };
        let model = self.first.model.with_feature_cache()?;
        compose_beside(&model, subject, Some(data), context, runtime)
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

fn write_csv(out: &mut dyn Write, predictions: &[FoldPrediction]) -> io::Result<()> {
    let header = ["path", "label", "predicted", "probability", "fold", "group"];
    Table::write(out, &header, |table| {
        for prediction in predictions {
            let cells: [Cell; 6] = [
                prediction.name.as_str().into(),
                prediction.label.as_str().into(),
                prediction.predicted.as_str().into(),
                prediction.confidence.into(),
                prediction.fold.into(),
                prediction.group.as_deref().into(),
            ];
            table.row(cells)?;
        }
        Ok(())
    })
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
