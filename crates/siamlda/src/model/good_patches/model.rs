//! A model whose last branch has good patches. Their score is the last number of its features
//! space, and is its unknown score.

use std::sync::Arc;

use super::{Comparison, GoodPatches};
use crate::base::error::ensure;
use crate::base::lists::counts;
use crate::data::Dataset;
use crate::data::image::{Depth, Preprocess, Resize};
use crate::model::Whitening;
use crate::model::calibrate::{HeldOut, USUAL_FALSE_REJECT_RATE};
use crate::model::calibration::Inspection;
use crate::model::space::Spaces;
use crate::model::{Both, Branch, Calibration, Descriptors, Encoder, Frozen, Model, Space};
use crate::net::{Architecture, Network, Runtime};
use crate::stats::calibrate::Posterior;
use crate::{Monitor, Result};

/// A rejected good part teaches its patches beyond this share of the threshold, so that the next
/// one like it passes too.
const SHARE_TO_LEARN: f32 = 0.8;
/// Until `calibrate` has seen the kinds of defect: a class that is a twentieth nearer than another
/// is seven times as likely.
const CAUTIOUS: Posterior = Posterior { a: 20.0, b: 1.0 };

impl Branch {
    /// Its features are what `whitening` makes of [`Comparison::extend`]. Of its discriminant
    /// `outputs`, the first is `gain` times the score, and any others are zero.
    fn of_good_patches(
        frozen: Frozen,
        patches: GoodPatches,
        whitening: Whitening,
        (outputs, gain): (usize, f32),
    ) -> Result<Self> {
        let inputs = whitening.centre.len();
        let network = Network::plan(Architecture::default(), [1, 1, inputs], outputs)?;
        let mut weights = vec![0.0; network.weight_count()];
        weights[(inputs - 1) * outputs] = gain;
        Ok(Self {
            frozen: Some(frozen),
            good_patches: Some(Arc::new(patches)),
            preprocess: Preprocess {
                depth: Depth::F32,
                resize: Resize::None,
                ..Preprocess::unit(1, 1, inputs)
            },
            encoder: Arc::new(Encoder::new(
                network.with_weights(weights)?,
                false,
                whitening,
            )),
        })
    }

    /// What `read` makes of each image's features and of its patches beside the good ones. It is
    /// empty if the branch has none.
    pub(crate) fn compare<T: Send>(
        &self,
        images: &Dataset,
        runtime: &Runtime,
        read: impl Fn(Vec<f32>, Comparison) -> T + Sync,
    ) -> Result<Vec<T>> {
        let Some((frozen, patches)) = self.frozen.as_ref().zip(self.good_patches.as_ref()) else {
            return Ok(Vec::new());
        };
        frozen.read_features(images, runtime, |features, maps| {
            let comparison = patches.compare(&maps[maps.len() - 1], runtime);
            read(comparison.extend(features), comparison)
        })
    }
}

impl Model {
    /// The model of the one class `good`, without a threshold yet, and the descriptors of its images.
    /// `inputs` has [`Comparison::extend`] of each of those, out of fold.
    pub(crate) fn of_good_parts(
        good: &str,
        frozen: Frozen,
        patches: GoodPatches,
        inputs: &Descriptors,
        runtime: &Runtime,
    ) -> Result<(Self, Both<Descriptors>)> {
        let whitening = standardisation(inputs, patches.width());
        let branch = Branch::of_good_patches(frozen, patches, whitening, (1, 1.0))?;
        let vectors = Dataset::from_vectors(inputs.dim(), inputs.values().to_vec())?;
        let descriptors = branch.describe_inputs(&vectors, runtime)?;
        let labels = vec![0; inputs.len()];
        let means = Both::from_fn(|space| descriptors.get(space).means(&labels, 1));
        let variance = (descriptors.discriminant).variance_about(&means.discriminant, &labels);
        let mut calibration = Calibration {
            spaces: Spaces::all(Space::Features),
            inspection: Some(Inspection::of(good)),
            ..Calibration::default()
        };
        calibration.fits.features.posterior = CAUTIOUS;
        let model = Self {
            branches: vec![branch],
            classes: vec![good.into()],
            counts: vec![inputs.len()],
            means,
            scatter: vec![variance as f32],
            eigenvalues: vec![0.0],
            calibration,
            training_images: Vec::new(),
        };
        Ok((model, descriptors))
    }

    /// This classifier, with the patches and the threshold of a model `of_good` parts.
    pub(crate) fn with_good_patches_of(&self, of_good: &Self) -> Result<Self> {
        let mut model = self.with_good_class(&of_good.classes[0])?;
        let branch = &of_good.branches[0];
        let (Some(frozen), Some(patches)) = (branch.frozen.clone(), of_good.good_patches()) else {
            return Ok(model);
        };
        let centre = branch.encoder.whitening.centre.clone();
        let mut axes = vec![0.0; centre.len()];
        axes[centre.len() - 1] = 1.0;
        let only_score = Whitening {
            centre,
            axes,
            length: None,
        };
        let silent = (self.dim(Space::Discriminant), 0.0);
        let branch = Branch::of_good_patches(frozen, patches.clone(), only_score, silent)?;
        model.branches.push(branch);
        let usual_scores = Descriptors::new(1, vec![1.0; self.classes.len()]);
        model.means.features = Descriptors::side_by_side(&[&self.means.features, &usual_scores]);
        let seen = of_good
            .training_images
            .iter()
            .filter(|&&it| !self.has_seen(it));
        model.training_images.extend(seen);
        model.training_images.sort_unstable();

        let calibration = &mut model.calibration;
        calibration.spaces.unknowns = Space::Features;
        calibration.wanted_false_reject_rate = of_good.calibration.wanted_false_reject_rate;
        calibration.images = of_good.calibration.images;
        calibration.unknown_scores = of_good.calibration.unknown_scores.clone();
        for space in [Space::Discriminant, Space::Features] {
            calibration.fits.get_mut(space).unknown = of_good.calibration.unknown_threshold();
        }
        Ok(model)
    }

    /// For training further, which needs no more of a model than its branches and its images.
    pub(crate) fn into_trained_branches(mut self) -> Result<Self> {
        self.branches.retain(|branch| branch.good_patches.is_none());
        ensure!(
            !self.branches.is_empty(),
            Setting: "a model of good parts alone has no trained network to start from; drop `init=`"
        );
        Ok(self)
    }

    pub(crate) fn good_patches(&self) -> Option<&GoodPatches> {
        self.branches.last()?.good_patches.as_deref()
    }

    /// Whether the patches alone decide what passes. Any other classes were enrolled from too few
    /// images to reject a part, and only name its defect.
    pub(crate) fn is_of_good_parts(&self) -> bool {
        self.branches.len() == 1 && self.good_patches().is_some()
    }

    /// Fails if there are good patches, and their class is not one that `stays`.
    pub(crate) fn ensure_good_parts_stay(&self, stays: impl Fn(&str) -> bool) -> Result<()> {
        let good = self.good_class().filter(|_| self.good_patches().is_some());
        ensure!(
            good.is_none_or(stays),
            "the model compares every image with the parts of {:?}, so that stays its good class; \
             for another, train again",
            good.unwrap_or_default()
        );
        Ok(())
    }

    /// Sets the threshold by the `scores` of held-out good images from so many `groups`. If those are
    /// too few for the `rate`, it takes the lowest rate that they can promise.
    pub(crate) fn set_good_threshold(
        &mut self,
        scores: Vec<f32>,
        groups: usize,
        rate: Option<f64>,
        monitor: &dyn Monitor,
    ) -> Result<()> {
        let calibration = &mut self.calibration;
        let old_rate = calibration.unknown_threshold().map(|old| old.rate);
        let wanted = rate.or(calibration.wanted_false_reject_rate).or(old_rate);
        let wanted = wanted.unwrap_or(USUAL_FALSE_REJECT_RATE);
        let lowest = 1.0 / (groups + 1) as f64;
        if lowest > wanted {
            let units = if groups < scores.len() {
                "groups of good images"
            } else {
                "good images"
            };
            monitor.warn(format!(
                "{groups} {units} can promise a false-reject rate of only {lowest:.3}, so the \
                 threshold is set for that; {wanted} needs {}",
                (1.0 / wanted - 1.0 - 1e-9).ceil()
            ));
        }
        calibration.wanted_false_reject_rate = (lowest > wanted).then_some(wanted);
        calibration.images = scores.len();
        calibration.unknown_scores = Both::from_fn(|_| scores.clone());
        calibration.set_unknown_thresholds(wanted.max(lowest))
    }

    /// As [`Self::set_good_threshold`], by the good ones among held-out images. Defects say nothing
    /// of it.
    pub(in crate::model) fn fit_good_threshold(
        &mut self,
        images: HeldOut<'_>,
        rate: Option<f64>,
        monitor: &dyn Monitor,
    ) -> Result<()> {
        let good = self.decision().pass_rule.map(|rule| rule.good);
        let rows = (0..images.labels.len()).filter(|&row| Some(images.labels[row]) == good);
        let features = &images.descriptors.features;
        let scores = Vec::from_iter(
            rows.clone()
                .map(|row| features.row(row)[features.dim() - 1]),
        );
        if scores.is_empty() {
            ensure!(rate.is_none(), Data: "a false-reject rate needs good images, and none is");
            return Ok(());
        }
        let groups = counts(rows.map(|row| images.groups.map_or(row, |groups| groups[row])));
        self.set_good_threshold(scores, groups.len(), rate, monitor)
    }

    /// Changes the patches for each of the images that gets the wrong decision. Those of the good
    /// class should pass.
    pub(crate) fn learn_patches(&mut self, data: &Dataset, runtime: &Runtime) -> Result<()> {
        let good = self.good_class().filter(|_| self.good_patches().is_some());
        let (Some(good), Some(threshold)) = (good, self.decision().threshold) else {
            return Ok(());
        };
        let labels = data.labels_in(&[good.to_owned()]);
        let last = self.branches.len() - 1;
        let branch = &mut self.branches[last];
        let threshold = threshold as f32;
        for (index, label) in labels.into_iter().enumerate() {
            let monitor = runtime.monitor();
            monitor.progress("comparing", "images", index + 1, data.len())?;
            let image = data.subset(&[index]);
            let compared = branch.compare(&image, &runtime.silenced(), |_, it| it)?;
            let Some((comparison, patches)) = compared.first().zip(branch.good_patches.as_mut())
            else {
                return Ok(());
            };
            match (label.is_some(), comparison.score() < threshold) {
                (true, false) => Arc::make_mut(patches).accept(comparison, threshold),
                (false, true) => Arc::make_mut(patches).reject(comparison),
                _ => {}
            }
        }
        Ok(())
    }
}

impl GoodPatches {
    fn accept(&mut self, image: &Comparison, threshold: f32) {
        for (patch, &distance) in image.distances.iter().enumerate() {
            if distance > SHARE_TO_LEARN * threshold {
                self.accepted.push(image.patch(patch));
            }
        }
    }

    /// Nobody has marked the defect, so it is taken to be in the oddest place.
    fn reject(&mut self, image: &Comparison) {
        for patch in image.oddest_window().1 {
            self.defects.push(image.patch(patch));
        }
    }
}

/// Gives each run of `width` inputs a mean variance of 1, and leaves the score as it is.
fn standardisation(inputs: &Descriptors, width: usize) -> Whitening {
    let dim = inputs.dim();
    let mut centre = inputs.means(&vec![0; inputs.len()], 1).values().to_vec();
    centre[dim - 1] = 0.0;
    let mut axes = vec![0.0; dim * dim];
    axes[dim * dim - 1] = 1.0;
    for start in (0..dim - 1).step_by(width) {
        let differences = inputs.rows().flat_map(|row| {
            let pairs = row.iter().zip(&centre).skip(start).take(width);
            pairs.map(|(value, mean)| f64::from(value - mean).powi(2))
        });
        let variance = differences.sum::<f64>() / (inputs.len() * width) as f64;
        for axis in start..start + width {
            axes[axis * dim + axis] = variance.max(1e-6).sqrt().recip() as f32;
        }
    }
    Whitening {
        centre,
        axes,
        length: None,
    }
}
