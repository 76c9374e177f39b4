//! Training from start to finish: what the command line and Python call.

mod audit;
mod cross_validation;
mod execution;
#[doc(hidden)]
pub mod external;
mod folder;
mod good_parts;
mod inputs;
mod outputs;
mod request;
mod session;
mod split_file;
mod sweep;
mod training;

pub use self::audit::{Audit, Audited, Suspect};
pub use self::cross_validation::{CrossValidated, CrossValidation, FoldPrediction};
pub use self::outputs::ReportSource;
pub use self::sweep::{Grid, Sweep, Swept};
pub use self::training::{Trained, Training};
