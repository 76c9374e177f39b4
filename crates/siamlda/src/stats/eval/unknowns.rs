//! How well images of unseen classes are told from those of the model's classes.

use serde::Serialize;

use super::pairs::auroc;
use super::{Metrics, Share};

/// The scores of the flag for unknowns, on a set that has unseen classes. Scores are fractions.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct UnknownMetrics {
    /// The chance that an image of an unseen class has a higher unknown score than one of a known
    /// class.
    pub auroc: Option<f64>,
    /// The share of the images of known classes that is flagged.
    pub false_reject_rate: Option<f64>,
    /// The share of the images of unseen classes that is flagged.
    pub recall: Option<f64>,
}

impl Metrics {
    /// Does nothing unless some image is `unseen`.
    pub(crate) fn add_unknowns(&mut self, scores: &[f32], unseen: &[bool], threshold: Option<f64>) {
        if !unseen.contains(&true) {
            return;
        }
        let flagged_share = |is_unseen: bool| {
            let threshold = threshold?;
            let rows = (0..scores.len()).filter(|&row| unseen[row] == is_unseen);
            let flags = rows.map(|row| (row, f64::from(scores[row]) > threshold));
            Share::of(flags, None).value()
        };
        let false_reject_rate = flagged_share(false);
        self.unknowns = Some(UnknownMetrics {
            auroc: auroc(scores, unseen),
            false_reject_rate,
            recall: flagged_share(true),
        });
        if false_reject_rate.is_none() {
            let reason = if unseen.contains(&false) {
                "the model has no threshold"
            } else {
                "no image is of a known class"
            };
            self.explain(&["unknowns"], reason);
        }
    }
}
