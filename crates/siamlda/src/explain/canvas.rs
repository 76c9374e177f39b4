//! An image in which parts can be hidden.

use rayon::prelude::*;

use super::grid::{Grid, Rectangle};
use super::search::Trial;
use super::surface::{mean_side, without_details};
use crate::Result;
use crate::data::image::{Pixels, Preprocess, Resize};
use crate::data::{Dataset, Image};

/// The blur of the finished map, as a share of the image's side.
const BLUR_RADIUS: f32 = 0.05;

pub(super) struct Canvas {
    /// No larger than the model needs.
    shown: Image,
    hidden: Image,
}

impl Canvas {
    /// `inputs` are what the model's networks do to an image. There is at least one.
    pub(super) fn new(image: &Image, inputs: &[&Preprocess]) -> Result<Self> {
        let [height, width] = working_size(image, inputs);
        let most_channels = inputs.iter().max_by_key(|input| input.channels);
        let input = most_channels.unwrap_or(&inputs[0]);
        let shrink = input.view(height, width, input.channels);
        let shown = shrink.conform(image)?;
        let hidden = without_details(&shown)?;
        Ok(Self { shown, hidden })
    }

    pub(super) fn whole(&self) -> Rectangle {
        Rectangle {
            rows: 0..self.shown.height(),
            columns: 0..self.shown.width(),
        }
    }

    /// An image for each trial.
    pub(super) fn images(&self, trials: &[Trial]) -> Result<Dataset> {
        let images = trials.par_iter().map(|trial| self.image(trial));
        Ok(Dataset::from_images(images.collect::<Result<_>>()?))
    }

    fn image(&self, trial: &Trial) -> Result<Image> {
        let image = &self.shown;
        let mut pixels = image.pixels().clone();
        let bytes: &mut [u8] = match &mut pixels {
            Pixels::U8(values) => values,
            Pixels::U16(values) => bytemuck::cast_slice_mut(values),
            Pixels::F32(values) => bytemuck::cast_slice_mut(values),
        };
        let pixel_bytes = image.channels() * image.depth().bytes();
        for run in trial.iter().flat_map(|place| place.runs(image.width())) {
            let run = run.start * pixel_bytes..run.end * pixel_bytes;
            bytes[run.clone()].copy_from_slice(&self.hidden.pixels().as_bytes()[run]);
        }
        Image::new(image.height(), image.width(), image.channels(), pixels)
    }

    /// Shares each rectangle's credit among its pixels, by how much hiding changes them. A pixel
    /// that stayed the same cannot have moved the score.
    pub(super) fn spread(&self, credits: &[(Rectangle, f32)]) -> Grid {
        let change = self.change();
        let mut map = Grid::from_fn(change.height, change.width, |_, _| 0.0);
        for (place, credit) in credits {
            let pixels = || place.runs(change.width).flatten();
            let total: f32 = pixels().map(|at| change.values[at]).sum();
            for at in pixels().filter(|_| total > 0.0) {
                map.values[at] += credit * (change.values[at] / total);
            }
        }
        map.blurred(BLUR_RADIUS * mean_side(&self.shown))
    }

    /// The distance between each pixel's shown and hidden colour.
    fn change(&self) -> Grid {
        let image = &self.shown;
        let change_at = |at| (image.pixels().unit(at) - self.hidden.pixels().unit(at)).abs();
        Grid::from_fn(image.height(), image.width(), |row, column| {
            let first = (row * image.width() + column) * image.channels();
            (first..first + image.channels())
                .map(change_at)
                .sum::<f32>()
        })
    }
}

/// The smallest size that loses nothing which a network would see.
fn working_size(image: &Image, inputs: &[&Preprocess]) -> [usize; 2] {
    let mut scales = [0.0_f64; 2];
    for input in inputs {
        let down = input.height as f64 / image.height() as f64;
        let across = input.width as f64 / image.width() as f64;
        let needed = match input.resize {
            Resize::Pad => [down.min(across); 2],
            _ => [down, across],
        };
        scales = [0, 1].map(|axis| scales[axis].max(needed[axis]));
    }
    // Padding depends on the proportions, so they must stay.
    if inputs.iter().any(|input| input.resize == Resize::Pad) {
        scales = [scales[0].max(scales[1]); 2];
    }
    let scaled = |side: usize, scale: f64| ((side as f64 * scale).round() as usize).clamp(1, side);
    [
        scaled(image.height(), scales[0]),
        scaled(image.width(), scales[1]),
    ]
}
