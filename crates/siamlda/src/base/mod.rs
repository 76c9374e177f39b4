//! What every other module needs: errors, progress, files, random streams and tables.

pub(crate) mod choices;
mod claim;
mod disjoint_sets;
pub(crate) mod error;
pub(crate) mod file_names;
pub(crate) mod files;
pub(crate) mod lists;
pub(crate) mod lock;
pub(crate) mod monitor;
pub(crate) mod names;
pub(crate) mod rng;
pub(crate) mod staged;
pub(crate) mod table;
pub(crate) mod tensor_file;
#[cfg(test)]
mod tests;

pub use claim::{Claim, Output};
pub(crate) use disjoint_sets::DisjointSets;
pub use error::{Error, ErrorKind, Result};
pub use monitor::{Event, Monitor, Silent};
pub use staged::Staged;
pub use table::{Cell, Table};
