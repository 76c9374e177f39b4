//! From any image to the numbers that a network takes.
//!
//! An image is first *conformed*: given the depth, channels and size of the training images. That
//! is the compact form which training keeps. It is then *normalised* to floats. Training and
//! inference share both steps.

use serde::{Deserialize, Serialize};

use super::limits::MAX_CHANNELS;
use super::pixels::Sample;
use super::{Depth, Image, Pixels};
use crate::Result;
use crate::base::error::ensure;

const MAX_SIDE: usize = 4096;
const MAX_VALUES: usize = 1 << 26;

/// How an image gets the network's size. No rule crops.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Resize {
    Stretch,
    /// Keep the proportions, centre, and fill the rest with the low end of the range.
    Pad,
    /// The inputs are feature vectors.
    None,
}

/// Everything that is done to an image before the network. It is stored in the model file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Preprocess {
    pub(crate) height: usize,
    pub(crate) width: usize,
    pub(crate) channels: usize,
    /// The depth of the training images.
    pub(crate) depth: Depth,
    /// The values that map to 0 and 1, where integers are divided by their type's maximum. Nothing
    /// is clipped.
    pub(crate) range: [f32; 2],
    /// Subtracted from each channel after the range is applied.
    pub(crate) mean: Vec<f32>,
    pub(crate) std: Vec<f32>,
    pub(crate) resize: Resize,
}

impl Preprocess {
    /// Stretches 8-bit images and scales them to 0..1.
    pub(crate) fn unit(height: usize, width: usize, channels: usize) -> Self {
        Self {
            height,
            width,
            channels,
            depth: Depth::U8,
            range: [0.0, 1.0],
            mean: vec![0.0; channels],
            std: vec![1.0; channels],
            resize: Resize::Stretch,
        }
    }

    /// The number of values that [`Self::apply`] writes.
    pub(crate) fn len(&self) -> usize {
        self.height * self.width * self.channels
    }

    pub(crate) fn is_vectors(&self) -> bool {
        self.resize == Resize::None
    }

    pub(crate) fn validate(&self) -> Result<()> {
        let Self {
            height,
            width,
            channels,
            range: [low, high],
            ..
        } = *self;
        ensure!(
            [height, width]
                .iter()
                .all(|side| (1..=MAX_SIDE).contains(side)),
            "the input size is {height}×{width}, but each side must be from 1 to {MAX_SIDE}"
        );
        ensure!(
            (1..=MAX_CHANNELS).contains(&channels)
                && (height * width).saturating_mul(channels) <= MAX_VALUES,
            "an input of {height}×{width}×{channels} is outside the limits of 1 to {MAX_CHANNELS} \
             channels and {MAX_VALUES} values"
        );
        ensure!(
            !self.is_vectors() || (height, width, self.depth) == (1, 1, Depth::F32),
            "feature vectors must be one pixel of floats"
        );
        ensure!(
            low < high && (high - low).is_normal(),
            "the range of values, {low} to {high}, is empty or not finite"
        );
        ensure!(
            self.mean.len() == channels && self.std.len() == channels,
            "the preprocessing needs a mean and a standard deviation for each of its {channels} \
             channels"
        );
        let usable = |channel| {
            let (centre, scale) = self.centre_and_scale(channel);
            centre.is_finite() && scale.is_finite() && scale > 0.0
        };
        ensure!(
            (0..channels).all(usable),
            "the preprocessing needs finite means and positive standard deviations"
        );
        Ok(())
    }

    /// The resize rule in words, for people who reproduce it elsewhere.
    pub(crate) fn resize_rule(&self) -> String {
        const FILTER: &str = "antialiased bicubic, as Pillow's BICUBIC";
        let size = format!("{}×{} (height × width)", self.height, self.width);
        match self.resize {
            Resize::Stretch => format!("stretch the whole image to {size}; {FILTER}"),
            Resize::Pad => format!(
                "scale the whole image to fit {size}, keeping its proportions; {FILTER}; centre it \
                 and fill the rest with the low end of the range"
            ),
            Resize::None => format!("none: the input is a vector of {} features", self.channels),
        }
    }

    /// Writes the network's input for `image`, channels last.
    pub(crate) fn apply(&self, image: &Image, out: &mut [f32]) -> Result<()> {
        self.normaliser()
            .apply(self.conform(image)?.pixels().as_bytes(), out)
    }

    /// Gives `image` the depth, channels and size of the training images.
    pub(crate) fn conform(&self, image: &Image) -> Result<Image> {
        if self.is_vectors() {
            ensure!(
                image.is_vector() && image.channels == self.channels,
                "is {}, but the model takes vectors of {} features",
                describe(image),
                self.channels
            );
            return Ok(image.clone());
        }
        ensure!(
            !image.is_vector(),
            "is {}, but the model takes images",
            describe(image)
        );
        let image = self.convert_depth(image)?;
        let image = match (image.channels, self.channels) {
            // Grey becomes colour after the resize, which then has a third of the work.
            (have, want) if have == want || (have, want) == (1, 3) => image,
            (3, 1) => image.with_pixels(1, image.pixels.map_pixels(3, 1, luma)),
            (have, want) => {
                let cure = if have == want + 1 {
                    "; if the last one is alpha, remove it"
                } else {
                    ""
                };
                return Err(crate::Error::invalid(format_args!(
                    "has {have} channels, but the model takes {want}{cure}"
                )));
            }
        };
        let size = (self.height, self.width);
        let image = match self.resize {
            Resize::Pad => image.fitted(size)?.padded(size, self.range[0]),
            _ => image.stretched(size)?,
        };
        if image.channels == self.channels {
            return Ok(image);
        }
        // A stride of 0 between channels repeats the grey value.
        let strides = [self.width as isize, 1, 0];
        let colour = image
            .pixels
            .gather([self.height, self.width, 3], 0, strides);
        Ok(image.with_pixels(3, colour))
    }

    pub(crate) fn normaliser(&self) -> Normaliser {
        let row = (0..self.width * self.channels)
            .map(|index| self.centre_and_scale(index % self.channels));
        let (centre, scale) = row.unzip();
        Normaliser {
            depth: self.depth,
            len: self.len(),
            centre,
            scale,
        }
    }

    /// The range, mean and deviation as one step from a stored value: (value − centre) × scale.
    fn centre_and_scale(&self, channel: usize) -> (f32, f32) {
        let [low, high] = self
            .range
            .map(|end| f64::from(end) * f64::from(self.depth.white()));
        let centre = low + f64::from(self.mean[channel]) * (high - low);
        let scale = 1.0 / ((high - low) * f64::from(self.std[channel]));
        (centre as f32, scale as f32)
    }

    fn convert_depth(&self, image: &Image) -> Result<Image> {
        if image.depth() == self.depth {
            return Ok(image.clone());
        }
        let extent = image.pixels.extent();
        let [least, greatest] = extent.map(|value| value * image.depth().white());
        let [low, high] = self.range.map(|value| value * self.depth.white());
        ensure!(
            self.is_on_same_scale(image, extent),
            "is {} with values from {least} to {greatest}, which is not the scale of the training \
             images ({}, from {low} to {high}); save every image with the same depth and scale",
            image.depth(),
            self.depth
        );
        Ok(image.with_pixels(image.channels, image.pixels.rescale(self.depth, 1.0, 0.0)))
    }

    /// Whether an image of another depth can be a faithful copy. One on another scale would be seen
    /// as all black or all white, and get a confident wrong answer.
    fn is_on_same_scale(&self, image: &Image, [least, greatest]: [f32; 2]) -> bool {
        let [low, high] = self.range;
        let span = high - low;
        let near_range = least >= low - span && greatest <= high + span;
        let within_unit = |low: f32, high: f32| low >= -0.05 && high <= 1.05;
        near_range
            && match image.pixels() {
                Pixels::F32(_) => within_unit(least, greatest),
                // Eight bits cannot hold a narrow range unless they were rescaled, by a factor that
                // we cannot know.
                Pixels::U8(_) => within_unit(low, high) && span >= 0.25,
                // A camera's 12 bits stay below a sixteenth of white. A dark copy of 8 bits is in
                // multiples of 257.
                Pixels::U16(values) => {
                    within_unit(low, high)
                        && (greatest > high / 16.0 || values.iter().all(|value| value % 257 == 0))
                }
            }
    }
}

/// ITU-R BT.601, as in Pillow and OpenCV.
fn luma(colour: &[f32], _white: f32, grey: &mut [f32]) {
    grey[0] = 0.299 * colour[0] + 0.587 * colour[1] + 0.114 * colour[2];
}

fn describe(image: &Image) -> String {
    match image.is_vector() {
        true => format!("a vector of {} features", image.channels),
        false => format!("an image of {}×{} pixels", image.height, image.width),
    }
}

/// Turns conformed values into the network's input, without allocating.
pub(crate) struct Normaliser {
    depth: Depth,
    len: usize,
    // These repeat the channels for a whole row, so that the loop vectorises whatever their number.
    centre: Vec<f32>,
    scale: Vec<f32>,
}

impl Normaliser {
    pub(crate) fn apply(&self, conformed: &[u8], out: &mut [f32]) -> Result<()> {
        ensure!(
            out.len() == self.len,
            "an input has {} values, but there is room for {}",
            self.len,
            out.len()
        );
        match self.depth {
            Depth::U8 => self.rows(conformed, out, |bytes| u8::from_ne_bytes(bytes).get()),
            Depth::U16 => self.rows(conformed, out, |bytes| u16::from_ne_bytes(bytes).get()),
            Depth::F32 => self.rows(conformed, out, f32::from_ne_bytes),
        }
        Ok(())
    }

    fn rows<const BYTES: usize>(
        &self,
        conformed: &[u8],
        out: &mut [f32],
        read: impl Fn([u8; BYTES]) -> f32,
    ) {
        let row_len = self.centre.len();
        let rows = conformed.as_chunks().0.chunks_exact(row_len);
        for (row, out) in rows.zip(out.chunks_exact_mut(row_len)) {
            let steps = self.centre.iter().zip(&self.scale);
            for ((out, &value), (centre, scale)) in out.iter_mut().zip(row).zip(steps) {
                *out = (read(value) - centre) * scale;
            }
        }
    }
}
