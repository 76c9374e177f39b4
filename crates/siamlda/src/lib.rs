//! Siamese LDA metric learning: a network learns a small image descriptor in which classes are
//! compact and linearly separable. Distances between descriptors then classify images, flag those
//! of no known class, find similar ones and compare two.
//!
//! # From images to answers
//!
//! Open a [`Dataset`], run a [`Training`] on a [`Runtime`], and use the [`Model`]. The kernels are
//! slow unless they are optimised, so build with `--release`.
//!
//! ```
//! use siamlda::{Dataset, Index, Precision, Runtime, Settings, Split, Task, Training};
//!
//! // All cores, and the fastest precision that this CPU has.
//! let runtime = Runtime::new(None, Precision::Auto)?;
//!
//! // `demo` is built in. Your own data is a folder of class folders, a table or arrays.
//! let data = Dataset::open("demo", runtime.monitor())?;
//! let mut settings = Settings::default();
//! settings.set("arch", "lda")?; // Quick. Left out, the network is chosen from the data.
//! settings.set("img_size", "14")?;
//! let model = Training::new(&data).settings(settings).run(&runtime)?.model;
//!
//! // Classify.
//! let test = data.split(Split::Test).expect("the demo has a test split");
//! let query = test.subset(&[0]);
//! let prediction = &model.predict(&query, &runtime)?[0];
//! println!("{}, unknown: {:?}", model.classes()[prediction.class], prediction.is_unknown);
//!
//! // Search.
//! let mut index = Index::new(&model, model.space(Task::Pairs));
//! index.add(&test.subset(&[2, 1, 0]), &runtime)?;
//! assert_eq!(index.search(&query, 1, &runtime)?[0][0].index, 2);
//! # Ok::<(), siamlda::Error>(())
//! ```
//!
//! # Where to look
//!
//! | To | Use |
//! |---|---|
//! | Bring images from files or memory | [`Dataset`], [`Image`] |
//! | Train, or compare ways to train | [`Training`], [`Settings`], [`CrossValidation`], [`Sweep`] |
//! | Find wrong labels | [`Audit`] |
//! | Keep a model | [`Model::save`], [`Model::load`], [`Model::save_onnx`] |
//! | Classify | [`Model::predict`]; on a production line [`Predictor`] and [`Sorter`] |
//! | Score | [`Model::evaluate`]; with a gallery or a bare backbone [`Embedder::evaluate`] |
//! | Set thresholds | [`Model::calibrate`], [`Model::with_good_class`] |
//! | Add classes without training | [`Model::enroll`] |
//! | Search, compare and group | [`Index`], [`Pairs`], [`Descriptors::cluster`] |
//! | See the evidence for an answer | [`Explainer`] |
//! | Use the loss in another trainer | [`KlLoss`] |
//!
//! A model never changes: a method that would change it returns a copy, which shares the weights.
//!
//! # Errors and progress
//!
//! An [`Error`] has a message for the user, and an [`ErrorKind`] for the program.
//!
//! ```
//! use siamlda::{ErrorKind, Model};
//!
//! match Model::load("parts.safetensors") {
//!     Ok(model) => println!("{}", model.info()),
//!     Err(error) if error.kind() == ErrorKind::NotFound => println!("train a model first"),
//!     Err(error) => return Err(error),
//! }
//! # Ok::<(), siamlda::Error>(())
//! ```
//!
//! The library never prints and never exits. It sends progress, notes and warnings to the
//! runtime's [`Monitor`], and asks it between steps whether to stop.

#![warn(missing_docs)]

mod base;
mod data;
mod explain;
mod export;
mod index;
mod line;
mod model;
mod net;
mod onnx;
mod report;
mod run;
mod score;
mod stats;
mod train;
mod verify;

pub use base::{
    Cell, Claim, Error, ErrorKind, Event, Monitor, Output, Result, Silent, Staged, Table,
};
pub use data::{DataOptions, Dataset, Grouping, Image, ImageSize, Split, Survey};
pub use explain::{Explainer, HeatMap, SavedMap};
pub use index::Index;
pub use line::{ModelBenchmark, Predictor, Sorter};
pub use model::{
    BranchInfo, Embedder, Enrollment, Model, ModelInfo, NewClasses, Prediction, Rates, Space, Task,
    Verdict,
};
pub use net::{OptimizerKind, Precision, Runtime};
pub use run::{
    Audit, Audited, CrossValidated, CrossValidation, FoldPrediction, Grid, ReportSource, Suspect,
    Sweep, Swept, Trained, Training, external,
};
pub use score::EvalOptions;
pub use stats::{
    Clusters, Confusion, Descriptors, Divergence, EnrolmentMetrics, InspectionMetrics, KlLoss,
    LossValue, Metrics, NearClass, Neighbour, OperatingPoint, PairMetrics, ReliabilityBin,
    TradeOff, UnknownMetrics, kl_divergence,
};
pub use train::{
    Augment, Benchmark, Dropout, Epoch, LayerTime, LossKind, Preset, SettingFlag, Settings,
    TimeBudget, benchmark,
};
pub use verify::{Pairs, Verification};

/// Runs the manual's Rust samples as doctests.
#[cfg(doctest)]
#[doc = include_str!("../../../docs/rust.md")]
struct ManualSamples;
