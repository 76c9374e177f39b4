//! A pretrained network as our own graph, with its batch norms unfolded, so that it can be trained.

use super::mobilenet::{self, stored_as};
use super::weights::Weights;
use super::{IMAGENET_MEAN, IMAGENET_STD, locate, resnet};
use crate::base::error::ensure;
use crate::base::files;
use crate::data::image::Preprocess;
use crate::data::{Dataset, ImageSize, fit_preprocess};
use crate::net::{Architecture, Body, Conv, MapSummary, Network};
use crate::{Error, Monitor, Result};

const AFTER_POOLING: [&str; 4] = ["fc.", "conv_head.", "norm_head.", "classifier."];
const CHOICE: &str = "only mobilenetv4-small and resnet18 can be fine-tuned, by name or from a \
                      folder with their weights; drop `fine_tune=True` to use it frozen";

/// The network that `spec` names, as [`Backbone::open`](super::Backbone::open) takes it. Its last
/// layer is a placeholder of one output.
pub(crate) fn open(spec: &str, size: ImageSize, monitor: &dyn Monitor) -> Result<Network> {
    // This spares a download that could only end in the same message.
    ensure!(spec != "dinov2-small", "{spec}: {CHOICE}");
    let path = locate(spec, monitor)?;
    if path.extension() != Some("safetensors".as_ref()) {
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
    train: &Dataset,
    size: ImageSize,
    monitor: &dyn Monitor,
) -> Result<Preprocess> {
    ensure!(
        !train.is_vectors(),
        "a backbone reads images, and these are feature vectors; drop `fine_tune=True`"
    );
    // The size affects only the mean and deviation, which are replaced, so a small one will do.
    let fitted = fit_preprocess(train, (8, 8), Some(IMAGENET_MEAN.len()), monitor)?;
    let preprocess = Preprocess {
        height: size.height,
        width: size.width,
        mean: IMAGENET_MEAN.into(),
        std: IMAGENET_STD.into(),
        ..fitted
    };
    preprocess.validate()?;
    Ok(preprocess)
}

fn read(bytes: &[u8], size: ImageSize) -> Result<Network> {
    let mut stored = Weights::new(bytes)?;
    let body = if resnet::recognises(&stored) {
        Body::ResNet18
    } else if mobilenet::recognises(&stored) {
        Body::MobileNetV4Small
    } else {
        return Err(Error::invalid(CHOICE));
    };
    // The maximum keeps the evidence of a small part, which an average would dilute.
    let architecture = Architecture {
        global_pool: MapSummary::Max,
        ..Architecture::of(body)
    };
    let network = Network::plan(architecture, [size.height, size.width, 3], 1)?;
    let mut weights = vec![0.0; network.weight_count()];
    for (_, conv) in network.convs() {
        take_convolution(&mut stored, conv, &mut weights)?;
    }
    let is_unneeded = |name: &str| {
        AFTER_POOLING.iter().any(|layer| name.starts_with(layer))
            || name.ends_with(".num_batches_tracked")
    };
    stored.finish(is_unneeded)?;
    ensure!(
        weights.iter().all(|weight| weight.is_finite()),
        "has weights that are not finite"
    );
    network.with_weights(weights)
}

fn take_convolution(stored: &mut Weights, conv: &Conv, weights: &mut [f32]) -> Result<()> {
    let ([name, norm_name], shape) = stored_as(conv);
    let [outputs, inputs, height, width] = shape;
    let taps = height * width;
    let theirs = stored.take(&format!("{name}.weight"), &shape)?;
    // PyTorch has [output][input][tap], and we store [tap][input][output].
    for (at, ours) in conv.filter.of_mut(weights).iter_mut().enumerate() {
        let output = at % outputs;
        let input = at / outputs % inputs;
        let tap = at / (outputs * inputs);
        *ours = theirs[(output * inputs + input) * taps + tap];
    }
    let norm = &conv.norm;
    for (part, slot) in [
        ("weight", &norm.gain),
        ("bias", &norm.bias),
        ("running_mean", &norm.mean),
        ("running_var", &norm.variance),
    ] {
        let values = stored.take(&format!("{norm_name}.{part}"), &[outputs])?;
        slot.of_mut(weights).copy_from_slice(&values);
    }
    Ok(())
}
