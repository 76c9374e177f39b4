use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use siamlda::{Model, Runtime, Space, Split};

use crate::options::{BadFiles, Format, Priors, open_split};

#[derive(Args)]
pub(crate) struct Eval {
    /// A run folder or a model file
    model: PathBuf,
    /// Labelled images
    data: PathBuf,
    /// train, val or test [default: test if there is one, and otherwise all images]
    #[arg(long, value_name = "NAME")]
    split: Option<Split>,
    /// Retrieve from these labelled images (their train split, if they have one), not from the rest
    /// of DATA
    #[arg(long, value_name = "DATA")]
    gallery: Option<PathBuf>,
    /// The space of the retrieval scores and the KL matrix: discriminant or features
    #[arg(long, value_name = "NAME", default_value = "discriminant")]
    space: Space,
    #[command(flatten)]
    priors: Priors,
    #[command(flatten)]
    bad: BadFiles,
    #[command(flatten)]
    format: Format,
}

impl Eval {
    pub(super) fn run(&self, runtime: &Runtime) -> Result<()> {
        let model = self.priors.apply(Model::load(&self.model)?)?;
        let open = |path, asked, usual| {
            self.bad
                .check(&open_split(path, asked, &[usual], runtime)?, runtime)
        };
        let data = open(&self.data, self.split, Split::Test)?;
        let gallery = self
            .gallery
            .as_ref()
            .map(|path| open(path, None, Split::Train))
            .transpose()?;
        self.format
            .print(&model.evaluate_with(&data, gallery.as_ref(), self.space, runtime)?)
    }
}
