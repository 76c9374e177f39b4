//! Both gradients of a dense convolution, from one reading of each chunk of its maps:
//! `weights += patchesᵀ · gradient` and `patches = gradient · weightsᵀ`.

use std::ops::Range;

use super::dense::{Writer, block_size};
use super::multiply::{Multiplication, Multiplier, Rows, clear_row_ends, row_stride};
use super::patches::{Patch, Patches};
use super::rows::{LINE_WORK, Scatter, covered, places, read_factors};
use crate::buffer::{Buffer, LANES, Line};
use crate::vector::isa::{Isa, vectorised};
use crate::vector::partials::add_partials;
use crate::vector::prefetch::Lookahead;
use crate::vector::sink::{Sink, Target};
use crate::vector::source::Source;
use crate::vector::square::transpose;
use crate::vector::tasks::{Shared, for_each_task, part, pieces, with_scratch};
use crate::{Backward, Input, Shape, Window};

/// The groups of a patch that a matrix unit has paired, and then multiplies in one run.
const GROUPS_IN_RUN: usize = 16;
/// The pixels whose patches' gradient is held at a time.
const PIXELS_IN_SCATTER: usize = 96;
/// A slice has at least this many pixels, to pay for adding its partial gradient.
const PIXELS_IN_SLICE: usize = 384;
/// The partial gradients of all slices together stay below this, unless there are only two.
const PARTIAL_BYTES: usize = 10 << 20;
const MOST_SLICES: usize = 64;

pub(super) fn backward<I: Isa>(
    multiplier: Multiplier<I>,
    backward: Backward<'_>,
    memory: &mut Buffer,
    weight_gradient: &mut [f32],
    target: Option<Target<'_>>,
) {
    let reads_pixels = matches!(backward.input, Input::Pixels(..));
    let patch = Patch::new(backward.convolution, reads_pixels);
    let shape = backward.gradient.raw.shape();
    // A partial gradient is `[factor, to whole groups][group of outputs]`.
    let partial_stride = shape.groups() | 1;
    let partial_length = patch.groups() * LANES * partial_stride;
    let partial_bytes = partial_length * size_of::<Line>();
    let most = (shape.pixels() / PIXELS_IN_SLICE).min(PARTIAL_BYTES / partial_bytes);
    // A power of two, as the number of threads usually is.
    let slices = 1 << most.clamp(2, MOST_SLICES).min(shape.images).ilog2();

    let filter_length = multiplier.filter_length(shape.groups() * LANES, patch.groups());
    let memory = memory.take(filter_length + slices * partial_length);
    let (filter, partials) = memory.split_at_mut(filter_length);
    if !reads_pixels {
        pack_transposed(multiplier, patch, backward, filter);
    }
    let pass = Pass {
        multiplier,
        input: backward.input,
        gradient: Source::Gradient(backward.gradient),
        patch,
        shape,
        filter,
        partial_stride,
        rows_in_chunk: multiplier.rows_in_chunk(shape.width, filter_length),
    };
    let shared = Shared::new(partials);
    let run = |sink: Option<&Sink<'_, I>>| {
        for_each_task(slices, &|slice| {
            let images = part(shape.images, slices, slice);
            // SAFETY: each task has its own slice, with its images and its partial gradient.
            unsafe {
                let partial = shared.run(slice * partial_length, partial_length);
                pass.run(sink, slice, images, partial);
            }
        });
    };
    match target {
        Some(target) => target.fill(multiplier.isa, slices, |sink| run(Some(sink))),
        None => run(None),
    }
    let start = |row| patch.factor(row) * partial_stride;
    add_partials(partials, slices, &start, 1, shape.channels, weight_gradient);
}

/// Packs `weightsᵀ`, whose depth is the outputs and whose columns are the factors of a patch.
fn pack_transposed<I: Isa>(
    multiplier: Multiplier<I>,
    patch: Patch,
    backward: Backward<'_>,
    out: &mut [Line],
) {
    let isa = multiplier.isa;
    let outputs = backward.convolution.outputs;
    let square = |line: usize, group: usize, words: &mut [Line; LANES]| {
        vectorised!(isa, {
            let rows = patch.weight_rows(group);
            words[rows.len()..].fill(Line::default());
            for (row, word) in rows.zip(words.iter_mut()) {
                let row = &backward.weights[row * outputs..][..outputs];
                let halves: &mut [I::Stored] = bytemuck::cast_slice_mut(std::slice::from_mut(word));
                for (half, out) in halves.iter_mut().enumerate() {
                    let first = outputs.min((line * I::DEPTH + half) * LANES);
                    *out = isa.narrow(isa.load_padded(&row[first..]));
                }
            }
            transpose(isa, words);
        });
    };
    let depth = outputs.next_multiple_of(LANES);
    multiplier.pack(depth, patch.groups(), &square, out);
}

struct Pass<'a, I> {
    multiplier: Multiplier<I>,
    input: Input<'a>,
    gradient: Source<'a>,
    patch: Patch,
    /// That of the gradient.
    shape: Shape,
    filter: &'a [Line],
    partial_stride: usize,
    rows_in_chunk: usize,
}

impl<I: Isa> Pass<'_, I> {
    /// # Safety
    /// Each task must have its own slice, and its own images.
    unsafe fn run(
        &self,
        sink: Option<&Sink<'_, I>>,
        slice: usize,
        images: Range<usize>,
        partial: &mut [Line],
    ) {
        let Self {
            multiplier,
            patch,
            shape,
            ..
        } = *self;
        let isa = multiplier.isa;
        let input_shape = self.input.shape();
        let pixels = self.rows_in_chunk * shape.width;
        let outputs = shape.groups() * LANES;
        let stride = row_stride::<I>(outputs);
        // The patches of a 1×1 convolution with no stride are its input, and need no adding up.
        let scatters = sink.is_some() && (patch.window.kernel > 1 || patch.window.stride > 1);
        let (sums_size, scatter_size) = if scatters {
            let sums = self.rows_in_scatter() * shape.width;
            let sums = sums.next_multiple_of(LANES) * (patch.groups() | 1);
            (sums, Scatter::size(patch.window, input_shape))
        } else {
            (block_size(pixels), 0)
        };
        let sizes = [
            Patches::<I>::size(patch, input_shape, pixels),
            // A product that starts at the last row reads a whole tile.
            (pixels + LANES) * stride,
            self.pairs_size(pixels),
            sums_size,
            scatter_size,
        ];
        let rows = images.start * shape.height..images.end * shape.height;
        let mut lookahead = Lookahead::default();
        with_scratch(sizes, |[patches, gradient, pairs, sums, scatter]| {
            let mut patches = Patches::new(isa, self.input, patch, patches);
            let mut scatter = scatters.then(|| Scatter::new(scatter, patch.window, input_shape));
            clear_row_ends::<I>(gradient, outputs);
            for chunk in pieces(rows.clone(), self.rows_in_chunk) {
                self.look_ahead(&patches, sink, chunk.clone(), &mut lookahead);
                let gradient = self.read_gradient(chunk.clone(), gradient, &mut lookahead);
                let left = patches.read(chunk.clone(), None, &mut lookahead);
                let out = (&mut *partial, chunk.start > rows.start);
                self.add_to_partial(left, gradient, pairs, out, &mut lookahead);

                let Some(sink) = sink else { continue };
                let writer = Writer {
                    multiplier,
                    filter: self.filter,
                    sink,
                    slice,
                    shape,
                };
                // SAFETY: by the caller's promise.
                unsafe {
                    match &mut scatter {
                        Some(scatter) => {
                            self.scatter(&writer, gradient, chunk, sums, scatter, &mut lookahead);
                        }
                        None => {
                            writer.write(gradient, chunk, 0..patch.groups(), sums, &mut lookahead);
                        }
                    }
                }
            }
        });
    }

    /// Has what the chunk after `chunk` needs loaded during `chunk`.
    fn look_ahead(
        &self,
        patches: &Patches<'_, I>,
        sink: Option<&Sink<'_, I>>,
        chunk: Range<usize>,
        lookahead: &mut Lookahead,
    ) {
        let Self {
            multiplier,
            patch,
            shape,
            ..
        } = *self;
        let next = chunk.end..(chunk.end + chunk.len()).min(shape.images * shape.height);
        lookahead.clear();
        for (image, y) in places(shape, next.clone()) {
            self.gradient.look_ahead::<I>(image, y..y + 1, lookahead);
        }
        let pixels = chunk.len() * shape.width;
        let mut work = chunk.len() * patches.row_work() + pixels * shape.groups() * LINE_WORK;
        work += multiplier.work(patch.factors(), shape.groups(), pixels);
        match sink {
            None => patches.look_ahead(next, lookahead),
            Some(sink) => {
                // The sink lists the input's raw values too.
                for (image, y) in places(shape, next) {
                    let rows = Scatter::completed(patch.window, y, self.input.shape().height);
                    sink.look_ahead(image, rows, lookahead);
                }
                work += multiplier.work(pixels, patch.groups(), shape.groups() * LANES);
                work += pixels * patch.groups() * LINE_WORK;
            }
        }
        lookahead.spread_over(work);
    }

    fn read_gradient<'a>(
        &self,
        rows: Range<usize>,
        lines: &'a mut [Line],
        lookahead: &mut Lookahead,
    ) -> Rows<'a> {
        let Shape { width, .. } = self.shape;
        let factors = self.shape.groups() * LANES;
        let stride = row_stride::<I>(factors);
        let isa = self.multiplier.isa;
        for (place, out) in places(self.shape, rows.clone()).zip(lines.chunks_mut(width * stride)) {
            let out = bytemuck::cast_slice_mut(out);
            read_factors(isa, &self.gradient, place, out, stride * I::DEPTH);
            lookahead.advance(width * self.shape.groups() * LINE_WORK);
        }
        Rows {
            fixed_point: None,
            lines,
            count: rows.len() * width,
            stride,
            factors,
        }
    }

    /// The lines of memory in which [`Self::add_to_partial`] pairs up to `pixels`.
    fn pairs_size(&self, pixels: usize) -> usize {
        if I::DEPTH == 1 {
            return 0;
        }
        let steps = pixels.div_ceil(2 * LANES);
        (steps * (self.shape.groups() | 1) + (steps | 1) * GROUPS_IN_RUN) * LANES
    }

    /// `partial (+)= patchesᵀ · gradient`. The depth is the pixels, so a word of bf16 factors must
    /// hold two pixels, where that of a row holds two channels.
    fn add_to_partial(
        &self,
        patches: Rows<'_>,
        gradient: Rows<'_>,
        pairs: &mut [Line],
        (partial, accumulate): (&mut [Line], bool),
        lookahead: &mut Lookahead,
    ) {
        let multiplier = self.multiplier;
        let groups = self.shape.groups();
        let product = Multiplication {
            rows: patches.factors,
            groups,
            depth: patches.count.div_ceil(I::DEPTH),
            left: bytemuck::cast_slice(patches.lines),
            left_row_stride: 1,
            left_depth_stride: patches.stride * LANES,
            right: gradient.lines,
            right_stride: gradient.stride,
            panel_stride: multiplier.panel(),
            out_stride: self.partial_stride,
            accumulate,
        };
        if I::DEPTH == 1 {
            return multiplier.run(&product, partial, lookahead);
        }

        let steps = product.depth.div_ceil(LANES);
        let right_stride = groups | 1;
        let (right, left) = pairs.split_at_mut(steps * LANES * right_stride);
        let layout = Pairs {
            transposed: false,
            line: right_stride,
            step: LANES * right_stride,
            group: 1,
        };
        pair_pixels(multiplier.isa, gradient, 0..groups, layout, right);
        // A matrix unit wants each factor's pixels in a row. The others take any strides.
        let transposed = multiplier.tiles.is_some();
        let line = if transposed { steps | 1 } else { 1 };
        let layout = Pairs {
            transposed,
            line,
            step: if transposed { 1 } else { LANES },
            group: LANES * (steps | 1),
        };
        let at_once = if transposed { GROUPS_IN_RUN } else { 1 };
        for first in (0..self.patch.groups()).step_by(at_once) {
            let block = first..self.patch.groups().min(first + at_once);
            pair_pixels(multiplier.isa, patches, block.clone(), layout, left);
            let product = Multiplication {
                rows: patches.factors.min(block.end * LANES) - first * LANES,
                left: bytemuck::cast_slice(left),
                left_row_stride: if transposed { line * LANES } else { 1 },
                left_depth_stride: if transposed { 1 } else { LANES },
                right,
                right_stride,
                ..product
            };
            let out = &mut partial[first * LANES * self.partial_stride..];
            multiplier.run(&product, out, lookahead);
        }
    }

    fn rows_in_scatter(&self) -> usize {
        (PIXELS_IN_SCATTER / self.shape.width).max(1)
    }

    /// Adds the gradient of each patch to that of the pixels under it (col2im).
    ///
    /// # Safety
    /// As for [`Scatter::flush`].
    unsafe fn scatter(
        &self,
        writer: &Writer<'_, '_, I>,
        gradient: Rows<'_>,
        chunk: Range<usize>,
        sums: &mut [Line],
        scatter: &mut Scatter<'_>,
        lookahead: &mut Lookahead,
    ) {
        let multiplier = self.multiplier;
        let width = self.shape.width;
        let groups = self.patch.groups();
        let stride = groups | 1;
        for rows in pieces(chunk.clone(), self.rows_in_scatter()) {
            let left = Rows {
                fixed_point: None,
                lines: &gradient.lines[(rows.start - chunk.start) * width * gradient.stride..],
                count: rows.len() * width,
                ..gradient
            };
            multiplier.apply_filter(left, self.filter, 0..groups, (sums, stride), lookahead);
            for (place, row) in places(self.shape, rows).zip(sums.chunks(width * stride)) {
                let patches = row.chunks(stride);
                let shape = self.input.shape();
                let window = self.patch.window;
                add_patches(multiplier.isa, window, shape, place.1, patches, scatter);
                // SAFETY: by the caller's promise.
                unsafe { scatter.flush(writer.sink, writer.slice, place) };
                lookahead.advance(width * groups * LINE_WORK);
            }
        }
    }
}

/// Adds the patches of output row `y` to the rows of `shape` that they came from.
fn add_patches<I: Isa>(
    isa: I,
    window: Window,
    shape: Shape,
    y: usize,
    patches: std::slice::Chunks<'_, Line>,
    scatter: &mut Scatter<'_>,
) {
    let groups = shape.groups();
    vectorised!(isa, {
        for ky in 0..window.kernel {
            let Some(y) = window.under(y, ky, shape.height) else {
                continue;
            };
            let row = scatter.ring.row_mut(y);
            for (x, patch) in patches.clone().enumerate() {
                let columns = covered(window, x, shape.width);
                let first_kx = columns.start + window.padding() - x * window.stride;
                let taps = &patch[(ky * window.kernel + first_kx) * groups..];
                let totals = &mut row[columns.start * groups..columns.end * groups];
                for (total, tap) in totals.iter_mut().zip(taps) {
                    *total = isa.line(isa.load(total) + isa.load(tap));
                }
            }
        }
    });
}

/// Where [`pair_pixels`] puts its squares of 16 pairs of pixels × 16 channels.
#[derive(Clone, Copy)]
struct Pairs {
    /// A line of a square is a channel, and not a pair.
    transposed: bool,
    /// Lines from one line of a square to the next, to the next 16 pairs, and to the next group.
    line: usize,
    step: usize,
    group: usize,
}

/// Packs `groups` of two rows of bf16 factors into each word, with zeros up to whole squares.
#[inline(never)]
fn pair_pixels<I: Isa>(
    isa: I,
    rows: Rows<'_>,
    groups: Range<usize>,
    layout: Pairs,
    out: &mut [Line],
) {
    let halves: &[[u16; LANES]] = bytemuck::cast_slice(rows.lines);
    let stride = 2 * rows.stride;
    let steps = rows.count.div_ceil(2 * LANES);
    assert!((rows.count - 1) * stride + groups.end <= halves.len());
    let last_square = (steps - 1) * layout.step + (groups.len() - 1) * layout.group;
    assert!(last_square + (LANES - 1) * layout.line < out.len());
    vectorised!(isa, {
        for step in 0..steps {
            for (column, group) in groups.clone().enumerate() {
                let mut square = [Line::default(); LANES];
                for pair in 0..LANES {
                    let mut factors = [&[0; LANES]; 2];
                    for half in 0..2 {
                        let row = 2 * (step * LANES + pair) + half;
                        if row < rows.count {
                            // SAFETY: the first assertion covers the last row and group.
                            factors[half] = unsafe { halves.get_unchecked(row * stride + group) };
                        }
                    }
                    let mut words = [0_u32; LANES];
                    for lane in 0..LANES {
                        words[lane] =
                            u32::from(factors[0][lane]) | u32::from(factors[1][lane]) << 16;
                    }
                    square[pair] = bytemuck::cast(words);
                }
                if layout.transposed {
                    transpose(isa, &mut square);
                }
                let start = step * layout.step + column * layout.group;
                for line in 0..LANES {
                    // SAFETY: the second assertion covers the last line of the last square.
                    unsafe { *out.get_unchecked_mut(start + line * layout.line) = square[line] };
                }
            }
        }
    });
}
