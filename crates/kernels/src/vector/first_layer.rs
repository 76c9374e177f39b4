//! The first convolution. It reads too few channels to fill a vector, so it is a direct product
//! over 3×3 patches (im2col), always in f32.

use std::ops::Range;

use rayon::prelude::*;

use super::gemm::Product;
use super::isa::Isa;
use super::partials::add_partials;
use super::prefetch::Lookahead;
use super::sink::Target;
use super::source::Source;
use super::strided::Strides;
use super::tasks::{MAX_SLICES, for_each_task, part, with_scratch};
use crate::block::TAPS;
use crate::buffer::{Buffer, LANES, Line};
use crate::{Filter, Shape};

/// A slice has at least this many pixels, to pay for its task and its partial sums.
const PIXELS_IN_SLICE: usize = 512;
/// One row's product is shorter than a miss of the caches, so maps are loaded this far ahead.
const ROWS_AHEAD: usize = 2;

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
        let out = &mut patches[(3 + ky) * channels..];
        // A constant length makes each pixel's copy one or two moves.
        match channels {
            1 => spread_pixels(source, 1, out),
            3 => spread_pixels(source, 3, out),
            _ => spread_pixels(source, channels, out),
        }
    }
    patches
}

/// Copies each pixel of `row` to every third place of `out`.
#[inline(always)]
fn spread_pixels(row: &[f32], channels: usize, out: &mut [f32]) {
    for (pixel, out) in row
        .chunks_exact(channels)
        .zip(out.chunks_exact_mut(3 * channels))
    {
        out[..channels].copy_from_slice(pixel);
    }
}

/// The (image, rows) to load while `row` is multiplied.
fn row_ahead(shape: Shape, row: usize) -> (usize, Range<usize>) {
    let row = (row + ROWS_AHEAD).min(shape.images * shape.height - 1);
    let y = row % shape.height;
    (row / shape.height, y..y + 1)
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
    let strides = Strides::channels_last(groups);
    target.fill(isa, slices, |sink| {
        for_each_task(slices, &|slice| {
            let mut lookahead = Lookahead::default();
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
                    let (image, rows) = row_ahead(shape, row);
                    lookahead.clear();
                    sink.look_ahead(image, rows, &mut lookahead);
                    lookahead.spread_over(product.work());
                    product.run(isa.plain(), out, &mut lookahead);
                    let image = row / shape.height;
                    // SAFETY: each slice has its own rows.
                    unsafe {
                        sink.write_row(slice, image, row % shape.height, 0..groups, out, strides)
                    };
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
        let mut lookahead = Lookahead::default();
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
                let (image, rows) = row_ahead(shape, row);
                lookahead.clear();
                gradient.look_ahead::<I>(image, rows, &mut lookahead);
                lookahead.spread_over(product.work());
                product.run(isa.plain(), partial, &mut lookahead);
            }
        });
    });
    let outputs = gradient.shape().channels;
    let start = |row| swap_axes(row, shape.channels) * groups;
    add_partials(partials, slices, &start, 1, outputs, out);
}
