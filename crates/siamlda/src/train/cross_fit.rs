//! Held-out descriptors without giving up any image: each fold is described by a head that never
//! saw it.

use siamlda_linalg::Matrix;

use super::job::{Job, describe};
use super::{Progress, Trainer, initial_state};
use crate::Result;
use crate::data::{Dataset, Rows, hold_out};
use crate::model::{Both, Descriptors, Model};
use crate::net::Runtime;
use crate::stats::lda::{Scatter, whitener};

/// The last fold always trains, so that every head knows every class.
const FOLDS: usize = 5;

impl Job {
    /// The images that were held out in turn, and their descriptors in the spaces of `model`.
    pub(super) fn cross_fit(
        &self,
        model: &Model,
        runtime: &Runtime,
    ) -> Result<Option<(Dataset, Both<Descriptors>)>> {
        let all = self.training_rows();
        let data = &self.splits.train;
        let mut waiting: Vec<usize> = (0..all.len()).collect();
        let mut done = Vec::new();
        let mut descriptors = model.no_descriptors();
        for fold in 0..FOLDS - 1 {
            let share = 1.0 / (FOLDS - fold) as f64;
            let (kept, held) = hold_out(&data.subset(&waiting), share, self.recipe.seed);
            let held: Vec<usize> = held.iter().map(|&at| waiting[at]).collect();
            waiting = kept.iter().map(|&at| waiting[at]).collect();
            if !held.is_empty() {
                let train = all.pick(&[&waiting[..], &done].concat());
                let unseen = all.pick(&held);
                let quiet = runtime.silenced();
                descriptors.append(&self.describe_unseen(model, &train, &unseen, &quiet)?);
            }
            done.extend(held);
            runtime
                .monitor()
                .progress("cross-fitting", "folds", fold + 1, FOLDS - 1)?;
        }
        Ok((!done.is_empty()).then(|| (data.subset(&done), descriptors)))
    }

    /// Trains a head on `train`, and carries its descriptors of `unseen` into `model`'s spaces.
    fn describe_unseen(
        &self,
        model: &Model,
        train: &Rows<'_>,
        unseen: &Rows<'_>,
        runtime: &Runtime,
    ) -> Result<Both<Descriptors>> {
        let recipe = &self.recipe;
        let mut learner = recipe.learner(initial_state(recipe, train)?, runtime)?;
        let learned =
            Trainer::new(recipe, train, &mut *learner, Progress::default()).run(runtime)?;
        drop(learner);
        if let Some(error) = learned.diverged {
            return Err(error);
        }
        let other = self.fitted_model(learned.network, train, runtime)?;
        let own = describe(&other, unseen, runtime)?;

        let mut moved = model.no_descriptors();
        let from = describe(&other, train, runtime)?.discriminant;
        let to = describe(model, train, runtime)?.discriminant;
        moved
            .discriminant
            .extend(&carried(&own.discriminant, &from, &to)?);
        // The features spaces share their axes, but the model's means have seen these images.
        for (row, &label) in own.features.rows().zip(&unseen.labels) {
            let means = other
                .means
                .features
                .row(label)
                .iter()
                .zip(model.means.features.row(label));
            let shifted = row
                .iter()
                .zip(means)
                .map(|(value, (from, to))| value - from + to);
            moved.features.extend(&shifted.collect::<Vec<f32>>());
        }
        Ok(moved)
    }
}

/// `points` after the affine map that best takes the rows of `from` to those of `to`.
fn carried(points: &Descriptors, from: &Descriptors, to: &Descriptors) -> Result<Vec<f32>> {
    let one_class = vec![0; from.rows().len()];
    let from = Scatter::from_f32(from.values(), from.dim(), &one_class);
    let to = Scatter::from_f32(to.values(), to.dim(), &one_class);
    // Least squares: the map is cov(from)⁻¹ · cov(from, to).
    let inverse_root = whitener(&from.shrunk(0.0))?;
    let products = from.residuals.transpose_mul(&to.residuals);
    let covariance = products.scaled(1.0 / one_class.len() as f64);
    let centred = Matrix::from_fn(points.rows().len(), points.dim(), |row, axis| {
        f64::from(points.row(row)[axis]) - from.centre[axis]
    });
    let moved = centred
        .mul_transpose(&inverse_root)
        .mul(&inverse_root.mul(&covariance));
    let uncentred = |row, axis| moved[(row, axis)] + to.centre[axis];
    Ok(Matrix::from_fn(moved.rows(), moved.cols(), uncentred).to_f32())
}
