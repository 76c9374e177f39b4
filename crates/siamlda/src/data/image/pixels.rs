//! The three sample types, and the operations that are the same for each.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The type of an image's values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Depth {
    U8,
    U16,
    F32,
}

impl Depth {
    pub(crate) fn bytes(self) -> usize {
        match self {
            Self::U8 => 1,
            Self::U16 => 2,
            Self::F32 => 4,
        }
    }

    /// The stored value that stands for 1.
    pub(crate) fn white(self) -> f32 {
        match self {
            Self::U8 => u8::WHITE,
            Self::U16 => u16::WHITE,
            Self::F32 => f32::WHITE,
        }
    }
}

impl fmt::Display for Depth {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::U8 => "8-bit",
            Self::U16 => "16-bit",
            Self::F32 => "float",
        })
    }
}

pub(super) trait Sample: bytemuck::Pod + Into<f32> {
    const WHITE: f32;

    /// The nearest value of this type.
    fn nearest(value: f32) -> Self;

    fn get(self) -> f32 {
        self.into()
    }
}

impl Sample for u8 {
    const WHITE: f32 = 255.0;

    fn nearest(value: f32) -> Self {
        (value + 0.5) as Self
    }
}

impl Sample for u16 {
    const WHITE: f32 = 65_535.0;

    fn nearest(value: f32) -> Self {
        (value + 0.5) as Self
    }
}

impl Sample for f32 {
    const WHITE: f32 = 1.0;

    fn nearest(value: f32) -> Self {
        value
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Pixels {
    U8(Vec<u8>),
    U16(Vec<u16>),
    F32(Vec<f32>),
}

/// Evaluates one expression on the values, whatever their type.
macro_rules! with_values {
    ($pixels:expr, |$values:ident| $body:expr) => {
        match $pixels {
            Pixels::U8($values) => $body,
            Pixels::U16($values) => $body,
            Pixels::F32($values) => $body,
        }
    };
}

/// Makes new values of the same type, whatever it is.
macro_rules! map_values {
    ($pixels:expr, |$values:ident| $body:expr) => {
        match $pixels {
            Pixels::U8($values) => Pixels::U8($body),
            Pixels::U16($values) => Pixels::U16($body),
            Pixels::F32($values) => Pixels::F32($body),
        }
    };
}
pub(super) use map_values;

impl Pixels {
    pub(crate) fn depth(&self) -> Depth {
        match self {
            Self::U8(_) => Depth::U8,
            Self::U16(_) => Depth::U16,
            Self::F32(_) => Depth::F32,
        }
    }

    pub(crate) fn len(&self) -> usize {
        with_values!(self, |values| values.len())
    }

    pub(crate) fn as_bytes(&self) -> &[u8] {
        with_values!(self, |values| bytemuck::cast_slice(values))
    }

    /// The reverse of [`Self::as_bytes`].
    pub(in crate::data) fn from_bytes(depth: Depth, bytes: &[u8]) -> Self {
        match depth {
            Depth::U8 => Self::U8(bytes.to_vec()),
            Depth::U16 => Self::U16(bytemuck::pod_collect_to_vec(bytes)),
            Depth::F32 => Self::F32(bytemuck::pod_collect_to_vec(bytes)),
        }
    }

    /// The number of low bits that are zero in every value of a 16-bit image.
    pub(super) fn zero_bits(&self) -> u32 {
        match self {
            Self::U16(values) => values
                .iter()
                .fold(0, |all, value| all | value)
                .trailing_zeros(),
            _ => 0,
        }
    }

    /// Whether any pixel's three channels differ.
    pub(super) fn has_colour(&self) -> bool {
        with_values!(self, |values| {
            let mut pixels = values.chunks_exact(3);
            pixels.any(|pixel| pixel[0] != pixel[1] || pixel[0] != pixel[2])
        })
    }

    /// One value, divided by the type's white.
    pub(crate) fn unit(&self, index: usize) -> f32 {
        with_values!(self, |values| values[index].get()) / self.depth().white()
    }

    /// The least and the greatest value, divided by the type's white.
    pub(crate) fn extent(&self) -> [f32; 2] {
        let widen = |[low, high]: [f32; 2], value: f32| [low.min(value), high.max(value)];
        let stored = with_values!(self, |values| {
            let values = values.iter().map(|value| value.get());
            values.fold([f32::MAX, f32::MIN], widen)
        });
        stored.map(|value| value / self.depth().white())
    }

    /// Puts values into channels-last order. Value (row, column, channel) is at `first` plus its
    /// steps by `strides`.
    pub(crate) fn gather(&self, shape: [usize; 3], first: usize, strides: [isize; 3]) -> Self {
        map_values!(self, |values| gather(values, shape, first, strides))
    }

    /// `offset + gain × value` as another type, where both types count from 0 to their white.
    pub(super) fn rescale(&self, depth: Depth, gain: f32, offset: f32) -> Self {
        let gain = gain * depth.white() / self.depth().white();
        let offset = offset * depth.white();
        with_values!(self, |values| {
            let scaled = values.iter().map(|value| value.get() * gain + offset);
            match depth {
                Depth::U8 => Self::U8(scaled.map(u8::nearest).collect()),
                Depth::U16 => Self::U16(scaled.map(u16::nearest).collect()),
                Depth::F32 => Self::F32(scaled.collect()),
            }
        })
    }

    /// Makes each pixel of `from` values into one of `to` values. `convert` also gets the type's
    /// white.
    pub(super) fn map_pixels(
        &self,
        from: usize,
        to: usize,
        convert: impl Fn(&[f32], f32, &mut [f32]),
    ) -> Self {
        map_values!(self, |values| map_pixels(values, from, to, &convert))
    }

    /// Drops the last channel, the alpha, by laying the image over white. If that leaves nothing to
    /// see, the picture is either white ink on a clear ground, which shows over black, or lies under
    /// an alpha that a program left at zero.
    pub(super) fn without_alpha(&self, channels: usize, premultiplied: bool) -> Self {
        let lay_over = |ground: f32| {
            self.map_pixels(channels, channels - 1, |pixel, white, out| {
                let alpha = (pixel[channels - 1] / white).clamp(0.0, 1.0);
                let weight = if premultiplied { 1.0 } else { alpha };
                for (out, value) in out.iter_mut().zip(pixel) {
                    *out = value * weight + ground * white * (1.0 - alpha);
                }
            })
        };
        let over_white = lay_over(1.0);
        if !over_white.is_blank() {
            return over_white;
        }
        let over_black = lay_over(0.0);
        if !over_black.is_blank() {
            return over_black;
        }
        let opaque = self.map_pixels(channels, channels - 1, |pixel, _, out| {
            out.copy_from_slice(&pixel[..channels - 1]);
        });
        let mut alphas = (channels - 1..self.len()).step_by(channels);
        if alphas.all(|at| self.unit(at) == 0.0) && !opaque.is_blank() {
            return opaque;
        }
        over_white
    }

    /// Whether all values are within a few grey levels of the first.
    fn is_blank(&self) -> bool {
        const FAINTEST_CONTRAST: f32 = 0.025;
        (0..self.len()).all(|at| (self.unit(at) - self.unit(0)).abs() < FAINTEST_CONTRAST)
    }
}

fn gather<T: Copy>(
    values: &[T],
    [height, width, channels]: [usize; 3],
    first: usize,
    strides: [isize; 3],
) -> Vec<T> {
    let mut out = Vec::with_capacity(height * width * channels);
    for row in 0..height as isize {
        for column in 0..width as isize {
            let pixel = first as isize + row * strides[0] + column * strides[1];
            out.extend(
                (0..channels as isize)
                    .map(|channel| values[(pixel + channel * strides[2]) as usize]),
            );
        }
    }
    out
}

fn map_pixels<T: Sample>(
    values: &[T],
    from: usize,
    to: usize,
    convert: &impl Fn(&[f32], f32, &mut [f32]),
) -> Vec<T> {
    let mut before = vec![0.0; from];
    let mut after = vec![0.0; to];
    let mut out = Vec::with_capacity(values.len() / from * to);
    for pixel in values.chunks_exact(from) {
        for (slot, value) in before.iter_mut().zip(pixel) {
            *slot = value.get();
        }
        convert(&before, T::WHITE, &mut after);
        out.extend(after.iter().map(|&value| T::nearest(value)));
    }
    out
}
