use std::collections::HashSet;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Args;
use siamlda::{Dataset, Embedder, Output, Runtime, Space};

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
    /// Add to the index at --out, leaving out the paths that it already has. MODEL may then be
    /// the index itself
    #[arg(long, conflicts_with = "force")]
    add: bool,
    /// discriminant, or features for classes that the model does not know [default: discriminant]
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
        let (mut index, data) = if self.add {
            self.existing(runtime)?
        } else {
            let (embedder, data) = self.open(runtime)?;
            (siamlda::Index::with_embedder(&embedder), data)
        };
        claim.ensure_distinct_from(&data)?;
        let present: HashSet<&str> = (0..index.len()).filter_map(|row| index.name(row)).collect();
        let new: Vec<usize> = (0..data.len())
            .filter(|&row| !present.contains(data.name(row).as_str()))
            .collect();
        if new.len() < data.len() {
            say(&format!(
                "warning: left out {} images whose paths are already in the index",
                data.len() - new.len()
            ));
        }
        index.add(&data.subset(&new), runtime)?;
        index.save(claim.path())?;
        say(&format!(
            "added {} images to {out}, which now has {}",
            new.len(),
            index.len()
        ));
        Ok(())
    }

    fn open(&self, runtime: &Runtime) -> Result<(Embedder, Dataset)> {
        self.source
            .open(self.space, Space::Discriminant, &self.inputs, runtime)
    }

    /// The index at --out, and the inputs. Descriptors of two models or two spaces cannot be
    /// compared.
    fn existing(&self, runtime: &Runtime) -> Result<(siamlda::Index<Embedder>, Dataset)> {
        let index = siamlda::Index::load_any(&self.out)?;
        let out = self.out.display();
        let space = index.space();
        ensure!(
            self.space.is_none_or(|given| given == space),
            "{out}: is in the {space} space; leave out --space"
        );
        if self.source.model == self.out {
            self.source.refuse_img_size()?;
            return Ok((index, self.inputs.open(runtime)?));
        }
        let (embedder, data) = self.open(runtime)?;
        ensure!(
            embedder.has_network_of(index.embedder())?,
            "{out}: was made with another model; give the index itself as MODEL to use the one \
             that it carries"
        );
        Ok((index, data))
    }
}
