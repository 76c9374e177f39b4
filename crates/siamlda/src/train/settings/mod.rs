//! What a user may set, and the complete recipe that follows from it and from the data.

mod auto;
mod choices;
mod recipe;

use std::path::Path;

use serde::{Deserialize, Serialize};

pub(crate) use self::choices::text_of;
pub use self::choices::{Augment, Dropout, LossKind, OptimizerKind, Preset};
pub(crate) use self::recipe::{Facts, Recipe};
use crate::base::files;
use crate::data::ImageSize;
use crate::net::Architecture;
use crate::{Error, Result};

/// Settings for training. What is `None` is chosen from the data. The fields are the keys of `config.toml`.
///
/// ```
/// let mut settings = siamlda::Settings::default();
/// settings.epochs = Some(6);
/// settings.set("augment", "flips,shifts")?;
/// assert_eq!(settings.to_toml(), "epochs = 6\naugment = \"flips,shifts\"\n");
/// # Ok::<(), siamlda::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Settings {
    /// A network of the paper with its best cell. Every other setting beats it.
    pub preset: Option<Preset>,
    /// `auto`, `mnist`, `cifar10`, `stl10`, `lda` (closed form, for vectors), or the path of a TOML file.
    pub arch: Option<String>,
    /// A frozen pretrained network: `resnet18`, `dinov2-small`, a folder or an ONNX file.
    pub backbone: Option<String>,
    /// The numbers in a descriptor.
    pub dim: Option<usize>,
    /// The size that images are resized to.
    pub img_size: Option<ImageSize>,
    /// The loss.
    pub loss: Option<LossKind>,
    /// See [`KlLoss::power`](crate::KlLoss::power).
    pub kl_power: Option<f64>,
    /// See [`KlLoss::cap`](crate::KlLoss::cap). Infinity means none.
    pub kl_cap: Option<f64>,
    /// See [`KlLoss::shrinkage`](crate::KlLoss::shrinkage).
    pub kl_shrinkage: Option<f64>,
    /// See [`KlLoss::image_weight`](crate::KlLoss::image_weight).
    pub kl_image_weight: Option<f64>,
    /// The margin of the DeepLDA, contrastive and triplet losses.
    pub margin: Option<f64>,
    /// The temperature of the supervised contrastive loss.
    pub temperature: Option<f64>,
    /// The label smoothing of the softmax loss.
    pub label_smoothing: Option<f64>,
    /// The optimiser.
    pub optimizer: Option<OptimizerKind>,
    /// Passes over the training images.
    pub epochs: Option<usize>,
    /// Images in a batch, rounded down to the same number from each of its classes.
    pub batch_size: Option<usize>,
    /// Classes in a batch.
    pub classes_per_batch: Option<usize>,
    /// The peak learning rate. With Muon it is the convolutions' rate.
    pub lr: Option<f64>,
    /// With Muon, the peak learning rate of everything but the convolutions' filters.
    pub head_lr: Option<f64>,
    /// Weight decay of filters and linear layers.
    pub weight_decay: Option<f64>,
    /// Dropout.
    pub dropout: Option<Dropout>,
    /// The random changes made to training images.
    pub augment: Option<Augment>,
    /// Whether a descriptor is the mean of the image's and its mirror image's.
    pub mirror_view: Option<bool>,
    /// The last share of the steps, whose weights are averaged.
    pub average: Option<f64>,
    /// The share of the training images that is held out, unless the data has its own validation split.
    pub val_fraction: Option<f64>,
    /// The seed of every random choice.
    pub seed: Option<u64>,
    /// The time between checkpoints.
    pub checkpoint_seconds: Option<f64>,
    /// The network itself, in place of the one that `arch` names.
    network: Option<Architecture>,
}

impl Settings {
    /// Reads a TOML file, such as a run's `config.toml`.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        toml::from_str(&files::read_text(path)?).map_err(|cause| Error::file(path, cause))
    }

    /// Sets one key from text, as the command line would.
    pub fn set(&mut self, key: &str, value: &str) -> Result<()> {
        let key = key.replace('-', "_");
        let parse = |value| toml::Table::from_iter([(key.clone(), value)]).try_into::<Self>();
        let typed = value
            .parse::<toml::Value>()
            .ok()
            .and_then(|typed| parse(typed).ok());
        let one = typed.map_or_else(|| parse(value.into()), Ok);
        *self = one
            .map_err(|cause| Error::invalid(format_args!("{key} = {value}: {}", cause.message())))?
            .or(self);
        Ok(())
    }

    /// These settings, with `fallback`'s wherever they are silent.
    #[must_use]
    pub fn or(self, fallback: &Self) -> Self {
        let names_a_network = self.arch.is_some();
        macro_rules! merged {
            ($($key:ident)*) => {
                Self {
                    $($key: self.$key.or_else(|| fallback.$key.clone()),)*
                    network: self.network.or_else(|| fallback.network.clone().filter(|_| !names_a_network)),
                }
            };
        }
        merged!(
            preset arch backbone dim img_size loss kl_power kl_cap kl_shrinkage kl_image_weight margin temperature
            label_smoothing optimizer epochs batch_size classes_per_batch lr head_lr weight_decay dropout augment
            mirror_view average val_fraction seed checkpoint_seconds
        )
    }

    /// The text of a file that [`Settings::read`] reads back.
    pub fn to_toml(&self) -> String {
        toml::to_string(self).expect("every setting has a TOML form")
    }

    /// With the preset, if there is one, filling what is not set.
    pub(crate) fn with_preset(&self) -> Self {
        self.clone()
            .or(&self.preset.map(auto::preset).unwrap_or_default())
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
