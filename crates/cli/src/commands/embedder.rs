//! The argument MODEL of the commands that also work without a trained model.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Args;
use siamlda::{Dataset, Embedder, ImageSize, Model, Runtime, Space, Task};

#[derive(Args)]
pub(super) struct ModelOrBackbone {
    /// A run folder or a model file; or a backbone, such as dinov2-small, if you have no labels yet
    pub model: PathBuf,
    /// For a backbone: the size that images are resized to [default: 224]
    #[arg(long, value_name = "N|HxW")]
    img_size: Option<ImageSize>,
}

impl ModelOrBackbone {
    /// `None` for a backbone, which is opened only once there are images.
    pub(super) fn model(&self) -> Result<Option<Model>> {
        if Embedder::is_backbone(&self.model) {
            return Ok(None);
        }
        let model = Model::load(&self.model)?;
        self.refuse_img_size()?;
        Ok(Some(model))
    }

    /// The `model` in this space, by default that for searching; or else the backbone for `data`.
    pub(super) fn embedder(
        &self,
        model: Option<Model>,
        space: Option<Space>,
        data: &Dataset,
        runtime: &Runtime,
    ) -> Result<Embedder> {
        if let Some(model) = model {
            let space = space.unwrap_or(model.space(Task::Pairs));
            return Ok(Embedder::from_model(&model, space));
        }
        ensure!(
            space.is_none_or(|space| space == Space::Features),
            "a backbone has only the features space; leave out --space, or train a model"
        );
        let backbone = Embedder::from_backbone(&self.model, self.img_size, data, runtime);
        Ok(backbone?)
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
