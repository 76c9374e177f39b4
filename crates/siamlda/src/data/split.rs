//! The parts into which a data set comes divided.

use std::fmt;
use std::str::FromStr;

use crate::{Error, Result};

/// A part of a data set, as its source names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Split {
    /// The images to learn from.
    Train,
    /// The images that steer and calibrate training.
    Val,
    /// The images for the final score.
    Test,
}

impl Split {
    pub(crate) const ALL: [Self; 3] = [Self::Train, Self::Val, Self::Test];

    pub(super) fn from_word(word: &str) -> Option<Self> {
        match word.trim().to_ascii_lowercase().as_str() {
            "train" | "training" => Some(Self::Train),
            "val" | "valid" | "validation" | "dev" => Some(Self::Val),
            "test" | "testing" | "t10k" => Some(Self::Test),
            _ => None,
        }
    }

    /// The split that a word of `name` stands for, as in `train-00000.parquet` or `x_test`.
    pub(super) fn within(name: &str) -> Option<Self> {
        name.split(|letter: char| !letter.is_alphanumeric())
            .find_map(Self::from_word)
    }
}

impl FromStr for Split {
    type Err = Error;

    /// Takes `train`, `val` and `test` in any letter case, and spellings such as `validation`.
    fn from_str(word: &str) -> Result<Self> {
        Self::from_word(word).ok_or_else(|| {
            Error::invalid(format_args!(
                "'{word}' is not a split; use train, val or test"
            ))
        })
    }
}

impl fmt::Display for Split {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(match self {
            Self::Train => "train",
            Self::Val => "val",
            Self::Test => "test",
        })
    }
}
