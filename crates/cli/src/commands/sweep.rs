use anyhow::Result;
use clap::Args;
use siamlda::Runtime;

#[derive(Args)]
pub(crate) struct Sweep {}

impl Sweep {
    pub(super) fn run(&self, _: &Runtime) -> Result<()> {
        anyhow::bail!("not built yet")
    }
}
