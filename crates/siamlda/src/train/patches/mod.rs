//! Learning on a frozen transformer's patches, before they are pooled.
//!
//! The [patch layer](crate::model::backbone::PatchLayer) adds a score for each class to the
//! backbone's features. It knows its own images too well, so the head is fitted to scores from
//! layers that never saw them: that is stacking, and [`stack`] does the same with the pooled
//! features.

mod learn;
mod stack;
mod standardisation;
mod tokens;

use std::sync::Arc;

use rayon::prelude::*;

use self::learn::{Examples, Layers};
pub(super) use self::stack::stack;
pub(super) use self::tokens::TokenStore;
use self::tokens::Tokens;
use super::Splits;
use super::plan::Inputs;
use crate::Result;
use crate::data::Dataset;
use crate::data::sample_rows;
use crate::model::Frozen;
use crate::model::backbone::{PatchLayer, PatchPlan};
use crate::net::Runtime;

/// Training's time grows with the classes. Beyond this many, a head reads the pooled features alone.
pub(super) const MOST_CLASSES: usize = 200;
const FOLDS: usize = 3;
/// A class's score comes from this share of the patches, but a defect does not grow with the frame.
const SHARE_OF_BEST: f32 = 0.02;
const MOST_BEST: usize = 4;
/// The images beyond the store's capacity are read so many at a time.
const IMAGES_IN_TURN: usize = 16;

/// Each image's fold. Where there are too few groups to divide, none is in any.
pub(super) fn folds_of(data: &Dataset, seed: u64) -> Vec<usize> {
    let none = |_| vec![usize::MAX; data.len()];
    data.folds(FOLDS, seed).unwrap_or_else(none)
}

/// Trains on as many of the training images as the store holds, from each class in turn.
pub(super) fn learn(
    store: &TokenStore,
    splits: &Splits,
    seed: u64,
    runtime: &Runtime,
) -> Result<Inputs> {
    let classes = splits.train.classes();
    let rows = sample_rows(&splits.labels, store.capacity.max(2 * classes.len()));
    let sample = splits.train.subset(&rows);
    let tokens = store.of(&sample, runtime)?;
    let labels: Vec<usize> = rows.iter().map(|&row| splits.labels[row]).collect();
    let share = (SHARE_OF_BEST * tokens[0].patches() as f32).round() as usize;
    let examples = Examples {
        tokens: &tokens,
        labels: &labels,
        classes: classes.len(),
        folds: &folds_of(&sample, seed),
        layers: FOLDS + 1,
        best: share.clamp(1, MOST_BEST),
    };
    let scorer = Scorer::new(&examples, examples.learn(seed, runtime)?);

    let dim = tokens[0].pooled.len() + classes.len();
    let mut train = vec![Vec::new(); splits.train.len()];
    let out_of_fold = tokens.par_iter().zip(examples.folds);
    let out_of_fold = out_of_fold.map(|(tokens, &fold)| scorer.features(tokens, fold, runtime));
    for (&row, features) in rows.iter().zip(out_of_fold.collect::<Vec<_>>()) {
        train[row] = features;
    }
    let others: Vec<usize> = (0..train.len())
        .filter(|&row| train[row].is_empty())
        .collect();
    let unseen = scorer.features_of_unseen(store, &splits.train.subset(&others), runtime)?;
    for (row, features) in others.into_iter().zip(unseen) {
        train[row] = features;
    }
    let of_validation = |data: &Dataset| {
        Dataset::from_vectors(
            dim,
            scorer.features_of_unseen(store, data, runtime)?.concat(),
        )
    };

    let last_layer = FOLDS * classes.len() * tokens[0].width();
    let layer = PatchLayer {
        plan: PatchPlan {
            classes: classes.to_vec(),
            best: examples.best,
        },
        weights: scorer.layers.weights[last_layer..].to_vec(),
    };
    Ok(Inputs {
        frozen: Some(Frozen {
            backbone: store.frozen.backbone.with_patch_layer(Some(layer)),
            ..store.frozen.clone()
        }),
        train: Dataset::from_vectors(dim, train.concat())?,
        validation: splits.validation.as_ref().map(of_validation).transpose()?,
    })
}

/// Trained layers, ready to give features.
struct Scorer {
    layers: Layers,
    classes: usize,
    best: usize,
    /// Folds × classes: whether that fold's layer had any image of the class.
    has_learnt: Vec<bool>,
}

impl Scorer {
    fn new(examples: &Examples<'_>, layers: Layers) -> Self {
        let classes = examples.classes;
        let mut has_learnt = vec![false; FOLDS * classes];
        for (&label, &own_fold) in examples.labels.iter().zip(examples.folds) {
            for fold in (0..FOLDS).filter(|&fold| fold != own_fold) {
                has_learnt[fold * classes + label] = true;
            }
        }
        Self {
            layers,
            classes,
            best: examples.best,
            has_learnt,
        }
    }

    /// An image's pooled features, and then its scores by the layer of its `fold`, or else by the
    /// last. They are less the last layer's biases, which a model does not store.
    fn features(&self, tokens: &Tokens, fold: usize, runtime: &Runtime) -> Vec<f32> {
        let pooled = self.layers.pool(tokens, self.best, runtime);
        let mut features = tokens.pooled.clone();
        for class in 0..self.classes {
            let last = FOLDS * self.classes + class;
            let own = (fold < FOLDS).then(|| fold * self.classes + class);
            let (_, score) = pooled[own.filter(|&unit| self.has_learnt[unit]).unwrap_or(last)];
            features.push(score - self.layers.biases[last]);
        }
        features
    }

    fn features_of_unseen(
        &self,
        store: &TokenStore,
        data: &Dataset,
        runtime: &Runtime,
    ) -> Result<Vec<Vec<f32>>> {
        let mut all = Vec::new();
        for rows in Vec::from_iter(0..data.len()).chunks(IMAGES_IN_TURN) {
            let tokens: Vec<Arc<Tokens>> = store.of(&data.subset(rows), &runtime.silenced())?;
            all.par_extend(
                tokens
                    .par_iter()
                    .map(|tokens| self.features(tokens, FOLDS, runtime)),
            );
            runtime
                .monitor()
                .progress("backbone", "images", all.len(), data.len())?;
        }
        Ok(all)
    }
}
