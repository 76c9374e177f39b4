//! The tables and figures of a run folder.

use super::Trained;
use super::folder::{HISTORY, KL_MATRIX, METRICS, PROJECTION, RunFolder, SPLIT};
use crate::data::{Dataset, Split};
use crate::model::Evaluation;
use crate::table::{Cell, Table};
use crate::train::{Epoch, Job, Splits};
use crate::{Error, Result, Runtime, files, report};

impl RunFolder {
    pub(super) fn write_split(&self, splits: &Splits) -> Result<()> {
        let parts = [
            (Split::Train, Some(&splits.train)),
            (Split::Val, splits.validation.as_ref()),
            (Split::Test, splits.test.as_ref()),
        ];
        Table::save(self.path.join(SPLIT), &["path", "label", "split"], |table| {
            for (split, data) in parts.into_iter().filter_map(|(split, data)| Some((split.to_string(), data?))) {
                for index in 0..data.len() {
                    let label = data.label(index).map(|label| data.classes()[label].as_str());
                    table.row([data.name(index).into(), label.into(), split.as_str().into()])?;
                }
            }
            Ok(())
        })
    }

    pub(super) fn write_history(&self, history: &[Epoch]) -> Result<()> {
        Table::save(
            self.path.join(HISTORY),
            &["epoch", "loss", "validation_accuracy", "learning_rate", "seconds"],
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
        _job: &Job,
        trained: &Trained,
        _data: &Dataset,
        evaluation: &Evaluation,
        _runtime: &Runtime,
    ) -> Result<()> {
        let Evaluation { metrics, labels, descriptors, .. } = evaluation;
        self.write_history(&trained.history)?;
        let projection = report::projection_svg(&metrics.classes, descriptors.values(), descriptors.dim(), labels);
        files::write(&self.path.join(PROJECTION), projection)?;
        let kl_matrix = match &metrics.kl_matrix {
            Some(matrix) => report::kl_matrix_svg(&metrics.classes, matrix),
            // Too few images were scored to measure it, so the training images' is shown.
            None => report::kl_matrix_svg(trained.model.classes(), &trained.model.kl_matrix()),
        };
        files::write(&self.path.join(KL_MATRIX), kl_matrix)?;
        files::write(&self.path.join(METRICS), serde_json::to_string_pretty(trained).map_err(Error::invalid)? + "\n")?;
        self.close()
    }
}
