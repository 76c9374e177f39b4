//! Makes the struct, the merging, the range checks and the flags from one list of settings.

use std::fmt::Display;
use std::str::FromStr;

use super::Settings;
use crate::{Error, Result};

/// A setting that is also a flag, for the command line. Internal: no stable interface.
#[doc(hidden)]
pub struct SettingFlag {
    pub key: &'static str,
    /// Empty for a switch, which takes no value.
    pub value_name: &'static str,
    pub help: &'static str,
    /// The names that it takes, or none if it takes other values.
    pub choices: &'static [&'static str],
    /// Gives the settings that have only this one.
    pub parse: fn(&str) -> Result<Settings>,
}

macro_rules! settings {
    ($(
        $(#[doc = $doc:literal])+
        $key:ident: $type:ty
        $(, flag $value_name:literal $(one_of $choices:expr)?)?
        $(, check $check:expr)?;
    )*) => {
        /// Settings for training. What is `None` is chosen from the data. The fields are the keys
        /// of `config.toml`.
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
            $($(#[doc = $doc])+ pub $key: Option<$type>,)*
            /// The network itself, in place of the one that `arch` names.
            pub(crate) network: Option<Architecture>,
            /// In a run that joins several networks, the settings of each.
            pub(crate) candidates: Option<Vec<Settings>>,
        }

        impl Settings {
            /// These settings, with `fallback`'s wherever they are silent.
            #[must_use]
            pub fn or(self, fallback: &Self) -> Self {
                let fallback = fallback.unless_overruled_by(&self);
                Self {
                    $($key: self.$key.or(fallback.$key),)*
                    network: self.network.or(fallback.network),
                    candidates: self.candidates.or(fallback.candidates),
                }
            }

            /// Each key, and its comment.
            #[doc(hidden)]
            pub const MEANINGS: &[(&str, &str)] = &[$((stringify!($key), concat!($($doc),+))),*];

            /// The settings that are also flags.
            #[doc(hidden)]
            pub fn flags() -> Vec<SettingFlag> {
                let mut flags = Vec::new();
                $(
                    let _help = concat!($($doc),+);
                    $(flags.push(SettingFlag {
                        key: stringify!($key),
                        value_name: $value_name,
                        help: _help.trim(),
                        choices: [$($choices,)? &[]][0],
                        parse: |text| {
                            Ok(Self { $key: Some(declare::parse(text)?), ..Self::default() })
                        },
                    });)?
                )*
                flags
            }

            fn check_ranges(&self) -> Result<()> {
                $($(if let Some(value) = self.$key {
                    $check(value).map_err(|range| {
                        Error::invalid(format_args!("{} must be {range}", stringify!($key)))
                    })?;
                })?)*
                Ok(())
            }
        }
    };
}
pub(super) use settings;

pub(super) fn parse<T: FromStr<Err: Display>>(text: &str) -> Result<T> {
    text.parse().map_err(Error::invalid)
}

/// Nothing, or the range that the value should have been in.
type Checked = std::result::Result<(), String>;

fn require(holds: bool, range: impl Display) -> Checked {
    if holds {
        Ok(())
    } else {
        Err(range.to_string())
    }
}

pub(super) fn count(least: usize, most: usize) -> impl Fn(usize) -> Checked {
    move |value| {
        require(
            (least..=most).contains(&value),
            format_args!("from {least} to {most}"),
        )
    }
}

pub(super) fn positive(value: f64) -> Checked {
    require(value > 0.0 && value.is_finite(), "a positive number")
}

pub(super) fn at_least_zero(value: f64) -> Checked {
    require(value >= 0.0, "0 or more")
}

pub(super) fn finite_from_zero(value: f64) -> Checked {
    require((0.0..f64::INFINITY).contains(&value), "0 or more")
}

pub(super) fn share(value: f64) -> Checked {
    require((0.0..1.0).contains(&value), "at least 0 and below 1")
}

/// TOML's integers are signed.
pub(super) fn fits_toml(value: u64) -> Checked {
    require(i64::try_from(value).is_ok(), "below 2^63")
}
