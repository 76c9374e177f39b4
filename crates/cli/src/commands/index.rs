use std::collections::HashSet;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Args;
use siamlda::{Model, Output, Runtime, Space};

use crate::options::{Inputs, Overwrite};
use crate::terminal::say;

#[derive(Args)]
pub(crate) struct Index {
    /// A run folder or a model file; with --add, also the index itself
    model: PathBuf,
    #[command(flatten)]
    inputs: Inputs,
    /// The index file to write; it carries the model
    #[arg(long, value_name = "INDEX")]
    out: PathBuf,
    /// Add to the index at --out, leaving out the paths that it already has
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
            output = output.reading_model(&self.model);
        }
        // The old index is read under the claim, so that two commands that add take turns.
        let claim = output.claim(runtime.monitor())?;
        let mut index = if self.add {
            self.existing()?
        } else {
            siamlda::Index::new(&Model::load(&self.model)?, self.space.unwrap_or_default())
        };
        let data = self.inputs.open(runtime)?;
        claim.spare(&data)?;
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

    /// Descriptors of two models or two spaces cannot be compared.
    fn existing(&self) -> Result<siamlda::Index> {
        let index = siamlda::Index::load(&self.out)?;
        let out = self.out.display();
        ensure!(
            self.model == self.out
                || Model::load(&self.model)?.to_bytes()? == index.model().to_bytes()?,
            "{out}: was made with another model; give the index itself as MODEL to use the one \
             that it carries"
        );
        let space = index.space();
        ensure!(
            self.space.is_none_or(|given| given == space),
            "{out}: is in the {space} space; leave out --space"
        );
        Ok(index)
    }
}
