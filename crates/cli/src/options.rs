//! Flags and small steps that several commands share.

use std::fmt::Display;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, ensure};
use clap::Args;
use siamlda::{Dataset, Precision, Runtime};

use crate::terminal::Terminal;

#[derive(Args)]
#[command(next_help_heading = "Computing")]
pub(crate) struct Compute {
    /// Threads to use; the result is the same for any number [default: all cores]
    #[arg(long, global = true, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    threads: Option<u16>,
    /// auto, f32 or bf16
    #[arg(long, global = true, value_name = "NAME", default_value = "auto")]
    precision: Precision,
}

impl Compute {
    pub(crate) fn runtime(&self) -> Result<Runtime> {
        Ok(Runtime::new(self.threads.map(usize::from), self.precision)?.with_monitor(Arc::new(Terminal::default())))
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
}

impl Inputs {
    pub(crate) fn open(&self, runtime: &Runtime) -> Result<Dataset> {
        self.bad.check(&Dataset::open_inputs(&self.inputs, runtime.monitor())?, runtime)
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

impl Overwrite {
    pub(crate) fn check(&self, path: &Path) -> Result<()> {
        ensure!(self.force || !path.exists(), "{}: already exists; replace it with --force", path.display());
        Ok(())
    }
}

#[derive(Args)]
pub(crate) struct Format {
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

impl Format {
    pub(crate) fn print(&self, value: &(impl Display + serde::Serialize)) -> Result<()> {
        print_line(if self.json { serde_json::to_string_pretty(value)? } else { value.to_string() }.trim_end())
    }
}

/// Unlike `println!`, it returns an error when the pipe is closed.
pub(crate) fn print_line(line: impl Display) -> Result<()> {
    Ok(writeln!(io::stdout(), "{line}")?)
}
