//! What held-out images say about a model's distances.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::evaluate::{groups_of, match_classes};
use super::inspection::Inspection;
use super::space::Spaces;
use super::{Both, Descriptors, Model, Task};
use crate::base::error::ensure;
use crate::data::Dataset;
use crate::net::Runtime;
use crate::stats::calibrate::{Posterior, Threshold, Verifier};
use crate::{Error, Monitor, Result};

/// A quantile is one held-out image's own score. This much above it, that image gets the same flag
/// from an export, which rounds differently.
const UNKNOWN_MARGIN: f64 = 1e-4;

/// The error rates that a model's thresholds are set for.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Rates {
    /// The share of images of known classes that is flagged unknown. The default is 0.05.
    pub false_reject_rate: f64,
    /// The share of pairs of different classes that is taken for the same. The default is 0.01.
    pub false_accept_rate: f64,
    /// The share of defective images that may pass. It needs [`Model::with_good_class`]. The
    /// default is the rate that the model already has, if any.
    pub escape_rate: Option<f64>,
}

impl Default for Rates {
    fn default() -> Self {
        Self {
            false_reject_rate: 0.05,
            false_accept_rate: 0.01,
            escape_rate: None,
        }
    }
}

/// All that turns distances into decisions, besides the class means.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Calibration {
    /// The held-out images of known classes that it was fitted on.
    pub(super) images: usize,
    /// Whether the classes have changed since.
    pub(super) stale: bool,
    pub(super) spaces: Spaces,
    /// One for each class. `None` if they are equal.
    pub(super) priors: Option<Vec<f64>>,
    /// The classes that were added after training.
    pub(super) enrolled: BTreeSet<String>,
    pub(super) fits: Both<Fit>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) inspection: Option<Inspection>,
    /// Of the held-out images, so that another false-reject rate needs no data. The file has them
    /// as tensors.
    #[serde(skip)]
    pub(super) unknown_scores: Both<Vec<f32>>,
}

/// The calibration of one space.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Fit {
    pub posterior: Posterior,
    /// The unknown score beyond which an image is unknown.
    pub unknown: Option<Threshold>,
    pub verifier: Option<Verifier>,
}

/// Images that the model has not seen. A label may lie beyond its classes.
struct HeldOut {
    origin: String,
    descriptors: Both<Descriptors>,
    labels: Vec<usize>,
    groups: Option<Vec<usize>>,
}

impl Calibration {
    /// Checks values that were read from a file.
    pub(super) fn validate(&self, classes: &[String]) -> Result<()> {
        if let Some(priors) = &self.priors {
            let are_shares = priors.iter().all(|&prior| prior > 0.0 && prior <= 1.0);
            ensure!(
                are_shares && priors.len() == classes.len(),
                "has a damaged list of priors"
            );
        }
        for fit in [self.fits.discriminant, self.fits.features] {
            fit.posterior.validate()?;
            fit.unknown.as_ref().map_or(Ok(()), Threshold::validate)?;
            fit.verifier.as_ref().map_or(Ok(()), Verifier::validate)?;
        }
        match &self.inspection {
            Some(inspection) => inspection.validate(classes),
            None => Ok(()),
        }
    }

    /// Returns the number of held-out images that the rate needs, if there are fewer.
    fn set_unknown_thresholds(&mut self, rate: f64) -> Option<usize> {
        let raised = |quantile: Threshold| Threshold {
            value: quantile.value * (1.0 + UNKNOWN_MARGIN),
            ..quantile
        };
        let thresholds = Both::from_fn(|space| {
            Threshold::upper(self.unknown_scores.get(space), rate).map(raised)
        });
        self.fits = Both::from_fn(|space| Fit {
            unknown: thresholds.get(space).ok(),
            ..*self.fits.get(space)
        });
        thresholds.discriminant.err()
    }
}

fn check_rate(name: &str, rate: f64) -> Result<()> {
    ensure!(
        rate > 0.0 && rate < 1.0,
        "the {name} rate is {rate}; give a fraction between 0 and 1, such as 0.05"
    );
    Ok(())
}

impl Model {
    /// A copy whose probabilities and thresholds are fitted to `data`, in both spaces.
    ///
    /// Images that the model was trained on or enrolled from are left out. Images of classes that
    /// it does not know calibrate [`Model::verify`], and count as defects. With too few images for
    /// the escape rate it fails, and says how many more it needs. With too few for another rate, it
    /// warns and sets no threshold.
    pub fn calibrate(&self, data: &Dataset, rates: Rates, runtime: &Runtime) -> Result<Self> {
        check_rate("false-reject", rates.false_reject_rate)?;
        check_rate("false-accept", rates.false_accept_rate)?;
        if let Some(rate) = rates.escape_rate {
            check_rate("escape", rate)?;
            ensure!(
                self.good_class().is_some(),
                "an escape rate needs the class that should pass; name it with `good=`"
            );
        }
        ensure!(!data.is_empty(), "there are no images to calibrate on");
        let held_out = self.held_out(data, runtime)?;
        let mut model = self.clone();
        runtime.install(|| model.recalibrate(&held_out, rates, runtime.monitor()))?;
        Ok(model)
    }

    /// Describes the images of `data` that the model has not seen.
    fn held_out(&self, data: &Dataset, runtime: &Runtime) -> Result<HeldOut> {
        let (_, labels) = match_classes(&self.classes, data)?;
        let mut all = self.no_descriptors();
        let fingerprints =
            self.describe_and_fingerprint(data, runtime, |batch| all.append(&batch))?;
        let is_fresh = |&row: &usize| !self.has_seen(fingerprints[row]);
        let fresh: Vec<usize> = (0..data.len()).filter(is_fresh).collect();
        ensure!(
            !fresh.is_empty(),
            "{}: the model was trained on or enrolled from all of these images, so they would \
             make it too sure; calibrate on others",
            data.origin()
        );
        if let seen @ 1.. = data.len() - fresh.len() {
            runtime.monitor().warn(format!(
                "left out {seen} of {} images, which the model was trained on",
                data.len()
            ));
        }
        Ok(HeldOut {
            origin: data.origin(),
            descriptors: all.pick(&fresh),
            labels: fresh.iter().map(|&row| labels[row]).collect(),
            groups: groups_of(&data.subset(&fresh)),
        })
    }

    fn recalibrate(
        &mut self,
        held_out: &HeldOut,
        rates: Rates,
        monitor: &dyn Monitor,
    ) -> Result<()> {
        let HeldOut {
            origin,
            descriptors,
            labels,
            groups,
        } = held_out;
        let has_pairs = self.calibrate_pairs(descriptors, labels, rates.false_accept_rate, monitor);
        let is_known = |&row: &usize| labels[row] < self.classes.len();
        let known: Vec<usize> = (0..labels.len()).filter(is_known).collect();
        let mut escape_rate = rates.escape_rate;
        if !known.is_empty() {
            let labels: Vec<usize> = known.iter().map(|&row| labels[row]).collect();
            if let missing @ 1.. = self.classes.len() - BTreeSet::from_iter(&labels).len() {
                monitor.warn(format!(
                    "{missing} of the model's classes have no image here, so the rates may not \
                     hold for them"
                ));
            }
            let descriptors = descriptors.pick(&known);
            self.calibrate_classes(&descriptors, &labels, rates.false_reject_rate, monitor);
            // The old threshold for escapes belongs to the old probabilities.
            let old = self.escape_threshold(self.space(Task::Classes));
            escape_rate = escape_rate.or(old.map(|threshold| threshold.rate));
        } else if escape_rate.is_some() {
            monitor.warn(
                "none of these classes is the model's, so the escape rate may not hold for the \
                 defects that it knows",
            );
        } else {
            ensure!(
                has_pairs,
                "{origin}: has none of the model's classes; `info` lists them"
            );
            monitor
                .warn("none of these classes is the model's, so only `verify` is calibrated again");
        }
        match escape_rate {
            Some(rate) => {
                self.calibrate_escapes(descriptors, labels, groups.as_deref(), rate, monitor)
            }
            None => Ok(()),
        }
    }

    /// A copy that flags another share of known images as unknown, judged by the images that
    /// calibrated it.
    pub fn with_false_reject_rate(&self, rate: f64) -> Result<Self> {
        check_rate("false-reject", rate)?;
        let mut model = self.clone();
        if let Some(needed) = model.calibration.set_unknown_thresholds(rate) {
            return Err(Error::invalid(self.too_few_for(rate, needed)));
        }
        // The threshold for escapes relies on the defects that are flagged unknown.
        let limit = |model: &Self| model.decision().threshold.unwrap_or(f64::INFINITY);
        if limit(&model) > limit(self) {
            model.mark_escape_threshold_stale();
        }
        Ok(model)
    }

    /// The first calibration, on held-out images of known classes.
    pub(crate) fn calibrate_on(
        &mut self,
        held_out: &Both<Descriptors>,
        labels: &[usize],
        monitor: &dyn Monitor,
    ) {
        self.calibration = Calibration {
            spaces: self.default_spaces(),
            ..Calibration::default()
        };
        if labels.is_empty() {
            return monitor.warn(
                "no images were held out, so probabilities are not calibrated and nothing is \
                 flagged unknown",
            );
        }
        let rates = Rates::default();
        self.calibrate_classes(held_out, labels, rates.false_reject_rate, monitor);
        self.calibrate_pairs(held_out, labels, rates.false_accept_rate, monitor);
    }

    fn calibrate_classes(
        &mut self,
        held_out: &Both<Descriptors>,
        labels: &[usize],
        rate: f64,
        monitor: &dyn Monitor,
    ) {
        let scores = Both::from_fn(|space| {
            self.decision_in(space, space)
                .unknown_scores(held_out.get(space))
        });
        self.calibration.fits = Both::from_fn(|space| {
            let decision = self.decision_in(space, space);
            let costs_of = |row| decision.costs(held_out.get(space).row(row));
            Fit {
                posterior: Posterior::fit(costs_of, self.classes.len(), labels),
                ..*self.calibration.fits.get(space)
            }
        });
        self.calibration.images = labels.len();
        self.calibration.stale = false;
        self.calibration.unknown_scores = scores;
        if let Some(needed) = self.calibration.set_unknown_thresholds(rate) {
            monitor.warn(self.too_few_for(rate, needed));
        }
    }

    /// Changes nothing, and returns false, unless the images make pairs of both kinds.
    fn calibrate_pairs(
        &mut self,
        rows: &Both<Descriptors>,
        labels: &[usize],
        rate: f64,
        monitor: &dyn Monitor,
    ) -> bool {
        let fit = |rows: &Descriptors| Verifier::fit(rows.values(), rows.dim(), labels, rate, 0);
        let (discriminant, features) =
            rayon::join(|| fit(&rows.discriminant), || fit(&rows.features));
        let verifiers = Both {
            discriminant,
            features,
        };
        let Some(verifier) = verifiers.get(self.space(Task::Pairs)) else {
            monitor.warn(
                "calibrating `verify` needs held-out images of two classes, and two images of one \
                 of them",
            );
            return false;
        };
        if verifier.threshold.is_none() {
            monitor.warn(format!(
                "too few pairs of held-out images for a false-accept rate of {rate}, so `verify` \
                 gives no decision; calibrate on more images or at a higher rate"
            ));
        }
        self.calibration.fits = Both::from_fn(|space| Fit {
            verifier: *verifiers.get(space),
            ..*self.calibration.fits.get(space)
        });
        true
    }

    fn too_few_for(&self, rate: f64, needed: usize) -> String {
        format!(
            "too few images to flag unknowns: a false-reject rate of {rate} needs at least \
             {needed} held-out images, and there are {}; calibrate on more images or at a higher \
             rate",
            self.calibration.images
        )
    }
}
