use super::*;

fn applied(preprocess: &Preprocess, image: &Image) -> crate::Result<Vec<u8>> {
    let mut out = vec![f32::NAN; preprocess.len()];
    preprocess.apply(image, &mut out)?;
    Ok(out
        .iter()
        .map(|value| (value * 255.0).round() as u8)
        .collect())
}

#[test]
fn resizing_matches_pillow() {
    let values: Vec<u8> = (0..48)
        .map(|index| (index * index * 7 % 251) as u8)
        .collect();
    // Image.fromarray(values.reshape(6, 8)).resize((3, 2), Image.BICUBIC)
    let expected: [u8; 6] = [66, 81, 109, 107, 101, 96];
    let floats = Image::from_f32(
        6,
        8,
        1,
        values
            .iter()
            .map(|&value| f32::from(value) / 255.0)
            .collect(),
    )
    .unwrap();
    for image in [grey(6, 8, &values), floats] {
        let resized = applied(
            &Preprocess {
                depth: image.depth(),
                ..Preprocess::unit(2, 3, 1)
            },
            &image,
        )
        .unwrap();
        assert!(
            resized
                .iter()
                .zip(expected)
                .all(|(ours, theirs)| ours.abs_diff(theirs) <= 1),
            "{resized:?}"
        );
    }
}

#[test]
fn padding_keeps_the_whole_image_in_the_middle() {
    let preprocess = Preprocess {
        resize: Resize::Pad,
        ..Preprocess::unit(3, 3, 1)
    };
    assert_eq!(
        applied(&preprocess, &grey(1, 3, &[7, 8, 9])).unwrap(),
        [0, 0, 0, 7, 8, 9, 0, 0, 0]
    );
    assert_eq!(
        applied(&preprocess, &grey(900, 1, &[5; 900])).unwrap(),
        [0, 5, 0].repeat(3)
    );
}

#[test]
fn grey_and_colour_convert_but_other_channels_do_not() {
    assert_eq!(
        applied(&Preprocess::unit(1, 2, 3), &grey(1, 2, &[4, 9])).unwrap(),
        [4, 4, 4, 9, 9, 9]
    );
    let colour = Image::from_u8(1, 2, 3, vec![255, 0, 0, 77, 77, 77]).unwrap();
    assert_eq!(
        applied(&Preprocess::unit(1, 2, 1), &colour).unwrap(),
        [76, 77]
    );
    let error = applied(&Preprocess::unit(1, 2, 5), &colour).unwrap_err();
    assert_eq!(error.to_string(), "has 3 channels, but the model takes 5");
}

#[test]
fn a_copy_at_another_depth_works_or_fails_clearly() {
    let deep = |values: [u16; 2]| Image::from_u16(1, 2, 1, values.to_vec()).unwrap();
    let float = |values: [f32; 2]| Image::from_f32(1, 2, 1, values.to_vec()).unwrap();
    let model = |depth, high| Preprocess {
        depth,
        range: [0.0, high],
        ..Preprocess::unit(1, 2, 1)
    };
    for depth in [Depth::U8, Depth::U16, Depth::F32] {
        for copy in [
            grey(1, 2, &[3, 10]),
            deep([3 * 257, 10 * 257]),
            float([3.0 / 255.0, 10.0 / 255.0]),
        ] {
            assert_eq!(applied(&model(depth, 1.0), &copy).unwrap(), [3, 10]);
        }
    }
    for (model, image) in [
        (model(Depth::U8, 1.0), float([0.0, 255.0])),
        (model(Depth::U8, 1.0), deep([0, 4095])),
        (model(Depth::U16, 0.0625), grey(1, 2, &[0, 20])),
        (model(Depth::U16, 0.0625), float([0.0, 1.0])),
        (model(Depth::F32, 255.0), grey(1, 2, &[0, 255])),
    ] {
        assert!(
            applied(&model, &image)
                .unwrap_err()
                .to_string()
                .contains("same depth and scale"),
            "{image:?}"
        );
    }
}

#[test]
fn stored_settings_are_checked() {
    let good = Preprocess::unit(4, 4, 3);
    let restored: Preprocess =
        serde_json::from_str(&serde_json::to_string(&good).unwrap()).unwrap();
    assert!(restored == good && restored.validate().is_ok());
    let faults: [fn(&mut Preprocess); 8] = [
        |settings| settings.height = 0,
        |settings| settings.width = usize::MAX,
        |settings| settings.channels = 1,
        |settings| settings.range = [1.0, 1.0],
        |settings| settings.range = [0.0, f32::INFINITY],
        |settings| settings.mean[2] = f32::NAN,
        |settings| settings.std[0] = 0.0,
        |settings| settings.resize = Resize::None,
    ];
    for fault in faults {
        let mut settings = good.clone();
        fault(&mut settings);
        assert!(settings.validate().is_err(), "{settings:?}");
    }
}

#[test]
fn a_thumbnail_shows_the_range_and_the_first_channels() {
    let preprocess = Preprocess {
        depth: Depth::F32,
        range: [10.0, 20.0],
        ..Preprocess::unit(8, 4, 4)
    };
    let image = Image::from_f32(3, 3, 4, [10.0, 12.0, 99.0, 0.0].repeat(9)).unwrap();
    let shown = Image::decode(&image.thumbnail_png(&preprocess, 4).unwrap()).unwrap();
    assert_eq!(
        shown,
        Image::from_u8(4, 2, 3, [0, 51, 255].repeat(8)).unwrap()
    );
}
