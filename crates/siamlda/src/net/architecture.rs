//! A network as data: convolution blocks, then hidden layers, then a linear map to the descriptor.

use std::path::Path;

use serde::{Deserialize, Serialize};
use siamlda_kernels::Function;

use crate::base::error::ensure;
use crate::base::files;
use crate::{Error, Result};

const MAX_LAYERS: usize = 64;
const MAX_WIDTH: usize = 4096;

/// The networks of the paper's Table 1: name, input (height, width, channels) and description.
const PAPER_NETWORKS: [(&str, [usize; 3], &str); 3] = [
    ("mnist", [28, 28, 1], include_str!("networks/mnist.toml")),
    (
        "cifar10",
        [32, 32, 3],
        include_str!("networks/cifar10.toml"),
    ),
    ("stl10", [96, 96, 3], include_str!("networks/stl10.toml")),
];

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Architecture {
    /// What becomes of the last feature map.
    pub global_pool: GlobalPool,
    /// Dropout on what the first linear layer reads.
    pub head_dropout: f64,
    pub conv: Vec<Conv>,
    pub hidden: Vec<Hidden>,
}

/// A 3×3 convolution with padding 1, batch norm, an activation, dropout and 2×2 max pooling, in that order.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Conv {
    pub channels: usize,
    #[serde(default)]
    pub activation: Activation,
    #[serde(default)]
    pub dropout: f64,
    #[serde(default)]
    pub pool: bool,
    /// The filters whiten the 2×2 patches of the training images, with both signs, and are not trained.
    #[serde(default)]
    pub whiten: bool,
}

/// A linear layer, ReLU and dropout.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Hidden {
    pub units: usize,
    #[serde(default)]
    pub dropout: f64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Activation {
    #[default]
    Relu,
    HardGelu,
    None,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum GlobalPool {
    /// Flatten, in the order row, column, channel.
    #[default]
    None,
    Average,
    Max,
}

impl From<Activation> for Function {
    fn from(activation: Activation) -> Self {
        match activation {
            Activation::Relu => Self::Relu,
            Activation::HardGelu => Self::HardGelu,
            Activation::None => Self::Identity,
        }
    }
}

impl Architecture {
    /// A network of Table 1 and the input that it was made for.
    pub(crate) fn paper(name: &str) -> Option<(Self, [usize; 3])> {
        let (_, input, text) = PAPER_NETWORKS.iter().find(|(known, ..)| *known == name)?;
        Some((
            toml::from_str(text).expect("the built-in networks are tested"),
            *input,
        ))
    }

    pub(crate) fn read(path: &Path) -> Result<Self> {
        let architecture: Self =
            toml::from_str(&files::read_text(path)?).map_err(|cause| Error::file(path, cause))?;
        ensure!(
            architecture != Self::default(),
            "{}: describes no layer; give it `conv` or `hidden`",
            path.display()
        );
        architecture
            .validate()
            .map_err(|error| error.about(path.display()))?;
        Ok(architecture)
    }

    pub(crate) fn validate(&self) -> Result<()> {
        ensure!(
            self.conv.len() + self.hidden.len() <= MAX_LAYERS,
            "a network may have at most {MAX_LAYERS} layers"
        );
        for width in self
            .conv
            .iter()
            .map(|conv| conv.channels)
            .chain(self.hidden.iter().map(|layer| layer.units))
        {
            ensure!(
                (1..=MAX_WIDTH).contains(&width),
                "a layer must have 1 to {MAX_WIDTH} channels or units, not {width}"
            );
        }
        for rate in self.clone().dropout_rates() {
            ensure!(
                (0.0..1.0).contains(rate),
                "a dropout rate must be at least 0 and below 1, not {rate}"
            );
        }
        ensure!(
            self.conv.iter().skip(1).all(|conv| !conv.whiten),
            "only the first convolution can whiten"
        );
        Ok(())
    }

    /// Replaces every rate that is not zero. A network with none gets `rate` before its first linear layer.
    pub(crate) fn set_dropout(&mut self, rate: f64) {
        let replaced = self
            .dropout_rates()
            .filter(|old| **old > 0.0)
            .map(|old| *old = rate)
            .count();
        if replaced == 0 {
            self.head_dropout = rate;
        }
    }

    fn dropout_rates(&mut self) -> impl Iterator<Item = &mut f64> {
        let conv = self.conv.iter_mut().map(|conv| &mut conv.dropout);
        conv.chain(self.hidden.iter_mut().map(|layer| &mut layer.dropout))
            .chain([&mut self.head_dropout])
    }

    /// The smallest height and width that the poolings leave something of.
    pub(crate) fn smallest_side(&self) -> usize {
        self.conv
            .iter()
            .filter(|conv| conv.pool)
            .fold(1, |side: usize, _| side.saturating_mul(2))
    }

    /// Such as `32-32p-64-64p, flatten, 128`.
    pub(crate) fn summary(&self) -> String {
        let block = |conv: &Conv| {
            format!(
                "{}{}{}",
                conv.channels,
                if conv.whiten { "w" } else { "" },
                if conv.pool { "p" } else { "" }
            )
        };
        let mut parts = Vec::new();
        if !self.conv.is_empty() {
            parts.push(format!(
                "convolutions {}",
                self.conv.iter().map(block).collect::<Vec<_>>().join("-")
            ));
            parts.push(match self.global_pool {
                GlobalPool::None => "flattened".into(),
                GlobalPool::Average => "global average".into(),
                GlobalPool::Max => "global maximum".into(),
            });
        }
        parts.extend(
            self.hidden
                .iter()
                .map(|layer| format!("{} hidden units", layer.units)),
        );
        if parts.is_empty() {
            "one linear map".into()
        } else {
            parts.join(", ")
        }
    }
}
