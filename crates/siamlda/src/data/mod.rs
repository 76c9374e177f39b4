//! Data sets: finding and reading them, checking them, splitting them, and holding them ready for
//! training.

mod classes;
mod confounds;
mod csv_file;
mod dataset;
mod exclusions;
mod fit;
mod folds;
mod formats;
#[cfg(test)]
pub(crate) mod fuzz;
mod groups;
mod hold_out;
pub(crate) mod hub;
pub(crate) mod image;
mod inspection;
mod kept;
mod limits;
mod near_duplicates;
mod open;
mod opener;
mod options;
mod parallel;
mod problems;
mod remarks;
mod rows;
mod samples;
mod sheet;
mod source;
mod split;
mod store;
mod survey;
mod table_paths;
#[cfg(test)]
mod tests;
mod units;
mod workbook;

pub use self::image::{Image, ImageSize};
use crate::base::names;
pub(crate) use classes::likeness;
pub(crate) use csv_file::{Column, CsvFile};
pub use dataset::Dataset;
pub(crate) use fit::fit_preprocess;
pub(crate) use hold_out::hold_out;
pub(crate) use limits::memory_budget;
pub use options::{DataOptions, Grouping};
pub(crate) use problems::FEWEST_GOOD_IMAGES;
pub(crate) use rows::{Rows, sample_rows};
pub(crate) use samples::Samples;
pub use split::Split;
pub use survey::Survey;
