//! Choosing between cheap recipes by cross-validation within the training images.

use super::fit::share_of_hits;
use super::recipe::network::CLOSED_FORM;
use super::{Folds, Job, Recipe, Settings};
use crate::Result;
use crate::net::Runtime;

/// A choice needs no more than a rough score.
const FOLDS: usize = 3;
/// With more images than this, one fold is enough.
const IMAGES_FOR_ONE_FOLD: usize = 3000;

/// Whether each image was classified rightly by a fit that had not seen it.
pub(crate) struct Trial(Vec<bool>);

impl Trial {
    pub(crate) fn accuracy(&self) -> f64 {
        share_of_hits(&self.0)
    }

    /// Whether it is clearly better than guessing among so many classes.
    pub(crate) fn beats_chance(&self, classes: usize, standard_errors: f64) -> bool {
        let chance = 1.0 / classes as f64;
        let variance = chance * (1.0 - chance) / self.0.len() as f64;
        self.accuracy() - chance > standard_errors * variance.sqrt()
    }

    /// Whether it makes enough errors that a trial without any would beat it.
    pub(crate) fn could_be_beaten(&self, standard_errors: f64) -> bool {
        Self(vec![true; self.0.len()]).beats(self, standard_errors)
    }

    /// Whether it leads `other`, on the same images, by more than this many standard errors.
    pub(crate) fn beats(&self, other: &Self, standard_errors: f64) -> bool {
        let pairs = || self.0.iter().zip(&other.0);
        let wins = pairs().filter(|(own, other)| own > other).count() as f64;
        let losses = pairs().filter(|(own, other)| own < other).count() as f64;
        // McNemar's test: only the images on which they disagree count.
        wins - losses > standard_errors * (wins + losses).sqrt()
    }
}

impl Job {
    /// `None` if there are too few images to divide.
    pub(crate) fn trial(&self, recipe: &Recipe, runtime: &Runtime) -> Result<Option<Trial>> {
        let Ok(mut folds) = Folds::new(&self.splits.train, FOLDS, recipe.seed) else {
            return Ok(None);
        };
        if self.splits.train.len() > IMAGES_FOR_ONE_FOLD {
            folds.count = 1;
        }
        let heads = self.cross_fit(recipe, &folds, runtime)?;
        let hits = heads.iter().flat_map(|head| head.hits(&self.splits));
        Ok(Some(Trial(hits.collect())))
    }

    /// Whether there is a frozen backbone, and the user asks for no other head than the usual one.
    pub(super) fn has_choice_of_head(&self, given: &Settings) -> bool {
        let names_a_head = given.arch.is_some() || given.network.is_some() || given.has_length();
        if given.frozen_backbone().is_none() || names_a_head || self.recipe.closed_form {
            return false;
        }
        // These mean the same to the closed form. Any other setting is one of training.
        let shared = Settings {
            backbone: given.backbone.clone(),
            fine_tune: given.fine_tune,
            several_depths: given.several_depths,
            patches: given.patches,
            dim: given.dim,
            features_shrinkage: given.features_shrinkage,
            val_classes: given.val_classes,
            seed: given.seed,
            checkpoint_seconds: given.checkpoint_seconds,
            ..Settings::default()
        };
        let usual = Recipe::new(shared, &self.facts);
        usual.is_ok_and(|usual| usual.settings == self.recipe.settings)
    }

    /// Returns `given` with the closed form, unless a trained head is clearly better. A choice that
    /// followed every small lead would flatter the score.
    pub(super) fn choose_head(&self, given: Settings, runtime: &Runtime) -> Result<Settings> {
        let mut closed = given.clone();
        closed.arch = Some(CLOSED_FORM.into());
        // The features may be too wide for it.
        let Ok(closed_recipe) = Recipe::new(closed.clone(), &self.facts) else {
            return Ok(given);
        };
        let (Some(lda), Some(head)) = (
            self.trial(&closed_recipe, runtime)?,
            self.trial(&self.recipe, runtime)?,
        ) else {
            return Ok(closed);
        };
        let head_wins = head.beats(&lda, 1.0);
        runtime.monitor().note(format!(
            "head: in cross-validation the closed-form LDA scores {:.4} and a trained head {:.4}; \
             keeping the {}",
            lda.accuracy(),
            head.accuracy(),
            if head_wins { "head" } else { "LDA" }
        ));
        Ok(if head_wins { given } else { closed })
    }
}
