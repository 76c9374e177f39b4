//! Validating and calibrating a head without giving up any image: each fold is described by
//! another head, which never saw it.

use super::fit::nearest_means;
use super::recipe::Facts;
use super::{Fold, Folds, Job, Progress, Recipe, Splits, Trainer, initial_state};
use crate::Result;
use crate::data::Rows;
use crate::model::{Both, Descriptors, Model};
use crate::net::Runtime;
use crate::score::alignment::Alignment;

/// Each head then learns from four fifths of the images, and scores nearly as the model would.
pub(super) const FOLDS: usize = 5;

/// A head that was trained without one fold.
pub(super) struct FoldHead {
    model: Model,
    /// The rows of the fold, and their descriptors in the head's own spaces.
    pub held: Vec<usize>,
    descriptors: Both<Descriptors>,
}

impl Job {
    /// The folds of the training images, for a head that has no validation images, if there are
    /// enough to learn from without any one fold.
    pub(crate) fn folds(&self) -> Option<Folds> {
        let Self { splits, recipe, .. } = self;
        // A head that starts from earlier weights may have seen its fold through them.
        if splits.validation.is_some() || !recipe.network.is_head() || recipe.earlier.is_some() {
            return None;
        }
        let groups = splits.train.group_numbers().into_iter().max()? + 1;
        Folds::new(&splits.train, FOLDS.min(groups), recipe.seed).ok()
    }

    /// Trains a head by `recipe` without each fold of the training images.
    pub(super) fn cross_fit(
        &self,
        recipe: &Recipe,
        folds: &Folds,
        runtime: &Runtime,
    ) -> Result<Vec<FoldHead>> {
        folds.each(|fold| {
            let done = fold.index + 1;
            let head = self.head_without(fold, recipe, &runtime.silenced())?;
            let monitor = runtime.monitor();
            monitor.progress("cross-fitting", "folds", done, folds.count)?;
            Ok(head)
        })
    }

    fn head_without(&self, fold: Fold, recipe: &Recipe, runtime: &Runtime) -> Result<FoldHead> {
        let all = self.training_rows();
        // A class that lies wholly in the fold drops out, and the others are numbered anew.
        let data = self.splits.train.subset(&fold.train);
        let rows = Rows {
            labels: (0..data.len()).filter_map(|at| data.label(at)).collect(),
            ..all.pick(&fold.train)
        };
        let facts = Facts {
            classes: data.classes().len(),
            ..self.facts.clone()
        };
        let recipe = Recipe::new(recipe.settings.clone(), &facts)?;
        let mut learner = recipe.learner(initial_state(&recipe, &rows)?, runtime)?;
        let trainer = Trainer::new(&recipe, &rows, &mut *learner, Progress::default());
        let learned = trainer.run(runtime)?;
        let network = learned.diverged.map_or(Ok(learned.network), Err)?;
        let model = Model {
            classes: data.classes().to_vec(),
            counts: data.class_counts(),
            ..self.fitted_model(network, &recipe, &rows, runtime)?
        };
        Ok(FoldHead {
            descriptors: model.describe_rows(&[all.pick(&fold.held)], runtime)?,
            model,
            held: fold.held,
        })
    }
}

impl FoldHead {
    /// The head's own class of each image of its fold, unless it never saw that class.
    fn own_labels(&self, splits: &Splits) -> Vec<Option<usize>> {
        let held = splits.train.subset(&self.held);
        held.labels_in(&self.model.classes)
    }

    /// Whether each image of the fold lies nearest to its own class.
    pub(super) fn hits(&self, splits: &Splits) -> Vec<bool> {
        let means = &self.model.means.discriminant;
        let found = nearest_means(means, &self.descriptors.discriminant);
        let pairs = found.into_iter().zip(self.own_labels(splits));
        pairs.map(|(class, label)| Some(class) == label).collect()
    }

    /// Carries the fold's descriptors into `model`'s spaces, and adds those of the classes that the
    /// head knows to `descriptors`, and their places among the training images to `rows`.
    pub(super) fn carry_to(
        &self,
        model: &Model,
        splits: &Splits,
        descriptors: &mut Both<Descriptors>,
        rows: &mut Vec<usize>,
    ) {
        let alignment = Alignment::between(&self.model, model);
        let discriminant = alignment.apply(&self.descriptors.discriminant);
        for (at, own_label) in self.own_labels(splits).into_iter().enumerate() {
            let Some(own_label) = own_label else { continue };
            let label = splits.labels[self.held[at]];
            // The features spaces share their axes, but the model's means have seen these images.
            let own_mean = self.model.means.features.row(own_label);
            let mean = model.means.features.row(label);
            let mut features = self.descriptors.features.row(at).to_vec();
            for (value, (own_mean, mean)) in features.iter_mut().zip(own_mean.iter().zip(mean)) {
                *value += mean - own_mean;
            }
            descriptors.discriminant.extend(discriminant.row(at));
            descriptors.features.extend(&features);
            rows.push(self.held[at]);
        }
    }

    /// The head and its descriptors, with the calibration of `model`. `factors` brought that to the
    /// units of held-out images.
    pub(super) fn in_units_of(
        &self,
        model: &Model,
        factors: &Both<f32>,
    ) -> Result<(Model, Both<Descriptors>)> {
        let own_to_model = Both {
            discriminant: Alignment::between(&self.model, model).scale as f32,
            features: factors.features,
        };
        let mut own = self.model.scaled(&own_to_model)?;
        own.calibration = model.calibration.clone();
        Ok((own, self.descriptors.scaled(&own_to_model)))
    }
}
