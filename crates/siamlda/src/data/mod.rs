//! Data sets: finding and reading them, checking them, splitting them, and holding them ready for
//! training.

mod classes;
mod csv_file;
mod dataset;
mod fit;
mod formats;
#[cfg(test)]
pub(crate) mod fuzz;
mod hold_out;
pub(crate) mod hub;
pub(crate) mod image;
mod limits;
mod open;
mod parallel;
mod problems;
mod rows;
mod samples;
mod sheet;
mod source;
mod split;
mod store;
mod survey;
#[cfg(test)]
mod tests;

pub use self::image::{Image, ImageSize};
pub(crate) use csv_file::{Column, CsvFile};
pub use dataset::Dataset;
pub(crate) use fit::fit_preprocess;
pub(crate) use hold_out::hold_out;
pub(crate) use rows::Rows;
pub(crate) use samples::Samples;
pub use split::Split;
pub use survey::Survey;
