//! What the Python package needs beyond the public interface. Internal: no stable interface.
//!
//! Weights cross as the network's flat array.

use std::path::Path;

use rayon::prelude::*;
use serde::Serialize;

pub use super::session::{Plan, Session};
use crate::Result;
use crate::base::files;
use crate::data::{Dataset, Samples};
use crate::model::{Frozen, Model, Space};
use crate::net::Runtime;
pub use crate::net::shared::*;
use crate::train::settings::{Augment, Facts, Recipe, Settings};
use crate::train::{Job, Learned, Splits};

/// A model's layers, with the normalisation before them.
#[derive(Serialize)]
pub struct ModelLayout<'a> {
    layout: Layout<'a>,
    vectors: bool,
    mirror_view: bool,
    /// The normalisation is `(value − centre) × scale`, by channel.
    centre: Vec<f32>,
    scale: Vec<f32>,
}

/// Whether a model reads feature vectors rather than images.
pub fn takes_vectors(model: &Model) -> bool {
    model.image_preprocess().is_vectors()
}

/// A model's layers and their weights.
pub fn network(model: &Model) -> (ModelLayout<'_>, &[f32]) {
    let network = &model.branches[0].encoder.network;
    let (centre, scale) = model.branches[0].preprocess.unit_normalisation();
    let layout = ModelLayout {
        layout: Layout::of(network),
        vectors: model.branches[0].preprocess.is_vectors(),
        mirror_view: model.branches[0].encoder.mirror_view,
        centre,
        scale,
    };
    (layout, &network.weights)
}

/// What a model's [`network`] reads, and the height, width and channels of each input: resized
/// images on the scale where white is 1, or vectors, or the backbone's features.
pub fn inputs(model: &Model, data: &Dataset, runtime: &Runtime) -> Result<(Vec<f32>, [usize; 3])> {
    let preprocess = &model.branches[0].preprocess;
    let inputs = Frozen::head_inputs(model.branches[0].frozen.as_ref(), data, runtime)?;
    let mut values = vec![0.0; data.len() * preprocess.len()];
    values
        .par_chunks_mut(preprocess.len())
        .enumerate()
        .try_for_each(|(index, out)| {
            let image = inputs.image(index)?;
            let image = preprocess
                .conform(&image)
                .map_err(|error| error.about(data.name(index)))?;
            for (at, value) in out.iter_mut().enumerate() {
                *value = image.pixels().unit(at);
            }
            runtime.monitor().check_stop()
        })?;
    Ok((values, model.branches[0].encoder.network.input))
}

/// `model` with new weights: its statistics and LDA are fitted to `data`, and its calibration to
/// `validation`.
pub fn refit(
    model: &Model,
    weights: Vec<f32>,
    data: &Dataset,
    validation: Option<&Dataset>,
    runtime: &Runtime,
) -> Result<Model> {
    let network = model.branches[0].encoder.network.with_weights(weights)?;
    let mut settings = Settings::default();
    // Nothing is held out of `data`, because the weights have seen all of it.
    settings.val_fraction = Some(0.0);
    settings.augment = Some(Augment::default());
    settings.dim = Some(model.dim(Space::Discriminant));
    settings.mirror_view = Some(model.branches[0].encoder.mirror_view);
    let splits = Splits::new(data, validation, &settings, false, runtime.monitor())?;
    let facts = Facts {
        images: splits.train.len(),
        classes: splits.train.classes().len(),
        input: network.input,
        vectors: model.branches[0].preprocess.is_vectors(),
        ..Facts::default()
    };
    let load = |data: &Dataset| {
        let inputs = Frozen::head_inputs(model.branches[0].frozen.as_ref(), data, runtime)?;
        Samples::load(&inputs, &model.branches[0].preprocess, runtime.monitor())
    };
    let job = Job {
        train: load(&splits.train)?,
        validation: splits.validation.as_ref().map(load).transpose()?,
        recipe: Recipe::new(settings.with_layers(&network.architecture), &facts)?,
        frozen: model.branches[0].frozen.clone(),
        preprocess: model.branches[0].preprocess.clone(),
        splits,
        facts,
    };
    let learned = Learned {
        network,
        history: Vec::new(),
        diverged: None,
    };
    Ok(job.conclude(learned, runtime)?.model)
}

/// Writes a file as the library does: an old one stays whole until the new one is complete.
pub fn write_file(path: &Path, bytes: &[u8]) -> Result<()> {
    files::write(path, bytes)
}
