//! The pictures that a page embeds, within a budget of time and of bytes.

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use image::codecs::jpeg::JpegEncoder;
use image::codecs::png::PngEncoder;
use image::{ExtendedColorType, ImageEncoder};
use rayon::prelude::*;

use super::Effort;
use super::catalogue::{Catalogue, Shown};
use crate::data::image::{Image, Preprocess};
use crate::{Error, Monitor, Result};

const THUMBNAIL_SIDE: usize = 128;
const LARGE_SIDE: usize = 800;
/// Smaller images are stored without loss, since every pixel of them will be seen.
const LOSSLESS_SIDE: usize = 48;
const JPEG_QUALITY: u8 = 80;
/// So many get a thumbnail however large their files are.
const FEWEST_THUMBNAILS: usize = 400;
/// The images that are drawn between two looks at the budget.
const STEP: usize = 32;

/// What is left to spend. Bytes are those of the page.
struct Budget {
    thumbnails: usize,
    thumbnail_bytes: usize,
    large: usize,
    large_bytes: usize,
    /// A core decodes about 150 million in a second.
    decoded_pixels: usize,
}

impl Budget {
    fn of(effort: Effort) -> Self {
        match effort {
            Effort::Brief => Self {
                thumbnails: 3_000,
                thumbnail_bytes: 5_000_000,
                large: 64,
                large_bytes: 2_000_000,
                decoded_pixels: 60_000_000,
            },
            Effort::Thorough => Self {
                thumbnails: 8_000,
                thumbnail_bytes: 10_000_000,
                large: 256,
                large_bytes: 6_000_000,
                decoded_pixels: 2_000_000_000,
            },
        }
    }
}

/// Makes all the pictures of an image from one decoding of it.
pub(super) struct Painter<'a> {
    pub catalogue: &'a Catalogue,
    pub preprocess: &'a Preprocess,
    /// The rows for which to call `heat_map`.
    pub with_heat_maps: &'a [usize],
    pub heat_map: &'a (dyn Fn(usize, &Image) -> Option<String> + Sync),
}

struct Drawn {
    thumbnail: String,
    large: Option<String>,
    heat: Option<String>,
    pixels: usize,
}

impl Painter<'_> {
    /// Gives pictures to as many of the distinct `rows` as the budget allows, from the first on.
    /// Feature vectors get none, and neither does a file that has gone since it was scored.
    pub(super) fn embed(
        &self,
        shown: &mut BTreeMap<usize, Shown>,
        rows: &[usize],
        effort: Effort,
        monitor: &dyn Monitor,
    ) -> Result<()> {
        if self.preprocess.is_vectors() {
            return Ok(());
        }
        let mut budget = Budget::of(effort);
        let rows = &rows[..rows.len().min(budget.thumbnails)];
        for (step, part) in rows.chunks(STEP).enumerate() {
            let done = step * STEP;
            let is_out_of_time = budget.decoded_pixels == 0 && done >= FEWEST_THUMBNAILS;
            if is_out_of_time || budget.thumbnail_bytes == 0 {
                break;
            }
            let with_large = done < budget.large && budget.large_bytes > 0;
            for (&row, drawn) in part.iter().zip(self.paint(part, with_large, monitor)?) {
                let Some(drawn) = drawn else { continue };
                let large = drawn.large.filter(|_| budget.large_bytes > 0);
                spend(&mut budget.decoded_pixels, drawn.pixels);
                spend(&mut budget.thumbnail_bytes, drawn.thumbnail.len());
                spend(
                    &mut budget.large_bytes,
                    large.as_ref().map_or(0, String::len),
                );
                let image = shown.entry(row).or_default();
                image.thumbnail = Some(drawn.thumbnail);
                image.large = large;
                image.heat = drawn.heat;
            }
            monitor.progress("pictures", "images", done + part.len(), rows.len())?;
        }
        Ok(())
    }

    fn paint(
        &self,
        rows: &[usize],
        with_large: bool,
        monitor: &dyn Monitor,
    ) -> Result<Vec<Option<Drawn>>> {
        let has_heat_map = |row: &usize| self.with_heat_maps.contains(row);
        let paint = |row: &usize| {
            let image = self.catalogue.image(*row).ok()?;
            let mut drawn = draw(&image, self.preprocess, with_large).ok()?;
            if has_heat_map(row) {
                drawn.heat = (self.heat_map)(*row, &image);
            }
            Some(drawn)
        };
        if !rows.iter().any(has_heat_map) {
            return Ok(rows.par_iter().map(paint).collect());
        }
        // The model uses every thread itself, and may be slow.
        let unless_stopped = |row| monitor.check_stop().map(|()| paint(row));
        rows.iter().map(unless_stopped).collect()
    }
}

fn spend(left: &mut usize, amount: usize) {
    *left = left.saturating_sub(amount);
}

fn draw(image: &Image, preprocess: &Preprocess, with_large: bool) -> Result<Drawn> {
    let has_more_detail = image.height().max(image.width()) > THUMBNAIL_SIDE;
    let large = (with_large && has_more_detail).then(|| picture(image, preprocess, LARGE_SIDE));
    Ok(Drawn {
        thumbnail: picture(image, preprocess, THUMBNAIL_SIDE)?,
        large: large.transpose()?,
        heat: None,
        pixels: image.height() * image.width(),
    })
}

/// The whole image in its own proportions, no longer than `side`, with the model's range of values
/// from black to white. Of many channels, the first three are shown as red, green and blue.
pub(super) fn picture(image: &Image, preprocess: &Preprocess, side: usize) -> Result<String> {
    let longest = image.height().max(image.width());
    let shrink = |length: usize| (length * side.min(longest)).div_ceil(longest);
    let resize = preprocess.view(
        shrink(image.height()),
        shrink(image.width()),
        image.channels(),
    );
    let small = resize.conform(image)?;

    let (channels, colour) = match small.channels() {
        1 => (1, ExtendedColorType::L8),
        _ => (3, ExtendedColorType::Rgb8),
    };
    let [black, white] = preprocess.range;
    let gain = 255.0 / (white - black);
    let mut bytes = vec![0; small.height() * small.width() * channels];
    for (pixel, out) in bytes.chunks_exact_mut(channels).enumerate() {
        for (channel, byte) in out.iter_mut().enumerate().take(small.channels()) {
            let value = small.pixels().unit(pixel * small.channels() + channel);
            *byte = (gain * (value - black) + 0.5) as u8;
        }
    }

    let width = small.width() as u32;
    let height = small.height() as u32;
    let mut file = Vec::new();
    if longest <= LOSSLESS_SIDE {
        let written = PngEncoder::new(&mut file).write_image(&bytes, width, height, colour);
        written.map_err(Error::refused)?;
        return Ok(data_uri("png", &file));
    }
    let encoder = JpegEncoder::new_with_quality(&mut file, JPEG_QUALITY);
    let written = encoder.write_image(&bytes, width, height, colour);
    written.map_err(Error::refused)?;
    Ok(data_uri("jpeg", &file))
}

pub(super) fn data_uri(format: &str, file: &[u8]) -> String {
    format!("data:image/{format};base64,{}", STANDARD.encode(file))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::data::image::Depth;

    fn decoded(uri: &str) -> Image {
        let (_, text) = uri.split_once(',').unwrap();
        Image::decode(&STANDARD.decode(text).unwrap()).unwrap()
    }

    #[test]
    fn a_picture_keeps_its_proportions_and_is_never_enlarged() {
        let square = Preprocess::unit(32, 32, 3);
        let wide = Image::from_u8(300, 1_200, 3, vec![90; 300 * 1_200 * 3]).unwrap();
        let drawn = draw(&wide, &square, true).unwrap();
        let size = |image: Image| [image.height(), image.width()];
        assert_eq!(size(decoded(&drawn.thumbnail)), [32, 128]);
        assert_eq!(size(decoded(&drawn.large.unwrap())), [200, 800]);

        let tiny = Image::from_u8(2, 3, 1, vec![0, 50, 100, 150, 200, 255]).unwrap();
        let drawn = draw(&tiny, &square, true).unwrap();
        assert!(decoded(&drawn.thumbnail) == tiny && drawn.large.is_none());
    }

    #[test]
    fn a_deep_image_is_shown_in_the_range_of_the_model() {
        let twelve_bits = Preprocess {
            depth: Depth::U16,
            range: [0.0, 4_095.0 / 65_535.0],
            ..Preprocess::unit(8, 8, 2)
        };
        let image = Image::from_u16(1, 2, 2, vec![0, 4_095, 819, 9_000]).unwrap();
        let expected = Image::from_u8(1, 2, 3, vec![0, 255, 0, 51, 255, 0]).unwrap();
        assert_eq!(
            decoded(&picture(&image, &twelve_bits, 8).unwrap()),
            expected
        );
    }
}
