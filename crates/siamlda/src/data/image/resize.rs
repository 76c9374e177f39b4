//! Antialiased bicubic resizing, with any number of channels.

use std::sync::Arc;

use fast_image_resize::images::{TypedImage, TypedImageRef};
use fast_image_resize::pixels::{F32, U8, U8x3, U16};
use fast_image_resize::{FilterType, PixelTrait, ResizeAlg, ResizeOptions, Resizer};

use super::pixels::{Pixels, Sample, map_values};
use super::{Image, Resize};
use crate::{Error, Result};

/// A height and a width.
type Size = (usize, usize);

impl Resize {
    /// The size that an image gets within `frame`, before any padding.
    pub(crate) fn size_within(self, (height, width): Size, frame: Size) -> Size {
        if self != Self::Pad {
            return frame;
        }
        let scale = f64::min(
            frame.0 as f64 / height as f64,
            frame.1 as f64 / width as f64,
        );
        let scaled =
            |side: usize, most: usize| ((side as f64 * scale).round() as usize).clamp(1, most);
        (scaled(height, frame.0), scaled(width, frame.1))
    }
}

impl Image {
    /// Resized to exactly `to`, whatever its proportions.
    pub(super) fn stretched(&self, to: Size) -> Result<Self> {
        let from = (self.height, self.width);
        let channels = self.channels;
        if from == to {
            return Ok(self.clone());
        }
        let pixels = match self.pixels() {
            Pixels::U8(values) if channels == 3 => {
                Pixels::U8(resize::<U8x3, _>(values, from, to, 3)?)
            }
            Pixels::U8(values) => Pixels::U8(resize_planes::<U8, _>(values, from, to, channels)?),
            Pixels::U16(values) => {
                Pixels::U16(resize_planes::<U16, _>(values, from, to, channels)?)
            }
            Pixels::F32(values) => {
                Pixels::F32(resize_planes::<F32, _>(values, from, to, channels)?)
            }
        };
        Ok(Self {
            height: to.0,
            width: to.1,
            pixels: Arc::new(pixels),
            ..self.clone()
        })
    }

    /// As [`Self::stretched`], but always along the rows first. Each pass rounds, so the order
    /// shows in the result, and the ONNX export and the manual's sample keep to this one.
    pub(super) fn stretched_across_first(&self, to: Size) -> Result<Self> {
        self.stretched((self.height, to.1))?.stretched(to)
    }

    /// Centred in a `frame` that is no smaller, filled with a value on the scale where white is 1.
    pub(super) fn padded(&self, frame: Size, fill: f32) -> Self {
        if (self.height, self.width) == frame {
            return self.clone();
        }
        let pixels = map_values!(self.pixels(), |values| pad(values, self, frame, fill));
        Self {
            height: frame.0,
            width: frame.1,
            pixels: Arc::new(pixels),
            ..self.clone()
        }
    }
}

fn pad<T: Sample>(values: &[T], image: &Image, (height, width): Size, fill: f32) -> Vec<T> {
    let mut out = vec![T::nearest(fill * T::WHITE); height * width * image.channels];
    let top = (height - image.height) / 2;
    let left = (width - image.width) / 2;
    let rows = values.chunks_exact(image.width * image.channels);
    for (index, row) in rows.enumerate() {
        let start = ((top + index) * width + left) * image.channels;
        out[start..][..row.len()].copy_from_slice(row);
    }
    out
}

/// One channel at a time, because the resizer knows only a few numbers of channels.
fn resize_planes<P: PixelTrait, T: Sample>(
    values: &[T],
    from: Size,
    to: Size,
    channels: usize,
) -> Result<Vec<T>> {
    if channels == 1 {
        return resize::<P, T>(values, from, to, 1);
    }
    let mut out = vec![T::zeroed(); to.0 * to.1 * channels];
    for channel in 0..channels {
        let plane: Vec<T> = values[channel..]
            .iter()
            .step_by(channels)
            .copied()
            .collect();
        let resized = resize::<P, T>(&plane, from, to, 1)?;
        for (slot, value) in out[channel..].iter_mut().step_by(channels).zip(resized) {
            *slot = value;
        }
    }
    Ok(out)
}

/// Resizes pixels of type `P`, each `channels` values of type `T`.
fn resize<P: PixelTrait, T: Sample>(
    values: &[T],
    from: Size,
    to: Size,
    channels: usize,
) -> Result<Vec<T>> {
    let mut out = vec![T::zeroed(); to.0 * to.1 * channels];
    let source =
        TypedImageRef::<P>::from_buffer(from.1 as u32, from.0 as u32, bytemuck::cast_slice(values))
            .map_err(Error::refused)?;
    let mut target =
        TypedImage::<P>::from_buffer(to.1 as u32, to.0 as u32, bytemuck::cast_slice_mut(&mut out))
            .map_err(Error::refused)?;
    // Catmull-Rom is the bicubic of Pillow, and of torchvision with antialiasing.
    let options = ResizeOptions::new()
        .resize_alg(ResizeAlg::Convolution(FilterType::CatmullRom))
        .use_alpha(false);
    Resizer::new()
        .resize_typed(&source, &mut target, &options)
        .map_err(Error::refused)?;
    Ok(out)
}
