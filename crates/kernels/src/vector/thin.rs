//! The first convolution. It reads too few channels to fill a vector, so it is a direct product over 3×3 patches.

use super::gemm::Product;
use super::isa::Isa;
use super::sink::Target;
use super::source::Source;
use super::tasks::{MAX_SLICES, for_each_task, part, with_scratch};
use super::weight_gradient::add_partials;
use crate::buffer::{Buffer, LANES, Line};
use crate::{Filter, Shape};
use rayon::prelude::*;

/// Swaps ky and kx in the index of a row of weights, since patches are ordered `[kx][ky][channel]`.
fn swap_axes(row: usize, channels: usize) -> usize {
    let tap = row / channels;
    (tap % 3 * 3 + tap / 3) * channels + row % channels
}

pub(super) fn pack(weights: &[f32], filter: &mut Filter) {
    let (reads, writes, groups) = (filter.reads, filter.writes, filter.writes.div_ceil(LANES));
    for (row, out) in filter
        .buffer
        .take(9 * reads * groups)
        .chunks_mut(groups)
        .enumerate()
    {
        let weights = weights[swap_axes(row, reads) * writes..][..writes].chunks(LANES);
        out.iter_mut()
            .zip(weights)
            .for_each(|(out, group)| *out = Line::padded(group));
    }
}

fn patches_size(shape: Shape) -> usize {
    ((shape.width + 2) * 3 * shape.channels).div_ceil(LANES)
}

/// Lays three rows out as `[x + 1][ky][channel]`, so that each pixel's patch is one run, overlapping the next.
fn gather_patches<'a>(
    pixels: &[f32],
    shape: Shape,
    row: usize,
    memory: &'a mut [Line],
) -> &'a [f32] {
    memory.fill(Line::default());
    let (out, channels) = (
        bytemuck::cast_slice_mut::<Line, f32>(memory),
        shape.channels,
    );
    for ky in (0..3).filter(|ky| (1..=shape.height).contains(&(row % shape.height + ky))) {
        let source = &pixels[(row + ky - 1) * shape.width * channels..][..shape.width * channels];
        for channel in 0..channels {
            let (source, out) = (
                &source[channel..],
                &mut out[(3 + ky) * channels + channel..],
            );
            for x in 0..shape.width {
                out[3 * x * channels] = source[x * channels];
            }
        }
    }
    out
}

fn slices(shape: Shape) -> usize {
    (shape.pixels() / 512)
        .clamp(1, MAX_SLICES)
        .min(shape.images * shape.height)
}

pub(super) fn forward<I: Isa>(
    isa: I,
    pixels: &[f32],
    shape: Shape,
    filter: &Filter,
    target: Target<'_>,
) {
    let (groups, slices) = (target.shape.groups(), slices(shape));
    target.fill(isa, slices, |sink| {
        for_each_task(slices, &|slice| {
            with_scratch(
                [patches_size(shape), shape.width * groups],
                |[patches, out]| {
                    for row in part(shape.images * shape.height, slices, slice) {
                        let product = Product {
                            rows: shape.width,
                            groups,
                            depth: 9 * shape.channels,
                            left: gather_patches(pixels, shape, row, patches),
                            left_strides: (3 * shape.channels, 1),
                            right: &filter.buffer,
                            right_stride: groups,
                            out_stride: groups,
                            accumulate: false,
                        };
                        product.run::<I, false>(isa, out);
                        // SAFETY: each slice has its own rows.
                        unsafe {
                            sink.write_row(
                                slice,
                                row / shape.height,
                                row % shape.height,
                                0..groups,
                                out,
                            )
                        };
                    }
                },
            );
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
    let (groups, slices, rows) = (gradient.shape().groups(), slices(shape), 9 * shape.channels);
    let partials = scratch.zeroed(slices * rows * groups);
    partials
        .par_chunks_mut(rows * groups)
        .enumerate()
        .for_each(|(slice, partial)| {
            with_scratch(
                [patches_size(shape), shape.width * groups],
                |[patches, right]| {
                    for row in part(shape.images * shape.height, slices, slice) {
                        gradient.read_row(
                            isa,
                            row / shape.height,
                            row % shape.height,
                            0..groups,
                            right,
                        );
                        let product = Product {
                            rows,
                            groups,
                            depth: shape.width,
                            left: gather_patches(pixels, shape, row, patches),
                            left_strides: (1, 3 * shape.channels),
                            right,
                            right_stride: groups,
                            out_stride: groups,
                            accumulate: true,
                        };
                        product.run::<I, false>(isa, partial);
                    }
                },
            );
        });
    add_partials(
        partials,
        gradient.shape().channels,
        |row| swap_axes(row, shape.channels),
        out,
    );
}
