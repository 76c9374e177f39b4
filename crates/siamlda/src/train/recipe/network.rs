//! The network that the settings ask for, and the size of its input.

use std::path::Path;

use super::{Facts, defaults};
use crate::base::error::ensure;
use crate::data::ImageSize;
use crate::net::Architecture;
use crate::train::settings::{AUTO, Dropout, Settings};
use crate::{Error, Result};

/// The name of the closed-form shrinkage LDA, which has no layer to train.
pub(crate) const CLOSED_FORM: &str = "lda";

/// A network that the user chose.
pub(in crate::train) struct Named {
    architecture: Architecture,
    /// The size that a network of the paper was made for.
    paper_size: Option<ImageSize>,
}

/// `None` if the network is to be chosen from the data.
pub(in crate::train) fn named(given: &Settings) -> Result<Option<Named>> {
    let of_any_size = |architecture| Named {
        architecture,
        paper_size: None,
    };
    let name = given.arch.as_deref().unwrap_or(AUTO);
    if let Some(architecture) = given.network.clone() {
        return Ok(Some(of_any_size(architecture)));
    }
    if let Some((architecture, [height, width, _])) = Architecture::paper(name) {
        return Ok(Some(Named {
            architecture,
            paper_size: Some(ImageSize::new(height, width)),
        }));
    }
    if let Some(architecture) = Architecture::well_known(name) {
        return Ok(Some(of_any_size(architecture)));
    }
    let path = Path::new(name);
    let architecture = match name {
        AUTO => return Ok(None),
        CLOSED_FORM => Architecture::default(),
        _ if name.ends_with(".toml") || path.is_file() => Architecture::read(path)?,
        _ => {
            return Err(Error::invalid(format_args!(
                "unknown network {name:?}; use auto, mnist, cifar10, stl10, resnet18, \
                 mobilenetv4-small, lda or a .toml file"
            )));
        }
    };
    Ok(Some(of_any_size(architecture)))
}

/// Returns the layers with their dropout, and the settings that describe them.
pub(super) fn choose(given: &Settings, facts: &Facts) -> Result<(Architecture, Settings)> {
    let named = named(given)?;
    // Table 1's rates cost accuracy in runs of our length.
    let from_paper = named
        .as_ref()
        .is_some_and(|named| named.paper_size.is_some());
    let usual_dropout = if from_paper {
        Dropout::Rate(0.0)
    } else {
        Dropout::Table
    };
    let dropout = given.dropout.unwrap_or(usual_dropout);
    let described = match (named, &facts.earlier) {
        (Some(named), _) => named.architecture,
        (None, Some(earlier)) => earlier.architecture.clone(),
        (None, None) if facts.patch_scores > 0 => Architecture::default(),
        (None, None) => defaults::network(facts),
    };
    ensure!(
        !facts.vectors || !described.has_convolutions(),
        "a network with convolutions cannot read feature vectors or a backbone's features; use \
         `arch=auto` or `arch=lda`"
    );
    ensure!(
        facts.patch_scores == 0 || described == Architecture::default(),
        "patch scores go to an LDA; drop `arch=`, or set patches to false"
    );
    let settings = Settings {
        arch: given.arch.clone().or_else(|| Some(AUTO.into())),
        network: Some(described.clone()),
        dropout: Some(dropout),
        ..Settings::default()
    };
    let architecture = match dropout {
        Dropout::Rate(rate) => described.with_dropout(rate),
        Dropout::Table => described,
    };
    Ok((architecture, settings))
}

impl Settings {
    /// The size that images of this typical size are resized to, without a backbone.
    pub(crate) fn input_size(&self, typical: (usize, usize)) -> Result<ImageSize> {
        let named = named(self)?;
        let smallest_side = named
            .as_ref()
            .map_or(1, |named| named.architecture.smallest_side());
        let chosen = self.img_size.or(named.and_then(|named| named.paper_size));
        Ok(chosen.unwrap_or_else(|| defaults::image_size(typical, smallest_side)))
    }
}
