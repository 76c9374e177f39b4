use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use siamlda::Model;

use crate::options::Format;

#[derive(Args)]
pub(crate) struct Info {
    /// A run folder or a model file
    model: PathBuf,
    #[command(flatten)]
    format: Format,
}

impl Info {
    pub(super) fn run(&self) -> Result<()> {
        self.format.print(&Model::load(&self.model)?.info())
    }
}
