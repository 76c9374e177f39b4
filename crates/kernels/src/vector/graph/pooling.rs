//! 3×3 max pooling with a stride of two. Its windows overlap, so unlike 2×2 pooling it is a pass of
//! its own.

use super::rows::{Ring, Scatter, covered, newly_covered, places, slices};
use crate::buffer::Line;
use crate::vector::isa::{Isa, LaneOps, vectorised};
use crate::vector::prefetch::Lookahead;
use crate::vector::sink::Target;
use crate::vector::source::Source;
use crate::vector::strided::Strides;
use crate::vector::tasks::{for_each_task, part, with_scratch};
use crate::{Activation, Shape, Window};

const WINDOW: Window = Window::POOLING;
const TAPS: usize = WINDOW.kernel * WINDOW.kernel;

/// The input's values under one output row.
struct Values<'a> {
    source: Source<'a>,
    shape: Shape,
    ring: Ring<'a>,
}

impl<'a> Values<'a> {
    fn size(shape: Shape) -> usize {
        Ring::size(WINDOW.kernel, shape.width * shape.groups())
    }

    fn new(input: Activation<'a>, memory: &'a mut [Line]) -> Self {
        let shape = input.shape();
        Self {
            source: Source::Activation(input),
            shape,
            ring: Ring::new(memory, WINDOW.kernel, shape.width * shape.groups()),
        }
    }

    fn slide<I: Isa>(&mut self, isa: I, image: usize, y: usize) {
        let groups = self.shape.groups();
        let read = |y, row: &mut [Line]| self.source.read_row(isa, image, y, 0..groups, row);
        let rows = covered(WINDOW, y, self.shape.height);
        self.ring.slide(image, rows, read);
    }

    /// Where the pixels of a window start in the ring. A tap in the padding repeats its neighbour,
    /// which changes neither the maximum nor which pixel is the first to have it.
    #[inline(always)]
    fn window(&self, y: usize, x: usize) -> [usize; TAPS] {
        let inside = |place: usize, tap: usize, length: usize| {
            let at = (place * WINDOW.stride + tap).saturating_sub(WINDOW.padding());
            at.min(length - 1)
        };
        let mut starts = [0; TAPS];
        for tap in 0..TAPS {
            let y = inside(y, tap / WINDOW.kernel, self.shape.height);
            let x = inside(x, tap % WINDOW.kernel, self.shape.width);
            starts[tap] = self.ring.start(y) + x * self.shape.groups();
        }
        starts
    }
}

pub(super) fn forward<I: Isa>(isa: I, input: Activation<'_>, target: Target<'_>) {
    let shape = target.shape;
    let groups = shape.groups();
    let rows = shape.images * shape.height;
    let slices = slices(shape, rows);
    let sizes = [Values::size(input.shape()), shape.width * groups];
    let strides = Strides::channels_last(groups);
    target.fill(isa, slices, |sink| {
        for_each_task(slices, &|slice| {
            let mut lookahead = Lookahead::default();
            with_scratch(sizes, |[ring, out]| {
                let mut values = Values::new(input, ring);
                let own_rows = part(rows, slices, slice);
                let mut ahead = places(shape, own_rows.start + 1..rows);
                for (image, y) in places(shape, own_rows) {
                    lookahead.clear();
                    if let Some((image, y)) = ahead.next() {
                        let rows = newly_covered(WINDOW, y, values.shape.height);
                        values.source.look_ahead::<I>(image, rows, &mut lookahead);
                        sink.look_ahead(image, y..y + 1, &mut lookahead);
                    }
                    lookahead.spread_over(shape.width);
                    values.slide(isa, image, y);
                    vectorised!(isa, {
                        for (x, out) in out.chunks_mut(groups).enumerate() {
                            lookahead.advance(1);
                            let starts = values.window(y, x);
                            for (group, out) in out.iter_mut().enumerate() {
                                let lines = &values.ring.lines[group..];
                                let mut best = isa.load(&lines[starts[0]]);
                                for tap in 1..TAPS {
                                    best = best.max(isa.load(&lines[starts[tap]]));
                                }
                                *out = isa.line(best);
                            }
                        }
                    });
                    // SAFETY: each slice has its own rows.
                    unsafe { sink.write_row(slice, image, y, 0..groups, out, strides) };
                }
            });
        });
    });
}

/// The winner of each window is found again, which costs less than storing it.
pub(super) fn backward<I: Isa>(
    isa: I,
    input: Activation<'_>,
    gradient: Activation<'_>,
    target: Target<'_>,
) {
    let full = input.shape();
    let shape = gradient.shape();
    assert_eq!(shape, WINDOW.output(full, full.channels));
    let groups = shape.groups();
    let gradient = Source::Activation(gradient);
    let slices = slices(full, shape.images);
    let sizes = [
        Values::size(full),
        Scatter::size(WINDOW, full),
        shape.width * groups,
    ];
    // So a window's pixels start at the same lines in both rings.
    assert_eq!(sizes[0], sizes[1]);
    target.fill(isa, slices, |sink| {
        for_each_task(slices, &|slice| {
            let mut lookahead = Lookahead::default();
            with_scratch(sizes, |[ring, totals, slopes]| {
                let mut values = Values::new(input, ring);
                let mut totals = Scatter::new(totals, WINDOW, full);
                let images = part(shape.images, slices, slice);
                let rows = images.start * shape.height..images.end * shape.height;
                let mut ahead = places(shape, rows.start + 1..shape.images * shape.height);
                for (image, y) in places(shape, rows) {
                    lookahead.clear();
                    if let Some((image, y)) = ahead.next() {
                        gradient.look_ahead::<I>(image, y..y + 1, &mut lookahead);
                        let rows = newly_covered(WINDOW, y, full.height);
                        sink.look_ahead(image, rows, &mut lookahead);
                    }
                    lookahead.spread_over(shape.width);
                    values.slide(isa, image, y);
                    gradient.read_row(isa, image, y, 0..groups, slopes);
                    vectorised!(isa, {
                        for (x, slopes) in slopes.chunks(groups).enumerate() {
                            lookahead.advance(1);
                            let starts = values.window(y, x);
                            for (group, slope) in slopes.iter().enumerate() {
                                let values = &values.ring.lines[group..];
                                let totals = &mut totals.ring.lines[group..];
                                add_to_winner(isa, slope, starts, values, totals);
                            }
                        }
                    });
                    // SAFETY: each slice has its own images.
                    unsafe { totals.flush(sink, slice, (image, y)) };
                }
            });
        });
    });
}

/// Adds `slope` to the total of the first largest of the `values` at `starts`.
#[inline(always)]
fn add_to_winner<I: Isa>(
    isa: I,
    slope: &Line,
    starts: [usize; TAPS],
    values: &[Line],
    totals: &mut [Line],
) {
    let mut best = isa.load(&values[starts[0]]);
    let mut winner = isa.splat(0.0);
    for tap in 1..TAPS {
        let value = isa.load(&values[starts[tap]]);
        winner = LaneOps::select(value.exceeds(best), isa.splat(tap as f32), winner);
        best = best.max(value);
    }
    for tap in 0..TAPS {
        let total = isa.load(&totals[starts[tap]]);
        let won = winner.equals(isa.splat(tap as f32));
        totals[starts[tap]] = isa.line(LaneOps::select(won, total + isa.load(slope), total));
    }
}
