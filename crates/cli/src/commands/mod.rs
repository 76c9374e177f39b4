//! One file for each subcommand: parse, call the library, print.

mod bench;
mod check;
mod completions;
mod embed;
mod eval;
mod export;
mod info;
mod predict;
mod recipe_flags;
mod sweep;
mod train;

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
    /// Write the descriptors of images to a NumPy file
    Embed(embed::Embed),
    /// Write a model as ONNX
    Export(export::Export),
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
            Self::Embed(command) => command.run(runtime),
            Self::Export(command) => command.run(runtime),
            Self::Sweep(command) => command.run(runtime),
            Self::Info(command) => command.run(),
            Self::Bench(command) => command.run(runtime),
            Self::Completions(command) => command.run(),
        }
    }
}
