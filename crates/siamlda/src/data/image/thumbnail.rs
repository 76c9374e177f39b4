//! Small pictures of what the network sees, for reports, and of the image itself, to compare it
//! with others.

use ::image::codecs::png::PngEncoder;
use ::image::{ExtendedColorType, ImageEncoder};

use super::{Depth, Image, Preprocess, Resize};
use crate::base::error::ensure;
use crate::{Error, Result};

impl Image {
    /// The image after `preprocess`'s resize and range, shrunk to at most `max_side`. Of many
    /// channels, the first three are shown as red, green and blue.
    pub(crate) fn thumbnail_png(
        &self,
        preprocess: &Preprocess,
        max_side: usize,
    ) -> Result<Vec<u8>> {
        ensure!(
            !preprocess.is_vectors(),
            "feature vectors cannot be shown as pictures"
        );
        let seen = preprocess.conform(self)?;
        let [low, high] = preprocess.range;
        let mut pixels = seen
            .pixels
            .rescale(Depth::U8, 1.0 / (high - low), -low / (high - low));
        let (channels, colour) = if seen.channels == 1 {
            (1, ExtendedColorType::L8)
        } else {
            (3, ExtendedColorType::Rgb8)
        };
        if seen.channels != channels {
            pixels = pixels.map_pixels(seen.channels, 3, |pixel, _, out| {
                let shown = pixel.len().min(3);
                out[..shown].copy_from_slice(&pixel[..shown]);
            });
        }
        let side = max_side.clamp(1, seen.height.max(seen.width));
        let size = Resize::Pad.size_within((seen.height, seen.width), (side, side));
        let shown = seen.with_pixels(channels, pixels).stretched(size)?;
        let mut png = Vec::new();
        PngEncoder::new(&mut png)
            .write_image(
                shown.pixels.as_bytes(),
                shown.width as u32,
                shown.height as u32,
                colour,
            )
            .map_err(Error::refused)?;
        Ok(png)
    }

    /// The mean of the channels, stretched to `side` × `side`, from 0 to 255. Deeper images have no
    /// fixed white, so their own brightest value serves.
    pub(in crate::data) fn grey_thumbnail(&self, side: usize) -> Result<Vec<f32>> {
        let small = self.stretched((side, side))?;
        let [low, high] = match small.depth() {
            Depth::U8 => [0.0, 1.0],
            _ => small.pixels.extent(),
        };
        let black = f64::from(low.min(0.0));
        let scale = 255.0 / (f64::from(high) - black).max(f64::MIN_POSITIVE.sqrt());
        let grey = |pixel: usize| {
            let channels = pixel * small.channels..(pixel + 1) * small.channels;
            let sum: f64 = channels.map(|at| f64::from(small.pixels.unit(at))).sum();
            (scale * (sum / small.channels as f64 - black)).clamp(0.0, 255.0) as f32
        };
        Ok((0..side * side).map(grey).collect())
    }
}
