//! What a hidden part of an image is replaced by: the surface around it.
//!
//! Networks, and frozen ones most of all, take a grey or a smooth patch for a feature of its own. So
//! a hidden pixel takes the median colour of a wide window, plus the image's own grain.
//!
//! A pixel whose colour is common around it is surface itself, and stays. Otherwise the outline of
//! an object would melt into its background, and the harm of that would count as evidence there.

use std::collections::VecDeque;

use rayon::prelude::*;

use super::grid::Grid;
use crate::Result;
use crate::base::lists::median;
use crate::data::Image;
use crate::data::image::{Depth, Pixels};

/// Half the side of the median's window, as a share of the image's side.
const WINDOW_RADIUS: f32 = 0.25;
/// The median is found at this many places along each side, and interpolated between them.
const MEDIANS_ALONG_A_SIDE: usize = 24;
/// A window is read at about this many places along each side.
const SAMPLES_ALONG_A_WINDOW: usize = 16;
/// Grain is what a blur of this many pixels removes.
const GRAIN_RADIUS: f32 = 3.5;
/// The strongest grain, in multiples of the median one. Anything stronger is an edge.
const STRONGEST_GRAIN: f32 = 3.0;

/// Two colours are alike if no channel differs by more than this share of the image's range.
const ALIKE: f32 = 0.1;
/// A colour is common if this share of a window is like it.
const COMMON: f32 = 0.15;
/// A pixel stands far out from its median beyond this share of the range.
const FAR_OUT: f32 = 0.3;
/// A background's colour covers this share of the image, as judged at so many places.
const BACKGROUND: f32 = 0.08;
const SAMPLES_OF_AN_IMAGE: usize = 997;

/// The side of a square of the same area.
pub(super) fn mean_side(image: &Image) -> f32 {
    ((image.height() * image.width()) as f32).sqrt()
}

pub(super) fn without_details(image: &Image) -> Result<Image> {
    let channels = image.channels();
    let planes: Vec<Grid> = (0..channels).map(|channel| plane(image, channel)).collect();
    let radius = (WINDOW_RADIUS * mean_side(image)).ceil() as usize;
    let medians = planes.par_iter().map(|plane| local_median(plane, radius));
    let medians: Vec<Grid> = medians.collect();
    let grains: Vec<Vec<f32>> = planes.par_iter().map(grain).collect();
    let range = range(&planes);
    let mut is_surface = common_pixels(&planes, radius, range);
    add_inlets(&mut is_surface, &planes, &medians, range);
    let values = (0..image.pixels().len()).map(|at| {
        let pixel = at / channels;
        let channel = at % channels;
        let surface = match is_surface[pixel] {
            true => planes[channel].values[pixel],
            false => medians[channel].values[pixel] + grains[channel][pixel],
        };
        surface * image.depth().white()
    });
    let pixels = match image.depth() {
        Depth::U8 => Pixels::U8(values.map(|value| value.round() as u8).collect()),
        Depth::U16 => Pixels::U16(values.map(|value| value.round() as u16).collect()),
        Depth::F32 => Pixels::F32(values.collect()),
    };
    Image::new(image.height(), image.width(), channels, pixels)
}

fn plane(image: &Image, channel: usize) -> Grid {
    Grid::from_fn(image.height(), image.width(), |row, column| {
        let pixel = row * image.width() + column;
        image.pixels().unit(pixel * image.channels() + channel)
    })
}

fn range(planes: &[Grid]) -> f32 {
    let all = planes.iter().flat_map(|plane| plane.values.iter().copied());
    all.clone().fold(f32::MIN, f32::max) - all.fold(f32::MAX, f32::min)
}

/// The largest difference in any channel between a pixel of `left` and one of `right`.
fn difference(left: &[Grid], at: usize, right: &[Grid], other: usize) -> f32 {
    let channels = left.iter().zip(right);
    let differences = channels.map(|(left, right)| (left.values[at] - right.values[other]).abs());
    differences.fold(0.0, f32::max)
}

/// Where the background reaches into a notch of an object, or along the image's edge, its colour is
/// rare. So it is flooded into the pixels of its colour that stand far out from the `medians`.
fn add_inlets(is_surface: &mut [bool], planes: &[Grid], medians: &[Grid], range: f32) {
    let (width, count) = (planes[0].width, is_surface.len());
    // A mark in a corner is common there too, but only a background covers much of the image.
    let is_background = |source: usize| {
        let others = (0..count).step_by(count.div_ceil(SAMPLES_OF_AN_IMAGE));
        let is_alike = |&other: &usize| difference(planes, source, planes, other) <= ALIKE * range;
        others.clone().filter(is_alike).count() as f32 >= BACKGROUND * others.len() as f32
    };
    let sources = (0..count).filter(|&pixel| is_surface[pixel]);
    let mut front: VecDeque<_> = sources.map(|pixel| (pixel, pixel)).collect();
    while let Some((pixel, source)) = front.pop_front() {
        let column = pixel % width;
        let neighbours = [
            pixel.checked_sub(width),
            (column > 0).then(|| pixel - 1),
            (column + 1 < width).then_some(pixel + 1),
            (pixel + width < count).then_some(pixel + width),
        ];
        for next in neighbours.into_iter().flatten() {
            if !is_surface[next]
                && difference(planes, next, planes, source) <= ALIKE * range
                && difference(planes, next, medians, next) > FAR_OUT * range
                && (pixel != source || is_background(source))
            {
                is_surface[next] = true;
                front.push_back((next, source));
            }
        }
    }
}

/// Whether each pixel's colour is common within `radius` of it.
fn common_pixels(planes: &[Grid], radius: usize, range: f32) -> Vec<bool> {
    let Grid { height, width, .. } = planes[0];
    let tolerance = ALIKE * range;
    let stride = (2 * radius).div_ceil(SAMPLES_ALONG_A_WINDOW);
    let window = |centre: usize, side: usize| {
        (centre.saturating_sub(radius)..side.min(centre + radius + 1)).step_by(stride)
    };
    let is_common = |pixel: usize| {
        let (rows, columns) = (window(pixel / width, height), window(pixel % width, width));
        let needed = (COMMON * (rows.len() * columns.len()) as f32).ceil() as usize;
        let others = rows.flat_map(|row| columns.clone().map(move |column| row * width + column));
        let is_alike = |&other: &usize| difference(planes, pixel, planes, other) <= tolerance;
        others.filter(is_alike).take(needed).count() == needed
    };
    (0..height * width).into_par_iter().map(is_common).collect()
}

fn local_median(plane: &Grid, radius: usize) -> Grid {
    let stride = (2 * radius).div_ceil(SAMPLES_ALONG_A_WINDOW);
    let window = |cell: usize, cells: usize, side: usize| {
        let centre = (2 * cell + 1) * side / (2 * cells);
        (centre.saturating_sub(radius)..side.min(centre + radius + 1)).step_by(stride)
    };
    let height = plane.height.min(MEDIANS_ALONG_A_SIDE);
    let width = plane.width.min(MEDIANS_ALONG_A_SIDE);
    let coarse = Grid::from_fn(height, width, |cell_row, cell_column| {
        let mut samples = Vec::new();
        for row in window(cell_row, height, plane.height) {
            let columns = window(cell_column, width, plane.width);
            samples.extend(columns.map(|column| plane.values[row * plane.width + column]));
        }
        median(samples)
    });
    coarse.resized(plane.height, plane.width)
}

/// For each pixel, the grain of one half an image away, which has no trace of what is hidden here.
fn grain(plane: &Grid) -> Vec<f32> {
    let smooth = plane.blurred(GRAIN_RADIUS);
    let pairs = plane.values.iter().zip(smooth.values);
    let mut grain: Vec<f32> = pairs.map(|(value, smooth)| value - smooth).collect();
    let strongest = STRONGEST_GRAIN * median(grain.iter().map(|value| value.abs()));
    for value in grain.iter_mut().filter(|value| value.abs() > strongest) {
        *value = 0.0;
    }
    grain.rotate_left(plane.height / 2 * plane.width + plane.width / 2);
    grain
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_notch_of_the_background_stays_and_a_spot_of_its_colour_is_hidden() {
        // A dark object on the right, with a notch from the white left, and a white spot.
        let is_white = |row: usize, column: usize| {
            let is_notch = (30..33).contains(&row) && column < 50;
            let is_spot = (10..14).contains(&row) && (44..48).contains(&column);
            column < 16 || is_notch || is_spot
        };
        let pixels = (0..64 * 64).map(|at| if is_white(at / 64, at % 64) { 240 } else { 40 });
        let image = Image::new(64, 64, 1, Pixels::U8(pixels.collect())).unwrap();
        let hidden = plane(&without_details(&image).unwrap(), 0).values;
        assert!(hidden[31 * 64 + 48] > 0.9);
        assert!(hidden[12 * 64 + 46] < 0.2);
    }
}
