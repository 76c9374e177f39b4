//! Fitting a model's probabilities and thresholds to held-out images, and changing its rules.

use std::collections::BTreeSet;

use super::calibration::{Inspection, NewClasses};
use super::decision::{Decision, PassRule};
use super::labels::{groups_of, match_classes};
use super::space::Spaces;
use super::{Both, Descriptors, Model, Space, Task};
use crate::base::error::ensure;
use crate::data::Dataset;
use crate::net::Runtime;
use crate::stats::calibrate::{
    EscapeThreshold, Posterior, Verifier, distance, without_rare_classes,
};
use crate::stats::eval::Inspected;
use crate::stats::lda::enrolled_variance;
use crate::{Monitor, Result, Silent};

pub(super) const USUAL_FALSE_REJECT_RATE: f64 = 0.05;
const USUAL_FALSE_ACCEPT_RATE: f64 = 0.01;

/// The error rates that a model's thresholds are set for. `None` keeps the model's own.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Rates {
    /// The share of images of known classes that is flagged unknown. Training sets 0.05.
    pub false_reject_rate: Option<f64>,
    /// The share of pairs of different classes that is taken for the same. Training sets 0.01.
    pub false_accept_rate: Option<f64>,
    /// The share of defective images that may pass. It needs [`Model::with_good_class`].
    pub escape_rate: Option<f64>,
}

/// Images that the model has not seen. A label may lie beyond its classes.
#[derive(Clone, Copy)]
pub(super) struct HeldOut<'a> {
    pub descriptors: &'a Both<Descriptors>,
    pub labels: &'a [usize],
    pub groups: Option<&'a [usize]>,
}

fn check_rate(name: &str, rate: Option<f64>) -> Result<()> {
    ensure!(
        rate.is_none_or(|rate| rate > 0.0 && rate < 1.0),
        "the {name} rate must be a fraction between 0 and 1, such as 0.05"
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
        check_rate("escape", rates.escape_rate)?;
        ensure!(
            rates.escape_rate.is_none() || self.good_class().is_some(),
            "an escape rate needs the class that should pass; name it with `good=`"
        );
        ensure!(!data.is_empty(), Data: "there are no images to calibrate on");
        let unseen = self.unseen_part(data, runtime)?;
        ensure!(
            !unseen.is_empty(),
            Data: "{}: the model was trained on or enrolled from all of these images, so they \
             would make it too sure; calibrate on others. A test split is kept for scoring, unless you \
             name it",
            data.origin()
        );
        if let seen @ 1.. = data.len() - unseen.len() {
            runtime.monitor().warn(format!(
                "left out {seen} of {} images, which the model was trained on",
                data.len()
            ));
        }
        let (_, labels) = match_classes(&self.classes, &unseen)?;
        let groups = groups_of(&unseen);
        let held_out = HeldOut {
            descriptors: &self.descriptors(&unseen, runtime)?,
            labels: &labels,
            groups: groups.as_deref(),
        };
        let mut model = self.clone();
        runtime.install(|| model.fit_calibration(held_out, rates, runtime.monitor()))?;
        Ok(model)
    }

    /// The first calibration, on held-out images of known classes.
    pub(crate) fn calibrate_on(
        &mut self,
        descriptors: &Both<Descriptors>,
        labels: &[usize],
        groups: &[usize],
        monitor: &dyn Monitor,
    ) {
        match &self.calibration.new_classes {
            Some(scores) => monitor.note(format!("new classes: {scores}")),
            None => self.calibration.spaces = Spaces::usual(self.dim(Space::Discriminant)),
        }
        if labels.is_empty() {
            return monitor.warn(
                "no images were held out, so probabilities are not calibrated and nothing is \
                 flagged unknown",
            );
        }
        let held_out = HeldOut {
            descriptors,
            labels,
            groups: Some(groups),
        };
        self.fit_classes(descriptors, labels, None, monitor);
        self.fit_pairs(held_out, None, monitor);
    }

    fn fit_calibration(
        &mut self,
        held_out: HeldOut<'_>,
        rates: Rates,
        monitor: &dyn Monitor,
    ) -> Result<()> {
        // Nobody who has only good parts is asking for `verify`.
        let of_pairs = if self.is_of_good_parts() {
            &Silent
        } else {
            monitor
        };
        let has_pairs = self.fit_pairs(held_out, rates.false_accept_rate, of_pairs);
        let rows = held_out.labels.iter().copied().enumerate();
        let known = rows.filter(|&(_, label)| label < self.classes.len());
        let (known, labels): (Vec<usize>, Vec<usize>) = known.unzip();
        let missing = self.classes.len() - BTreeSet::from_iter(&labels).len();
        let mut escape_rate = rates.escape_rate;
        if !known.is_empty() {
            let descriptors = held_out.descriptors.pick(&known);
            self.fit_classes(&descriptors, &labels, rates.false_reject_rate, monitor);
            if self.good_patches().is_some() {
                self.fit_good_threshold(held_out, rates.false_reject_rate, monitor)?;
            }
            // The old threshold for escapes belongs to the old probabilities.
            let old = self.calibration.escape_threshold(Space::Discriminant);
            escape_rate = escape_rate.or(old.map(|threshold| threshold.rate));
        } else if escape_rate.is_none() {
            ensure!(
                has_pairs,
                Data: "none of these classes is the model's; `info` lists them"
            );
            monitor
                .warn("none of these classes is the model's, so only `verify` is calibrated again");
            return Ok(());
        }
        if missing > 0 {
            monitor.warn(format!(
                "{missing} of the model's classes have no image here, so the rates may not hold \
                 for them"
            ));
        }
        escape_rate.map_or(Ok(()), |rate| self.fit_escapes(held_out, rate, monitor))
    }

    /// The probabilities, and the threshold for unknowns unless good patches find those.
    fn fit_classes(
        &mut self,
        held_out: &Both<Descriptors>,
        labels: &[usize],
        rate: Option<f64>,
        monitor: &dyn Monitor,
    ) {
        let old_rate = self.calibration.unknown_threshold().map(|old| old.rate);
        for space in [Space::Discriminant, Space::Features] {
            let decision = Decision::new(self, space, space);
            let rows = held_out.get(space);
            let scores = without_rare_classes(decision.unknown_scores(rows), labels, &self.counts);
            let costs_of = |row| decision.costs(rows.row(row));
            let posterior = Posterior::fit(costs_of, self.classes.len(), labels);
            let one_shot = self.one_shot_posterior(space, rows, labels);
            let fit = self.calibration.fits.get_mut(space);
            (fit.posterior, fit.one_shot) = (posterior, one_shot);
            if self.good_patches().is_none() {
                *self.calibration.unknown_scores.get_mut(space) = scores;
            }
        }
        self.calibration.stale = false;
        if self.good_patches().is_some() {
            return;
        }
        self.calibration.images = labels.len();
        let is_useful = self
            .calibration
            .new_classes
            .iter()
            .all(NewClasses::can_flag_them);
        let rate = rate
            .or(old_rate)
            .or(is_useful.then_some(USUAL_FALSE_REJECT_RATE));
        if let Some(Err(too_few)) = rate.map(|rate| self.calibration.set_unknown_thresholds(rate)) {
            monitor.warn(too_few.to_string());
        }
    }

    /// Changes nothing, and returns false, unless the images make pairs of both kinds.
    fn fit_pairs(&mut self, images: HeldOut<'_>, rate: Option<f64>, monitor: &dyn Monitor) -> bool {
        let old = self.calibration.verifier().and_then(|old| old.threshold);
        let rate = rate.or(old.map(|threshold| threshold.rate));
        let rate = rate.unwrap_or(USUAL_FALSE_ACCEPT_RATE);
        let fit = |space| {
            let descriptors = images.descriptors.get(space);
            // The square of the distance to another image of the class is twice the variance.
            let to_classmate = |(row, &label): (&[f32], &usize)| {
                let variance = enrolled_variance(*self.counts.get(label)?);
                let to_mean = distance(row, self.means.get(space).row(label));
                Some(to_mean * f64::from(2.0 / variance).sqrt())
            };
            let estimates = descriptors
                .rows()
                .zip(images.labels)
                .filter_map(to_classmate);
            let rows = descriptors.labelled(images.labels).in_groups(images.groups);
            Verifier::fit(rows, &Vec::from_iter(estimates), rate)
        };
        let (discriminant, features) =
            rayon::join(|| fit(Space::Discriminant), || fit(Space::Features));
        let Some(verifier) = discriminant else {
            monitor.warn(
                "calibrating `verify` needs held-out images of two classes, and if the model knows \
                 none of them, two of one class that are not of one group",
            );
            return false;
        };
        if verifier.threshold.is_none() {
            monitor.warn(format!(
                "too few pairs of held-out images for a false-accept rate of {rate}, so `verify` \
                 gives no decision; calibrate on more images or at a higher rate"
            ));
        }
        self.calibration.fits.discriminant.verifier = discriminant;
        self.calibration.fits.features.verifier = features;
        true
    }

    /// What a threshold for escapes is compared with, where classes are told apart in `space`.
    fn pass_scores(&self, rule: PassRule, images: &Both<Descriptors>, space: Space) -> Vec<f64> {
        // Any rate will do: it only takes the priors out of the scores.
        let rule = PassRule {
            escape_rate: Some(0.0),
            ..rule
        };
        let decision = Decision::new(self, space, self.space(Task::Unknowns));
        let unknown_scores = decision.unknown_scores(images.get(decision.unknown_space));
        let judged = decision.inspect(rule, images.get(space), &unknown_scores);
        // However the threshold for escapes is set, these stay unknown.
        let is_unknown = |score: f64| rule.ignores_classes && score <= 0.0;
        let score = |image: &Inspected| match is_unknown(image.score) {
            true => f64::NEG_INFINITY,
            false => image.score,
        };
        judged.iter().map(score).collect()
    }

    /// The scores to which [`Model::calibrate`] would fit a threshold for escapes, or none if it
    /// would not use all of `data`.
    pub(crate) fn calibrated_pass_scores(
        &self,
        data: &Dataset,
        runtime: &Runtime,
    ) -> Result<Vec<f64>> {
        let is_unseen = self.unseen_part(data, runtime)?.len() == data.len();
        let Some(rule) = self.decision().pass_rule.filter(|_| is_unseen) else {
            return Ok(Vec::new());
        };
        let descriptors = self.descriptors(data, runtime)?;
        let labels = data.labels_in(&self.classes).into_iter().enumerate();
        let known = labels.filter_map(|(row, label)| Some((row, label?)));
        let (known, labels): (Vec<usize>, Vec<usize>) = known.unzip();
        let mut model = self.clone();
        if !known.is_empty() {
            model.fit_classes(&descriptors.pick(&known), &labels, None, &Silent);
        }
        if model.good_patches().is_some() {
            let groups = groups_of(data);
            let images = HeldOut {
                descriptors: &descriptors,
                labels: &match_classes(&self.classes, data)?.1,
                groups: groups.as_deref(),
            };
            model.fit_good_threshold(images, None, &Silent)?;
        }
        Ok(model.pass_scores(rule, &descriptors, self.space(Task::Classes)))
    }

    /// Once the rest is calibrated. A label beyond the model's classes is a defect too.
    fn fit_escapes(&mut self, images: HeldOut<'_>, rate: f64, monitor: &dyn Monitor) -> Result<()> {
        let decision = self.decision();
        let Some(rule) = decision.pass_rule else {
            return Ok(());
        };
        let is_good = images.labels.iter().map(|&label| label == rule.good);
        let is_good: Vec<bool> = is_good.collect();
        let fit = |space: Space| {
            let scores = self.pass_scores(rule, images.descriptors, space);
            EscapeThreshold::fit(&scores, &is_good, images.groups, rate)
        };
        let thresholds = Both {
            discriminant: fit(Space::Discriminant)?,
            features: fit(Space::Features)?,
        };
        monitor.note(thresholds.get(decision.class_space).outlook());
        self.calibration.inspection = Some(Inspection {
            good: self.classes[rule.good].clone(),
            thresholds: Some(thresholds),
            ..Inspection::default()
        });
        Ok(())
    }

    /// Fails if a threshold for escapes no longer holds, and warns if the rest is stale.
    pub(crate) fn check_calibration(&self, monitor: &dyn Monitor) -> Result<()> {
        const CHANGED: &str = "the classes or the rule for unknowns have changed since the \
                               threshold for escapes was set, so more defects may pass; run \
                               `calibrate`";
        if let Some(inspection) = &self.calibration.inspection {
            ensure!(!inspection.withdrawn, Uncalibrated: "{CHANGED}");
            if inspection.stale {
                monitor.warn(CHANGED);
            }
        }
        if self.calibration.stale {
            monitor.warn(
                "the classes have changed since calibration, so the probabilities and the \
                 threshold for unknowns are stale; run `calibrate` on new images of these classes",
            );
        }
        Ok(())
    }

    /// A copy that flags another share of known images as unknown, judged by the images that
    /// calibrated it. A lower one withdraws a threshold for escapes, which relies on the defects
    /// that are flagged.
    pub fn with_false_reject_rate(&self, rate: f64) -> Result<Self> {
        check_rate("false-reject", Some(rate))?;
        let mut model = self.clone();
        model.calibration.set_unknown_thresholds(rate)?;
        model.calibration.wanted_false_reject_rate = None;
        let limit = |model: &Self| model.decision().threshold.unwrap_or(f64::INFINITY);
        if limit(&model) > limit(self) {
            model.calibration.withdraw_escape_threshold();
        }
        Ok(model)
    }

    /// A copy that does `task` in `space`. Both spaces are always calibrated, so this needs no
    /// images. Another space for unknowns withdraws a threshold for escapes. A model that compares
    /// parts with good ones finds unknowns by that, in no space.
    #[must_use]
    pub fn with_space(&self, task: Task, space: Space) -> Self {
        let mut model = self.clone();
        if task != Task::Unknowns || self.good_patches().is_none() {
            *model.calibration.spaces.of(task) = space;
        }
        if model.space(Task::Unknowns) != self.space(Task::Unknowns) {
            model.calibration.withdraw_escape_threshold();
        }
        model
    }

    /// A copy that expects each class, in the order of [`Model::classes`], in proportion to its
    /// weight.
    ///
    /// Without priors, all classes are equally likely. A threshold for an escape rate ignores them.
    pub fn with_priors(&self, weights: &[f64]) -> Result<Self> {
        ensure!(
            weights.len() == self.classes.len(),
            "there are {} priors for {} classes; give one each",
            weights.len(),
            self.classes.len()
        );
        let total: f64 = weights.iter().sum();
        let priors: Vec<f64> = weights.iter().map(|weight| weight / total).collect();
        ensure!(
            total > 0.0 && priors.iter().all(|&prior| prior > 0.0),
            "each prior must be a positive number; give them as shares"
        );
        let mut model = self.clone();
        let are_equal = priors.iter().all(|&prior| prior == priors[0]);
        model.calibration.priors = (!are_equal).then_some(priors);
        Ok(model)
    }

    /// A copy whose labels Python gives back in this NumPy type, such as `<i8`, or else as text.
    #[must_use]
    pub fn with_label_type(&self, label_type: Option<&str>) -> Self {
        let mut model = self.clone();
        model.calibration.label_type = label_type.map(String::from);
        model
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
        self.ensure_good_parts_stay(|good| good == name)?;
        ensure!(
            self.classes.len() > 1 || self.is_of_good_parts(),
            "`good=`: {name:?} is the model's only class; enroll a class of defects, or go \
             by is_unknown"
        );
        let mut model = self.clone();
        if self.good_class() != Some(name) {
            model.calibration.inspection = Some(Inspection::of(name));
        }
        Ok(model)
    }
}
