//! Random changes to one normalised image, channels last.

use crate::base::rng::Rng;
use crate::train::settings::Augment;

/// What the sampler, not chance, decides about an image.
#[derive(Clone, Copy)]
pub(super) struct View {
    pub flipped: bool,
    pub quarter_turns: usize,
}

pub(super) fn apply(
    augment: Augment,
    shape: [usize; 3],
    view: View,
    mut rng: Rng,
    image: &[f32],
    out: &mut [f32],
) {
    let [height, width, channels] = shape;
    if augment == Augment::default() {
        return out.copy_from_slice(image);
    }
    let quarter_turns = if augment.turns {
        rng.below(4)
    } else {
        view.quarter_turns
    };
    let (mut cos, mut sin) = [(1.0, 0.0), (0.0, 1.0), (-1.0, 0.0), (0.0, -1.0)][quarter_turns];
    if augment.rotations {
        let ((turn_sin, turn_cos), scale) = (
            rng.within(10_f32.to_radians()).sin_cos(),
            1.0 + rng.within(0.1),
        );
        (cos, sin) = (
            scale * (cos * turn_cos - sin * turn_sin),
            scale * (sin * turn_cos + cos * turn_sin),
        );
    }
    let [down, right] = [height, width].map(|side| {
        let reach = if augment.shifts { (side + 8) / 16 } else { 0 };
        rng.below(2 * reach + 1) as f32 - reach as f32
    });
    let across = if augment.flips && view.flipped {
        -1.0
    } else {
        1.0
    };
    let (middle_y, middle_x) = ((height - 1) as f32 / 2.0, (width - 1) as f32 / 2.0);
    for (y, row) in out.chunks_exact_mut(width * channels).enumerate() {
        for (x, pixel) in row.chunks_exact_mut(channels).enumerate() {
            let (y, x) = (y as f32 - middle_y, (x as f32 - middle_x) * across);
            let y_from = reflect(middle_y + down + sin * x + cos * y, height);
            let x_from = reflect(middle_x + right + cos * x - sin * y, width);
            if augment.rotations {
                interpolate(image, shape, y_from, x_from, pixel);
            } else {
                let source =
                    &image[(y_from as u32 as usize * width + x_from as u32 as usize) * channels..];
                pixel
                    .iter_mut()
                    .zip(source)
                    .for_each(|(out, value)| *out = *value);
            }
        }
    }
    if augment.colour {
        let (contrast, brightness) = (1.0 + rng.within(0.2), rng.within(0.3));
        for channel in 0..channels {
            let offset = brightness + rng.within(0.1);
            out[channel..]
                .iter_mut()
                .step_by(channels)
                .for_each(|value| *value = *value * contrast + offset);
        }
    }
    if augment.erase && rng.below(2) == 0 {
        let [rows, columns] = [height, width].map(|side| {
            let length = side / 4 + rng.below(side / 4 + 1);
            let start = rng.below(side - length + 1);
            start..start + length
        });
        rows.for_each(|y| {
            out[(y * width + columns.start) * channels..(y * width + columns.end) * channels]
                .fill(0.0)
        });
    }
}

/// Folds a coordinate back into the image at its edges.
#[inline]
fn reflect(at: f32, side: usize) -> f32 {
    let last = (side - 1) as f32;
    (last - (last - at.abs()).abs()).max(0.0)
}

#[inline]
fn interpolate(
    image: &[f32],
    [height, width, channels]: [usize; 3],
    y: f32,
    x: f32,
    out: &mut [f32],
) {
    let (top, left) = (y as u32, x as u32);
    let (below, beside) = (y - top as f32, x - left as f32);
    let corner = (top as usize * width + left as usize) * channels;
    let down = if (top as usize) < height - 1 {
        width * channels
    } else {
        0
    };
    let right = if (left as usize) < width - 1 {
        channels
    } else {
        0
    };
    let blend = |from: f32, to: f32, share: f32| from + (to - from) * share;
    for (at, out) in (corner..).zip(out) {
        let along = |at: usize| blend(image[at], image[at + right], beside);
        *out = blend(along(at), along(at + down), below);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::data::image::mirror;

    const PLAIN: View = View {
        flipped: false,
        quarter_turns: 0,
    };

    fn augmented(list: &str, shape: [usize; 3], view: View, seed: u64, image: &[f32]) -> Vec<f32> {
        let mut out = vec![f32::NAN; image.len()];
        apply(
            list.parse().unwrap(),
            shape,
            view,
            Rng::new(seed, "test"),
            image,
            &mut out,
        );
        out
    }

    #[test]
    fn flips_and_turns_move_whole_pixels() {
        let mut image = [1.0, 10.0, 2.0, 20.0, 3.0, 30.0, 4.0, 40.0];
        let turned = augmented(
            "turn-classes",
            [2, 2, 2],
            View {
                quarter_turns: 1,
                ..PLAIN
            },
            0,
            &image,
        );
        assert_eq!(turned, [2.0, 20.0, 4.0, 40.0, 1.0, 10.0, 3.0, 30.0]);
        let flipped = augmented(
            "flips",
            [2, 2, 2],
            View {
                flipped: true,
                ..PLAIN
            },
            0,
            &image,
        );
        assert_eq!(flipped, [2.0, 20.0, 1.0, 10.0, 4.0, 40.0, 3.0, 30.0]);
        mirror(&mut image, [2, 2, 2]);
        assert_eq!(flipped, image);
    }

    #[test]
    fn shifts_reach_two_pixels_of_thirty_two_each_way() {
        let mut image = vec![0.0; 32 * 32];
        image[10 * 32 + 20] = 1.0;
        let spot = |seed| {
            augmented("shifts", [32, 32, 1], PLAIN, seed, &image)
                .iter()
                .position(|&value| value == 1.0)
                .unwrap()
        };
        let spots: std::collections::BTreeSet<usize> = (0..300).map(spot).collect();
        assert_eq!(
            spots,
            (8..=12)
                .flat_map(|y| (18..=22).map(move |x| y * 32 + x))
                .collect()
        );
    }

    #[test]
    fn resampling_stays_inside_any_image() {
        for (seed, [height, width, channels]) in
            (0..).zip([[1, 1, 1], [1, 40, 2], [33, 2, 3], [9, 9, 5]].repeat(20))
        {
            let out = augmented(
                "flips,shifts,rotations",
                [height, width, channels],
                PLAIN,
                seed,
                &vec![0.5; height * width * channels],
            );
            assert!(out.iter().all(|&value| value == 0.5));
            let out = augmented("colour,erase", [height, width, channels], PLAIN, seed, &out);
            assert!(out.iter().all(|value| value.abs() <= 1.0));
        }
    }
}
