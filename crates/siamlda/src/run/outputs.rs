//! The tables, figures and report of a run folder, and reading them back for another report.

use std::path::{Path, PathBuf};

use super::Trained;
use super::folder::{CONFIG, HISTORY, KL_MATRIX, METRICS, PROJECTION, REPORT, RunFolder, SPLIT};
use crate::base::table::{Cell, Table};
use crate::base::{Claim, Output, files};
use crate::data::{Dataset, Split};
use crate::model::{Evaluation, MODEL_FILE, Model};
use crate::net::Runtime;
use crate::report;
use crate::report::{Context, Examined, HistoryRow};
use crate::train::{Epoch, Job, Splits};
use crate::{Error, Result};

impl RunFolder {
    pub(super) fn write_split(&self, splits: &Splits) -> Result<()> {
        let parts = [
            (Split::Train, Some(&splits.train)),
            (Split::Val, splits.validation.as_ref()),
            (Split::Test, splits.test.as_ref()),
        ];
        Table::save(
            self.path.join(SPLIT),
            &["path", "label", "split"],
            |table| {
                for (split, data) in parts
                    .into_iter()
                    .filter_map(|(split, data)| Some((split.to_string(), data?)))
                {
                    for index in 0..data.len() {
                        let label = data
                            .label(index)
                            .map(|label| data.classes()[label].as_str());
                        table.row([
                            data.name(index).into(),
                            label.into(),
                            split.as_str().into(),
                        ])?;
                    }
                }
                Ok(())
            },
        )
    }

    pub(super) fn write_history(&self, history: &[Epoch]) -> Result<()> {
        Table::save(
            self.path.join(HISTORY),
            &[
                "epoch",
                "loss",
                "validation_accuracy",
                "learning_rate",
                "seconds",
            ],
            |table| {
                history.iter().try_for_each(|line| {
                    let cells: [Cell; 5] = [
                        line.epoch.into(),
                        line.loss.into(),
                        line.validation_accuracy.into(),
                        line.learning_rate.into(),
                        line.seconds.into(),
                    ];
                    table.row(cells)
                })
            },
        )
    }

    /// Draws `evaluation`, which is of `data`, and marks the run as finished.
    pub(super) fn finish(
        &self,
        job: &Job,
        trained: &Trained,
        data: &Dataset,
        evaluation: &Evaluation,
        runtime: &Runtime,
    ) -> Result<()> {
        let Evaluation {
            metrics,
            labels,
            outputs,
        } = evaluation;
        let descriptors = &outputs.descriptors;
        self.write_history(&trained.history)?;
        let projection = report::projection_svg(
            &metrics.classes,
            descriptors.values(),
            descriptors.dim(),
            labels,
        );
        files::write(&self.path.join(PROJECTION), projection)?;
        let kl_matrix = match &metrics.kl_matrix {
            Some(matrix) => report::kl_matrix_svg(&metrics.classes, matrix),
            // Too few images were scored to measure it, so the training images' is shown.
            None => report::kl_matrix_svg(trained.model.classes(), &trained.model.kl_matrix()),
        };
        files::write(&self.path.join(KL_MATRIX), kl_matrix)?;
        files::write(
            &self.path.join(REPORT),
            self.report(job, trained, data, evaluation, runtime)?,
        )?;
        files::write_json(&self.path.join(METRICS), trained)?;
        self.close()
    }

    fn report(
        &self,
        job: &Job,
        trained: &Trained,
        data: &Dataset,
        evaluation: &Evaluation,
        runtime: &Runtime,
    ) -> Result<String> {
        let sample = report::training_sample(&job.splits.labels);
        let rows = job.training_rows().pick(&sample);
        let outputs = trained.model.outputs_of_rows(&rows, runtime)?;
        let training = Examined {
            data: &job.splits.train.subset(&sample),
            labels: &rows.labels,
            outputs: &outputs,
        };
        let scored = match (&trained.test, &trained.validation) {
            (Some(_), _) => "test images",
            (None, Some(_)) => "validation images",
            (None, None) => "training images",
        };
        let context = Context {
            scored: Some(scored),
            ..read_context(&self.path)?
        };
        trained
            .model
            .compose(data, evaluation, Some(training), &context, runtime)
    }
}

impl Model {
    /// Writes [`Model::report`] to `path`. With a `run` folder, it also has the learning curves and the settings.
    pub fn save_report(
        &self,
        path: impl AsRef<Path>,
        data: &Dataset,
        training: Option<&Dataset>,
        run: Option<&Path>,
        runtime: &Runtime,
    ) -> Result<()> {
        let context = run.map(read_context).transpose()?.unwrap_or_default();
        files::write(
            path.as_ref(),
            self.report_with(data, training, &context, runtime)?,
        )
    }
}

/// A file that is missing leaves its part of the report out.
fn read_context(folder: &Path) -> Result<Context> {
    let name = folder
        .canonicalize()
        .ok()
        .and_then(|path| Some(path.file_name()?.to_string_lossy().into_owned()));
    let mut context = Context {
        title: name,
        ..Context::default()
    };
    let (history, config) = (folder.join(HISTORY), folder.join(CONFIG));
    if history.exists() {
        let text = files::read_text(&history)?;
        let rows = csv::Reader::from_reader(text.as_bytes()).into_deserialize::<HistoryRow>();
        context.history = rows
            .collect::<csv::Result<_>>()
            .map_err(|cause| Error::file(&history, cause))?;
    }
    if config.exists() {
        let table: toml::Table = files::read_text(&config)?
            .parse()
            .map_err(|cause| Error::file(&config, cause))?;
        let text = |value: &toml::Value| {
            value
                .as_str()
                .map_or_else(|| value.to_string(), String::from)
        };
        let plain = table.iter().filter(|(_, value)| !value.is_table());
        context.settings = plain
            .map(|(key, value)| (key.clone(), text(value)))
            .collect();
    }
    Ok(context)
}

impl Dataset {
    /// The images that the run in a folder was trained on, if they are image files and are all still there.
    pub fn trained_in(run: impl AsRef<Path>) -> Option<Self> {
        let (mut paths, mut labels) = (Vec::new(), Vec::new());
        for row in csv::Reader::from_path(run.as_ref().join(SPLIT))
            .ok()?
            .into_deserialize()
        {
            let (path, label, split): (String, String, String) = row.ok()?;
            if split
                .parse()
                .is_ok_and(|split: Split| split == Split::Train)
            {
                paths.push(Some(PathBuf::from(as_written(&path))).filter(|path| path.is_file())?);
                labels.push(as_written(&label).to_owned());
            }
        }
        Self::from_paths(paths)
            .with_labels(&labels)
            .ok()
            .filter(|data| !data.is_empty())
    }
}

/// The text of a cell, without the apostrophe that keeps a spreadsheet from running it.
fn as_written(cell: &str) -> &str {
    cell.strip_prefix('\'')
        .filter(|&text| Cell::from(text) == Cell::from(cell))
        .unwrap_or(cell)
}

impl Output {
    /// As [`Output::reading`], for a model file or the run folder that holds one.
    pub fn reading_model(self, path: impl AsRef<Path>) -> Self {
        let path = path.as_ref();
        self.reading([path, &path.join(MODEL_FILE)])
    }
}

impl Claim {
    /// Fails if the claimed file holds one of the images of `data`.
    pub fn spare(&self, data: &Dataset) -> Result<()> {
        if !self.path().is_file() {
            return Ok(());
        }
        let mut previous = String::new();
        for index in 0..data.len() {
            let name = data.name(index);
            // An array's rows are named `file#row`.
            let file = match name.rsplit_once('#') {
                Some((file, row)) if row.parse::<usize>().is_ok() => file,
                _ => &name,
            };
            if file != previous {
                self.refuse_input(Path::new(file))?;
                file.clone_into(&mut previous);
            }
        }
        Ok(())
    }
}
