//! Images that were saved otherwise than the training images: at another depth, on another scale,
//! or without their colour.

use super::{Depth, Frame, Image, Pixels, Preprocess};
use crate::Result;
use crate::base::error::ensure;

/// A shift by one bit could be chance, in an image of few values.
const LEAST_SHIFT: u32 = 2;

impl Preprocess {
    pub(super) fn convert_depth(&self, image: &Image) -> Result<Image> {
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

    /// Cameras put 10 to 14 bits at either end of 16. The shift is not undone here, because an image
    /// with fewer bits than the training images would look the same.
    pub(super) fn check_alignment(&self, image: &Image, frame: &Frame) -> Result<()> {
        let shift = image.zero_bits.saturating_sub(frame.zero_bits);
        ensure!(
            self.depth != Depth::U16
                || shift < LEAST_SHIFT
                || image.pixels.extent()[1] <= 2.0 * self.range[1],
            "has its values {shift} bits further left in their 16 than the training images had; \
             divide them by {}, or set the camera's bit alignment as it was",
            1 << shift
        );
        Ok(())
    }

    /// Why the answer for this image, which [`Self::resized`] gave, cannot be relied on. A sound
    /// image of a grey or dark scene would look the same, so it is not refused.
    pub(crate) fn doubt(&self, image: &Image) -> Option<&'static str> {
        if let Some(frame) = &self.frame {
            if frame.has_colour && !image.has_colour() {
                return Some("is grey, but the model learned from colour; give it in colour");
            }
            let shift = frame.zero_bits.saturating_sub(image.zero_bits);
            let highest_if_shifted = 2.0 * self.range[1] / (shift as f32).exp2();
            if shift >= LEAST_SHIFT && image.pixels.extent()[1] <= highest_if_shifted {
                return Some(
                    "has its values further right in their 16 bits than the training images had; \
                     set the camera's bit alignment as it was",
                );
            }
        }
        if self.is_vectors() || self.depth == Depth::U8 {
            return None;
        }
        let [low, high] = self.range;
        let margin = 0.01 * (high - low);
        let usual = low - margin..=high + margin;
        let count = image.pixels.len();
        let is_outside = |&at: &usize| !usual.contains(&image.pixels.unit(at));
        (2 * (0..count).filter(is_outside).count() > count).then_some(
            "has most of its values outside the range of the training images; save it on their scale",
        )
    }
}
