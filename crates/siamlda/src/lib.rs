//! Siamese LDA metric learning: a small network learns a tiny image descriptor in which classes are
//! compact and linearly separable.
//!
//! Open a [`Dataset`], run a [`Training`] on a [`Runtime`], and use the [`Model`]. [`KlLoss`] is
//! the loss on its own.
//! The library never prints and never exits; it reports to a [`Monitor`].

#![warn(missing_docs)]

mod base;
mod cluster;
mod data;
mod explain;
mod export;
mod index;
mod model;
mod net;
mod onnx;
mod report;
mod run;
mod stats;
mod train;

// Each module's `pub use` lines say what it adds to the public interface.
pub use base::*;
pub use cluster::*;
pub use data::*;
pub use explain::*;
pub use index::*;
pub use model::*;
pub use net::*;
pub use run::*;
pub use stats::*;
pub use train::*;

/// Runs the manual's Rust samples as doctests.
#[cfg(doctest)]
#[doc = include_str!("../../../docs/rust.md")]
struct ManualSamples;
