//! A short ranked list of pairs of classes, which stands in for a matrix of very many.

use super::colour::Colour;
use super::svg::{NAME_WIDTH, Rect, Style, Svg, text_width};

/// The most pairs in one figure.
pub(super) const LISTED_PAIRS: usize = 20;
const TOP: f64 = 44.0;
const ROW_HEIGHT: f64 = 22.0;
const LONGEST_BAR: f64 = 200.0;

pub(super) struct Bar<'a> {
    pub names: [&'a str; 2],
    pub value: f64,
    /// The value as it is written.
    pub text: String,
}

/// `link` is the word between the two names of a pair.
pub(super) fn bars_svg(title: &str, link: &str, bars: &[Bar<'_>], colour: Colour) -> String {
    let [first_width, second_width] = [0, 1].map(|side| {
        let widths = bars.iter().map(|bar| text_width(bar.names[side]));
        widths.fold(0.0, f64::max).min(NAME_WIDTH)
    });
    let link_x = 24.0 + first_width;
    let second_x = link_x + text_width(link) + 8.0;
    let bar_x = second_x + second_width + 12.0;
    let largest = bars
        .iter()
        .map(|bar| bar.value)
        .fold(f64::MIN_POSITIVE, f64::max);

    let height = TOP + bars.len() as f64 * ROW_HEIGHT + 12.0;
    let mut svg = Svg::new(bar_x + LONGEST_BAR + 64.0, height, title);
    for (row, bar) in bars.iter().enumerate() {
        let y = TOP + (row as f64 + 0.5) * ROW_HEIGHT;
        svg.name([link_x - 8.0, y], Style::END, bar.names[0], NAME_WIDTH);
        svg.text([link_x, y], Style::START, link);
        svg.name([second_x, y], Style::START, bar.names[1], NAME_WIDTH);
        let width = (LONGEST_BAR * bar.value / largest).max(1.0);
        svg.rect(
            Rect {
                x: bar_x,
                y: y - 7.0,
                width,
                height: 14.0,
            },
            colour,
            None,
        );
        svg.text([bar_x + width + 6.0, y], Style::START, &bar.text);
    }
    svg.finish()
}
