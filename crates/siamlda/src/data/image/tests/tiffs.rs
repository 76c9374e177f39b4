use super::*;

const BITS: u16 = 258;
const PHOTOMETRIC: u16 = 262;
const ORIENTATION: u16 = 274;
const SAMPLES: u16 = 277;
const PLANAR: u16 = 284;
const PALETTE: u16 = 320;
const TILE_WIDTH: u16 = 322;
const TILE_HEIGHT: u16 = 323;
const EXTRA_SAMPLES: u16 = 338;
const SAMPLE_FORMAT: u16 = 339;

/// Tags that differ from 8-bit grey of 1×2, and the strips.
type Page<'a> = (&'a [(u16, &'a [u16])], &'a [&'a [u8]]);

fn tiff(pages: &[Page<'_>]) -> Vec<u8> {
    let mut file = b"II*\0\0\0\0\0".to_vec();
    let mut link = 4;
    for (own_tags, strips) in pages {
        let mut append = |bytes: &[u8]| {
            file.extend(bytes);
            (file.len() - bytes.len()) as u16
        };
        let offsets: Vec<u16> = strips.iter().map(|strip| append(strip)).collect();
        let sizes: Vec<u16> = strips.iter().map(|strip| strip.len() as u16).collect();
        let usual: [(u16, &[u16]); 6] = [
            (256, &[2]),
            (257, &[1]),
            (BITS, &[8]),
            (PHOTOMETRIC, &[1]),
            (273, &offsets),
            (279, &sizes),
        ];
        let mut tags = std::collections::BTreeMap::from(usual);
        tags.extend(own_tags.iter().copied());
        if tags.contains_key(&TILE_WIDTH) {
            for (of_strips, of_tiles) in [(273, 324), (279, 325)] {
                let values = tags.remove(&of_strips).unwrap();
                tags.insert(of_tiles, values);
            }
        }
        let mut directory = vec![tags.len() as u16];
        for (tag, values) in tags {
            let value = match *values {
                [only] => [only, 0],
                [first, second] => [first, second],
                _ => [append(bytemuck::cast_slice(values)), 0],
            };
            directory.extend([tag, 3, values.len() as u16, 0, value[0], value[1]]);
        }
        directory.extend([0, 0]);
        let start = append(bytemuck::cast_slice(&directory));
        file[link..link + 2].copy_from_slice(&start.to_le_bytes());
        link = file.len() - 4;
    }
    file
}

#[track_caller]
fn assert_reads(pages: &[Page<'_>], expected: crate::Result<Image>) {
    let (image, expected) = (Image::decode(&tiff(pages)).unwrap(), expected.unwrap());
    assert_eq!((&image, image.pixels()), (&expected, expected.pixels()));
}

#[test]
fn every_depth_keeps_its_values() {
    assert_reads(
        &[(&[(BITS, &[1])], &[&[0b0100_0000]])],
        Image::from_u8(1, 2, 1, vec![0, 255]),
    );
    assert_reads(
        &[(&[(BITS, &[4]), (PHOTOMETRIC, &[0])], &[&[0x0e]])],
        Image::from_u8(1, 2, 1, vec![255, 17]),
    );
    assert_reads(
        &[(&[(BITS, &[16])], &[&[0xff, 0x0f, 1, 0]])],
        Image::from_u16(1, 2, 1, vec![4095, 1]),
    );
    let signed: Page<'_> = (
        &[(BITS, &[16]), (SAMPLE_FORMAT, &[2])],
        &[&[0xfe, 0xff, 0, 1]],
    );
    assert_reads(&[signed], Image::from_f32(1, 2, 1, vec![-2.0, 256.0]));
    let floats = [-0.5f32, 1e4].map(f32::to_le_bytes).concat();
    assert_reads(
        &[(&[(BITS, &[32]), (SAMPLE_FORMAT, &[3])], &[&floats])],
        Image::from_f32(1, 2, 1, vec![-0.5, 1e4]),
    );
}

#[test]
fn samples_planes_and_pages_are_all_channels() {
    let expected = || Image::from_u8(1, 2, 5, (0..10).collect());
    let together: &[u8] = &[0, 1, 2, 3, 4, 5, 6, 7, 8, 9];
    let apart: [&[u8]; 5] = [&[0, 5], &[1, 6], &[2, 7], &[3, 8], &[4, 9]];
    assert_reads(&[(&[(SAMPLES, &[5])], &[together])], expected());
    assert_reads(
        &[(
            &[
                (SAMPLES, &[5]),
                (PHOTOMETRIC, &[2]),
                (EXTRA_SAMPLES, &[0, 0]),
            ],
            &[together],
        )],
        expected(),
    );
    assert_reads(&[(&[(SAMPLES, &[5]), (PLANAR, &[2])], &apart)], expected());
    let mut pages: Vec<Page<'_>> = apart.chunks(1).map(|strip| (&[][..], strip)).collect();
    pages.insert(1, (&[(256, &[1])], &[&[99]]));
    assert_reads(&pages, expected());
}

#[test]
fn colours_and_orientation_are_as_in_a_viewer() {
    let colour = |values: [u8; 6]| Image::from_u8(1, 2, 3, values.to_vec());
    let palette: Page<'_> = (
        &[
            (BITS, &[1]),
            (PHOTOMETRIC, &[3]),
            (PALETTE, &[0xffff, 0, 0, 0x8000, 0, 0]),
        ],
        &[&[0x40]],
    );
    assert_reads(&[palette], colour([255, 0, 0, 0, 128, 0]));
    let inks: Page<'_> = (
        &[(SAMPLES, &[4]), (PHOTOMETRIC, &[5])],
        &[&[0, 255, 255, 0, 0, 0, 0, 55]],
    );
    assert_reads(&[inks], colour([255, 0, 0, 200, 200, 200]));
    let alpha: Page<'_> = (
        &[(SAMPLES, &[4]), (PHOTOMETRIC, &[2]), (EXTRA_SAMPLES, &[2])],
        &[&[1, 2, 3, 255, 1, 2, 3, 0]],
    );
    assert_reads(&[alpha], colour([1, 2, 3, 255, 255, 255]));
    assert_reads(
        &[(&[(ORIENTATION, &[8])], &[&[1, 2]])],
        Image::from_u8(2, 1, 1, vec![2, 1]),
    );
}

#[test]
fn tiled_planes_are_cropped_to_the_image() {
    let tags: [(u16, &[u16]); 5] = [
        (256, &[3]),
        (SAMPLES, &[2]),
        (PLANAR, &[2]),
        (TILE_WIDTH, &[2]),
        (TILE_HEIGHT, &[2]),
    ];
    let tiles: [&[u8]; 4] = [&[0, 2, 9, 9], &[4, 9, 9, 9], &[1, 3, 9, 9], &[5, 9, 9, 9]];
    assert_reads(
        &[(&tags, &tiles)],
        Image::from_u8(1, 3, 2, (0..6).collect()),
    );
}

#[test]
fn a_deep_fourth_channel_is_kept_unless_it_is_opaque_alpha() {
    let tags: [(u16, &[u16]); 4] = [
        (BITS, &[16]),
        (SAMPLES, &[4]),
        (PHOTOMETRIC, &[2]),
        (EXTRA_SAMPLES, &[2]),
    ];
    let (measured, opaque) = (
        [1u16, 2, 3, 4, 5, 6, 7, 8],
        [1, 2, 3, u16::MAX, 5, 6, 7, u16::MAX],
    );
    assert_reads(
        &[(&tags, &[bytemuck::cast_slice(&measured)])],
        Image::from_u16(1, 2, 4, measured.to_vec()),
    );
    assert_reads(
        &[(&tags, &[bytemuck::cast_slice(&opaque)])],
        Image::from_u16(1, 2, 3, vec![1, 2, 3, 5, 6, 7]),
    );
}

#[test]
fn wrong_tiffs_are_refused_with_the_cause() {
    assert_refused(
        &tiff(&[(&[(256, &[60_000]), (257, &[60_000])], &[&[0]])]),
        "limit of 128000000",
    );
    assert_refused(&tiff(&[(&[], &[&[1, 2]])])[..20], "cut off");
    assert_refused(
        &tiff(&[(&[], &[&[1, 2]]), (&[(BITS, &[16])], &[&[0; 4]])]),
        "different depths",
    );
    assert_refused(
        &tiff(&[(&[(BITS, &[32]), (SAMPLE_FORMAT, &[3])], &[&[0xff; 8]])]),
        "NaN",
    );
}

#[test]
fn a_survey_says_when_a_fourth_channel_was_taken_for_alpha() {
    let tags: [(u16, &[u16]); 3] = [(SAMPLES, &[4]), (PHOTOMETRIC, &[2]), (EXTRA_SAMPLES, &[2])];
    for (last, is_reported) in [(255, false), (17, true)] {
        let file = tiff(&[(&tags, &[&[1, 2, 3, 255, 1, 2, 3, last]])]);
        let data = crate::data::Dataset::from_images(vec![Image::decode(&file).unwrap()]);
        let text = data.survey(&crate::Silent).unwrap().to_string();
        assert_eq!(text.contains("marked as alpha"), is_reported, "{text}");
    }
}
