//! A dense convolution of any size and stride, forward: `out[pixel][output] = patches · filter`.

use std::ops::Range;

use super::multiply::{Multiplier, Rows};
use super::patches::{Patch, Patches};
use super::rows::{LINE_WORK, places};
use crate::buffer::{Buffer, LANES, Line};
use crate::vector::isa::{AVX512_STRIP, Isa, vectorised};
use crate::vector::prefetch::Lookahead;
use crate::vector::sink::{Sink, Target};
use crate::vector::strided::Strides;
use crate::vector::tasks::{MAX_SLICES, for_each_share, part, pieces, with_scratch};
use crate::{Convolution, GraphFilter, Input, Shape};

/// The groups of outputs that are multiplied and then written. It is a whole number of panels.
pub(super) const BLOCK: usize = AVX512_STRIP;
/// Rows of outputs from this width on are products long enough by themselves.
const WIDE_ROW: usize = 24;
/// A slice has this many chunks, since nothing is loaded ahead for its first.
const CHUNKS_IN_SLICE: usize = 8;
/// But slices are shorter where there would be fewer than this for the threads to share.
const FEWEST_SLICES: usize = 4;

pub(super) fn pack<I: Isa>(
    multiplier: Multiplier<I>,
    convolution: Convolution,
    weights: &[f32],
    reads_pixels: bool,
    out: &mut Buffer,
) {
    let isa = multiplier.isa;
    let patch = Patch::new(convolution, reads_pixels);
    let outputs = convolution.outputs;
    let groups = outputs.div_ceil(LANES);
    let square = |line: usize, group: usize, words: &mut [Line; LANES]| {
        vectorised!(isa, {
            for (half, words) in words.chunks_exact_mut(LANES / I::DEPTH).enumerate() {
                let rows = patch.weight_rows(line * I::DEPTH + half);
                for (nth, word) in words.iter_mut().enumerate() {
                    let mut factors = [isa.splat(0.0); 2];
                    for depth in 0..I::DEPTH {
                        let row = rows.start + nth * I::DEPTH + depth;
                        if row < rows.end {
                            let row = &weights[row * outputs..][..outputs];
                            factors[depth] = isa.load_padded(&row[group * LANES..]);
                        }
                    }
                    *word = isa.line(isa.pack(factors[0], factors[1]));
                }
            }
        });
    };
    let out = out.take(multiplier.filter_length(patch.factors(), groups));
    multiplier.pack(patch.factors(), groups, &square, out);
}

pub(super) fn forward<I: Isa>(
    multiplier: Multiplier<I>,
    convolution: Convolution,
    input: Input<'_>,
    filter: &GraphFilter,
    target: Target<'_>,
) {
    let shape = target.shape;
    let patch = Patch::new(convolution, matches!(input, Input::Pixels(..)));
    let filter_lines = multiplier.filter_length(patch.factors(), shape.groups());
    let rows = shape.images * shape.height;
    let fixed_point = filter.fixed_point.as_deref();
    let is_f32 = I::DEPTH == 1 && fixed_point.is_none();
    let in_place = is_f32 && patch.window.kernel > 1 && shape.width >= WIDE_ROW;
    let rows_in_chunk = multiplier.rows_in_chunk(shape.width, filter_lines);
    let chunks = rows.div_ceil(rows_in_chunk);
    let slices = (chunks / CHUNKS_IN_SLICE).clamp(FEWEST_SLICES, MAX_SLICES);
    let slices = slices.min(chunks).max(1);
    let pixels = rows_in_chunk * shape.width;
    let sizes = [
        Patches::<I>::size(patch, input.shape(), pixels),
        block_size(pixels),
    ];
    target.fill(multiplier.isa, slices, |sink| {
        for_each_share(slices, shape.groups(), BLOCK, &|slice, groups| {
            let writer = Writer {
                multiplier,
                filter: &filter.buffer,
                sink,
                slice,
                shape,
            };
            let chunks = part(chunks, slices, slice);
            let own_rows = chunks.start * rows_in_chunk..rows.min(chunks.end * rows_in_chunk);
            let mut lookahead = Lookahead::default();
            with_scratch(sizes, |[patches, block]| {
                let mut patches = Patches::new(multiplier.isa, input, patch, patches);
                for chunk in pieces(own_rows, rows_in_chunk) {
                    let next = chunk.end..rows.min(chunk.end + chunk.len());
                    lookahead.clear();
                    patches.look_ahead(next.clone(), &mut lookahead);
                    for (image, y) in places(shape, next) {
                        sink.look_ahead(image, y..y + 1, &mut lookahead);
                    }
                    let pixels = chunk.len() * shape.width;
                    let work = multiplier.work(pixels, groups.len(), patch.factors());
                    if in_place {
                        lookahead.spread_over(work);
                        for place in places(shape, chunk) {
                            let groups = groups.clone();
                            // SAFETY: tasks differ in their slice and rows, or in their groups.
                            unsafe {
                                writer.write_row(
                                    &mut patches,
                                    place,
                                    groups,
                                    block,
                                    &mut lookahead,
                                );
                            }
                        }
                        continue;
                    }
                    let writing = pixels * groups.len() * LINE_WORK;
                    lookahead.spread_over(chunk.len() * patches.row_work() + work + writing);
                    let left = patches.read(chunk.clone(), fixed_point, &mut lookahead);
                    // SAFETY: tasks differ in their slice and rows, or in their groups.
                    unsafe { writer.write(left, chunk, groups.clone(), block, &mut lookahead) };
                }
            });
        });
    });
}

/// The lines of memory that [`Writer::write`] needs for chunks of up to `pixels`.
pub(super) fn block_size(pixels: usize) -> usize {
    pixels.next_multiple_of(LANES) * BLOCK
}

/// Multiplies chunks of rows by a filter, and hands them to a sink.
pub(super) struct Writer<'a, 'b, I: Isa> {
    pub multiplier: Multiplier<I>,
    pub filter: &'a [Line],
    pub sink: &'a Sink<'b, I>,
    pub slice: usize,
    /// That of the rows.
    pub shape: Shape,
}

impl<I: Isa> Writer<'_, '_, I> {
    /// Multiplies one row's patches in place.
    ///
    /// # Safety
    /// As for [`Sink::write_row`].
    unsafe fn write_row(
        &self,
        patches: &mut Patches<'_, I>,
        (image, y): (usize, usize),
        groups: Range<usize>,
        block: &mut [Line],
        lookahead: &mut Lookahead,
    ) {
        let Self {
            multiplier,
            sink,
            slice,
            ..
        } = *self;
        for first in groups.clone().step_by(BLOCK) {
            let groups = first..groups.end.min(first + BLOCK);
            let strides = Strides::channels_last(groups.len());
            let product = multiplier.by_filter(self.filter, patches.factors(), groups.clone());
            patches.multiply_in_place(multiplier, product, (image, y), block, lookahead);
            // SAFETY: by the caller's promise.
            unsafe { sink.write_row(slice, image, y, groups, block, strides) };
        }
    }

    /// # Safety
    /// As for [`Sink::write_row`].
    pub(super) unsafe fn write(
        &self,
        left: Rows<'_>,
        rows: Range<usize>,
        groups: Range<usize>,
        block: &mut [Line],
        lookahead: &mut Lookahead,
    ) {
        let Self { sink, slice, .. } = *self;
        let width = self.shape.width;
        for first in groups.clone().step_by(BLOCK) {
            let groups = first..groups.end.min(first + BLOCK);
            let stride = groups.len();
            let out = (&mut *block, stride);
            self.multiplier
                .apply_filter(left, self.filter, groups.clone(), out, lookahead);
            let strides = Strides::channels_last(stride);
            let sums = block.chunks(width * stride);
            for ((image, y), sums) in places(self.shape, rows.clone()).zip(sums) {
                // SAFETY: by the caller's promise.
                unsafe { sink.write_row(slice, image, y, groups.clone(), sums, strides) };
                lookahead.advance(sums.len() * LINE_WORK);
            }
        }
    }
}
