use std::io::Cursor;

use image::{GrayImage, ImageFormat, Luma};

use super::matrices::kl_matrix_svg;
use super::page::html;
use super::selection::{likely_wrong_labels, worst_errors};
use super::*;
use crate::base::rng::Rng;
use crate::model::{Descriptors, Outputs};
use crate::stats::calibrate::{Posterior, distance};
use crate::stats::eval::{Classifier, Inspected, Labelled, Metrics, Retrieval, Separation};
use crate::stats::neighbours::{Neighbour, nearest};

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

/// Unit Gaussians about random means, as a model that knows those means would score them.
struct Blobs {
    metrics: Metrics,
    labels: Vec<usize>,
    outputs: Outputs,
}

impl Blobs {
    /// The first class is the good one, and one label in 97 is wrong.
    fn new(classes: usize, count: usize) -> Self {
        let mut rng = Rng::new(5, "test");
        let dim = (classes - 1).min(12);
        let means: Vec<f32> = (0..classes * dim)
            .map(|at| 4.0 * rng.normal() / (1.0 + (at % dim) as f32).sqrt())
            .collect();
        let values = (0..count * dim).map(|at| means[at % means.len()] + rng.normal());
        let descriptors = Descriptors::new(dim, values.collect());
        let labels: Vec<usize> = (0..count)
            .map(|row| (row + usize::from(row % 97 == 0)) % classes)
            .collect();
        let log_probabilities = |row: usize, out: &mut [f64]| {
            let cost = |mean| (distance(mean, descriptors.row(row)).powi(2) / 2.0) as f32;
            let costs: Vec<f32> = means.chunks(dim).map(cost).collect();
            Posterior { a: 20.0, b: 20.0 }.log_probabilities(&costs, &vec![0.0; classes], out);
        };
        let classifier = Classifier {
            classes,
            log_probabilities: &log_probabilities,
        };
        let rows = Labelled {
            descriptors: descriptors.values(),
            dim,
            labels: &labels,
        };

        let mut metrics = Metrics::counted(&names(classes), classes, &labels);
        metrics.method = Some("folds of <b>x".into());
        let verdicts = metrics.add_classification(classifier, &labels, None);
        metrics.add_retrieval(Retrieval::measure(rows, None, 500));
        metrics.add_separation(Separation::measure(rows, classes));
        let inspected = verdicts.iter().map(|verdict| Inspected {
            score: f64::from(verdict.predicted == 0) * verdict.confidence(),
            passed: verdict.predicted == 0,
        });
        let escapes =
            metrics.add_inspection(&Vec::from_iter(inspected), &labels, None, 0, Some(0.05));
        let outputs = Outputs {
            descriptors,
            verdicts,
            folds: None,
            escapes,
        };
        Self {
            metrics,
            labels,
            outputs,
        }
    }

    fn picture(&self, row: usize) -> Picture {
        let label = self.labels[row];
        let stripes = GrayImage::from_fn(12, 12, |x, y| {
            Luma([((x + y * label as u32) % 7 * 40) as u8])
        });
        let mut png = Vec::new();
        stripes
            .write_to(&mut Cursor::new(&mut png), ImageFormat::Png)
            .unwrap();
        Picture {
            name: format!("{}/{row}.png", self.metrics.classes[label]),
            label,
            png,
        }
    }

    fn mistake(&self, row: usize, neighbours: &[Neighbour]) -> Mistake {
        let pictured = |near: &Neighbour| (self.picture(near.index), near.distance);
        Mistake {
            picture: self.picture(row),
            predicted: self.outputs.verdicts[row].predicted,
            probability: self.outputs.verdicts[row].confidence(),
            neighbours: neighbours.iter().map(pictured).collect(),
        }
    }

    fn html(&self) -> String {
        let Self {
            metrics,
            labels,
            outputs,
        } = self;
        let descriptors = &outputs.descriptors;
        let point = |row| Point {
            picture: self.picture(row),
            descriptor: descriptors.row(row).to_vec(),
            predicted: outputs.verdicts[row].predicted,
        };
        let error = |&row: &usize| {
            let found = nearest(
                descriptors.values(),
                descriptors.row(row),
                descriptors.dim(),
                6,
            );
            self.mistake(row, &found[0][1..])
        };
        let suspects = likely_wrong_labels(outputs, labels, 3);
        let epoch = |epoch: usize| HistoryRow {
            epoch,
            loss: -(epoch as f64).ln(),
            validation_accuracy: Some(0.95 - 0.2 / epoch as f64),
            learning_rate: 1e-3 * (13 - epoch) as f64,
        };
        html(&Report {
            title: "Parts <b>x",
            subtitle: "Validation images of <b>x",
            metrics,
            history: &Vec::from_iter((1..=12).map(epoch)),
            settings: &[("data", "<b>x"), ("<b>x", "1"), ("loss", "kl")]
                .map(|(key, value)| (key.into(), value.into())),
            points: &Vec::from_iter(sample_rows(labels, 2_000).into_iter().map(point)),
            is_one_fold: true,
            escapes: &Vec::from_iter(outputs.escapes.iter().take(3).map(error)),
            worst_errors: &Vec::from_iter(worst_errors(&outputs.verdicts, 3).iter().map(error)),
            likely_wrong_labels: Some(&Vec::from_iter(
                suspects
                    .iter()
                    .map(|(error, near)| self.mistake(*error, near)),
            )),
        })
        .unwrap()
    }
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

fn embedded_points(page: &str) -> serde_json::Value {
    let (_, rest) = page.split_once(r#"id="points">"#).unwrap();
    serde_json::from_str(rest.split_once("</script>").unwrap().0).unwrap()
}

#[test]
fn the_page_is_whole_offline_and_small_for_few_classes_and_many() {
    for classes in [2, 10, 500, 2_100] {
        let page = Blobs::new(classes, 2_200).html();
        assert_sound(&page);
        for id in [
            "axis-x",
            "save-projection",
            "save-loss",
            "save-confusion",
            "save-kl",
            "reliability",
            "errors",
            "method",
            "save-trade-off",
            "escapes",
        ] {
            assert_eq!(page.matches(&format!(" id=\"{id}\"")).count(), 1, "{id}");
        }
        assert_eq!(page.contains(r#"id="kl-view""#), classes == 500);
        for text in ["Commonest confusions", "the 2000 of the 2100 classes"] {
            assert_eq!(page.contains(text), classes > 500, "{text}");
        }
        assert_eq!(page.contains("sample of 500 queries"), classes <= 500);
        assert_eq!(
            embedded_points(&page)["classes"],
            serde_json::json!(names(classes))
        );
        assert!(
            !page
                .replace("http://www.w3.org/2000/svg", "")
                .contains("://")
        );
        assert!(
            page.len() < 3_000_000,
            "{} bytes for {classes} classes",
            page.len()
        );
    }
}

#[test]
fn a_page_without_scores_says_why() {
    let mut metrics = Metrics::counted(&names(3), 2, &[2]);
    let classifier = Classifier {
        classes: 2,
        log_probabilities: &|_, out| out.fill(-1.0),
    };
    metrics.add_classification(classifier, &[2], None);
    metrics.add_retrieval(Retrieval::SKIPPED);
    metrics.add_separation(Separation::default());
    let unknown = Inspected {
        score: f64::NEG_INFINITY,
        passed: false,
    };
    metrics.add_inspection(&[unknown], &[2], None, 0, None);
    let report = Report {
        title: "",
        subtitle: "",
        metrics: &metrics,
        history: &[],
        settings: &[],
        points: &[],
        is_one_fold: false,
        escapes: &[],
        worst_errors: &[],
        likely_wrong_labels: None,
    };
    let page = html(&report).unwrap();
    assert_sound(&page);
    assert!(
        page.contains("No confusion matrix: no image belongs to a class that the model knows.")
    );
    assert!(
        ["space", "training", "errors", "wrong-labels"]
            .iter()
            .all(|id| !page.contains(&format!("id=\"{id}\"")))
    );
}

#[test]
fn class_names_stay_text_in_every_figure() {
    let blobs = Blobs::new(6, 60);
    let classes = &blobs.metrics.classes;
    let descriptors = &blobs.outputs.descriptors;
    let bars = classes.iter().map(|name| bars::Bar {
        names: [name, name],
        value: 0.0,
        text: "0".into(),
    });
    for svg in [
        projection_svg(
            classes,
            descriptors.values(),
            descriptors.dim(),
            &blobs.labels,
        ),
        bars::bars_svg("", "as", &Vec::from_iter(bars), colour::BLUE),
        kl_matrix_svg(classes, blobs.metrics.kl_matrix.as_ref().unwrap()),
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
