//! Scoring, streaming and inspection, on small models of vectors.

use std::sync::{Arc, Mutex};

use super::*;
use crate::base::rng::Rng;
use crate::data::{Dataset, Image};
use crate::net::Runtime;
use crate::report::Context;
use crate::score::{EvalOptions, OutOfFold};
use crate::{ErrorKind, Event, Monitor, Precision, Settings, Training};

const DIM: usize = 6;

/// Unit Gaussians about fixed means, which lie `spread` from 0 in each dimension.
fn blobs(classes: usize, each: usize, spread: f32, seed: u64) -> Dataset {
    let mut rng = Rng::new(0, "means");
    let means: Vec<f32> = (0..classes * DIM).map(|_| spread * rng.normal()).collect();
    let mut rng = Rng::new(seed, "noise");
    let values = (0..means.len() * each).map(|at| means[at % means.len()] + rng.normal());
    let labels: Vec<String> = (0..classes * each)
        .map(|row| format!("c{}", row % classes))
        .collect();
    let data = Dataset::from_vectors(DIM, values.collect()).unwrap();
    data.with_labels(&labels).unwrap()
}

fn runtime() -> Runtime {
    Runtime::new(Some(2), Precision::F32).unwrap()
}

fn trained(data: &Dataset) -> Model {
    let mut settings = Settings::default();
    settings.set("arch", "lda").unwrap();
    let training = Training::new(data).settings(settings);
    training.run(&runtime()).unwrap().model
}

/// Three classes that overlap, of which `c0` passes at an escape rate of 0.1.
fn inspector() -> Model {
    let model = trained(&blobs(3, 100, 0.7, 1))
        .with_good_class("c0")
        .unwrap();
    let rates = Rates {
        escape_rate: Some(0.1),
        ..Rates::default()
    };
    model
        .calibrate(&blobs(3, 500, 0.7, 2), rates, &runtime())
        .unwrap()
}

fn passes(model: &Model, data: &Dataset) -> Vec<Option<bool>> {
    let predictions = model.predict(data, &runtime()).unwrap();
    predictions
        .iter()
        .map(|prediction| prediction.passed)
        .collect()
}

#[test]
fn a_stream_gives_the_same_predictions_and_one_run_of_progress() {
    struct Counts(Mutex<Vec<[u64; 2]>>);
    impl Monitor for Counts {
        fn event(&self, event: Event<'_>) {
            if let Event::Progress { done, total, .. } = event {
                self.0.lock().unwrap().push([done, total]);
            }
        }
    }
    let model = inspector();
    let data = blobs(3, 700, 0.7, 3);
    let counts = Arc::new(Counts(Mutex::default()));
    let watched = runtime().with_monitor(counts.clone());
    let mut stream = model.predictions(&data, &watched).map(Result::unwrap);
    let mut streamed = vec![stream.next().unwrap()];
    assert_eq!(*counts.0.lock().unwrap(), [[1_024, 2_100]]);
    streamed.extend(stream);
    assert_eq!(
        counts.0.lock().unwrap()[1..],
        [[2_048, 2_100], [2_100, 2_100]]
    );
    assert_eq!(streamed, model.predict(&data, &runtime()).unwrap());
}

#[test]
fn a_stream_ends_after_its_first_error() {
    let model = trained(&blobs(3, 20, 3.0, 1));
    let mut values = vec![0.0; 3_000 * DIM];
    values[1_500 * DIM] = 1e30;
    let data = Dataset::from_vectors(DIM, values).unwrap();
    let results: Vec<_> = model.predictions(&data, &runtime()).collect();
    let (last, before) = results.split_last().unwrap();
    assert!(last.as_ref().unwrap_err().to_string().contains("#1500"));
    assert!(before.len() == 1_024 && before.iter().all(Result::is_ok));
}

#[test]
fn the_top_classes_begin_the_ranking() {
    let data = blobs(30, 6, 3.0, 1);
    for prediction in trained(&data).predict(&data, &runtime()).unwrap() {
        let ranking = prediction.top(usize::MAX);
        assert!(
            ranking
                .iter()
                .map(|&class| prediction.distances[class])
                .is_sorted()
        );
        for count in [0, 1, 4, 30, 31] {
            assert_eq!(prediction.top(count), ranking[..count.min(30)]);
        }
    }
}

#[test]
fn new_defects_escape_at_the_rate_asked_for_in_either_space() {
    let new = blobs(3, 3_000, 0.7, 3);
    for space in [Space::Discriminant, Space::Features] {
        let model = inspector().with_space(Task::Classes, space);
        let options = EvalOptions {
            max_queries: 0,
            ..EvalOptions::default()
        };
        let metrics = Embedder::from_model(&model, space).evaluate(&new, &options, &runtime());
        let scores = metrics.unwrap().inspection.unwrap();
        let [low, high] = model.info().escape_interval.unwrap();
        assert!(low < 0.1 && 0.1 < high && high - low < 0.04);
        assert!(
            (low..high).contains(&scores.escape_rate.unwrap()),
            "{scores:?}"
        );

        let predictions = model.predict(&new, &runtime()).unwrap();
        let passed = || predictions.iter().filter(|one| one.passed == Some(true));
        assert_eq!(
            passed().count(),
            scores.escapes + 3_000 - scores.false_alarms
        );
        assert!(passed().all(|one| one.is_unknown == Some(false)));
    }
}

#[test]
fn priors_move_the_likeliest_class_but_not_a_threshold_for_escapes() {
    let data = blobs(3, 100, 0.7, 3);
    let priors = [0.9, 0.09, 0.01];
    let model = inspector();
    assert_eq!(
        passes(&model, &data),
        passes(&model.with_priors(&priors).unwrap(), &data)
    );

    let other = model
        .with_good_class("c1")
        .unwrap()
        .with_priors(&priors)
        .unwrap();
    assert_eq!(other.info().escape_rate, None);
    for one in other.predict(&data, &runtime()).unwrap() {
        assert_eq!(
            one.passed,
            Some(one.class == 1 && one.is_unknown == Some(false))
        );
    }
}

#[test]
fn what_could_let_more_defects_pass_withdraws_the_threshold() {
    let model = inspector();
    let new_class = blobs(1, 5, 9.0, 4).with_labels(&["new"; 5]).unwrap();
    let enrolled = model
        .enroll(&new_class, Enrollment::New, &runtime())
        .unwrap();
    for (changed, is_stale) in [
        (model.with_good_class("c0").unwrap(), false),
        (model.with_false_reject_rate(0.2).unwrap(), false),
        (model.with_false_reject_rate(0.01).unwrap(), true),
        (model.with_space(Task::Unknowns, Space::Discriminant), true),
        (model.remove_classes(&["c2"]).unwrap(), true),
        (enrolled.clone(), true),
    ] {
        let info = Model::from_bytes(&changed.to_bytes().unwrap())
            .unwrap()
            .info();
        assert_eq!((info.escape_rate, info.escape_stale), (Some(0.1), is_stale));
        let refusal = changed.predict(&new_class, &runtime()).err();
        let kind = refusal.map(|error| error.kind());
        assert_eq!(kind, is_stale.then_some(ErrorKind::Uncalibrated));
    }
    let again = enrolled.calibrate(&blobs(3, 50, 0.7, 5), Rates::default(), &runtime());
    let info = again.unwrap().info();
    assert_eq!((info.escape_rate, info.escape_stale), (Some(0.1), false));

    for gone in [
        model.remove_classes(&["c0"]),
        model.remove_classes(&["c1", "c2"]),
        model.enroll(&new_class, Enrollment::Replace, &runtime()),
    ] {
        assert_eq!(passes(&gone.unwrap(), &new_class), [None; 5]);
    }
}

#[test]
fn a_stale_threshold_that_an_earlier_release_stored_stays_in_force() {
    let data = blobs(3, 20, 0.7, 3);
    let mut stored = inspector();
    stored.calibration.inspection.as_mut().unwrap().stale = true;
    assert_eq!(passes(&stored, &data), passes(&inspector(), &data));
}

#[test]
fn three_defects_do_not_widen_the_threshold_for_the_good_parts() {
    const WIDE: usize = 40;
    // Each defect lies far from the good parts, in a direction of its own.
    let parts = |good: usize, defects: usize, seed| {
        let mut rng = Rng::new(seed, "parts");
        let spread = |at: usize| if at / WIDE < good { 1.0 } else { 3.0 };
        let values = (0..(good + defects) * WIDE).map(|at| spread(at) * rng.normal());
        let labels = [vec!["good"; good], vec!["defect"; defects]].concat();
        let data = Dataset::from_vectors(WIDE, values.collect()).unwrap();
        data.with_labels(&labels).unwrap()
    };
    let model = trained(&parts(200, 3, 1)).with_good_class("good").unwrap();
    let model = model.calibrate(&parts(30, 2, 2), Rates::default(), &runtime());
    let scores = model.unwrap().evaluate(&parts(200, 200, 3), &runtime());
    let scores = scores.unwrap().inspection.unwrap();
    assert!(
        scores.escapes == 0 && scores.false_alarms < 30,
        "{scores:?}"
    );
}

#[test]
fn groups_widen_the_intervals_and_count_once_as_defects() {
    let model = inspector();
    let once = blobs(3, 4, 0.7, 3);
    let rows: Vec<usize> = (0..120).map(|row| row % 12).collect();
    let names: Vec<String> = rows.iter().map(usize::to_string).collect();
    let copies = once.subset(&rows);
    let grouped = copies.clone().with_groups(&names).unwrap();
    let [once, copies, with_groups] =
        [&once, &copies, &grouped].map(|data| model.evaluate(data, &runtime()).unwrap());
    let width = |range: Option<[f64; 2]>| range.map(|[low, high]| high - low).unwrap();
    assert_eq!([once.groups, with_groups.groups], [None, Some(12)]);
    assert!(width(copies.accuracy_interval) < 0.5 * width(once.accuracy_interval));
    assert!((width(with_groups.accuracy_interval) - width(once.accuracy_interval)).abs() < 0.03);
    let escapes = |metrics: crate::Metrics| width(metrics.inspection.unwrap().escape_interval);
    assert!((escapes(with_groups) - escapes(once)).abs() < 0.03);

    let error = model.calibrate(&grouped, Rates::default(), &runtime());
    let message = error.unwrap_err().to_string();
    assert!(
        message.contains("9 held-out groups") && message.contains("add 1 more"),
        "{message}"
    );
}

fn add_fold(pool: &mut OutOfFold, model: &Model, data: &Dataset, rows: &[usize]) -> crate::Metrics {
    let descriptors = model.descriptors(&data.subset(rows), &runtime()).unwrap();
    pool.add_described(model, rows, descriptors).unwrap()
}

#[test]
fn pooled_folds_give_the_scores_of_each_image_under_its_own_model() {
    let data = blobs(4, 60, 0.8, 1);
    // All of `c1` is in the second fold, so that fold's model lacks it, and has one axis less.
    let fold_of = |row: usize| if row % 4 == 1 { 1 } else { row / 4 % 3 };
    let mut pool = OutOfFold::new(&data, data.classes(), "three folds").unwrap();
    let mut predicted = vec![String::new(); data.len()];
    let mut right = 0.0;
    let mut models = Vec::new();
    for fold in 0..3 {
        let (held, kept): (Vec<_>, Vec<_>) = (0..data.len()).partition(|&row| fold_of(row) == fold);
        let model = trained(&data.subset(&kept)).with_good_class("c2").unwrap();
        let metrics = add_fold(&mut pool, &model, &data, &held);
        right += metrics.accuracy.unwrap() * held.len() as f64;
        let predictions = model.predict(&data.subset(&held), &runtime()).unwrap();
        for (&row, prediction) in held.iter().zip(predictions) {
            predicted[row].clone_from(&model.classes()[prediction.class]);
        }
        models.push(model);
    }
    let evaluation = pool.finish().unwrap();
    let metrics = &evaluation.metrics;
    let verdicts = evaluation.outputs.verdicts.iter();
    assert!(
        verdicts
            .map(|verdict| &metrics.classes[verdict.predicted])
            .eq(&predicted)
    );
    assert!((metrics.accuracy.unwrap() - right / 240.0).abs() < 1e-12);
    assert_eq!(metrics.per_class_recall[1], Some(0.0));
    assert!(metrics.nll.is_none() && metrics.undefined["nll"].contains("lacks their class"));
    let inspection = metrics.inspection.as_ref().unwrap();
    assert_eq!(inspection.good_class, "c2");
    assert!(
        evaluation
            .outputs
            .escapes
            .iter()
            .all(|&row| predicted[row] == "c2")
    );
    assert!(metrics.precision_at_1.unwrap() > 0.3 && metrics.kl_matrix.is_some());

    let subject = crate::report::Subject {
        scored: Some((&data, &evaluation)),
        ..Default::default()
    };
    let page = crate::report::compose(&models[0], subject, &Context::default(), &runtime());
    assert!(page.unwrap().contains("never saw it: three folds."));
}

#[test]
fn pooling_needs_every_image_exactly_once() {
    let data = blobs(2, 10, 3.0, 1);
    let model = trained(&data);
    for (folds, expected) in [
        ([0..10, 10..19], "is in no fold"),
        ([0..11, 10..20], "two folds"),
    ] {
        let mut pool = OutOfFold::new(&data, data.classes(), "").unwrap();
        for rows in folds {
            add_fold(&mut pool, &model, &data, &Vec::from_iter(rows));
        }
        assert!(pool.finish().err().unwrap().to_string().contains(expected));
    }
}

#[test]
fn a_damaged_rule_for_passing_is_refused() {
    let mut stray = inspector();
    stray.classes[0] = "renamed".into();
    let mut broken = inspector();
    let inspection = broken.calibration.inspection.as_mut().unwrap();
    inspection.thresholds.as_mut().unwrap().features.rate = 7.0;
    for (model, expected) in [(stray, "good class"), (broken, "threshold for escapes")] {
        let error = Model::from_bytes(&model.to_bytes().unwrap()).unwrap_err();
        assert!(error.to_string().contains(expected), "{error}");
    }
}

#[test]
fn a_grey_image_does_not_pass_a_model_that_learnt_from_colour() {
    // Brightness tells the classes apart, and the faint tint says nothing.
    let mut rng = Rng::new(0, "test");
    let mut part = |level: usize, tint: u8| {
        let pixel = |_| {
            let value = (level + rng.below(40)) as u8;
            [value + tint, value, value]
        };
        Image::from_u8(8, 8, 3, (0..64).flat_map(pixel).collect()).unwrap()
    };
    let images = (0..16).map(|at| part([40, 160][at % 2], 1)).collect();
    let labels = Vec::from_iter((0..16).map(|at| ["0", "1"][at % 2]));
    let model = trained(&Dataset::from_images(images).with_labels(&labels).unwrap());
    let model = model.with_good_class("0").unwrap();
    let new = Dataset::from_images(vec![part(40, 1), part(40, 0)]);
    assert_eq!(passes(&model, &new), [Some(true), Some(false)]);

    let good_parts = new.with_labels(&["0", "0"]).unwrap();
    let scores = model.evaluate(&good_parts, &runtime()).unwrap();
    assert_eq!(scores.inspection.unwrap().false_alarms, 1);
}
