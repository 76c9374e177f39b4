//! The first convolution. It reads too few channels to fill a vector, so it is a direct product
//! over 3×3 patches (im2col), always in f32.

use rayon::prelude::*;

use super::gemm::Product;
use super::isa::Isa;
use super::sink::Target;
use super::source::Source;
use super::tasks::{MAX_SLICES, for_each_task, part, with_scratch};
use super::weight_gradient::add_partials;
use crate::block::TAPS;
use crate::buffer::{Buffer, LANES, Line};
use crate::{Filter, Shape};

/// A slice has at least this many pixels, to pay for its task and its partial sums.
const PIXELS_IN_SLICE: usize = 512;

/// Swaps ky and kx in the index of a row of weights, since patches are ordered `[kx][ky][channel]`.
fn swap_axes(row: usize, channels: usize) -> usize {
    let tap = row / channels;
    (tap % 3 * 3 + tap / 3) * channels + row % channels
}

/// Lays the weights out as `[kx][ky][channel][output group]`.
pub(super) fn pack(weights: &[f32], filter: &mut Filter) {
    let Filter { reads, writes, .. } = *filter;
    let groups = writes.div_ceil(LANES);
    let packed = filter.buffer.take(TAPS * reads * groups);
    for (row, lines) in packed.chunks_mut(groups).enumerate() {
        let weights = &weights[swap_axes(row, reads) * writes..][..writes];
        for (line, group) in lines.iter_mut().zip(weights.chunks(LANES)) {
            *line = Line::padded(group);
        }
    }
}

/// The lines of memory that [`gather_patches`] needs.
fn patches_size(shape: Shape) -> usize {
    ((shape.width + 2) * 3 * shape.channels).div_ceil(LANES)
}

/// Lays the three rows around `row` out as `[x + 1][ky][channel]`, so that each pixel's patch is
/// one run, overlapping the next.
fn gather_patches<'a>(
    pixels: &[f32],
    shape: Shape,
    row: usize,
    memory: &'a mut [Line],
) -> &'a [f32] {
    memory.fill(Line::default());
    let patches: &mut [f32] = bytemuck::cast_slice_mut(memory);
    let channels = shape.channels;
    let length = shape.width * channels;
    for ky in (0..3).filter(|ky| (1..=shape.height).contains(&(row % shape.height + ky))) {
        let source = &pixels[(row + ky - 1) * length..][..length];
        for channel in 0..channels {
            let source = &source[channel..];
            let out = &mut patches[(3 + ky) * channels + channel..];
            for x in 0..shape.width {
                out[3 * x * channels] = source[x * channels];
            }
        }
    }
    patches
}

fn slices(shape: Shape) -> usize {
    let slices = (shape.pixels() / PIXELS_IN_SLICE).clamp(1, MAX_SLICES);
    slices.min(shape.images * shape.height)
}

pub(super) fn forward<I: Isa>(
    isa: I,
    pixels: &[f32],
    shape: Shape,
    filter: &Filter,
    target: Target<'_>,
) {
    let groups = target.shape.groups();
    let slices = slices(shape);
    let sizes = [patches_size(shape), shape.width * groups];
    target.fill(isa, slices, |sink| {
        for_each_task(slices, &|slice| {
            with_scratch(sizes, |[patches, out]| {
                for row in part(shape.images * shape.height, slices, slice) {
                    // out[x][output] = patches[x][tap and channel] · filter
                    let product = Product {
                        rows: shape.width,
                        groups,
                        depth: TAPS * shape.channels,
                        left: gather_patches(pixels, shape, row, patches),
                        left_row_stride: 3 * shape.channels,
                        left_depth_stride: 1,
                        right: &filter.buffer,
                        right_stride: groups,
                        out_stride: groups,
                        accumulate: false,
                    };
                    product.run::<I, false>(isa, out);
                    let image = row / shape.height;
                    // SAFETY: each slice has its own rows.
                    unsafe { sink.write_row(slice, image, row % shape.height, 0..groups, out) };
                }
            });
        });
    });
}

pub(super) fn weight_gradient<I: Isa>(
    isa: I,
    pixels: &[f32],
    shape: Shape,
    gradient: &Source<'_>,
    scratch: &mut Buffer,
    out: &mut [f32],
) {
    let groups = gradient.shape().groups();
    let slices = slices(shape);
    let patch = TAPS * shape.channels;
    let sizes = [patches_size(shape), shape.width * groups];
    let partials = scratch.zeroed(slices * patch * groups);
    let tasks = partials.par_chunks_mut(patch * groups).enumerate();
    tasks.for_each(|(slice, partial)| {
        with_scratch(sizes, |[patches, right]| {
            for row in part(shape.images * shape.height, slices, slice) {
                let image = row / shape.height;
                gradient.read_row(isa, image, row % shape.height, 0..groups, right);
                // partial[tap and channel][output] += patchesᵀ · gradient[x][output]
                let product = Product {
                    rows: patch,
                    groups,
                    depth: shape.width,
                    left: gather_patches(pixels, shape, row, patches),
                    left_row_stride: 1,
                    left_depth_stride: 3 * shape.channels,
                    right,
                    right_stride: groups,
                    out_stride: groups,
                    accumulate: true,
                };
                product.run::<I, false>(isa, partial);
            }
        });
    });
    let outputs = gradient.shape().channels;
    add_partials(partials, outputs, |row| swap_axes(row, shape.channels), out);
}
