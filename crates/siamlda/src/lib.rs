//! Siamese LDA metric learning.

#![warn(missing_docs)]

mod backbone;
mod calibrate;
mod data;
mod error;
mod eval;
mod files;
mod gallery;
mod hub;
mod image;
mod monitor;
mod onnx;
mod report;
mod rng;

pub use error::{Error, ErrorKind, Result};
pub use monitor::{Event, Monitor, Silent};
