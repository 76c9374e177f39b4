//! Changing a model's classes without training.

use std::collections::{HashMap, HashSet};

use super::enrolled::Newcomers;
use super::labels::{groups_with_copies, match_classes};
use super::{Both, Descriptors, Model, Space, Task, Verdict, fingerprints};
use crate::base::error::ensure;
use crate::base::names::{evenly_spaced, examples};
use crate::data::{Dataset, likeness};
use crate::net::Runtime;
use crate::stats::lda::trained_variance;
use crate::{Error, Monitor, Result};

/// So many of the enrolled images are tried on the new model.
const MOST_TO_CHECK: usize = 100;

/// What [`Model::enroll`] does with the classes that the model has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Enrollment {
    /// They stay, and an image of one of them is an error.
    New,
    /// Images of one of them join it, but for those that the model has seen.
    Add,
    /// They are dropped.
    Replace,
}

impl Model {
    /// A copy that knows the classes of `data`. A class is the mean of its images, so one is enough.
    ///
    /// The probabilities and the threshold for unknowns are fitted to the new classes, a threshold
    /// for escapes is withdrawn, and new classes make the priors equal. The model goes over to classifying in its space for pairs, which
    /// [`Model::with_space`] can undo.
    ///
    /// A model that compares parts with good ones also learns the odd patches of each image that it
    /// would pass or reject wrongly. It warns of added images that still get the wrong answer.
    pub fn enroll(&self, data: &Dataset, mode: Enrollment, runtime: &Runtime) -> Result<Self> {
        ensure!(!data.is_empty(), Data: "there are no images to enroll");
        let monitor = runtime.monitor();
        self.ensure_good_parts_stay(|_| mode != Enrollment::Replace)?;
        let mut model = self.keeping(|_| mode != Enrollment::Replace);
        let known = model.classes.len();
        let (classes, labels) = match_classes(&model.classes, data)?;
        check_names(&classes, known, &labels, mode, monitor)?;

        let fingerprints = fingerprints(data, runtime)?;
        let adds = |&row: &usize| labels[row] >= known || !self.has_seen(fingerprints[row]);
        let rows: Vec<usize> = (0..data.len()).filter(adds).collect();
        ensure!(
            !rows.is_empty(),
            Data: "the model was trained on or enrolled from all of these images, so they add nothing"
        );
        if let seen @ 1.. = data.len() - rows.len() {
            monitor.warn(format!(
                "left out {seen} images that the model was trained on or enrolled from"
            ));
        }

        let new = data.subset(&rows);
        model.learn_patches(&new, runtime)?;
        let learnt = model.clone();
        model.counts.resize(classes.len(), 0);
        model.means.discriminant.pad(classes.len());
        model.means.features.pad(classes.len());
        let groups = groups_with_copies(data, runtime)?;
        let mut newcomers = Newcomers::new(self.no_descriptors(), rows.len());
        let mut images = rows.iter().map(|&row| (labels[row], groups[row]));
        learnt.describe(&new, runtime, |batch, _| {
            for (row, (label, group)) in (0..batch.features.len()).zip(&mut images) {
                model.add_image(label, &batch, row);
                if label >= known || self.calibration.enrolled.contains(&classes[label]) {
                    newcomers.offer(&batch, row, label, group);
                }
            }
        })?;
        let added = rows.iter().map(|&row| fingerprints[row]);
        model.training_images.extend(added);
        model.training_images.sort_unstable();

        let calibration = &mut model.calibration;
        if classes.len() > known {
            // Classes that were enrolled earlier keep their space and their scales.
            if self.calibration.enrolled.is_empty() {
                calibration.spaces.classes = self.space(Task::Pairs);
                calibration.trained_variance = Some(trained_variance(&self.counts));
            }
            calibration.enrolled.extend(classes[known..].to_vec());
            if calibration.priors.take().is_some() && known > 0 {
                monitor.warn("the priors do not cover the new classes, so they are equal again");
            }
        }
        model.classes = classes;
        if model.good_patches().is_none() {
            runtime.install(|| model.recalibrate(&newcomers, known, monitor));
        }
        if mode == Enrollment::Add || model.good_class().is_some() {
            model.warn_of_mistakes(&new, runtime)?;
        }
        Ok(model)
    }

    /// One more image hardly moves the mean of a large class, so it may get the wrong answer still.
    fn warn_of_mistakes(&self, enrolled: &Dataset, runtime: &Runtime) -> Result<()> {
        let rows = Vec::from_iter(0..enrolled.len());
        let sample = enrolled.subset(&evenly_spaced(&rows, MOST_TO_CHECK));
        let predictions = self.predict_by(&self.decision(), &sample, runtime)?;
        let labels = sample.labels_in(&self.classes).into_iter().flatten();
        let mut mistakes = Vec::new();
        for (index, (prediction, label)) in predictions.iter().zip(labels).enumerate() {
            let is_good = self.good_class() == Some(&self.classes[label]);
            let answer = match (prediction.passed, self.verdict(prediction)) {
                (Some(true), _) if !is_good => "passes".into(),
                (Some(false), _) if is_good => "does not pass".into(),
                (None, Verdict::Unknown) => "is unknown".into(),
                (_, Verdict::Class(class)) if class != label => {
                    format!("is taken for {:?}", self.classes[class])
                }
                _ => continue,
            };
            mistakes.push(format!("{} {answer}", sample.name(index)));
        }
        if !mistakes.is_empty() {
            runtime.monitor().warn(format!(
                "{} of the {} enrolled images that were tried still get the wrong answer, and so \
                 will their like: {}. Train again with them",
                mistakes.len(),
                sample.len(),
                examples(&mistakes)
            ));
        }
        Ok(())
    }

    /// Updates the running mean of a class with one `row` of a batch.
    fn add_image(&mut self, class: usize, batch: &Both<Descriptors>, row: usize) {
        self.counts[class] = self.counts[class].saturating_add(1);
        for space in [Space::Discriminant, Space::Features] {
            let mean = self.means.get_mut(space).row_mut(class);
            for (mean, value) in mean.iter_mut().zip(batch.get(space).row(row)) {
                *mean += (value - *mean) / self.counts[class] as f32;
            }
        }
    }

    /// A copy without the named classes. A threshold for escapes is withdrawn.
    ///
    /// If the good class goes, or is the only one left, the copy has no good class.
    pub fn remove_classes(&self, names: &[impl AsRef<str>]) -> Result<Self> {
        let known: HashSet<&str> = self.classes.iter().map(String::as_str).collect();
        for name in names.iter().map(AsRef::as_ref) {
            ensure!(
                known.contains(name),
                "the model has no class {name:?}; `info` lists its classes"
            );
        }
        let names: HashSet<&str> = names.iter().map(AsRef::as_ref).collect();
        self.ensure_good_parts_stay(|good| !names.contains(good))?;
        ensure!(
            names.len() < known.len(),
            "that would leave no class; to swap them all, enroll with `replace=True`"
        );
        if names.is_empty() {
            return Ok(self.clone());
        }
        Ok(self.keeping(|name| !names.contains(name)))
    }

    /// A copy with only the classes whose name passes `keep`.
    fn keeping(&self, keep: impl Fn(&str) -> bool) -> Self {
        let classes = self.classes.iter().cloned().enumerate();
        let (kept, classes): (Vec<usize>, Vec<String>) =
            classes.filter(|(_, name)| keep(name)).unzip();
        let mut calibration = self.calibration.clone();
        calibration.priors = calibration.priors.map(|priors| {
            let total: f64 = kept.iter().map(|&class| priors[class]).sum();
            kept.iter().map(|&class| priors[class] / total).collect()
        });
        calibration.enrolled.retain(|name| keep(name));
        let has_good_patches = self.good_patches().is_some();
        (calibration.inspection).take_if(|rule| !rule.suits(&classes, has_good_patches));
        calibration.withdraw_escape_threshold();
        Self {
            classes,
            counts: kept.iter().map(|&class| self.counts[class]).collect(),
            means: self.means.pick(&kept),
            calibration,
            ..self.clone()
        }
    }
}

/// Whether the images' `labels` suit the `mode`. The model has the first `known` of the `classes`.
fn check_names(
    classes: &[String],
    known: usize,
    labels: &[usize],
    mode: Enrollment,
    monitor: &dyn Monitor,
) -> Result<()> {
    if let Some(&label) = labels.iter().find(|&&label| label < known) {
        ensure!(
            mode == Enrollment::Add,
            "the model already has the class {:?}; give `add=True` to add these images to it, \
             remove it to enroll it anew, or give `replace=True` to drop all the old classes",
            classes[label]
        );
    }
    let (old, new) = classes.split_at(known);
    let old: HashMap<_, _> = old.iter().map(|name| (likeness(name), name)).collect();
    for name in new {
        let Some(alike) = old.get(&likeness(name)) else {
            continue;
        };
        let advice = format!(
            "{name:?} is spelled like the model's class {alike:?}. If it is that class, rename it \
             and give `add=True`"
        );
        if mode == Enrollment::Add {
            return Err(Error::invalid(advice).followed_by("If not, leave out `add=True`"));
        }
        monitor.warn(advice);
    }
    Ok(())
}
