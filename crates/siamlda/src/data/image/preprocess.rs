//! From any image to the numbers that a network takes.
//!
//! An image is first *conformed*: given the depth, channels and size of the training images. That
//! is the compact form which training keeps. It is then *normalised* to floats. Training and
//! inference share both steps.

use serde::{Deserialize, Serialize};

use super::limits::MAX_CHANNELS;
use super::pixels::Sample;
use super::{Depth, Frame, Image};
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
    /// What `resize` brings an image to, before it is stretched to this input's size. Without a
    /// frame, as in files of formats 1 and 2, `resize` brings it straight to that size.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) frame: Option<Frame>,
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
            frame: None,
        }
    }

    /// For showing an image: the same depth, range and colours, and a stretch to this shape.
    pub(crate) fn view(&self, height: usize, width: usize, channels: usize) -> Self {
        let resized = |frame| Frame {
            height,
            width,
            ..frame
        };
        Self {
            height,
            width,
            channels,
            resize: Resize::Stretch,
            frame: self.frame.clone().map(resized),
            ..self.clone()
        }
    }

    /// The size of the first resize.
    pub(crate) fn frame_size(&self) -> (usize, usize) {
        let own_size = (self.height, self.width);
        self.frame.as_ref().map_or(own_size, Frame::size)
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
        let (frame_height, frame_width) = self.frame_size();
        ensure!(
            [height, width, frame_height, frame_width]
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
        let (height, width) = self.frame_size();
        let size = format!("{height}×{width} (height × width)");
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
        let mut image = self.resized(image)?;
        if self.frame.is_some() {
            let framed = image.padded(self.frame_size(), self.range[0]);
            let stretched = framed.stretched_across_first((self.height, self.width))?;
            image = self.grey_if_needed(stretched);
        }
        if image.channels == self.channels {
            return Ok(image);
        }
        // Grey becomes colour after the resize, which then has a third of the work. A stride of 0
        // between channels repeats the grey value.
        let strides = [self.width as isize, 1, 0];
        let colour = image
            .pixels
            .gather([self.height, self.width, 3], 0, strides);
        Ok(image.with_pixels(3, colour))
    }

    /// The part of [`Self::conform`] that needs the original. The small result conforms just as the
    /// original does.
    pub(crate) fn resized(&self, image: &Image) -> Result<Image> {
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
        self.check_channels(image.channels)?;
        let image = self.convert_depth(image)?;
        if let Some(frame) = &self.frame {
            self.check_alignment(&image, frame)?;
            return frame.resize(&image, self.resize);
        }
        let size = (self.height, self.width);
        let fitted = self.resize.size_within((image.height, image.width), size);
        let image = self.grey_if_needed(image).stretched(fitted)?;
        Ok(image.padded(size, self.range[0]))
    }

    fn grey_if_needed(&self, image: Image) -> Image {
        match (image.channels, self.channels) {
            (3, 1) => image.with_pixels(1, image.pixels.map_pixels(3, 1, luma)),
            _ => image,
        }
    }

    /// Grey and colour convert into each other. Other numbers of channels must match.
    fn check_channels(&self, have: usize) -> Result<()> {
        let want = self.channels;
        let cure = match have == want + 1 {
            true => "; if the last one is alpha, remove it",
            false => "",
        };
        ensure!(
            have == want || matches!((have, want), (1, 3) | (3, 1)),
            "has {have} channels, but the model takes {want}{cure}"
        );
        Ok(())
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
