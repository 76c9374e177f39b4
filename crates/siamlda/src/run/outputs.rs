//! The history, figures and report of a run folder, and reading them back for another report.

use std::path::Path;
use std::sync::atomic::Ordering;

use super::Trained;
use super::folder::{CONFIG, HISTORY, KL_MATRIX, METRICS, PROJECTION, REPORT, RunFolder, SPLIT};
use crate::base::choices::text_of;
use crate::base::{Cell, Table, files};
use crate::data::{Dataset, Split};
use crate::model::{Evaluation, Model};
use crate::net::Runtime;
use crate::report;
use crate::report::{BranchRecord, Context, Effort, Examined, HistoryRow, Subject};
use crate::train::settings::Settings;
use crate::train::{Epoch, Job, Splits};
use crate::{Error, Monitor, Result, Silent};

const HISTORY_COLUMNS: [&str; 5] = [
    "epoch",
    "loss",
    "validation_accuracy",
    "learning_rate",
    "seconds",
];

impl RunFolder {
    /// A failure is only a warning: on Windows, a spreadsheet that shows the file keeps it from
    /// being replaced.
    pub(super) fn write_history(&self, history: &[Epoch], monitor: &dyn Monitor) {
        let saved = Table::save(self.work.join(HISTORY), &HISTORY_COLUMNS, |table| {
            for line in history {
                let cells: [Cell; 5] = [
                    line.epoch.into(),
                    line.loss.into(),
                    line.validation_accuracy.into(),
                    line.learning_rate.into(),
                    line.seconds.into(),
                ];
                table.row(cells)?;
            }
            Ok(())
        });
        if let Err(error) = saved
            && !self.has_warned_of_history.swap(true, Ordering::Relaxed)
        {
            monitor.warn(format!(
                "{error}; training goes on, but that file stays behind while it cannot be replaced"
            ));
        }
    }

    /// Draws `evaluation`, which is of `data`, and marks the run as finished. There is a job for
    /// each of the model's branches, and they have the same splits.
    pub(super) fn finish(
        &self,
        jobs: &[&Job],
        trained: &Trained,
        data: &Dataset,
        evaluation: &Evaluation,
        runtime: &Runtime,
    ) -> Result<()> {
        self.write_history(&trained.history, runtime.monitor());
        let projection = report::projection_figure(evaluation);
        files::write(&self.work.join(PROJECTION), projection)?;
        let kl_matrix = report::kl_figure(&trained.model, &evaluation.metrics);
        files::write(&self.work.join(KL_MATRIX), kl_matrix)?;
        let page = self.report(jobs, trained, data, evaluation, runtime)?;
        files::write(&self.work.join(REPORT), page)?;
        files::write_json(&self.work.join(METRICS), trained)?;
        self.close(runtime.monitor())
    }

    fn report(
        &self,
        jobs: &[&Job],
        trained: &Trained,
        data: &Dataset,
        evaluation: &Evaluation,
        runtime: &Runtime,
    ) -> Result<String> {
        let model = &trained.model;
        let job = jobs[0];
        let sample = report::training_sample(&job.splits.labels);
        let sampled = jobs.iter().map(|job| job.training_rows().pick(&sample));
        let rows: Vec<_> = sampled.collect();
        let training = Examined {
            data: &job.splits.train.subset(&sample),
            labels: &rows[0].labels,
            described: &model.described_rows(&rows, runtime)?,
        };
        let scored = match (&trained.test, &trained.validation) {
            (Some(_), _) => "test images",
            (None, Some(_)) if job.splits.validation.is_none() => "cross-validated images",
            (None, Some(_)) => "validation images",
            (None, None) => "training images",
        };
        let context = Context {
            title: title_of(&self.path),
            scored: Some(scored),
            branches: vec![BranchRecord {
                history: trained.history.iter().map(history_row).collect(),
                settings: listed(&trained.settings),
                ..BranchRecord::default()
            }],
            validation_accuracy: trained
                .test
                .as_ref()
                .and(trained.validation.as_ref())
                .and_then(|scores| scores.accuracy),
            location: Some(self.path.clone()),
            manifest: manifest_of(&job.splits),
            effort: Effort::Brief,
            ..Context::default()
        };
        let subject = Subject {
            scored: Some((data, evaluation)),
            unlabelled: None,
            references: Some(training),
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

impl Model {
    /// Writes [`Model::report`] to `path`. With a `run` folder, it also has the learning curves and
    /// the settings.
    pub fn save_report(
        &self,
        path: impl AsRef<Path>,
        data: &Dataset,
        training: Option<&Dataset>,
        run: Option<&Path>,
        runtime: &Runtime,
    ) -> Result<()> {
        let mut context = run.map(read_context).transpose()?.unwrap_or_default();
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
    let mut branch = BranchRecord::default();
    let history = folder.join(HISTORY);
    if history.exists() {
        let text = files::read_text(&history)?;
        let rows = csv::Reader::from_reader(text.as_bytes()).into_deserialize();
        branch.history = rows
            .collect::<csv::Result<_>>()
            .map_err(|cause| Error::refused(cause).about(history.display()))?;
    }
    let config = folder.join(CONFIG);
    if config.exists() {
        let table = files::read_text(&config)?.parse();
        let table = table.map_err(|cause| Error::refused(cause).about(config.display()))?;
        branch.settings = plain_values(&table);
    }
    Ok(Context {
        title: title_of(folder),
        branches: vec![branch],
        ..Context::default()
    })
}

pub(super) fn title_of(folder: &Path) -> Option<String> {
    let folder = folder.canonicalize().ok()?;
    Some(folder.file_name()?.to_string_lossy().into_owned())
}

/// The settings as a report shows them.
pub(super) fn listed(settings: &Settings) -> Vec<(String, String)> {
    plain_values(&settings.to_table())
}

/// Every key but the network's description.
fn plain_values(settings: &toml::Table) -> Vec<(String, String)> {
    let plain = settings.iter().filter(|(_, value)| !value.is_table());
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
