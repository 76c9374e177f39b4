//! The settings that are more than a number, and their spelling in flags and files.

use std::fmt::{self, Display};
use std::str::FromStr;

use crate::base::choices::{named_choices, stored_as_text};
use crate::data::ImageSize;
use crate::{Error, Result};

stored_as_text!(Augment);
stored_as_text!(Dropout);
stored_as_text!(ImageSize);
stored_as_text!(TimeBudget);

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

/// How long a run may take, written as `90s`, `10m` or `2h`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TimeBudget {
    pub(crate) seconds: f64,
}

impl FromStr for TimeBudget {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        const UNITS: [(&str, f64); 4] = [("s", 1.0), ("m", 60.0), ("min", 60.0), ("h", 3600.0)];
        const YEAR: f64 = 365.0 * 24.0 * 3600.0;
        let in_unit = |(unit, seconds): (&str, f64)| {
            let number: f64 = text.trim().strip_suffix(unit)?.trim().parse().ok()?;
            Some(number * seconds)
        };
        match UNITS.into_iter().find_map(in_unit) {
            Some(seconds) if seconds > 0.0 && seconds <= YEAR => Ok(Self { seconds }),
            _ => Err(Error::invalid(format_args!(
                "a time is a positive number with its unit, such as 90s, 10m or 2h, not {text}"
            ))),
        }
    }
}

impl Display for TimeBudget {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}s", self.seconds)
    }
}

/// Which random changes are made to training images, written as a list such as `flips,shifts`, or
/// `none`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Augment {
    /// `flips`: left to right, on every second visit of an image.
    pub flips: bool,
    /// `shifts`: by up to a sixteenth of each side.
    pub shifts: bool,
    /// `rotations`: by up to 10°, with a change of scale of up to a tenth.
    pub rotations: bool,
    /// `crops`: a random part of the image, zoomed to fill it.
    pub crops: bool,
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
    /// Each change's name, and whether it is on.
    fn switches(&mut self) -> [(&'static str, &mut bool); 8] {
        [
            ("flips", &mut self.flips),
            ("shifts", &mut self.shifts),
            ("rotations", &mut self.rotations),
            ("crops", &mut self.crops),
            ("colour", &mut self.colour),
            ("erase", &mut self.erase),
            ("turns", &mut self.turns),
            ("turn-classes", &mut self.turn_classes),
        ]
    }

    /// The classes that training sees for each class of the data.
    pub(crate) fn copies_of_a_class(self) -> usize {
        if self.turn_classes { 4 } else { 1 }
    }
}

impl FromStr for Augment {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut augment = Self::default();
        let mut switches = augment.switches();
        for given in text
            .split(',')
            .map(str::trim)
            .filter(|name| !["", "none"].contains(name))
        {
            let spelled = given.replace("color", "colour");
            let Some((_, is_on)) = switches.iter_mut().find(|(name, _)| *name == spelled) else {
                let names = switches.map(|(name, _)| name).join(", ");
                return Err(Error::invalid(format_args!(
                    "unknown augmentation {given:?}; use {names} or none"
                )));
            };
            **is_on = true;
        }
        Ok(augment)
    }
}

impl Display for Augment {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut copy = *self;
        let switches = copy.switches().into_iter();
        let names: Vec<_> = switches
            .filter_map(|(name, is_on)| is_on.then_some(name))
            .collect();
        formatter.write_str(&if names.is_empty() {
            "none".into()
        } else {
            names.join(",")
        })
    }
}
