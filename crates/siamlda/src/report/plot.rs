//! Axes: ranges, round tick values and the grid.

use super::colour::GRID;
use super::svg::{Rect, Style, Svg};

/// The room that tick labels and axis titles take to the left of a plot and below it.
pub(super) const LEFT_MARGIN: f64 = 72.0;
pub(super) const BOTTOM_MARGIN: f64 = 52.0;

#[derive(Clone, Copy)]
pub(super) struct Axis {
    pub low: f64,
    pub high: f64,
}

impl Axis {
    /// `low` is below `high`.
    pub(super) fn between(low: f64, high: f64) -> Self {
        Self { low, high }
    }

    /// Covers the finite values with a little to spare, and is never empty.
    pub(super) fn around(values: impl Iterator<Item = f64>) -> Self {
        let (low, high) = finite_range(values).unwrap_or((0.0, 1.0));
        let size = low.abs().max(high.abs());
        let spare = match high - low {
            span if span > 1e-6 * size => 0.04 * span,
            _ if size > 0.0 => 0.1 * size,
            _ => 1.0,
        };
        Self::between(low - spare, high + spare)
    }

    /// Where `value` lies, from 0 at the low end to 1 at the high end.
    pub(super) fn share(self, value: f64) -> f64 {
        (value - self.low) / (self.high - self.low)
    }

    /// Up to seven multiples of 1, 2 or 5 times a power of ten, with their labels.
    fn ticks(self) -> Vec<(f64, String)> {
        let rough = (self.high - self.low) / 6.5;
        let power = 10f64.powf(rough.log10().floor());
        let step = [1.0, 2.0, 5.0]
            .into_iter()
            .find(|factor| factor * power >= rough)
            .unwrap_or(10.0)
            * power;
        let decimals = (-step.log10() - 1e-9).ceil().max(0.0) as usize;
        let first = (self.low / step).ceil();
        let values = (0..7)
            .map(|at| (first + f64::from(at)) * step)
            .filter(|&value| value <= self.high + 1e-9 * step);
        let label = |value: f64| match value {
            0.0 => "0".to_owned(),
            _ if decimals > 5 || step >= 1e6 => format!("{value:.1e}"),
            _ => format!("{value:.decimals$}"),
        };
        values.map(|value| (value, label(value))).collect()
    }
}

/// The least and the greatest finite value.
pub(super) fn finite_range(values: impl Iterator<Item = f64>) -> Option<(f64, f64)> {
    let ranges = values
        .filter(|value| value.is_finite())
        .map(|value| (value, value));
    ranges.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)))
}

pub(super) struct Plot {
    pub area: Rect,
    pub x: Axis,
    pub y: Axis,
}

impl Plot {
    /// The position of a pair of values in the figure.
    pub(super) fn at(&self, [x, y]: [f64; 2]) -> [f64; 2] {
        let area = self.area;
        [
            area.x + area.width * self.x.share(x),
            area.y + area.height * (1.0 - self.y.share(y)),
        ]
    }

    pub(super) fn draw_axes(&self, svg: &mut Svg, x_title: &str, y_title: &str) {
        let Rect {
            x: left,
            y: top,
            width,
            height,
        } = self.area;
        let right = left + width;
        let bottom = top + height;
        for (value, label) in self.x.ticks() {
            let [x, _] = self.at([value, self.y.low]);
            svg.line([x, top], [x, bottom], GRID);
            svg.text([x, bottom + 13.0], Style::MIDDLE, &label);
        }
        for (value, label) in self.y.ticks() {
            let [_, y] = self.at([self.x.low, value]);
            svg.line([left, y], [right, y], GRID);
            svg.text([left - 7.0, y], Style::END, &label);
        }
        svg.text([left + width / 2.0, bottom + 34.0], Style::MIDDLE, x_title);
        svg.text(
            [left - 58.0, top + height / 2.0],
            Style::MIDDLE.rotated(-90.0),
            y_title,
        );
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn labels(axis: Axis) -> Vec<String> {
        axis.ticks().into_iter().map(|(_, label)| label).collect()
    }

    #[test]
    fn ticks_are_round_numbers() {
        assert_eq!(
            labels(Axis::between(0.0, 1.0)),
            ["0", "0.2", "0.4", "0.6", "0.8", "1.0"]
        );
        assert_eq!(
            labels(Axis::between(-12.0, 13.0)),
            ["-10", "-5", "0", "5", "10"]
        );
    }

    #[test]
    fn constant_or_missing_values_still_give_an_axis() {
        for values in [
            &[][..],
            &[0.0],
            &[3e-4, 3e-4],
            &[f64::NAN, 1e30],
            &[f64::INFINITY],
        ] {
            let axis = Axis::around(values.iter().copied());
            assert!(
                axis.low < axis.high && axis.ticks().len() >= 2,
                "{values:?}"
            );
        }
    }
}
