//! What a user may say about how data is read.

use std::convert::Infallible;
use std::fmt;
use std::str::FromStr;

/// How to read data, beyond what its files say. Start from the default and set fields.
///
/// ```
/// use siamlda::{DataOptions, Grouping};
///
/// let mut options = DataOptions::default();
/// options.group = Grouping::Folder;
/// options.exclude.push("*_thumb.jpg".into());
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct DataOptions {
    /// Which images belong together.
    pub group: Grouping,
    /// Glob patterns of files and folders to leave out.
    pub exclude: Vec<String>,
    /// The column of a table that names each image.
    pub path_column: Option<String>,
    /// The column of a table or Parquet file that has the labels.
    pub label_column: Option<String>,
    /// Makes a path of each cell of the path column, which takes the place of `{}`, as in
    /// `train/{}.jpg`.
    pub path_pattern: Option<String>,
    /// Takes a folder as it is, without looking for masks, a table of labels, unusual names of
    /// splits, or Parquet shards to leave out.
    pub no_guess: bool,
}

impl DataOptions {
    pub(super) fn describes_a_table(&self) -> bool {
        self.path_column.is_some() || self.label_column.is_some() || self.path_pattern.is_some()
    }
}

/// Where the groups come from. A split never divides a group.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Grouping {
    /// The source's own groups, if it has any.
    #[default]
    Auto,
    /// No groups at all: not the source's, and not those of near-duplicates.
    None,
    /// The name of each image's folder, which is then no part of its class, as in `class/patient/`.
    Folder,
    /// What a regular expression finds in each image's path below the data's folder: its captures,
    /// or without any the whole match.
    Pattern(String),
}

impl FromStr for Grouping {
    type Err = Infallible;

    /// Any text but `auto`, `none` and `folder` is a pattern.
    fn from_str(text: &str) -> Result<Self, Infallible> {
        Ok(match text {
            "auto" => Self::Auto,
            "none" => Self::None,
            "folder" => Self::Folder,
            pattern => Self::Pattern(pattern.to_owned()),
        })
    }
}

impl fmt::Display for Grouping {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(match self {
            Self::Auto => "auto",
            Self::None => "none",
            Self::Folder => "folder",
            Self::Pattern(pattern) => pattern,
        })
    }
}
