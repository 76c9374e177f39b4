//! Images in memory, the one decoder, and the preprocessing that a model stores.

mod colour;
mod decode;
mod frame;
mod limits;
mod mismatch;
mod pixels;
mod preprocess;
mod resize;
mod size;
#[cfg(test)]
mod tests;
mod thumbnail;
mod tiff;
mod traits;

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use sha2::{Digest, Sha256};

pub use self::size::ImageSize;
pub(crate) use decode::{catch_panic, has_image_signature};
pub(crate) use frame::Frame;
pub(crate) use limits::check_shape;
pub(crate) use pixels::{Depth, Pixels};
pub(crate) use preprocess::{Normaliser, Preprocess, Resize};
pub(crate) use traits::Traits;

use super::names::as_text;
use crate::base::error::ensure;
use crate::base::files;
use crate::{Error, ErrorKind, Result};

/// An image of any depth and any number of channels. Cloning shares the pixels.
///
/// Values run row by row, with a pixel's channels side by side. A feature vector is an image of one
/// pixel.
#[derive(Clone)]
pub struct Image {
    height: usize,
    width: usize,
    channels: usize,
    pixels: Arc<Pixels>,
    /// The ICC profile of a colour file, which is empty for sRGB. An array has none, and its values
    /// are taken as they are.
    profile: Option<Arc<[u8]>>,
    /// These two are as in [`Traits`], and stay those of the original when an image is resized.
    zero_bits: u32,
    lost_doubtful_alpha: bool,
}

impl PartialEq for Image {
    fn eq(&self, other: &Self) -> bool {
        let shape = |image: &Self| [image.height, image.width, image.channels];
        shape(self) == shape(other) && self.pixels == other.pixels
    }
}

impl Image {
    /// An 8-bit image. No channel is taken as alpha.
    pub fn from_u8(height: usize, width: usize, channels: usize, values: Vec<u8>) -> Result<Self> {
        Self::new(height, width, channels, Pixels::U8(values))
    }

    /// A 16-bit image. No channel is taken as alpha.
    pub fn from_u16(
        height: usize,
        width: usize,
        channels: usize,
        values: Vec<u16>,
    ) -> Result<Self> {
        Self::new(height, width, channels, Pixels::U16(values))
    }

    /// An image of finite floats on any scale, or a feature vector if `height` and `width` are 1.
    pub fn from_f32(
        height: usize,
        width: usize,
        channels: usize,
        values: Vec<f32>,
    ) -> Result<Self> {
        Self::new(height, width, channels, Pixels::F32(values))
    }

    /// Reads a PNG, JPEG, TIFF, WebP, GIF, BMP or PNM file, recognised by its content.
    ///
    /// The image is turned upright, and anything transparent is laid over white. The pages of a
    /// TIFF stack become channels.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let size = path
            .metadata()
            .map_err(|cause| Error::io(path, cause))?
            .len();
        let named = |error: Error| error.or_kind(ErrorKind::Image).about(as_text(path));
        limits::check_file_size(size).map_err(named)?;
        Self::decode(&files::read(path)?).map_err(named)
    }

    /// The number of rows.
    pub fn height(&self) -> usize {
        self.height
    }

    /// The number of columns.
    pub fn width(&self) -> usize {
        self.width
    }

    /// The number of values in a pixel.
    pub fn channels(&self) -> usize {
        self.channels
    }

    pub(crate) fn new(
        height: usize,
        width: usize,
        channels: usize,
        pixels: Pixels,
    ) -> Result<Self> {
        let needed = check_shape(height, width, channels)?;
        let given = pixels.len();
        ensure!(
            given == needed,
            "an image of {height}×{width}×{channels} needs {needed} values, but has {given}"
        );
        if let Pixels::F32(values) = &pixels {
            let count = values.iter().filter(|value| !value.is_finite()).count();
            ensure!(
                count == 0,
                "{count} of its values are NaN or infinite; replace them with numbers"
            );
        }
        Ok(Self {
            height,
            width,
            channels,
            profile: None,
            zero_bits: pixels.zero_bits(),
            lost_doubtful_alpha: false,
            pixels: Arc::new(pixels),
        })
    }

    /// Decodes the bytes of an image file. The caller adds the file's name to an error.
    pub(crate) fn decode(bytes: &[u8]) -> Result<Self> {
        catch_panic(|| decode::decode(bytes)).map_err(|error| error.or_kind(ErrorKind::Image))
    }

    pub(crate) fn pixels(&self) -> &Pixels {
        &self.pixels
    }

    pub(crate) fn depth(&self) -> Depth {
        self.pixels.depth()
    }

    pub(crate) fn is_vector(&self) -> bool {
        (self.height, self.width, self.depth()) == (1, 1, Depth::F32)
    }

    /// A hash of the shape and the decoded values. Model files store it, so it must never change.
    pub(crate) fn fingerprint(&self) -> u64 {
        let shape = [self.height, self.width, self.channels, self.depth().bytes()];
        let shape = shape.map(|number| (number as u32).to_le_bytes());
        stable_hash(&[shape.as_flattened(), self.pixels.as_bytes()])
    }

    /// The same height and width with other content, which the caller has sized.
    pub(in crate::data) fn with_pixels(&self, channels: usize, pixels: Pixels) -> Self {
        Self {
            channels,
            pixels: Arc::new(pixels),
            ..self.clone()
        }
    }
}

impl fmt::Debug for Image {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            formatter,
            "Image({}×{}×{}, {})",
            self.height,
            self.width,
            self.channels,
            self.depth()
        )
    }
}

/// The first 64 bits of SHA-256, which unlike the standard library's hash is the same in every
/// release.
pub(crate) fn stable_hash(parts: &[&[u8]]) -> u64 {
    let mut hash = Sha256::new();
    for part in parts {
        hash.update(part);
    }
    let digest = hash.finalize();
    u64::from_be_bytes(std::array::from_fn(|index| digest[index]))
}

/// Flips images left to right, in place.
pub(crate) fn mirror(images: &mut [f32], [_, width, channels]: [usize; 3]) {
    for row in images.chunks_exact_mut(width * channels) {
        row.reverse();
        // That reversed each pixel's channels too, so put them back.
        for pixel in row.chunks_exact_mut(channels) {
            pixel.reverse();
        }
    }
}
