//! What the Python package needs beyond the public interface. Internal: no stable interface.
//!
//! Weights cross as the network's flat array.

use std::path::Path;
use std::sync::Arc;

use rayon::prelude::*;
use serde::Serialize;

pub use super::session::{Briefing, Session};
use crate::Result;
use crate::base::files;
use crate::data::Dataset;
use crate::model::{Branch, Descriptors, Frozen, Model};
use crate::net::Runtime;
pub use crate::net::{
    Batch, Blueprint, Device, DeviceBackbone, DeviceInfo, DeviceNetwork, Engine, Inferred, Layout,
    Learner, Share, Snapshot, State,
};
use crate::train::{Job, Learned, Screened, Settings, Splits, conclude};

/// A branch's layers, with the normalisation before them.
#[derive(Serialize)]
pub struct BranchLayout<'a> {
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

/// The layers of each of a model's branches, and all their weights.
pub fn network(model: &Model) -> (Vec<BranchLayout<'_>>, Vec<f32>) {
    let mut layouts = Vec::new();
    let mut weights = Vec::new();
    for branch in &model.branches {
        let (centre, scale) = branch.preprocess.unit_normalisation();
        layouts.push(BranchLayout {
            layout: Layout::of(&branch.encoder.network),
            vectors: branch.preprocess.is_vectors(),
            mirror_view: branch.encoder.mirror_view,
            centre,
            scale,
        });
        weights.extend(&branch.encoder.network.weights);
    }
    (layouts, weights)
}

/// What a model's [`network`] reads, and the height, width and channels of each input: resized
/// images on the scale where white is 1, or vectors, or the backbone's features. The inputs of
/// several branches lie side by side in one vector.
pub fn inputs(model: &Model, data: &Dataset, runtime: &Runtime) -> Result<(Vec<f32>, [usize; 3])> {
    let parts = model
        .branches
        .iter()
        .map(|branch| inputs_of(branch, data, runtime));
    let parts: Vec<Descriptors> = parts.collect::<Result<_>>()?;
    let joined = Descriptors::side_by_side(&Vec::from_iter(&parts));
    let shape = match &model.branches[..] {
        [only] => only.encoder.network.input,
        _ => [1, 1, joined.dim()],
    };
    Ok((joined.values().to_vec(), shape))
}

fn inputs_of(branch: &Branch, data: &Dataset, runtime: &Runtime) -> Result<Descriptors> {
    let preprocess = &branch.preprocess;
    let inputs = Frozen::head_inputs(branch.frozen.as_ref(), data, runtime)?;
    let mut values = vec![0.0; data.len() * preprocess.len()];
    values
        .par_chunks_mut(preprocess.len())
        .enumerate()
        .try_for_each(|(index, out)| {
            let image = inputs.input(index, preprocess)?;
            for (at, value) in out.iter_mut().enumerate() {
                *value = image.pixels().unit(at);
            }
            runtime.monitor().check_stop()
        })?;
    Ok(Descriptors::new(preprocess.len(), values))
}

/// `model` with new weights: its statistics and LDA are fitted to `data`, and its calibration to
/// `validation`. Several branches are fitted one by one, and joined anew.
pub fn refit(
    model: &Model,
    mut weights: Vec<f32>,
    data: &Dataset,
    validation: Option<&Dataset>,
    runtime: &Runtime,
) -> Result<Model> {
    let screened = Screened::new(data, validation, false, runtime.monitor())?;
    let settings = Settings {
        // Nothing is held out, because the weights have seen all of it.
        val_fraction: Some(0.0),
        ..Settings::default()
    };
    let splits = Arc::new(Splits::of(&screened, &settings)?);
    let mut branches = Vec::new();
    for (index, branch) in model.branches.iter().enumerate() {
        let old = &branch.encoder.network;
        // The last branch takes all that is left, so that a wrong count is noticed.
        let is_last = index + 1 == model.branches.len();
        let count = if is_last {
            weights.len()
        } else {
            old.weight_count().min(weights.len())
        };
        let learned = Learned {
            network: old.with_weights(weights.drain(..count).collect())?,
            history: Vec::new(),
            diverged: None,
        };
        let job = Arc::new(Job::to_refit(branch, splits.clone(), runtime)?);
        branches.push(job.finish(learned, runtime)?);
    }
    Ok(conclude(branches, false, runtime)?.model)
}

/// Writes a file as the library does: an old one stays whole until the new one is complete.
pub fn write_file(path: &Path, bytes: &[u8]) -> Result<()> {
    files::write(path, bytes)
}
