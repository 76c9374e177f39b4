use std::collections::HashSet;

use serde_json::Value as Json;

use super::kl_figure::{closest_pairs_svg, kl_matrix_svg};
use super::projection::projection_svg;
use super::*;
use crate::base::rng::Rng;
use crate::stats::eval::NearClass;
use crate::{Dataset, Image, Model, Precision, Runtime, Settings, Training};

const AWKWARD_NAMES: [&str; 6] = [
    "<b>x",
    "=1+1",
    "a,\"b\"",
    "猫",
    "</script><!--&amp;",
    "bell\u{7}",
];

fn names(count: usize) -> Vec<String> {
    let plain = (AWKWARD_NAMES.len()..)
        .map(|class| format!("Alphabet_{}/character{:02}", class / 20, class % 20));
    AWKWARD_NAMES
        .into_iter()
        .map(String::from)
        .chain(plain)
        .take(count)
        .collect()
}

fn runtime() -> Runtime {
    Runtime::new(Some(2), Precision::F32).unwrap()
}

/// Small images with a pattern for each class. One label in 97 is wrong.
fn patterns(classes: usize, count: usize, seed: u64) -> Dataset {
    let mut rng = Rng::new(5, "test");
    let means: Vec<f32> = (0..classes * 12).map(|_| rng.within(70.0)).collect();
    let mut rng = Rng::new(seed, "noise");
    let image = |row: usize| {
        let mean = &means[row % classes * 12..][..12];
        let values = mean.iter().map(|mean| 128.0 + mean + 20.0 * rng.normal());
        Image::from_u8(3, 4, 1, values.map(|value| value as u8).collect()).unwrap()
    };
    let images = Dataset::from_images((0..count).map(image).collect());
    let names = names(classes);
    let label = |row: usize| &names[(row + usize::from(row.is_multiple_of(97))) % classes];
    let labels = Vec::from_iter((0..count).map(label));
    images.with_labels(&labels).unwrap()
}

fn trained(data: &Dataset) -> Model {
    let mut settings = Settings::default();
    settings.set("arch", "lda").unwrap();
    let training = Training::new(data).settings(settings);
    training.run(&runtime()).unwrap().model
}

fn assert_sound(markup: &str) {
    for forbidden in [
        "<b>x",
        "</script><!--",
        "\"NaN",
        "NaN\"",
        ">NaN",
        "inf\"",
        ">None<",
        ">none<",
    ] {
        assert!(!markup.contains(forbidden), "found {forbidden}");
    }
}

fn embedded(page: &str) -> Json {
    let (_, rest) = page.split_once(r#"id="images">"#).unwrap();
    serde_json::from_str(rest.split_once("</script>").unwrap().0).unwrap()
}

fn rows(list: &Json) -> Vec<usize> {
    serde_json::from_value(list.clone()).unwrap()
}

#[test]
fn the_page_is_whole_offline_and_small_for_few_classes_and_many() {
    for classes in [2, 10, 40, 510] {
        let training = patterns(classes, 300.max(2 * classes), 0);
        let model = trained(&training).with_good_class("<b>x").unwrap();
        let epoch = |epoch: usize| HistoryRow {
            epoch,
            loss: -(epoch as f64).ln(),
            validation_accuracy: Some(0.95 - 0.2 / epoch as f64),
            learning_rate: 1e-3 * (13 - epoch) as f64,
        };
        let context = Context {
            title: Some("Parts <b>x".into()),
            branches: vec![BranchRecord {
                method: "<b>x".into(),
                history: (1..=12).map(epoch).collect(),
                settings: vec![("<b>x".into(), "<b>x".into())],
            }],
            effort: Effort::Brief,
            ..Context::default()
        };
        let data = patterns(classes, 2_200, 1);
        let page = compose_for(&model, &data, Some(&training), context, &runtime());
        let page = page.unwrap();
        assert_sound(&page);
        for id in [
            "summary",
            "axis-x",
            "save-projection",
            "save-loss-1",
            "save-confusion",
            "save-kl",
            "reliability",
            "errors",
            "wrong-labels",
            "save-trade-off",
        ] {
            assert_eq!(page.matches(&format!(" id=\"{id}\"")).count(), 1, "{id}");
        }
        let pairs = embedded(&page)["divergences"].as_array().unwrap().len();
        match classes {
            510 => assert!((255..=510).contains(&pairs), "{pairs}"),
            _ => assert_eq!(pairs, classes * (classes - 1) / 2),
        }
        assert_eq!(embedded(&page)["classes"], Json::from(model.classes()));
        let without_namespace = page.replace("http://www.w3.org/2000/svg", "");
        assert!(!without_namespace.contains("://"));
        assert!(page.len() < 4_000_000, "{} bytes for {classes}", page.len());
    }
}

#[test]
fn every_error_is_in_one_list_and_can_be_shown() {
    let training = patterns(4, 400, 0);
    let model = trained(&training).with_good_class("=1+1").unwrap();
    let data = patterns(4, 600, 1);
    let page = model.report(&data, Some(&training), &runtime()).unwrap();
    let images = embedded(&page);
    let lists = ["escapes", "wrong_labels", "training_labels", "errors"]
        .map(|id| rows(&images["lists"][id]));
    // Each escape here is a wrong label too, and every wrong label is an error.
    assert!(!lists[0].is_empty() && !lists[1].is_empty(), "{lists:?}");
    let listed = lists.concat();
    assert_eq!(HashSet::<&usize>::from_iter(&listed).len(), listed.len());

    // Both sets name their rows `images#N`, and the training images follow the scored ones.
    for row in (0..400).step_by(97) {
        assert!(lists[2].contains(&(600 + row)), "{row}");
    }
    let predictions = model.predict(&data, &runtime()).unwrap();
    for (row, label) in data.labels_in(model.classes()).into_iter().enumerate() {
        assert!(label == Some(predictions[row].class) || listed.contains(&row));
    }
    for row in listed {
        let shown = &images["shown"][row.to_string()];
        assert!(shown["thumbnail"].is_string() && shown["heat"].is_string());
        assert_eq!(shown["neighbours"].as_array().unwrap().len(), 5);
    }
}

#[test]
fn the_verdict_gives_the_score_and_says_when_it_is_flattered() {
    let training = patterns(4, 400, 0);
    let model = trained(&training);
    let data = patterns(4, 1_200, 1);
    let accuracy = model.evaluate(&data, &runtime()).unwrap().accuracy.unwrap();
    let page = model.report(&data, None, &runtime()).unwrap();
    let headline = format!("gets {:.1}% of 1,200 images right", 100.0 * accuracy);
    assert!(page.contains(&headline) && page.contains("commonest class would get 25."));
    assert!(page.contains("did not learn from") && !page.contains("flatters"));

    let page = model
        .report(&training, Some(&training), &runtime())
        .unwrap();
    assert!(page.contains("flatters") && page.contains("<code>siamlda cv</code>"));
    assert_eq!(embedded(&page)["names"].as_array().unwrap().len(), 400);
}

#[test]
fn images_without_labels_are_sorted_beside_those_that_are_scored() {
    let model = trained(&patterns(3, 300, 0));
    // The fourth pattern is new to the model.
    let data = patterns(4, 160, 1);
    let names = names(4);
    let label = |row: usize| if row < 3 { &*names[row] } else { "" };
    let data = data
        .with_labels(&Vec::from_iter((0..160).map(label)))
        .unwrap();
    let page = model.report(&data, None, &runtime()).unwrap();
    assert_sound(&page);
    assert!(page.contains("100.0% of 3 images") && page.contains("Of 157 images without a label"));

    let predictions = model.predict(&data, &runtime()).unwrap();
    let mut seen = Vec::new();
    for group in embedded(&page)["gallery"].as_array().unwrap() {
        let rows = rows(&group["rows"]);
        let class = group["class"].as_u64().map(|class| class as usize);
        for prediction in rows.iter().map(|&row| &predictions[row]) {
            let is_known = prediction.is_unknown == Some(false);
            assert_eq!(is_known.then_some(prediction.class), class);
        }
        if let Some(class) = class {
            assert!(rows.is_sorted_by_key(|&row| predictions[row].probabilities[class]));
            assert!(rows.iter().all(|row| row % 4 != 3));
        }
        seen.extend(rows);
    }
    seen.sort_unstable();
    assert_eq!(seen, Vec::from_iter(3..160));
}

#[test]
fn a_page_without_scores_says_why() {
    let model = trained(&patterns(2, 100, 0));
    let data = patterns(2, 1, 1).with_labels(&["new"]).unwrap();
    let page = model.report(&data, None, &runtime()).unwrap();
    assert_sound(&page);
    for start in ["No confusion matrix", "There is no accuracy"] {
        let reason = "no image belongs to a class that the model knows";
        assert!(page.contains(&format!("{start}: {reason}.")), "{start}");
    }
    for id in ["training", "reliability", "other-errors"] {
        assert!(!page.contains(&format!("id=\"{id}\"")), "{id}");
    }
}

#[test]
fn class_names_stay_text_in_every_figure() {
    let classes = &names(6);
    let values = [0.0, 1.0, 2.0, 3.0, 4.0, 5.0];
    for svg in [
        projection_svg(classes, &values, 1, &[0, 1, 2, 3, 4, 5]),
        kl_matrix_svg(classes, &vec![vec![1.0; 6]; 6]),
        heat_map_svg(classes, classes, &[vec![Some(1.0)]], "<b>x"),
    ] {
        assert_sound(&svg);
        for text in [
            "&lt;b&gt;x",
            "=1+1",
            "a,&quot;b&quot;",
            "猫",
            "&lt;/script&gt;&lt;!--&amp;amp;",
            "bell\u{fffd}",
        ] {
            assert!(svg.contains(&format!(">{text}<")), "{text}");
        }
    }
    let pair = closest_pairs_svg(classes, &[vec![NearClass { class: 3, kl: 0.0 }]]);
    assert_sound(&pair);
    assert!(pair.contains(">&lt;b&gt;x and 猫<"));
}

#[test]
fn the_projection_has_a_dot_per_image_and_panel_or_a_histogram_per_class() {
    let labels = [0, 1, 2, 0];
    for (dim, panels) in [(1, 0), (2, 1), (3, 3), (5, 3), (64, 4)] {
        let svg = projection_svg(
            &names(3),
            &Vec::from_iter((0..4 * dim).map(|at| at as f32)),
            dim,
            &labels,
        );
        assert_eq!(svg.matches("<circle").count(), 4 * panels + 3, "{dim}");
        assert_eq!(
            svg.matches("<polyline").count(),
            if dim == 1 { 3 } else { 0 }
        );
    }
}

#[test]
fn a_heat_map_shows_its_values_and_leaves_the_missing_blank() {
    let values = [vec![Some(99.73), None], vec![Some(f64::NAN), Some(99.64)]];
    let long = "loss=softmax label_smoothing=0.5 lr=0.01";
    let svg = heat_map_svg(
        &["a".into(), long.into()],
        &["c".into(), "d".into()],
        &values,
        "Accuracy",
    );
    assert!(svg.contains("a · c: 99.73") && svg.contains("lr=0.01 · d: 99.64"));
    assert!(svg.contains(&format!(">{long}</text>")));
    assert_eq!(svg.matches(" · ").count(), 2);
}

#[test]
fn figures_survive_empty_constant_and_broken_numbers() {
    let awkward = [0.0, 0.0, 1.0, -1.0, 1e-30, 3e38, f32::NAN, f32::INFINITY];
    for seed in 0..200 {
        let mut rng = Rng::new(seed, "test");
        let side = [0, 1, 2, 3, 50][rng.below(5)];
        let dim = 1 + rng.below(4);
        let mut draw =
            |count| Vec::from_iter((0..count).map(|_| awkward[rng.below(awkward.len())]));
        let classes = names(side);
        let matrix: Vec<Vec<f64>> = (0..side)
            .map(|_| draw(side).into_iter().map(f64::from).collect())
            .collect();
        let cells: Vec<_> = matrix
            .iter()
            .map(|row| row.iter().copied().map(Some).collect())
            .collect();
        assert_sound(&projection_svg(
            &classes,
            &draw(side * dim),
            dim,
            &Vec::from_iter(0..side),
        ));
        assert_sound(&kl_matrix_svg(&classes, &matrix));
        assert_sound(&heat_map_svg(
            &classes,
            &classes[..side.min(dim - 1)],
            &cells,
            "",
        ));
    }
}
