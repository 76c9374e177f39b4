//! Descriptors along pairs of discriminant axes, coloured by class.

use std::collections::BTreeMap;

use super::colour::Colour;
use super::plot::{Axis, BOTTOM_MARGIN, LEFT_MARGIN, Plot};
use super::svg::{Rect, Style, Svg, widest};
use crate::data::sample_rows;
use crate::score::Evaluation;

/// More points would only hide each other and swell the file.
const MOST_POINTS: usize = 3_000;
const MOST_PANELS: usize = 4;
/// The legend has this many lines. Beyond that, nobody could match the colours anyway.
const LEGEND_CLASSES: usize = 20;
const LEGEND_LINE: f64 = 19.0;
const HISTOGRAM_BINS: usize = 60;
const TOP: f64 = 48.0;

/// The scored images.
pub(crate) fn projection_figure(evaluation: &Evaluation) -> String {
    let descriptors = &evaluation.outputs.descriptors;
    projection_svg(
        &evaluation.metrics.classes,
        descriptors.values(),
        descriptors.dim(),
        &evaluation.labels,
    )
}

/// Scatter plots of the leading axes, or a histogram for each class when there is only one axis.
pub(super) fn projection_svg(
    classes: &[String],
    descriptors: &[f32],
    dim: usize,
    labels: &[usize],
) -> String {
    let rows = descriptors
        .chunks_exact(dim.max(1))
        .zip(labels.iter().copied());
    let (rows, labels): (Vec<&[f32]>, Vec<usize>) = rows
        .filter(|(row, _)| row.iter().all(|y| y.is_finite()))
        .unzip();
    let mut present = labels.clone();
    present.sort_unstable();
    present.dedup();

    let pairs = axis_pairs(dim);
    let across = if pairs.len() > 1 { 2 } else { 1 };
    let (width, height) = if across == 2 {
        (340.0, 300.0)
    } else {
        (620.0, 420.0)
    };
    let area = |panel: usize| Rect {
        x: LEFT_MARGIN + (panel % across) as f64 * (width + LEFT_MARGIN + 12.0),
        y: TOP + (panel / across) as f64 * (height + BOTTOM_MARGIN + 8.0),
        width,
        height,
    };
    let right = area(across - 1).x + width;
    let bottom = area(pairs.len().saturating_sub(1)).y + height + BOTTOM_MARGIN;
    let legend_bottom = TOP + (present.len().min(LEGEND_CLASSES) + 2) as f64 * LEGEND_LINE;
    let title = "Descriptors, in within-class standard deviations";
    let legend_width = 48.0 + widest(classes).max(100.0);
    let mut svg = Svg::new(right + legend_width, bottom.max(legend_bottom), title);

    if pairs.is_empty() {
        histograms(&mut svg, area(0), &rows, &labels);
    }
    let shown: Vec<_> = sample_rows(&labels, MOST_POINTS)
        .into_iter()
        .map(|row| (rows[row], labels[row]))
        .collect();
    for (panel, &axes) in pairs.iter().enumerate() {
        scatter(&mut svg, area(panel), axes, &shown);
    }
    legend(&mut svg, right + 28.0, classes, &present);
    svg.finish()
}

/// The two axes of each panel.
fn axis_pairs(dim: usize) -> Vec<[usize; 2]> {
    match dim {
        0 | 1 => Vec::new(),
        3 => vec![[0, 1], [0, 2], [1, 2]],
        // An odd last axis shares its partner with the pair before.
        _ => (0..dim)
            .step_by(2)
            .take(MOST_PANELS)
            .map(|first| first.min(dim - 2))
            .map(|x| [x, x + 1])
            .collect(),
    }
}

fn scatter(svg: &mut Svg, area: Rect, axes: [usize; 2], points: &[(&[f32], usize)]) {
    let [x, y] = axes.map(|axis| Axis::around(points.iter().map(|(row, _)| row[axis].into())));
    let plot = Plot { area, x, y };
    plot.draw_axes(
        svg,
        &format!("Axis {}", axes[0] + 1),
        &format!("Axis {}", axes[1] + 1),
    );
    let radius = if points.len() > 500 { 2.0 } else { 3.5 };
    svg.markup(r#"<g fill-opacity=".7">"#);
    for &(row, label) in points {
        svg.dot(
            plot.at(axes.map(|axis| row[axis].into())),
            radius,
            Colour::of_class(label),
        );
    }
    svg.markup("</g>");
}

/// Each class is scaled by its own size, so that a rare one stays visible.
fn histograms(svg: &mut Svg, area: Rect, rows: &[&[f32]], labels: &[usize]) {
    let x = Axis::around(rows.iter().map(|row| row[0].into()));
    let mut classes = BTreeMap::new();
    for (row, &label) in rows.iter().zip(labels) {
        let bin = (x.share(row[0].into()) * HISTOGRAM_BINS as f64) as usize;
        classes.entry(label).or_insert([0.0; HISTOGRAM_BINS])[bin.min(HISTOGRAM_BINS - 1)] += 1.0;
    }
    for bins in classes.values_mut() {
        let total: f64 = bins.iter().sum();
        *bins = bins.map(|count| count / total);
    }
    let tallest = classes
        .values()
        .flatten()
        .copied()
        .fold(1.0 / HISTOGRAM_BINS as f64, f64::max);
    let plot = Plot {
        area,
        x,
        y: Axis::between(0.0, 1.05 * tallest),
    };
    plot.draw_axes(svg, "Axis 1", "Share of the class");
    let edge = |bin: usize| x.low + (x.high - x.low) * bin as f64 / HISTOGRAM_BINS as f64;
    for (&label, bins) in &classes {
        let first = bins.iter().position(|&share| share > 0.0).unwrap_or(0);
        let end = bins
            .iter()
            .rposition(|&share| share > 0.0)
            .map_or(0, |last| last + 1);
        let mut outline = vec![[edge(first), 0.0]];
        for (bin, &share) in (first..end).zip(&bins[first..end]) {
            outline.push([edge(bin), share]);
            outline.push([edge(bin + 1), share]);
        }
        outline.push([edge(end), 0.0]);
        let outline = outline.into_iter().map(|point| plot.at(point));
        svg.curve(outline, Colour::of_class(label), 0.25);
    }
}

fn legend(svg: &mut Svg, x: f64, classes: &[String], present: &[usize]) {
    let y = |line: usize| TOP + 8.0 + line as f64 * LEGEND_LINE;
    for (line, &class) in present.iter().take(LEGEND_CLASSES).enumerate() {
        svg.dot([x, y(line)], 5.0, Colour::of_class(class));
        svg.name(
            [x + 12.0, y(line)],
            Style::START,
            classes.get(class).map_or("?", String::as_str),
        );
    }
    if present.len() > LEGEND_CLASSES {
        svg.text(
            [x + 12.0, y(LEGEND_CLASSES)],
            Style::START,
            &format!("and {} more", present.len() - LEGEND_CLASSES),
        );
    }
}
