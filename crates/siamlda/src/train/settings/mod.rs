//! What a user may set. The [`Plan`](super::Plan) decides all that they leave open.

mod backbone;
mod choices;
mod config;
mod declare;
mod presets;

use serde::{Deserialize, Serialize};

pub(crate) use self::backbone::{AUTO, NONE};
pub use self::choices::{Augment, Dropout, Preset, TimeBudget};
pub(crate) use self::config::{is_a_record, read_table};
pub use self::declare::SettingFlag;
use self::declare::{at_least_zero, count, finite_from_zero, fits_toml, positive, settings, share};
use super::recipe::{loss, network};
use crate::base::error::ensure;
use crate::data::ImageSize;
use crate::net::{Architecture, OptimizerKind};
pub use crate::stats::loss::LossKind;
use crate::{Error, ErrorKind, Result};

const MAX_DIM: usize = 2048;
const MAX_BATCH: usize = 16_384;
const MAX_EPOCHS: usize = 1_000_000;
const MAX_STEPS: usize = 1_000_000_000;
const MAX_REFIT_STEPS: usize = 10_000;
const MAX_BRANCHES: usize = 16;

// This is the only list of the settings. A `flag` also makes one a flag of the command line, with
// its comment as the help.
settings! {
    /// The paper's network with its best settings. Every other setting beats it.
    preset: Preset, flag "NAME" one_of Preset::NAMES;
    /// auto, mnist, cifar10, stl10, resnet18, mobilenetv4-small, lda (closed form) or FILE.toml.
    arch: String, flag "NAME";
    /// auto for photographs, none to download nothing, or one network: dinov2-small, dinov2-base,
    /// mobilenetv4-small, resnet18, a folder or FILE.onnx.
    backbone: String, flag "NAME";
    /// Train the backbone too, which is otherwise frozen. It is mobilenetv4-small or resnet18.
    fine_tune: bool, flag "";
    /// Whether a frozen backbone's features come from several depths, as by default.
    several_depths: bool;
    /// Whether a frozen DINOv2 also gets a layer that scores each patch. It does unless another
    /// setting asks for a certain head.
    patches: bool;
    /// As --good: the class that passes inspection. The model also rejects whatever is unlike it.
    good: String;
    /// Start from the weights of this model or run. The classes may differ.
    init: String, flag "MODEL";
    /// The one branch of that model to train, counted from 1. The default is all of them.
    init_branch: usize, check count(1, MAX_BRANCHES);
    /// The numbers in a descriptor. The default is classes − 1, and at most 64.
    dim: usize, flag "D", check count(1, MAX_DIM);
    /// The size that images are resized to.
    img_size: ImageSize, flag "N|HxW";
    /// The loss. The default is kl.
    loss: LossKind, flag "NAME" one_of LossKind::NAMES;
    /// The power of the KL loss's mean over class pairs. The default is −1.
    kl_power: f64, flag "P";
    /// The KL loss leaves classes alone that are further apart than this divergence.
    kl_cap: f64, flag "C";
    /// How far the KL loss moves a batch's covariance towards a sphere. The default follows the batch.
    kl_shrinkage: f64;
    /// The weight of a cross-entropy on each image's distances from the classes. The default is 0.
    kl_image_weight: f64;
    /// Of the DeepLDA, contrastive and triplet losses. The defaults are 1, 0.5 and 0.1.
    margin: f64, check positive;
    /// Of the supervised contrastive loss. The default is 0.1.
    temperature: f64, check positive;
    /// Of the softmax loss. The default is 0.5.
    label_smoothing: f64, check share;
    /// The weight of a softmax layer beside the KL loss, which is dropped after training. With 0
    /// the loss is the paper's alone. The default is from 10 to 100, by the length of the run.
    softmax_weight: f64, check finite_from_zero;
    /// The optimiser.
    optimizer: OptimizerKind, flag "NAME" one_of OptimizerKind::NAMES;
    /// Passes over the training images.
    epochs: usize, flag "N", check count(1, MAX_EPOCHS);
    /// The length of training in batches, in place of `epochs`.
    steps: usize, check count(1, MAX_STEPS);
    /// How long the whole run should take, in place of epochs.
    time: TimeBudget, flag "90s|10m|2h";
    /// Images in a batch, rounded down to the same number from each of its classes.
    batch_size: usize, flag "N", check count(4, MAX_BATCH);
    /// Classes in a batch. The default is all, up to a fifth of the batch.
    classes_per_batch: usize, check count(2, MAX_BATCH / 2);
    /// The peak learning rate. With Muon it is the convolutions' rate.
    lr: f64, flag "X", check positive;
    /// With Muon or when fine-tuning, the peak learning rate of everything but the convolutions' filters.
    head_lr: f64, check positive;
    /// Of filters and linear layers. The default is 0.05, and 0.0005 with SGD.
    weight_decay: f64, check at_least_zero;
    /// One dropout rate, or `table` for the network's own rates.
    dropout: Dropout, flag "P|table";
    /// Any of flips, shifts, rotations, crops, colour, erase, turns and turn-classes, with commas; or
    /// none.
    augment: Augment, flag "LIST";
    /// Whether a descriptor is the mean of the image's and its mirror image's, as it is with flips.
    mirror_view: bool;
    /// The last share of the steps, whose weights are averaged. The default is 0.
    average: f64, check share;
    /// After training, this many steps fit the last layer to all the clean training images at once.
    /// 30 help a short run on many images, and harm with few or uneven ones. The default is 0.
    refit_steps: usize, check count(0, MAX_REFIT_STEPS);
    /// The least shrinkage of the covariance that whitens the features space. The default is 0.5.
    features_shrinkage: f64, check share;
    /// The share of the training images that is held out, unless the data has a validation split.
    val_fraction: f64, check share;
    /// Keep this many whole classes out of training, to score how well new classes would be flagged
    /// and enrolled.
    val_classes: usize, flag "N";
    /// The seed of every random choice. The default is 0.
    seed: u64, flag "N", check fits_toml;
    /// The time between checkpoints. The default is 30.
    checkpoint_seconds: f64, check at_least_zero;
}

impl Settings {
    /// Sets one key from text, as the command line would.
    pub fn set(&mut self, key: &str, value: &str) -> Result<()> {
        let key = key.replace('-', "_");
        let with_only = |value| toml::Table::from_iter([(key.clone(), value)]).try_into::<Self>();
        // `3` is a number for `epochs`, and a name for `arch`.
        let typed = value
            .parse::<toml::Value>()
            .ok()
            .and_then(|typed| with_only(typed).ok());
        let one = match typed {
            Some(one) => one,
            None => with_only(value.into()).map_err(|cause| {
                let message = format!("{key} = {value}: {}", cause.message());
                Error::new(ErrorKind::Setting, message).caused_by(cause)
            })?,
        };
        *self = one.or(self);
        Ok(())
    }

    /// The text of a file that [`Settings::read`] reads back.
    pub fn to_toml(&self) -> String {
        toml::to_string(self).expect("every setting has a TOML form")
    }

    pub(crate) fn to_table(&self) -> toml::Table {
        toml::Table::try_from(self).expect("every setting has a TOML form")
    }

    /// These settings, less those that `stronger` settles under another key.
    fn unless_overruled_by(&self, stronger: &Self) -> Self {
        let mut kept = self.clone();
        if stronger.arch.is_some() {
            kept.network = None;
        }
        if stronger.has_length() {
            kept.epochs = None;
            kept.steps = None;
            kept.time = None;
        }
        // A recorded plan has each candidate's length, so another length needs a new plan.
        if stronger.backbone.is_some() || stronger.has_length() {
            kept.candidates = None;
        }
        kept
    }

    pub(crate) fn has_length(&self) -> bool {
        self.epochs.is_some() || self.steps.is_some() || self.time.is_some()
    }

    /// In words, the first of these settings that `other` does not share. The time between
    /// checkpoints changes no result, and does not count.
    pub(crate) fn first_not_in(&self, other: &Self) -> Option<String> {
        let other = other.to_table();
        let differs = |(key, value): &(String, toml::Value)| {
            key != "checkpoint_seconds" && other.get(key) != Some(value)
        };
        let (key, value) = self.to_table().into_iter().find(differs)?;
        Some(if value.is_table() || value.is_array() {
            format!("a [{key}] section")
        } else {
            format!("`{key} = {value}`")
        })
    }

    /// The network of the paper that `arch` names in vain, because `[network]` describes another.
    /// That happens when `arch` is edited in a copy of a run's `config.toml`.
    pub(crate) fn overruled_arch(&self) -> Option<&str> {
        let name = self.arch.as_deref()?;
        let (named, _) = Architecture::paper(name)?;
        (*self.network.as_ref()? != named).then_some(name)
    }

    /// With the preset, if there is one, filling what is not set.
    pub(crate) fn with_preset(&self) -> Self {
        let preset = self.preset.map(Preset::settings).unwrap_or_default();
        self.clone().or(&preset)
    }

    /// Refuses what is wrong whatever the data, so that no time is spent on loading first.
    pub(crate) fn validate(&self) -> Result<()> {
        let check = || {
            network::named(self)?;
            self.check_backbone()?;
            ensure!(
                self.epochs.is_none() || (self.steps.is_none() && self.time.is_none()),
                "give the length once: as `epochs=`, as `time=` or as steps"
            );
            loss::choose(self, f64::INFINITY)?;
            self.check_ranges()
        };
        check().map_err(|error| error.or_kind(ErrorKind::Setting))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_sets_every_kind_of_value_and_survives_a_round_trip() {
        let mut settings = Settings::default();
        let pairs = [
            ("epochs", "3"),
            ("lr", "1"),
            ("img-size", "20x30"),
            ("dropout", "table"),
            ("loss", "deeplda"),
        ];
        for (key, value) in
            pairs
                .into_iter()
                .chain([("arch", "7"), ("kl_cap", "inf"), ("mirror_view", "true")])
        {
            settings.set(key, value).unwrap();
        }
        assert_eq!(
            (settings.epochs, settings.lr, settings.arch.as_deref()),
            (Some(3), Some(1.0), Some("7"))
        );
        assert_eq!(settings.img_size, Some(ImageSize::new(20, 30)));
        assert_eq!(
            toml::from_str::<Settings>(&settings.to_toml()).unwrap(),
            settings
        );
    }

    #[test]
    fn a_wrong_key_or_value_is_named() {
        let message = |key, value| Settings::default().set(key, value).unwrap_err().to_string();
        assert!(message("epoch", "3").contains("unknown field `epoch`"));
        assert!(message("epochs", "many").starts_with("epochs = many"));
        assert!(message("augment", "flips,blur").contains("\"blur\""));
    }

    #[test]
    fn an_edited_name_does_not_go_unnoticed_beside_another_network() {
        let (layers, _) = Architecture::paper("mnist").unwrap();
        let mut settings = Settings {
            network: Some(layers),
            ..Settings::default()
        };
        for (name, overruled) in [("mnist", None), ("auto", None), ("stl10", Some("stl10"))] {
            settings.arch = Some(name.into());
            assert_eq!(settings.overruled_arch(), overruled);
        }
    }

    #[test]
    fn a_time_needs_its_unit_and_replaces_any_other_length() {
        let mut settings = Settings::default();
        settings.set("epochs", "3").unwrap();
        for (text, seconds) in [
            ("90s", 90.0),
            ("1.5m", 90.0),
            ("10 min", 600.0),
            ("2h", 7200.0),
        ] {
            settings.set("time", text).unwrap();
            assert_eq!(settings.time, Some(TimeBudget { seconds }));
        }
        assert_eq!(settings.to_toml(), "time = \"7200s\"\n");
        for wrong in ["90", "0s", "-1m", "nans", "infh", "soon"] {
            assert!(settings.set("time", wrong).is_err(), "{wrong}");
        }
    }

    #[test]
    fn a_setting_beats_the_preset() {
        let settings = Settings {
            preset: Some(Preset::Cifar10),
            lr: Some(0.5),
            ..Settings::default()
        }
        .with_preset();
        assert_eq!(
            (settings.lr, settings.batch_size, settings.dropout),
            (Some(0.5), Some(500), Some(Dropout::Rate(0.05)))
        );
    }
}
