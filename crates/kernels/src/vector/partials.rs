//! Splitting a weight gradient into tasks, and adding up their results.
//!
//! A task sums one slice of the images for one block of input and output channels.

use std::ops::Range;

use rayon::prelude::*;

use super::tasks::{for_each_task, is_balanced, part};
use crate::Shape;
use crate::buffer::{LANES, Line};

/// The partial gradients of all slices together stay below this, so that adding them costs little.
const PARTIAL_BYTES: usize = 5 << 20;
/// A slice has at least this many pixels, to pay for transforming and adding its partial gradient.
const PIXELS_IN_SLICE: usize = 2048;
/// Enough slices to feed 64 threads before channels are split.
const MOST_SLICES: usize = 64;
/// Rows of the gradient that one task adds up, to pay for handing it to a thread.
const ROWS_IN_TASK: usize = 16;

/// How many slices to cut `units` of work into, when each has a partial gradient of `lines`. It is
/// a power of two, as the number of threads usually is.
pub(super) fn slices(shape: Shape, units: usize, lines: usize) -> usize {
    let most = (PARTIAL_BYTES / (lines * size_of::<Line>()))
        .min(shape.pixels() / PIXELS_IN_SLICE)
        .min(units);
    1 << most.clamp(1, MOST_SLICES).ilog2()
}

/// Runs `task(slice, inputs, outputs)` over blocks of at most `side` × `side` units of channels.
///
/// Smaller blocks read the maps more often, but they feed more threads and change no sum's order.
pub(super) fn for_each_block(
    slices: usize,
    [inputs, outputs]: [usize; 2],
    side: usize,
    task: &(dyn Fn(usize, Range<usize>, Range<usize>) + Sync),
) {
    let mut input_blocks = inputs.div_ceil(side);
    let mut output_blocks = outputs.div_ceil(side);
    while !is_balanced(slices * input_blocks * output_blocks) {
        let block_inputs = inputs / input_blocks;
        let block_outputs = outputs / output_blocks;
        if block_inputs.max(block_outputs) < 2 {
            break;
        } else if block_inputs > block_outputs {
            input_blocks *= 2;
        } else {
            output_blocks *= 2;
        }
    }
    let blocks = input_blocks * output_blocks;
    for_each_task(slices * blocks, &|index| {
        let block = index % blocks;
        let inputs = part(inputs, input_blocks, block / output_blocks);
        let outputs = part(outputs, output_blocks, block % output_blocks);
        task(index / blocks, inputs, outputs);
    });
}

/// `out[row][group] = Σ_slice partials[slice][start(row) + group · stride]`, without the padding
/// channels. A row has `outputs` values.
pub(super) fn add_partials(
    partials: &[Line],
    slices: usize,
    start: &(dyn Fn(usize) -> usize + Sync),
    stride: usize,
    outputs: usize,
    out: &mut [f32],
) {
    let lines_in_slice = partials.len() / slices;
    let rows = out.par_chunks_mut(outputs).enumerate();
    rows.with_min_len(ROWS_IN_TASK).for_each(|(row, out)| {
        let start = start(row);
        for (group, out) in out.chunks_mut(LANES).enumerate() {
            let mut total = Line::default();
            for slice in partials.chunks(lines_in_slice) {
                for (total, partial) in total.0.iter_mut().zip(slice[start + group * stride].0) {
                    *total += partial;
                }
            }
            total.write_to(out);
        }
    });
}
