//! The edge of the convolution blocks: an activation to plain f32 values, and their gradient back.

use rayon::prelude::*;

use super::isa::Isa;
use super::sink::Target;
use super::source::Source;
use super::strided::Strides;
use super::tasks::{MAX_SLICES, for_each_task, part, with_scratch};
use crate::buffer::{LANES, Line};
use crate::{Activation, Shape};

/// A task takes at least this many rows, to pay for handing it to a thread.
const ROWS_IN_TASK: usize = 8;

/// Writes `out[image][y][x][channel]`.
pub(super) fn forward<I: Isa>(isa: I, activation: Activation<'_>, out: &mut [f32]) {
    let shape = activation.shape();
    assert_eq!(out.len(), shape.values());
    let source = Source::Activation(activation);
    let rows = out.par_chunks_mut(shape.width * shape.channels).enumerate();
    rows.with_min_len(ROWS_IN_TASK).for_each(|(row, out)| {
        with_scratch([shape.width * shape.groups()], |[lines]| {
            let image = row / shape.height;
            source.read_row(isa, image, row % shape.height, 0..shape.groups(), lines);
            let pixels = out.chunks_mut(shape.channels);
            for (group, line) in pixels.flat_map(|pixel| pixel.chunks_mut(LANES)).zip(lines) {
                line.write_to(group);
            }
        });
    });
}

/// Carries `gradient`, which is `[image][y][x][channel]` of `shape`, into `target`.
pub(super) fn backward<I: Isa>(isa: I, shape: Shape, gradient: &[f32], target: Target<'_>) {
    let rows = shape.images * shape.height;
    let length = shape.width * shape.channels;
    let slices = rows.div_ceil(ROWS_IN_TASK).min(MAX_SLICES);
    let strides = Strides::channels_last(shape.groups());
    target.fill(isa, slices, |sink| {
        for_each_task(slices, &|slice| {
            with_scratch([shape.width * shape.groups()], |[lines]| {
                for row in part(rows, slices, slice) {
                    let pixels = gradient[row * length..][..length].chunks(shape.channels);
                    let groups = pixels.flat_map(|pixel| pixel.chunks(LANES));
                    for (line, group) in lines.iter_mut().zip(groups) {
                        *line = Line::padded(group);
                    }
                    let image = row / shape.height;
                    let y = row % shape.height;
                    // SAFETY: each slice has its own rows.
                    unsafe { sink.write_row(slice, image, y, 0..shape.groups(), lines, strides) };
                }
            });
        });
    });
}
