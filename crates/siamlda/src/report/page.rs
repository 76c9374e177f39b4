//! Fills the report's template.

use minijinja::value::Serde;
use minijinja::{Environment, Value};
use serde_json::{Value as Json, json};

use super::colour::Colour;
use super::curves::{history_svg, reliability_svg};
use super::matrices::{Views, closest_class, confusion_views, kl_views};
use super::projection::LEGEND_CLASSES;
use super::svg::{png_uri, short_number};
use super::{Mistake, Picture, Point, Report, projection_svg};
use crate::stats::eval::Metrics;
use crate::{Error, Result};

/// Later axes separate the classes least, and each one adds to the file.
const MOST_AXES: usize = 32;

/// The whole report. Only our own figures, style and script are marked safe in the template.
pub(crate) fn html(report: &Report<'_>) -> Result<String> {
    let metrics = report.metrics;
    let classes = &metrics.classes;
    let mistakes =
        |mistakes: &[Mistake]| Json::from_iter(mistakes.iter().map(|each| mistake(classes, each)));
    let views = |views: Views| json!({ "whole": views.whole, "detail": views.detail });
    let context = json!({
        "title": report.title,
        "subtitle": report.subtitle,
        "version": env!("CARGO_PKG_VERSION"),
        "style": include_str!("page.css"),
        "script": concat!(include_str!("page.js"), include_str!("explorer.js")),
        "count": metrics.count,
        "unseen_count": metrics.unseen_count,
        "unseen_classes": metrics.unseen_classes.len(),
        "left_out": metrics.left_out_of_retrieval,
        "scores": scores(metrics),
        "undefined": metrics.undefined,
        "curves": {
            "loss": history_svg(report.history, "Training loss", |row| Some(row.loss)),
            "validation-accuracy": history_svg(report.history, "Validation accuracy", |row| row.validation_accuracy),
            "learning-rate": history_svg(report.history, "Learning rate", |row| Some(row.learning_rate)),
        },
        "space": space(metrics, report.points),
        "confusion": confusion_views(metrics).map(views),
        "kl": kl_views(metrics).map(views),
        "reliability": (!metrics.reliability.is_empty()).then(|| reliability_svg(&metrics.reliability)),
        "classes": class_rows(metrics),
        "errors": mistakes(report.worst_errors),
        "suspects": report.likely_wrong_labels.map(mistakes),
        "settings": report.settings,
    });
    // The name's extension turns on HTML escaping.
    Environment::new()
        .render_named_str(
            "report.html",
            include_str!("page.html"),
            Value::from(Serde(context)),
        )
        .map_err(|cause| Error::refused(cause).about("cannot fill in the report"))
}

fn percent(share: f64) -> String {
    // Rounding must not turn one error in thousands into a perfect score.
    format!(
        "{:.1}%",
        if share < 1.0 {
            (100.0 * share).min(99.9)
        } else {
            100.0
        }
    )
}

fn name(classes: &[String], class: usize) -> &str {
    classes.get(class).map_or("?", String::as_str)
}

fn scores(metrics: &Metrics) -> Json {
    let score = |key: &str, name: &str, value: Option<String>, note: &str| {
        let note = metrics.undefined.get(key).map_or(note, String::as_str);
        json!({ "key": key, "name": name, "value": value, "note": note })
    };
    let share = |value: Option<f64>| value.map(|value| format!("{:.2}%", 100.0 * value));
    let plain = |value: Option<f64>| value.map(|value| format!("{value:.3}"));
    let interval = metrics
        .accuracy_interval
        .map(|[low, high]| format!("95% interval {} to {}", percent(low), percent(high)));
    let map = metrics.mean_average_precision_at_r;
    json!([
        score(
            "accuracy",
            "Accuracy",
            share(metrics.accuracy),
            &interval.unwrap_or_default()
        ),
        score(
            "balanced_accuracy",
            "Balanced accuracy",
            share(metrics.balanced_accuracy),
            "every class counts equally"
        ),
        score("nll", "Log loss", plain(metrics.nll), "lower is better"),
        score(
            "ece",
            "Calibration error",
            plain(metrics.ece),
            "confidence against accuracy"
        ),
        score(
            "precision_at_1",
            "Precision at 1",
            share(metrics.precision_at_1),
            "nearest image is of the class"
        ),
        score(
            "r_precision",
            "R-precision",
            plain(metrics.r_precision),
            "share of the class found first"
        ),
        score(
            "mean_average_precision_at_r",
            "MAP@R",
            plain(map),
            "1 is a perfect ranking"
        ),
    ])
}

/// The still figure, and the data from which the page's script draws the one that can be explored.
fn space(metrics: &Metrics, points: &[Point]) -> Option<Json> {
    let classes = &metrics.classes;
    let usable = |point: &&Point| {
        !point.descriptor.is_empty() && point.descriptor.iter().all(|y| y.is_finite())
    };
    let points: Vec<&Point> = points.iter().filter(usable).collect();
    let dim = points
        .iter()
        .map(|point| point.descriptor.len())
        .min()?
        .min(MOST_AXES);
    let descriptors: Vec<f32> = points
        .iter()
        .flat_map(|point| &point.descriptor[..dim])
        .copied()
        .collect();
    let labels: Vec<usize> = points.iter().map(|point| point.picture.label).collect();

    let eigenvalues = metrics.lda_eigenvalues.as_deref().unwrap_or_default();
    let point = |point: &&Point| {
        let rounded = point.descriptor[..dim]
            .iter()
            .map(|&y| (f64::from(y) * 1e3).round() / 1e3);
        json!({
            "name": point.picture.name,
            "label": point.picture.label,
            "predicted": point.predicted,
            "descriptor": Json::from_iter(rounded),
            "thumbnail": thumbnail(&point.picture),
        })
    };
    Some(json!({
        "dim": dim,
        "shown": points.len(),
        "eigenvalues": Json::from_iter(eigenvalues.iter().take(8).map(|&value| short_number(value))),
        "still": projection_svg(classes, &descriptors, dim, &labels),
        "data": {
            "classes": classes,
            "colours": Json::from_iter((0..classes.len()).map(|class| Colour::of_class(class).to_string())),
            "known": classes.len() - metrics.unseen_classes.len(),
            "legendClasses": LEGEND_CLASSES,
            "points": Json::from_iter(points.iter().map(point)),
        },
    }))
}

/// One row for each class, lowest recall first.
fn class_rows(metrics: &Metrics) -> Json {
    let classes = &metrics.classes;
    let recall = |class: usize| metrics.per_class_recall.get(class).copied().flatten();
    let mut order: Vec<usize> = (0..classes.len()).collect();
    order.sort_by(|&a, &b| {
        recall(a)
            .unwrap_or(f64::INFINITY)
            .total_cmp(&recall(b).unwrap_or(f64::INFINITY))
    });
    let row = |class: usize| {
        let counts = metrics
            .confusion
            .as_ref()
            .and_then(|matrix| matrix.get(class));
        let errors = counts
            .into_iter()
            .flatten()
            .enumerate()
            .filter(|&(other, &count)| other != class && count > 0);
        let rival = errors.min_by_key(|&(_, count)| std::cmp::Reverse(count));
        let closest = metrics
            .kl_matrix
            .as_ref()
            .and_then(|matrix| closest_class(matrix, class));
        json!({
            "name": classes[class],
            "colour": Colour::of_class(class).to_string(),
            "unseen": class >= metrics.per_class_recall.len(),
            "images": counts.map(|counts| counts.iter().sum::<usize>()),
            "recall": recall(class).map(percent),
            "rival": rival.map(|(other, count)| json!({ "name": name(classes, other), "count": count })),
            "closest": closest.map(|(other, kl)| json!({ "name": name(classes, other), "kl": short_number(kl) })),
        })
    };
    order.into_iter().map(row).collect()
}

fn thumbnail(picture: &Picture) -> Option<String> {
    (!picture.png.is_empty()).then(|| png_uri(&picture.png))
}

fn mistake(classes: &[String], mistake: &Mistake) -> Json {
    let picture = |picture: &Picture| json!({ "name": picture.name, "label": name(classes, picture.label), "thumbnail": thumbnail(picture) });
    let neighbour = |(neighbour, distance): &(Picture, f32)| json!({ "picture": picture(neighbour), "distance": short_number((*distance).into()) });
    json!({
        "picture": picture(&mistake.picture),
        "predicted": name(classes, mistake.predicted),
        "probability": percent(mistake.probability),
        "neighbours": Json::from_iter(mistake.neighbours.iter().map(neighbour)),
    })
}
