//! Flags and small steps that several commands share.

use std::fmt::Display;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use clap::Args;
use siamlda::{
    DataOptions, Dataset, Event, Grouping, Model, Precision, Runtime, Space, Split, Task,
};

use crate::terminal::{Terminal, printable};

#[derive(Args, Clone, Copy)]
#[command(next_help_heading = "Computing")]
pub(crate) struct Compute {
    /// Threads to use; the result is the same for any number [default: all cores]
    #[arg(long, global = true, value_name = "N")]
    #[arg(value_parser = clap::value_parser!(u16).range(1..))]
    threads: Option<u16>,
    /// auto, f32, bf16 or int8
    #[arg(long, global = true, value_name = "NAME", default_value = "auto")]
    #[arg(hide_short_help = true)]
    pub precision: Precision,
}

impl Compute {
    pub(crate) fn runtime(&self) -> Result<Runtime> {
        let runtime = Runtime::new(self.threads(), self.precision)?;
        Ok(runtime.with_monitor(Arc::new(Terminal::default())))
    }

    pub(crate) fn threads(&self) -> Option<usize> {
        self.threads.map(usize::from)
    }
}

const READING: &str = "Reading the data";

/// How data is read.
#[derive(Args, Default)]
pub(crate) struct Reading {
    /// Images that a split keeps together: those of one folder, or those whose paths give one
    /// match. `none` also lets near-duplicates be divided
    #[arg(long, help_heading = READING, value_name = "REGEX|folder|none")]
    group: Option<Grouping>,
    /// Leave out the files and folders that match, such as '*_thumb.jpg'; may be repeated
    #[arg(long, help_heading = READING, value_name = "GLOB")]
    exclude: Vec<String>,
    /// The column of a table that names each image
    #[arg(long, help_heading = READING, value_name = "NAME")]
    path_column: Option<String>,
    /// The column of a table that has the labels
    #[arg(long, help_heading = READING, value_name = "NAME")]
    label_column: Option<String>,
    /// Make a path of each name in a table, such as 'train/{}.jpg'
    #[arg(long, help_heading = READING, value_name = "PATTERN")]
    path_pattern: Option<String>,
    /// Take a folder as it is: look for no masks, table of labels or unusual names of splits
    #[arg(long, help_heading = READING)]
    no_guess: bool,
}

impl Reading {
    pub(crate) fn options(&self) -> DataOptions {
        let mut options = DataOptions::default();
        options.group = self.group.clone().unwrap_or_default();
        options.exclude = self.exclude.clone();
        options.path_column = self.path_column.clone();
        options.label_column = self.label_column.clone();
        options.path_pattern = self.path_pattern.clone();
        options.no_guess = self.no_guess;
        options
    }

    /// Opens labelled data.
    pub(crate) fn open(&self, path: &Path, runtime: &Runtime) -> Result<Dataset> {
        Ok(Dataset::open_with(
            path,
            &self.options(),
            runtime.monitor(),
        )?)
    }

    /// Opens labelled data and takes one split of it, as [`pick_split`] does.
    pub(crate) fn open_split(
        &self,
        path: &Path,
        asked: Option<Split>,
        usual: &[Split],
        runtime: &Runtime,
    ) -> Result<Dataset> {
        pick_split(&self.open(path, runtime)?, path, asked, usual, runtime)
    }
}

/// Images that need no labels.
#[derive(Args)]
pub(crate) struct Inputs {
    /// Image files, folders, or any data set
    #[arg(required = true, value_name = "INPUT")]
    inputs: Vec<PathBuf>,
    #[command(flatten)]
    bad: BadFiles,
    #[command(flatten)]
    pub reading: Reading,
}

impl Inputs {
    pub(crate) fn paths(&self) -> &[PathBuf] {
        &self.inputs
    }

    pub(crate) fn open(&self, runtime: &Runtime) -> Result<Dataset> {
        self.bad.check(&self.list(runtime)?, runtime)
    }

    /// As [`Self::open`], and spares `model` decoding the images again.
    pub(crate) fn open_for(&self, model: &Model, runtime: &Runtime) -> Result<Dataset> {
        Ok(model.check_images(&self.list(runtime)?, self.bad.skip_bad, runtime)?)
    }

    fn list(&self, runtime: &Runtime) -> Result<Dataset> {
        let options = self.reading.options();
        Ok(Dataset::open_inputs(
            &self.inputs,
            &options,
            runtime.monitor(),
        )?)
    }
}

/// The split that was asked for, or else the first of the `usual` ones that `data` has, or else all
/// of it.
pub(crate) fn pick_split(
    data: &Dataset,
    path: &Path,
    asked: Option<Split>,
    usual: &[Split],
    runtime: &Runtime,
) -> Result<Dataset> {
    if let Some(split) = asked {
        return data
            .split(split)
            .with_context(|| format!("{}: has no {split} split", path.display()));
    }
    let Some((split, part)) = usual
        .iter()
        .find_map(|&split| Some((split, data.split(split)?)))
    else {
        return Ok(data.clone());
    };
    let note = format!("using the {split} split of {}", path.display());
    runtime.monitor().event(Event::Note(&note));
    Ok(part)
}

/// Parses an error rate.
pub(crate) fn rate(text: &str) -> Result<f64> {
    text.parse()
        .ok()
        .filter(|&rate| rate > 0.0 && rate < 1.0)
        .context("give a fraction between 0 and 1, such as 0.05")
}

#[derive(Args)]
pub(crate) struct Priors {
    /// The share of images expected in a class, such as good=0.98; may be repeated. The others
    /// share the rest
    #[arg(long, value_name = "CLASS=SHARE", value_parser = prior)]
    prior: Vec<(String, f64)>,
}

fn prior(text: &str) -> Result<(String, f64)> {
    let (name, share) = text.rsplit_once('=').context("write it as CLASS=SHARE")?;
    Ok((name.into(), rate(share.trim())?))
}

impl Priors {
    pub(crate) fn is_empty(&self) -> bool {
        self.prior.is_empty()
    }

    pub(crate) fn apply(&self, model: Model) -> Result<Model> {
        if self.is_empty() {
            return Ok(model);
        }
        let mut shares = vec![None; model.classes().len()];
        for (name, share) in &self.prior {
            let class = model.classes().iter().position(|class| class == name);
            let class = class.with_context(|| {
                format!("--prior: the model has no class {name:?}; `info` lists them")
            })?;
            ensure!(
                shares[class].replace(*share).is_none(),
                "--prior: {name:?} is given twice; keep one"
            );
        }
        let given: f64 = shares.iter().flatten().sum();
        let others = shares.len() - self.prior.len();
        ensure!(
            others == 0 || given < 1.0,
            "--prior: the shares add up to {given}; leave some for the other classes"
        );
        let weights: Vec<f64> = shares
            .iter()
            .map(|share| share.unwrap_or((1.0 - given) / others as f64))
            .collect();
        Ok(model.with_priors(&weights)?)
    }
}

#[derive(Args)]
pub(crate) struct UnknownSpace {
    /// Flag unknowns in the discriminant or the features space [default: as the model does]
    #[arg(long, value_name = "NAME")]
    unknown_space: Option<Space>,
}

impl UnknownSpace {
    pub(crate) fn apply(&self, model: Model) -> Result<Model> {
        let Some(space) = self.unknown_space else {
            return Ok(model);
        };
        let model = model.with_space(Task::Unknowns, space);
        ensure!(
            model.space(Task::Unknowns) == space,
            "this model finds unknowns by their distance from the good parts; drop --unknown-space"
        );
        Ok(model)
    }
}

#[derive(Args)]
pub(crate) struct BadFiles {
    /// Leave out unreadable images instead of stopping
    #[arg(long)]
    pub skip_bad: bool,
}

impl BadFiles {
    /// Lists every unreadable image before any work is done, or drops them.
    pub(crate) fn check(&self, data: &Dataset, runtime: &Runtime) -> Result<Dataset> {
        Ok(data.without_bad(self.skip_bad, runtime.monitor())?.0)
    }
}

#[derive(Args)]
pub(crate) struct Overwrite {
    /// Replace an output that already exists
    #[arg(long)]
    pub force: bool,
}

#[derive(Args)]
pub(crate) struct Format {
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

impl Format {
    pub(crate) fn print(&self, value: &(impl Display + serde::Serialize)) -> Result<()> {
        let text = if self.json {
            serde_json::to_string_pretty(value)?
        } else {
            value.to_string()
        };
        print_line(text.trim_end())
    }
}

/// Unlike `println!`, it returns an error when the pipe is closed.
pub(crate) fn print_line(line: impl Display) -> Result<()> {
    Ok(writeln!(io::stdout(), "{}", printable(&line.to_string()))?)
}
