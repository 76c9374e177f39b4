//! The class that passes on a production line, and its threshold for an escape rate.

use serde::{Deserialize, Serialize};

use super::decision::PassRule;
use super::{Both, Descriptors, Model, Space, Task};
use crate::base::error::ensure;
use crate::stats::calibrate::{EscapeThreshold, Shortfall};
use crate::{Error, Monitor, Result};

/// What the model file says about passing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Inspection {
    pub good: String,
    /// For each space that may classify. Without them, an image passes if the good class is its
    /// likeliest.
    pub thresholds: Option<Both<EscapeThreshold>>,
    /// Whether the classes or the rule for unknowns have changed since the thresholds were set.
    pub stale: bool,
}

impl Inspection {
    /// Checks values that were read from a file.
    pub(super) fn validate(&self, classes: &[String]) -> Result<()> {
        ensure!(
            self.suits(classes),
            "has a good class that is not one of two or more classes"
        );
        if let Some(thresholds) = &self.thresholds {
            thresholds.discriminant.validate()?;
            thresholds.features.validate()?;
        }
        Ok(())
    }

    pub(super) fn suits(&self, classes: &[String]) -> bool {
        classes.len() > 1 && classes.contains(&self.good)
    }
}

impl Model {
    /// The class that passes inspection, if the model has one.
    pub fn good_class(&self) -> Option<&str> {
        Some(&self.calibration.inspection.as_ref()?.good)
    }

    /// A copy that passes the images of this class, and takes all others for defects.
    ///
    /// An image passes if this class is its likeliest and it is not unknown, until
    /// [`Model::calibrate`] sets a threshold for an escape rate. If this class already was the good
    /// one, its threshold stays.
    pub fn with_good_class(&self, name: &str) -> Result<Self> {
        ensure!(
            self.classes.iter().any(|class| class == name),
            "`good=`: the model has no class {name:?}; `info` lists its classes"
        );
        ensure!(
            self.classes.len() > 1,
            "`good=`: {name:?} is the model's only class; enroll a class of defects, or go \
             by is_unknown"
        );
        let mut model = self.clone();
        if self.good_class() != Some(name) {
            model.calibration.inspection = Some(Inspection {
                good: name.into(),
                thresholds: None,
                stale: false,
            });
        }
        Ok(model)
    }

    /// The threshold that applies when the model classifies in `space`.
    pub(super) fn escape_threshold(&self, space: Space) -> Option<EscapeThreshold> {
        let thresholds = self.calibration.inspection.as_ref()?.thresholds.as_ref()?;
        Some(*thresholds.get(space))
    }

    pub(super) fn pass_rule(&self, space: Space) -> Option<PassRule> {
        let name = self.good_class()?;
        let threshold = self.escape_threshold(space);
        Some(PassRule {
            good: self.classes.iter().position(|class| class == name)?,
            threshold: threshold.map_or(0.0, |threshold| threshold.value),
            escape_rate: threshold.map(|threshold| threshold.rate),
        })
    }

    pub(super) fn is_escape_threshold_stale(&self) -> bool {
        self.calibration
            .inspection
            .as_ref()
            .is_some_and(|inspection| inspection.stale)
    }

    /// The threshold stays in force. Falling back to the likeliest class could pass far more.
    pub(super) fn mark_escape_threshold_stale(&mut self) {
        if let Some(inspection) = &mut self.calibration.inspection {
            inspection.stale = inspection.thresholds.is_some();
        }
    }

    /// Sets the thresholds from held-out images, once the rest is calibrated. A label beyond the
    /// model's classes is a defect too. Without a good class it does nothing.
    pub(super) fn calibrate_escapes(
        &mut self,
        held_out: &Both<Descriptors>,
        labels: &[usize],
        groups: Option<&[usize]>,
        rate: f64,
        monitor: &dyn Monitor,
    ) -> Result<()> {
        let Some(rule) = self.pass_rule(self.space(Task::Classes)) else {
            return Ok(());
        };
        let rule = PassRule {
            escape_rate: Some(rate),
            ..rule
        };
        let is_good: Vec<bool> = labels.iter().map(|&label| label == rule.good).collect();
        let unknown_space = self.space(Task::Unknowns);
        let unknown_scores = self.decision().unknown_scores(held_out.get(unknown_space));
        let fit = |space: Space| {
            let decision = self.decision_in(space, unknown_space);
            let images = decision.inspect(rule, held_out.get(space), &unknown_scores);
            let scores: Vec<f64> = images.iter().map(|image| image.score).collect();
            EscapeThreshold::fit(&scores, &is_good, groups, rate)
                .map_err(|shortfall| too_few_defects(shortfall, rate, groups.is_some()))
        };
        let thresholds = Both {
            discriminant: fit(Space::Discriminant)?,
            features: fit(Space::Features)?,
        };
        monitor.note(outlook(thresholds.get(self.space(Task::Classes))));
        self.calibration.inspection = Some(Inspection {
            good: self.classes[rule.good].clone(),
            thresholds: Some(thresholds),
            stale: false,
        });
        Ok(())
    }
}

fn too_few_defects(Shortfall { found, needed }: Shortfall, rate: f64, is_grouped: bool) -> Error {
    let what = if is_grouped {
        "groups with a defective image"
    } else {
        "defective images"
    };
    let mut message = format!(
        "an escape rate of {rate} needs at least {needed} held-out {what}, and there are {found}; \
         add {} more",
        needed - found
    );
    if found > 0 {
        // Rounded up, so that the rate which it names will do.
        let lowest = (1e4 / (found + 1) as f64).ceil() / 1e4;
        message += &format!(", or raise `escape_rate=` to {lowest}");
    }
    Error::invalid(message)
}

/// What to expect of a threshold on new images.
fn outlook(threshold: &EscapeThreshold) -> String {
    let [low, high] = threshold.interval;
    let false_alarms = match threshold.false_alarm_rate {
        Some(rate) => format!("{rate:.4} of the good images here do not pass"),
        None => "there is no good image here to measure false alarms on".into(),
    };
    format!(
        "by {} defective images, the real escape rate is {low:.4} to {high:.4} (95% interval); \
         {false_alarms}",
        threshold.count
    )
}
