use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Args;
use siamlda::{Dataset, Model, Runtime, Split};

use crate::options::{BadFiles, Format};

#[derive(Args)]
pub(crate) struct Eval {
    /// A run folder or a model file
    model: PathBuf,
    /// Labelled images
    data: PathBuf,
    /// train, val or test [default: test if there is one, and otherwise all images]
    #[arg(long, value_name = "NAME")]
    split: Option<Split>,
    #[command(flatten)]
    bad: BadFiles,
    #[command(flatten)]
    format: Format,
}

impl Eval {
    pub(super) fn run(&self, runtime: &Runtime) -> Result<()> {
        let (model, data) = (Model::load(&self.model)?, Dataset::open(&self.data, runtime.monitor())?);
        let data = match self.split {
            Some(split) => {
                data.split(split).with_context(|| format!("{}: has no {split} split", self.data.display()))?
            }
            None => data.split(Split::Test).unwrap_or(data),
        };
        self.format.print(&model.evaluate(&self.bad.check(&data, runtime)?, runtime)?)
    }
}
