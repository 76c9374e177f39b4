//! What a model stores to turn distances into decisions. `calibrate.rs` fits it.

use std::collections::BTreeSet;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::space::Spaces;
use super::{Both, Space};
use crate::Result;
use crate::base::error::ensure;
use crate::base::names::printable;
use crate::stats::calibrate::{EscapeThreshold, Posterior, Threshold, Verifier};

/// A quantile is one held-out image's own score. This much above it, that image gets the same flag
/// from an export, which rounds differently.
const UNKNOWN_MARGIN: f64 = 1e-4;

/// Below this AUROC, a flag at the usual rate catches hardly more new classes than chance would.
const LEAST_USEFUL_AUROC: f64 = 0.6;

pub(crate) const TOO_FEW_FOR_UNKNOWNS: &str = "too few images to flag unknowns";

/// All that turns distances into decisions, besides the class means.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Calibration {
    /// The held-out images of known classes that it was fitted on.
    pub(super) images: usize,
    /// Whether classes were enrolled since that it could not be fitted to.
    pub(super) stale: bool,
    pub(super) spaces: Spaces,
    /// One for each class. `None` if they are equal.
    pub(super) priors: Option<Vec<f64>>,
    /// The classes that were added after training.
    pub(super) enrolled: BTreeSet<String>,
    pub(super) fits: Both<Fit>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) inspection: Option<Inspection>,
    /// If held-out classes chose the descriptor.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) new_classes: Option<NewClasses>,
    /// The variance of a new image about the mean of a usual trained class. Enrolling sets it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) trained_variance: Option<f32>,
    /// The rate that was asked for, if there were too few good parts to promise it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) wanted_false_reject_rate: Option<f64>,
    /// The NumPy type in which Python gives the labels back, unless that is text.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) label_type: Option<String>,
    /// Of the held-out images, so that another false-reject rate needs no data. The file has them
    /// as tensors.
    #[serde(skip)]
    pub(super) unknown_scores: Both<Vec<f32>>,
}

/// How a model's descriptor did on training classes that were held out of its fit, half of them at
/// a time. Scores are fractions.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct NewClasses {
    /// The descriptor that did best, in words.
    pub descriptor: String,
    /// The share of their images whose nearest image in another group has their class.
    pub precision_at_1: f64,
    /// The chance that one of their images lies further from the known classes than a known one.
    pub unknown_auroc: f64,
    /// The same share for the backbone's deepest features as they are.
    pub bare_precision_at_1: f64,
    /// The same chance for those.
    pub bare_unknown_auroc: f64,
}

impl NewClasses {
    /// If not, the model has no threshold for unknowns until it is given a false-reject rate.
    pub fn can_flag_them(&self) -> bool {
        self.unknown_auroc >= LEAST_USEFUL_AUROC
    }
}

impl fmt::Display for NewClasses {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            out,
            "a precision at 1 of {:.3}, and as unknowns an AUROC of {:.3} (the bare backbone: \
             {:.3} and {:.3}), by {}",
            self.precision_at_1,
            self.unknown_auroc,
            self.bare_precision_at_1,
            self.bare_unknown_auroc,
            printable(&self.descriptor)
        )?;
        if !self.can_flag_them() {
            out.write_str(
                "; that AUROC is about chance, so unknowns are not flagged unless asked for",
            )?;
        }
        Ok(())
    }
}

/// The calibration of one space.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Fit {
    pub posterior: Posterior,
    /// The unknown score beyond which an image is unknown.
    pub unknown: Option<Threshold>,
    pub verifier: Option<Verifier>,
    /// The posterior for classes that are enrolled from one image.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub one_shot: Option<Posterior>,
}

/// The class that passes on a production line, and how strictly.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Inspection {
    pub good: String,
    /// For each space that may classify. Without them, an image passes if the good class is its
    /// likeliest.
    pub thresholds: Option<Both<EscapeThreshold>>,
    /// Whether the classes or the rule for unknowns have changed since the thresholds were set.
    pub stale: bool,
    /// Whether the model therefore refuses to answer. Files before version 3 never say so.
    #[serde(default)]
    pub withdrawn: bool,
}

impl Inspection {
    pub(super) fn of(good: &str) -> Self {
        Self {
            good: good.into(),
            ..Self::default()
        }
    }

    /// Without good patches, it takes another class to reject a part.
    pub(super) fn suits(&self, classes: &[String], has_good_patches: bool) -> bool {
        (classes.len() > 1 || has_good_patches) && classes.contains(&self.good)
    }
}

impl Calibration {
    /// Checks values that were read from a file.
    pub(super) fn validate(&self, classes: &[String], has_good_patches: bool) -> Result<()> {
        if let Some(priors) = &self.priors {
            let are_shares = priors.iter().all(|&prior| prior > 0.0 && prior <= 1.0);
            ensure!(
                are_shares && priors.len() == classes.len(),
                "has a damaged list of priors"
            );
        }
        ensure!(
            self.inspection
                .iter()
                .all(|rule| rule.suits(classes, has_good_patches)),
            "has a good class that is not one of two or more classes"
        );
        ensure!(
            self.trained_variance
                .is_none_or(|variance| (1.0..=2.0).contains(&variance)),
            "has a damaged variance of its classes"
        );
        for space in [Space::Discriminant, Space::Features] {
            let fit = self.fits.get(space);
            fit.posterior.validate()?;
            fit.one_shot.iter().try_for_each(Posterior::validate)?;
            fit.unknown.iter().try_for_each(Threshold::validate)?;
            fit.verifier.iter().try_for_each(Verifier::validate)?;
            let escapes = self.escape_threshold(space);
            escapes.iter().try_for_each(EscapeThreshold::validate)?;
        }
        Ok(())
    }

    /// Records that held-out classes chose the features space for pairs, search and enrolling.
    pub(crate) fn choose(&mut self, scores: NewClasses, is_for_embedding: bool) {
        self.new_classes = Some(scores);
        self.spaces.unknowns = Space::Features;
        self.spaces.pairs = Space::Features;
        if is_for_embedding {
            self.spaces.embedding = Space::Features;
        }
    }

    /// The threshold for unknowns that is in use.
    pub(super) fn unknown_threshold(&self) -> Option<Threshold> {
        self.fits.get(self.spaces.unknowns).unknown
    }

    /// What judges pairs, in the space that is in use.
    pub(crate) fn verifier(&self) -> Option<Verifier> {
        self.fits.get(self.spaces.pairs).verifier
    }

    /// The threshold that applies when the model classifies in `space`.
    pub(super) fn escape_threshold(&self, space: Space) -> Option<EscapeThreshold> {
        Some(*self.inspection.as_ref()?.thresholds.as_ref()?.get(space))
    }

    /// After a change that could let more defects pass than the threshold promises.
    pub(super) fn withdraw_escape_threshold(&mut self) {
        if let Some(inspection) = &mut self.inspection {
            inspection.stale = inspection.thresholds.is_some();
            inspection.withdrawn = inspection.stale;
        }
    }

    /// Fails, and leaves no threshold, if the rate needs more held-out images.
    pub(super) fn set_unknown_thresholds(&mut self, rate: f64) -> Result<()> {
        let mut needed = 0;
        for space in [Space::Discriminant, Space::Features] {
            let quantile = Threshold::upper(self.unknown_scores.get(space), rate);
            needed = quantile.err().unwrap_or(needed);
            self.fits.get_mut(space).unknown = quantile.ok().map(|quantile| Threshold {
                value: quantile.value * (1.0 + UNKNOWN_MARGIN),
                ..quantile
            });
        }
        ensure!(
            needed == 0,
            Uncalibrated: "{TOO_FEW_FOR_UNKNOWNS}: a false-reject rate of {rate} needs at \
             least {needed} held-out images, and there are {}; calibrate on more images or at a \
             higher rate",
            self.images
        );
        Ok(())
    }
}
