//! What a run has done so far.

use serde::{Deserialize, Serialize};

/// One line of the training history.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Epoch {
    /// Counted from 1.
    pub epoch: usize,
    /// The mean loss of its batches.
    pub loss: f64,
    /// From a quick fit, on a class-balanced sample of the validation images. Long runs skip some
    /// epochs.
    pub validation_accuracy: Option<f64>,
    /// At its last step.
    pub learning_rate: f64,
    /// Since the start of training, validation included.
    pub seconds: f64,
}

/// How far a run has come.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Progress {
    /// The steps taken.
    pub step: usize,
    /// The sum of the current epoch's losses.
    pub loss: f64,
    pub seconds: f64,
    pub history: Vec<Epoch>,
}

impl Epoch {
    /// Its line for the user, in a run of `epochs`.
    pub(super) fn describe(&self, epochs: usize) -> String {
        let line = format!("epoch {}/{epochs}: loss {:.4}", self.epoch, self.loss);
        match self.validation_accuracy {
            Some(accuracy) => format!("{line}, validation accuracy {accuracy:.4}"),
            None => line,
        }
    }
}

pub(crate) fn duration_in_words(seconds: f64) -> String {
    match seconds {
        ..100.0 => format!("{seconds:.0} seconds"),
        ..6000.0 => format!("{:.0} minutes", seconds / 60.0),
        _ => format!("{:.1} hours", seconds / 3600.0),
    }
}
