//! What is kept of an image in order to recognise another shot of it.

use std::sync::LazyLock;

use crate::Result;
use crate::data::image::Image;

/// The side of the grey thumbnail. It is small enough to lose compression noise, and a shift of a
/// few percent is about one of its pixels.
pub(super) const SIDE: usize = 32;
/// The values in a signature's outline, which has half the thumbnail's resolution.
pub(super) const OUTLINE_LEN: usize = SIDE * SIDE / 4;
/// The four quarter turns of a square, each with its mirror image. Turn 0 changes nothing.
pub(super) const TURNS: usize = 8;
/// Smaller images resemble one another by chance.
const FEWEST_PIXELS: usize = 256;
/// Added to grey levels of 0 to 255 before the logarithm, so that noise in the dark stays small.
const DARK_LEVEL: f32 = 8.0;
/// A band-passed thumbnail with no value above this holds only rounding errors.
const BLANK_BELOW: f32 = 1e-4;

/// The standard deviations, in pixels, of the two Gaussian blurs whose difference is each band.
static DETAIL_BAND: LazyLock<[Vec<f32>; 2]> = LazyLock::new(|| [0.7, 2.0].map(gaussian));
static OUTLINE_BAND: LazyLock<[Vec<f32>; 2]> = LazyLock::new(|| [1.6, 4.0].map(gaussian));

pub(super) type Plane = [[f32; SIDE]; SIDE];

/// Two bands of the logarithm of a thumbnail. The logarithm turns exposure into an offset, and a
/// band-pass filter removes that and uneven lighting. Values are stored as signed square roots, so
/// that faint texture counts beside strong edges.
pub(in crate::data) struct Signature {
    /// Decides whether two images are near-duplicates, once they are aligned.
    detail: [[i8; SIDE]; SIDE],
    /// Changes little with a shift, and so finds the pairs that are worth aligning.
    outline: [i8; OUTLINE_LEN],
}

impl Signature {
    /// `None` for feature vectors, and for images that are tiny or blank.
    pub(in crate::data) fn of(image: &Image) -> Result<Option<Box<Self>>> {
        if image.height() * image.width() < FEWEST_PIXELS {
            return Ok(None);
        }
        let grey = image.grey_thumbnail(SIDE)?;
        let logarithm: Plane = std::array::from_fn(|row| {
            std::array::from_fn(|column| (DARK_LEVEL + grey[row * SIDE + column]).ln())
        });
        let detail = quantised(&band_pass(&logarithm, &DETAIL_BAND));
        let coarse = quantised(&band_pass(&logarithm, &OUTLINE_BAND));
        let (Some(detail), Some(coarse)) = (detail, coarse) else {
            return Ok(None);
        };
        let half = SIDE / 2;
        let outline = std::array::from_fn(|at| coarse[2 * (at / half) + 1][2 * (at % half) + 1]);
        Ok(Some(Box::new(Self { detail, outline })))
    }

    /// The band of detail with its square roots undone, on an arbitrary scale.
    pub(super) fn detail(&self) -> Plane {
        let signed_square = |value: i8| f32::from(value) * f32::from(value).abs();
        self.detail.map(|row| row.map(signed_square))
    }

    pub(super) fn outline(&self) -> Vec<f32> {
        self.outline.iter().map(|&value| value.into()).collect()
    }

    /// As many values as an outline, which stay the same when the image is turned or mirrored.
    /// That only permutes each set of eight blocks that it maps to one another, so each is sorted.
    pub(super) fn turn_invariant(&self) -> Vec<f32> {
        let roots = self.detail.map(|row| row.map(f32::from));
        let turns: [Plane; TURNS] = std::array::from_fn(|turn| turned(&roots, turn));
        let mut values = Vec::with_capacity(OUTLINE_LEN);
        for row in (0..SIDE / 2).step_by(2) {
            for column in (0..SIDE / 2).step_by(2) {
                let block = |plane: &Plane| {
                    let rows = &plane[row..row + 2];
                    rows.iter().map(|row| row[column] + row[column + 1]).sum()
                };
                let mut orbit: [f32; TURNS] = turns.each_ref().map(block);
                orbit.sort_unstable_by(f32::total_cmp);
                // The block across the diagonal has the same eight values, and takes the other four.
                values.extend(orbit[usize::from(row < column)..].iter().step_by(2));
            }
        }
        values
    }
}

/// The three bits of `turn` flip the rows, flip the columns and transpose.
pub(super) fn turned(plane: &Plane, turn: usize) -> Plane {
    let flipped = |at: usize, bit: usize| if turn & bit == 0 { at } else { SIDE - 1 - at };
    std::array::from_fn(|row| {
        std::array::from_fn(|column| match turn & 4 {
            0 => plane[flipped(row, 1)][flipped(column, 2)],
            _ => plane[flipped(column, 2)][flipped(row, 1)],
        })
    })
}

pub(super) fn signed_root(value: f32) -> f32 {
    value.abs().sqrt().copysign(value)
}

/// The taps of a Gaussian filter, out to three standard deviations.
fn gaussian(deviation: f32) -> Vec<f32> {
    let radius = (3.0 * deviation).round() as i32;
    let tap = |offset: i32| (-0.5 * (offset as f32 / deviation).powi(2)).exp();
    let total: f32 = (-radius..=radius).map(tap).sum();
    (-radius..=radius).map(|at| tap(at) / total).collect()
}

fn band_pass(plane: &Plane, band: &[Vec<f32>; 2]) -> Plane {
    let blur = |taps: &Vec<f32>| blur_and_transpose(&blur_and_transpose(plane, taps), taps);
    let [sharp, smooth] = band.each_ref().map(blur);
    std::array::from_fn(|row| std::array::from_fn(|at| sharp[row][at] - smooth[row][at]))
}

/// Blurs down the columns, where whole rows are added at once. The edge rows repeat outwards.
fn blur_and_transpose(plane: &Plane, taps: &[f32]) -> Plane {
    let radius = taps.len() / 2;
    let mut transposed = [[0.0; SIDE]; SIDE];
    for row in 0..SIDE {
        let mut sums = [0.0; SIDE];
        for (offset, tap) in taps.iter().enumerate() {
            let source = (row + offset).saturating_sub(radius).min(SIDE - 1);
            for (sum, value) in sums.iter_mut().zip(&plane[source]) {
                *sum += tap * value;
            }
        }
        for (column, sum) in transposed.iter_mut().zip(sums) {
            column[row] = sum;
        }
    }
    transposed
}

/// Signed square roots that fill a byte, or `None` for a blank plane.
fn quantised(plane: &Plane) -> Option<[[i8; SIDE]; SIDE]> {
    let magnitudes = plane.as_flattened().iter().map(|value| value.abs());
    let largest = magnitudes.fold(0.0, f32::max);
    let scale = f32::from(i8::MAX) / largest.sqrt();
    let quantise = |value: f32| (scale * signed_root(value) + 0.5_f32.copysign(value)) as i8;
    (largest >= BLANK_BELOW).then(|| plane.map(|row| row.map(quantise)))
}
