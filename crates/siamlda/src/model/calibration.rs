//! What held-out images say about a model's distances.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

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
}

impl Default for Rates {
    fn default() -> Self {
        Self {
            false_reject_rate: 0.05,
            false_accept_rate: 0.01,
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

impl Calibration {
    /// Checks values that were read from a file.
    pub(super) fn validate(&self, classes: usize) -> Result<()> {
        let are_shares =
            |priors: &Vec<f64>| priors.iter().all(|&prior| prior > 0.0 && prior <= 1.0);
        let usable = self
            .priors
            .as_ref()
            .is_none_or(|priors| priors.len() == classes && are_shares(priors));
        ensure!(usable, "has a damaged list of priors");
        [self.fits.discriminant, self.fits.features]
            .iter()
            .try_for_each(|fit| {
                fit.posterior.validate()?;
                fit.unknown.as_ref().map_or(Ok(()), Threshold::validate)?;
                fit.verifier.as_ref().map_or(Ok(()), Verifier::validate)
            })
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
    /// it does not know calibrate [`Model::verify`] only. With too few images for a rate, it warns
    /// and sets no threshold.
    pub fn calibrate(&self, data: &Dataset, rates: Rates, runtime: &Runtime) -> Result<Self> {
        check_rate("false-reject", rates.false_reject_rate)?;
        check_rate("false-accept", rates.false_accept_rate)?;
        ensure!(!data.is_empty(), "there are no images to calibrate on");
        let (monitor, (_, labels)) = (runtime.monitor(), self.match_classes(data, None)?);
        let mut all = self.no_descriptors();
        let fingerprints =
            self.describe_and_fingerprint(data, runtime, |batch| all.append(&batch))?;
        let fresh: Vec<usize> = (0..data.len())
            .filter(|&row| !self.has_seen(fingerprints[row]))
            .collect();
        ensure!(
            !fresh.is_empty(),
            "{}: the model was trained on or enrolled from all of these images, so they would make it too sure; \
             calibrate on others",
            data.origin()
        );
        if let seen @ 1.. = data.len() - fresh.len() {
            monitor.warn(format!(
                "left out {seen} of {} images, which the model was trained on",
                data.len()
            ));
        }
        let known: Vec<usize> = fresh
            .iter()
            .copied()
            .filter(|&row| labels[row] < self.classes.len())
            .collect();
        let pick = |rows: &[usize]| -> (_, Vec<usize>) {
            (
                Both::from_fn(|space| all.get(space).pick(rows)),
                rows.iter().map(|&row| labels[row]).collect(),
            )
        };

        let mut model = self.clone();
        let (descriptors, labels) = pick(&fresh);
        let has_pairs = runtime.install(|| {
            model.calibrate_pairs(&descriptors, &labels, rates.false_accept_rate, monitor)
        });
        if known.is_empty() {
            ensure!(
                has_pairs,
                "{}: has none of the model's classes; `info` lists them",
                data.origin()
            );
            monitor
                .warn("none of these classes is the model's, so only `verify` is calibrated again");
            return Ok(model);
        }
        let (descriptors, labels) = pick(&known);
        if let missing @ 1.. = self.classes.len() - BTreeSet::from_iter(&labels).len() {
            monitor.warn(format!(
                "{missing} of the model's classes have no image here, so the rates may not hold for them"
            ));
        }
        runtime.install(|| {
            model.calibrate_classes(&descriptors, &labels, rates.false_reject_rate, monitor)
        });
        Ok(model)
    }

    /// A copy that flags another share of known images as unknown, judged by the images that
    /// calibrated it.
    pub fn with_false_reject_rate(&self, rate: f64) -> Result<Self> {
        check_rate("false-reject", rate)?;
        let mut model = self.clone();
        match model.calibration.set_unknown_thresholds(rate) {
            Some(needed) => Err(Error::invalid(self.too_few_for(rate, needed))),
            None => Ok(model),
        }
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
            return monitor
                .warn("no images were held out, so probabilities are not calibrated and nothing is flagged unknown");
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
            let costs = self.decision_in(space, space).costs(held_out.get(space));
            Fit {
                posterior: Posterior::fit(&costs, self.classes.len(), labels),
                ..*self.calibration.fits.get(space)
            }
        });
        (self.calibration.images, self.calibration.stale) = (labels.len(), false);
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
            monitor.warn("calibrating `verify` needs held-out images of two classes, and two images of one of them");
            return false;
        };
        if verifier.threshold.is_none() {
            monitor.warn(format!(
                "too few pairs of held-out images for a false-accept rate of {rate}, so `verify` gives no decision; \
                 calibrate on more images or at a higher rate"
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
            "too few images to flag unknowns: a false-reject rate of {rate} needs at least {needed} held-out images, \
             and there are {}; calibrate on more images or at a higher rate",
            self.calibration.images
        )
    }
}
