use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use siamlda::{Model, Runtime, Space, Table};

use crate::options::{Inputs, Overwrite};
use crate::terminal::say;

#[derive(Args)]
pub(crate) struct Embed {
    /// A run folder or a model file
    model: PathBuf,
    #[command(flatten)]
    inputs: Inputs,
    /// The float32 array to write; X.paths.csv beside it names each row
    #[arg(long, value_name = "X.npy")]
    out: PathBuf,
    /// discriminant or features
    #[arg(long, value_name = "NAME", default_value = "discriminant")]
    space: Space,
    #[command(flatten)]
    overwrite: Overwrite,
}

impl Embed {
    pub(super) fn run(&self, runtime: &Runtime) -> Result<()> {
        let names = self.out.with_extension("paths.csv");
        [&self.out, &names]
            .into_iter()
            .try_for_each(|path| self.overwrite.check(path))?;
        let (model, data) = (Model::load(&self.model)?, self.inputs.open(runtime)?);
        let descriptors = model.embed(&data, self.space, runtime)?;
        descriptors.save_npy(&self.out)?;
        Table::save(&names, &["path", "label"], |table| {
            let label = |index| {
                data.label(index)
                    .map(|label| data.classes()[label].as_str())
            };
            (0..data.len())
                .try_for_each(|index| table.row([data.name(index).into(), label(index).into()]))
        })?;
        say(&format!(
            "wrote {}×{} descriptors to {}, and {}",
            data.len(),
            descriptors.dim(),
            self.out.display(),
            names.display()
        ));
        Ok(())
    }
}
