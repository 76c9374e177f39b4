//! Data augmentation: random changes to one standardised image of height × width × channels.
//!
//! A stored run must resume to the same weights, so the order of the random draws is fixed.

use std::ops::Range;

use crate::base::rng::Rng;
use crate::train::settings::Augment;

/// The largest rotation, either way.
const ROTATION_DEGREES: f32 = 10.0;
/// The largest relative change of scale, which comes with a rotation.
const ZOOM: f32 = 0.1;
/// The shortest side of a crop, as a share of the image's.
const SMALLEST_CROP: f32 = 0.6;
/// The largest relative change of a crop's proportions.
const CROP_STRETCH: f32 = 0.15;
/// The largest shift is one in this many pixels of a side, rounded.
const SIDE_PER_SHIFT: usize = 16;
/// The largest relative change of contrast.
const CONTRAST: f32 = 0.2;
/// The largest offset to all channels together, in standard deviations.
const BRIGHTNESS: f32 = 0.3;
/// The largest further offset to each channel, in standard deviations.
const COLOUR_BALANCE: f32 = 0.1;
/// The cosine and sine of 0 to 3 quarter turns. They are exact, so whole pixels move.
const QUARTER_TURNS: [(f32, f32); 4] = [(1.0, 0.0), (0.0, 1.0), (-1.0, 0.0), (0.0, -1.0)];

/// What the sampler, not chance, decides about an image.
#[derive(Clone, Copy)]
pub(super) struct View {
    pub flipped: bool,
    pub quarter_turns: usize,
}

/// Writes the augmented `image` to `out`. Both have `shape`.
pub(super) fn apply(
    augment: Augment,
    shape: [usize; 3],
    view: View,
    mut rng: Rng,
    image: &[f32],
    out: &mut [f32],
) {
    if augment == Augment::default() {
        out.copy_from_slice(image);
        return;
    }
    Warp::draw(augment, shape, view, &mut rng).resample(image, shape, out);
    if augment.colour {
        jitter_colour(out, shape, &mut rng);
    }
    if augment.erase && rng.below(2) == 0 {
        erase_rectangle(out, shape, &mut rng);
    }
}

/// The affine map, about the image's middle, from a pixel of the output to its source.
struct Warp {
    /// The cosine and sine of the rotation, both times the scale.
    cos: f32,
    sin: f32,
    /// The share of each side that is kept, before the rotation.
    crop_y: f32,
    crop_x: f32,
    /// Whole pixels, unless there is a crop.
    shift_y: f32,
    shift_x: f32,
    /// −1 for a horizontal flip, and otherwise 1.
    x_sign: f32,
    /// Whether sources can lie between pixels.
    interpolates: bool,
}

impl Warp {
    fn draw(augment: Augment, [height, width, _]: [usize; 3], view: View, rng: &mut Rng) -> Self {
        let quarter_turns = if augment.turns {
            rng.below(4)
        } else {
            view.quarter_turns
        };
        let (mut cos, mut sin) = QUARTER_TURNS[quarter_turns];
        if augment.rotations {
            let angle = rng.within(ROTATION_DEGREES.to_radians());
            let scale = 1.0 + rng.within(ZOOM);
            let (angle_sin, angle_cos) = angle.sin_cos();
            let sum_cos = cos * angle_cos - sin * angle_sin;
            let sum_sin = sin * angle_cos + cos * angle_sin;
            cos = scale * sum_cos;
            sin = scale * sum_sin;
        }
        let mut shift_y = draw_shift(augment, height, rng);
        let mut shift_x = draw_shift(augment, width, rng);
        let [crop_y, crop_x] = if augment.crops {
            draw_crop(rng)
        } else {
            [1.0; 2]
        };
        if augment.crops {
            shift_y += rng.within((1.0 - crop_y) * height as f32 / 2.0);
            shift_x += rng.within((1.0 - crop_x) * width as f32 / 2.0);
        }
        let flipped = augment.flips && view.flipped;
        Self {
            cos,
            sin,
            crop_y,
            crop_x,
            shift_y,
            shift_x,
            x_sign: if flipped { -1.0 } else { 1.0 },
            interpolates: augment.rotations || augment.crops,
        }
    }

    fn resample(&self, image: &[f32], shape: [usize; 3], out: &mut [f32]) {
        let [height, width, channels] = shape;
        let middle_y = (height - 1) as f32 / 2.0;
        let middle_x = (width - 1) as f32 / 2.0;
        for (row, pixels) in out.chunks_exact_mut(width * channels).enumerate() {
            let y = (row as f32 - middle_y) * self.crop_y;
            for (column, pixel) in pixels.chunks_exact_mut(channels).enumerate() {
                let x = (column as f32 - middle_x) * self.x_sign * self.crop_x;
                let source_y = middle_y + self.shift_y + self.sin * x + self.cos * y;
                let source_x = middle_x + self.shift_x + self.cos * x - self.sin * y;
                let source_y = reflect(source_y, height);
                let source_x = reflect(source_x, width);
                if self.interpolates {
                    sample_bilinear(image, shape, source_y, source_x, pixel);
                } else {
                    sample_pixel(image, shape, source_y, source_x, pixel);
                }
            }
        }
    }
}

/// The shares of the height and of the width that a crop keeps.
fn draw_crop(rng: &mut Rng) -> [f32; 2] {
    let reach = (1.0 - SMALLEST_CROP) / 2.0;
    let side = 1.0 - reach + rng.within(reach);
    let stretch = (1.0 + rng.within(CROP_STRETCH)).sqrt();
    [side * stretch, side / stretch].map(|share| share.min(1.0))
}

/// A shift along one side. It takes a random number even when shifts are off.
fn draw_shift(augment: Augment, side: usize, rng: &mut Rng) -> f32 {
    let reach = if augment.shifts {
        (side + SIDE_PER_SHIFT / 2) / SIDE_PER_SHIFT
    } else {
        0
    };
    rng.below(2 * reach + 1) as f32 - reach as f32
}

/// Reflection padding: folds a coordinate back into the image at its edges.
#[inline]
fn reflect(at: f32, side: usize) -> f32 {
    let last = (side - 1) as f32;
    let before_last = (last - at.abs()).abs();
    (last - before_last).max(0.0)
}

/// Copies the channels of the pixel at (`y`, `x`), rounded down.
#[inline]
fn sample_pixel(image: &[f32], [_, width, channels]: [usize; 3], y: f32, x: f32, out: &mut [f32]) {
    let row = y as u32 as usize;
    let column = x as u32 as usize;
    let source = &image[(row * width + column) * channels..];
    for (out, value) in out.iter_mut().zip(source) {
        *out = *value;
    }
}

/// Blends the four pixels around (`y`, `x`), channel by channel.
#[inline]
fn sample_bilinear(image: &[f32], shape: [usize; 3], y: f32, x: f32, out: &mut [f32]) {
    let [height, width, channels] = shape;
    let top = y as u32;
    let left = x as u32;
    let y_fraction = y - top as f32;
    let x_fraction = x - left as f32;
    let top_left = (top as usize * width + left as usize) * channels;
    // The steps to the next row and column. At the last one, a pixel is its own neighbour.
    let has_row_below = (top as usize) < height - 1;
    let has_column_right = (left as usize) < width - 1;
    let down = if has_row_below { width * channels } else { 0 };
    let right = if has_column_right { channels } else { 0 };
    for (at, out) in (top_left..).zip(out) {
        let upper = lerp(image[at], image[at + right], x_fraction);
        let lower = lerp(image[at + down], image[at + down + right], x_fraction);
        *out = lerp(upper, lower, y_fraction);
    }
}

#[inline]
fn lerp(from: f32, to: f32, fraction: f32) -> f32 {
    from + (to - from) * fraction
}

fn jitter_colour(image: &mut [f32], [.., channels]: [usize; 3], rng: &mut Rng) {
    let contrast = 1.0 + rng.within(CONTRAST);
    let brightness = rng.within(BRIGHTNESS);
    for channel in 0..channels {
        let offset = brightness + rng.within(COLOUR_BALANCE);
        for value in image[channel..].iter_mut().step_by(channels) {
            *value = *value * contrast + offset;
        }
    }
}

/// Random erasing. Zero is the training images' mean colour.
fn erase_rectangle(image: &mut [f32], [height, width, channels]: [usize; 3], rng: &mut Rng) {
    let rows = draw_span(height, rng);
    let columns = draw_span(width, rng);
    for row in rows {
        let start = (row * width + columns.start) * channels;
        image[start..][..columns.len() * channels].fill(0.0);
    }
}

/// A quarter to a half of a side, anywhere along it.
fn draw_span(side: usize, rng: &mut Rng) -> Range<usize> {
    let length = side / 4 + rng.below(side / 4 + 1);
    let start = rng.below(side - length + 1);
    start..start + length
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::data::image::mirror;

    const PLAIN: View = View {
        flipped: false,
        quarter_turns: 0,
    };

    fn augmented(list: &str, shape: [usize; 3], view: View, seed: u64, image: &[f32]) -> Vec<f32> {
        let augment = list.parse().unwrap();
        let rng = Rng::new(seed, "test");
        let mut out = vec![f32::NAN; image.len()];
        apply(augment, shape, view, rng, image, &mut out);
        out
    }

    #[test]
    fn flips_and_turns_move_whole_pixels() {
        let shape = [2, 2, 2];
        let mut image = [1.0, 10.0, 2.0, 20.0, 3.0, 30.0, 4.0, 40.0];
        let one_turn = View {
            quarter_turns: 1,
            ..PLAIN
        };
        let turned = augmented("turn-classes", shape, one_turn, 0, &image);
        assert_eq!(turned, [2.0, 20.0, 4.0, 40.0, 1.0, 10.0, 3.0, 30.0]);

        let flip = View {
            flipped: true,
            ..PLAIN
        };
        let flipped = augmented("flips", shape, flip, 0, &image);
        assert_eq!(flipped, [2.0, 20.0, 1.0, 10.0, 4.0, 40.0, 3.0, 30.0]);
        mirror(&mut image, shape);
        assert_eq!(flipped, image);
    }

    #[test]
    fn shifts_reach_two_pixels_of_thirty_two_each_way() {
        let mut image = vec![0.0; 32 * 32];
        image[10 * 32 + 20] = 1.0;
        let bright_spot = |seed| {
            let shifted = augmented("shifts", [32, 32, 1], PLAIN, seed, &image);
            shifted.iter().position(|&value| value == 1.0).unwrap()
        };
        let reached: BTreeSet<usize> = (0..300).map(bright_spot).collect();
        let within_two = (8..=12).flat_map(|y| (18..=22).map(move |x| y * 32 + x));
        assert_eq!(reached, within_two.collect());
    }

    #[test]
    fn a_crop_is_a_part_of_the_image_and_any_part_can_be_drawn() {
        let ramp: Vec<f32> = (0..100 * 100).map(|at| (at % 100) as f32).collect();
        let mut widths = Vec::new();
        let mut middles = Vec::new();
        for seed in 0..200 {
            let cropped = augmented("crops", [100, 100, 1], PLAIN, seed, &ramp);
            // A crop that reached over the edge would be reflected there.
            assert!(cropped[1..99].is_sorted());
            widths.push((cropped[99] - cropped[0]) / 99.0);
            middles.push(cropped[50]);
        }
        let least = |values: &[f32]| values.iter().copied().fold(f32::MAX, f32::min);
        let most = |values: &[f32]| values.iter().copied().fold(0.0, f32::max);
        assert!((least(&widths) - SMALLEST_CROP).abs() < 0.07 && most(&widths) > 0.98);
        assert!(least(&middles) < 42.0 && most(&middles) > 58.0);
    }

    #[test]
    fn resampling_stays_inside_any_image() {
        let shapes = [[1, 1, 1], [1, 40, 2], [33, 2, 3], [9, 9, 5]];
        for (seed, shape) in (0..).zip(shapes.repeat(20)) {
            let grey = vec![0.5; shape.iter().product()];
            let warped = augmented("flips,shifts,rotations,crops", shape, PLAIN, seed, &grey);
            assert_eq!(warped, grey);
            let recoloured = augmented("colour,erase", shape, PLAIN, seed, &grey);
            assert!(recoloured.iter().all(|value| value.abs() <= 1.0));
        }
    }
}
