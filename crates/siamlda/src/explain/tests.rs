//! The search against scores whose answer is known, and whole maps on images with a planted mark.

use super::grid::Rectangle;
use super::search::{Trial, credit_parts};
use super::*;
use crate::base::rng::Rng;
use crate::data::image::Resize;
use crate::{Dataset, Precision, Settings, Training};

const WHOLE: Rectangle = Rectangle {
    rows: 0..64,
    columns: 0..96,
};
const SPOTS: [[usize; 2]; 2] = [[5, 80], [50, 11]];
const MARK: usize = 6;

fn holds(place: &Rectangle, [row, column]: [usize; 2]) -> bool {
    place.rows.contains(&row) && place.columns.contains(&column)
}

/// The credit of each spot, when the score follows from which spots are shown.
fn credits_of_spots(passes: usize, score: fn([bool; 2]) -> f32) -> [f32; 2] {
    let shown = |trial: &Trial| SPOTS.map(|spot| !trial.iter().any(|place| holds(place, spot)));
    let mut used = 0;
    let parts = credit_parts(WHOLE, passes, |trials| {
        used += trials.len();
        Ok(trials.iter().map(shown).map(score).collect())
    });
    assert!(used <= passes);
    let parts = parts.unwrap();
    SPOTS.map(|spot| {
        let is_close = |place: &Rectangle| holds(place, spot) && place.area() < WHOLE.area() / 20;
        let close = parts.iter().filter(|(place, _)| is_close(place));
        close.map(|(_, credit)| credit).sum()
    })
}

#[test]
fn the_search_gives_each_spot_its_shapley_value() {
    for passes in [50, 200] {
        let check = |score, expected: [f32; 2]| {
            let found = credits_of_spots(passes, score);
            let errors = [0, 1].map(|spot| (found[spot] - expected[spot]).abs());
            assert!(errors.iter().all(|&error| error < 1e-5), "{found:?}");
        };
        check(
            |[a, b]| 3.0 * f32::from(a) - 2.0 * f32::from(b),
            [3.0, -2.0],
        );
        check(|[a, b]| f32::from(a || b), [0.5, 0.5]);
        check(|[a, b]| f32::from(a && b), [0.5, 0.5]);
        check(|[a, _]| 7.0 + f32::from(a), [1.0, 0.0]);
    }
}

#[test]
fn resizing_interpolates_and_a_blur_keeps_the_sum() {
    let ramp = Grid::from_fn(1, 2, |_, column| 4.0 * column as f32);
    assert_eq!(ramp.resized(1, 4).values, [0.0, 1.0, 3.0, 4.0]);
    let corner = Grid::from_fn(3, 9, |row, column| f32::from(row + column == 0));
    let blurred = corner.blurred(4.5);
    assert!((blurred.sum() - 1.0).abs() < 1e-6 && blurred.values[0] < 0.5);
}

fn runtime(threads: usize) -> Runtime {
    Runtime::new(Some(threads), Precision::F32).unwrap()
}

/// Grey noise with squares that are bright in one channel each, and the place of each square. Each
/// square has its own third of the longer side.
fn planted(size: [usize; 2], channels: &[usize], rng: &mut Rng) -> (Image, Vec<Rectangle>) {
    let [height, width] = size;
    let mut values: Vec<u16> = Vec::new();
    values.resize_with(height * width * 3, || 1000 + rng.below(200) as u16);
    let mut thirds = [0, 1, 2];
    rng.shuffle(&mut thirds);
    let mut places = Vec::new();
    for (channel, third) in channels.iter().zip(thirds) {
        let length = height.max(width) / 3;
        let along = third * length + rng.below(length - MARK);
        let across = rng.below(height.min(width) - MARK);
        let [top, left] = if height > width {
            [along, across]
        } else {
            [across, along]
        };
        let place = Rectangle {
            rows: top..top + MARK,
            columns: left..left + MARK,
        };
        for pixel in place.runs(width).flatten() {
            values[3 * pixel + channel] = 4000;
        }
        places.push(place);
    }
    (Image::from_u16(height, width, 3, values).unwrap(), places)
}

/// Wide and tall images in turn.
fn size_of_image(index: usize) -> [usize; 2] {
    [[24, 48], [48, 20]][index % 2]
}

/// It tells a red square from a green one and from none. It pads, shrinks and mirrors its images.
fn trained() -> Model {
    let mut rng = Rng::new(0, "training images");
    let classes: [(&str, &[usize]); 3] = [("green", &[1]), ("plain", &[]), ("red", &[0])];
    let mut images = Vec::new();
    let mut labels = Vec::new();
    for (label, channels) in classes {
        for index in 0..30 {
            images.push(planted(size_of_image(index), channels, &mut rng).0);
            labels.push(label);
        }
    }
    let folder = tempfile::tempdir().unwrap();
    let arch = folder.path().join("small.toml");
    let layers = "global_pool = \"max\"\nconv = [{ channels = 16, pool = true }]";
    std::fs::write(&arch, layers).unwrap();
    let mut settings = Settings::default();
    for (key, value) in [
        ("arch", arch.to_str().unwrap()),
        ("backbone", "none"),
        ("img_size", "24"),
        ("epochs", "10"),
        ("mirror_view", "true"),
    ] {
        settings.set(key, value).unwrap();
    }
    let data = Dataset::from_images(images).with_labels(&labels).unwrap();
    let training = Training::new(&data).settings(settings);
    training.run(&runtime(2)).unwrap().model
}

fn peak(map: &HeatMap) -> [usize; 2] {
    let values = map.values().iter().enumerate();
    let (at, _) = values.max_by(|(_, a), (_, b)| a.total_cmp(b)).unwrap();
    [at / map.width(), at % map.width()]
}

#[test]
fn the_peak_is_on_the_mark_of_the_verdict_that_is_asked_for() {
    let model = trained();
    assert_eq!(model.image_preprocess().resize, Resize::Pad);
    let runtime = runtime(2);
    let mut rng = Rng::new(1, "new images");
    for index in 0..6 {
        let size = size_of_image(index);
        let explain = |name, image| {
            let explainer = Explainer::new(&model).unwrap().class(name).unwrap();
            explainer.explain(image, &runtime).unwrap()
        };
        let (image, places) = planted(size, &[0, 1], &mut rng);
        for (name, place) in ["red", "green"].into_iter().zip(&places) {
            let map = explain(name, &image);
            assert_eq!([map.height(), map.width()], size);
            assert!(holds(place, peak(&map)), "{index}, {name}");
        }
        // No training image had a blue square.
        let (image, places) = planted(size, &[2, 0], &mut rng);
        assert!(holds(&places[0], peak(&explain("unknown", &image))));
    }
}

#[test]
fn a_map_adds_up_to_the_distance_that_the_mark_makes() {
    let model = trained();
    let explainer = Explainer::new(&model).unwrap();
    let (image, places) = planted([24, 48], &[0], &mut Rng::new(2, "image"));
    let map = explainer.explain(&image, &runtime(1)).unwrap();
    assert_eq!(map, explainer.explain(&image, &runtime(3)).unwrap());

    let red = explainer.class("red").unwrap();
    let map = red.explain(&image, &runtime(2)).unwrap();
    let (plain, _) = planted([24, 48], &[], &mut Rng::new(2, "image"));
    let pass = Pass::new(&model, &image, &runtime(2)).unwrap();
    let axis = Axis::towards(Verdict::Class(2), &model, &pass.descriptors);
    let both = Dataset::from_images(vec![image.clone(), plain.clone()]);
    let positions = axis.positions(&model, &both, &runtime(2)).unwrap();
    let distance = positions[0] - positions[1];
    assert!((map.evidence() / distance - 1.0).abs() < 0.15, "{distance}");

    // The picture changes at the mark, and hardly at all where there is no mark to find.
    let overlay = |image| {
        let map = red.explain(image, &runtime(2)).unwrap();
        let png = red.overlay_png(image, &map).unwrap();
        ::image::load_from_memory(&png).unwrap().into_rgb8()
    };
    let [row, column] = peak(&map).map(|at| at as u32);
    let [_, green, _] = overlay(&image).get_pixel(column, row).0;
    assert!(green > 140);
    assert!(overlay(&plain).pixels().all(|pixel| pixel.0[1] < 100));

    let sketch = model
        .sketch(&image, Verdict::Class(2), &runtime(2))
        .unwrap();
    let layer = ::image::load_from_memory(&sketch.layer_png().unwrap()).unwrap();
    assert_eq!([layer.height(), layer.width()], [12, 24]);
    assert!(holds(&places[0], peak(&sketch).map(|at| 2 * at)));
}

#[test]
fn a_model_of_vectors_is_refused() {
    let mut rng = Rng::new(0, "vectors");
    let values = (0..80).map(|_| rng.normal()).collect();
    let labels = ["a", "b"].repeat(20);
    let data = Dataset::from_vectors(2, values).unwrap();
    let data = data.with_labels(&labels).unwrap();
    let mut settings = Settings::default();
    settings.set("arch", "lda").unwrap();
    let trained = Training::new(&data).settings(settings).run(&runtime(1));
    let error = Explainer::new(&trained.unwrap().model).unwrap_err();
    assert!(error.to_string().contains("feature vectors"));
}
