//! Fills the report's template.

use minijinja::value::Serde;
use minijinja::{Environment, Value};
use serde_json::{Value as Json, json};

use super::colour::Colour;
use super::curves::{history_svg, reliability_svg, trade_off_svg};
use super::matrices::{Views, confusion_views, kl_views};
use super::projection::LEGEND_CLASSES;
use super::svg::{png_uri, short_number};
use super::{HistoryRow, Mistake, Picture, Point, Report, projection_svg};
use crate::stats::eval::{InspectionMetrics, Metrics};
use crate::{Error, Result};

/// Later axes separate the classes least, and each one adds to the file.
const MOST_AXES: usize = 32;
const LISTED_EIGENVALUES: usize = 8;
/// A browser is slow to lay out and to filter a longer table.
const MOST_TABLE_ROWS: usize = 2_000;

/// The whole report. Only our own figures, style and script are marked safe in the template.
pub(crate) fn html(report: &Report<'_>) -> Result<String> {
    let metrics = report.metrics;
    let classes = &metrics.classes;
    let mistakes =
        |mistakes: &[Mistake]| Json::from_iter(mistakes.iter().map(|each| mistake(classes, each)));
    let views = |views: Views| json!({ "whole": views.whole, "detail": views.detail });
    let has_bins = !metrics.reliability.is_empty();
    let context = json!({
        "title": report.title,
        "subtitle": report.subtitle,
        "version": env!("CARGO_PKG_VERSION"),
        "style": include_str!("page.css"),
        "script": concat!(include_str!("page.js"), include_str!("explorer.js")),
        "method": metrics.method,
        "count": metrics.count,
        "groups": metrics.groups,
        "sampled_queries": metrics.sampled_queries,
        "unseen_count": metrics.unseen_count,
        "unseen_classes": metrics.unseen_classes.len(),
        "left_out": metrics.left_out_of_retrieval,
        "scores": scores(metrics),
        "undefined": metrics.undefined,
        "inspection": metrics.inspection.as_ref().map(inspection),
        "escapes": mistakes(report.escapes),
        "curves": curves(report.history),
        "is_one_fold": report.is_one_fold,
        "space": space(metrics, report.points),
        "confusion": confusion_views(metrics).map(views),
        "kl": kl_views(metrics).map(views),
        "reliability": has_bins.then(|| reliability_svg(&metrics.reliability)),
        "classes": class_rows(metrics),
        "class_count": classes.len(),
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
    // Rounding must not turn one error in thousands into a perfect score, or into none.
    let rounded = match share {
        ..=0.0 => 0.0,
        1.0.. => 100.0,
        _ => (100.0 * share).clamp(0.1, 99.9),
    };
    format!("{rounded:.1}%")
}

fn interval(range: Option<[f64; 2]>) -> String {
    let text =
        |[low, high]: [f64; 2]| format!("95% interval {} to {}", percent(low), percent(high));
    range.map(text).unwrap_or_default()
}

fn share(value: Option<f64>) -> Option<String> {
    value.map(|value| format!("{:.2}%", 100.0 * value))
}

fn plain(value: Option<f64>) -> Option<String> {
    value.map(|value| format!("{value:.3}"))
}

/// One of the large numbers at the top of a section.
fn card(key: &str, name: &str, value: Option<String>, note: &str) -> Json {
    json!({ "key": key, "name": name, "value": value, "note": note })
}

fn curves(history: &[HistoryRow]) -> Json {
    let loss = history_svg(history, "Training loss", |row| Some(row.loss));
    let accuracy = history_svg(history, "Validation accuracy", |row| {
        row.validation_accuracy
    });
    let rate = history_svg(history, "Learning rate", |row| Some(row.learning_rate));
    json!({ "loss": loss, "validation-accuracy": accuracy, "learning-rate": rate })
}

fn name(classes: &[String], class: usize) -> &str {
    classes.get(class).map_or("?", String::as_str)
}

fn scores(metrics: &Metrics) -> Vec<Json> {
    let mut cards = Vec::new();
    let mut add = |key: &str, name: &str, value: Option<String>, note: &str| {
        let note = metrics.undefined.get(key).map_or(note, String::as_str);
        cards.push(card(key, name, value, note));
    };
    add(
        "accuracy",
        "Accuracy",
        share(metrics.accuracy),
        &interval(metrics.accuracy_interval),
    );
    add(
        "majority_accuracy",
        "Majority class",
        share(metrics.majority_accuracy),
        "always answering the commonest class",
    );
    add(
        "balanced_accuracy",
        "Balanced accuracy",
        share(metrics.balanced_accuracy),
        "every class counts equally",
    );
    add(
        "macro_f1",
        "Macro F1",
        plain(metrics.macro_f1),
        "precision and recall, mean over classes",
    );
    add(
        "macro_auroc",
        "Macro AUROC",
        plain(metrics.macro_auroc),
        "each class against the rest",
    );
    add("nll", "Log loss", plain(metrics.nll), "lower is better");
    add(
        "ece",
        "Calibration error",
        plain(metrics.ece),
        "confidence against accuracy",
    );
    add(
        "precision_at_1",
        "Precision at 1",
        share(metrics.precision_at_1),
        "nearest image is of the class",
    );
    add(
        "r_precision",
        "R-precision",
        plain(metrics.r_precision),
        "share of the class found first",
    );
    add(
        "mean_average_precision_at_r",
        "MAP@R",
        plain(metrics.mean_average_precision_at_r),
        "1 is a perfect ranking",
    );
    cards
}

fn inspection(scores: &InspectionMetrics) -> Json {
    let escapes = card(
        "escape_rate",
        "Escapes",
        share(scores.escape_rate),
        &interval(scores.escape_interval),
    );
    let false_alarms = card(
        "false_alarm_rate",
        "False alarms",
        share(scores.false_alarm_rate),
        &interval(scores.false_alarm_interval),
    );
    let auroc = card(
        "inspection_auroc",
        "AUROC",
        plain(scores.auroc),
        "good against defective",
    );
    json!({
        "counts": scores,
        "target": share(scores.target_escape_rate),
        "scores": [escapes, false_alarms, auroc],
        "figure": trade_off_svg(scores),
    })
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
    let eigenvalues = eigenvalues.iter().take(LISTED_EIGENVALUES);
    let colours = (0..classes.len()).map(|class| Colour::of_class(class).to_string());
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
        "eigenvalues": Json::from_iter(eigenvalues.map(|&value| short_number(value))),
        "still": projection_svg(classes, &descriptors, dim, &labels),
        "data": {
            "classes": classes,
            "colours": Json::from_iter(colours),
            "known": metrics.known(),
            "legendClasses": LEGEND_CLASSES,
            "points": Json::from_iter(points.iter().map(point)),
        },
    }))
}

/// One row for each class, lowest recall first.
fn class_rows(metrics: &Metrics) -> Json {
    let classes = &metrics.classes;
    let row = |class: usize| {
        let own = |scores: &[Option<f64>]| scores.get(class).copied().flatten();
        let rival = metrics.confusions_of(class).into_iter().next();
        let rival = rival.map(|to| json!({ "name": classes[to.class], "count": to.count }));
        let closest = metrics.nearest_class(class);
        let closest =
            closest.map(|to| json!({ "name": classes[to.class], "kl": short_number(to.kl) }));
        json!({
            "name": classes[class],
            "colour": Colour::of_class(class).to_string(),
            "unseen": class >= metrics.known(),
            "images": metrics.per_class_count.get(class),
            "recall": own(&metrics.per_class_recall).map(percent),
            "precision": own(&metrics.per_class_precision).map(percent),
            "f1": plain(own(&metrics.per_class_f1)),
            "auroc": plain(own(&metrics.per_class_auroc)),
            "rival": rival,
            "closest": closest,
        })
    };
    let listed = metrics
        .classes_by_recall()
        .into_iter()
        .take(MOST_TABLE_ROWS);
    listed.map(row).collect()
}

fn thumbnail(picture: &Picture) -> Option<String> {
    (!picture.png.is_empty()).then(|| png_uri(&picture.png))
}

fn mistake(classes: &[String], mistake: &Mistake) -> Json {
    let picture = |picture: &Picture| {
        let label = name(classes, picture.label);
        json!({ "name": picture.name, "label": label, "thumbnail": thumbnail(picture) })
    };
    let neighbour = |(neighbour, distance): &(Picture, f32)| {
        let distance = short_number((*distance).into());
        json!({ "picture": picture(neighbour), "distance": distance })
    };
    json!({
        "picture": picture(&mistake.picture),
        "predicted": name(classes, mistake.predicted),
        "probability": percent(mistake.probability),
        "neighbours": Json::from_iter(mistake.neighbours.iter().map(neighbour)),
    })
}
