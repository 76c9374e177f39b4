use super::*;
use crate::ErrorKind;
use crate::data::image::{Depth, Resize};
use crate::data::store::Store;
use crate::data::{Samples, fit_preprocess, hold_out};

fn applied(preprocess: &Preprocess, image: &Image) -> Vec<f32> {
    let mut out = vec![f32::NAN; preprocess.len()];
    preprocess.apply(image, &mut out).unwrap();
    out
}

fn noise(height: usize, width: usize, channels: usize, depth: Depth, rng: &mut Rng) -> Image {
    let values = (0..height * width * channels).map(|_| 100 + rng.below(3900));
    let pixels = match depth {
        Depth::U8 => Pixels::U8(values.map(|value| value as u8).collect()),
        Depth::U16 => Pixels::U16(values.map(|value| value as u16).collect()),
        Depth::F32 => Pixels::F32(values.map(|value| value as f32 - 500.0).collect()),
    };
    Image::new(height, width, channels, pixels).unwrap()
}

fn fit(images: Vec<Image>, size: (usize, usize)) -> Preprocess {
    fit_preprocess(&Dataset::from_images(images), size, None, &Silent).unwrap()
}

#[test]
fn training_and_inference_see_the_same_standardised_numbers() {
    let (scratch, mut rng) = (Scratch::new(), Rng::new(1, "samples"));
    for (depth, channels) in [
        (Depth::U8, [1, 3]),
        (Depth::U16, [1, 1]),
        (Depth::F32, [5, 5]),
    ] {
        let image = |index: usize| {
            noise(
                3 + rng.below(30),
                3 + rng.below(30),
                channels[index % 2],
                depth,
                &mut rng,
            )
        };
        let data = Dataset::from_images((0..20).map(image).collect());
        let preprocess = fit_preprocess(&data, (9, 7), None, &Silent).unwrap();
        assert_eq!(
            (preprocess.depth, preprocess.channels),
            (depth, channels[1])
        );
        let expected: Vec<Vec<f32>> = (0..20)
            .map(|index| applied(&preprocess, &data.image(index).unwrap()))
            .collect();

        let moment = |power| {
            expected
                .iter()
                .flatten()
                .map(|value| value.powi(power))
                .sum::<f32>()
                / (20 * preprocess.len()) as f32
        };
        assert!(
            moment(1).abs() < 1e-3 && (moment(2) - 1.0).abs() < 1e-3,
            "{} {}",
            moment(1),
            moment(2)
        );

        for budget in [usize::MAX, 100] {
            let store = Store::growing(budget, scratch.root().join("cache"));
            let samples = Samples::load_into(store, &data, &preprocess, &Silent).unwrap();
            let mut out = vec![f32::NAN; preprocess.len()];
            for index in (0..samples.len()).rev() {
                samples.read(index, &mut out).unwrap();
                assert_eq!(out, expected[index]);
            }
            assert!(samples.read(20, &mut out).is_err());
        }
    }
}

#[test]
fn a_store_keeps_its_bytes_when_it_moves_to_disk() {
    let scratch = Scratch::new();
    let mut store = Store::growing(4, scratch.root().into());
    store.append(b"abc").unwrap();
    assert!(!store.is_on_disk());
    store.append(b"def").unwrap();
    assert!(store.is_on_disk());
    assert_eq!(&*store.read(1, 4).unwrap(), b"bcde");
    assert!(store.read(3, 4).is_err());
    drop(store);
    assert_eq!(std::fs::read_dir(scratch.root()).unwrap().count(), 0);
}

#[test]
fn twelve_bits_keep_their_depth_under_one_range() {
    let mut rng = Rng::new(2, "camera");
    let mut images: Vec<Image> = (0..30)
        .map(|_| noise(32, 32, 1, Depth::U16, &mut rng))
        .collect();
    let mut hot = vec![2000; 32 * 32];
    hot[0] = u16::MAX;
    images.push(Image::from_u16(32, 32, 1, hot).unwrap());
    let preprocess = fit(images, (32, 32));
    let [low, high] = preprocess.range.map(|end| end * 65_535.0);
    assert!(
        (99.0..110.0).contains(&low) && (3990.0..4001.0).contains(&high),
        "{low} to {high}"
    );
    let level = |value| {
        applied(
            &preprocess,
            &Image::from_u16(2, 2, 1, vec![value; 4]).unwrap(),
        )[0]
    };
    assert!(level(2000) < level(2001) && level(4000) < level(5000));
}

#[test]
fn mixed_depths_work_on_one_scale_and_fail_clearly_on_two() {
    let with_third = |value: u16| {
        let images = vec![
            flat(10),
            flat(200),
            Image::from_u16(4, 4, 1, vec![value; 16]).unwrap(),
        ];
        fit_preprocess(&Dataset::from_images(images), (4, 4), None, &Silent)
    };
    assert!((with_third(90 * 257).unwrap().mean[0] - 100.0 / 255.0).abs() < 1e-6);
    assert_mentions(
        &with_third(3000).unwrap_err().to_string(),
        &["images#2", "16-bit", "same depth"],
    );
}

#[test]
fn images_are_padded_only_when_their_shapes_vary_a_lot() {
    let mut rng = Rng::new(3, "shapes");
    let mut rule = |sizes: [(usize, usize); 2]| {
        fit(
            sizes
                .map(|(height, width)| noise(height, width, 1, Depth::U8, &mut rng))
                .to_vec(),
            (8, 8),
        )
        .resize
    };
    assert_eq!(rule([(30, 40), (40, 30)]), Resize::Stretch);
    assert_eq!(rule([(10, 80), (10, 90)]), Resize::Stretch);
    assert_eq!(rule([(10, 80), (40, 40)]), Resize::Pad);
}

#[test]
fn vectors_are_standardised_by_column_even_when_constant() {
    let data = Dataset::from_vectors(3, vec![0.0, 0.1, 1e6, 1.0, 0.1, 1e6 + 2.0]).unwrap();
    let preprocess = fit_preprocess(&data, (32, 32), Some(3), &Silent).unwrap();
    assert_eq!(
        applied(&preprocess, &data.image(1).unwrap()),
        [1.0, 0.0, 1.0]
    );
    assert_mentions(
        &preprocess
            .apply(&flat(0), &mut [0.0; 3])
            .unwrap_err()
            .to_string(),
        &["vectors of 3"],
    );
    assert!(Dataset::from_vectors(2, vec![0.0; 3]).is_err());
    assert_mentions(
        &Dataset::from_vectors(2, vec![0.0, f32::NAN])
            .unwrap_err()
            .to_string(),
        &["row 0, column 1"],
    );
}

fn labelled(labels: &[usize]) -> Dataset {
    let names: Vec<String> = labels.iter().map(usize::to_string).collect();
    Dataset::from_vectors(1, vec![0.0; labels.len()])
        .unwrap()
        .with_labels(&names)
        .unwrap()
}

#[test]
fn holding_out_is_stratified_and_seeded() {
    let data = labelled(&[vec![0; 200], vec![1; 30], vec![2; 5], vec![3; 2], vec![4]].concat());
    let (kept, held) = hold_out(&data, 0.1, 7);
    assert_eq!(data.subset(&held).class_counts(), [20, 3, 1]);
    assert_eq!(data.subset(&kept).class_counts(), [180, 27, 4, 2, 1]);
    assert_eq!(hold_out(&data, 0.1, 7).1, held);
    assert_ne!(hold_out(&data, 0.1, 8).1, held);
    assert!(hold_out(&data, 0.0, 7).1.is_empty());
}

#[test]
fn holding_out_never_divides_a_group_or_starves_a_class() {
    for seed in 0..200 {
        let mut rng = Rng::new(seed, "groups");
        let (count, classes, groups) = (1 + rng.below(80), 1 + rng.below(8), 1 + rng.below(20));
        let names: Vec<String> = (0..count).map(|_| rng.below(groups).to_string()).collect();
        let data = labelled(&(0..count).map(|_| rng.below(classes)).collect::<Vec<_>>())
            .with_groups(&names)
            .unwrap();
        let (kept, held) = hold_out(&data, rng.unit().into(), seed);
        assert_eq!(kept.len() + held.len(), count);
        assert!(
            kept.iter()
                .all(|&left| held.iter().all(|&right| names[left] != names[right]))
        );
        let train = data.subset(&kept);
        assert_eq!(train.classes(), data.classes());
        assert!(
            train
                .class_counts()
                .iter()
                .zip(data.class_counts())
                .all(|(&kept, all)| kept >= all.min(2))
        );
    }
}

#[test]
fn one_of_three_large_plates_is_held_out() {
    let plates: Vec<String> = (0..90).map(|index| (index / 30).to_string()).collect();
    let data = labelled(&[0, 1].repeat(45)).with_groups(&plates).unwrap();
    assert_eq!(hold_out(&data, 0.1, 0).1.len(), 30);
}

#[test]
fn joined_data_is_matched_by_class_name() {
    let joined = Dataset::concat(&[labelled(&[10, 2]), labelled(&[2, 1])]);
    assert_eq!(
        (labels(&joined), joined.label(0)),
        (vec!["10", "2", "2", "1"], Some(2))
    );
    assert_eq!(joined.subset(&[3, 0]).classes(), ["1", "10"]);
}

#[test]
fn too_many_classes_are_refused() {
    let names: Vec<String> = (0..100_001).map(|class| class.to_string()).collect();
    let error = Dataset::from_vectors(1, vec![0.0; names.len()])
        .unwrap()
        .with_labels(&names)
        .unwrap_err();
    assert_mentions(&error.to_string(), &["limit of 100000 classes"]);
}

#[test]
fn a_pass_over_the_images_can_be_stopped() {
    struct Impatient;
    impl Monitor for Impatient {
        fn event(&self, _: Event<'_>) {}
        fn should_stop(&self) -> bool {
            true
        }
    }
    assert_eq!(
        labelled(&[0; 100]).survey(&Impatient).unwrap_err().kind(),
        ErrorKind::Interrupted
    );
}

#[test]
fn both_spellings_of_an_accent_are_one_class() {
    let data = Dataset::from_vectors(1, vec![0.0; 2])
        .unwrap()
        .with_labels(&["caf\u{e9}", "cafe\u{301}"])
        .unwrap();
    assert_eq!(data.classes(), ["caf\u{e9}"]);
}
