//! Reading rows of a pass's input. Batch norm, the activation function, dropout and pooling are
//! evaluated here, on the way into the cache.

use std::ops::Range;

use super::isa::{Isa, LaneOps, Lanes, vectorised};
use super::pointwise::{Pointwise, channel_group};
use super::prefetch::Lookahead;
use super::strided::{Strided, StridedMut};
use crate::buffer::Line;
use crate::{Activation, Gradient, Shape};

#[derive(Clone, Copy)]
pub(crate) enum Source<'a> {
    Activation(Activation<'a>),
    Gradient(Gradient<'a>),
}

/// Takes the values of a row, in the layout and the format that a pass wants.
pub(super) trait RowWriter<I: Isa> {
    /// What stores the value of each `x` below `width`, for the row's `column`-th group.
    fn column(&mut self, isa: I, column: usize, width: usize) -> impl FnMut(usize, Lanes<I>);
}

/// Plain f32 as `[x][group]`.
struct ChannelsLast<'a> {
    lines: &'a mut [Line],
    groups: usize,
}

impl<I: Isa> RowWriter<I> for ChannelsLast<'_> {
    #[inline(always)]
    fn column(&mut self, isa: I, column: usize, width: usize) -> impl FnMut(usize, Lanes<I>) {
        let mut out = StridedMut::new(self.lines, column, self.groups, width);
        #[inline(always)]
        move |x, value| out.set(x, isa.line(value))
    }
}

impl Source<'_> {
    pub(super) fn shape(&self) -> Shape {
        match self {
            Self::Activation(activation) => activation.shape(),
            Self::Gradient(gradient) => gradient.raw.shape(),
        }
    }

    /// Lists the memory behind some rows of an image.
    pub(super) fn look_ahead<I: Isa>(
        &self,
        image: usize,
        rows: Range<usize>,
        lookahead: &mut Lookahead,
    ) {
        match self {
            Self::Activation(activation) => {
                let raw = activation.raw.groups::<I::Stored>();
                lookahead.push(&raw[activation.raw_groups(image, rows)]);
            }
            Self::Gradient(gradient) => {
                let groups = gradient.raw.shape().groups_of_rows(image, rows);
                lookahead.push(&gradient.of_normalised.groups::<I::Stored>()[groups.clone()]);
                lookahead.push(&gradient.raw.groups::<I::Stored>()[groups]);
            }
        }
    }

    /// Writes row `y` of an image as `out[x][group]`.
    pub(super) fn read_row<I: Isa>(
        &self,
        isa: I,
        image: usize,
        y: usize,
        groups: Range<usize>,
        out: &mut [Line],
    ) {
        let writer = ChannelsLast {
            lines: out,
            groups: groups.len(),
        };
        self.read_row_with(isa, image, y, groups, writer);
    }

    /// Hands row `y` of an image to `writer`.
    #[inline(never)]
    pub(super) fn read_row_with<I: Isa>(
        &self,
        isa: I,
        image: usize,
        y: usize,
        groups: Range<usize>,
        writer: impl RowWriter<I>,
    ) {
        vectorised!(isa, {
            match self {
                Self::Activation(activation) if activation.pool => {
                    pooled_row(isa, activation, image, y, groups, writer)
                }
                Self::Activation(activation) => {
                    activation_row(isa, activation, image, y, groups, writer)
                }
                Self::Gradient(gradient) => gradient_row(isa, gradient, image, y, groups, writer),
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
    mut writer: impl RowWriter<I>,
) {
    let shape = activation.raw.shape();
    let raw = activation.raw.groups::<I::Stored>();
    // The distance in `raw` to the next pixel.
    let right = shape.groups();
    for (column, group) in groups.enumerate() {
        let pointwise = Pointwise::new(isa, activation, group);
        let start = shape.pixel(image, y, 0) * right + group;
        let raw = Strided::new(raw, start, right, shape.width);
        let mut write = writer.column(isa, column, shape.width);
        for x in 0..shape.width {
            write(
                x,
                pointwise.apply(isa.widen(raw.at(x)), start + x * right).0,
            );
        }
    }
}

#[inline(always)]
fn pooled_row<I: Isa>(
    isa: I,
    activation: &Activation<'_>,
    image: usize,
    y: usize,
    groups: Range<usize>,
    mut writer: impl RowWriter<I>,
) {
    let shape = activation.raw.shape();
    let raw = activation.raw.groups::<I::Stored>();
    let width = shape.width / 2;
    let right = shape.groups();
    let window = shape.pooling_window();
    for (column, group) in groups.enumerate() {
        let pointwise = Pointwise::new(isa, activation, group);
        let start = shape.pixel(image, 2 * y, 0) * right + group;
        let raw = Strided::windows(raw, start, window, 2 * right, width);
        let mut write = writer.column(isa, column, width);
        for x in 0..width {
            let corner = start + 2 * x * right;
            let mut best = pointwise.apply(isa.widen(raw[0].at(x)), corner).0;
            for place in 1..4 {
                let raw = isa.widen(raw[place].at(x));
                best = best.max(pointwise.apply(raw, corner + window[place]).0);
            }
            write(x, best);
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
    mut writer: impl RowWriter<I>,
) {
    let shape = gradient.raw.shape();
    let of_normalised = gradient.of_normalised.groups::<I::Stored>();
    let raw = gradient.raw.groups::<I::Stored>();
    let right = shape.groups();
    for (column, group) in groups.enumerate() {
        let gain = channel_group(isa, gradient.gain, group);
        let slope = channel_group(isa, gradient.slope, group);
        let offset = channel_group(isa, gradient.offset, group);
        let start = shape.pixel(image, y, 0) * right + group;
        let of_normalised = Strided::new(of_normalised, start, right, shape.width);
        let raw = Strided::new(raw, start, right, shape.width);
        let mut write = writer.column(isa, column, shape.width);
        for x in 0..shape.width {
            let correction = isa.widen(raw.at(x)).mul_add(slope, offset);
            write(x, isa.widen(of_normalised.at(x)).mul_add(gain, correction));
        }
    }
}
