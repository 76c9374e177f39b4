//! What a job's network reads, and the weights that it starts from.

use std::sync::Arc;

use super::Splits;
use super::settings::Settings;
use crate::base::error::ensure;
use crate::data::image::Preprocess;
use crate::data::{Dataset, ImageSize, fit_preprocess};
use crate::model::backbone::{Depths, trainable};
use crate::model::{Frozen, Model};
use crate::net::{Network, Runtime};
use crate::{Error, Result};

pub(super) struct Origin {
    pub frozen: Option<Frozen>,
    /// The training images, or the backbone's features of them.
    pub inputs: Dataset,
    /// What is done to those.
    pub preprocess: Preprocess,
    pub earlier: Option<Arc<Network>>,
}

impl Origin {
    pub(super) fn open(given: &Settings, splits: &Splits, runtime: &Runtime) -> Result<Self> {
        let monitor = runtime.monitor();
        let train = &splits.train;
        if let Some(model) = &splits.earlier {
            return Self::of_model(model, given, train, runtime);
        }
        if let Some(name) = given.fine_tuned_backbone() {
            let usual_size = ImageSize::for_fine_tuning(splits.typical_size);
            let size = given.img_size.unwrap_or(usual_size);
            return Ok(Self {
                frozen: None,
                inputs: train.clone(),
                preprocess: trainable::preprocess(train, size, monitor)?,
                earlier: Some(Arc::new(trainable::open(name, size, monitor)?)),
            });
        }
        let depths = match given.several_depths {
            Some(false) => Depths::Last,
            _ => Depths::Several,
        };
        let frozen = match given.frozen_backbone() {
            Some(name) => Some(Frozen::open(name, given.img_size, train, depths, runtime)?),
            None => None,
        };
        let size = given.input_size(splits.typical_size)?;
        let inputs = Frozen::head_inputs(frozen.as_ref(), train, runtime)?;
        Ok(Self {
            preprocess: fit_preprocess(&inputs, (size.height, size.width), None, monitor)?,
            frozen,
            inputs,
            earlier: None,
        })
    }

    /// The weights were learned on inputs as the model prepares them, so that stays.
    fn of_model(
        model: &Model,
        given: &Settings,
        train: &Dataset,
        runtime: &Runtime,
    ) -> Result<Self> {
        let count = model.branches.len();
        let number = given.init_branch.or((count == 1).then_some(1));
        let Some(branch) = number.and_then(|number| model.branches.get(number - 1)) else {
            return Err(Error::invalid(format_args!(
                "the model of `init=` has {count} branches; set init_branch from 1 to {count}"
            )));
        };
        let mut preprocess = branch.preprocess.clone();
        let images = branch.image_preprocess();
        let old_size = ImageSize::new(images.height, images.width);
        if let Some(size) = given.img_size.filter(|&size| size != old_size) {
            ensure!(
                !branch.encoder.network.is_head(),
                "the model of `init=` can take only the size {old_size}; drop `img_size=`"
            );
            preprocess.height = size.height;
            preprocess.width = size.width;
        }
        Ok(Self {
            inputs: Frozen::head_inputs(branch.frozen.as_ref(), train, runtime)?,
            frozen: branch.frozen.clone(),
            preprocess,
            earlier: Some(Arc::new(branch.encoder.network.clone())),
        })
    }

    /// What is done to the user's images, with or without a backbone.
    pub(super) fn image_preprocess(&self) -> &Preprocess {
        let frozen = self.frozen.as_ref();
        frozen.map_or(&self.preprocess, |frozen| &frozen.preprocess)
    }
}
