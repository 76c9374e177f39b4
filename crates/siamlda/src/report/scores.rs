//! A report's scores, as the template takes them.

use serde_json::{Value as Json, json};

use super::colour::Colour;
use super::kl_figure::closest_pairs;
use super::svg::short_number;
use crate::score::Evaluation;
use crate::stats::eval::{InspectionMetrics, Metrics, NearClass};

/// A browser is slow to lay out and to filter a longer table.
const MOST_TABLE_ROWS: usize = 2_000;
/// Of more classes, a matrix shows only those that most need a look.
pub(super) const MOST_IN_A_MATRIX: usize = 128;

/// The template's variables for the sections that need labels.
pub(super) fn sections(evaluation: &Evaluation) -> Json {
    let metrics = &evaluation.metrics;
    json!({
        "scored": true,
        "is_out_of_fold": evaluation.outputs.folds.is_some(),
        "groups": metrics.groups,
        "sampled_queries": metrics.sampled_queries,
        "unseen_count": metrics.unseen_count,
        "unseen_classes": metrics.unseen_classes.len(),
        "left_out": metrics.left_out_of_retrieval,
        "scores": scores(metrics),
        "undefined": metrics.undefined,
        "inspection": metrics.inspection.as_ref().map(inspection),
        "has_predictions": metrics.unseen_count < metrics.count,
        "classes": class_rows(metrics),
        "class_count": metrics.classes.len(),
    })
}

pub(super) fn percent(share: f64) -> String {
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
        &format!(
            "every class counts equally; {}",
            interval(metrics.balanced_accuracy_interval)
        ),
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
    })
}

/// Two classes and their KL divergence, the closest first: every pair, or of many classes each
/// with its nearest.
pub(super) fn divergences(metrics: &Metrics) -> Vec<(usize, usize, f64)> {
    let classes = 0..metrics.classes.len();
    let Some(matrix) = metrics
        .kl_matrix
        .as_ref()
        .filter(|_| classes.len() <= MOST_IN_A_MATRIX)
    else {
        return closest_pairs(
            classes.filter_map(|class| Some((class, metrics.nearest_class(class)?))),
        );
    };
    let others = |own: usize| {
        let near = move |class| NearClass {
            class,
            kl: matrix[own][class],
        };
        (0..own).map(move |class| (own, near(class)))
    };
    closest_pairs(classes.flat_map(others))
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
            "index": class,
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
