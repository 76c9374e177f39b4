//! TIFF of any depth, with samples, planes and pages all read as channels.

use std::borrow::Cow;
use std::io::Cursor;

use ::tiff::decoder::{ChunkType, Decoder, DecodingResult, Limits};
use ::tiff::tags::Tag;
use ::tiff::{TiffError, TiffResult};

use super::decode::{damaged, upright};
use super::limits::MAX_FILE_BYTES;
use super::pixels::{Pixels, map_values};
use super::{Depth, Image, check_shape};
use crate::base::error::ensure;
use crate::{Error, Result};

const MAX_PAGES: usize = 4096;

// Values of the PhotometricInterpretation tag.
const GREY: u16 = 1;
const RGB: u16 = 2;
const PALETTE: u16 = 3;
const CMYK: u16 = 5;
const YCBCR: u16 = 6;

// Values of the ExtraSamples tag.
const PREMULTIPLIED_ALPHA: u16 = 1;
const STRAIGHT_ALPHA: u16 = 2;

type Reader<'a> = Decoder<Cursor<&'a [u8]>>;

/// What the tags say about one page.
struct Page {
    index: usize,
    /// The offset of its tags in the file.
    directory: u64,
    height: usize,
    width: usize,
    samples: usize,
    bits: usize,
    photometric: u16,
    extra_samples: Vec<u16>,
    palette: Vec<u16>,
    orientation: u8,
    is_preview: bool,
}

pub(super) fn is_tiff(bytes: &[u8]) -> bool {
    [b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"]
        .iter()
        .any(|signature| bytes.starts_with(*signature))
}

pub(super) fn decode(bytes: &[u8]) -> Result<Image> {
    let pages = full_size_pages(bytes)?;
    let Page {
        height,
        width,
        orientation,
        ..
    } = pages[0];
    check_shape(height, width, pages.iter().map(|page| page.samples).sum())?;

    // The decoder refuses palettes and drops the channels beyond RGB, but gives every sample of a
    // grey page.
    let mut bytes = Cow::Borrowed(bytes);
    let needs_disguise =
        |page: &&Page| page.photometric == PALETTE || page.photometric == RGB && page.samples > 3;
    for page in pages.iter().filter(needs_disguise) {
        mark_as_grey(bytes.to_mut(), page.directory)
            .ok_or_else(|| damaged("a directory of tags is incomplete"))?;
    }

    let mut reader = Decoder::new(Cursor::new(&*bytes))
        .map_err(explain)?
        .with_limits(pixel_limits());
    let profile = reader.get_tag_u8_vec(Tag::IccProfile).ok();
    let mut layers = Vec::new();
    let mut lost_doubtful_alpha = false;
    for page in &pages {
        reader.seek_to_image(page.index).map_err(explain)?;
        let (pixels, channels) = read_page(&mut reader, page)?;
        let (pixels, channels) = to_viewed_colours(page, pixels, channels, pages.len() > 1)?;
        let Some(kind) = alpha_kind(page, &pixels, channels) else {
            layers.push((pixels, channels));
            continue;
        };
        lost_doubtful_alpha |= !is_opaque(&pixels, channels);
        layers.push((
            pixels.without_alpha(channels, kind == PREMULTIPLIED_ALPHA),
            channels - 1,
        ));
    }
    let (pixels, channels) = stack(layers, height * width)?;
    let image = upright(height, width, channels, pixels, orientation)?;
    Ok(Image {
        lost_doubtful_alpha,
        ..image.with_profile(profile)
    })
}

fn pixel_limits() -> Limits {
    let mut limits = Limits::default();
    limits.decoding_buffer_size = MAX_FILE_BYTES as usize;
    limits.intermediate_buffer_size = MAX_FILE_BYTES as usize;
    limits
}

fn explain(error: TiffError) -> Error {
    let explained = match &error {
        TiffError::UnsupportedError(cause) => Error::invalid(format_args!(
            "is a kind of TIFF that cannot be read ({cause}); save it with 8, 16 or 32 bits a \
             sample, and with LZW, Deflate or no compression"
        )),
        TiffError::LimitsExceeded => Error::invalid(format_args!(
            "claims to have a part that is over the limit of {} GiB",
            MAX_FILE_BYTES >> 30
        )),
        other => damaged(other),
    };
    explained.caused_by(error)
}

/// The pages to stack: all but the previews and the smaller levels of a pyramid.
fn full_size_pages(bytes: &[u8]) -> Result<Vec<Page>> {
    // Tags are read under the decoder's default limits, which are far lower than those for pixels.
    let mut reader = Decoder::new(Cursor::new(bytes)).map_err(explain)?;
    let mut pages = vec![describe(&mut reader, 0).map_err(explain)?];
    while reader.more_images() {
        ensure!(
            pages.len() < MAX_PAGES,
            "has more than the limit of {MAX_PAGES} pages; keep fewer"
        );
        reader.next_image().map_err(explain)?;
        pages.push(describe(&mut reader, pages.len()).map_err(explain)?);
    }
    if pages.iter().any(|page| !page.is_preview) {
        pages.retain(|page| !page.is_preview);
    }
    let size = |page: &Page| (page.height.saturating_mul(page.width), page.height);
    let largest = pages.iter().map(size).max();
    pages.retain(|page| Some(size(page)) == largest);
    Ok(pages)
}

fn describe(reader: &mut Reader<'_>, index: usize) -> TiffResult<Page> {
    let (width, height) = reader.dimensions()?;
    let photometric = reader
        .find_tag_unsigned(Tag::PhotometricInterpretation)?
        .unwrap_or(GREY);
    let bits: Vec<u16> = reader
        .find_tag_unsigned_vec(Tag::BitsPerSample)?
        .unwrap_or_default();
    Ok(Page {
        index,
        directory: reader.ifd_pointer().map_or(0, |pointer| pointer.0),
        height: height as usize,
        width: width as usize,
        samples: reader
            .find_tag_unsigned::<u16>(Tag::SamplesPerPixel)?
            .unwrap_or(1)
            .into(),
        bits: bits.first().map_or(1, |&bits| bits.into()),
        photometric,
        extra_samples: reader
            .find_tag_unsigned_vec(Tag::ExtraSamples)?
            .unwrap_or_default(),
        palette: if photometric == PALETTE {
            reader.get_tag_u16_vec(Tag::ColorMap)?
        } else {
            Vec::new()
        },
        orientation: reader
            .find_tag_unsigned(Tag::Orientation)
            .ok()
            .flatten()
            .unwrap_or(1),
        is_preview: reader
            .find_tag_unsigned::<u32>(Tag::NewSubfileType)?
            .is_some_and(|flags| flags & 1 == 1),
    })
}

/// Overwrites the PhotometricInterpretation entry of the directory that starts at `directory`.
fn mark_as_grey(bytes: &mut [u8], directory: u64) -> Option<()> {
    let encode = if bytes.starts_with(b"II") {
        u16::to_le_bytes
    } else {
        u16::to_be_bytes
    };
    let is_big_tiff = bytes[2..4].contains(&b'+');
    // A directory is a count and then entries, each a tag, a type, a length and a value. BigTIFF
    // widens them.
    let (count_size, entry_size, value_start) = if is_big_tiff { (8, 20, 12) } else { (2, 12, 8) };
    let entries = bytes.get_mut(usize::try_from(directory).ok()?.checked_add(count_size)?..)?;
    let tag = encode(Tag::PhotometricInterpretation.to_u16());
    let entry = entries
        .chunks_exact_mut(entry_size)
        .find(|entry| entry.starts_with(&tag))?;
    entry[value_start..][..2].copy_from_slice(&encode(GREY));
    Some(())
}

/// The page's samples with channels last, and the number of channels.
fn read_page(reader: &mut Reader<'_>, page: &Page) -> Result<(Pixels, usize)> {
    let (buffer, planes) = read_planes(reader, page).map_err(explain)?;
    let pixels = match buffer {
        DecodingResult::U8(packed) if page.bits < 8 => Pixels::U8(unpack(
            &packed,
            page.bits,
            page.width * page.samples / planes,
        )),
        DecodingResult::U8(values) => Pixels::U8(values),
        DecodingResult::U16(values) => Pixels::U16(values),
        DecodingResult::F32(values) => Pixels::F32(values),
        DecodingResult::F16(values) => floats(values, f32::from),
        DecodingResult::F64(values) => floats(values, |value| value as f32),
        DecodingResult::U32(values) => floats(values, |value| value as f32),
        DecodingResult::U64(values) => floats(values, |value| value as f32),
        DecodingResult::I8(values) => floats(values, f32::from),
        DecodingResult::I16(values) => floats(values, f32::from),
        DecodingResult::I32(values) => floats(values, |value| value as f32),
        DecodingResult::I64(values) => floats(values, |value| value as f32),
    };
    let area = page.height * page.width;
    let channels = pixels.len() / area;
    if channels == 0 || pixels.len() != channels * area || planes > 1 && planes != channels {
        return Err(damaged("its samples do not fill its size"));
    }
    if planes == 1 {
        return Ok((pixels, channels));
    }
    let planar_strides = [page.width as isize, 1, area as isize];
    let interleaved = pixels.gather([page.height, page.width, channels], 0, planar_strides);
    Ok((interleaved, channels))
}

/// The page's planes one after another, and their number.
fn read_planes(reader: &mut Reader<'_>, page: &Page) -> TiffResult<(DecodingResult, usize)> {
    let mut buffer = DecodingResult::U8(Vec::new());
    let layout = reader.image_buffer_layout()?;
    if layout.planes < 2 || page.bits < 8 || reader.get_chunk_type() == ChunkType::Strip {
        return reader
            .read_image_to_buffer(&mut buffer)
            .map(|layout| (buffer, layout.planes.max(1)));
    }
    // The decoder crops the bottom tiles of the first plane only, and overruns the others. So place
    // the tiles here.
    buffer.resize_to(&layout, &pixel_limits())?;
    let (tile_width, tile_height) = reader.chunk_dimensions();
    let [tile_width, tile_height] = [tile_width, tile_height].map(|side| side as usize);
    let sample_bytes = page.bits / 8;
    let row_bytes = page.width * sample_bytes;
    let mut samples = buffer.as_buffer(0);
    let mut tile_index = 0;
    for plane in samples
        .as_bytes_mut()
        .chunks_exact_mut(page.height * row_bytes)
    {
        for band in plane.chunks_mut(tile_height * row_bytes) {
            for left in (0..page.width).step_by(tile_width) {
                let mut tile = reader.read_chunk(tile_index)?;
                let tile = tile.as_buffer(0);
                let tile_row_bytes = tile_width.min(page.width - left) * sample_bytes;
                let tile_rows = tile.as_bytes().chunks_exact(tile_row_bytes);
                for (row, values) in band.chunks_exact_mut(row_bytes).zip(tile_rows) {
                    row[left * sample_bytes..][..tile_row_bytes].copy_from_slice(values);
                }
                tile_index += 1;
            }
        }
    }
    Ok((buffer, layout.planes))
}

fn floats<T>(values: Vec<T>, convert: impl Fn(T) -> f32) -> Pixels {
    Pixels::F32(values.into_iter().map(convert).collect())
}

/// Widens samples of 1 to 7 bits to the whole 8-bit range. Each row starts on a new byte.
fn unpack(packed: &[u8], bits: usize, row_samples: usize) -> Vec<u8> {
    let largest = (1 << bits) - 1;
    let sample = move |row: &[u8], index: usize| {
        let byte = index * bits / 8;
        let skipped = index * bits % 8;
        // A sample may straddle two bytes.
        let window = u16::from_be_bytes([row[byte], row.get(byte + 1).copied().unwrap_or(0)]);
        (((window >> (16 - bits - skipped)) & largest) * 255 / largest) as u8
    };
    let rows = packed.chunks_exact((row_samples * bits).div_ceil(8));
    rows.flat_map(|row| (0..row_samples).map(move |index| sample(row, index)))
        .collect()
}

/// Converts palettes, inks and YCbCr to RGB.
fn to_viewed_colours(
    page: &Page,
    mut pixels: Pixels,
    mut channels: usize,
    in_stack: bool,
) -> Result<(Pixels, usize)> {
    match (page.photometric, &pixels) {
        // In a stack the palette only tints each channel for display, and the indices are the
        // measurements.
        (PALETTE, Pixels::U8(indices)) if channels == 1 && !in_stack => {
            return look_up(indices, &page.palette);
        }
        (CMYK, _) if channels >= 4 => {
            pixels = pixels.map_pixels(channels, channels - 1, |inks, white, out| {
                for index in 0..3 {
                    out[index] = (white - inks[index]) * (white - inks[3]) / white;
                }
                out[3..].copy_from_slice(&inks[4..]);
            });
            channels -= 1;
        }
        (YCBCR, _) if channels == 3 => {
            pixels = pixels.map_pixels(3, 3, |pixel, white, out| {
                let neutral = white * 128.0 / 255.0;
                let luma = pixel[0];
                let blue = pixel[1] - neutral;
                let red = pixel[2] - neutral;
                // The inverse of ITU-R BT.601 at full range, as in JPEG.
                out.copy_from_slice(&[
                    luma + 1.402 * red,
                    luma - 0.344136 * blue - 0.714136 * red,
                    luma + 1.772 * blue,
                ]);
            });
        }
        _ => {}
    }
    Ok((pixels, channels))
}

/// The kind of alpha in the last channel, if it is alpha. tifffile marks the last of any four
/// channels so, and beyond 8 bits one that is not opaque is taken for a measurement.
fn alpha_kind(page: &Page, pixels: &Pixels, channels: usize) -> Option<u16> {
    let [kind @ (PREMULTIPLIED_ALPHA | STRAIGHT_ALPHA)] = page.extra_samples[..] else {
        return None;
    };
    let is_plausible = pixels.depth() == Depth::U8 || is_opaque(pixels, channels);
    (matches!(channels, 2 | 4) && is_plausible).then_some(kind)
}

fn is_opaque(pixels: &Pixels, channels: usize) -> bool {
    let mut alphas = (channels - 1..pixels.len()).step_by(channels);
    alphas.all(|index| pixels.unit(index) == 1.0)
}

/// `indices` were widened to 8 bits. The palette lists every red, then every green, then every
/// blue.
fn look_up(indices: &[u8], palette: &[u16]) -> Result<(Pixels, usize)> {
    let entries = palette.len() / 3;
    if entries < 2 {
        return Err(damaged("its palette is missing"));
    }
    let is_grey = palette
        .chunks_exact(entries)
        .all(|ramp| ramp == &palette[..entries]);
    let channels = if is_grey { 1 } else { 3 };
    let colours = indices.iter().flat_map(|&index| {
        let entry = (usize::from(index) * (entries - 1)).div_ceil(255);
        (0..channels).map(move |channel| (palette[channel * entries + entry] >> 8) as u8)
    });
    Ok((Pixels::U8(colours.collect()), channels))
}

/// Joins the channels of several pages of `area` pixels.
fn stack(mut layers: Vec<(Pixels, usize)>, area: usize) -> Result<(Pixels, usize)> {
    fn interleave<T: bytemuck::Pod>(
        _type: &[T],
        layers: &[(Pixels, usize)],
        area: usize,
    ) -> Vec<T> {
        let layers: Vec<(&[T], usize)> = layers
            .iter()
            .map(|(pixels, channels)| (bytemuck::cast_slice(pixels.as_bytes()), *channels))
            .collect();
        let pixel = |index: usize| {
            layers
                .iter()
                .flat_map(move |&(values, count)| &values[index * count..][..count])
        };
        (0..area).flat_map(pixel).copied().collect()
    }
    if layers.len() == 1 {
        return Ok(layers.remove(0));
    }
    let depth = layers[0].0.depth();
    ensure!(
        layers.iter().all(|(pixels, _)| pixels.depth() == depth),
        "has pages of different depths; give them one"
    );
    let channels = layers.iter().map(|(_, channels)| channels).sum();
    let pixels = map_values!(&layers[0].0, |values| interleave(values, &layers, area));
    Ok((pixels, channels))
}
