use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use siamlda::{Explainer, Model, Runtime, Table, Verdict};

use crate::options::{Inputs, Overwrite};
use crate::terminal::stdout;

#[derive(Args)]
pub(crate) struct Explain {
    /// A run folder or a model file
    model: PathBuf,
    #[command(flatten)]
    inputs: Inputs,
    /// The folder for each image's NAME.png, the overlay, and NAME.npy, the map
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// The class whose evidence is shown, or unknown [default: the answer for each image]
    #[arg(long, value_name = "NAME")]
    class: Option<String>,
    /// Show what makes an image unknown, even if a class is called so
    #[arg(long, conflicts_with = "class")]
    unknown: bool,
    /// Runs of the model for each image; more give a finer map [default: by the model's size]
    #[arg(long, value_name = "N")]
    passes: Option<usize>,
    #[command(flatten)]
    overwrite: Overwrite,
}

impl Explain {
    pub(super) fn run(&self, runtime: &Runtime) -> Result<()> {
        let model = Model::load(&self.model)?;
        let mut explainer = Explainer::new(&model)?;
        if let Some(name) = &self.class {
            explainer = explainer.class(name)?;
        }
        if self.unknown {
            explainer = explainer.verdict(Verdict::Unknown)?;
        }
        if let Some(passes) = self.passes {
            explainer = explainer.passes(passes)?;
        }
        let data = self.inputs.open(runtime)?;
        let saved = explainer.save(&data, &self.out, self.overwrite.force, runtime)?;

        let header = ["path", "class", "evidence", "overlay"];
        Ok(Table::write(&mut stdout(), &header, |table| {
            for (index, map) in saved.iter().enumerate() {
                let class = match map.verdict {
                    Verdict::Class(class) => &model.classes()[class],
                    _ => "unknown",
                };
                table.row([
                    data.name(index).into(),
                    class.into(),
                    map.evidence.into(),
                    map.overlay.display().to_string().into(),
                ])?;
            }
            Ok(())
        })?)
    }
}
