//! The gradient of a convolution's weights: `Gᵀ [Σ_tiles (Bᵀ d B) ⊙ (A y Aᵀ)] G`.

use std::ops::Range;

use rayon::prelude::*;

use super::gemm::Product;
use super::isa::{Isa, vectorised};
use super::source::{Source, Window};
use super::tasks::{Shared, for_each_task, part, pieces, with_scratch};
use super::winograd::{Layout, POINTS, gather_taps, transform_gradient_pair, transform_input_pair};
use crate::Shape;
use crate::block::TAPS;
use crate::buffer::{Buffer, LANES, Line};

/// The partial gradients of all slices together stay below this, so that adding them costs little.
const PARTIAL_BYTES: usize = 4 << 20;
/// A slice has at least this many pixels, to pay for transforming and adding its partial gradient.
const PIXELS_IN_SLICE: usize = 2048;
/// Enough slices to feed 32 threads before channels are split.
const MOST_SLICES: usize = 64;
/// Groups of channels on each side of a task's block, largest first. Sixteen planes of 256 × 256
/// totals are 4 MiB, about a core's share of the L3 cache.
const BLOCK_SIDES: [usize; 4] = [16, 8, 4, 2];
/// Packed words of depth in a chunk. For a strip of four groups they take 24 KiB of a 32 KiB L1.
const WORDS_IN_CHUNK: usize = 96;
/// The most pairs of groups whose totals, 256 KiB, stay in the L2 cache beside the planes. Totals
/// are read and written once a chunk, so a wider layer takes chunks that are twice as deep.
const CACHED_TOTALS: usize = 16;

/// A task sums one slice of the images for one block of input and output channels.
struct Pass<'a, I> {
    isa: I,
    input: &'a Source<'a>,
    gradient: &'a Source<'a>,
    shape: Shape,
    output_groups: usize,
    /// `[slice][tap][input][output group]`
    partials: Shared<'a, Line>,
}

pub(super) fn weight_gradient<I: Isa>(
    isa: I,
    input: &Source<'_>,
    gradient: &Source<'_>,
    scratch: &mut Buffer,
    out: &mut [f32],
) {
    let shape = input.shape();
    let input_groups = shape.groups();
    let output_groups = gradient.shape().groups();
    let lines = TAPS * shape.channels * output_groups;
    let bands = shape.images.div_ceil(I::DEPTH) * shape.height.div_ceil(2);
    let slices = (PARTIAL_BYTES / (lines * size_of::<Line>()))
        .min(shape.pixels() / PIXELS_IN_SLICE)
        .min(bands);
    let slices = 1 << slices.clamp(1, MOST_SLICES).ilog2();
    // Smaller blocks repeat more transforms, but they feed more threads and change no sum's order.
    let mut input_blocks = 0;
    let mut output_blocks = 0;
    for side in BLOCK_SIDES {
        input_blocks = input_groups.div_ceil(side);
        output_blocks = output_groups.div_ceil(side);
        if slices * input_blocks * output_blocks >= 2 * rayon::current_num_threads() {
            break;
        }
    }
    let blocks = input_blocks * output_blocks;

    let partials = scratch.take(slices * lines);
    let pass = Pass {
        isa,
        input,
        gradient,
        shape,
        output_groups,
        partials: Shared::new(partials),
    };
    for_each_task(slices * blocks, &|task| {
        let slice = task / blocks;
        let block = task % blocks;
        let inputs = part(input_groups, input_blocks, block / output_blocks);
        let outputs = part(output_groups, output_blocks, block % output_blocks);
        pass.run(slice, part(bands, slices, slice), inputs, outputs);
    });
    add_partials(partials, gradient.shape().channels, |row| row, out);
}

/// `out[row] = Σ_slice partials[slice][source_row(row)]`, without the padding channels.
pub(super) fn add_partials(
    partials: &[Line],
    outputs: usize,
    source_row: impl Fn(usize) -> usize + Sync,
    out: &mut [f32],
) {
    let padded = outputs.next_multiple_of(LANES);
    let rows = out.len() / outputs;
    out.par_chunks_mut(outputs)
        .enumerate()
        .with_min_len(16)
        .for_each(|(row, out)| {
            out.fill(0.0);
            for slice in bytemuck::cast_slice::<Line, f32>(partials).chunks(rows * padded) {
                for (out, partial) in out.iter_mut().zip(&slice[source_row(row) * padded..]) {
                    *out += partial;
                }
            }
        });
}

impl<I: Isa> Pass<'_, I> {
    fn run(&self, slice: usize, bands: Range<usize>, inputs: Range<usize>, outputs: Range<usize>) {
        let isa = self.isa;
        let tiles = self.shape.width.div_ceil(2);
        let bands_in_image = self.shape.height.div_ceil(2);
        let is_wide = self.shape.groups() * self.output_groups > CACHED_TOTALS;
        let words_in_chunk = WORDS_IN_CHUNK * if is_wide { 2 } else { 1 };
        let bands_in_chunk = (words_in_chunk / tiles).max(1);
        // Odd strides spread the rows and planes over the cache sets.
        let layout = |groups: usize| {
            let stride = if groups > 2 { groups | 1 } else { groups };
            Layout {
                tiles,
                groups,
                stride,
                plane: (bands_in_chunk * tiles * stride) | 1,
            }
        };
        let left = layout(inputs.len());
        let right = layout(outputs.len());
        let rows = (inputs.len() * LANES).min(self.shape.channels - inputs.start * LANES);
        let total_plane = (rows * outputs.len()) | 1;
        let input_window = Window::size(self.shape, left.groups);
        let gradient_window = Window::size(self.shape, right.groups);
        let sizes = [
            input_window,
            input_window,
            gradient_window,
            gradient_window,
            POINTS * left.plane,
            POINTS * right.plane,
            POINTS * total_plane,
        ];
        with_scratch(
            sizes,
            |[a0, a1, b0, b1, left_planes, right_planes, totals]| {
                let mut input_windows =
                    [a0, a1].map(|memory| Window::new(self.input, inputs.clone(), memory));
                let mut gradient_windows =
                    [b0, b1].map(|memory| Window::new(self.gradient, outputs.clone(), memory));
                for chunk in pieces(bands.clone(), bands_in_chunk) {
                    for (nth, band) in chunk.clone().enumerate() {
                        let image = band / bands_in_image * I::DEPTH;
                        let tile_row = band % bands_in_image;
                        let rows = pair(isa, &mut input_windows, image, tile_row);
                        transform_input_pair(
                            isa,
                            rows,
                            left,
                            &mut left_planes[nth * tiles * left.stride..],
                        );
                        let rows = pair(isa, &mut gradient_windows, image, tile_row);
                        transform_gradient_pair(
                            isa,
                            rows,
                            right,
                            &mut right_planes[nth * tiles * right.stride..],
                        );
                    }
                    for point in 0..POINTS {
                        let product = Product {
                            rows,
                            groups: outputs.len(),
                            depth: chunk.len() * tiles,
                            left: bytemuck::cast_slice(&left_planes[point * left.plane..]),
                            left_row_stride: 1,
                            left_depth_stride: left.stride * LANES,
                            right: &right_planes[point * right.plane..],
                            right_stride: right.stride,
                            out_stride: outputs.len(),
                            accumulate: chunk.start > bands.start,
                        };
                        product.run::<I, true>(isa, &mut totals[point * total_plane..]);
                    }
                }
                self.write_taps(
                    totals,
                    slice,
                    inputs.start * LANES..inputs.start * LANES + rows,
                    outputs,
                );
            },
        );
    }

    /// Transforms `totals[point][input][output group]` back to the nine taps.
    fn write_taps(
        &self,
        totals: &[Line],
        slice: usize,
        inputs: Range<usize>,
        outputs: Range<usize>,
    ) {
        let isa = self.isa;
        let plane = totals.len() / POINTS;
        vectorised!(isa, {
            for (row, input) in inputs.enumerate() {
                for (column, group) in outputs.clone().enumerate() {
                    let mut halves = [[isa.splat(0.0); 3]; 4];
                    for (y, half) in halves.iter_mut().enumerate() {
                        let mut points = [isa.splat(0.0); 4];
                        for (x, point) in points.iter_mut().enumerate() {
                            *point = isa
                                .load(&totals[(4 * y + x) * plane + row * outputs.len() + column]);
                        }
                        *half = gather_taps::<I>(points);
                    }
                    for x in 0..3 {
                        let taps = gather_taps::<I>([
                            halves[0][x],
                            halves[1][x],
                            halves[2][x],
                            halves[3][x],
                        ]);
                        for (y, tap) in taps.into_iter().enumerate() {
                            let at = ((slice * TAPS + 3 * y + x) * self.shape.channels + input)
                                * self.output_groups
                                + group;
                            // SAFETY: tasks differ in their slice, their inputs or their outputs.
                            unsafe { *self.partials.at(at) = isa.line(tap) };
                        }
                    }
                }
            }
        });
    }
}

/// The rows of the images that share packed words: two with bf16, and one, given twice, with f32.
fn pair<'a, I: Isa>(
    isa: I,
    windows: &'a mut [Window<'_>; 2],
    image: usize,
    tile_row: usize,
) -> [[&'a [Line]; 4]; 2] {
    let [first, second] = windows;
    let first = first.rows(isa, image, tile_row);
    if I::DEPTH == 2 {
        [first, second.rows(isa, image + 1, tile_row)]
    } else {
        [first, first]
    }
}
