//! From the bytes of a file to upright, opaque pixels.

use std::io::Cursor;
use std::panic::{self, AssertUnwindSafe};

use ::image::metadata::Orientation;
use ::image::{ColorType, ImageDecoder, ImageError, ImageFormat, ImageReader, Limits};

use super::limits::MAX_FILE_BYTES;
use super::{Image, Pixels, check_shape, tiff};
use crate::base::error::ensure;
use crate::{Error, Result};

const FORMATS: &str = "PNG, JPEG, TIFF, WebP, BMP or PNM";

/// Runs another library's parser, which may panic on a damaged file.
pub(crate) fn catch_panic<T>(parse: impl FnOnce() -> Result<T>) -> Result<T> {
    panic::catch_unwind(AssertUnwindSafe(parse))
        .unwrap_or_else(|_| Err(damaged("its decoder gave up")))
}

/// Whether a file that starts so is surely an image. BMP and PNM start with two letters, as a text
/// might.
pub(crate) fn has_image_signature(start: &[u8]) -> bool {
    tiff::is_tiff(start)
        || matches!(
            ::image::guess_format(start),
            Ok(ImageFormat::Png | ImageFormat::Jpeg | ImageFormat::WebP)
        )
}

pub(super) fn damaged(cause: impl std::fmt::Display) -> Error {
    Error::invalid(format_args!(
        "is damaged or cut off ({}); copy or export it again",
        cause.to_string().trim()
    ))
}

pub(super) fn decode(bytes: &[u8]) -> Result<Image> {
    ensure!(
        !bytes.is_empty(),
        "is an empty file; copy or export it again"
    );
    if tiff::is_tiff(bytes) {
        return tiff::decode(bytes);
    }
    let format = ::image::guess_format(bytes)
        .map_err(|cause| Error::invalid(format!("is not a {FORMATS} image")).caused_by(cause))?;
    match format {
        ImageFormat::Jpeg if !jpeg_is_complete(bytes) => {
            return Err(damaged("the JPEG has no end marker"));
        }
        ImageFormat::Png => check_png_header(bytes)?,
        ImageFormat::Jpeg | ImageFormat::WebP | ImageFormat::Bmp | ImageFormat::Pnm => {}
        other => {
            return Err(Error::invalid(format_args!(
                "is in the {other:?} format; convert it to {FORMATS}"
            )));
        }
    }
    let mut reader = ImageReader::with_format(Cursor::new(bytes), format);
    let mut limits = Limits::default();
    limits.max_alloc = Some(MAX_FILE_BYTES);
    reader.limits(limits);
    let mut decoder = reader.into_decoder().map_err(explain)?;
    let (width, height) = decoder.dimensions();
    let [height, width] = [height, width].map(|side| side as usize);
    let colour = decoder.color_type();
    let mut channels = usize::from(colour.channel_count());
    let count = check_shape(height, width, channels)?;
    // Viewers show the pixels as stored when the EXIF block is damaged.
    let orientation = decoder.orientation().map_or(1, Orientation::to_exif);
    let mut pixels = read_pixels(decoder, colour, count).map_err(explain)?;
    if colour.has_alpha() {
        pixels = pixels.over_white(channels, false);
        channels -= 1;
    }
    upright(height, width, channels, pixels, orientation)
}

fn read_pixels(
    decoder: impl ImageDecoder,
    colour: ColorType,
    count: usize,
) -> ::image::ImageResult<Pixels> {
    fn read<T: bytemuck::Pod>(
        decoder: impl ImageDecoder,
        count: usize,
    ) -> ::image::ImageResult<Vec<T>> {
        let mut values = vec![T::zeroed(); count];
        decoder
            .read_image(bytemuck::cast_slice_mut(&mut values))
            .map(|()| values)
    }
    match colour.bytes_per_pixel() / colour.channel_count() {
        1 => read(decoder, count).map(Pixels::U8),
        2 => read(decoder, count).map(Pixels::U16),
        _ => read(decoder, count).map(Pixels::F32),
    }
}

fn explain(error: ImageError) -> Error {
    let explained = match &error {
        ImageError::Unsupported(cause) => {
            Error::invalid(format_args!("{cause}; convert it to PNG"))
        }
        ImageError::Limits(_) => Error::invalid(format_args!(
            "needs more than the limit of {} GiB to decode",
            MAX_FILE_BYTES >> 30
        )),
        other => damaged(other),
    };
    explained.caused_by(error)
}

/// States the limit on pixels even when nothing follows the header.
fn check_png_header(bytes: &[u8]) -> Result<()> {
    if let [_, _, _, [b'I', b'H', b'D', b'R'], width, height, ..] = bytes.as_chunks::<4>().0 {
        let [height, width] = [height, width].map(|side| u32::from_be_bytes(*side) as usize);
        check_shape(height, width, 1)?;
    }
    Ok(())
}

/// The JPEG decoder paints missing rows grey and reports success, so look for the end marker
/// ourselves.
///
/// The segments before the scan are stepped over, because an EXIF thumbnail has an end marker of
/// its own.
fn jpeg_is_complete(bytes: &[u8]) -> bool {
    const START_OF_SCAN: u8 = 0xda;
    const END_OF_IMAGE: &[u8] = b"\xff\xd9";
    // After the start marker, each segment is a marker and then its own length.
    let mut position = 2;
    loop {
        match bytes.get(position..position + 4) {
            None => return false,
            Some([0xff, START_OF_SCAN, ..]) => {
                return bytes[position..]
                    .windows(2)
                    .rev()
                    .any(|pair| pair == END_OF_IMAGE);
            }
            Some(&[0xff, 0xc0..=0xfe, high, low]) => {
                position += 2 + usize::from(u16::from_be_bytes([high, low]))
            }
            Some(_) => position += 1,
        }
    }
}

/// Undoes an EXIF or TIFF orientation, numbered 1 to 8.
pub(super) fn upright(
    height: usize,
    width: usize,
    channels: usize,
    pixels: Pixels,
    orientation: u8,
) -> Result<Image> {
    if !(2..=8).contains(&orientation) {
        return Image::new(height, width, channels, pixels);
    }
    // The upright image is the stored one, read from another corner and perhaps along the other
    // axis.
    let is_mirrored = matches!(orientation, 2 | 3 | 7 | 8);
    let is_upside_down = matches!(orientation, 3 | 4 | 6 | 7);
    let is_transposed = orientation >= 5;
    let mut first = 0;
    let mut row_stride = (width * channels) as isize;
    let mut column_stride = channels as isize;
    if is_mirrored {
        first += (width - 1) * channels;
        column_stride = -column_stride;
    }
    if is_upside_down {
        first += (height - 1) * width * channels;
        row_stride = -row_stride;
    }
    let mut shape = [height, width, channels];
    let mut strides = [row_stride, column_stride, 1];
    if is_transposed {
        shape.swap(0, 1);
        strides.swap(0, 1);
    }
    let pixels = pixels.gather(shape, first, strides);
    Image::new(shape[0], shape[1], channels, pixels)
}
