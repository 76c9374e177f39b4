use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Args;
use siamlda::{Dataset, Output, Runtime, Space, Staged, Table, Task};

use super::embedder::ModelOrBackbone;
use crate::options::{Inputs, Overwrite};
use crate::terminal::say;

#[derive(Args)]
pub(crate) struct Embed {
    #[command(flatten)]
    source: ModelOrBackbone,
    #[command(flatten)]
    inputs: Inputs,
    /// The float32 array to write; X.paths.csv beside it names each row
    #[arg(long, value_name = "X.npy")]
    out: PathBuf,
    /// discriminant or features [default: the one that `info` shows for the descriptor]
    #[arg(long, value_name = "NAME")]
    space: Option<Space>,
    #[command(flatten)]
    overwrite: Overwrite,
}

impl Embed {
    pub(super) fn run(&self, runtime: &Runtime) -> Result<()> {
        let names = self.out.with_extension("paths.csv");
        let claim = |path: &Path| {
            Output::new(path)
                .force(self.overwrite.force)
                .reading_model(&self.source.model)
                .reading(self.inputs.paths())
                .claim(runtime.monitor())
        };
        let array_file = claim(&self.out)?;
        let names_file = claim(&names)?;
        let model = self.source.model()?;
        let data = self.inputs.open(runtime)?;
        let usual = model.as_ref().map(|model| model.space(Task::Embedding));
        let space = self.space.or(usual);
        let embedder = self.source.embedder(model, space, &data, runtime)?;
        array_file.ensure_distinct_from(&data)?;
        names_file.ensure_distinct_from(&data)?;

        let descriptors = embedder.embed(&data, runtime)?;
        // New descriptors beside old names would be wrong without a sign of it.
        Staged::commit_together([
            array_file.stage(|out| descriptors.write_npy(out))?,
            names_file.stage(|out| write_names(out, &data))?,
        ])?;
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

fn write_names(out: &mut dyn Write, data: &Dataset) -> io::Result<()> {
    let row = |index| [data.name(index).into(), data.class_name(index).into()];
    Table::write_rows(out, &["path", "label"], (0..data.len()).map(row))
}
