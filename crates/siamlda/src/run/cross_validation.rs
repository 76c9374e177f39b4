//! Scoring a recipe on every image, each time by a model that never saw it.

use std::collections::HashSet;
use std::fmt::{self, Display};
use std::path::Path;
use std::time::Instant;

use serde::Serialize;

use super::execution::{Executed, Execution};
use super::folder::{Kind, METRICS, REPORT, RunFolder};
use super::outputs::{record_of, title_of};
use super::request::{Request, Started, request_methods};
use crate::base::error::ensure;
use crate::base::{Cell, Table, files};
use crate::data::{Dataset, Split};
use crate::model::{Both, Descriptors, Model};
use crate::net::Runtime;
use crate::report::{BranchRecord, Context, Effort, Subject, compose_beside};
use crate::score::{Evaluation, OutOfFold};
use crate::stats::eval::Metrics;
use crate::train::{Fold, Folds, Plan, Screened, Settings, Splits, without_notes};
use crate::{Monitor, Result};

const USUAL_FOLDS: usize = 5;
const PREDICTIONS: &str = "predictions.csv";
const KIND: Kind = Kind::of_folds("cross-validation", &[PREDICTIONS, REPORT, METRICS]);

/// A cross-validation, before it starts.
///
/// The folds are stratified, and never divide a group or a set of near-duplicates. Each is scored
/// by a whole [`Training`](crate::Training) on the others, which sets its own validation images
/// aside. The seed of the settings also draws the folds. A folder gets `metrics.json`,
/// `predictions.csv` and `report.html`.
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
    pub(super) request: Request,
    folds: usize,
    good_class: Option<String>,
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

/// One plan, and the folds to carry it out on.
pub(super) struct FoldPlan<'a> {
    /// The images that are scored.
    pub images: Screened,
    pub folds: Folds,
    /// Those, and any that the model of `init` has learnt from. These train in every fold.
    all: &'a Screened,
    /// The row in `all` of each image that is scored.
    rows: Vec<usize>,
    plan: Plan,
    good_class: Option<&'a str>,
}

/// All folds, trained and scored.
pub(super) struct Scored {
    pub evaluation: Evaluation,
    pub fold_metrics: Vec<Metrics>,
    /// The first fold's model and branches, which stand for all of them in the report.
    first: (Model, Vec<BranchRecord>),
}

/// Is shown each fold's model, the rows that it held out, and their descriptors.
pub(super) type Watcher<'a> = &'a mut dyn FnMut(&Model, &[usize], &Both<Descriptors>);

impl CrossValidation {
    /// Divides all of `data` but its test split, which is left untouched.
    pub fn new(data: &Dataset) -> Self {
        Self {
            request: Request::new(data),
            folds: USUAL_FOLDS,
            good_class: None,
        }
    }

    /// The number of folds. The default is 5.
    pub fn folds(self, folds: usize) -> Self {
        Self { folds, ..self }
    }

    /// Also counts escapes and false alarms, with this as the class that should pass.
    pub fn good_class(self, name: impl Into<String>) -> Self {
        Self {
            good_class: Some(name.into()),
            ..self
        }
    }

    request_methods!(request);

    /// Trains a model for each fold, and pools their scores. The models are not kept.
    pub fn run(&self, runtime: &Runtime) -> Result<CrossValidated> {
        self.request.carry_out(KIND, runtime, |started| {
            let monitor = runtime.monitor();
            let data = self.pooled_splits(monitor);
            let all = Screened::new(&data, None, self.request.skip_bad, monitor)?;
            let plan = self.plan(&all, started.settings.clone(), started, runtime)?;
            let scored = plan.score(&[], Some(started), &mut |_, _, _| {}, runtime)?;
            let result = CrossValidated {
                metrics: scored.evaluation.metrics.clone(),
                folds: scored.fold_metrics.clone(),
                predictions: predictions(&plan.images.data, &scored.evaluation, &plan.folds),
            };
            if let Some(folder) = &started.folder {
                let context = Context {
                    effort: Effort::Brief,
                    ..self.context(&all, &scored, folder)
                };
                scored.write_report(&plan.images.data, &context, folder, runtime)?;
                write_predictions(&folder.work.join(PREDICTIONS), &result.predictions)?;
                files::write_json(&folder.work.join(METRICS), &result)?;
                folder.close(monitor)?;
            }
            Ok(result)
        })
    }

    /// Plans once for all folds, which then share their pretrained networks, and records the plan.
    pub(super) fn plan<'a>(
        &'a self,
        all: &'a Screened,
        settings: Settings,
        started: &Started,
        runtime: &Runtime,
    ) -> Result<FoldPlan<'a>> {
        let monitor = runtime.monitor();
        ensure!(
            settings.val_classes.unwrap_or(0) == 0,
            Setting: "every fold must learn every class, so `val_classes=` is only for training one \
             model"
        );
        if let Some(name) = &self.good_class {
            ensure!(
                all.data.classes().contains(name),
                Setting: "`good=`: the data has no class {name:?}; `check` lists its classes"
            );
        }
        let splits = Splits::of(all, &settings)?;
        let (images, rows) = match &splits.earlier {
            Some(model) => unseen_by(model, all, monitor)?,
            None => (all.clone(), (0..all.data.len()).collect()),
        };
        let folds = Folds::new(&images.data, self.folds, settings.seed.unwrap_or(0))?;
        let (count, method) = (rows.len(), folds.method());
        monitor.note(format!(
            "{count} images: {method}; the first fold follows in full"
        ));
        folds.warn_of_lone_classes(&images.data, monitor);

        let val_fraction = settings.val_fraction;
        let mut plan = Plan::new(settings, splits, runtime)?;
        // Each fold holds out the share that suits its own number of images.
        plan.settings.val_fraction = val_fraction;
        if let Some(folder) = &started.folder {
            folder.begin(&plan.settings, Some(self.folds))?;
        }
        Ok(FoldPlan {
            images,
            folds,
            all,
            rows,
            plan,
            good_class: self.good_class.as_deref(),
        })
    }

    pub(super) fn context(&self, all: &Screened, scored: &Scored, folder: &RunFolder) -> Context {
        // The manifest has the data as it was given, with its splits, but without any image that
        // could not be read.
        let given = &self.request.data;
        let names = (0..all.data.len()).map(|row| all.data.name(row));
        let readable: HashSet<String> = names.collect();
        let is_kept = |&row: &usize| {
            given.split_of(row) == Some(Split::Test) || readable.contains(&given.name(row))
        };
        let kept: Vec<usize> = (0..given.len()).filter(is_kept).collect();
        Context {
            title: title_of(&folder.path),
            scored: Some("cross-validated images"),
            branches: scored.first.1.clone(),
            location: Some(folder.path.clone()),
            manifest: vec![(given.subset(&kept), None)],
            ..Context::default()
        }
    }

    /// The training and validation splits as one.
    fn pooled_splits(&self, monitor: &dyn Monitor) -> Dataset {
        let data = &self.request.data;
        let (test, rest): (Vec<usize>, Vec<usize>) =
            (0..data.len()).partition(|&row| data.split_of(row) == Some(Split::Test));
        if !test.is_empty() {
            let count = test.len();
            monitor.note(format!("the {count} images of the test split are left out"));
        }
        data.subset(&rest).with_splits(|_| None)
    }
}

/// The images that can be scored after training from `model`, and their rows. A score on any others
/// would measure its memory.
fn unseen_by(
    model: &Model,
    all: &Screened,
    monitor: &dyn Monitor,
) -> Result<(Screened, Vec<usize>)> {
    let rows = all.rows_unseen_by(model);
    ensure!(
        !rows.is_empty(),
        Data: "the model of `init=` has learnt from all of these images, so none can be scored; \
         add new ones, or drop `init=`"
    );
    if let seen @ 1.. = all.data.len() - rows.len() {
        monitor.note(format!(
            "the model of `init=` has learnt from {seen} of the images, so those are not scored"
        ));
    }
    let images = all.subset(&rows);
    ensure!(
        images.data.classes() == all.data.classes(),
        Data: "the model of `init=` has learnt from every image of some classes, so those cannot be \
         scored; add new ones, or drop `init=`"
    );
    Ok((images, rows))
}

impl FoldPlan<'_> {
    /// No fold trains on the images that are `left_out`, but they are scored. With what was
    /// `started`, the folds keep checkpoints in its folder, and share its time evenly.
    pub(super) fn score(
        &self,
        left_out: &[usize],
        started: Option<&Started>,
        watcher: Watcher<'_>,
        runtime: &Runtime,
    ) -> Result<Scored> {
        let data = &self.images.data;
        let mut pool = OutOfFold::new(data, data.classes(), self.folds.method())?;
        let mut first = None;
        let quiet = without_notes(runtime);
        let fold_metrics = self.folds.each(|fold| {
            // The first fold shows the recipe, and the time that one takes.
            let watched = if fold.index == 0 { runtime } else { &quiet };
            let outcome = self.train(&fold, left_out, started, watched)?.outcome;
            let model = match self.good_class {
                Some(name) => outcome.model.with_good_class(name)?,
                None => outcome.model,
            };
            // The other folds train on these images, so a backbone need only read them once.
            let cached = model.with_feature_cache()?;
            let descriptors = cached.descriptors(&data.subset(&fold.held), runtime)?;
            watcher(&model, &fold.held, &descriptors);
            let metrics = pool.add_described(&model, &fold.held, descriptors)?;
            let (name, accuracy) = (self.folds.name(fold.index), accuracy_in_words(&metrics));
            runtime.monitor().note(format!("{name}: {accuracy}"));
            first.get_or_insert_with(|| (cached, outcome.branches.iter().map(record_of).collect()));
            Ok(metrics)
        })?;
        Ok(Scored {
            evaluation: pool.finish()?,
            fold_metrics,
            first: first.expect("there are at least two folds"),
        })
    }

    fn train(
        &self,
        fold: &Fold,
        left_out: &[usize],
        started: Option<&Started>,
        runtime: &Runtime,
    ) -> Result<Executed> {
        let excluded = fold.held.iter().chain(left_out);
        let excluded: HashSet<usize> = excluded.map(|&at| self.rows[at]).collect();
        let rows = (0..self.all.data.len()).filter(|row| !excluded.contains(row));
        let images = self.all.subset(&Vec::from_iter(rows));
        let folds_left = (self.folds.count - fold.index) as u32;
        let now = Instant::now();
        let share_of = |end: Instant| now + end.saturating_duration_since(now) / folds_left;
        let execution = Execution {
            plan: &self.plan.on(Splits::of(&images, &self.plan.settings)?)?,
            folder: started.and_then(|started| started.folder.as_ref()),
            fold: Some(fold.index),
            deadline: started.and_then(|started| started.deadline).map(share_of),
        };
        execution.run(runtime)
    }
}

impl Scored {
    /// `data` are the images that were scored.
    pub(super) fn write_report(
        &self,
        data: &Dataset,
        context: &Context,
        folder: &RunFolder,
        runtime: &Runtime,
    ) -> Result<()> {
        let subject = Subject {
            scored: Some((data, &self.evaluation)),
            ..Subject::default()
        };
        let (model, _) = &self.first;
        let page = compose_beside(model, subject, Some(data), context, runtime)?;
        files::write(&folder.work.join(REPORT), page)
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

fn write_predictions(path: &Path, predictions: &[FoldPrediction]) -> Result<()> {
    let header = ["path", "label", "predicted", "probability", "fold", "group"];
    let row = |prediction: &FoldPrediction| -> [Cell; 6] {
        [
            prediction.name.as_str().into(),
            prediction.label.as_str().into(),
            prediction.predicted.as_str().into(),
            prediction.confidence.into(),
            prediction.fold.into(),
            prediction.group.as_deref().into(),
        ]
    };
    Table::save(path, &header, predictions.iter().map(row))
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
