use siamlda_kernels::Kernels;

use super::candidates::Base;
use super::*;
use crate::{Precision, Runtime};

const WIDTH: usize = 60;

/// Forty classes of ten images. The first twenty features are the deepest. `spreads` gives a
/// feature's standard deviation between classes and within them.
fn sample(spreads: impl Fn(usize) -> [f32; 2]) -> Sample {
    let mut rng = Rng::new(0, "features");
    let means = (0..40 * WIDTH).map(|at| spreads(at % WIDTH)[0] * rng.normal());
    let means: Vec<f32> = means.collect();
    let value = |at: usize| means[at % means.len()] + spreads(at % WIDTH)[1] * rng.normal();
    Sample {
        layout: Layout {
            means: vec![0.5; WIDTH],
            deviations: vec![2.0; WIDTH],
            blocks: vec![0..20, 20..WIDTH],
        },
        least_shrinkage: 0.5,
        values: Descriptors::new(WIDTH, (0..400 * WIDTH).map(value).collect()),
        labels: (0..400).map(|row| row % 40).collect(),
    }
}

fn choose(sample: &Sample) -> Choice {
    let groups: Vec<usize> = (0..400).map(|row| row / 3).collect();
    sample.choose(&groups).unwrap()
}

#[test]
fn the_features_that_tell_new_classes_apart_are_chosen() {
    // Half of the deepest features vary much and say nothing, and the other depths say nothing.
    let Choice { best, scores, .. } = choose(&sample(|at| match at {
        ..10 => [1.0, 1.0],
        10..20 => [0.0, 3.0],
        _ => [0.0, 4.0],
    }));
    assert_ne!(best.base, Base::All);
    assert!(scores.precision_at_1 > scores.bare_precision_at_1 + 0.05);

    let Choice { best, scores, .. } = choose(&sample(|_| [0.8, 1.0]));
    assert_eq!(best.base, Base::All);
    assert!(scores.unknown_auroc > 0.8 && scores.can_flag_them());
}

#[test]
fn labels_that_mean_nothing_score_as_chance_does() {
    let scores = choose(&sample(|_| [0.0, 1.0])).scores;
    assert!(scores.precision_at_1 < 0.1 && !scores.can_flag_them());
}

#[test]
fn a_model_gives_the_descriptors_that_were_judged() {
    let sample = sample(|_| [0.8, 1.0]);
    let mut parts = sample.parts(&sample.values, &sample.labels);
    parts.add_discriminant(&parts.discriminant_axes().unwrap());
    let mut runner = Runtime::new(Some(1), Precision::F32).unwrap().runner();
    let kernels: &mut dyn Kernels = runner.kernels();
    for candidate in Candidate::all() {
        let (whitening, _) = parts.features_space(candidate);
        let given = whitening.apply(kernels, sample.values.values().to_vec());
        let (judged, _) = parts.describe(candidate);
        assert_eq!(given.len(), judged.values().len());
        let is_close = |(a, b): (&f32, &f32)| (a - b).abs() < 1e-3;
        let mut pairs = given.iter().zip(judged.values());
        assert!(pairs.all(is_close), "{candidate}");
    }

    let (bare, length) = parts.describe(Candidate::BARE);
    let raw = sample.values.row(0)[..20].iter().map(|x| 2.0 * x + 0.5);
    let factor = length.unwrap() / raw.clone().map(|x| x * x).sum::<f32>().sqrt();
    let mut pairs = raw.zip(bare.row(0));
    assert!(pairs.all(|(raw, bare)| (raw * factor - bare).abs() < 1e-3));
}

#[test]
fn fits_to_other_images_have_like_axes() {
    let mut sample = sample(|_| [2.0, 1.0]);
    let mut choice = choose(&sample);
    choice.best.base = Base::Discriminant;
    choice.best.blend = 0.0;
    let (_, of_all) = sample.features_space(Some(&choice));
    sample.values = sample.values.pick(&Vec::from_iter(0..320));
    sample.labels.truncate(320);
    let (_, of_most) = sample.features_space(Some(&choice));
    assert!(nearest_means(&of_all, &of_most).into_iter().eq(0..40));
}
