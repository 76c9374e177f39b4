//! One file for each subcommand: parse, call the library, print.

mod audit;
mod bench;
mod calibrate;
mod check;
mod cluster;
mod completions;
mod cv;
mod embed;
mod embedder;
mod enroll;
mod eval;
mod explain;
mod export;
mod index;
mod info;
mod predict;
mod recipe_flags;
mod report;
mod search;
mod sweep;
pub(crate) mod train;
mod verify;

use anyhow::Result;
use clap::Subcommand;
use siamlda::Runtime;

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Train a model, score it and draw what it learned
    Train(train::Train),
    /// Show what a data set holds, and what is wrong with it
    Check(check::Check),
    /// Score a model on labelled images
    Eval(eval::Eval),
    /// Classify images, as CSV
    Predict(predict::Predict),
    /// Draw heat maps of the evidence for a class
    Explain(explain::Explain),
    /// Rank labelled images by how likely their label is wrong
    Audit(audit::Audit),
    /// Group unlabelled images, as CSV
    Cluster(cluster::Cluster),
    /// Write the descriptors of images to a NumPy file
    Embed(embed::Embed),
    /// Fit a model's probabilities and thresholds again, on new images
    Calibrate(calibrate::Calibrate),
    /// Add, replace or remove classes without training
    Enroll(enroll::Enroll),
    /// Store the descriptors of images for searching
    Index(index::Index),
    /// Find the most similar images in an index, as CSV
    Search(search::Search),
    /// Tell whether two images show the same class, as CSV
    Verify(verify::Verify),
    /// Write a model's results as one HTML page
    Report(report::Report),
    /// Write a model as ONNX
    Export(export::Export),
    /// Score a recipe by cross-validation, on every image
    Cv(cv::Cv),
    /// Train a grid of settings over seeds, and tabulate it
    Sweep(sweep::Sweep),
    /// Describe a model
    Info(info::Info),
    /// Time training and inference on this machine
    Bench(bench::Bench),
    /// Print a completion script for a shell
    Completions(completions::Completions),
}

impl Command {
    pub(crate) fn run(&self, runtime: &Runtime) -> Result<()> {
        match self {
            Self::Train(command) => command.run(runtime),
            Self::Check(command) => command.run(runtime),
            Self::Eval(command) => command.run(runtime),
            Self::Predict(command) => command.run(runtime),
            Self::Explain(command) => command.run(runtime),
            Self::Audit(command) => command.run(runtime),
            Self::Cluster(command) => command.run(runtime),
            Self::Embed(command) => command.run(runtime),
            Self::Calibrate(command) => command.run(runtime),
            Self::Enroll(command) => command.run(runtime),
            Self::Index(command) => command.run(runtime),
            Self::Search(command) => command.run(runtime),
            Self::Verify(command) => command.run(runtime),
            Self::Report(command) => command.run(runtime),
            Self::Export(command) => command.run(runtime),
            Self::Cv(command) => command.run(runtime),
            Self::Sweep(command) => command.run(runtime),
            Self::Info(command) => command.run(),
            Self::Bench(command) => command.run(runtime),
            Self::Completions(command) => command.run(),
        }
    }
}
