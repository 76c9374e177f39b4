//! The confusion and KL matrices, whole or cut down to the classes that most need a look.

use super::colour::{BLUES, ORANGES};
use super::heat_map::{Cell, HeatMap, Key, LABELLED_CELLS};
use super::plot::finite_range;
use super::svg::{NAME_WIDTH, short_number};
use crate::stats::eval::Metrics;

/// A matrix as a figure, and for many classes a part of it that is small enough to show its values.
pub(super) struct Views {
    pub whole: String,
    pub detail: Option<String>,
}

/// `matrix` is square, in the order of `classes`. A class whose entries are not finite is left out.
pub(crate) fn kl_matrix_svg(classes: &[String], matrix: &[Vec<f64>]) -> String {
    kl_svg(
        classes,
        matrix,
        &measured_classes(classes, matrix),
        "KL divergence between classes",
    )
}

pub(super) fn kl_views(metrics: &Metrics) -> Option<Views> {
    let (classes, matrix) = (&metrics.classes, metrics.kl_matrix.as_ref()?);
    let measured = measured_classes(classes, matrix);
    let detail = (measured.len() > LABELLED_CELLS).then(|| {
        let mut pairs: Vec<_> = measured
            .iter()
            .filter_map(|&a| Some((a, closest_class(matrix, a)?)))
            .collect();
        pairs.sort_by(|(_, a), (_, b)| a.1.total_cmp(&b.1));
        let shown = first_classes(pairs.into_iter().map(|(a, (b, _))| [a, b]));
        kl_svg(
            classes,
            matrix,
            &shown,
            "KL divergence between the closest classes",
        )
    });
    Some(Views {
        whole: kl_matrix_svg(classes, matrix),
        detail,
    })
}

pub(super) fn confusion_views(metrics: &Metrics) -> Option<Views> {
    let (classes, matrix) = (&metrics.classes, metrics.confusion.as_ref()?);
    let shown = first_classes(
        metrics
            .commonest_confusions()
            .into_iter()
            .map(|(label, to, _)| [label, to]),
    );
    let detail = (matrix.len() > LABELLED_CELLS && !shown.is_empty()).then(|| {
        confusion_svg(
            classes,
            matrix,
            &shown,
            "Confusion among the most confused classes",
        )
    });
    Some(Views {
        whole: confusion_svg(
            classes,
            matrix,
            &Vec::from_iter(0..matrix.len()),
            "Confusion",
        ),
        detail,
    })
}

/// The other class with the least divergence from `class`, and that divergence.
pub(super) fn closest_class(matrix: &[Vec<f64>], class: usize) -> Option<(usize, f64)> {
    let others = matrix.get(class)?.iter().copied().enumerate();
    others
        .filter(|&(other, value)| other != class && value.is_finite())
        .min_by(|a, b| a.1.total_cmp(&b.1))
}

fn measured_classes(classes: &[String], matrix: &[Vec<f64>]) -> Vec<usize> {
    (0..classes.len())
        .filter(|&class| closest_class(matrix, class).is_some())
        .collect()
}

/// The classes of the leading pairs, as many as fit in a matrix that shows its values.
fn first_classes(pairs: impl Iterator<Item = [usize; 2]>) -> Vec<usize> {
    let mut shown = Vec::new();
    for pair in pairs {
        let new: Vec<usize> = pair
            .into_iter()
            .filter(|class| !shown.contains(class))
            .collect();
        if shown.len() + new.len() > LABELLED_CELLS {
            break;
        }
        shown.extend(new);
    }
    shown
}

fn names(classes: &[String], shown: &[usize]) -> Vec<String> {
    shown
        .iter()
        .map(|&class| classes.get(class).cloned().unwrap_or_default())
        .collect()
}

/// Every position off the diagonal.
fn pairs(side: usize) -> impl Iterator<Item = (usize, usize)> {
    (0..side)
        .flat_map(move |row| (0..side).map(move |column| (row, column)))
        .filter(|(row, column)| row != column)
}

fn kl_svg(classes: &[String], matrix: &[Vec<f64>], shown: &[usize], title: &str) -> String {
    let divergence = |row: usize, column: usize| {
        matrix
            .get(shown[row])?
            .get(shown[column])
            .copied()
            .filter(|value| row != column && value.is_finite())
    };
    let range =
        finite_range(pairs(shown.len()).filter_map(|(row, column)| divergence(row, column)));
    let cell = |row, column| {
        let (value, (least, most)) = (divergence(row, column)?, range?);
        // Divergences span orders of magnitude, and the small ones matter.
        Some(Cell {
            colour: BLUES.at((most.ln_1p() - value.ln_1p()) / (most.ln_1p() - least.ln_1p())),
            value,
        })
    };
    let ends = range.map(|(least, most)| (most, least));
    let key = Key {
        ramp: BLUES,
        ends,
        caption: "Darker classes are harder to tell apart.",
    };
    let names = &names(classes, shown);
    HeatMap {
        title,
        rows: names,
        columns: names,
        name_room: NAME_WIDTH,
        cell: &cell,
        format: &short_number,
        key,
    }
    .svg()
}

fn confusion_svg(
    classes: &[String],
    matrix: &[Vec<usize>],
    shown: &[usize],
    title: &str,
) -> String {
    let count = |row: usize, column: usize| matrix[shown[row]][shown[column]] as f64;
    let worst = pairs(shown.len())
        .map(|(row, column)| count(row, column))
        .fold(0.0, f64::max);
    let cell = |row, column| {
        let value = Some(count(row, column)).filter(|&count| count > 0.0)?;
        // Errors have a scale of their own, or the diagonal would leave them all white.
        let colour = match row == column {
            true => BLUES.at(0.6 * value / matrix[shown[row]].iter().sum::<usize>() as f64),
            false => ORANGES.at((value / worst).sqrt()),
        };
        Some(Cell { colour, value })
    };
    let key = Key {
        ramp: ORANGES,
        ends: Some((0.0, worst)),
        caption: "Rows are labels; columns are predictions.",
    };
    let names = &names(classes, shown);
    HeatMap {
        title,
        rows: names,
        columns: names,
        name_room: NAME_WIDTH,
        cell: &cell,
        format: &|count| count.to_string(),
        key,
    }
    .svg()
}
