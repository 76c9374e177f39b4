//! A pretrained network as a graph to go on training.

use super::convolutional::body_of;
use super::source::{self, locate};
use super::weights::Weights;
use crate::base::error::ensure;
use crate::base::files;
use crate::data::image::Preprocess;
use crate::data::{Dataset, ImageSize, fit_preprocess};
use crate::net::{Architecture, MapSummary, Network};
use crate::{Error, Monitor, Result};

const CHOICE: &str = "only mobilenetv4-small and resnet18 can be fine-tuned, by name or from a \
                      folder with their weights; drop `fine_tune=True` to use it frozen";

/// The network that `spec` names, as [`Backbone::open`](super::Backbone::open) takes it. Its last
/// layer is a placeholder of one output.
pub(crate) fn open(spec: &str, size: ImageSize, monitor: &dyn Monitor) -> Result<Network> {
    // This spares a download that could only end in the same message.
    let is_named_transformer = source::named(spec).is_some() && spec.starts_with("dinov2");
    ensure!(!is_named_transformer, "{spec}: {CHOICE}");
    let path = locate(spec, monitor)?;
    if !source::is_safetensors(&path) {
        return Err(Error::file(&path, CHOICE));
    }
    read(&files::read(&path)?, size).map_err(|error| error.about(path.display()))
}

/// Downloads a named network, unless it is in the cache. It fails offline.
pub(crate) fn is_available(name: &str, monitor: &dyn Monitor) -> Result<()> {
    locate(name, monitor).map(drop)
}

/// The range and the resize rule of the training images, with the normalisation of pretraining.
pub(crate) fn preprocess(
    spec: &str,
    train: &Dataset,
    size: ImageSize,
    monitor: &dyn Monitor,
) -> Result<Preprocess> {
    ensure!(
        !train.is_vectors(),
        "a backbone reads images, and these are feature vectors; drop `fine_tune=True`"
    );
    let [mean, std] = source::normalisation(&locate(spec, monitor)?)?;
    // The size affects only the mean and deviation, which are replaced, so a small one will do.
    let fitted = fit_preprocess(train, (8, 8), Some(mean.len()), monitor)?;
    let preprocess = Preprocess {
        height: size.height,
        width: size.width,
        mean,
        std,
        ..fitted
    };
    preprocess.validate()?;
    Ok(preprocess)
}

fn read(bytes: &[u8], size: ImageSize) -> Result<Network> {
    let stored = Weights::new(bytes)?;
    let body = body_of(&stored).ok_or_else(|| Error::invalid(CHOICE))?;
    // The maximum keeps the evidence of a small part, which an average would dilute.
    let architecture = Architecture {
        global_pool: MapSummary::Max,
        ..Architecture::of(body)
    };
    let network = Network::plan(architecture, [size.height, size.width, 3], 1)?;
    network.with_weights(stored.into_network(&network)?)
}
