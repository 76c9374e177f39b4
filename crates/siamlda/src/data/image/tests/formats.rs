use std::io::{Cursor, Write};

use ::image::codecs::jpeg::JpegEncoder;
use ::image::{ExtendedColorType, ImageFormat, RgbImage};

use super::*;

/// A PNG with one row of data, from its bit depth, colour type, extra chunks and packed samples.
fn png(
    width: u32,
    height: u32,
    bits: u8,
    colour: u8,
    chunks: &[(&[u8; 4], &[u8])],
    row: &[u8],
) -> Vec<u8> {
    let header = [
        &width.to_be_bytes()[..],
        &height.to_be_bytes(),
        &[bits, colour, 0, 0, 0],
    ]
    .concat();
    let mut data = flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::fast());
    data.write_all(&[&[0], row].concat()).unwrap();
    let data = data.finish().unwrap();
    let mut file = b"\x89PNG\r\n\x1a\n".to_vec();
    for (name, content) in [
        &[(b"IHDR", &header[..])],
        chunks,
        &[(b"IDAT", &data), (b"IEND", &[])],
    ]
    .concat()
    {
        let (body, mut crc) = ([name, content].concat(), flate2::Crc::new());
        crc.update(&body);
        file.extend(
            [
                &(content.len() as u32).to_be_bytes()[..],
                &body,
                &crc.sum().to_be_bytes(),
            ]
            .concat(),
        );
    }
    file
}

fn segment(marker: u8, content: &[u8]) -> Vec<u8> {
    [
        &[0xff, marker],
        &(content.len() as u16 + 2).to_be_bytes(),
        content,
    ]
    .concat()
}

/// A grey JPEG of 2×3 flat blocks numbered 0 to 5, with an EXIF orientation and a thumbnail's end
/// marker.
fn jpeg(orientation: u8) -> Vec<u8> {
    let pixels: Vec<u8> = (0..16 * 24)
        .map(|index| (40 * (index / 24 / 8 * 3 + index % 24 / 8)) as u8)
        .collect();
    let mut plain = Vec::new();
    JpegEncoder::new_with_quality(&mut plain, 100)
        .encode(&pixels, 24, 16, ExtendedColorType::L8)
        .unwrap();
    let exif = [
        b"Exif\0\0II*\0\x08\0\0\0\x01\0\x12\x01\x03\0\x01\0\0\0",
        &[orientation][..],
        &[0; 7],
        b"\xff\xd9",
    ];
    [&plain[..2], &segment(0xe1, &exif.concat()), &plain[2..]].concat()
}

#[test]
fn every_exif_orientation_is_turned_upright() {
    let upright: [&[u8]; 8] = [
        b"012345", b"210543", b"543210", b"345012", b"031425", b"304152", b"524130", b"251403",
    ];
    for (expected, orientation) in upright.into_iter().zip(1..) {
        let image = Image::decode(&jpeg(orientation)).unwrap();
        assert_eq!(
            (image.height, image.width),
            if orientation < 5 { (16, 24) } else { (24, 16) }
        );
        let rows = image.pixels.as_bytes().chunks(image.width).step_by(8);
        let blocks: Vec<u8> = rows
            .flat_map(|row| row.iter().step_by(8))
            .map(|value| b'0' + (value + 20) / 40)
            .collect();
        assert_eq!(blocks, expected, "orientation {orientation}");
    }
}

#[test]
fn a_cmyk_jpeg_shows_its_colours() {
    // One 8×8 block a component, with only a mean. Adobe stores inks inverted, so this is full
    // magenta and yellow.
    let components = [1, 2, 3, 4];
    let one_code =
        |table: u8, symbol: u8| segment(0xc4, &[&[table, 1][..], &[0; 15], &[symbol]].concat());
    let file = [
        b"\xff\xd8".to_vec(),
        segment(0xee, b"Adobe\0\x64\0\0\0\0\0"),
        segment(0xdb, &[&[0][..], &[18; 64]].concat()),
        segment(
            0xc0,
            &[
                &[8, 0, 8, 0, 8, 4][..],
                &components.map(|id| [id, 0x11, 0]).concat(),
            ]
            .concat(),
        ),
        one_code(0x00, 6),
        one_code(0x10, 0),
        segment(
            0xda,
            &[
                &[4][..],
                &components.map(|id| [id, 0]).concat(),
                &[0, 63, 0],
            ]
            .concat(),
        ),
        // Each block is the code 0, six bits for a mean of ±63, and the code 0 to end it.
        vec![0x7e, 0x00, 0x00, 0x7e, 0xff, 0xd9],
    ];
    assert_eq!(
        Image::decode(&file.concat()).unwrap(),
        Image::from_u8(8, 8, 3, [255, 0, 0].repeat(64)).unwrap()
    );
}

#[test]
fn png_of_every_kind_shows_as_in_a_viewer() {
    let colour = |values: &[u8]| Image::from_u8(1, 2, 3, values.to_vec()).unwrap();
    let palette: [(&[u8; 4], &[u8]); 2] = [(b"PLTE", &[1, 2, 3, 200, 100, 50]), (b"tRNS", &[0])];
    for (file, expected) in [
        (
            png(3, 1, 1, 0, &[], &[0b1010_0000]),
            grey(1, 3, &[255, 0, 255]),
        ),
        (
            png(2, 1, 8, 3, &palette, &[0, 1]),
            colour(&[255, 255, 255, 200, 100, 50]),
        ),
        (
            png(2, 1, 8, 6, &[], &[0, 0, 255, 51, 9, 8, 7, 255]),
            colour(&[204, 204, 255, 9, 8, 7]),
        ),
        (png(1, 1, 8, 4, &[], &[0, 51]), grey(1, 1, &[204])),
        (
            png(2, 1, 16, 0, &[], &[0x0f, 0xff, 0, 1]),
            Image::from_u16(1, 2, 1, vec![4095, 1]).unwrap(),
        ),
    ] {
        assert_eq!(Image::decode(&file).unwrap().pixels, expected.pixels);
    }
}

#[test]
fn lossless_formats_agree_and_notice_a_cut() {
    let values: Vec<u8> = (0..5 * 7 * 3).map(|index| (index * 37) as u8).collect();
    let expected = Image::from_u8(5, 7, 3, values.clone()).unwrap();
    for format in [
        ImageFormat::Png,
        ImageFormat::WebP,
        ImageFormat::Bmp,
        ImageFormat::Pnm,
    ] {
        let mut file = Cursor::new(Vec::new());
        RgbImage::from_raw(7, 5, values.clone())
            .unwrap()
            .write_to(&mut file, format)
            .unwrap();
        let file = file.into_inner();
        assert_eq!(Image::decode(&file).unwrap(), expected, "{format:?}");
        assert_refused(&file[..file.len() * 2 / 3], "cut off");
    }
}

#[test]
fn bad_files_are_refused_with_the_cause() {
    let whole = jpeg(1);
    assert_refused(&whole[..whole.len() - 5], "cut off");
    assert_refused(b"", "empty");
    assert_refused(b"<html>", "not a PNG, JPEG");
    assert_refused(b"GIF89a", "cut off");
    assert_refused(&png(60_000, 60_000, 8, 0, &[], &[]), "limit of 128000000");
    assert_refused(b"P5 60000 60000 255 ", "limit of 128000000");
    assert!(Image::from_u8(2, 2, 1, vec![0; 3]).is_err());
    assert!(Image::from_u8(0, 2, 1, vec![]).is_err());
}

#[test]
fn a_decoder_that_panics_gives_an_error() {
    let outcome: crate::Result<()> =
        crate::data::image::catch_panic(|| panic!("a bug in a decoder"));
    assert!(outcome.unwrap_err().to_string().contains("damaged"));
}

#[test]
fn the_fingerprint_is_pinned() {
    // The first 16 digits of the SHA-256 of 01000000 02000000 01000000 01000000 0102.
    assert_eq!(grey(1, 2, &[1, 2]).fingerprint(), 0x4cd4_b01e_0bd9_4c2c);
    assert_ne!(
        grey(2, 1, &[1, 2]).fingerprint(),
        grey(1, 2, &[1, 2]).fingerprint()
    );
}

#[test]
fn a_gif_is_read_as_grey_or_colour() {
    for (values, expected) in [
        (
            [9, 9, 9, 200, 200, 200],
            Image::from_u8(1, 2, 1, vec![9, 200]),
        ),
        (
            [9, 9, 9, 200, 0, 0],
            Image::from_u8(1, 2, 3, vec![9, 9, 9, 200, 0, 0]),
        ),
    ] {
        let mut file = Cursor::new(Vec::new());
        let picture = RgbImage::from_raw(2, 1, values.to_vec()).unwrap();
        picture.write_to(&mut file, ImageFormat::Gif).unwrap();
        assert_eq!(Image::decode(file.get_ref()).unwrap(), expected.unwrap());
    }
}

#[test]
fn a_sound_file_of_another_kind_is_not_called_damaged() {
    assert_refused(b"\0\0\0\x18ftypheic\0\0\0\0", "is in the HEIC format");
    assert_refused(b"\0\0\0\x0cjP  \r\n\x87\n", "is in the JPEG 2000 format");
    assert_refused(b"qoif\0\0\0\x01", "convert it");
    let jpeg = |marker: u8, bits: u8| [0xff, 0xd8, 0xff, marker, 0, 11, bits, 0, 1, 0, 1];
    assert_refused(&jpeg(0xc9, 8), "is an arithmetic-coded JPEG");
    assert_refused(&jpeg(0xc3, 16), "is a lossless JPEG");
    assert_refused(&jpeg(0xc1, 12), "is a 12-bit JPEG");
}
