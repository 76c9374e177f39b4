//! The ways to train a branch: what its network reads, and the weights that it starts from.

use std::sync::Arc;

use crate::base::error::ensure;
use crate::data::Dataset;
use crate::data::image::Preprocess;
use crate::data::{ImageSize, fit_preprocess};
use crate::model::backbone::{Depths, trainable};
use crate::model::{Branch, Frozen, Model};
use crate::net::{Network, Runtime};
use crate::train::patches::{self, TokenStore};
use crate::train::{Settings, Splits};
use crate::{Error, ErrorKind, Monitor, Result};

/// A clone shares the weights.
#[derive(Clone)]
pub(crate) enum Method {
    /// A new network on images of this size, or on vectors.
    Scratch(ImageSize),
    /// A new head on the features of a pretrained network.
    Frozen(Frozen),
    /// A layer that scores each patch of a pretrained transformer, and a head on both.
    Patches(Arc<TokenStore>),
    /// Every layer of a pretrained network.
    FineTuned(Arc<Network>, Preprocess),
    /// A branch of an earlier model, trained further.
    Continued(Branch),
}

/// What a network reads: the images themselves, or the features of a backbone.
pub(crate) struct Inputs {
    pub frozen: Option<Frozen>,
    pub train: Dataset,
    pub validation: Option<Dataset>,
}

impl Method {
    pub(super) fn open(given: &Settings, splits: &Splits, runtime: &Runtime) -> Result<Self> {
        let monitor = runtime.monitor();
        let typical_size = splits.profile.typical_size;
        if let Some(model) = &splits.earlier {
            return branch_to_continue(model, given).map(Self::Continued);
        }
        if let Some(name) = given.fine_tuned_backbone() {
            let size = given
                .img_size
                .unwrap_or(ImageSize::for_fine_tuning(typical_size));
            let preprocess = trainable::preprocess(name, &splits.train, size, monitor)?;
            let network = trainable::open(name, size, monitor)?;
            return Ok(Self::FineTuned(Arc::new(network), preprocess));
        }
        if let Some(name) = given.frozen_backbone() {
            let depths = match given.several_depths {
                Some(false) => Depths::Last,
                _ => Depths::Several,
            };
            let frozen = Frozen::open(name, given.img_size, &splits.train, depths, runtime)?;
            return Ok(Self::Frozen(frozen));
        }
        given.input_size(typical_size).map(Self::Scratch)
    }

    /// The size of the images that the branch reads.
    pub(super) fn input_size(&self) -> ImageSize {
        let images = match self {
            Self::Scratch(size) => return *size,
            Self::Frozen(frozen) => &frozen.preprocess,
            Self::Patches(store) => &store.frozen.preprocess,
            Self::FineTuned(_, preprocess) => preprocess,
            Self::Continued(branch) => branch.image_preprocess(),
        };
        ImageSize::new(images.height, images.width)
    }

    /// The same method, reading the frame of `data`.
    pub(super) fn reading(mut self, data: &Dataset) -> Self {
        let has_own_rule = matches!(self, Self::Continued(_));
        let images = match &mut self {
            Self::Scratch(_) | Self::Patches(_) => return self,
            Self::Frozen(frozen) => &mut frozen.preprocess,
            Self::FineTuned(_, preprocess) => preprocess,
            Self::Continued(branch) => match &mut branch.frozen {
                Some(frozen) => &mut frozen.preprocess,
                None => &mut branch.preprocess,
            },
        };
        images.frame = data.frame().map(|(frame, _)| frame.clone());
        if let Some((_, rule)) = data.frame().filter(|_| !has_own_rule) {
            images.resize = rule;
        }
        self
    }

    /// The backbone to learn on the patches of, in place of this method, where that is possible and
    /// `given` allows it. An earlier model's patch layer is learnt anew, as its classes may differ.
    pub(super) fn backbone_for_patches(
        &self,
        given: &Settings,
        classes: usize,
    ) -> Result<Option<Frozen>> {
        let (frozen, is_usual) = match self {
            Self::Frozen(frozen) => (Some(frozen), given.leave_the_head_open()),
            _ => (
                self.frozen()
                    .filter(|it| it.backbone.patch_layer().is_some()),
                true,
            ),
        };
        let frozen = frozen.filter(|frozen| frozen.backbone.shape_of_patches().is_some());
        ensure!(
            frozen.is_some() || given.patches != Some(true),
            Setting: "only a frozen DINOv2 with several depths has patches to score; leave patches out"
        );
        let is_usual = is_usual && classes <= patches::MOST_CLASSES;
        let frozen = frozen.filter(|_| given.patches.unwrap_or(is_usual));
        Ok(frozen.map(|frozen| Frozen {
            backbone: frozen.backbone.with_patch_layer(None),
            ..frozen.clone()
        }))
    }

    /// The backbone whose features the network reads, if it does not read the data itself.
    fn frozen(&self) -> Option<&Frozen> {
        match self {
            Self::Scratch(_) | Self::FineTuned(..) => None,
            Self::Frozen(frozen) => Some(frozen),
            Self::Patches(store) => Some(&store.frozen),
            Self::Continued(branch) => branch.frozen.as_ref(),
        }
    }

    pub(crate) fn inputs(&self, splits: &Splits, seed: u64, runtime: &Runtime) -> Result<Inputs> {
        if let Self::Patches(store) = self {
            return patches::learn(store, splits, seed, runtime);
        }
        let read = |data: &Dataset| Frozen::head_inputs(self.frozen(), data, runtime);
        Ok(Inputs {
            frozen: self.frozen().cloned(),
            train: read(&splits.train)?,
            validation: splits.validation.as_ref().map(read).transpose()?,
        })
    }

    /// The weights that training starts from, unless they are random.
    pub(crate) fn earlier_network(&self) -> Option<Arc<Network>> {
        match self {
            Self::Scratch(_) | Self::Frozen(_) | Self::Patches(_) => None,
            Self::FineTuned(network, _) => Some(network.clone()),
            Self::Continued(branch) => Some(Arc::new(branch.encoder.network.clone())),
        }
    }

    /// What is done to the network's `inputs`. Weights that were learned before keep their own rule.
    pub(crate) fn preprocess(&self, inputs: &Dataset, monitor: &dyn Monitor) -> Result<Preprocess> {
        match self {
            Self::Scratch(size) => fit_preprocess(inputs, (size.height, size.width), None, monitor),
            Self::Frozen(_) | Self::Patches(_) => fit_preprocess(inputs, (1, 1), None, monitor),
            Self::FineTuned(_, preprocess) => Ok(preprocess.clone()),
            Self::Continued(branch) => Ok(branch.preprocess.clone()),
        }
    }
}

/// The branch that `init_branch` names, reading images of `img_size`.
fn branch_to_continue(model: &Model, given: &Settings) -> Result<Branch> {
    let count = model.branches.len();
    let number = given.init_branch.or((count == 1).then_some(1));
    let Some(branch) = number.and_then(|number| model.branches.get(number - 1)) else {
        let message =
            format!("the model of `init=` has {count} branches; set init_branch from 1 to {count}");
        return Err(Error::new(ErrorKind::Setting, message));
    };
    let mut branch = branch.clone();
    let images = branch.image_preprocess();
    let old_size = ImageSize::new(images.height, images.width);
    if let Some(size) = given.img_size.filter(|&size| size != old_size) {
        ensure!(
            !branch.encoder.network.is_head(),
            Setting: "the model of `init=` can take only the size {old_size}; drop `img_size=`"
        );
        branch.preprocess.height = size.height;
        branch.preprocess.width = size.width;
    }
    Ok(branch)
}
