//! A model's description.

use std::fmt::{self, Display};

use serde::Serialize;

use super::{Branch, Model, NewClasses, Space, backbone};
use crate::base::names::printable;
use crate::net::Body;

/// What a model takes, knows and gives. It is what `siamlda info --json` prints.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ModelInfo {
    /// The version of the file that this model is saved as.
    pub format_version: u32,
    /// The height, width and channels that images are brought to; of several branches, the largest.
    pub input: [usize; 3],
    /// How they are brought to it.
    pub resize: String,
    /// The numbers in a descriptor of the discriminant space.
    pub dim: usize,
    /// The numbers in a descriptor of the features space.
    pub features_dim: usize,
    /// The names of the classes.
    pub classes: Vec<String>,
    /// The images of each class.
    pub counts: Vec<usize>,
    /// The between-class variance along each discriminant axis, on the training images.
    pub lda_eigenvalues: Vec<f64>,
    /// The held-out images that calibrated the model.
    pub calibration_images: usize,
    /// The share of images of known classes that is flagged unknown, if there is a threshold.
    pub false_reject_rate: Option<f64>,
    /// The unknown score above which an image is flagged.
    pub unknown_threshold: Option<f64>,
    /// The share of pairs of different classes that is taken for the same, if there is a threshold.
    pub false_accept_rate: Option<f64>,
    /// The distance below which a pair is the same.
    pub same_threshold: Option<f64>,
    /// Whether the classes have changed since the probabilities and the threshold for unknowns were
    /// calibrated.
    pub stale: bool,
    /// The classes that were added after training.
    pub enrolled: Vec<String>,
    /// The prior probability of each class, unless they are equal.
    pub priors: Option<Vec<f64>>,
    /// The space in which images are classified.
    pub class_space: Space,
    /// The space in which unknowns are flagged.
    pub unknown_space: Space,
    /// The space in which pairs are verified.
    pub pair_space: Space,
    /// The space that `embed` gives, and that retrieval is scored in.
    pub embedding_space: Space,
    /// Which descriptor held-out classes chose, if any did, and how it scored on them.
    pub new_classes: Option<NewClasses>,
    /// The NumPy type in which Python gives the labels back, unless that is text.
    pub label_type: Option<String>,
    /// The class that passes inspection, if there is one.
    pub good_class: Option<String>,
    /// The share of defective images that may pass, if a threshold was set for one.
    pub escape_rate: Option<f64>,
    /// The 95% interval for the real escape rate of that threshold.
    pub escape_interval: Option<[f64; 2]>,
    /// The share of the held-out good images that did not pass it.
    pub false_alarm_rate: Option<f64>,
    /// The good score above which an image passes, unless it is unknown.
    pub pass_threshold: Option<f64>,
    /// Whether the classes or the rule for unknowns have changed since the escape rate was set.
    pub escape_stale: bool,
    /// Each path from an image to the descriptor.
    pub branches: Vec<BranchInfo>,
}

/// One of a model's paths from an image to the descriptor.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct BranchInfo {
    /// Height, width and channels.
    pub input: [usize; 3],
    /// The name of its frozen backbone, if it has one.
    pub backbone: Option<String>,
    /// The terms of the published weights that it is frozen or fine-tuned from, if they have a name.
    pub licence: Option<&'static str>,
    /// The layers that were trained, in words.
    pub network: String,
    /// Their weights.
    pub weights: usize,
    /// Whether it also sees the mirror image.
    pub mirror_view: bool,
    /// Its classes of good patches, if it compares parts with good ones. That distance is then the
    /// unknown score.
    pub good_patches: Option<usize>,
}

impl Branch {
    fn info(&self) -> BranchInfo {
        let preprocess = self.image_preprocess();
        let network = &self.encoder.network;
        let frozen = self
            .frozen
            .as_ref()
            .map(|frozen| &*frozen.backbone.info().name);
        let pretrained = frozen.or(network.architecture.body.map(Body::name));
        BranchInfo {
            input: [preprocess.height, preprocess.width, preprocess.channels],
            backbone: frozen.map(String::from),
            licence: pretrained.and_then(backbone::licence),
            network: network.architecture.summary(),
            weights: network.weight_count(),
            mirror_view: self.encoder.mirror_view,
            good_patches: self.good_patches.as_ref().map(|it| it.good.len()),
        }
    }
}

impl Display for BranchInfo {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(backbone) = &self.backbone {
            writeln!(out, "backbone     {}", printable(backbone))?;
        }
        match self.good_patches {
            Some(count) => write!(out, "good parts   {count} classes of patches")?,
            None => write!(
                out,
                "network      {}; {} weights",
                self.network, self.weights
            )?,
        }
        if self.mirror_view {
            write!(out, "; also sees the mirror image")?;
        }
        writeln!(out)?;
        if let Some(licence) = self.licence {
            writeln!(out, "licence      of the published weights: {licence}")?;
        }
        Ok(())
    }
}

impl ModelInfo {
    pub(super) fn of(model: &Model) -> Self {
        let preprocess = model.image_preprocess();
        let calibration = &model.calibration;
        let unknown = calibration.unknown_threshold();
        let same = calibration.verifier().and_then(|pairs| pairs.threshold);
        let escape = calibration.escape_threshold(calibration.spaces.classes);
        let classes = model.classes.iter();
        let enrolled = classes.filter(|&name| calibration.enrolled.contains(name));
        Self {
            format_version: model.format().version,
            input: [preprocess.height, preprocess.width, preprocess.channels],
            resize: preprocess.resize_rule(),
            dim: model.dim(Space::Discriminant),
            features_dim: model.dim(Space::Features),
            classes: model.classes.clone(),
            counts: model.counts.clone(),
            lda_eigenvalues: model.eigenvalues.clone(),
            calibration_images: calibration.images,
            false_reject_rate: unknown.map(|threshold| threshold.rate),
            unknown_threshold: unknown.map(|threshold| threshold.value),
            false_accept_rate: same.map(|threshold| threshold.rate),
            same_threshold: same.map(|threshold| threshold.value),
            stale: calibration.stale,
            enrolled: enrolled.cloned().collect(),
            priors: calibration.priors.clone(),
            class_space: calibration.spaces.classes,
            unknown_space: calibration.spaces.unknowns,
            pair_space: calibration.spaces.pairs,
            embedding_space: calibration.spaces.embedding,
            new_classes: calibration.new_classes.clone(),
            label_type: calibration.label_type.clone(),
            good_class: model.good_class().map(String::from),
            escape_rate: escape.map(|threshold| threshold.rate),
            escape_interval: escape.map(|threshold| threshold.interval),
            false_alarm_rate: escape.and_then(|threshold| threshold.false_alarm_rate),
            pass_threshold: model.decision().pass_rule.map(|rule| rule.threshold),
            escape_stale: calibration.inspection.iter().any(|rule| rule.stale),
            branches: model.branches.iter().map(Branch::info).collect(),
        }
    }
}

impl Display for ModelInfo {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [height, width, channels] = self.input;
        writeln!(
            out,
            "input        {height}×{width}×{channels}; {}",
            self.resize
        )?;
        for (number, branch) in (1..).zip(&self.branches) {
            if self.branches.len() > 1 {
                let [height, width, channels] = branch.input;
                writeln!(out, "branch {number}     {height}×{width}×{channels}")?;
            }
            branch.fmt(out)?;
        }
        writeln!(
            out,
            "descriptor   {} numbers; {} in the features space; `embed` gives the {} space",
            self.dim, self.features_dim, self.embedding_space
        )?;
        if let Some(scores) = &self.new_classes {
            writeln!(out, "new classes  {scores}")?;
        }
        self.write_calibration(out)?;
        self.write_inspection(out)?;
        self.write_classes(out)
    }
}

impl ModelInfo {
    fn has_good_patches(&self) -> bool {
        self.branches.iter().any(|it| it.good_patches.is_some())
    }

    fn write_calibration(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "calibration  {} images", self.calibration_images)?;
        if self.stale {
            write!(
                out,
                "; stale, since the classes have changed: run `calibrate`"
            )?;
        }
        writeln!(out)?;
        let rule = match self.unknown_threshold.zip(self.false_reject_rate) {
            Some((score, rate)) => {
                format!("unknown above {score:.2}, for a false-reject rate of {rate}")
            }
            None if self.new_classes.iter().all(NewClasses::can_flag_them) => {
                "no threshold, since too few images calibrated it: run `calibrate`".into()
            }
            None => "no threshold".into(),
        };
        if self.has_good_patches() {
            writeln!(
                out,
                "unknowns     by patches, where a usual good part has 1; {rule}"
            )?;
        } else {
            writeln!(out, "unknowns     {} space; {rule}", self.unknown_space)?;
        }
        let rule = match self.same_threshold.zip(self.false_accept_rate) {
            Some((distance, rate)) => {
                format!("the same below {distance:.2}, for a false-accept rate of {rate}")
            }
            None => "no threshold".into(),
        };
        writeln!(
            out,
            "pairs        {} space, as for search; {rule}",
            self.pair_space
        )
    }

    fn write_inspection(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Some(good), Some(threshold)) = (&self.good_class, self.pass_threshold) else {
            return Ok(());
        };
        write!(out, "inspection   {} passes ", good.escape_debug())?;
        let (Some(rate), Some([low, high])) = (self.escape_rate, self.escape_interval) else {
            return match self.has_good_patches() && self.branches.len() == 1 {
                true => writeln!(out, "below that threshold"),
                false => writeln!(out, "if it is the likeliest class and not unknown"),
            };
        };
        writeln!(
            out,
            "above {threshold:.2} unless unknown, for an escape rate of {rate}"
        )?;
        if self.escape_stale {
            return writeln!(
                out,
                "             stale, so more defects may pass: run `calibrate`"
            );
        }
        write!(
            out,
            "             escapes {low:.4} to {high:.4} (95% interval)"
        )?;
        if let Some(rate) = self.false_alarm_rate {
            write!(out, "; false alarms {rate:.4}")?;
        }
        writeln!(out)
    }

    fn write_classes(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 20;
        let total = self.classes.len();
        write!(
            out,
            "classes      {total}, in the {} space",
            self.class_space
        )?;
        let classes = self.classes.iter().zip(&self.counts);
        for (class, (name, count)) in classes.enumerate().take(SHOWN) {
            write!(out, "\n  {count:>9}  {}", name.escape_debug())?;
            if self.enrolled.contains(name) {
                write!(out, "  (enrolled)")?;
            }
            if let Some(prior) = self.priors.as_ref().and_then(|priors| priors.get(class)) {
                write!(out, "  (prior {prior:.4})")?;
            }
        }
        if total > SHOWN {
            write!(out, "\n  and {} more", total - SHOWN)?;
        }
        Ok(())
    }
}
