//! Learning curves, the reliability diagram, and escapes against false alarms.

use super::HistoryRow;
use super::colour::{BLUE, MUTED, ORANGES};
use super::plot::{Axis, BOTTOM_MARGIN, LEFT_MARGIN, Plot};
use super::svg::{Rect, Style, Svg};
use crate::stats::eval::{InspectionMetrics, Verdict};

/// With more epochs than this, dots would hide the line.
const MOST_DOTS: usize = 40;
/// An accuracy on fewer images would be mostly noise.
const IMAGES_PER_BIN: usize = 50;
const MOST_BINS: usize = 15;

/// One quantity against the epoch, or `None` if it was never recorded.
pub(super) fn history_svg(
    history: &[HistoryRow],
    title: &str,
    value: fn(&HistoryRow) -> Option<f64>,
) -> Option<String> {
    let point = |row: &HistoryRow| {
        Some([
            row.epoch as f64,
            value(row).filter(|value| value.is_finite())?,
        ])
    };
    let points: Vec<[f64; 2]> = history.iter().filter_map(point).collect();
    if points.is_empty() {
        return None;
    }
    let area = Rect {
        x: LEFT_MARGIN - 12.0,
        y: 44.0,
        width: 270.0,
        height: 170.0,
    };
    let mut svg = Svg::new(
        area.x + area.width + 16.0,
        area.y + area.height + BOTTOM_MARGIN,
        title,
    );
    let x = Axis::around(history.iter().map(|row| row.epoch as f64)).in_whole_steps();
    let plot = Plot {
        area,
        x,
        y: Axis::around(points.iter().map(|point| point[1])),
    };
    plot.draw_axes(&mut svg, "Epoch", "");
    svg.curve(points.iter().map(|&point| plot.at(point)), BLUE, 0.0);
    if points.len() <= MOST_DOTS {
        for &point in &points {
            svg.dot(plot.at(point), 2.8, BLUE);
        }
    }
    Some(svg.finish())
}

/// Images of similar confidence.
#[derive(Debug, PartialEq)]
pub(super) struct Bin {
    pub count: usize,
    pub confidence: f64,
    pub accuracy: f64,
}

/// The images of known classes, sorted by confidence and cut into bins of equal counts. Bins of
/// equal width would put nearly all of a good model's images into the last one.
pub(super) fn equal_count_bins(verdicts: &[Verdict], labels: &[usize]) -> Vec<Bin> {
    let mut outcomes: Vec<(f64, bool)> = Vec::new();
    for (verdict, &label) in verdicts.iter().zip(labels) {
        if verdict.log_likelihood.is_some() && verdict.confidence().is_finite() {
            outcomes.push((verdict.confidence(), verdict.predicted == label));
        }
    }
    outcomes.sort_by(|a, b| a.0.total_cmp(&b.0));
    let total = outcomes.len();
    let bins = total.div_ceil(IMAGES_PER_BIN).min(MOST_BINS);
    let bin = |number: usize| {
        let members = &outcomes[number * total / bins..(number + 1) * total / bins];
        let count = members.len();
        let right = members.iter().filter(|(_, is_right)| *is_right).count();
        Bin {
            count,
            confidence: members.iter().map(|member| member.0).sum::<f64>() / count as f64,
            accuracy: right as f64 / count as f64,
        }
    };
    (0..bins).map(bin).collect()
}

/// Accuracy against confidence, or `None` if no image has a known class.
pub(super) fn reliability_svg(verdicts: &[Verdict], labels: &[usize]) -> Option<String> {
    let bins = equal_count_bins(verdicts, labels);
    let title = format!("Reliability, about {} images a point", bins.first()?.count);
    let points: Vec<[f64; 2]> = bins.iter().map(|it| [it.confidence, it.accuracy]).collect();
    let lowest = points.as_flattened().iter().copied().fold(0.9, f64::min);
    let low = (10.0 * lowest).floor() / 10.0;
    let area = Rect {
        x: LEFT_MARGIN,
        y: 48.0,
        width: 440.0,
        height: 320.0,
    };
    let plot = Plot {
        area,
        x: Axis::between(low, 1.0),
        y: Axis::between(low, 1.0),
    };
    let height = area.y + area.height + BOTTOM_MARGIN;
    let mut svg = Svg::new(area.x + area.width + 24.0, height, &title);
    let x_title = "Probability of the predicted class";
    plot.draw_axes(&mut svg, x_title, "Share that is right");
    svg.markup(r#"<g stroke-dasharray="4 4">"#);
    svg.line(plot.at([low, low]), plot.at([1.0, 1.0]), MUTED);
    svg.markup("</g>");
    svg.curve(points.iter().map(|&point| plot.at(point)), BLUE, 0.0);
    for &point in &points {
        svg.dot(plot.at(point), 3.5, BLUE);
    }
    Some(svg.finish())
}

/// What each threshold would give, and the model's own decision with its intervals, in percent.
pub(super) fn trade_off_svg(inspection: &InspectionMetrics) -> Option<String> {
    let percent = |rate: f64| 100.0 * rate;
    let own = [inspection.escape_rate?, inspection.false_alarm_rate?].map(percent);
    let escape_range = inspection.escape_interval?.map(percent);
    let alarm_range = inspection.false_alarm_interval?.map(percent);
    // Nobody runs a line at high escape rates, unless this model already does.
    let widest = escape_range[1].max(20.0);
    let mut points = Vec::new();
    for point in &inspection.trade_off {
        if percent(point.escape_rate) <= widest {
            points.push([point.escape_rate, point.false_alarm_rate].map(percent));
        }
    }
    let tallest = points
        .iter()
        .map(|point| point[1])
        .fold(alarm_range[1], f64::max);

    let area = Rect {
        x: LEFT_MARGIN,
        y: 48.0,
        width: 520.0,
        height: 300.0,
    };
    let plot = Plot {
        area,
        x: Axis::around([0.0, widest].into_iter()),
        y: Axis::around([0.0, tallest].into_iter()),
    };
    let legend_x = area.x + area.width + 28.0;
    let height = area.y + area.height + BOTTOM_MARGIN;
    let mut svg = Svg::new(legend_x + 230.0, height, "Escapes against false alarms");
    plot.draw_axes(
        &mut svg,
        "Defective images that pass (%)",
        "Good images that do not pass (%)",
    );
    svg.curve(points.iter().map(|&point| plot.at(point)), BLUE, 0.0);
    for &point in &points {
        svg.dot(plot.at(point), 3.0, BLUE);
    }
    let orange = ORANGES.at(0.85);
    let [left, right] = escape_range.map(|x| plot.at([x, own[1]]));
    let [bottom, top] = alarm_range.map(|y| plot.at([own[0], y]));
    svg.line(left, right, orange);
    svg.line(bottom, top, orange);
    svg.dot(plot.at(own), 5.0, orange);

    let legend = [
        (orange, "This model, with 95% intervals"),
        (BLUE, "Other thresholds"),
    ];
    for (line, (colour, text)) in legend.into_iter().enumerate() {
        let y = area.y + 8.0 + 19.0 * line as f64;
        svg.dot([legend_x, y], 5.0, colour);
        svg.text([legend_x + 12.0, y], Style::START, text);
    }
    Some(svg.finish())
}
