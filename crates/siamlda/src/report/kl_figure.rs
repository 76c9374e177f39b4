//! How far apart the classes lie: the matrix of their KL divergences, or for very many classes a
//! list of the closest pairs.

use super::colour::BLUES;
use super::heat_map::HeatMap;
use super::svg::{NAME_WIDTH, Rect, Style, Svg, short_number, text_width};
use crate::model::Model;
use crate::score;
use crate::stats::eval::{MOST_MATRIX_CLASSES, Metrics, NearClass, nearest_classes};

const LISTED_PAIRS: usize = 20;
const TOP: f64 = 44.0;
const ROW_HEIGHT: f64 = 22.0;
const LONGEST_BAR: f64 = 200.0;

/// For the scored images, or if they are too few to measure it, for the training images.
pub(crate) fn kl_figure(model: &Model, metrics: &Metrics) -> String {
    if let Some(nearest) = &metrics.nearest_classes {
        return closest_pairs_svg(&metrics.classes, nearest);
    }
    if let Some(matrix) = &metrics.kl_matrix {
        return kl_matrix_svg(&metrics.classes, matrix);
    }
    if model.classes().len() <= MOST_MATRIX_CLASSES {
        return kl_matrix_svg(model.classes(), &score::kl_matrix(model));
    }
    let means = &model.means.discriminant;
    let nearest = nearest_classes(means.values(), means.dim());
    closest_pairs_svg(model.classes(), &nearest)
}

/// Each pair once, the closest first, from each class and one that is near it.
pub(super) fn closest_pairs(
    near: impl Iterator<Item = (usize, NearClass)>,
) -> Vec<(usize, usize, f64)> {
    let pair =
        |(class, near): (usize, NearClass)| (class.min(near.class), class.max(near.class), near.kl);
    let mut pairs: Vec<_> = near.map(pair).collect();
    pairs.retain(|&(a, b, kl)| a != b && kl.is_finite());
    pairs.sort_by_key(|&(a, b, _)| (a, b));
    pairs.dedup_by_key(|&mut (a, b, _)| (a, b));
    pairs.sort_by(|first, second| first.2.total_cmp(&second.2));
    pairs
}

/// `matrix` is square, in the order of `classes`. A class whose entries are not finite is left out.
pub(super) fn kl_matrix_svg(classes: &[String], matrix: &[Vec<f64>]) -> String {
    let divergence = |a: usize, b: usize| Some(matrix[a][b]).filter(|kl| a != b && kl.is_finite());
    let is_measured = |&class: &usize| (0..matrix.len()).any(|b| divergence(class, b).is_some());
    let shown: Vec<usize> = (0..matrix.len()).filter(is_measured).collect();
    let names: Vec<String> = shown.iter().map(|&class| classes[class].clone()).collect();
    let heat_map = HeatMap {
        title: "KL divergence between classes; darker pairs are closer",
        rows: &names,
        columns: &names,
        value: &|row, column| divergence(shown[row], shown[column]),
        // Divergences span orders of magnitude, and the small ones matter.
        darkness: |kl| -kl.ln_1p(),
        format: short_number,
    };
    heat_map.svg()
}

/// `nearest` has the nearest classes of each class.
pub(super) fn closest_pairs_svg(classes: &[String], nearest: &[Vec<NearClass>]) -> String {
    let lists = nearest.iter().enumerate();
    let near = lists.flat_map(|(class, list)| list.iter().map(move |&near| (class, near)));
    let mut pairs = closest_pairs(near);
    pairs.truncate(LISTED_PAIRS);
    let name = |&(a, b, _): &(usize, usize, f64)| format!("{} and {}", classes[a], classes[b]);
    let widest = pairs.iter().map(|pair| text_width(&name(pair)));
    let bar_x = 28.0 + widest.fold(0.0, f64::max).min(NAME_WIDTH);
    let largest = pairs.last().map_or(1.0, |&(_, _, kl)| kl);

    let height = TOP + pairs.len() as f64 * ROW_HEIGHT + 12.0;
    let title = "KL divergence between the closest classes";
    let mut svg = Svg::new(bar_x + LONGEST_BAR + 64.0, height, title);
    for (row, pair @ &(_, _, kl)) in pairs.iter().enumerate() {
        let y = TOP + (row as f64 + 0.5) * ROW_HEIGHT;
        let bar = Rect {
            x: bar_x,
            y: y - 7.0,
            width: (LONGEST_BAR * kl / largest).max(1.0),
            height: 14.0,
        };
        svg.name([bar_x - 12.0, y], Style::END, &name(pair));
        svg.rect(bar, BLUES.at(0.5), None);
        svg.text(
            [bar_x + bar.width + 6.0, y],
            Style::START,
            &short_number(kl),
        );
    }
    svg.finish()
}
