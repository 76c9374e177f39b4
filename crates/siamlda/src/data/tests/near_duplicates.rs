use super::*;
use crate::data::hold_out;

/// How a scene is photographed. Positions are in widths of the scene.
#[derive(Clone, Copy)]
struct Shot {
    side: usize,
    exposure: f32,
    shift: f32,
    zoom: f32,
    noise: f32,
}

const PLAIN: Shot = Shot {
    side: 48,
    exposure: 1.0,
    shift: 0.0,
    zoom: 1.0,
    noise: 0.0,
};
const ALTERED: [Shot; 4] = [
    Shot {
        exposure: 0.6,
        noise: 3.0,
        ..PLAIN
    },
    Shot {
        shift: 0.02,
        ..PLAIN
    },
    Shot {
        zoom: 0.92,
        ..PLAIN
    },
    Shot { side: 36, ..PLAIN },
];

/// A bright disc that all scenes share, with a texture of waves that only this one has.
fn grey_levels(scene: usize, shot: Shot) -> Vec<f32> {
    let mut rng = Rng::new(0, "scene").at(scene);
    let waves: Vec<[f32; 3]> = (0..12)
        .map(|_| [45.0, 45.0, 3.0].map(|most| rng.within(most)))
        .collect();
    let position =
        |at: usize| shot.zoom * ((at as f32 + 0.5) / shot.side as f32 - 0.5) + shot.shift;
    let level = |pixel: usize| {
        let [y, x] = [pixel / shot.side, pixel % shot.side].map(position);
        let texture: f32 = waves
            .iter()
            .map(|[a, b, phase]| (a * y + b * x + phase).sin())
            .sum();
        let disc = ((0.4 - x.hypot(y)) * 30.0).clamp(0.0, 1.0);
        shot.exposure * (70.0 + 90.0 * disc + 7.0 * texture) + rng.within(shot.noise)
    };
    (0..shot.side * shot.side).map(level).collect()
}

fn photograph(scene: usize, shot: Shot) -> Image {
    let values = grey_levels(scene, shot)
        .into_iter()
        .map(|level| level as u8);
    Image::from_u8(shot.side, shot.side, 1, values.collect()).unwrap()
}

fn scenes(range: std::ops::Range<usize>) -> Vec<Image> {
    range.map(|scene| photograph(scene, PLAIN)).collect()
}

fn sets_in(images: Vec<Image>) -> Vec<Vec<usize>> {
    let survey = Dataset::from_images(images).survey(&Silent).unwrap();
    survey.near_duplicate_sets().to_vec()
}

#[test]
fn each_kind_of_repeat_is_found_and_nothing_else() {
    let mut images = scenes(0..40);
    for (scene, shot) in ALTERED.into_iter().chain([PLAIN]).enumerate() {
        images.push(photograph(scene, shot));
    }
    let twelve_bits = grey_levels(5, PLAIN)
        .into_iter()
        .map(|level| (16.0 * level) as u16);
    images.push(Image::from_u16(48, 48, 1, twelve_bits.collect()).unwrap());
    // Blank images have nothing to correlate.
    images.extend([0, 200].map(|level| Image::from_u8(48, 48, 1, vec![level; 48 * 48]).unwrap()));
    assert_eq!(
        sets_in(images),
        Vec::from_iter((0..6).map(|scene| vec![scene, 40 + scene]))
    );
}

#[test]
fn a_long_burst_is_one_set() {
    let mut images = scenes(1..240);
    let frame = |step: usize| Shot {
        shift: step as f32 * 2e-4,
        noise: 2.0,
        ..PLAIN
    };
    images.extend((0..20).map(|step| photograph(0, frame(step))));
    assert_eq!(sets_in(images), [Vec::from_iter(239..259)]);
}

#[test]
fn garments_that_look_alike_do_not_merge() {
    let garments = open("builtin:demo").split(Split::Test).unwrap();
    let survey = garments.survey(&Silent).unwrap();
    let sizes = Vec::from_iter(survey.near_duplicate_sets().iter().map(Vec::len));
    assert!(sizes.iter().all(|&size| size <= 15), "{sizes:?}");
    assert!(
        sizes.iter().sum::<usize>() < garments.len() / 10,
        "{sizes:?}"
    );
}

#[test]
fn splits_and_folds_keep_the_shots_of_a_scene_together() {
    let shots = [PLAIN, ALTERED[0], ALTERED[1]];
    let images = (0..90).map(|index| photograph(index / 3, shots[index % 3]));
    let classes = Vec::from_iter((0..90).map(|index| (index / 45).to_string()));
    let data = Dataset::from_images(images.collect())
        .with_labels(&classes)
        .unwrap();
    let (data, survey) = data.screened(false, &Silent).unwrap();
    let grouped = data.grouped_by_near_duplicates(&survey, &Silent).unwrap();
    assert_eq!(
        grouped.group_numbers(),
        Vec::from_iter((0..90).map(|index| index / 3))
    );

    let (_, held) = hold_out(&grouped, 0.2, 0);
    assert_eq!(held.len(), 18);
    assert!(held.chunks(3).all(|shots| shots[0] / 3 == shots[2] / 3));
    let folds = grouped.folds(5, 0).unwrap();
    assert!(folds.chunks(3).all(|shots| shots == [shots[0]; 3]));
}

#[test]
fn repeats_across_given_splits_are_counted_and_drawn() {
    let train = Dataset::from_images(scenes(0..30));
    let mut later = scenes(30..40);
    later.extend((0..3).map(|scene| photograph(scene, ALTERED[scene])));
    let test = Dataset::from_images(later);
    assert_eq!(
        test.repeats_in(&train, &Silent).unwrap(),
        [10, 11, 12].into()
    );

    let repeats = |label: &str, training_labels: [&str; 2]| {
        let test = test.clone().with_labels(&[label; 13]).unwrap();
        let train = train.clone().with_labels(&training_labels.repeat(15));
        test.repeats_in(&train.unwrap(), &Silent).unwrap()
    };
    assert_eq!(repeats("good", ["good", "dent"]), [10, 12].into());
    assert!(repeats("crack", ["good", "dent"]).is_empty());
    assert!(repeats("good", ["good", "good"]).is_empty());

    let split_of = |index| {
        Some(if index < 30 {
            Split::Train
        } else {
            Split::Test
        })
    };
    let data = Dataset::concat(&[train, test]).with_splits(split_of);
    let survey = data.survey(&Silent).unwrap();
    assert_eq!(survey.near_duplicates_across_splits(), 3);
    assert_mentions(
        &survey.to_string(),
        &["3 of the 13 validation and test images"],
    );
    assert_eq!(
        data.grouped_by_near_duplicates(&survey, &Silent)
            .unwrap()
            .group_count(),
        0
    );

    let scratch = Scratch::new();
    let path = scratch.root().join("sheet.svg");
    data.contact_sheet(&survey, (8, 8), &path, &Silent).unwrap();
    let svg = std::fs::read_to_string(path).unwrap();
    assert_eq!(svg.matches("2 images in train and test").count(), 3);
}

#[test]
fn every_turn_and_mirror_image_of_a_repeat_is_found() {
    let side = PLAIN.side as isize;
    let last = side - 1;
    // The first pixel of each, and its steps down and across.
    let turns = [
        (last, side, -1),
        (last * side, -side, 1),
        (last * side + last, -side, -1),
        (0, 1, side),
        (last, -1, side),
        (last * side, 1, -side),
        (last * side + last, -1, -side),
    ];
    let mut images = scenes(0..40);
    for (scene, (first, down, across)) in turns.into_iter().enumerate() {
        let shot = photograph(scene, ALTERED[scene % 2]);
        let shape = [PLAIN.side, PLAIN.side, 1];
        let pixels = shot
            .pixels()
            .gather(shape, first as usize, [down, across, 0]);
        images.push(Image::new(PLAIN.side, PLAIN.side, 1, pixels).unwrap());
    }
    let expected = (0..turns.len()).map(|scene| vec![scene, 40 + scene]);
    assert_eq!(sets_in(images), Vec::from_iter(expected));
}
