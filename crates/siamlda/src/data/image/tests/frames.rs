//! Images that were saved otherwise than the training images.

use ::image::codecs::png::PngEncoder;
use ::image::{ExtendedColorType, ImageEncoder};

use crate::data::image::{Depth, Frame, Image, ImageSize, Preprocess};

/// The preprocessing of a model that was trained on this image alone.
fn trained_on(image: &Image) -> Preprocess {
    let size = ImageSize::new(image.height(), image.width());
    let is_deep = image.depth() != Depth::U8;
    Preprocess {
        depth: image.depth(),
        range: if is_deep {
            image.pixels().extent()
        } else {
            [0.0, 1.0]
        },
        frame: Some(Frame::new(&[size], &[image.traits()])),
        ..Preprocess::unit(size.height, size.width, image.channels())
    }
}

fn from_png(values: &[u8], colour: ExtendedColorType, profile: Option<Vec<u8>>) -> Image {
    let mut file = Vec::new();
    let mut encoder = PngEncoder::new(&mut file);
    if let Some(profile) = profile {
        encoder.set_icc_profile(profile).unwrap();
    }
    let width = values.len() as u32 / u32::from(colour.channel_count());
    encoder.write_image(values, width, 1, colour).unwrap();
    Image::decode(&file).unwrap()
}

fn twelve_bits(shift: u32) -> Image {
    let values = [0, 401, 1_777, 4_095].map(|value: u16| value << shift);
    Image::from_u16(2, 2, 1, values.into()).unwrap()
}

#[test]
fn colours_are_converted_to_the_profile_of_the_training_images() {
    // Pure sRGB red, green and blue, as Adobe's specification gives them in its own space.
    let in_srgb = [255, 0, 0, 0, 255, 0, 0, 0, 255];
    let in_adobe = [219, 0, 0, 144, 255, 60, 0, 0, 250];
    let adobe = moxcms::ColorProfile::new_adobe_rgb().encode().unwrap();
    let plain = from_png(&in_srgb, ExtendedColorType::Rgb8, None);
    let tagged = from_png(&in_adobe, ExtendedColorType::Rgb8, Some(adobe));
    let array = Image::from_u8(1, 3, 3, in_adobe.into()).unwrap();
    let is_near = |training: &Image, given: &Image, expected: [u8; 9]| {
        let found = trained_on(training).conform(given).unwrap();
        let mut pairs = found.pixels().as_bytes().iter().zip(expected);
        pairs.all(|(found, expected)| found.abs_diff(expected) <= 6)
    };
    assert!(is_near(&plain, &tagged, in_srgb));
    assert!(is_near(&tagged, &plain, in_adobe));
    assert_eq!(trained_on(&tagged).conform(&tagged).unwrap(), array);
    assert_eq!(trained_on(&tagged).conform(&array).unwrap(), array);
    // A model without a frame learned from values as they were stored.
    assert_eq!(Preprocess::unit(1, 3, 3).conform(&tagged).unwrap(), array);
}

#[test]
fn a_picture_is_not_lost_to_its_alpha() {
    let shown = |pixels: [u8; 6]| {
        let image = from_png(&pixels, ExtendedColorType::La8, None);
        image.pixels().as_bytes().to_vec()
    };
    assert_eq!(shown([0, 0, 0, 128, 0, 255]), [255, 127, 0], "black ink");
    assert_eq!(
        shown([0, 0, 255, 128, 255, 255]),
        [0, 128, 255],
        "white ink"
    );
    assert_eq!(
        shown([9, 0, 90, 0, 200, 0]),
        [9, 90, 200],
        "no alpha was set"
    );
    assert_eq!(shown([0; 6]), [255; 3], "nothing");
}

#[test]
fn bits_at_the_other_end_are_named() {
    let right = trained_on(&twelve_bits(0));
    let message = right.conform(&twelve_bits(4)).unwrap_err().to_string();
    assert!(message.contains("divide them by 16"), "{message}");
    let left = trained_on(&twelve_bits(4));
    assert!(
        left.doubt(&twelve_bits(0))
            .unwrap()
            .contains("further right")
    );

    let dark = Image::from_u16(2, 2, 1, vec![0, 16, 32, 48]).unwrap();
    let hot_pixel = Image::from_u16(2, 2, 1, vec![5, 9, 300, 65_535]).unwrap();
    for (model, image) in [(&left, &dark), (&right, &dark), (&right, &hot_pixel)] {
        assert_eq!(model.doubt(&model.resized(image).unwrap()), None);
    }
}

#[test]
fn floats_on_another_scale_are_named() {
    let image = |white: f32| Image::from_f32(1, 3, 1, vec![0.1 * white, 0.5 * white, white]);
    let model = trained_on(&image(1.0).unwrap());
    assert_eq!(model.doubt(&image(0.9).unwrap()), None);
    assert!(
        model
            .doubt(&image(255.0).unwrap())
            .unwrap()
            .contains("range")
    );
}

#[test]
fn grey_is_named_only_to_a_model_that_saw_none() {
    let colour = Image::from_u8(1, 2, 3, vec![9, 9, 9, 200, 40, 40]).unwrap();
    let grey = Image::from_u8(1, 2, 1, vec![9, 90]).unwrap();
    let grey_as_rgb = Image::from_u8(1, 2, 3, vec![9, 9, 9, 90, 90, 90]).unwrap();
    for image in [&grey, &grey_as_rgb] {
        assert!(trained_on(&colour).doubt(image).unwrap().contains("grey"));
        assert_eq!(trained_on(&grey_as_rgb).doubt(image), None);
    }
    assert_eq!(trained_on(&colour).doubt(&colour), None);
}

#[test]
fn a_very_long_side_is_refused() {
    let message = Image::from_u8(1, 300_000, 1, vec![0; 300_000]).unwrap_err();
    assert!(message.to_string().contains("a side"));
}
