//! Depthwise convolutions, in f32 on every back end. Each lane is a channel with its own filter, so
//! there is no matrix product: a run of pixels along a row sums over a list of taps in registers.

use std::ops::Range;

use super::rows::{Ring, covered, slices};
use crate::buffer::{Buffer, LANES, Line};
use crate::vector::isa::{AVX512_STRIP, Isa, LaneOps, vectorised};
use crate::vector::partials::add_partials;
use crate::vector::prefetch::Lookahead;
use crate::vector::sink::{Sink, Target};
use crate::vector::source::Source;
use crate::vector::strided::Strides;
use crate::vector::tasks::{Shared, for_each_task, part, with_scratch};
use crate::{Activation, Backward, Convolution, Shape, Window};

/// The pixels in a run. Their sums fill AVX2's registers, and keep two FMA units nearly busy.
const RUN: usize = 6;
/// Maps of 7, 14, 28 and 56 pixels, which images of 224 give, waste nothing with this run.
const LONG_RUN: usize = 7;
/// The rows under the window, for one block of groups, should stay within this of the L1 cache.
const RING_BYTES: usize = 24 << 10;
/// Each slice of the backward pass has a partial gradient to clear and to add.
const MOST_BACKWARD_SLICES: usize = 16;

/// Lays the weights out as `[group][tap]`.
pub(super) fn pack(convolution: Convolution, weights: &[f32], out: &mut Buffer) {
    let groups = convolution.outputs.div_ceil(LANES);
    let out = out.take(groups * convolution.window.taps());
    pack_into(convolution, weights, out);
}

fn pack_into(convolution: Convolution, weights: &[f32], out: &mut [Line]) {
    let taps = convolution.window.taps();
    for (tap, weights) in weights.chunks(convolution.outputs).enumerate() {
        for (group, weights) in weights.chunks(LANES).enumerate() {
            out[group * taps + tap] = Line::padded(weights);
        }
    }
}

/// A tap that a row of pixels meets.
#[derive(Clone, Copy)]
struct Tap {
    /// Its place in the filter.
    index: usize,
    /// The line of the ring that the first pixel's first group meets.
    start: usize,
}

/// The groups that a pass takes at a time, and the ring of rows that it reads them into.
#[derive(Clone, Copy)]
struct Blocks {
    window: Window,
    /// That of the rows in the ring.
    shape: Shape,
    groups: usize,
}

impl Blocks {
    fn new(window: Window, shape: Shape) -> Self {
        let pixels = Ring::size(window.kernel, shape.width + 2 * window.padding());
        let fitting = RING_BYTES / (pixels * size_of::<Line>());
        // Two groups of bf16 are a cache line of the maps.
        let groups = (1 << fitting.max(2).ilog2()).min(shape.groups());
        Self {
            window,
            shape,
            groups,
        }
    }

    /// The pixels in a row of the ring: the padding, and room for the last run to overshoot.
    fn padded_width(&self) -> usize {
        self.shape.width + 2 * self.window.padding() + LONG_RUN * self.window.stride
    }

    fn ring_size(&self) -> usize {
        Ring::size(self.window.kernel, self.padded_width() * self.groups)
    }

    /// Runs `work(ring, image, groups)` on each block of each image, and keeps a ring for as long
    /// as the blocks have one width.
    fn for_each(
        &self,
        images: Range<usize>,
        memory: &mut [Line],
        work: &mut dyn FnMut(&mut Ring<'_>, usize, Range<usize>),
    ) {
        let kernel = self.window.kernel;
        let total = self.shape.groups();
        let whole = total - total % self.groups;
        let (memory, rest) = memory.split_at_mut(self.ring_size());
        let mut ring = Ring::new(memory, kernel, self.padded_width() * self.groups);
        let mut last_ring = Ring::new(rest, kernel, self.padded_width() * (total - whole));
        for image in images {
            for first in (0..whole).step_by(self.groups) {
                work(&mut ring, image, first..first + self.groups);
            }
            if whole < total {
                work(&mut last_ring, image, whole..total);
            }
        }
    }

    fn slide<I: Isa>(
        &self,
        isa: I,
        source: &Source<'_>,
        ring: &mut Ring<'_>,
        (image, rows): (usize, Range<usize>),
        groups: &Range<usize>,
    ) {
        let margin = self.window.padding() * groups.len();
        let key = image * self.shape.groups() + groups.start;
        ring.slide(key, rows, |y, row| {
            source.read_row(isa, image, y, groups.clone(), &mut row[margin..]);
        });
    }
}

/// Has the maps of the image after `image` loaded during this one, whose work is `rows` of each
/// group.
fn look_ahead<I: Isa>(
    source: &Source<'_>,
    sink: &Sink<'_, I>,
    (image, rows): (usize, usize),
    lookahead: &mut Lookahead,
) {
    let shape = source.shape();
    lookahead.clear();
    if image + 1 < shape.images {
        source.look_ahead::<I>(image + 1, 0..shape.height, lookahead);
        sink.look_ahead(image + 1, 0..rows, lookahead);
    }
    lookahead.spread_over(rows * shape.groups());
}

fn takes_long_runs(pixels: usize) -> bool {
    pixels.div_ceil(LONG_RUN) < pixels.div_ceil(RUN)
}

pub(super) fn forward<I: Isa>(
    isa: I,
    window: Window,
    input: Activation<'_>,
    filter: &[Line],
    target: Target<'_>,
) {
    let shape = target.shape;
    let height = input.shape().height;
    let source = Source::Activation(input);
    let blocks = Blocks::new(window, input.shape());
    let slices = slices(shape, shape.images);
    let sizes = [
        2 * blocks.ring_size(),
        (shape.width + LONG_RUN) * blocks.groups,
    ];
    target.fill(isa, slices, |sink| {
        for_each_task(slices, &|slice| {
            let mut lookahead = Lookahead::default();
            let mut taps = Vec::new();
            with_scratch(sizes, |[rings, out]| {
                let images = part(shape.images, slices, slice);
                blocks.for_each(images, rings, &mut |ring, image, groups| {
                    if groups.start == 0 {
                        look_ahead(&source, sink, (image, shape.height), &mut lookahead);
                    }
                    let count = groups.len();
                    for y in 0..shape.height {
                        let rows = covered(window, y, height);
                        blocks.slide(isa, &source, ring, (image, rows.clone()), &groups);
                        taps.clear();
                        for row in rows {
                            let ky = row + window.padding() - y * window.stride;
                            taps.extend((0..window.kernel).map(|kx| Tap {
                                index: ky * window.kernel + kx,
                                start: ring.start(row) + kx * count,
                            }));
                        }
                        let row = Row {
                            ring: ring.lines,
                            taps: &taps,
                            filter: &filter[groups.start * window.taps()..],
                            filter_length: window.taps(),
                            groups: count,
                            pixels: shape.width,
                            stride: window.stride,
                        };
                        // Only AVX-512 has the registers for a row of weights.
                        let shares_loads = I::STRIP == AVX512_STRIP && window.stride == 1;
                        let forward = match window.kernel {
                            _ if !takes_long_runs(row.pixels) => Row::forward::<I, RUN, 1>,
                            3 if shares_loads => Row::forward::<I, LONG_RUN, 3>,
                            5 if shares_loads => Row::forward::<I, LONG_RUN, 5>,
                            _ => Row::forward::<I, LONG_RUN, 1>,
                        };
                        forward(&row, isa, out, &mut lookahead);
                        let strides = Strides::channels_last(count);
                        // SAFETY: each slice has its own images.
                        unsafe { sink.write_row(slice, image, y, groups.clone(), out, strides) };
                    }
                });
            });
        });
    });
}

/// Each input pixel gathers from the outputs that read it. The same products, with the pixel's
/// value in place of the weight, give the weights' gradient.
pub(super) fn backward<I: Isa>(
    isa: I,
    pass: Backward<'_>,
    memory: &mut Buffer,
    weight_gradient: &mut [f32],
    target: Target<'_>,
) {
    let window = pass.convolution.window;
    let input = Source::Activation(super::block(pass.input));
    let gradient = Source::Gradient(pass.gradient);
    let shape = input.shape();
    let blocks = Blocks::new(window, gradient.shape());
    let slices = slices(shape, shape.images.min(MOST_BACKWARD_SLICES));
    let length = shape.groups() * window.taps();
    let (filter, partials) = memory.zeroed((1 + slices) * length).split_at_mut(length);
    pack_into(pass.convolution, pass.weights, filter);

    let row_size = (shape.width + LONG_RUN * window.stride) * blocks.groups;
    let sizes = [2 * blocks.ring_size(), row_size, row_size];
    let shared = Shared::new(partials);
    target.fill(isa, slices, |sink| {
        for_each_task(slices, &|slice| {
            // SAFETY: each task has its own partial gradient.
            let partial = unsafe { shared.run(slice * length, length) };
            let mut lookahead = Lookahead::default();
            let mut taps = Vec::new();
            with_scratch(sizes, |[rings, values, out]| {
                let images = part(shape.images, slices, slice);
                blocks.for_each(images, rings, &mut |ring, image, groups| {
                    if groups.start == 0 {
                        look_ahead(&gradient, sink, (image, shape.height), &mut lookahead);
                    }
                    let count = groups.len();
                    let first_tap = groups.start * window.taps();
                    // A run that overshoots must add nothing to the weights' gradient.
                    values[shape.width * count..].fill(Line::default());
                    for y in 0..shape.height {
                        let rows = readers(window, y, blocks.shape.height);
                        blocks.slide(isa, &gradient, ring, (image, rows.clone()), &groups);
                        input.read_row(isa, image, y, groups.clone(), values);
                        // Pixels that are a stride apart meet the same taps.
                        for x in 0..window.stride.min(shape.width) {
                            list_readers(window, ring, count, [y, x], rows.clone(), &mut taps);
                            let row = Row {
                                ring: ring.lines,
                                taps: &taps,
                                filter: &filter[first_tap..],
                                filter_length: window.taps(),
                                groups: count,
                                pixels: (shape.width - x).div_ceil(window.stride),
                                stride: window.stride,
                            };
                            let values = &values[x * count..];
                            let out = &mut out[x * count..];
                            let partial = &mut partial[first_tap..];
                            if takes_long_runs(row.pixels) {
                                row.backward::<I, LONG_RUN>(isa, values, out, partial);
                            } else {
                                row.backward::<I, RUN>(isa, values, out, partial);
                            }
                        }
                        lookahead.advance(count);
                        let strides = Strides::channels_last(count);
                        // SAFETY: each slice has its own images.
                        unsafe { sink.write_row(slice, image, y, groups.clone(), out, strides) };
                    }
                });
            });
        });
    });
    let taps = window.taps();
    add_partials(
        partials,
        slices,
        &|tap| tap,
        taps,
        shape.channels,
        weight_gradient,
    );
}

/// The output rows, of `height`, whose windows cover input row `y`.
fn readers(window: Window, y: usize, height: usize) -> Range<usize> {
    let first = y.saturating_sub(window.padding()).div_ceil(window.stride);
    first..height.min((y + window.padding()) / window.stride + 1)
}

/// Lists the taps by which output `rows` read the input pixel at `[y, x]`.
fn list_readers(
    window: Window,
    ring: &Ring<'_>,
    groups: usize,
    [y, x]: [usize; 2],
    rows: Range<usize>,
    taps: &mut Vec<Tap>,
) {
    let padding = window.padding();
    // The last output column that reads the pixel, counted from the ring's padding, and its tap.
    let last_column = (x + padding) / window.stride + padding;
    let first_kx = (x + padding) % window.stride;
    taps.clear();
    for row in rows {
        let ky = y + padding - row * window.stride;
        let mut kx = first_kx;
        let mut start = ring.start(row) + last_column * groups;
        while kx < window.kernel {
            let index = ky * window.kernel + kx;
            taps.push(Tap { index, start });
            kx += window.stride;
            start = start.wrapping_sub(groups);
        }
    }
}

/// A row of pixels that meet the same taps, for a block of groups.
struct Row<'a> {
    ring: &'a [Line],
    taps: &'a [Tap],
    /// `[group][tap]`, from the block's first group.
    filter: &'a [Line],
    filter_length: usize,
    groups: usize,
    pixels: usize,
    stride: usize,
}

impl Row<'_> {
    /// Checks every tap once, for pixels that are `step` lines of the ring apart.
    #[inline(always)]
    fn check(&self, run: usize, step: usize) {
        let reach = (self.pixels.next_multiple_of(run) - 1) * step + self.groups;
        assert!(self.groups * self.filter_length <= self.filter.len());
        for tap in self.taps {
            assert!(tap.index < self.filter_length && tap.start + reach <= self.ring.len());
        }
    }

    /// Writes `out[x][group]`, up to whole runs. With a stride of one, each `SPAN` neighbouring taps
    /// share the values that are loaded for them.
    #[inline(never)]
    fn forward<I: Isa, const PIXELS: usize, const SPAN: usize>(
        &self,
        isa: I,
        out: &mut [Line],
        lookahead: &mut Lookahead,
    ) {
        let step = self.stride * self.groups;
        self.check(PIXELS, step);
        vectorised!(isa, {
            for group in 0..self.groups {
                lookahead.advance(1);
                let filter = self.filter[group * self.filter_length..].as_ptr();
                for x in (0..self.pixels).step_by(PIXELS) {
                    let first = self.ring.as_ptr().wrapping_add(x * step + group);
                    let mut sums = [isa.splat(0.0); PIXELS];
                    for taps in self.taps.as_chunks::<SPAN>().0 {
                        let mut weights = [isa.splat(0.0); SPAN];
                        // SAFETY: `check` covers every tap, pixel and group. The taps of a span
                        // are a step apart.
                        unsafe {
                            for kx in 0..SPAN {
                                weights[kx] = isa.load(&*filter.add(taps[kx].index));
                            }
                            let first = first.add(taps[0].start);
                            for kx in 0..SPAN {
                                for nth in 0..PIXELS {
                                    let value = isa.load(&*first.add((nth + kx) * step));
                                    sums[nth] = LaneOps::mul_add(value, weights[kx], sums[nth]);
                                }
                            }
                        }
                    }
                    for nth in 0..PIXELS {
                        out[(x + nth) * self.groups + group] = isa.line(sums[nth]);
                    }
                }
            }
        });
    }

    /// The ring holds the gradient. `values` and `out` are the input and its gradient, in which the
    /// pixels lie a stride apart. `partial` is laid out like the filter.
    #[inline(never)]
    fn backward<I: Isa, const PIXELS: usize>(
        &self,
        isa: I,
        values: &[Line],
        out: &mut [Line],
        partial: &mut [Line],
    ) {
        let step = self.groups;
        let spacing = self.stride * self.groups;
        self.check(PIXELS, step);
        assert!(self.groups * self.filter_length <= partial.len());
        vectorised!(isa, {
            for x in (0..self.pixels).step_by(PIXELS) {
                for group in 0..self.groups {
                    let filter = self.filter[group * self.filter_length..].as_ptr();
                    let partial = partial[group * self.filter_length..].as_mut_ptr();
                    let first = self.ring.as_ptr().wrapping_add(x * step + group);
                    let mut sums = [isa.splat(0.0); PIXELS];
                    let mut inputs = sums;
                    for nth in 0..PIXELS {
                        inputs[nth] = isa.load(&values[(x + nth) * spacing + group]);
                    }
                    for tap in self.taps {
                        // SAFETY: `check` and the assertion cover every tap, pixel and group.
                        unsafe {
                            let weight = isa.load(&*filter.add(tap.index));
                            let first = first.add(tap.start);
                            let mut total = isa.load(&*partial.add(tap.index));
                            for nth in 0..PIXELS {
                                let slope = isa.load(&*first.add(nth * step));
                                sums[nth] = LaneOps::mul_add(slope, weight, sums[nth]);
                                total = LaneOps::mul_add(slope, inputs[nth], total);
                            }
                            *partial.add(tap.index) = isa.line(total);
                        }
                    }
                    for nth in 0..PIXELS {
                        out[(x + nth) * spacing + group] = isa.line(sums[nth]);
                    }
                }
            }
        });
    }
}
