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
        ensure!(!data.is_empty(), "there are no images to enroll");
        let unlabelled =
            |index| Error::invalid("has no label, and enrolling needs one").about(data.name(index));
        let labels =
            (0..data.len()).map(|index| data.label(index).ok_or_else(|| unlabelled(index)));
        let labels: Vec<usize> = labels.collect::<Result<_>>()?;
        let mut model = self.keeping(|_| !replace);
        let matches = data.labels_in(&model.classes);
        if let Some(class) = matches.into_iter().flatten().next() {
            let name = &model.classes[class];
            return Err(Error::invalid(format_args!(
                "the model already has the class {name:?}; remove it to enroll it anew, or give \
                 `replace=True` to drop all the old classes"
            )));
        }

        let counts = data.class_counts();
        let mut sums = Both::from_fn(|space| vec![0.0; counts.len() * self.dim(space)]);
        let mut done = 0;
        let fingerprints = self.describe_and_fingerprint(data, runtime, |batch| {
            add_by_class(&mut sums.discriminant, &batch.discriminant, &labels[done..]);
            add_by_class(&mut sums.features, &batch.features, &labels[done..]);
            done += batch.discriminant.rows().len();
        })?;
        let means = Both::from_fn(|space| class_means(sums.get(space), &counts, self.dim(space)));
        model.means.append(&means);
        model.classes.extend_from_slice(data.classes());
        model.counts.extend(counts);
        model.training_images.extend(fingerprints);
        model.training_images.sort_unstable();

        if self.calibration.enrolled.is_empty() && self.space_for_new_classes() == Space::Features {
            model.calibration.spaces.classes = Space::Features;
        }
        model
            .calibration
            .enrolled
            .extend(data.classes().iter().cloned());
        if model.calibration.priors.take().is_some() && !replace {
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
