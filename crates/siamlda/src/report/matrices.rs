//! The confusion and KL matrices, whole or cut down to the classes that most need a look. For very
//! many classes, the pairs that most need one.

use super::bars::{Bar, LISTED_PAIRS, bars_svg};
use super::colour::{BLUES, ORANGES};
use super::heat_map::{Cell, HeatMap, Key, LABELLED_CELLS};
use super::plot::finite_range;
use super::svg::{NAME_WIDTH, short_number};
use crate::model::Model;
use crate::stats::eval::{MOST_MATRIX_CLASSES, Metrics, NearClass, nearest_classes};

/// A figure, and for a large matrix a part of it that is small enough to show its values.
pub(super) struct Views {
    pub whole: String,
    pub detail: Option<String>,
}

/// How far apart the scored classes lie. If too few images were scored to measure that, it shows
/// the training images' classes.
pub(crate) fn kl_figure(model: &Model, metrics: &Metrics) -> String {
    if let Some(views) = kl_views(metrics) {
        return views.whole;
    }
    if model.classes().len() <= MOST_MATRIX_CLASSES {
        return kl_matrix_svg(model.classes(), &model.kl_matrix());
    }
    let means = &model.means.discriminant;
    closest_pairs_svg(
        model.classes(),
        &nearest_classes(means.values(), means.dim()),
    )
}

/// `matrix` is square, in the order of `classes`. A class whose entries are not finite is left out.
pub(crate) fn kl_matrix_svg(classes: &[String], matrix: &[Vec<f64>]) -> String {
    let shown = measured_classes(matrix);
    kl_svg(classes, matrix, &shown, "KL divergence between classes")
}

pub(super) fn kl_views(metrics: &Metrics) -> Option<Views> {
    let classes = &metrics.classes;
    if let Some(lists) = &metrics.nearest_classes {
        return Some(Views {
            whole: closest_pairs_svg(classes, lists),
            detail: None,
        });
    }
    let matrix = metrics.kl_matrix.as_ref()?;
    let with_nearest = |class| Some((class, metrics.nearest_class(class)?));
    let mut pairs: Vec<_> = (0..classes.len()).filter_map(with_nearest).collect();
    pairs.sort_by(|(_, a), (_, b)| a.kl.total_cmp(&b.kl));
    let detail = (pairs.len() > LABELLED_CELLS).then(|| {
        let shown = first_classes(pairs.iter().map(|&(class, near)| [class, near.class]));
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
    let classes = &metrics.classes;
    let errors = metrics.commonest_confusions();
    if metrics.confused_with.is_some() {
        let bars = errors.iter().take(LISTED_PAIRS).map(|&(label, error)| Bar {
            names: [&classes[label], &classes[error.class]],
            value: error.count as f64,
            text: error.count.to_string(),
        });
        let bars: Vec<Bar<'_>> = bars.collect();
        let title = if bars.is_empty() {
            "No image is misclassified"
        } else {
            "Commonest confusions"
        };
        return Some(Views {
            whole: bars_svg(title, "as", &bars, ORANGES.at(0.5)),
            detail: None,
        });
    }
    let matrix = metrics.confusion.as_ref()?;
    let shown = first_classes(errors.iter().map(|&(label, error)| [label, error.class]));
    let detail = (matrix.len() > LABELLED_CELLS && !shown.is_empty()).then(|| {
        let title = "Confusion among the most confused classes";
        confusion_svg(classes, matrix, &shown, title)
    });
    let all: Vec<usize> = (0..matrix.len()).collect();
    Some(Views {
        whole: confusion_svg(classes, matrix, &all, "Confusion"),
        detail,
    })
}

/// `nearest` has the nearest classes of each class.
fn closest_pairs_svg(classes: &[String], nearest: &[Vec<NearClass>]) -> String {
    let mut pairs = Vec::new();
    for (class, list) in nearest.iter().enumerate() {
        for near in list {
            pairs.push((near.kl, [class.min(near.class), class.max(near.class)]));
        }
    }
    // Two classes that list each other are one pair.
    pairs.sort_unstable_by_key(|&(_, pair)| pair);
    pairs.dedup_by_key(|(_, pair)| *pair);
    pairs.sort_by(|a, b| a.0.total_cmp(&b.0));
    let bars = pairs.iter().take(LISTED_PAIRS).map(|&(kl, [a, b])| Bar {
        names: [&classes[a], &classes[b]],
        value: kl,
        text: short_number(kl),
    });
    let title = "KL divergence between the closest classes";
    bars_svg(title, "and", &bars.collect::<Vec<_>>(), BLUES.at(0.5))
}

/// The classes that have a divergence from some other.
fn measured_classes(matrix: &[Vec<f64>]) -> Vec<usize> {
    let is_measured = |&class: &usize| {
        let mut row = matrix[class].iter().enumerate();
        row.any(|(other, value)| other != class && value.is_finite())
    };
    (0..matrix.len()).filter(is_measured).collect()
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
        let value = divergence(row, column)?;
        let (least, most) = range?;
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
