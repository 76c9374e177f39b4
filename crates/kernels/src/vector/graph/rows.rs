//! The rows under a sliding window: those that a pass reads, and those whose gradient it adds up.

use std::ops::Range;

use crate::buffer::Line;
use crate::vector::isa::{Isa, Lanes};
use crate::vector::sink::Sink;
use crate::vector::source::{RowWriter, Source};
use crate::vector::strided::{StridedMut, Strides};
use crate::vector::tasks::MAX_SLICES;
use crate::{Shape, Window};

/// A slice has at least this many lines of output, to pay for its task and its sums.
const LINES_IN_SLICE: usize = 2048;
/// Reading or writing a line of a map takes about as long as this many products of vectors.
pub(super) const LINE_WORK: usize = 6;

/// How many slices to cut `units` of work into, which together write maps of `shape`.
pub(super) fn slices(shape: Shape, units: usize) -> usize {
    let wanted = shape.pixels() * shape.groups() / LINES_IN_SLICE;
    wanted.min(units).clamp(1, MAX_SLICES)
}

/// The (image, y) of each of `rows`, which are counted through the batch.
pub(super) fn places(shape: Shape, rows: Range<usize>) -> impl Iterator<Item = (usize, usize)> {
    let first = (rows.start / shape.height, rows.start % shape.height);
    let next = move |&(image, y): &(usize, usize)| match y + 1 {
        y if y < shape.height => Some((image, y)),
        _ => Some((image + 1, 0)),
    };
    std::iter::successors(Some(first), next).take(rows.len())
}

/// The rows of `height` that a window covers on its way to output row `y`, and not yet before.
pub(super) fn newly_covered(window: Window, y: usize, height: usize) -> Range<usize> {
    let rows = covered(window, y, height);
    match y.checked_sub(1) {
        Some(before) => covered(window, before, height).end.max(rows.start)..rows.end,
        None => rows,
    }
}

/// The rows of `height` that a window covers at output row `y`.
pub(super) fn covered(window: Window, y: usize, height: usize) -> Range<usize> {
    let centre = y * window.stride;
    centre.saturating_sub(window.padding())..height.min(centre + window.padding() + 1)
}

/// Writes a row as factors, with `stride` groups from one pixel to the next.
struct Factors<'a, I: Isa> {
    groups: &'a mut [I::Stored],
    stride: usize,
}

impl<I: Isa> RowWriter<I> for Factors<'_, I> {
    #[inline(always)]
    fn column(&mut self, isa: I, column: usize, width: usize) -> impl FnMut(usize, Lanes<I>) {
        let mut out = StridedMut::new(self.groups, column, self.stride, width);
        #[inline(always)]
        move |x, value| out.set(x, isa.narrow(value))
    }
}

/// Writes row `y` of an image as `out[x · stride + group]`.
pub(super) fn read_factors<I: Isa>(
    isa: I,
    source: &Source<'_>,
    (image, y): (usize, usize),
    out: &mut [I::Stored],
    stride: usize,
) {
    let writer = Factors::<I> {
        groups: out,
        stride,
    };
    source.read_row_with(isa, image, y, 0..source.shape().groups(), writer);
}

/// The last few rows that were read. What a reader does not write stays zero, and is the padding.
pub(super) struct Ring<'a> {
    pub lines: &'a mut [Line],
    /// A power of two.
    slots: usize,
    row_length: usize,
    /// The image whose rows are held, and the first row not yet read.
    held: Option<(usize, usize)>,
}

impl<'a> Ring<'a> {
    /// The lines of memory that hold `rows` rows.
    pub(super) fn size(rows: usize, row_length: usize) -> usize {
        rows.next_power_of_two() * row_length
    }

    pub(super) fn new(lines: &'a mut [Line], rows: usize, row_length: usize) -> Self {
        let lines = &mut lines[..Self::size(rows, row_length)];
        lines.fill(Line::default());
        Self {
            lines,
            slots: rows.next_power_of_two(),
            row_length,
            held: None,
        }
    }

    /// Brings in `rows` of an image. `key` names the image, and whatever else tells its rows from
    /// others. With one key, the rows must only move down.
    #[inline]
    pub(super) fn slide(
        &mut self,
        key: usize,
        rows: Range<usize>,
        mut read: impl FnMut(usize, &mut [Line]),
    ) {
        let first = match self.held {
            Some((held, next)) if held == key => rows.start.max(next),
            _ => rows.start,
        };
        for y in first..rows.end {
            read(y, self.row_mut(y));
        }
        self.held = Some((key, rows.end));
    }

    /// Where row `y` starts in the lines.
    #[inline(always)]
    pub(super) fn start(&self, y: usize) -> usize {
        (y & (self.slots - 1)) * self.row_length
    }

    #[inline(always)]
    pub(super) fn row(&self, y: usize) -> &[Line] {
        &self.lines[self.start(y)..][..self.row_length]
    }

    #[inline(always)]
    pub(super) fn row_mut(&mut self, y: usize) -> &mut [Line] {
        let start = self.start(y);
        &mut self.lines[start..][..self.row_length]
    }
}

/// Adds up the gradient of the rows under a window, as `[x][group]`, and writes each row out when
/// the window has left it.
pub(super) struct Scatter<'a> {
    pub ring: Ring<'a>,
    window: Window,
    shape: Shape,
}

impl<'a> Scatter<'a> {
    pub(super) fn size(window: Window, shape: Shape) -> usize {
        Ring::size(Self::rows(window), shape.width * shape.groups())
    }

    /// A stride can pass over rows that the window never covers.
    fn rows(window: Window) -> usize {
        window.kernel.max(window.stride + window.padding())
    }

    pub(super) fn new(lines: &'a mut [Line], window: Window, shape: Shape) -> Self {
        Self {
            ring: Ring::new(lines, Self::rows(window), shape.width * shape.groups()),
            window,
            shape,
        }
    }

    /// The rows that are complete after output row `y`, and were not before.
    pub(super) fn completed(window: Window, y: usize, height: usize) -> Range<usize> {
        let first = covered(window, y, height).start;
        if (y + 1) * window.stride < height {
            first..covered(window, y + 1, height).start
        } else {
            first..height
        }
    }

    /// Ends output row `y` of an image.
    ///
    /// # Safety
    /// Each task must have its own slice, and its own images.
    pub(super) unsafe fn flush<I: Isa>(
        &mut self,
        sink: &Sink<'_, I>,
        slice: usize,
        (image, y): (usize, usize),
    ) {
        let groups = self.shape.groups();
        let strides = Strides::channels_last(groups);
        for y in Self::completed(self.window, y, self.shape.height) {
            let row = self.ring.row_mut(y);
            // SAFETY: by the caller's promise.
            unsafe { sink.write_row(slice, image, y, 0..groups, row, strides) };
            row.fill(Line::default());
        }
    }
}
