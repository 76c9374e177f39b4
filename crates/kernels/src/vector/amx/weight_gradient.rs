//! The gradient of a convolution's weights in the direct form:
//! `out[tap][input][output] = Σ_position rows[position][input] · gradient[position − tap][output]`.
//!
//! The sum runs over pixels, so a word pairs the same pixel of two images, and a member of a bundle
//! is such a pair. The input is transposed into left tiles. The gradient is the operand that the
//! taps shift, since it then moves by whole lines.

use std::ops::Range;

use super::bundle::{self, Chunk, Chunks, Ring};
use super::tiles::{Operand, Permit, Placement, Steps, TILE, Tiles};
use crate::Shape;
use crate::block::TAPS;
use crate::buffer::{Buffer, Line};
use crate::vector::Bf16;
use crate::vector::isa::{Isa, Lanes, vectorised};
use crate::vector::partials::{self, add_partials, for_each_block};
use crate::vector::prefetch::Lookahead;
use crate::vector::source::{RowWriter, Source};
use crate::vector::square::transpose;
use crate::vector::strided::{Strided, StridedMut, Strides};
use crate::vector::tasks::{Shared, part, with_scratch};

/// Pixels in a chunk. For a block's 32 channels on each side they take 32 KiB, so the nine taps
/// find them in the 48 KiB L1 cache.
const PIXELS_IN_CHUNK: usize = 256;
/// Streamed totals are read and written once a chunk, so it is longer: with 512 channels on each
/// side, half of the 2 MiB L2 cache.
const PIXELS_IN_STREAMED_CHUNK: usize = 512;
/// Pairs of groups on each side of a task's block: those 512 channels.
const BLOCK_SIDE: usize = 16;
/// Totals of up to this size stay in the L2 cache beside a chunk. Larger ones are streamed.
const CACHED_TOTALS_BYTES: usize = 640 << 10;
/// How full the tiles of a row must be. Long rows cost nothing here, so they are nearly full.
const FILL_PERCENT: usize = 95;
/// The input channels of two left tiles.
const PAIR: usize = 2 * TILE;

/// Writes a row as words whose first factors come from `first`, which is `[x][group]`.
struct Paired<'a> {
    first: &'a [Line],
    groups: usize,
    words: &'a mut [Line],
    strides: Strides,
}

impl RowWriter<Bf16> for Paired<'_> {
    #[inline(always)]
    fn column(&mut self, isa: Bf16, column: usize, width: usize) -> impl FnMut(usize, Lanes<Bf16>) {
        let first = Strided::new(self.first, column, self.groups, width);
        let start = column * self.strides.group;
        let mut out = StridedMut::new(self.words, start, self.strides.pixel, width);
        #[inline(always)]
        move |x, second| out.set(x, isa.line(isa.pack(isa.load(first.at(x)), second)))
    }
}

struct Pass<'a> {
    isa: Bf16,
    input: &'a Source<'a>,
    gradient: &'a Source<'a>,
    shape: Shape,
    chunks: Chunks,
    output_groups: usize,
    streams_totals: bool,
    /// `[slice][tap][pair of input groups][output group][input]`
    totals: Shared<'a, Line>,
}

pub(super) fn weight_gradient(
    isa: Bf16,
    permit: Permit,
    input: &Source<'_>,
    gradient: &Source<'_>,
    scratch: &mut Buffer,
    out: &mut [f32],
) {
    let shape = input.shape();
    let output_groups = gradient.shape().groups();
    let pairs = [shape.groups().div_ceil(2), output_groups.div_ceil(2)];
    let lines = TAPS * pairs[0] * output_groups * PAIR;
    let streams_totals = lines * size_of::<Line>() > CACHED_TOTALS_BYTES;
    let pixels = if streams_totals {
        PIXELS_IN_STREAMED_CHUNK
    } else {
        PIXELS_IN_CHUNK
    };
    let members = bundle::members(shape.width, pixels / 2 / shape.height, TILE, FILL_PERCENT);
    let chunks = Chunks::new(shape, 2 * members, pixels);
    let slices = partials::slices(shape, chunks.len(), lines);
    let totals = scratch.take(slices * lines);
    let pass = Pass {
        isa,
        input,
        gradient,
        shape,
        chunks,
        output_groups,
        streams_totals,
        totals: Shared::new(totals),
    };
    for_each_block(slices, pairs, BLOCK_SIDE, &|slice, inputs, outputs| {
        let chunks = part(chunks.len(), slices, slice);
        let inputs = 2 * inputs.start..shape.groups().min(2 * inputs.end);
        let outputs = 2 * outputs.start..output_groups.min(2 * outputs.end);
        permit.with_tiles(|tiles| pass.run(tiles, slice, chunks, inputs, outputs));
    });
    let start = |row: usize| {
        let input = row % shape.channels;
        let pair = row / shape.channels * pairs[0] + input / PAIR;
        pair * output_groups * PAIR + input % PAIR
    };
    add_partials(totals, slices, &start, PAIR, gradient.shape().channels, out);
}

/// What a task has read of one chunk.
struct Operands<'a> {
    /// `[input group][row][tile][line]`
    inputs: &'a [Line],
    /// Lines from one group of `inputs` to the next.
    input_plane: usize,
    gradient: &'a Ring<'a>,
    /// Each tap's steps, for the first group of each operand.
    steps: &'a [Steps; TAPS],
}

impl Operands<'_> {
    fn steps_in_block(&self) -> usize {
        self.steps.iter().map(Steps::len).sum()
    }
}

/// The totals that one task owns. A block is two of its input groups by two of its output groups.
struct Task {
    slice: usize,
    inputs: Range<usize>,
    outputs: Range<usize>,
}

impl Task {
    fn blocks(&self) -> usize {
        self.inputs.len().div_ceil(2) * self.outputs.len().div_ceil(2)
    }

    /// The first input group and output group of a block, counted from the task's.
    fn corner(&self, block: usize) -> [usize; 2] {
        let across = self.outputs.len().div_ceil(2);
        [block / across * 2, block % across * 2]
    }
}

impl Pass<'_> {
    /// Sums `chunks` for the groups in `inputs` and `outputs`.
    fn run(
        &self,
        tiles: &mut Tiles,
        slice: usize,
        chunks: Range<usize>,
        inputs: Range<usize>,
        outputs: Range<usize>,
    ) {
        let shape = self.shape;
        let task = Task {
            slice,
            inputs: inputs.clone(),
            outputs: outputs.clone(),
        };
        let members = self.chunks.most_images().div_ceil(2);
        let input_plane = (self.chunks.most_rows() * self.row_length(members)) | 1;
        let sizes = [
            inputs.len() * input_plane,
            Ring::size(shape, &self.chunks, outputs.len(), members),
            shape.width * inputs.len().max(outputs.len()),
        ];
        let mut lookahead = Lookahead::default();
        let mut steps: [Steps; TAPS] = Default::default();
        with_scratch(sizes, |[input_tiles, ring, spare]| {
            let mut ring = Ring::new(ring, shape, &self.chunks, outputs.len());
            for index in chunks.clone() {
                let chunk = self.chunks.get(index);
                let members = chunk.images.len().div_ceil(2);
                self.read_inputs(&chunk, &inputs, spare, input_tiles, input_plane);
                ring.slide(&chunk, members, |y, row, plane_length| {
                    self.read_words(
                        self.gradient,
                        &chunk,
                        y,
                        &outputs,
                        spare,
                        (row, plane_length),
                    );
                });
                for (tap, steps) in steps.iter_mut().enumerate() {
                    self.list_steps(&ring, chunk.rows.clone(), tap, steps);
                }
                let operands = Operands {
                    inputs: input_tiles,
                    input_plane,
                    gradient: &ring,
                    steps: &steps,
                };
                if !self.streams_totals {
                    self.look_ahead_at_maps(index + 1, &mut lookahead);
                    lookahead.spread_over(task.blocks() * operands.steps_in_block());
                }
                self.multiply(
                    tiles,
                    &operands,
                    &task,
                    index == chunks.start,
                    &mut lookahead,
                );
            }
        });
    }

    /// The positions of a row, in whole tiles.
    fn row_length(&self, members: usize) -> usize {
        (self.shape.width * members).next_multiple_of(TILE)
    }

    /// Where a tap's totals start, for the block with this corner.
    fn totals_at(&self, task: &Task, [input, output]: [usize; 2], tap: usize) -> usize {
        let pairs = self.shape.groups().div_ceil(2);
        let pair = (task.slice * TAPS + tap) * pairs + (task.inputs.start + input) / 2;
        (pair * self.output_groups + task.outputs.start + output) * PAIR
    }

    /// Writes row `y` of a bundle as `[group][position]`, with the groups `plane` lines apart.
    fn read_words(
        &self,
        source: &Source<'_>,
        chunk: &Chunk,
        y: usize,
        groups: &Range<usize>,
        spare: &mut [Line],
        (words, plane): (&mut [Line], usize),
    ) {
        let members = chunk.images.len().div_ceil(2);
        for (member, mut image) in chunk.images.clone().step_by(2).enumerate() {
            if image + 1 < chunk.images.end {
                source.read_row(self.isa, image, y, groups.clone(), spare);
                image += 1;
            } else {
                // The last of an odd number of images is paired with zeros.
                spare.fill(Line::default());
            }
            let writer = Paired {
                first: spare,
                groups: groups.len(),
                words: &mut words[member..],
                strides: Strides {
                    pixel: members,
                    group: plane,
                },
            };
            source.read_row_with(self.isa, image, y, groups.clone(), writer);
        }
    }

    /// Writes [`Operands::inputs`].
    fn read_inputs(
        &self,
        chunk: &Chunk,
        groups: &Range<usize>,
        spare: &mut [Line],
        out: &mut [Line],
        plane: usize,
    ) {
        let isa = self.isa;
        let members = chunk.images.len().div_ceil(2);
        let length = self.row_length(members);
        for (nth, y) in chunk.rows.clone().enumerate() {
            let out = &mut out[nth * length..];
            self.read_words(self.input, chunk, y, groups, spare, (out, plane));
            vectorised!(isa, {
                for group in 0..groups.len() {
                    let row = &mut out[group * plane..][..length];
                    row[self.shape.width * members..].fill(Line::default());
                    for tile in row.as_chunks_mut().0 {
                        transpose(isa, tile);
                    }
                }
            });
        }
    }

    fn look_ahead_at_maps(&self, index: usize, lookahead: &mut Lookahead) {
        let chunk = self.chunks.get(index);
        lookahead.clear();
        for image in chunk.images.clone() {
            self.input
                .look_ahead::<Bf16>(image, chunk.rows.clone(), lookahead);
        }
        for image in chunk.images.clone() {
            self.gradient
                .look_ahead::<Bf16>(image, chunk.new_rows(self.shape.height), lookahead);
        }
    }

    /// Lists one tap's steps over the rows of a chunk.
    fn list_steps(&self, gradient: &Ring<'_>, rows: Range<usize>, tap: usize, steps: &mut Steps) {
        let members = gradient.members();
        let positions = self.shape.width * members;
        // The gradient's neighbour lies opposite the tap.
        let down = 2 - tap / 3;
        let across = 2 - tap % 3;
        // A tile within the first or the last column has only padding on that side.
        let first = if across == 0 { members / TILE } else { 0 };
        let end = positions - if across == 2 { members } else { 0 };
        steps.clear();
        for (nth, y) in rows.enumerate() {
            let Some(row) = gradient.row_start(y + down) else {
                continue;
            };
            let left = nth * self.row_length(members) + first * TILE;
            let right = row + across * members + first * TILE;
            steps.push(left, right, [TILE; 2], end.div_ceil(TILE) - first);
        }
    }

    /// Adds a chunk's products to the task's totals, or for its first chunk starts them.
    #[inline(never)]
    fn multiply(
        &self,
        tiles: &mut Tiles,
        operands: &Operands<'_>,
        task: &Task,
        is_first: bool,
        lookahead: &mut Lookahead,
    ) {
        let Operands {
            inputs,
            input_plane,
            gradient,
            ..
        } = *operands;
        let gradient_plane = gradient.plane_length();
        let at = Placement {
            down: TILE,
            across: PAIR,
        };
        for block in 0..task.blocks() {
            if self.streams_totals {
                let next = task.corner((block + 1) % task.blocks());
                lookahead.clear();
                for tap in 0..TAPS {
                    let start = self.totals_at(task, next, tap);
                    lookahead.push_raw(self.totals.as_ptr().wrapping_add(start), 2 * PAIR);
                }
                lookahead.spread_over(operands.steps_in_block());
            }
            let [input, output] = task.corner(block);
            let tall = task.inputs.len() - input;
            let wide = (task.outputs.len() - output).min(2);
            let left = Operand {
                lines: &inputs[input * input_plane..],
                gap: input_plane,
            };
            let right = Operand {
                lines: &gradient.lines()[output * gradient_plane..],
                gap: gradient_plane,
            };
            for (tap, steps) in operands.steps.iter().enumerate() {
                let start = self.totals_at(task, [input, output], tap);
                // SAFETY: tasks differ in their slice, their inputs or their outputs.
                let totals = unsafe { self.totals.run(start, wide * PAIR) };
                if is_first {
                    tiles.start(tall, wide);
                } else {
                    tiles.resume(tall, wide, totals, at);
                }
                tiles.multiply(left, right, steps, 0..steps.len(), lookahead);
                tiles.store(totals, at);
            }
        }
    }
}
