//! The argument MODEL of the commands that also work without a trained model.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Args;
use siamlda::{Dataset, Embedder, ImageSize, Model, Runtime, Space};

use crate::options::Inputs;

#[derive(Args)]
pub(super) struct ModelOrBackbone {
    /// A run folder or a model file; or a backbone, such as dinov2-small, if you have no labels yet
    pub model: PathBuf,
    /// For a backbone: the size that images are resized to [default: 224]
    #[arg(long, value_name = "N|HxW")]
    img_size: Option<ImageSize>,
}

impl ModelOrBackbone {
    /// Opens MODEL and the inputs. A model gives the `asked` space, or else the `usual` one.
    pub(super) fn open(
        &self,
        asked: Option<Space>,
        usual: Space,
        inputs: &Inputs,
        runtime: &Runtime,
    ) -> Result<(Embedder, Dataset)> {
        if !Embedder::is_backbone(&self.model) {
            let model = Model::load(&self.model)?;
            self.refuse_img_size()?;
            let embedder = Embedder::from_model(&model, asked.unwrap_or(usual));
            return Ok((embedder, inputs.open(runtime)?));
        }
        ensure!(
            asked.is_none_or(|space| space == Space::Features),
            "a backbone has only the features space; leave out --space, or train a model"
        );
        let data = inputs.open(runtime)?;
        let embedder = Embedder::from_backbone(&self.model, self.img_size, &data, runtime)?;
        Ok((embedder, data))
    }

    pub(super) fn refuse_img_size(&self) -> Result<()> {
        ensure!(
            self.img_size.is_none(),
            "{}: has its own image size; leave out --img-size",
            self.model.display()
        );
        Ok(())
    }
}
