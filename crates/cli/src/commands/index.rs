use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Args;
use siamlda::{Output, Runtime, Space};

use super::embedder::ModelOrBackbone;
use crate::options::{Inputs, Overwrite};
use crate::terminal::say;

#[derive(Args)]
pub(crate) struct Index {
    #[command(flatten)]
    source: ModelOrBackbone,
    #[command(flatten)]
    inputs: Inputs,
    /// The index file to write; it carries the model
    #[arg(long, value_name = "INDEX")]
    out: PathBuf,
    /// Add to the index at --out, where a file that has changed replaces its row. MODEL may then be
    /// the index itself
    #[arg(long, conflicts_with = "force")]
    add: bool,
    /// discriminant or features [default: the one that `info` shows for search]
    #[arg(long, value_name = "NAME")]
    space: Option<Space>,
    #[command(flatten)]
    overwrite: Overwrite,
}

impl Index {
    pub(super) fn run(&self, runtime: &Runtime) -> Result<()> {
        let out = self.out.display();
        ensure!(
            self.add || self.overwrite.force || !self.out.is_file(),
            "{out}: already exists; use --add, or replace it with --force"
        );
        let mut output = Output::new(&self.out)
            .force(self.add || self.overwrite.force)
            .reading(self.inputs.paths());
        if !self.add {
            output = output.reading_model(&self.source.model);
        }
        // The old index is read under the claim, so that two commands that add take turns.
        let claim = output.claim(runtime.monitor())?;
        let old = self
            .add
            .then(|| siamlda::Index::load(&self.out))
            .transpose()?;
        let is_own_model = self.add && self.source.model == self.out;
        let model = if is_own_model {
            None
        } else {
            self.source.model()?
        };
        let data = self.inputs.open(runtime)?;
        claim.ensure_distinct_from(&data)?;
        let embedder = match &old {
            Some(index) if is_own_model => {
                self.source.refuse_img_size()?;
                index.embedder().clone()
            }
            _ => self.source.embedder(model, self.space, &data, runtime)?,
        };
        // Descriptors of two models or two spaces cannot be compared.
        if let Some(own) = old.as_ref().map(siamlda::Index::embedder) {
            ensure!(
                self.space.is_none_or(|given| given == own.space()),
                "{out}: is in the {} space; leave out --space",
                own.space()
            );
            ensure!(
                is_own_model || embedder.has_network_of(own)?,
                "{out}: was made with another model; give the index itself as MODEL to use the \
                 one that it carries"
            );
        }
        let mut index = old.unwrap_or_else(|| siamlda::Index::with_embedder(&embedder));
        let before = index.len();
        index.update(&data, runtime)?;
        index.save(claim.path())?;
        let rows = index.len();
        let added = rows - before;
        say(&format!(
            "added {added} images to {out}, which now has {rows}"
        ));
        Ok(())
    }
}
