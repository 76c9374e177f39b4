//! Held-out descriptors without giving up any image: each fold is described by a head that never saw it.

use std::sync::Arc;

use siamlda_linalg::Matrix;

use super::fit::fit;
use super::job::{Job, describe};
use super::trainer::Trainer;
use crate::data::{Dataset, hold_out};
use crate::model::{Both, Descriptors, Model};
use crate::net::Runtime;
use crate::stats::lda::{Scatter, whitener};
use crate::{Result, Silent};

/// The last fold always trains, so that every head knows every class.
const FOLDS: usize = 5;

impl Job {
    /// The images that were held out in turn, and their descriptors, carried into the spaces of `model`.
    pub(super) fn cross_fit(
        &self,
        model: &Model,
        runtime: &Runtime,
    ) -> Result<Option<(Dataset, Both<Descriptors>)>> {
        let (all, data, quiet) = (
            self.training_rows(),
            &self.splits.train,
            runtime.clone().with_monitor(Arc::new(Silent)),
        );
        let (mut waiting, mut done): (Vec<usize>, Vec<usize>) =
            ((0..all.len()).collect(), Vec::new());
        let mut descriptors = model.no_descriptors();
        for fold in 0..FOLDS - 1 {
            let (kept, held) = hold_out(
                &data.subset(&waiting),
                1.0 / (FOLDS - fold) as f64,
                self.recipe.seed,
            );
            let [kept, held]: [Vec<usize>; 2] =
                [kept, held].map(|part| part.iter().map(|&at| waiting[at]).collect());
            if !held.is_empty() {
                let (train, unseen) = (all.pick(&[&kept[..], &done].concat()), all.pick(&held));
                let mut trainer = Trainer::new(&self.recipe, &train, &quiet)?;
                trainer.run(None, None, 0, &quiet)?;
                let other = self.model(fit(
                    &mut trainer.engine,
                    &trainer.network,
                    &self.recipe,
                    &train,
                    &Silent,
                )?);
                let [from, to] = [
                    describe(&other, &train, &quiet)?,
                    describe(model, &train, &quiet)?,
                ];
                let own = describe(&other, &unseen, &quiet)?;
                descriptors.discriminant.extend(&carried(
                    &own.discriminant,
                    &from.discriminant,
                    &to.discriminant,
                )?);
                // The features spaces share their axes, but the model's means and whitening have seen these images.
                for (row, &label) in own.features.rows().zip(&unseen.labels) {
                    let means = other
                        .means
                        .features
                        .row(label)
                        .iter()
                        .zip(model.means.features.row(label));
                    let moved: Vec<f32> = row
                        .iter()
                        .zip(means)
                        .map(|(value, (from, to))| value - from + to)
                        .collect();
                    descriptors.features.extend(&moved);
                }
            }
            waiting = kept;
            done.extend(held);
            runtime
                .monitor()
                .progress("cross-fitting", "folds", fold + 1, FOLDS - 1)?;
        }
        Ok((!done.is_empty()).then(|| (data.subset(&done), descriptors)))
    }
}

/// `points` after the affine map that best takes the rows of `from` to those of `to`.
fn carried(points: &Descriptors, from: &Descriptors, to: &Descriptors) -> Result<Vec<f32>> {
    let one_class = vec![0; from.rows().len()];
    let [from, to] =
        [from, to].map(|rows| Scatter::from_f32(rows.values(), rows.dim(), &one_class));
    let inverse_root = whitener(&from.shrunk(0.0))?;
    let covariance = from
        .residuals
        .transpose_mul(&to.residuals)
        .scaled(1.0 / one_class.len() as f64);
    let centred = Matrix::from_fn(points.rows().len(), points.dim(), |i, j| {
        f64::from(points.row(i)[j]) - from.centre[j]
    });
    let moved = centred
        .mul_transpose(&inverse_root)
        .mul(&inverse_root.mul(&covariance));
    Ok(Matrix::from_fn(moved.rows(), moved.cols(), |i, j| {
        moved[(i, j)] + to.centre[j]
    })
    .to_f32())
}
