//! The settings that are more than a number, and their spelling in flags and files.

use std::fmt::{self, Display};
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::data::ImageSize;
use crate::{Error, Result};

/// Stores a type as its text. Numbers are read as text too, so `img_size = 64` needs no quotes.
macro_rules! stored_as_text {
    ($($name:ident),*) => {$(
        impl Serialize for $name {
            fn serialize<S: Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
                match self.to_string().parse::<f64>() {
                    Ok(number) => serializer.serialize_f64(number),
                    Err(_) => serializer.collect_str(self),
                }
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> std::result::Result<Self, D::Error> {
                text_of(&toml::Value::deserialize(deserializer)?).parse().map_err(de::Error::custom)
            }
        }
    )*};
}
stored_as_text!(Preset, LossKind, OptimizerKind, Dropout, ImageSize, Augment);

/// A value as the command line would give it: without quotes, and with commas between the items of a list.
pub(crate) fn text_of(value: &toml::Value) -> String {
    match value {
        toml::Value::String(text) => text.clone(),
        toml::Value::Array(items) => items.iter().map(text_of).collect::<Vec<_>>().join(","),
        other => other.to_string(),
    }
}

macro_rules! named_choices {
    ($(#[$doc:meta])* $name:ident $what:literal { $($(#[$variant_doc:meta])* $variant:ident $text:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum $name {
            $($(#[$variant_doc])* $variant,)*
        }

        impl FromStr for $name {
            type Err = Error;

            fn from_str(text: &str) -> Result<Self> {
                match text {
                    $($text => Ok(Self::$variant),)*
                    _ => Err(Error::invalid(format_args!("unknown {} {text:?}; use {}", $what, [$($text),*].join(", ")))),
                }
            }
        }

        impl Display for $name {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                formatter.write_str(match self { $(Self::$variant => $text,)* })
            }
        }
    };
}

named_choices! {
    /// A network of the paper with the best cell of its grid.
    Preset "preset" {
        /// Table 4.
        Mnist "mnist",
        /// Table 2.
        Cifar10 "cifar10",
        /// Table 3.
        Stl10 "stl10",
    }
}

named_choices! {
    /// The KL loss, or a baseline to compare it with.
    LossKind "loss" {
        /// [`KlLoss`](crate::KlLoss).
        Kl "kl",
        /// DeepLDA.
        DeepLda "deeplda",
        /// Cross-entropy with label smoothing.
        Softmax "softmax",
        /// The contrastive loss.
        Contrastive "contrastive",
        /// The triplet loss.
        Triplet "triplet",
        /// The supervised contrastive loss.
        SupCon "supcon",
    }
}

named_choices! {
    /// How gradients change the weights.
    OptimizerKind "optimizer" {
        /// SGD with Nesterov momentum.
        Sgd "sgd",
        /// AdamW.
        AdamW "adamw",
        /// Muon on the convolutions' filters, and AdamW elsewhere.
        Muon "muon",
    }
}

/// The dropout of a network.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Dropout {
    /// The rates that the network's description gives.
    Table,
    /// One rate in place of each of those.
    Rate(f64),
}

impl FromStr for Dropout {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.parse() {
            _ if text == "table" => Ok(Self::Table),
            Ok(rate) if (0.0..1.0).contains(&rate) => Ok(Self::Rate(rate)),
            _ => Err(Error::invalid(format_args!(
                "dropout must be `table`, or at least 0 and below 1, not {text}"
            ))),
        }
    }
}

impl Display for Dropout {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Table => formatter.write_str("table"),
            Self::Rate(rate) => rate.fmt(formatter),
        }
    }
}

/// Which random changes are made to training images, written as a list such as `flips,shifts`, or `none`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Augment {
    /// `flips`: left to right, on every second visit of an image.
    pub flips: bool,
    /// `shifts`: by up to a sixteenth of each side.
    pub shifts: bool,
    /// `rotations`: by up to 10°, with a change of scale of up to a tenth.
    pub rotations: bool,
    /// `colour`: brightness, contrast and colour balance.
    pub colour: bool,
    /// `erase`: a blank rectangle in half of the images.
    pub erase: bool,
    /// `turns`: quarter turns, for images that have no up.
    pub turns: bool,
    /// `turn-classes`: each quarter turn of a class is a class of its own during training.
    pub turn_classes: bool,
}

impl Augment {
    fn sets(&mut self) -> [(&'static str, &mut bool); 7] {
        let Self {
            flips,
            shifts,
            rotations,
            colour,
            erase,
            turns,
            turn_classes,
        } = self;
        [
            ("flips", flips),
            ("shifts", shifts),
            ("rotations", rotations),
            ("colour", colour),
            ("erase", erase),
            ("turns", turns),
            ("turn-classes", turn_classes),
        ]
    }
}

impl FromStr for Augment {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut augment = Self::default();
        for name in text
            .split(',')
            .map(str::trim)
            .filter(|name| !["", "none"].contains(name))
        {
            let mut sets = augment.sets();
            let names = sets.each_ref().map(|set| set.0).join(", ");
            let set = sets
                .iter_mut()
                .find(|set| set.0 == name.replace("color", "colour"));
            *set.ok_or_else(|| {
                Error::invalid(format_args!(
                    "unknown augmentation {name:?}; use {names} or none"
                ))
            })?
            .1 = true;
        }
        Ok(augment)
    }
}

impl Display for Augment {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names: Vec<_> = self
            .clone()
            .sets()
            .into_iter()
            .filter(|set| *set.1)
            .map(|set| set.0)
            .collect();
        formatter.write_str(&if names.is_empty() {
            "none".into()
        } else {
            names.join(",")
        })
    }
}
