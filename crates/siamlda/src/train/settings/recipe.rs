//! Settings that are complete and checked.

use std::path::Path;

use super::{Augment, Dropout, ImageSize, LossKind, OptimizerKind, Settings, auto};
use crate::base::error::ensure;
use crate::net::{Architecture, Network};
use crate::stats::loss::{KlLoss, Loss};
use crate::{Error, Result};

/// The name of the closed-form shrinkage LDA, which has no layer to train.
const CLOSED_FORM: &str = "lda";
const MAX_DIM: usize = 2048;
const MAX_BATCH: usize = 16_384;
const MAX_EPOCHS: usize = 1_000_000;

/// What the defaults need to know of the training data.
#[derive(Clone, Debug)]
pub(crate) struct Facts {
    pub images: usize,
    pub classes: usize,
    /// The height, width and channels that the network reads.
    pub input: [usize; 3],
    pub vectors: bool,
    pub benchmark: Option<String>,
}

#[derive(Clone, Debug)]
pub(crate) struct Recipe {
    /// Every setting, resolved. Resolving it again gives this recipe.
    pub settings: Settings,
    /// Without weights.
    pub network: Network,
    pub dim: usize,
    pub loss: Loss,
    pub optimizer: OptimizerKind,
    pub lr: f64,
    pub head_lr: f64,
    pub weight_decay: f64,
    /// Zero for the closed form.
    pub epochs: usize,
    pub steps_per_epoch: usize,
    pub classes_per_batch: usize,
    pub images_per_class: usize,
    pub augment: Augment,
    pub mirror_view: bool,
    pub average: f64,
    pub seed: u64,
    pub checkpoint_seconds: f64,
}

impl Settings {
    /// The network that the user chose and the size that it was made for, or `None` for one chosen from the data.
    fn named_network(&self) -> Result<Option<(Architecture, Option<ImageSize>)>> {
        let name = self.arch.as_deref().unwrap_or("auto");
        Ok(match (&self.network, Architecture::paper(name)) {
            (Some(network), _) => Some((network.clone(), None)),
            (_, Some((network, [height, width, _]))) => {
                Some((network, Some(ImageSize::new(height, width))))
            }
            _ if name == "auto" => None,
            _ if name == CLOSED_FORM => Some((Architecture::default(), None)),
            _ if name.ends_with(".toml") || Path::new(name).is_file() => {
                Some((Architecture::read(Path::new(name))?, None))
            }
            _ => {
                let names = "auto, mnist, cifar10, stl10, lda or a .toml file";
                return Err(Error::invalid(format_args!(
                    "unknown network {name:?}; use {names}"
                )));
            }
        })
    }

    /// The size that images of this typical size are resized to, without a backbone.
    pub(crate) fn input_size(&self, typical: (usize, usize)) -> Result<ImageSize> {
        let (side, made_for) = self
            .named_network()?
            .map_or((1, None), |(network, size)| (network.smallest_side(), size));
        Ok(self
            .img_size
            .or(made_for)
            .unwrap_or_else(|| auto::image_size(typical, side)))
    }

    /// Refuses what is wrong whatever the data, so that no time is spent on loading first.
    pub(crate) fn validate(&self) -> Result<()> {
        self.named_network()?;
        self.clone().choose_loss().map(drop)?;
        let counts = [
            ("dim", self.dim, 1, MAX_DIM),
            ("epochs", self.epochs, 1, MAX_EPOCHS),
            ("batch_size", self.batch_size, 4, MAX_BATCH),
            (
                "classes_per_batch",
                self.classes_per_batch,
                2,
                MAX_BATCH / 2,
            ),
        ];
        for (key, value, least, most) in counts {
            ensure!(
                value.is_none_or(|value| (least..=most).contains(&value)),
                "{key} must be from {least} to {most}"
            );
        }
        for (key, value) in [
            ("lr", self.lr),
            ("head_lr", self.head_lr),
            ("margin", self.margin),
            ("temperature", self.temperature),
        ] {
            ensure!(
                value.is_none_or(|value| value > 0.0 && value.is_finite()),
                "{key} must be a positive number"
            );
        }
        for (key, value) in [
            ("weight_decay", self.weight_decay),
            ("checkpoint_seconds", self.checkpoint_seconds),
        ] {
            ensure!(
                value.is_none_or(|value| value >= 0.0),
                "{key} must be 0 or more"
            );
        }
        let shares = [
            ("label_smoothing", self.label_smoothing),
            ("average", self.average),
            ("val_fraction", self.val_fraction),
        ];
        for (key, value) in shares {
            ensure!(
                value.is_none_or(|value| (0.0..1.0).contains(&value)),
                "{key} must be at least 0 and below 1"
            );
        }
        ensure!(
            self.seed.is_none_or(|seed| i64::try_from(seed).is_ok()),
            "seed must be below 2^63"
        );
        Ok(())
    }

    fn choose_loss(&mut self) -> Result<Loss> {
        Ok(match *self.loss.get_or_insert(LossKind::Kl) {
            LossKind::Kl => {
                let loss = KlLoss {
                    power: *self.kl_power.get_or_insert(-1.0),
                    shrinkage: self.kl_shrinkage,
                    cap: Some(*self.kl_cap.get_or_insert(f64::INFINITY)),
                    image_weight: *self.kl_image_weight.get_or_insert(0.0),
                };
                loss.validate()?;
                Loss::Kl(loss)
            }
            LossKind::DeepLda => Loss::DeepLda {
                margin: *self.margin.get_or_insert(1.0),
            },
            LossKind::Softmax => Loss::Softmax {
                smoothing: *self.label_smoothing.get_or_insert(0.5),
            },
            LossKind::Contrastive => Loss::Contrastive {
                margin: *self.margin.get_or_insert(0.5),
            },
            LossKind::Triplet => Loss::Triplet {
                margin: *self.margin.get_or_insert(0.1),
            },
            LossKind::SupCon => Loss::SupCon {
                temperature: *self.temperature.get_or_insert(0.1),
            },
        })
    }

    fn choose_architecture(&mut self, facts: &Facts) -> Result<Architecture> {
        let named = self.named_network()?;
        // Table 1's rates cost accuracy in runs of our length.
        let from_paper = named
            .as_ref()
            .is_some_and(|(_, made_for)| made_for.is_some());
        let dropout = *self.dropout.get_or_insert(if from_paper {
            Dropout::Rate(0.0)
        } else {
            Dropout::Table
        });
        let mut architecture = named.map_or_else(|| auto::network(facts), |(network, _)| network);
        ensure!(
            !facts.vectors || architecture.conv.is_empty(),
            "a network with convolutions cannot read feature vectors or a backbone's features; use `arch=auto` or `arch=lda`"
        );
        self.arch.get_or_insert_with(|| "auto".into());
        self.network = Some(architecture.clone());
        if let Dropout::Rate(rate) = dropout {
            architecture.set_dropout(rate);
        }
        Ok(architecture)
    }
}

impl Recipe {
    /// `settings` must have passed [`Settings::validate`].
    pub(crate) fn new(mut settings: Settings, facts: &Facts) -> Result<Self> {
        let augment = *settings.augment.get_or_insert_with(|| auto::augment(facts));
        let mirror_view = *settings.mirror_view.get_or_insert(augment.flips);
        ensure!(
            !facts.vectors || (augment == Augment::default() && !mirror_view),
            "feature vectors and a backbone's features cannot be augmented or mirrored; use `augment=none`"
        );
        ensure!(
            !(augment.turns || augment.turn_classes) || facts.input[0] == facts.input[1],
            "quarter turns need square images; give `img_size=` one number"
        );
        ensure!(
            !(augment.turns && augment.turn_classes),
            "turns and turn-classes contradict each other; keep one"
        );
        let copies = if augment.turn_classes { 4 } else { 1 };
        let facts = &Facts {
            classes: copies * facts.classes,
            ..facts.clone()
        };

        let architecture = settings.choose_architecture(facts)?;
        if facts.vectors
            && architecture.head_dropout == 0.0
            && settings.loss.is_none_or(|loss| loss == LossKind::Kl)
        {
            // Without dropout, a head separates few vectors perfectly and would then collapse the classes to points.
            settings.kl_cap.get_or_insert(200.0);
        }
        let loss = settings.choose_loss()?;
        let closed_form = settings.arch.as_deref() == Some(CLOSED_FORM);
        let dim = *settings.dim.get_or_insert((facts.classes - 1).min(64));
        let outputs = match loss {
            _ if closed_form => facts.input.iter().product(),
            Loss::Softmax { .. } => facts.classes,
            Loss::Kl(_) | Loss::DeepLda { .. } => dim,
            // A sphere has one dimension less than its space.
            Loss::Contrastive { .. } | Loss::Triplet { .. } | Loss::SupCon { .. } => dim + 1,
        };
        ensure!(
            !closed_form || outputs <= 4096,
            "`arch=lda` takes at most 4096 numbers an image, not {outputs}"
        );
        let network = Network::plan(architecture, facts.input, outputs)?;

        let batch_size = *settings
            .batch_size
            .get_or_insert_with(|| auto::batch_size(facts));
        let classes_per_batch = *settings
            .classes_per_batch
            .get_or_insert((batch_size / 5).clamp(2, facts.classes));
        ensure!(
            batch_size >= 2 * classes_per_batch,
            "a batch of {batch_size} is too small for {classes_per_batch} classes"
        );
        let classes_per_batch = classes_per_batch.min(facts.classes);
        let images_per_class = batch_size / classes_per_batch;
        let steps_per_epoch =
            (copies * facts.images).div_ceil(classes_per_batch * images_per_class);
        let epochs = *settings
            .epochs
            .get_or_insert_with(|| auto::epochs(facts, steps_per_epoch));

        let fallback = if network.conv.is_empty() {
            OptimizerKind::AdamW
        } else {
            OptimizerKind::Muon
        };
        let optimizer = *settings.optimizer.get_or_insert(fallback);
        let (muon_lr, head_lr) = auto::muon_rates(facts, epochs.saturating_mul(steps_per_epoch));
        let (lr, weight_decay) = match optimizer {
            OptimizerKind::Sgd => (0.01, 5e-4),
            OptimizerKind::AdamW => (2e-3, 0.05),
            OptimizerKind::Muon => (muon_lr, 0.05),
        };
        let lr = *settings.lr.get_or_insert(lr);
        Ok(Self {
            network,
            dim,
            loss,
            optimizer,
            lr,
            head_lr: if optimizer == OptimizerKind::Muon {
                *settings.head_lr.get_or_insert(head_lr)
            } else {
                lr
            },
            weight_decay: *settings.weight_decay.get_or_insert(weight_decay),
            epochs: if closed_form { 0 } else { epochs },
            steps_per_epoch,
            classes_per_batch,
            images_per_class,
            augment,
            mirror_view,
            average: *settings.average.get_or_insert(0.0),
            seed: *settings.seed.get_or_insert(0),
            checkpoint_seconds: *settings.checkpoint_seconds.get_or_insert(30.0),
            settings,
        })
    }

    pub(crate) fn steps(&self) -> usize {
        self.epochs * self.steps_per_epoch
    }

    pub(crate) fn batch_size(&self) -> usize {
        self.classes_per_batch * self.images_per_class
    }

    /// The share of the peak learning rate at a step: up over the first twentieth, then straight down to zero.
    pub(crate) fn schedule(&self, step: usize) -> f64 {
        let (steps, warm_up) = (self.steps() as f64, (self.steps() as f64 / 20.0).ceil());
        ((step + 1) as f64 / warm_up).min((steps - step as f64) / (steps - warm_up + 1.0))
    }

    /// The choices, in lines for the user.
    pub(crate) fn describe(&self) -> Vec<String> {
        let Self {
            network,
            dim,
            epochs,
            optimizer,
            lr,
            classes_per_batch,
            images_per_class,
            augment,
            ..
        } = self;
        let ([height, width, channels], weights) = (network.input, network.weight_count());
        if *epochs == 0 {
            return vec![format!(
                "model: closed-form shrinkage LDA of {} numbers",
                network.input_len()
            )];
        }
        let (summary, loss) = (
            network.architecture.summary(),
            self.settings.loss.unwrap_or(LossKind::Kl),
        );
        let mut lines = vec![
            format!(
                "network: {height}×{width}×{channels} in, {summary}, {dim} out; {weights} weights"
            ),
            format!(
                "training: {loss} loss, {optimizer} at {lr}, {epochs} epochs, batches of {classes_per_batch} classes × \
                 {images_per_class} images"
            ),
        ];
        if !network.conv.is_empty() {
            let caution = if augment.flips {
                " (a flip ruins letters; choose with `augment=`)"
            } else {
                ""
            };
            lines.push(format!("augmentation: {augment}{caution}"));
        }
        lines
    }
}
