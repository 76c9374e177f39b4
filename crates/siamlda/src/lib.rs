//! Siamese LDA metric learning: a small network learns a tiny image descriptor in which classes are compact and
//! linearly separable.
//!
//! Open a [`Dataset`], run a [`Training`] on a [`Runtime`], and use the [`Model`]. [`KlLoss`] is the loss on its own.
//! The library never prints and never exits; it reports to a [`Monitor`].

#![warn(missing_docs)]

mod backbone;
mod batch;
mod calibrate;
mod data;
mod error;
mod eval;
mod export;
mod files;
mod gallery;
mod hub;
mod image;
mod lda;
mod loss;
mod model;
mod monitor;
mod net;
mod onnx;
mod report;
mod rng;
mod run;
mod runtime;
mod settings;
mod sweep;
mod table;
mod tensor_file;
mod train;

pub use data::{Dataset, Split, Survey};
pub use error::{Error, ErrorKind, Result};
pub use eval::{Metrics, OperatingPoint, PairMetrics, ReliabilityBin, UnknownMetrics};
pub use gallery::{Index, Neighbour};
pub use image::Image;
pub use loss::{Divergence, KlLoss, LossValue, kl_divergence};
pub use model::{Descriptors, Model, ModelInfo, Pairs, Prediction, Rates, Space, Task, Verification};
pub use monitor::{Event, Monitor, Silent};
#[doc(hidden)]
pub use run::external;
pub use run::{Trained, Training};
pub use runtime::{Precision, Runtime};
pub use settings::{Augment, Dropout, ImageSize, LossKind, OptimizerKind, Preset, Settings};
pub use sweep::{Grid, Sweep, Swept};
pub use table::{Cell, Table};
pub use train::{Benchmark, Epoch, LayerTime, benchmark};

/// Runs the manual's Rust samples as doctests.
#[cfg(doctest)]
#[doc = include_str!("../../../docs/rust.md")]
struct ManualSamples;
