//! What every other module needs: errors, progress, files, random streams and tables.

pub(crate) mod choices;
pub(crate) mod error;
pub(crate) mod files;
pub(crate) mod monitor;
pub(crate) mod rng;
pub(crate) mod table;
pub(crate) mod tensor_file;

pub use error::{Error, ErrorKind, Result};
pub use monitor::{Event, Monitor, Silent};
pub use table::{Cell, Table};
