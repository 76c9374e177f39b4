//! Validating and calibrating a head without giving up any image: each fold is described by
//! another head, which never saw it.

use siamlda_linalg::Matrix;

use super::job::Job;
use super::settings::{Facts, Recipe};
use super::{Folds, Progress, Splits, Trainer, initial_state};
use crate::Result;
use crate::data::Rows;
use crate::model::{Both, Descriptors, Evaluation, Model, OutOfFold};
use crate::net::{Network, Runtime};
use crate::stats::lda::{Scatter, whitener};

/// Each head then learns from four fifths of the images, and scores nearly as the model would.
pub(super) const FOLDS: usize = 5;

/// A head that was trained without one fold.
struct Head {
    model: Model,
    /// The rows that it learned from.
    train: Vec<usize>,
    /// The rows of the fold, and their descriptors in the head's own spaces.
    held: Vec<usize>,
    descriptors: Both<Descriptors>,
}

/// The folds of the training images, for a head that has no validation images, if there are enough
/// to learn from without any one fold.
pub(super) fn folds_of(splits: &Splits, recipe: &Recipe) -> Option<Folds> {
    // A head that starts from earlier weights may have seen its fold through them.
    if splits.validation.is_some() || !recipe.network.is_head() || recipe.earlier.is_some() {
        return None;
    }
    let groups = splits.train.group_numbers().into_iter().max()? + 1;
    Folds::new(&splits.train, FOLDS.min(groups), recipe.seed).ok()
}

impl Job {
    pub(crate) fn folds(&self) -> Option<Folds> {
        folds_of(&self.splits, &self.recipe)
    }

    /// Calibrates `model`, and scores every training image out of fold.
    pub(super) fn cross_fit(
        &self,
        model: &mut Model,
        folds: &Folds,
        runtime: &Runtime,
    ) -> Result<Evaluation> {
        let monitor = runtime.monitor();
        let quiet = runtime.silenced();
        folds.warn_of_lone_classes(&self.splits.train, monitor);
        let mut heads = Vec::new();
        let mut descriptors = model.no_descriptors();
        let mut labels = Vec::new();
        for fold in 0..folds.count {
            let (train, held) = folds.rows(fold);
            let head = self.head(train, held, &quiet)?;
            self.carry(&head, model, &mut descriptors, &mut labels, &quiet)?;
            heads.push(head);
            monitor.progress("cross-fitting", "folds", fold + 1, folds.count)?;
        }
        if self.recipe.held_out_units {
            let factors = model.factors_to_held_out_units(&descriptors, &labels);
            *model = model.scaled(&factors)?;
            descriptors = descriptors.scaled(&factors);
            for head in &mut heads {
                head.model = head.model.scaled(&factors)?;
                head.descriptors = head.descriptors.scaled(&factors);
            }
        }
        model.calibrate_on(&descriptors, &labels, monitor);

        let mut pool = OutOfFold::new(&self.splits.train, &model.classes, folds.method())?;
        for mut head in heads {
            // Every head measures in within-class deviations, so one calibration suits them all.
            head.model.calibration = model.calibration.clone();
            pool.add_described(&head.model, &head.held, head.descriptors)?;
        }
        pool.finish()
    }

    fn head(&self, train: Vec<usize>, held: Vec<usize>, runtime: &Runtime) -> Result<Head> {
        let all = self.training_rows();
        // A class that lies wholly in the fold drops out, and the others are numbered anew.
        let data = self.splits.train.subset(&train);
        let rows = Rows {
            labels: (0..data.len()).filter_map(|at| data.label(at)).collect(),
            ..all.pick(&train)
        };
        let facts = Facts {
            classes: data.classes().len(),
            ..self.facts.clone()
        };
        let recipe = Recipe::new(self.recipe.settings.clone(), &facts)?;
        let network = learn_quietly(&recipe, &rows, runtime)?;
        let model = Model {
            classes: data.classes().to_vec(),
            counts: data.class_counts(),
            ..self.fitted_model(network, &rows, runtime)?
        };
        Ok(Head {
            descriptors: model.describe_rows(&[all.pick(&held)], runtime)?,
            model,
            train,
            held,
        })
    }

    /// Carries a head's descriptors of its fold into `model`'s spaces, and adds those of the
    /// classes that it knows to `descriptors` and `labels`.
    fn carry(
        &self,
        head: &Head,
        model: &Model,
        descriptors: &mut Both<Descriptors>,
        labels: &mut Vec<usize>,
        runtime: &Runtime,
    ) -> Result<()> {
        let train = [self.training_rows().pick(&head.train)];
        let from = head.model.describe_rows(&train, runtime)?.discriminant;
        let to = model.describe_rows(&train, runtime)?.discriminant;
        let discriminant = carried(&head.descriptors.discriminant, &from, &to)?;

        let held = self.splits.train.subset(&head.held);
        for (at, own_label) in held.labels_in(&head.model.classes).into_iter().enumerate() {
            let Some(own_label) = own_label else { continue };
            let label = self.splits.labels[head.held[at]];
            // The features spaces share their axes, but the model's means have seen these images.
            let own_mean = head.model.means.features.row(own_label);
            let mean = model.means.features.row(label);
            let mut features = head.descriptors.features.row(at).to_vec();
            for (value, (own_mean, mean)) in features.iter_mut().zip(own_mean.iter().zip(mean)) {
                *value += mean - own_mean;
            }
            descriptors.discriminant.extend(discriminant.row(at));
            descriptors.features.extend(&features);
            labels.push(label);
        }
        Ok(())
    }
}

/// Trains without validation or checkpoints.
pub(super) fn learn_quietly(
    recipe: &Recipe,
    rows: &Rows<'_>,
    runtime: &Runtime,
) -> Result<Network> {
    let mut learner = recipe.learner(initial_state(recipe, rows)?, runtime)?;
    let trainer = Trainer::new(recipe, rows, &mut *learner, Progress::default());
    let learned = trainer.run(runtime)?;
    learned.diverged.map_or(Ok(learned.network), Err)
}

/// `points` after the affine map that best takes the rows of `from` to those of `to`.
fn carried(points: &Descriptors, from: &Descriptors, to: &Descriptors) -> Result<Descriptors> {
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
    let values = Matrix::from_fn(moved.rows(), moved.cols(), uncentred).to_f32();
    Ok(Descriptors::new(moved.cols(), values))
}
