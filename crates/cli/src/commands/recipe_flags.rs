//! The flags that say how to train, shared by `train`, `sweep` and `bench`.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use siamlda::{Augment, Dropout, ImageSize, LossKind, OptimizerKind, Preset, Settings};

#[derive(Args)]
#[command(next_help_heading = "Recipe (what is not given is chosen from the data)")]
pub(super) struct RecipeFlags {
    /// The paper's network with its best settings: mnist, cifar10 or stl10
    #[arg(long, value_name = "NAME")]
    preset: Option<Preset>,
    /// Settings in TOML, such as a run's config.toml; flags beat it, and it beats the preset
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// auto, mnist, cifar10, stl10, lda (closed form) or FILE.toml
    #[arg(long, value_name = "NAME")]
    arch: Option<String>,
    /// Train a head on a frozen network: resnet18, dinov2-small, a folder or FILE.onnx
    #[arg(long, value_name = "NAME")]
    backbone: Option<String>,
    /// The numbers in a descriptor [default: classes − 1, at most 64]
    #[arg(long, value_name = "D")]
    dim: Option<usize>,
    /// The size that images are resized to
    #[arg(long, value_name = "N|HxW")]
    img_size: Option<ImageSize>,
    /// kl, deeplda, softmax, contrastive, triplet or supcon [default: kl]
    #[arg(long, value_name = "NAME")]
    loss: Option<LossKind>,
    /// The power of the mean over class pairs [default: -1]
    #[arg(long, value_name = "P", allow_negative_numbers = true)]
    kl_power: Option<f64>,
    /// Leave classes alone that are further apart than this divergence
    #[arg(long, value_name = "C")]
    kl_cap: Option<f64>,
    /// muon, adamw or sgd
    #[arg(long, value_name = "NAME")]
    optimizer: Option<OptimizerKind>,
    /// Passes over the training images
    #[arg(long, value_name = "N")]
    epochs: Option<usize>,
    /// Images in a batch
    #[arg(long, value_name = "N")]
    batch_size: Option<usize>,
    /// The peak learning rate
    #[arg(long, value_name = "X")]
    lr: Option<f64>,
    /// One dropout rate, or `table` for the network's own rates
    #[arg(long, value_name = "P|table")]
    dropout: Option<Dropout>,
    /// Any of flips, shifts, rotations, colour, erase, turns and turn-classes, with commas; or none
    #[arg(long, value_name = "LIST")]
    augment: Option<Augment>,
    /// The seed of every random choice [default: 0]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// Any key of config.toml, such as val_fraction=0.2; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = one_setting)]
    set: Vec<Settings>,
}

fn one_setting(text: &str) -> Result<Settings> {
    let (key, value) = text
        .split_once('=')
        .ok_or_else(|| anyhow::anyhow!("write it as KEY=VALUE"))?;
    let mut settings = Settings::default();
    settings.set(key.trim(), value.trim())?;
    Ok(settings)
}

impl RecipeFlags {
    pub(super) fn settings(&self) -> Result<Settings> {
        let mut flags = Settings::default();
        macro_rules! copy {
            ($($key:ident)*) => { $(flags.$key = self.$key.clone();)* };
        }
        copy!(preset arch backbone dim img_size loss kl_power kl_cap optimizer epochs batch_size lr dropout augment seed);
        let file = self.config.as_ref().map(Settings::read).transpose()?;
        Ok(self.set.iter().rev().chain(&file).fold(flags, Settings::or))
    }
}
