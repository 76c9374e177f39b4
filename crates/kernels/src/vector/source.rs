//! Reading rows of a pass's input. Batch norm, the activation function, dropout and pooling are
//! evaluated here, on the way into the cache.

use std::ops::Range;

use fearless_simd::prelude::*;

use super::isa::{Isa, vectorised};
use super::pointwise::{Pointwise, channel_group};
use super::prefetch::prefetch_ahead;
use crate::buffer::Line;
use crate::{Activation, Gradient, Shape};

#[derive(Clone, Copy)]
pub(super) enum Source<'a> {
    Activation(Activation<'a>),
    Gradient(Gradient<'a>),
}

impl Source<'_> {
    pub(super) fn shape(&self) -> Shape {
        match self {
            Self::Activation(activation) => activation.shape(),
            Self::Gradient(gradient) => gradient.raw.shape(),
        }
    }

    /// Writes row `y` of an image as `out[x][group]`.
    #[inline(never)]
    pub(super) fn read_row<I: Isa>(
        &self,
        isa: I,
        image: usize,
        y: usize,
        groups: Range<usize>,
        out: &mut [Line],
    ) {
        vectorised!(isa, {
            match self {
                Self::Activation(activation) => {
                    activation_row(isa, activation, image, y, groups, out)
                }
                Self::Gradient(gradient) => gradient_row(isa, gradient, image, y, groups, out),
            }
        });
    }
}

#[inline(always)]
fn activation_row<I: Isa>(
    isa: I,
    activation: &Activation<'_>,
    image: usize,
    y: usize,
    groups: Range<usize>,
    out: &mut [Line],
) {
    let full = activation.raw.shape();
    let raw = activation.raw.groups::<I::Stored>();
    // The distances in `raw` to the next pixel and to the next row.
    let right = full.groups();
    let down = right * full.width;
    let count = groups.len();
    if count == right {
        let rows = if activation.pool { 2 } else { 1 };
        prefetch_ahead(&raw[full.pixel(image, rows * y, 0) * right], rows * down);
    }
    for (column, group) in groups.enumerate() {
        let pointwise = Pointwise::new(isa, activation, group);
        if activation.pool {
            let start = full.pixel(image, 2 * y, 0) * right + group;
            for x in 0..full.width / 2 {
                let corner = start + 2 * x * right;
                let mut best = pointwise.apply(isa.widen(&raw[corner]), corner).0;
                for at in [corner + right, corner + down, corner + down + right] {
                    best = best.max(pointwise.apply(isa.widen(&raw[at]), at).0);
                }
                out[x * count + column] = isa.line(best);
            }
        } else {
            let start = full.pixel(image, y, 0) * right + group;
            for x in 0..full.width {
                let at = start + x * right;
                out[x * count + column] = isa.line(pointwise.apply(isa.widen(&raw[at]), at).0);
            }
        }
    }
}

#[inline(always)]
fn gradient_row<I: Isa>(
    isa: I,
    gradient: &Gradient<'_>,
    image: usize,
    y: usize,
    groups: Range<usize>,
    out: &mut [Line],
) {
    let shape = gradient.raw.shape();
    let right = shape.groups();
    let count = groups.len();
    let row = shape.pixel(image, y, 0) * right..shape.pixel(image, y + 1, 0) * right;
    let of_normalised = &gradient.of_normalised.groups::<I::Stored>()[row.clone()];
    let raw = &gradient.raw.groups::<I::Stored>()[row];
    if count == right {
        prefetch_ahead(of_normalised.as_ptr(), of_normalised.len());
        prefetch_ahead(raw.as_ptr(), raw.len());
    }
    for (column, group) in groups.enumerate() {
        let gain = channel_group(isa, gradient.gain, group);
        let slope = channel_group(isa, gradient.slope, group);
        let offset = channel_group(isa, gradient.offset, group);
        for x in 0..shape.width {
            let at = x * right + group;
            let correction = isa.widen(&raw[at]).mul_add(slope, offset);
            let value = isa.widen(&of_normalised[at]).mul_add(gain, correction);
            out[x * count + column] = isa.line(value);
        }
    }
}

/// The four zero-padded input rows under one row of 2×2 output tiles. It slides down an image two
/// rows at a time.
pub(super) struct Window<'a> {
    source: &'a Source<'a>,
    shape: Shape,
    groups: Range<usize>,
    ring: &'a mut [Line],
    /// The (image, tile row) whose rows are held.
    held: Option<(usize, usize)>,
}

impl<'a> Window<'a> {
    /// The lines of memory that a window needs.
    pub(super) fn size(shape: Shape, groups: usize) -> usize {
        4 * (shape.width.next_multiple_of(2) + 2) * groups
    }

    pub(super) fn new(
        source: &'a Source<'a>,
        groups: Range<usize>,
        memory: &'a mut [Line],
    ) -> Self {
        let shape = source.shape();
        let ring = &mut memory[..Self::size(shape, groups.len())];
        ring.fill(Line::default());
        Self {
            source,
            shape,
            groups,
            ring,
            held: None,
        }
    }

    /// Rows `2 · tile_row − 1` and the three below, as `[x + 1][group]`. An image past the end is
    /// all zeros.
    pub(super) fn rows<I: Isa>(&mut self, isa: I, image: usize, tile_row: usize) -> [&[Line]; 4] {
        let length = self.ring.len() / 4;
        let count = self.groups.len();
        let slides = tile_row > 0 && self.held == Some((image, tile_row - 1));
        let kept = if slides { 2 } else { 0 };
        for padded_y in 2 * tile_row + kept..2 * tile_row + 4 {
            let inside =
                &mut self.ring[padded_y % 4 * length + count..][..self.shape.width * count];
            if image < self.shape.images && (1..=self.shape.height).contains(&padded_y) {
                self.source
                    .read_row(isa, image, padded_y - 1, self.groups.clone(), inside);
            } else {
                inside.fill(Line::default());
            }
        }
        self.held = Some((image, tile_row));
        std::array::from_fn(|row| &self.ring[(2 * tile_row + row) % 4 * length..][..length])
    }
}
