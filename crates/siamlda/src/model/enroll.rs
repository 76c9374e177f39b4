//! Changing a model's classes without training.

use std::collections::HashSet;

use super::{Both, Descriptors, Model, Space};
use crate::base::error::ensure;
use crate::data::Dataset;
use crate::net::Runtime;
use crate::{Error, Result};

impl Model {
    /// A copy that also knows the classes of `data`, or with `replace` only those. One image a
    /// class is enough.
    ///
    /// The calibration is marked stale, and priors become equal. A model with few discriminant axes
    /// goes over to classifying in the features space, which [`Model::with_space`] can undo.
    pub fn enroll(&self, data: &Dataset, replace: bool, runtime: &Runtime) -> Result<Self> {
        check_labels(data)?;
        let model = self.keeping(|_| !replace);
        if let Some(class) = data.labels_in(&model.classes).into_iter().flatten().next() {
            let name = &model.classes[class];
            return Err(Error::invalid(format_args!(
                "the model already has the class {name:?}; give `add=True` to add these images to \
                 it, remove it to enroll it anew, or give `replace=True` to drop all the old classes"
            )));
        }
        self.enroll_into(model, data, runtime)
    }

    /// As [`Model::enroll`], but images of a class that the model knows join that class. Its mean
    /// becomes that of its old images and the new ones.
    ///
    /// Such an image is left out, with a warning, if the model was trained on it or enrolled from it.
    pub fn enroll_more(&self, data: &Dataset, runtime: &Runtime) -> Result<Self> {
        check_labels(data)?;
        let mut fresh = Vec::new();
        for (index, known) in data.labels_in(&self.classes).into_iter().enumerate() {
            runtime.monitor().check_stop()?;
            if known.is_none() || !self.has_seen(data.image(index)?.fingerprint()) {
                fresh.push(index);
            }
        }
        ensure!(
            !fresh.is_empty(),
            "the model was trained on or enrolled from all of these images, so they add nothing"
        );
        if fresh.len() < data.len() {
            runtime.monitor().warn(format!(
                "left out {} images that the model was trained on or enrolled from",
                data.len() - fresh.len()
            ));
        }
        self.enroll_into(self.keeping(|_| true), &data.subset(&fresh), runtime)
    }

    /// `model` is this one with the classes that stay. Each image has a label.
    fn enroll_into(&self, mut model: Self, data: &Dataset, runtime: &Runtime) -> Result<Self> {
        let old_classes = model.classes.len();
        let new_classes = data.unseen_classes(&model.classes);
        let labels = labels_after(data, &model.classes, &new_classes);
        let classes = old_classes + new_classes.len();

        let mut sums = Both::from_fn(|space| {
            let mut sums = class_sums(model.means.get(space), &model.counts);
            sums.resize(classes * self.dim(space), 0.0);
            sums
        });
        let mut done = 0;
        let fingerprints = self.describe_and_fingerprint(data, runtime, |batch| {
            add_by_class(&mut sums.discriminant, &batch.discriminant, &labels[done..]);
            add_by_class(&mut sums.features, &batch.features, &labels[done..]);
            done += batch.discriminant.rows().len();
        })?;
        model.counts.resize(classes, 0);
        for &label in &labels {
            model.counts[label] = model.counts[label].saturating_add(1);
        }
        model.means =
            Both::from_fn(|space| class_means(sums.get(space), &model.counts, self.dim(space)));
        model.training_images.extend(fingerprints);
        model.training_images.sort_unstable();
        if new_classes.is_empty() {
            return Ok(model);
        }

        model.classes.extend_from_slice(&new_classes);
        if self.calibration.enrolled.is_empty() && self.space_for_new_classes() == Space::Features {
            model.calibration.spaces.classes = Space::Features;
        }
        model.calibration.enrolled.extend(new_classes);
        if model.calibration.priors.take().is_some() && old_classes > 0 {
            runtime.monitor().warn(
                "the priors do not cover the new classes, so all classes are equally likely again",
            );
        }
        Ok(model)
    }

    /// A copy without the named classes. The calibration is marked stale.
    ///
    /// If the good class goes, or is the only one left, the copy has no good class.
    pub fn remove_classes(&self, names: &[impl AsRef<str>]) -> Result<Self> {
        let known: HashSet<&str> = self.classes.iter().map(String::as_str).collect();
        let names: Vec<&str> = names.iter().map(AsRef::as_ref).collect();
        if let Some(name) = names.iter().find(|&name| !known.contains(name)) {
            return Err(Error::invalid(format_args!(
                "the model has no class {name:?}; `info` lists its classes"
            )));
        }
        let names: HashSet<&str> = names.into_iter().collect();
        ensure!(
            names.len() < known.len(),
            "that would leave no class; to swap them all, enroll with `replace=True`"
        );
        if names.is_empty() {
            return Ok(self.clone());
        }
        Ok(self.keeping(|name| !names.contains(name)))
    }

    /// A copy with only the classes whose name passes `keep`, marked stale.
    fn keeping(&self, keep: impl Fn(&str) -> bool) -> Self {
        let kept: Vec<usize> = (0..self.classes.len())
            .filter(|&class| keep(&self.classes[class]))
            .collect();
        let mut model = self.clone();
        model.classes = kept
            .iter()
            .map(|&class| self.classes[class].clone())
            .collect();
        model.counts = kept.iter().map(|&class| self.counts[class]).collect();
        model.means = Both::from_fn(|space| self.means.get(space).pick(&kept));
        model.calibration.priors = self.calibration.priors.as_ref().map(|priors| {
            let total: f64 = kept.iter().map(|&class| priors[class]).sum();
            kept.iter().map(|&class| priors[class] / total).collect()
        });
        model.calibration.enrolled.retain(|name| keep(name));
        model.calibration.stale = true;
        model
            .calibration
            .inspection
            .take_if(|inspection| !inspection.suits(&model.classes));
        model.mark_escape_threshold_stale();
        model
    }
}

fn check_labels(data: &Dataset) -> Result<()> {
    ensure!(!data.is_empty(), "there are no images to enroll");
    match (0..data.len()).find(|&index| data.label(index).is_none()) {
        None => Ok(()),
        Some(index) => {
            Err(Error::invalid("has no label, and enrolling needs one").about(data.name(index)))
        }
    }
}

/// Each image's place in the `old` classes followed by the `new` ones.
fn labels_after(data: &Dataset, old: &[String], new: &[String]) -> Vec<usize> {
    let places = data.labels_in(old).into_iter().zip(data.labels_in(new));
    places
        .filter_map(|(in_old, in_new)| in_old.or(in_new.map(|place| old.len() + place)))
        .collect()
}

/// The inverse of [`class_means`]. In f64 the way there and back changes no mean.
fn class_sums(means: &Descriptors, counts: &[usize]) -> Vec<f64> {
    let mut sums = Vec::with_capacity(means.values().len());
    for (mean, &count) in means.rows().zip(counts) {
        sums.extend(mean.iter().map(|&value| f64::from(value) * count as f64));
    }
    sums
}

/// `sums` is classes × dim.
fn add_by_class(sums: &mut [f64], descriptors: &Descriptors, labels: &[usize]) {
    for (row, &label) in descriptors.rows().zip(labels) {
        let class_sums = &mut sums[label * row.len()..];
        for (sum, &value) in class_sums.iter_mut().zip(row) {
            *sum += f64::from(value);
        }
    }
}

fn class_means(sums: &[f64], counts: &[usize], dim: usize) -> Descriptors {
    let mut means = Vec::with_capacity(sums.len());
    for (class_sums, &count) in sums.chunks(dim).zip(counts) {
        means.extend(class_sums.iter().map(|sum| (sum / count as f64) as f32));
    }
    Descriptors::new(dim, means)
}
