//! What an `--arch` file describes, and how that becomes a graph: convolution blocks or a
//! well-known body, then hidden layers, then a linear map to the descriptor.

use std::path::Path;

use serde::{Deserialize, Serialize};

use super::body::Body;
use super::graph::{Activation, ConvPlan, Dropout, GraphBuilder, NodeId, Pooling};
use super::slot::Role;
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
    /// In place of `conv`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub body: Option<Body>,
    pub global_pool: MapSummary,
    /// Dropout on what the first linear layer reads.
    pub head_dropout: f64,
    pub conv: Vec<ConvBlock>,
    pub hidden: Vec<Hidden>,
}

/// A 3×3 convolution with padding 1, batch norm, an activation, dropout and 2×2 max pooling, in
/// that order.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct ConvBlock {
    pub channels: usize,
    #[serde(default)]
    pub activation: Activation,
    #[serde(default)]
    pub dropout: f64,
    #[serde(default)]
    pub pool: bool,
    /// The filters whiten the 2×2 patches of the training images, and are not trained.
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

/// How the last feature map becomes a vector.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum MapSummary {
    #[default]
    #[serde(rename = "none")]
    Flatten,
    Average,
    Max,
}

impl Architecture {
    /// A network of Table 1 and the input that it was made for.
    pub(crate) fn paper(name: &str) -> Option<(Self, [usize; 3])> {
        let (_, input, text) = PAPER_NETWORKS.iter().find(|(known, ..)| *known == name)?;
        let architecture = toml::from_str(text).expect("the built-in networks are tested");
        Some((architecture, *input))
    }

    /// `resnet18` or `mobilenetv4-small`, with a linear map in place of its classifier.
    pub(crate) fn well_known(name: &str) -> Option<Self> {
        let body = Body::ALL.into_iter().find(|body| body.name() == name)?;
        Some(Self::of(body))
    }

    pub(crate) fn of(body: Body) -> Self {
        Self {
            body: Some(body),
            global_pool: MapSummary::Average,
            ..Self::default()
        }
    }

    pub(crate) fn has_convolutions(&self) -> bool {
        self.body.is_some() || !self.conv.is_empty()
    }

    pub(crate) fn read(path: &Path) -> Result<Self> {
        let text = files::read_text(path)?;
        Self::parse(&text).map_err(|error| error.about(path.display()))
    }

    fn parse(text: &str) -> Result<Self> {
        let architecture: Self = toml::from_str(text).map_err(Error::refused)?;
        ensure!(
            architecture != Self::default(),
            "describes no layer; give it `conv` or `hidden`"
        );
        architecture.validate()?;
        Ok(architecture)
    }

    pub(crate) fn validate(&self) -> Result<()> {
        ensure!(
            self.conv.len() + self.hidden.len() <= MAX_LAYERS,
            "a network may have at most {MAX_LAYERS} layers"
        );
        ensure!(
            self.body.is_none() || self.conv.is_empty(),
            "a network may have `body` or `conv`, but not both"
        );
        let channels = self.conv.iter().map(|block| block.channels);
        let units = self.hidden.iter().map(|layer| layer.units);
        for width in channels.chain(units) {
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
            self.conv.iter().skip(1).all(|block| !block.whiten),
            "only the first convolution can whiten"
        );
        Ok(())
    }

    /// Adds the layers to `graph`, and returns the node of the features.
    pub(super) fn lower(&self, graph: &mut GraphBuilder, outputs: usize) -> NodeId {
        // Each place that can have dropout takes the next stream, whatever its rate.
        let mut streams = 0..;
        let mut dropout = |rate| Dropout {
            rate,
            stream: streams.next().unwrap_or_default(),
        };

        let mut top = match self.body {
            Some(body) => {
                let stages = body.lower(graph, self.global_pool == MapSummary::Average);
                stages[stages.len() - 1]
            }
            None => GraphBuilder::INPUT,
        };
        for (index, block) in self.conv.iter().enumerate() {
            let name = format!("conv.{index}");
            let role = if block.whiten {
                Role::Fixed
            } else {
                Role::Filter
            };
            let plan = ConvPlan {
                activation: block.activation,
                dropout: dropout(block.dropout),
                role,
                ..ConvPlan::new(3, 1, block.channels)
            };
            top = graph.conv([&name, &name], top, plan);
            if block.pool {
                top = graph.max_pool(top, 2);
            }
        }
        top = match self.global_pool {
            MapSummary::Flatten => graph.flatten(top),
            MapSummary::Average => graph.global_pool(top, Pooling::Average),
            MapSummary::Max => graph.global_pool(top, Pooling::Max),
        };
        top = graph.dropout(top, dropout(self.head_dropout));
        for (index, layer) in self.hidden.iter().enumerate() {
            top = graph.linear(&format!("linear.{index}"), top, layer.units, true);
            top = graph.dropout(top, dropout(layer.dropout));
        }
        graph.linear(
            &format!("linear.{}", self.hidden.len()),
            top,
            outputs,
            false,
        );

        // A head alone reads features already, and they know more than its hidden layers keep.
        if self.has_convolutions() {
            top
        } else {
            GraphBuilder::INPUT
        }
    }

    /// Replaces every rate that is not zero. A network with none gets `rate` before its first
    /// linear layer.
    #[must_use]
    pub(crate) fn with_dropout(mut self, rate: f64) -> Self {
        let mut replaced = false;
        for old in self.dropout_rates().filter(|old| **old > 0.0) {
            *old = rate;
            replaced = true;
        }
        if !replaced {
            self.head_dropout = rate;
        }
        self
    }

    fn dropout_rates(&mut self) -> impl Iterator<Item = &mut f64> {
        let conv = self.conv.iter_mut().map(|block| &mut block.dropout);
        let hidden = self.hidden.iter_mut().map(|layer| &mut layer.dropout);
        conv.chain(hidden).chain([&mut self.head_dropout])
    }

    /// Whether the first convolution's filters come from the training images' patches.
    pub(crate) fn whitens(&self) -> bool {
        self.conv.first().is_some_and(|block| block.whiten)
    }

    /// The smallest height and width that the poolings leave something of.
    pub(crate) fn smallest_side(&self) -> usize {
        let poolings = self.conv.iter().filter(|block| block.pool).count();
        2_usize.saturating_pow(poolings as u32)
    }

    /// Such as `convolutions 32-32p-64-64p, flattened, 128 hidden units`.
    pub(crate) fn summary(&self) -> String {
        let mut parts = Vec::new();
        if let Some(body) = self.body {
            parts.push(body.name().into());
        }
        if !self.conv.is_empty() {
            let blocks: Vec<String> = self.conv.iter().map(ConvBlock::summary).collect();
            parts.push(format!("convolutions {}", blocks.join("-")));
        }
        if self.has_convolutions() {
            parts.push(match self.global_pool {
                MapSummary::Flatten => "flattened".into(),
                MapSummary::Average => "global average".into(),
                MapSummary::Max => "global maximum".into(),
            });
        }
        for layer in &self.hidden {
            parts.push(format!("{} hidden units", layer.units));
        }
        if parts.is_empty() {
            "one linear map".into()
        } else {
            parts.join(", ")
        }
    }
}

impl ConvBlock {
    fn summary(&self) -> String {
        let whiten = if self.whiten { "w" } else { "" };
        let pool = if self.pool { "p" } else { "" };
        format!("{}{whiten}{pool}", self.channels)
    }
}
