use anyhow::Result;
use clap::Args;
use siamlda::Runtime;

#[derive(Args)]
pub(crate) struct Cluster {}

impl Cluster {
    pub(super) fn run(&self, _: &Runtime) -> Result<()> {
        anyhow::bail!("this command is not built yet")
    }
}
