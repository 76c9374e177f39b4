//! What a report needs to know about each image.

use super::decision::Decision;
use super::{Both, Descriptors, Model, Task};
use crate::Result;
use crate::data::{Dataset, Rows};
use crate::net::Runtime;
use crate::stats::eval::{Classifier, Verdict};

/// What a model gives for some labelled images.
pub(crate) struct Outputs {
    /// With `folds`, narrower descriptors are padded with zeros.
    pub descriptors: Descriptors,
    pub verdicts: Vec<Verdict>,
    /// The fold of each image, if each fold has its own model, and so a space of its own.
    pub folds: Option<Vec<usize>>,
    /// The defective images that passed inspection, the most confident first.
    pub escapes: Vec<usize>,
}

impl Outputs {
    fn new(dim: usize) -> Self {
        Self {
            descriptors: Descriptors::new(dim, Vec::new()),
            verdicts: Vec::new(),
            folds: None,
            escapes: Vec::new(),
        }
    }

    /// The sets of images whose descriptors can be compared with each other. There is at least one.
    pub(crate) fn spaces(&self) -> Vec<Vec<usize>> {
        let mut spaces = vec![Vec::new()];
        for row in 0..self.verdicts.len() {
            let fold = self.folds.as_ref().map_or(0, |folds| folds[row]);
            if fold >= spaces.len() {
                spaces.resize(fold + 1, Vec::new());
            }
            spaces[fold].push(row);
        }
        spaces
    }
}

impl Model {
    /// With descriptors in the space for pairs, where the nearest images look alike even if there
    /// are only two classes.
    pub(crate) fn outputs(
        &self,
        data: &Dataset,
        labels: &[usize],
        runtime: &Runtime,
    ) -> Result<Outputs> {
        let decision = self.decision();
        let mut outputs = Outputs::new(self.dim(self.space(Task::Pairs)));
        self.describe(data, None, runtime, |batch| {
            self.append_outputs(&mut outputs, &decision, &batch, labels);
        })?;
        Ok(outputs)
    }

    /// As [`Self::outputs`], for images that training has loaded, as each branch reads them.
    pub(crate) fn outputs_of_rows(&self, rows: &[Rows<'_>], runtime: &Runtime) -> Result<Outputs> {
        let mut outputs = Outputs::new(self.dim(self.space(Task::Pairs)));
        let descriptors = self.describe_rows(rows, runtime)?;
        self.append_outputs(
            &mut outputs,
            &self.decision(),
            &descriptors,
            &rows[0].labels,
        );
        Ok(outputs)
    }

    /// `labels` are those of all the images, not only of the batch.
    fn append_outputs(
        &self,
        outputs: &mut Outputs,
        decision: &Decision<'_>,
        batch: &Both<Descriptors>,
        labels: &[usize],
    ) {
        let descriptors = batch.get(decision.class_space);
        let classifier = Classifier {
            classes: self.classes.len(),
            log_probabilities: &|row, out| decision.log_probabilities(descriptors.row(row), out),
        };
        let labels = &labels[outputs.verdicts.len()..][..descriptors.rows().len()];
        outputs.verdicts.extend(classifier.verdicts(labels));
        outputs
            .descriptors
            .extend(batch.get(self.space(Task::Pairs)).values());
    }
}
