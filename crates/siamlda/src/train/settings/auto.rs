//! The presets, and what is chosen from the data when the user is silent. `docs/training.md` states these rules.

use super::{Augment, Dropout, Facts, ImageSize, OptimizerKind, Preset, Settings};
use crate::data::Survey;
use crate::net::{Activation, Architecture, Conv, GlobalPool, Hidden};

/// From this many images on, a wider network and a longer run pay for their time.
const PLENTY: usize = 20_000;
const LARGEST_AREA: f64 = 64.0 * 64.0;

/// The paper gives the network, rate, dropout and batch. The optimiser, epochs and augmentation are pinned by us.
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
        ..Settings::default()
    }
}

/// The typical size, shrunk to the area of 64×64 if it is larger.
pub(super) fn image_size((height, width): (usize, usize), smallest_side: usize) -> ImageSize {
    let scale = (LARGEST_AREA / (height * width) as f64).sqrt();
    let side = |side: usize| {
        if scale < 1.0 {
            (side as f64 * scale / 4.0).round() as usize * 4
        } else {
            side
        }
    };
    ImageSize::new(
        side(height).max(smallest_side),
        side(width).max(smallest_side),
    )
}

impl ImageSize {
    /// The size that `auto` gives the surveyed images.
    pub fn for_survey(survey: &Survey) -> Self {
        image_size(survey.typical_size(), 1)
    }
}

/// A whitening stem, then pairs of convolutions that halve the map until it is about 4×4.
pub(super) fn network(facts: &Facts) -> Architecture {
    let [height, width, channels] = facts.input;
    if facts.vectors {
        // With few columns, each one counts, and dropping any would only add noise.
        let head_dropout = if channels >= 64 { 0.2 } else { 0.0 };
        return Architecture {
            head_dropout,
            hidden: vec![Hidden {
                units: 512,
                dropout: 0.0,
            }],
            ..Architecture::default()
        };
    }
    let block = |channels, pool| Conv {
        channels,
        pool,
        activation: Activation::HardGelu,
        ..Conv::default()
    };
    let mut conv = vec![Conv {
        whiten: true,
        ..block((8 * channels).min(64), false)
    }];
    let wanted = ((height * width) as f64 / 25.0).log(4.0).ceil().max(1.0) as usize;
    let possible = height.min(width).ilog2() as usize;
    let stages = wanted.min(possible).max(1);
    let widths = if facts.images >= PLENTY {
        [256, 128, 64, 32]
    } else {
        [128, 64, 32, 32]
    };
    for from_top in (0..stages).rev() {
        let channels = if stages > 3 && facts.images < PLENTY {
            256 >> from_top.min(3)
        } else {
            widths[from_top.min(3)]
        };
        conv.extend([block(channels, possible > 0), block(channels, false)]);
    }
    Architecture {
        conv,
        global_pool: GlobalPool::Max,
        ..Architecture::default()
    }
}

/// Flips are on only where they are likely to be harmless: in colour photographs, and for clothes.
pub(super) fn augment(facts: &Facts) -> Augment {
    let [height, width, channels] = facts.input;
    if facts.vectors || height.min(width) < 8 {
        return Augment::default();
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
        _ if facts.vectors => 200,
        _ if facts.classes > 25 => 200,
        images if images >= PLENTY => 500,
        images if images >= 2000 => 100,
        _ => 64,
    }
}

/// Fewer passes over more images, but always enough steps to converge.
pub(super) fn epochs(facts: &Facts, steps_per_epoch: usize) -> usize {
    let (passes, fewest_steps) = match facts.images {
        _ if facts.vectors => (10.0, 400),
        images if images >= PLENTY => (25.0, 600),
        _ => (20.0, 600),
    };
    let passes = (passes * (5000.0 / facts.images as f64).powf(0.2)).round() as usize;
    passes.max(usize::div_ceil(fewest_steps, steps_per_epoch))
}

/// Muon's rate for the filters, and AdamW's for the rest. Filters keep their length, so a long run needs shorter steps.
pub(super) fn muon_rates(facts: &Facts, steps: usize) -> (f64, f64) {
    if facts.images < PLENTY {
        return (0.12, 0.003);
    }
    let thousandths = (3000.0 / (steps as f64).sqrt()).round().clamp(20.0, 120.0);
    (thousandths / 1000.0, 0.01)
}

#[cfg(test)]
mod tests {
    use super::super::Recipe;
    use super::*;

    fn recipe(images: usize, settings: Settings) -> Recipe {
        Recipe::new(
            settings,
            &Facts {
                images,
                classes: 10,
                input: [32, 32, 3],
                vectors: false,
                benchmark: None,
            },
        )
        .unwrap()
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

    #[test]
    fn plenty_of_images_get_a_wider_network_and_larger_batches() {
        let [small, large] = [5000, 45_000].map(|images| recipe(images, Settings::default()));
        assert_eq!(widths(&small), [24, 32, 32, 64, 64, 128, 128]);
        assert_eq!(
            (small.epochs, small.batch_size(), small.lr, small.head_lr),
            (20, 100, 0.12, 0.003)
        );
        assert_eq!(widths(&large), [24, 64, 64, 128, 128, 256, 256]);
        assert_eq!(
            (large.epochs, large.batch_size(), large.lr, large.head_lr),
            (16, 500, 0.079, 0.01)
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
