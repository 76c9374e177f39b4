//! A model's one resize.
//!
//! An image of any size is resized once, to the model's *frame*. Each branch's input follows from
//! the frame by steps of a fixed size, which the ONNX export repeats. So the export needs one input
//! however many branches there are, and a run need not decode a file again for each of them.

use serde::{Deserialize, Serialize};

use super::{Image, ImageSize, Resize, Traits};
use crate::Result;

/// The size of the one resize, and what all the training images had in common.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Frame {
    pub(crate) height: usize,
    pub(crate) width: usize,
    /// The height and width of the training images, if they were all alike.
    pub(crate) camera: Option<(usize, usize)>,
    /// Whether none of them was grey.
    pub(super) has_colour: bool,
    /// As [`Traits::zero_bits`].
    pub(super) zero_bits: u32,
    /// The ICC profile to which colours are converted: the training images' own if they shared
    /// one, so that their camera's values stay as they are. Empty stands for sRGB.
    pub(super) profile: Vec<u8>,
}

impl Frame {
    /// The smallest frame that loses nothing which branches of these input `sizes` could see.
    pub(crate) fn new(sizes: &[ImageSize], training: &[Traits]) -> Self {
        let camera = shared(training.iter().map(|image| (image.height, image.width)));
        let (most_rows, most_columns) = camera.unwrap_or((usize::MAX, usize::MAX));
        let height = sizes.iter().map(|size| size.height).max().unwrap_or(1);
        let width = sizes.iter().map(|size| size.width).max().unwrap_or(1);
        let profile = shared(training.iter().filter_map(|image| image.profile.as_deref()));
        let zero_bits = training.iter().map(|image| image.zero_bits).min();
        Self {
            height: height.min(most_rows),
            width: width.min(most_columns),
            camera,
            has_colour: training.iter().all(|image| image.has_colour),
            zero_bits: zero_bits.unwrap_or(0),
            profile: profile.unwrap_or_default().to_vec(),
        }
    }

    pub(crate) fn size(&self) -> (usize, usize) {
        (self.height, self.width)
    }

    /// `image` in this frame, with its own depth and channels, and not yet padded. A second call
    /// changes nothing.
    pub(crate) fn resize(&self, image: &Image, rule: Resize) -> Result<Image> {
        let size = rule.size_within((image.height, image.width), self.size());
        Ok(image
            .stretched_across_first(size)?
            .in_profile(&self.profile))
    }
}

/// The value, if all are equal.
fn shared<T: PartialEq>(mut values: impl Iterator<Item = T>) -> Option<T> {
    let first = values.next()?;
    values.all(|value| value == first).then_some(first)
}
