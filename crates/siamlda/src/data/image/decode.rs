//! From the bytes of a file to upright, opaque pixels.

use std::io::Cursor;
use std::panic::{self, AssertUnwindSafe};

use ::image::metadata::Orientation;
use ::image::{ColorType, ImageDecoder, ImageError, ImageFormat, ImageReader, Limits};

use super::limits::MAX_FILE_BYTES;
use super::{Image, Pixels, check_shape, tiff};
use crate::base::error::ensure;
use crate::{Error, Result};

const FORMATS: &str = "PNG, JPEG, TIFF, WebP, GIF, BMP or PNM";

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
            Ok(ImageFormat::Png | ImageFormat::Jpeg | ImageFormat::WebP | ImageFormat::Gif)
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
    if let Some(format) = foreign_format(bytes) {
        return Err(Error::invalid(format_args!(
            "is in the {format} format; convert it to {FORMATS}"
        )));
    }
    let format = ::image::guess_format(bytes)
        .map_err(|cause| Error::invalid(format!("is not a {FORMATS} image")).caused_by(cause))?;
    match format {
        ImageFormat::Jpeg => check_jpeg(bytes)?,
        ImageFormat::Png => check_png_header(bytes)?,
        ImageFormat::WebP | ImageFormat::Gif | ImageFormat::Bmp | ImageFormat::Pnm => {}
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
    let profile = decoder.icc_profile().ok().flatten();
    let mut pixels = read_pixels(decoder, colour, count).map_err(explain)?;
    if colour.has_alpha() {
        pixels = pixels.without_alpha(channels, false);
        channels -= 1;
    }
    // Every GIF has a palette, so only its pixels tell whether it is grey.
    let is_grey = |pixel: &[u8]| pixel.iter().all(|&value| value == pixel[0]);
    if format == ImageFormat::Gif && pixels.as_bytes().chunks_exact(channels).all(is_grey) {
        pixels = pixels.map_pixels(channels, 1, |colour, _, grey| grey[0] = colour[0]);
        channels = 1;
    }
    let image = upright(height, width, channels, pixels, orientation)?;
    Ok(image.with_profile(profile))
}

/// Formats that often hide behind the extension of another, and that the decoder does not know.
fn foreign_format(bytes: &[u8]) -> Option<&'static str> {
    const SIGNATURES: [(usize, &[u8], &str); 7] = [
        (4, b"ftyphei", "HEIC"),
        (4, b"ftypmif1", "HEIF"),
        (4, b"jP  ", "JPEG 2000"),
        (0, b"\xff\x4f\xff\x51", "JPEG 2000"),
        (4, b"JXL ", "JPEG XL"),
        (0, b"\xff\x0a", "JPEG XL"),
        (0, b"8BPS", "Photoshop"),
    ];
    let matches = |(offset, signature, _): &(usize, &[u8], &str)| {
        bytes
            .get(*offset..)
            .is_some_and(|rest| rest.starts_with(signature))
    };
    SIGNATURES
        .into_iter()
        .find(matches)
        .map(|(.., format)| format)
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

/// Catches what the JPEG decoder misjudges. It paints missing rows grey and reports success, and it
/// calls the kinds of JPEG that it lacks corrupt.
///
/// The segments before the scan are stepped over, because an EXIF thumbnail has markers of its own.
fn check_jpeg(bytes: &[u8]) -> Result<()> {
    const START_OF_SCAN: u8 = 0xda;
    const END_OF_IMAGE: &[u8] = b"\xff\xd9";
    let cut_off = || damaged("the JPEG has no end marker");
    // After the start marker, each segment is a marker and then its own length.
    let mut position = 2;
    loop {
        match *bytes.get(position..position + 5).ok_or_else(cut_off)? {
            [0xff, START_OF_SCAN, ..] => {
                let mut pairs = bytes[position..].windows(2).rev();
                return if pairs.any(|pair| pair == END_OF_IMAGE) {
                    Ok(())
                } else {
                    Err(cut_off())
                };
            }
            [0xff, marker @ 0xc0..=0xfe, high, low, precision] => {
                // The markers that start a frame say how it is coded.
                let kind = match marker {
                    0xc0..=0xc2 if precision == 12 => Some("a 12-bit"),
                    0xc3 | 0xf7 => Some("a lossless"),
                    0xc5..=0xc7 => Some("a hierarchical"),
                    0xc9..=0xcb | 0xcd..=0xcf => Some("an arithmetic-coded"),
                    _ => None,
                };
                if let Some(kind) = kind {
                    let message =
                        format!("is {kind} JPEG, which cannot be read; convert it to PNG");
                    return Err(Error::invalid(message));
                }
                position += 2 + usize::from(u16::from_be_bytes([high, low]));
            }
            _ => position += 1,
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
