//! A heat map as a picture.

use ::image::codecs::png::PngEncoder;
use ::image::{ExtendedColorType, ImageEncoder};

use super::{Explainer, HeatMap};
use crate::base::error::ensure;
use crate::data::Image;
use crate::{Error, Result};

/// From the coolest to the hottest: violet, magenta, orange, yellow. Their lightness rises too, for
/// readers who cannot tell the hues apart.
const COLOURS: [[f32; 3]; 4] = [
    [90.0, 20.0, 200.0],
    [225.0, 30.0, 150.0],
    [255.0, 120.0, 30.0],
    [255.0, 240.0, 60.0],
];
/// The image stays visible under the hottest colour.
const OPACITY: f32 = 0.6;
/// The heat at which a colour reaches that opacity.
const OPAQUE_HEAT: f32 = 0.4;
/// The hottest colour needs at least one standard deviation of evidence in a tenth of the image,
/// so that a map of next to nothing stays faint.
const LEAST_PEAK_DENSITY: f32 = 10.0;
/// The evidence, in standard deviations, below which the whole map fades.
const CLEAR_EVIDENCE: f32 = 3.0;
/// The distances from good patches that get the coolest and the hottest colour, as multiples of the
/// threshold. They are the same for every image, so a part that passes has hardly any colour.
const DISTANCE_RANGE: [f32; 2] = [0.85, 1.4];

impl Explainer<'_> {
    /// A PNG file of `image` with its map laid over it, at the image's own size.
    pub fn overlay_png(&self, image: &Image, map: &HeatMap) -> Result<Vec<u8>> {
        ensure!(
            [image.height(), image.width()] == [map.height(), map.width()],
            "the map is of an image of another size"
        );
        let input = self.model.image_preprocess();
        let unscaled = input.view(image.height(), image.width(), image.channels());
        let image = unscaled.conform(image)?;
        let [low, high] = input.range;
        let mut rgb = Vec::with_capacity(3 * map.values().len());
        for (pixel, (colour, opacity)) in map.paints().enumerate() {
            for (channel, paint) in colour.into_iter().enumerate() {
                let at = pixel * image.channels() + channel.min(image.channels() - 1);
                let under =
                    255.0 * ((image.pixels().unit(at) - low) / (high - low)).clamp(0.0, 1.0);
                rgb.push((under + opacity * (paint - under)).round() as u8);
            }
        }
        map.encode(&rgb, ExtendedColorType::Rgb8)
    }
}

impl HeatMap {
    /// A transparent PNG file of the colours alone, to be stretched over the whole image.
    pub(crate) fn layer_png(&self) -> Result<Vec<u8>> {
        let pixel = |([red, green, blue], opacity): ([f32; 3], f32)| {
            [red, green, blue, 255.0 * opacity].map(|value| value.round() as u8)
        };
        let rgba: Vec<u8> = self.paints().flat_map(pixel).collect();
        self.encode(&rgba, ExtendedColorType::Rgba8)
    }

    /// Each pixel's colour and opacity. Evidence against the verdict is not drawn.
    fn paints(&self) -> impl Iterator<Item = ([f32; 3], f32)> {
        let least_peak = LEAST_PEAK_DENSITY / self.values().len() as f32;
        let peak = self.values().iter().copied().fold(least_peak, f32::max);
        // Parts that speak for and against can cancel, and are then no evidence.
        let strength = (self.evidence() / CLEAR_EVIDENCE).clamp(0.0, 1.0);
        self.values().iter().map(move |value| {
            let [cool, hot] = DISTANCE_RANGE;
            let heat = match self.scale {
                Some([_, threshold]) => ((value / threshold - cool) / (hot - cool)).clamp(0.0, 1.0),
                None => strength * (value / peak).max(0.0),
            };
            (colour(heat), OPACITY * (heat / OPAQUE_HEAT).min(1.0))
        })
    }

    fn encode(&self, bytes: &[u8], colour: ExtendedColorType) -> Result<Vec<u8>> {
        let mut png = Vec::new();
        PngEncoder::new(&mut png)
            .write_image(bytes, self.width() as u32, self.height() as u32, colour)
            .map_err(Error::refused)?;
        Ok(png)
    }
}

/// `heat` is from 0 to 1.
fn colour(heat: f32) -> [f32; 3] {
    let place = heat * (COLOURS.len() - 1) as f32;
    let index = (place as usize).min(COLOURS.len() - 2);
    let cooler = COLOURS[index];
    let hotter = COLOURS[index + 1];
    let share = place - index as f32;
    std::array::from_fn(|channel| cooler[channel] + share * (hotter[channel] - cooler[channel]))
}
