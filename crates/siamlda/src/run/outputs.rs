//! The history, figures and report of a run folder, and reading them back for another report.

use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering;

use serde::Deserialize;

use super::Trained;
use super::folder::{CONFIG, HISTORY, KL_MATRIX, METRICS, PROJECTION, REPORT, RunFolder, SPLIT};
use crate::base::choices::text_of;
use crate::base::{Cell, Table, files};
use crate::data::{Dataset, Split};
use crate::model::Model;
use crate::net::Runtime;
use crate::report;
use crate::report::{BranchRecord, Context, Effort, Examined, HistoryRow, Oddest, Subject};
use crate::score::{Described, Evaluation};
use crate::train::{Epoch, Settings, Splits, TrainedBranch};
use crate::{Error, Monitor, Result, Silent};

const HISTORY_COLUMNS: [&str; 5] = [
    "epoch",
    "loss",
    "validation_accuracy",
    "learning_rate",
    "seconds",
];

/// What a run's report says of the training.
pub(super) struct Account {
    pub splits: Splits,
    pub records: Vec<BranchRecord>,
    /// Training images, among which it finds neighbours.
    pub references: Option<(Dataset, Described)>,
    pub oddest: Option<Oddest>,
    pub could_try_more: bool,
}

impl RunFolder {
    /// A failure is only a warning: on Windows, a spreadsheet that shows the file keeps it from
    /// being replaced.
    pub(super) fn write_history(&self, history: &[Epoch], monitor: &dyn Monitor) {
        let rows = history.iter().map(|line| -> [Cell; 5] {
            [
                line.epoch.into(),
                line.loss.into(),
                line.validation_accuracy.into(),
                line.learning_rate.into(),
                line.seconds.into(),
            ]
        });
        let saved = Table::save(self.work.join(HISTORY), &HISTORY_COLUMNS, rows);
        if let Err(error) = saved
            && !self.has_warned_of_history.swap(true, Ordering::Relaxed)
        {
            monitor.warn(format!(
                "{error}; training goes on, but that file stays behind while it cannot be replaced"
            ));
        }
    }

    /// Draws `evaluation`, which is of `data`, and marks the run as finished.
    pub(super) fn finish(
        &self,
        account: Account,
        trained: &Trained,
        data: &Dataset,
        evaluation: &Evaluation,
        runtime: &Runtime,
    ) -> Result<()> {
        files::write(&self.work.join(CONFIG), trained.settings.to_record())?;
        self.write_history(&trained.history, runtime.monitor());
        let projection = report::projection_figure(evaluation);
        files::write(&self.work.join(PROJECTION), projection)?;
        let kl_matrix = report::kl_figure(&trained.model, &evaluation.metrics);
        files::write(&self.work.join(KL_MATRIX), kl_matrix)?;
        let mut metrics = serde_json::json!(trained);
        metrics["branches"] = serde_json::json!(account.records);
        let page = self.report(account, trained, data, evaluation, runtime)?;
        files::write(&self.work.join(REPORT), page)?;
        files::write_json(&self.work.join(METRICS), &metrics)?;
        self.close(runtime.monitor())
    }

    fn report(
        &self,
        account: Account,
        trained: &Trained,
        data: &Dataset,
        evaluation: &Evaluation,
        runtime: &Runtime,
    ) -> Result<String> {
        let model = &trained.model;
        let sample = account.references.as_ref();
        let labels = sample
            .iter()
            .flat_map(|(data, _)| data.labels_in(&model.classes));
        let labels: Vec<usize> = labels.flatten().collect();
        let references = sample.map(|(data, described)| Examined {
            data,
            labels: &labels,
            described,
        });
        let scored = match (&trained.test, &trained.validation) {
            (Some(_), _) => "test images",
            (None, Some(_)) if account.splits.validation.is_none() => "cross-validated images",
            (None, Some(_)) => "validation images",
            (None, None) => "training images",
        };
        let context = Context {
            title: title_of(&self.path),
            scored: Some(scored),
            branches: account.records,
            could_try_more: account.could_try_more,
            oddest: account.oddest,
            validation_accuracy: trained
                .test
                .as_ref()
                .and(trained.validation.as_ref())
                .and_then(|scores| scores.accuracy),
            location: Some(self.path.clone()),
            manifest: manifest_of(&account.splits),
            effort: Effort::Brief,
            ..Context::default()
        };
        let subject = Subject {
            scored: Some((data, evaluation)),
            unlabelled: None,
            references,
        };
        report::compose(model, subject, &context, runtime)
    }
}

/// All of a run's images, in the splits that the user gave. Those that the run itself held out go
/// back among the training images.
fn manifest_of(splits: &Splits) -> Vec<(Dataset, Option<Split>)> {
    let given = splits.held_out_share.is_none().then_some(Split::Val);
    let mut parts = vec![(splits.train.clone(), None)];
    parts.extend(splits.validation.clone().map(|data| (data, given)));
    parts.extend(splits.test.clone().map(|data| (data, Some(Split::Test))));
    parts
}

/// Where the model and the images of a report came from.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ReportSource {
    /// A model file, or a run folder, which adds the learning curves and the settings.
    pub model: PathBuf,
    /// The arguments with which `siamlda calibrate` would read the same model and images. The page
    /// puts them into the command that it offers.
    pub arguments: Vec<String>,
}

impl Model {
    /// Writes [`Model::report`] to `path`.
    pub fn save_report(
        &self,
        path: impl AsRef<Path>,
        data: &Dataset,
        training: Option<&Dataset>,
        source: Option<&ReportSource>,
        runtime: &Runtime,
    ) -> Result<()> {
        let run = source
            .map(|source| &*source.model)
            .filter(|model| model.is_dir());
        let mut context = run.map(read_context).transpose()?.unwrap_or_default();
        context.calibrate_arguments = source.map(|source| source.arguments.clone());
        context.location = path.as_ref().parent().map(Path::to_owned);
        if let (Some(run), Some(training)) = (run, training) {
            let all = images_of_run(run, training);
            context.manifest.extend(all.map(|data| (data, None)));
        }
        let page = report::compose_for(self, data, training, context, runtime)?;
        files::write(path.as_ref(), page)
    }
}

/// The run's `split.csv`, if `training` are its training images. It adds the validation and test
/// images, which a corrected manifest would otherwise lose.
fn images_of_run(folder: &Path, training: &Dataset) -> Option<Dataset> {
    let own = Dataset::trained_in(folder)?;
    let is_the_same = !training.is_empty() && own.name(0) == training.name(0);
    is_the_same.then(|| Dataset::open(folder.join(SPLIT), &Silent).ok())?
}

/// A file that is missing leaves its part of the report out.
fn read_context(folder: &Path) -> Result<Context> {
    let path = folder.join(METRICS);
    let mut stored = StoredMetrics::default();
    if path.exists() {
        stored = serde_json::from_slice(&files::read(&path)?)
            .map_err(|cause| Error::refused(cause).about(path.display()))?;
    }
    if stored.branches.is_empty() && folder.join(CONFIG).exists() {
        stored.branches.push(record_of_an_earlier_release(folder)?);
    }
    Ok(Context {
        title: title_of(folder),
        branches: stored.branches,
        validation_accuracy: stored.validation["accuracy"].as_f64(),
        ..Context::default()
    })
}

/// What a report takes from `metrics.json`.
#[derive(Default, Deserialize)]
#[serde(default)]
struct StoredMetrics {
    branches: Vec<BranchRecord>,
    validation: serde_json::Value,
}

/// Such a run does not say which of several candidates it kept, or whose its history is.
fn record_of_an_earlier_release(folder: &Path) -> Result<BranchRecord> {
    let settings = without_folders(&Settings::read(folder.join(CONFIG))?);
    let mut record = BranchRecord {
        method: settings.method_in_words(),
        settings: listed(&settings),
        history: Vec::new(),
    };
    let path = folder.join(HISTORY);
    if settings.candidates.is_some() {
        record.method = "several methods, joined".into();
    } else if path.exists() {
        let text = files::read_text(&path)?;
        let rows = csv::Reader::from_reader(text.as_bytes()).into_deserialize();
        record.history = rows
            .collect::<csv::Result<_>>()
            .map_err(|cause| Error::refused(cause).about(path.display()))?;
    }
    Ok(record)
}

pub(super) fn record_of(branch: &TrainedBranch) -> BranchRecord {
    let settings = without_folders(&branch.job.recipe.settings);
    BranchRecord {
        method: settings.method_in_words(),
        settings: listed(&settings),
        history: branch.history.iter().map(history_row).collect(),
    }
}

/// Of the branch that compares parts with good ones.
pub(super) fn record_of_good_parts(settings: &Settings) -> BranchRecord {
    let settings = without_folders(settings);
    BranchRecord {
        method: format!(
            "the patches of good parts, by {}",
            settings.method_in_words()
        ),
        settings: listed(&settings),
        history: Vec::new(),
    }
}

/// A page may be passed on, and must not reveal where its maker keeps files.
fn without_folders(settings: &Settings) -> Settings {
    let mut settings = settings.clone();
    let paths = [
        &mut settings.arch,
        &mut settings.backbone,
        &mut settings.init,
    ];
    for path in paths.into_iter().flatten() {
        if let Some(name) = Path::new(path).file_name() {
            *path = name.to_string_lossy().into_owned();
        }
    }
    settings
}

pub(super) fn title_of(folder: &Path) -> Option<String> {
    let folder = folder.canonicalize().ok()?;
    Some(folder.file_name()?.to_string_lossy().into_owned())
}

/// Every key but the descriptions of networks and candidates.
fn listed(settings: &Settings) -> Vec<(String, String)> {
    let table = settings.to_table();
    let plain = table
        .iter()
        .filter(|(_, value)| !value.is_table() && !value.is_array());
    plain
        .map(|(key, value)| (key.clone(), text_of(value)))
        .collect()
}

fn history_row(line: &Epoch) -> HistoryRow {
    HistoryRow {
        epoch: line.epoch,
        loss: line.loss,
        validation_accuracy: line.validation_accuracy,
        learning_rate: line.learning_rate,
    }
}
