//! What a recipe takes from the data where the user is silent.

use super::Facts;
use crate::data::{ImageSize, Survey};
use crate::net::{Activation, Architecture, ConvBlock, Hidden, MapSummary, OptimizerKind};
use crate::train::Augment;

/// The sizes of a small and a large training set. Between them, defaults move by degrees.
const FEW_IMAGES: f64 = 5000.0;
const MANY_IMAGES: f64 = 45_000.0;
/// From this many images on, a wider network pays for its time.
const IMAGES_FOR_A_WIDE_NETWORK: usize = 20_000;
const LARGEST_AREA: f64 = 64.0 * 64.0;
/// Pooling goes on until a feature map has at most this many pixels.
const LAST_MAP_AREA: f64 = 25.0;

const MANY_CLASSES: usize = 25;
const FEW_IMAGES_OF_A_CLASS: usize = 50;
const ENOUGH_PASSES_TO_LEARN_BY_HEART: usize = 25;
/// The softmax layer's weight is 1 for every so many images that training sees, within bounds.
const IMAGES_FOR_SOFTMAX_WEIGHT: f64 = 7000.0;
const FINE_TUNING_AREA: f64 = 128.0 * 128.0;
/// A pretrained network wants to see small images enlarged, here to at most twice the side.
const MOST_ENLARGED_AREA: f64 = 4.0;
const FEWEST_STEPS_BESIDE_PATCHES: usize = 150;

/// The proportions of an image at about this `area`, with sides that are multiples of `step`.
pub(crate) fn size_with_area((height, width): (usize, usize), area: f64, step: usize) -> ImageSize {
    let scale = (area / (height * width) as f64).sqrt();
    let fit = |side: usize| ((side as f64 * scale / step as f64).round() as usize).max(1) * step;
    ImageSize::new(fit(height), fit(width))
}

/// As [`size_with_area`], but no side grows more than twofold.
pub(crate) fn size_up_to_area(typical: (usize, usize), area: f64, step: usize) -> ImageSize {
    let largest = MOST_ENLARGED_AREA * (typical.0 * typical.1) as f64;
    size_with_area(typical, area.min(largest), step)
}

impl ImageSize {
    pub(crate) fn for_fine_tuning(typical: (usize, usize)) -> Self {
        size_up_to_area(typical, FINE_TUNING_AREA, 32)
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
    let is_wide = facts.images >= IMAGES_FOR_A_WIDE_NETWORK || stages > 3;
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

/// Colour pictures are mostly of things that look right in a mirror. Grey ones are often of writing.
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
    let flips = channels == 3;
    Augment {
        flips,
        shifts: true,
        rotations: !flips,
        ..Augment::default()
    }
}

/// `small` for a small training set and `large` for a large one, and in between on a log scale.
fn by_size(facts: &Facts, small: f64, large: f64) -> f64 {
    let position = (facts.images as f64 / FEW_IMAGES).log(MANY_IMAGES / FEW_IMAGES);
    small * (large / small).powf(position.clamp(0.0, 1.0))
}

fn to_thousandths(rate: f64) -> f64 {
    (1000.0 * rate).round() / 1000.0
}

pub(super) fn batch_size(facts: &Facts) -> usize {
    match facts.images {
        _ if facts.fine_tunes() => 48,
        ..2000 if facts.profile.are_photographs && !facts.vectors => 64,
        _ if facts.vectors || facts.classes > MANY_CLASSES => 200,
        ..2000 => (facts.images / 20).max(64),
        _ => 10 * by_size(facts, 10.0, 50.0).round() as usize,
    }
}

/// True of a few hundred photographs, and of many classes with few images each. Training for longer
/// then only harms new images, and new classes above all.
fn is_soon_learnt_by_heart(facts: &Facts) -> bool {
    let has_many_small_classes =
        facts.classes > MANY_CLASSES && facts.images <= FEW_IMAGES_OF_A_CLASS * facts.classes;
    !facts.vectors && (facts.profile.are_photographs || has_many_small_classes)
}

/// Fewer passes over more images, but always enough steps to converge.
pub(super) fn epochs(facts: &Facts, steps_per_epoch: usize) -> usize {
    let (passes_over_5000, fewest_steps) = match facts.images {
        _ if facts.vectors => (10.0, 400),
        _ if facts.earlier.is_some() => (7.0, 200),
        _ => (by_size(facts, 20.0, 25.0), 600),
    };
    let fewest_steps = if is_soon_learnt_by_heart(facts) {
        (ENOUGH_PASSES_TO_LEARN_BY_HEART * steps_per_epoch).clamp(fewest_steps / 4, fewest_steps)
    } else {
        fewest_steps
    };
    let passes = passes_over_5000 * (5000.0 / facts.images as f64).powf(0.2);
    let alone = (passes.round() as usize).max(usize::div_ceil(fewest_steps, steps_per_epoch));
    if !facts.is_beside_patches {
        return alone;
    }
    // The patch layer gives most of the answer, so half a run costs little accuracy.
    let fewest = FEWEST_STEPS_BESIDE_PATCHES.div_ceil(steps_per_epoch);
    (alone / 2).max(fewest)
}

/// The peak learning rate of a run of `steps`.
pub(super) fn lr(optimizer: OptimizerKind, facts: &Facts, steps: usize) -> f64 {
    match optimizer {
        OptimizerKind::Sgd => 0.01,
        OptimizerKind::AdamW if facts.fine_tunes() => 1e-3,
        OptimizerKind::Muon if facts.earlier.is_some() => 0.03,
        OptimizerKind::AdamW => 2e-3,
        OptimizerKind::Muon => {
            // Filters keep their length, so a long run on many images needs shorter steps.
            let on_many = (3.0 / (steps as f64).sqrt()).clamp(0.02, 0.12);
            to_thousandths(by_size(facts, 0.12, on_many))
        }
    }
}

/// As the classes tighten, the KL loss's gradient grows and the cross-entropy's fades. So the more
/// images training sees, the more weight the softmax layer needs to keep its say.
pub(super) fn softmax_weight(facts: &Facts, images_seen: usize) -> f64 {
    if facts.vectors {
        return 0.0;
    }
    let weight = images_seen as f64 / IMAGES_FOR_SOFTMAX_WEIGHT;
    weight.round().clamp(10.0, 100.0)
}

/// The rate of AdamW beside Muon.
pub(super) fn head_lr(facts: &Facts) -> f64 {
    to_thousandths(by_size(facts, 0.003, 0.01))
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
    use crate::train::Settings;

    fn recipe(images: usize, settings: Settings) -> Recipe {
        let facts = Facts {
            images,
            classes: 10,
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
    fn many_small_classes_train_briefly() {
        let steps = |classes| {
            let facts = Facts {
                images: 2400,
                classes,
                input: [28, 28, 1],
                ..Facts::default()
            };
            Recipe::new(Settings::default(), &facts).unwrap().steps()
        };
        assert_eq!([120, 40].map(steps), [300, 600]);
    }

    #[test]
    fn beside_a_patch_layer_it_trains_half_as_long_unless_images_are_few() {
        let epochs = |images, is_beside_patches| {
            let mut facts = Facts {
                images,
                classes: 4,
                input: [64, 64, 3],
                is_beside_patches,
                ..Facts::default()
            };
            facts.profile.are_photographs = true;
            Recipe::new(Settings::default(), &facts).unwrap().epochs
        };
        assert_eq!([epochs(1024, false), epochs(1024, true)], [27, 13]);
        assert_eq!([epochs(128, false), epochs(128, true)], [75, 75]);
    }

    #[test]
    fn a_few_more_images_or_epochs_change_no_number_by_much() {
        let numbers = |images, epochs| {
            let recipe = recipe(images, lasting(epochs));
            [
                recipe.batch_size() as f64,
                recipe.lr,
                recipe.settings.head_lr.unwrap(),
                recipe.settings.softmax_weight.unwrap(),
            ]
        };
        let mut images = 500;
        while images < 100_000 {
            let more = images + images / 20;
            for epochs in [5, 9, 10, 19] {
                let after = numbers(more, epochs + 1);
                for (before, after) in numbers(images, epochs).into_iter().zip(after) {
                    assert!((0.7..1.4).contains(&(after / before)), "{images}, {epochs}");
                }
            }
            images = more;
        }
        assert_eq!(
            [2, 16].map(|epochs| numbers(45_000, epochs)[3]),
            [13.0, 100.0]
        );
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
