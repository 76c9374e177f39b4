//! How one network is trained: the user's settings, completed from facts about the data.

mod defaults;
pub(crate) mod loss;
pub(crate) mod network;

use std::sync::Arc;

use siamlda_linalg::Matrix;

pub(crate) use self::defaults::{size_up_to_area, size_with_area};
use super::{Augment, DataProfile, LossKind, Settings};
use crate::Result;
use crate::base::error::ensure;
use crate::data::ImageSize;
use crate::net::{Architecture, Network, OptimizerKind, UpdateRule};
use crate::stats::loss::{Auxiliary, Loss};

/// The closed form takes the cube of this width in time.
const MAX_CLOSED_FORM_INPUTS: usize = 4096;
/// Wider features are first projected at random, since whitening costs the cube of the width.
pub(crate) const WIDEST_FEATURES: usize = 2048;
/// A refit holds the distance from each image to each class.
const MAX_REFIT_CLASSES: usize = 200;
/// Without dropout, a head separates few vectors perfectly, and would then collapse the classes to
/// points. This cap stops it.
const HEAD_KL_CAP: f64 = 200.0;

/// Less helps to flag unknowns, and more helps to enroll and verify new classes.
const FEATURES_SHRINKAGE: f64 = 0.5;

/// The numbers in a descriptor, unless the user sets them.
pub(super) fn usual_dim(classes: usize) -> usize {
    (classes - 1).min(64)
}

/// What a recipe needs to know of the data that its network reads.
#[derive(Clone, Debug, Default)]
pub(crate) struct Facts {
    pub images: usize,
    pub classes: usize,
    /// The height, width and channels that the network reads.
    pub input: [usize; 3],
    /// Whether it reads vectors: the user's, or a backbone's features.
    pub vectors: bool,
    /// How many of those features, at their end, are a patch layer's scores from out of fold.
    pub patch_scores: usize,
    /// The size that the user's images are brought to, unless the data is vectors.
    pub image_size: Option<ImageSize>,
    /// The share of the images that was held out, unless there was a validation split.
    pub held_out_share: Option<f64>,
    pub profile: DataProfile,
    /// Whether it trains from scratch, to be joined with a branch that has a patch layer.
    pub is_beside_patches: bool,
    /// The network whose weights training starts from: a pretrained one, or an earlier model's.
    pub earlier: Option<Arc<Network>>,
}

impl Facts {
    /// Whether a well-known network is trained further.
    pub(super) fn fine_tunes(&self) -> bool {
        let earlier = self.earlier.as_ref();
        earlier.is_some_and(|network| network.architecture.body.is_some())
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Recipe {
    /// Every setting, resolved. Resolving it again gives this recipe.
    pub settings: Settings,
    /// Without weights. Its outputs end with the auxiliary layer's, if there is one.
    pub network: Network,
    pub earlier: Option<Arc<Network>>,
    /// Whether the model is a plain LDA of its inputs, which takes no steps.
    pub closed_form: bool,
    pub dim: usize,
    pub loss: Loss,
    pub auxiliary: Option<Auxiliary>,
    pub optimizer: OptimizerKind,
    pub update_rule: UpdateRule,
    pub lr: f64,
    steps: usize,
    /// The last may be cut short.
    pub epochs: usize,
    pub steps_per_epoch: usize,
    pub classes_per_batch: usize,
    pub images_per_class: usize,
    pub augment: Augment,
    pub mirror_view: bool,
    pub refit_steps: usize,
    pub features_shrinkage: f64,
    pub seed: u64,
    pub checkpoint_seconds: f64,
}

impl Recipe {
    /// `given` must have passed [`Settings::validate`].
    pub(crate) fn new(given: Settings, facts: &Facts) -> Result<Self> {
        let augment = given.augment.unwrap_or_else(|| defaults::augment(facts));
        let mirror_view = given.mirror_view.unwrap_or(augment.flips);
        check_views(augment, mirror_view, facts)?;
        let copies = augment.copies_of_a_class();
        let facts = &Facts {
            classes: copies * facts.classes,
            ..facts.clone()
        };

        let batch_size = given
            .batch_size
            .unwrap_or_else(|| defaults::batch_size(facts));
        let most_classes = given
            .classes_per_batch
            .unwrap_or((batch_size / 5).clamp(2, facts.classes));
        ensure!(
            batch_size >= 2 * most_classes,
            "a batch of {batch_size} is too small for {most_classes} classes"
        );
        let classes_per_batch = most_classes.min(facts.classes);
        let images_per_class = batch_size / classes_per_batch;
        let steps_per_epoch =
            (copies * facts.images).div_ceil(classes_per_batch * images_per_class);
        let usual_epochs = || defaults::epochs(facts, steps_per_epoch);
        let steps = given.steps.unwrap_or_else(|| {
            let epochs = given.epochs.unwrap_or_else(usual_epochs);
            epochs.saturating_mul(steps_per_epoch)
        });
        let epochs = steps.div_ceil(steps_per_epoch);

        let (architecture, network_settings) = network::choose(&given, facts)?;
        let is_bare_head = facts.vectors && architecture.head_dropout == 0.0;
        let default_kl_cap = if is_bare_head {
            HEAD_KL_CAP
        } else {
            f64::INFINITY
        };
        let (loss, loss_settings) = loss::choose(&given, default_kl_cap)?;
        let dim = given.dim.unwrap_or(usual_dim(facts.classes));
        // An earlier model of one linear map is fitted again as it was the first time.
        let closed_form = given.ask_for_closed_form()
            || facts.patch_scores > 0
            || (facts.earlier.is_some() && architecture == Architecture::default());
        let can_have_softmax = matches!(loss, Loss::Kl(_)) && !closed_form;
        let images_seen = steps.saturating_mul(classes_per_batch * images_per_class);
        let softmax_weight = given
            .softmax_weight
            .unwrap_or_else(|| defaults::softmax_weight(facts, images_seen));
        let auxiliary = (can_have_softmax && softmax_weight > 0.0)
            .then(|| Auxiliary::new(softmax_weight, facts.classes));
        let outputs = if facts.patch_scores > 0 {
            facts.classes - 1 + facts.patch_scores
        } else if closed_form {
            dim.min(closed_form_width(facts)?)
        } else {
            loss.outputs(dim, facts.classes) + auxiliary.map_or(0, |layer| layer.logits)
        };
        let network = Network::plan(architecture, facts.input, outputs)?;

        let usual = if network.is_head() || facts.fine_tunes() {
            OptimizerKind::AdamW
        } else {
            OptimizerKind::Muon
        };
        let optimizer = given.optimizer.unwrap_or(usual);
        let lr = given
            .lr
            .unwrap_or_else(|| defaults::lr(optimizer, facts, steps));
        let has_two_rates = optimizer == OptimizerKind::Muon || facts.fine_tunes();
        let head_lr =
            has_two_rates.then(|| given.head_lr.unwrap_or_else(|| defaults::head_lr(facts)));
        let weight_decay = given
            .weight_decay
            .unwrap_or_else(|| defaults::weight_decay(optimizer));
        let average = given.average.unwrap_or(0.0);
        let first_averaged_step = steps - (average * steps as f64) as usize;
        let rates = [lr, head_lr.unwrap_or(lr)];
        let update_rule = UpdateRule::new(
            &network,
            optimizer,
            rates,
            weight_decay,
            first_averaged_step,
        );

        let refit_steps = given.refit_steps.unwrap_or(0);
        if refit_steps > 0 {
            check_refit(&network, facts)?;
        }
        let features_shrinkage = given.features_shrinkage.unwrap_or(FEATURES_SHRINKAGE);
        let seed = given.seed.unwrap_or(0);
        let checkpoint_seconds = given.checkpoint_seconds.unwrap_or(30.0);
        let resolved = Settings {
            dim: Some(dim),
            optimizer: Some(optimizer),
            epochs: given.steps.is_none().then_some(epochs),
            steps: given.steps,
            time: given.time,
            softmax_weight: can_have_softmax.then_some(softmax_weight),
            refit_steps: (refit_steps > 0).then_some(refit_steps),
            features_shrinkage: Some(features_shrinkage),
            several_depths: given
                .frozen_backbone()
                .map(|_| given.several_depths != Some(false)),
            patches: (facts.patch_scores > 0).then_some(true),
            batch_size: Some(batch_size),
            classes_per_batch: Some(most_classes),
            lr: Some(lr),
            head_lr,
            weight_decay: Some(weight_decay),
            augment: Some(augment),
            mirror_view: Some(mirror_view),
            average: Some(average),
            val_fraction: facts.held_out_share,
            seed: Some(seed),
            checkpoint_seconds: Some(checkpoint_seconds),
            ..network_settings
        };
        let settings = resolved.or(&loss_settings).or(&given);
        Ok(Self {
            settings: Settings {
                img_size: facts.image_size,
                candidates: None,
                ..settings
            },
            network,
            earlier: facts.earlier.clone(),
            closed_form,
            dim,
            loss,
            auxiliary,
            optimizer,
            update_rule,
            lr,
            steps,
            epochs,
            steps_per_epoch,
            classes_per_batch,
            images_per_class,
            augment,
            mirror_view,
            refit_steps,
            features_shrinkage,
            seed,
            checkpoint_seconds,
        })
    }

    pub(crate) fn steps(&self) -> usize {
        if self.closed_form { 0 } else { self.steps }
    }

    /// The network with these trained `weights`, less the auxiliary layer.
    pub(crate) fn trained_network(&self, weights: Vec<f32>) -> Result<Network> {
        let network = self.network.with_weights(weights)?;
        if self.auxiliary.is_none() {
            return Ok(network);
        }
        let outputs = network.outputs();
        let descriptor = Matrix::from_fn(self.dim, outputs, |row, column| f64::from(row == column));
        network.folded(&vec![0.0; outputs], &descriptor)
    }

    pub(crate) fn batch_size(&self) -> usize {
        self.classes_per_batch * self.images_per_class
    }

    /// The share of the peak learning rate at a step: up over the first twentieth, then straight
    /// down to zero.
    pub(crate) fn schedule(&self, step: usize) -> f64 {
        let steps = self.steps() as f64;
        let warm_up = (steps / 20.0).ceil();
        let rising = (step + 1) as f64 / warm_up;
        let falling = (steps - step as f64) / (steps - warm_up + 1.0);
        rising.min(falling)
    }

    /// The choices, in lines for the user.
    pub(crate) fn describe(&self) -> Vec<String> {
        let Self {
            network,
            dim,
            epochs,
            optimizer,
            lr,
            augment,
            ..
        } = self;
        if self.closed_form {
            let inputs = network.input_len();
            if self.settings.patches == Some(true) {
                return vec!["model: closed-form LDA of patch scores and pooled features".into()];
            }
            return vec![format!(
                "model: closed-form shrinkage LDA of {inputs} numbers"
            )];
        }
        let [height, width, channels] = network.input;
        let layers = network.architecture.summary();
        let weights = network.weight_count();
        let loss = self.settings.loss.unwrap_or(LossKind::Kl);
        let beside = if self.auxiliary.is_some() {
            " with a softmax layer beside it"
        } else {
            ""
        };
        let mut lines = vec![
            format!(
                "network: {height}×{width}×{channels} in, {layers}, {dim} out; {weights} weights"
            ),
            format!(
                "training: {loss} loss{beside}, {optimizer} at {lr}, {epochs} epochs, batches of {} \
                 classes × {} images",
                self.classes_per_batch, self.images_per_class
            ),
        ];
        if !network.is_head() {
            lines.push(format!("augmentation: {augment}"));
        }
        lines
    }
}

fn check_views(augment: Augment, mirror_view: bool, facts: &Facts) -> Result<()> {
    ensure!(
        !facts.vectors || (augment == Augment::default() && !mirror_view),
        "feature vectors and a backbone's features cannot be augmented or mirrored; use \
         `augment=none`"
    );
    let [height, width, _] = facts.input;
    ensure!(
        !(augment.turns || augment.turn_classes) || height == width,
        "quarter turns need square images; give `img_size=` one number"
    );
    ensure!(
        !(augment.turns && augment.turn_classes),
        "turns and turn-classes contradict each other; keep one"
    );
    Ok(())
}

fn check_refit(network: &Network, facts: &Facts) -> Result<()> {
    let is_small = network.features() <= WIDEST_FEATURES && facts.classes <= MAX_REFIT_CLASSES;
    ensure!(
        !network.is_head() && is_small,
        "a refit needs a network with convolutions, at most {WIDEST_FEATURES} features and at most \
         {MAX_REFIT_CLASSES} classes; set refit_steps to 0"
    );
    Ok(())
}

fn closed_form_width(facts: &Facts) -> Result<usize> {
    let width = facts.input.iter().product();
    ensure!(
        width <= MAX_CLOSED_FORM_INPUTS,
        "`arch=lda` takes at most {MAX_CLOSED_FORM_INPUTS} numbers an image, not {width}"
    );
    Ok(width)
}
