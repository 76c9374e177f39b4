//! What held-out images say about a model's distances.

use serde::{Deserialize, Serialize};

use super::{Both, Descriptors, Model, Space};
use crate::calibrate::{Posterior, Threshold};
use crate::{Monitor, Result};

const FALSE_REJECT_RATE: f64 = 0.05;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Calibration {
    /// The held-out images that it was fitted on.
    pub images: usize,
    pub posterior: Posterior,
    /// The distance from the nearest class beyond which an image is unknown.
    pub unknown: Option<Threshold>,
}

impl Calibration {
    pub(super) fn validate(&self) -> Result<()> {
        self.posterior.validate()?;
        self.unknown.as_ref().map_or(Ok(()), Threshold::validate)
    }
}

impl Model {
    /// Fits the calibration to held-out images of known classes.
    pub(crate) fn calibrate_on(&mut self, held_out: &Both<Descriptors>, labels: &[usize], monitor: &dyn Monitor) {
        if labels.is_empty() {
            self.calibration = Calibration::default();
            return monitor
                .warn("no images were held out, so probabilities are not calibrated and nothing is flagged unknown");
        }
        let distances = self.half_squared_distances(&held_out.discriminant, Space::Discriminant);
        let nearest = |row: &[f32]| (2.0 * row.iter().copied().fold(f32::INFINITY, f32::min)).sqrt();
        let scores: Vec<f32> = distances.chunks(self.classes.len()).map(nearest).collect();
        let unknown = Threshold::upper(&scores, FALSE_REJECT_RATE).inspect_err(|needed| {
            monitor.warn(format!("flagging unknowns needs {needed} held-out images, and there are {}", labels.len()));
        });
        let posterior = Posterior::fit(&distances, self.classes.len(), labels);
        self.calibration = Calibration { images: labels.len(), posterior, unknown: unknown.ok() };
    }
}
