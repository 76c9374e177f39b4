//! The presets, and what is chosen from the data when the user is silent. `docs/training.md` states
//! these rules.

use super::{Augment, Dropout, Facts, ImageSize, OptimizerKind, Preset, Settings};
use crate::data::Survey;
use crate::net::{Activation, Architecture, ConvBlock, Hidden, MapSummary, Network};

/// From this many images on, a wider network and a longer run pay for their time.
const PLENTY: usize = 20_000;
const LARGEST_AREA: f64 = 64.0 * 64.0;
/// Pooling goes on until a feature map has at most this many pixels.
const LAST_MAP_AREA: f64 = 25.0;

const MANY_CLASSES: usize = 25;
const FEW_IMAGES_OF_A_CLASS: usize = 50;
const ENOUGH_PASSES_TO_LEARN_BY_HEART: usize = 25;
/// After this many epochs a network gets nearly all of its training images right.
const LONG_RUN: usize = 10;
const IMAGES_TO_REFIT_A_FEATURE: usize = 100;
const FINE_TUNING_AREA: f64 = 128.0 * 128.0;
/// A pretrained network halves its maps five times, and wants to see small images enlarged.
const MOST_ENLARGEMENT: f64 = 2.0;

/// The proportions of `typical` at about this `area`, with sides that are multiples of `step`.
pub(crate) fn size_with_area((height, width): (usize, usize), area: f64, step: usize) -> ImageSize {
    let scale = (area / (height * width) as f64)
        .sqrt()
        .min(MOST_ENLARGEMENT);
    let fit = |side: usize| ((side as f64 * scale / step as f64).round() as usize).max(1) * step;
    ImageSize::new(fit(height), fit(width))
}

impl ImageSize {
    pub(crate) fn for_fine_tuning(typical: (usize, usize)) -> Self {
        size_with_area(typical, FINE_TUNING_AREA, 32)
    }
}

/// What version 0.1 did, for the keys that its `config.toml` lacks.
pub(super) fn first_release() -> Settings {
    Settings {
        several_depths: Some(false),
        features_shrinkage: Some(0.5),
        held_out_units: Some(false),
        softmax_weight: Some(0.0),
        ..Settings::default()
    }
}

/// The paper gives the network, rate, dropout and batch. We pin the optimiser, the epochs and the
/// augmentation.
pub(super) fn preset(preset: Preset) -> Settings {
    let (lr, dropout, batch_size, epochs) = match preset {
        Preset::Mnist => (0.01, 0.3, 500, 20),
        Preset::Cifar10 => (0.01, 0.05, 500, 20),
        Preset::Stl10 => (0.003, 0.1, 200, 100),
    };
    Settings {
        arch: Some(preset.to_string()),
        optimizer: Some(OptimizerKind::Sgd),
        lr: Some(lr),
        dropout: Some(Dropout::Rate(dropout)),
        batch_size: Some(batch_size),
        epochs: Some(epochs),
        augment: Some(Augment {
            shifts: true,
            flips: preset != Preset::Mnist,
            ..Augment::default()
        }),
        mirror_view: Some(false),
        kl_image_weight: Some(0.0),
        softmax_weight: Some(0.0),
        ..Settings::default()
    }
}

/// The typical size, shrunk to the area of 64×64 if it is larger.
pub(super) fn image_size((height, width): (usize, usize), smallest_side: usize) -> ImageSize {
    let scale = (LARGEST_AREA / (height * width) as f64).sqrt();
    let fit = |side: usize| {
        // Multiples of four lose no row to the first two poolings.
        let side = if scale < 1.0 {
            (side as f64 * scale / 4.0).round() as usize * 4
        } else {
            side
        };
        side.max(smallest_side)
    };
    ImageSize::new(fit(height), fit(width))
}

impl ImageSize {
    /// The size that `auto` gives the surveyed images.
    pub fn for_survey(survey: &Survey) -> Self {
        image_size(survey.typical_size(), 1)
    }
}

pub(super) fn network(facts: &Facts) -> Architecture {
    if facts.vectors {
        head(facts)
    } else {
        convolutional_network(facts)
    }
}

fn head(facts: &Facts) -> Architecture {
    // With few columns, each one counts, and dropping any would only add noise.
    let [_, _, columns] = facts.input;
    Architecture {
        head_dropout: if columns >= 64 { 0.2 } else { 0.0 },
        hidden: vec![Hidden {
            units: 512,
            dropout: 0.0,
        }],
        ..Architecture::default()
    }
}

/// A whitening stem, then stages of two convolutions that halve the map until it is about 4×4.
fn convolutional_network(facts: &Facts) -> Architecture {
    let [height, width, channels] = facts.input;
    let halvings_wanted = ((height * width) as f64 / LAST_MAP_AREA).log(4.0).ceil() as usize;
    let halvings_possible = height.min(width).ilog2() as usize;
    let stages = halvings_wanted.min(halvings_possible).max(1);
    // From the last stage back. Any earlier ones are as narrow as the fourth.
    let is_wide = facts.images >= PLENTY || stages > 3;
    let widths = if is_wide {
        [256, 128, 64, 32]
    } else {
        [128, 64, 32, 32]
    };

    let block = |channels, pool| ConvBlock {
        channels,
        pool,
        activation: Activation::HardGelu,
        ..ConvBlock::default()
    };
    // A 2×2 patch has four components for each channel, and each is taken with both signs.
    let mut conv = vec![ConvBlock {
        whiten: true,
        ..block((8 * channels).min(64), false)
    }];
    for from_last in (0..stages).rev() {
        let width = widths[from_last.min(3)];
        conv.extend([block(width, halvings_possible > 0), block(width, false)]);
    }
    Architecture {
        conv,
        global_pool: MapSummary::Max,
        ..Architecture::default()
    }
}

/// Flips are on only where they are likely to be harmless: in colour photographs, and for clothes.
pub(super) fn augment(facts: &Facts) -> Augment {
    let [height, width, channels] = facts.input;
    if facts.vectors || height.min(width) < 8 {
        return Augment::default();
    }
    if facts.fine_tunes() {
        return Augment {
            flips: true,
            crops: true,
            ..Augment::default()
        };
    }
    let clothes = matches!(facts.benchmark.as_deref(), Some("fashion-mnist" | "demo"));
    let flips = channels == 3 || clothes;
    Augment {
        flips,
        shifts: true,
        rotations: !flips,
        ..Augment::default()
    }
}

pub(super) fn batch_size(facts: &Facts) -> usize {
    match facts.images {
        _ if facts.fine_tunes() => 48,
        ..2000 if facts.photographs && !facts.vectors => 64,
        _ if facts.vectors || facts.classes > MANY_CLASSES => 200,
        PLENTY.. => 500,
        2000.. => 100,
        _ => 64,
    }
}

/// True of a few hundred photographs, and of many classes with few images each. Training for longer
/// then only harms new images, and new classes above all.
fn is_soon_learnt_by_heart(facts: &Facts) -> bool {
    let has_many_small_classes =
        facts.classes > MANY_CLASSES && facts.images <= FEW_IMAGES_OF_A_CLASS * facts.classes;
    !facts.vectors && (facts.photographs || has_many_small_classes)
}

/// Fewer passes over more images, but always enough steps to converge.
pub(super) fn epochs(facts: &Facts, steps_per_epoch: usize) -> usize {
    let (passes_over_5000, fewest_steps) = match facts.images {
        _ if facts.vectors => (10.0, 400),
        _ if facts.earlier.is_some() => (7.0, 200),
        PLENTY.. => (25.0, 600),
        _ => (20.0, 600),
    };
    let fewest_steps = if is_soon_learnt_by_heart(facts) {
        (ENOUGH_PASSES_TO_LEARN_BY_HEART * steps_per_epoch).clamp(fewest_steps / 4, fewest_steps)
    } else {
        fewest_steps
    };
    let passes = passes_over_5000 * (5000.0 / facts.images as f64).powf(0.2);
    (passes.round() as usize).max(usize::div_ceil(fewest_steps, steps_per_epoch))
}

/// The peak learning rate of a run of `steps`.
pub(super) fn lr(optimizer: OptimizerKind, facts: &Facts, steps: usize) -> f64 {
    match optimizer {
        OptimizerKind::Sgd => 0.01,
        OptimizerKind::AdamW if facts.fine_tunes() => 1e-3,
        OptimizerKind::Muon if facts.earlier.is_some() => 0.03,
        OptimizerKind::AdamW => 2e-3,
        OptimizerKind::Muon if facts.images < PLENTY => 0.12,
        // Filters keep their length, so a long run needs shorter steps.
        OptimizerKind::Muon => {
            let thousandths = (3000.0 / (steps as f64).sqrt()).round();
            thousandths.clamp(20.0, 120.0) / 1000.0
        }
    }
}

/// The softmax layer helps most where the images are few, and a batch sees few of the classes.
pub(super) fn softmax_weight(facts: &Facts, epochs: usize) -> f64 {
    if facts.vectors {
        0.0
    } else if facts.images >= PLENTY && facts.classes <= MANY_CLASSES && epochs >= LONG_RUN {
        // As classes tighten, the KL loss's gradient grows and the cross-entropy's fades.
        100.0
    } else if is_soon_learnt_by_heart(facts) {
        10.0
    } else {
        3.0
    }
}

/// A refit needs many images of every class for each feature, or it learns them by heart. A
/// long run has done so already, and leaves it no errors to learn from.
pub(super) fn refit_steps(facts: &Facts, network: &Network, epochs: usize) -> Option<usize> {
    let enough = PLENTY.max(IMAGES_TO_REFIT_A_FEATURE * network.features());
    let balanced = facts.classes * facts.images_of_smallest_class;
    let suits = !network.is_head() && balanced >= enough && facts.classes <= MANY_CLASSES;
    (suits && epochs < LONG_RUN).then_some(30)
}

/// Less helps to flag unknowns, and more helps to enroll and verify new classes. A narrow trained
/// layer is mostly discriminant directions, whose small variance a half would hide.
pub(super) fn features_shrinkage(network: &Network) -> f64 {
    let is_narrow = !network.is_head() && network.features() <= 32;
    if is_narrow { 0.25 } else { 0.5 }
}

/// The rate of AdamW beside Muon.
pub(super) fn head_lr(facts: &Facts) -> f64 {
    if facts.images < PLENTY { 0.003 } else { 0.01 }
}

pub(super) fn weight_decay(optimizer: OptimizerKind) -> f64 {
    if optimizer == OptimizerKind::Sgd {
        5e-4
    } else {
        0.05
    }
}

#[cfg(test)]
mod tests {
    use super::super::Recipe;
    use super::*;

    fn recipe(images: usize, settings: Settings) -> Recipe {
        let facts = Facts {
            images,
            classes: 10,
            images_of_smallest_class: images / 10,
            input: [32, 32, 3],
            ..Facts::default()
        };
        Recipe::new(settings, &facts).unwrap()
    }

    fn lasting(epochs: usize) -> Settings {
        Settings {
            epochs: Some(epochs),
            ..Settings::default()
        }
    }

    fn widths(recipe: &Recipe) -> Vec<usize> {
        recipe
            .network
            .architecture
            .conv
            .iter()
            .map(|conv| conv.channels)
            .collect()
    }

    fn pace(recipe: &Recipe) -> (usize, usize, f64, Option<f64>) {
        (
            recipe.epochs,
            recipe.batch_size(),
            recipe.lr,
            recipe.settings.head_lr,
        )
    }

    #[test]
    fn plenty_of_images_get_a_wider_network_and_larger_batches() {
        let [small, large] = [5000, 45_000].map(|images| recipe(images, Settings::default()));
        assert_eq!(widths(&small), [24, 32, 32, 64, 64, 128, 128]);
        assert_eq!(pace(&small), (20, 100, 0.12, Some(0.003)));
        assert_eq!(widths(&large), [24, 64, 64, 128, 128, 256, 256]);
        assert_eq!(pace(&large), (16, 500, 0.079, Some(0.01)));
    }

    #[test]
    fn many_small_classes_train_briefly_and_lean_on_the_softmax_layer() {
        let choices = |classes| {
            let facts = Facts {
                images: 2400,
                classes,
                input: [28, 28, 1],
                ..Facts::default()
            };
            let recipe = Recipe::new(Settings::default(), &facts).unwrap();
            (recipe.steps(), recipe.settings.softmax_weight)
        };
        assert_eq!(choices(120), (300, Some(10.0)));
        assert_eq!(choices(40), (600, Some(3.0)));
    }

    #[test]
    fn a_short_run_refits_and_a_long_one_leans_on_the_softmax_layer() {
        let choices = |epochs| {
            let recipe = recipe(45_000, lasting(epochs));
            (recipe.refit_steps, recipe.settings.softmax_weight)
        };
        assert_eq!(choices(2), (30, Some(3.0)));
        assert_eq!(choices(16), (0, Some(100.0)));
    }

    #[test]
    fn only_our_own_recipe_refits_and_only_on_many_images() {
        let steps = |images, toml| {
            let settings = toml::from_str::<Settings>(toml).unwrap().or(&lasting(2));
            recipe(images, settings.with_preset()).refit_steps
        };
        assert_eq!(steps(45_000, ""), 30);
        assert_eq!(steps(25_000, ""), 0);
        assert_eq!(steps(45_000, "softmax_weight = 0"), 0);
        assert_eq!(steps(45_000, "preset = 'cifar10'"), 0);
        assert_eq!(steps(45_000, "loss = 'softmax'"), 0);
        assert_eq!(steps(500, "loss = 'softmax'\nrefit_steps = 5"), 5);
    }

    #[test]
    fn one_rare_class_rules_a_refit_out() {
        let facts = Facts {
            images: 100_000,
            classes: 10,
            images_of_smallest_class: 500,
            input: [32, 32, 3],
            ..Facts::default()
        };
        let recipe = Recipe::new(lasting(2), &facts).unwrap();
        assert_eq!(recipe.refit_steps, 0);
    }

    #[test]
    fn a_recorded_run_repeats_its_refit_or_its_lack_of_one() {
        let mut recorded = recipe(45_000, lasting(2)).settings;
        assert_eq!(recipe(45_000, recorded.clone()).refit_steps, 30);
        recorded.refit_steps = None;
        let repeated = recipe(45_000, recorded.clone());
        assert_eq!((repeated.refit_steps, repeated.settings), (0, recorded));
    }

    #[test]
    fn a_longer_run_takes_shorter_steps_unless_the_user_chose() {
        let rate = |epochs, lr| {
            recipe(
                50_000,
                Settings {
                    epochs: Some(epochs),
                    lr,
                    ..Settings::default()
                },
            )
            .lr
        };
        assert_eq!(
            [1, 25, 100, 10_000].map(|epochs| rate(epochs, None)),
            [0.12, 0.06, 0.03, 0.02]
        );
        assert_eq!(rate(100, Some(0.5)), 0.5);
    }
}
