//! One number for each pixel, and rectangles of pixels.

use std::ops::Range;

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Grid {
    pub height: usize,
    pub width: usize,
    /// Row by row.
    pub values: Vec<f32>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Rectangle {
    pub rows: Range<usize>,
    pub columns: Range<usize>,
}

impl Rectangle {
    pub(super) fn area(&self) -> usize {
        self.rows.len() * self.columns.len()
    }

    /// The places of each row's pixels, in an image of this width.
    pub(super) fn runs(&self, width: usize) -> impl Iterator<Item = Range<usize>> {
        let Range { start, end } = self.columns;
        let run = move |row| row * width + start..row * width + end;
        self.rows.clone().map(run)
    }
}

impl Grid {
    pub(super) fn from_fn(
        height: usize,
        width: usize,
        mut value: impl FnMut(usize, usize) -> f32,
    ) -> Self {
        let mut values = Vec::with_capacity(height * width);
        for row in 0..height {
            values.extend((0..width).map(|column| value(row, column)));
        }
        Self {
            height,
            width,
            values,
        }
    }

    pub(super) fn sum(&self) -> f64 {
        self.values.iter().copied().map(f64::from).sum()
    }

    /// Linear interpolation, which averages where it shrinks.
    pub(super) fn resized(&self, height: usize, width: usize) -> Self {
        self.filtered(height, width, 1.0)
    }

    /// Each value becomes a weighted mean of those within `radius`.
    pub(super) fn blurred(&self, radius: f32) -> Self {
        self.filtered(self.height, self.width, radius)
    }

    fn filtered(&self, height: usize, width: usize, radius: f32) -> Self {
        let across = triangle_filter(self.width, width, radius);
        let down = triangle_filter(self.height, height, radius);
        let between = Self::from_fn(self.height, width, |row, column| {
            let values = &self.values[row * self.width..];
            let taps = across[column].iter();
            taps.map(|&(at, weight)| weight * values[at]).sum()
        });
        Self::from_fn(height, width, |row, column| {
            let values = &between.values[column..];
            let taps = down[row].iter();
            taps.map(|&(at, weight)| weight * values[at * width]).sum()
        })
    }
}

/// For each of `to` places, the places among `from` that it reads, with their weights. The ends are
/// mirrors, so that a blur keeps the sum.
fn triangle_filter(from: usize, to: usize, radius: f32) -> Vec<Vec<(usize, f32)>> {
    let step = from as f32 / to as f32;
    let radius = radius.max(step).max(1.0);
    let mirrored = |at: isize| {
        let at = at.rem_euclid(2 * from as isize) as usize;
        at.min(2 * from - 1 - at)
    };
    let taps = |place: usize| {
        let centre = (place as f32 + 0.5) * step - 0.5;
        let reach = (centre - radius).ceil() as isize..=(centre + radius).floor() as isize;
        let weight = |at: isize| (radius - (at as f32 - centre).abs()).max(0.0);
        let total: f32 = reach.clone().map(weight).sum();
        reach.map(|at| (mirrored(at), weight(at) / total)).collect()
    };
    (0..to).map(taps).collect()
}
