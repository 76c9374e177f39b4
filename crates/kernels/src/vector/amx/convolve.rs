//! The forward pass and the input's gradient as a direct convolution (implicit GEMM):
//! `out[position][output] = Σ_tap rows[position + tap][input] · filter[tap][input][output]`.

use std::ops::Range;

use rayon::prelude::*;

use super::bundle::{self, Chunks, Ring};
use super::pack::{Side, pack_panel};
use super::tiles::{DEPTH, Operand, Permit, Placement, Steps, TILE, Tiles};
use crate::block::TAPS;
use crate::buffer::{LANES, Line};
use crate::vector::Bf16;
use crate::vector::isa::{Isa, Lanes};
use crate::vector::prefetch::Lookahead;
use crate::vector::sink::{Sink, Target};
use crate::vector::source::{RowWriter, Source};
use crate::vector::strided::{StridedMut, Strides};
use crate::vector::tasks::{MAX_SLICES, for_each_share, part, with_scratch};
use crate::{Filter, Shape};

/// The positions, and the output channels, of a block of 2 × 2 tiles.
const BLOCK: usize = 2 * TILE;
/// A packed filter of up to this size stays in the 2 MiB L2 cache. A larger one is streamed.
const CACHED_FILTER_BYTES: usize = 1200 << 10;
/// With a cached filter, chunks are short, so that loading maps and multiplying take turns often.
const PIXELS_IN_CHUNK: usize = 64;
/// A streamed filter is read once a chunk. With 512 channels, these pixels take 512 KiB of the L2
/// cache, beside two panels of the filter of 288 KiB each.
const PIXELS_IN_STREAMED_CHUNK: usize = 512;
/// Lines of sums in a row: 28 KiB of the 48 KiB L1 cache. Shorter rows are slower, as the first
/// product after other work is slow to start.
const SUMS_IN_ROW: usize = 448;
/// How full the blocks of a row must be: seven eighths.
const FILL_PERCENT: usize = 87;
/// A slice has at least this many rows, since it also reads the one above and the one below.
const ROWS_IN_SLICE: usize = 16;

/// The lines of the filter for one block of output channels: `[tap][step of inputs][2 tiles]`.
fn panel_length(filter: &Filter) -> usize {
    TAPS * filter.reads.div_ceil(DEPTH) * BLOCK
}

pub(super) fn pack(isa: Bf16, weights: &[f32], filter: &mut Filter) {
    let taps = filter.taps(weights);
    let length = panel_length(filter);
    let packed = filter.buffer.take(filter.writes.div_ceil(BLOCK) * length);
    packed
        .par_chunks_mut(length)
        .enumerate()
        .for_each(|(panel, out)| {
            for (tap, out) in taps.iter().zip(out.chunks_mut(length / TAPS)) {
                pack_panel(isa, tap, panel * BLOCK, Side::Right, out);
            }
        });
}

/// Writes a row as bf16, with two groups to a line: `[pair of groups][x · members]`.
struct Narrowed<'a> {
    halves: &'a mut [[u16; LANES]],
    /// In lines.
    strides: Strides,
}

impl RowWriter<Bf16> for Narrowed<'_> {
    #[inline(always)]
    fn column(&mut self, isa: Bf16, column: usize, width: usize) -> impl FnMut(usize, Lanes<Bf16>) {
        let start = 2 * (column / 2 * self.strides.group) + column % 2;
        let mut out = StridedMut::new(self.halves, start, 2 * self.strides.pixel, width);
        #[inline(always)]
        move |x, value| out.set(x, isa.narrow(value))
    }
}

struct Pass<'a> {
    isa: Bf16,
    source: &'a Source<'a>,
    filter: &'a Filter,
    shape: Shape,
    chunks: Chunks,
    streams_filter: bool,
}

pub(super) fn convolve(
    isa: Bf16,
    permit: Permit,
    source: &Source<'_>,
    filter: &Filter,
    target: Target<'_>,
) {
    let shape = source.shape();
    let filter_bytes = filter.writes.div_ceil(BLOCK) * panel_length(filter) * size_of::<Line>();
    let streams_filter = filter_bytes > CACHED_FILTER_BYTES;
    let pixels = if streams_filter {
        PIXELS_IN_STREAMED_CHUNK
    } else {
        PIXELS_IN_CHUNK
    };
    let groups = filter.writes.div_ceil(LANES);
    let positions = (SUMS_IN_ROW / groups).max(pixels / shape.height);
    let members = bundle::members(shape.width, positions, BLOCK, FILL_PERCENT);
    let chunks = Chunks::new(shape, members, pixels);
    let pass = Pass {
        isa,
        source,
        filter,
        shape,
        chunks,
        streams_filter,
    };
    let chunks_in_slice = if streams_filter {
        1
    } else {
        ROWS_IN_SLICE.min(shape.height).div_ceil(chunks.most_rows())
    };
    let slices = chunks.len().div_ceil(chunks_in_slice).min(MAX_SLICES);
    target.fill(isa, slices, |sink| {
        for_each_share(slices, groups, BLOCK / LANES, &|slice, written| {
            let chunks = part(chunks.len(), slices, slice);
            permit.with_tiles(|tiles| pass.run(tiles, sink, slice, chunks, written));
        });
    });
}

impl Pass<'_> {
    /// Convolves `chunks`, for the output groups in `written`.
    fn run(
        &self,
        tiles: &mut Tiles,
        sink: &Sink<'_, Bf16>,
        slice: usize,
        chunks: Range<usize>,
        written: Range<usize>,
    ) {
        let shape = self.shape;
        let planes = shape.channels.div_ceil(DEPTH);
        let members = self.chunks.most_images();
        // A streamed filter goes by one block of outputs at a time, over all rows of a chunk.
        let groups_at_once = if self.streams_filter {
            BLOCK / LANES
        } else {
            written.len()
        };
        let sums_plane = (shape.width * members).next_multiple_of(TILE) | 1;
        let sizes = [
            Ring::size(shape, &self.chunks, planes, members),
            groups_at_once * sums_plane,
        ];
        let mut lookahead = Lookahead::default();
        let mut steps = Steps::default();
        with_scratch(sizes, |[ring, sums]| {
            let mut ring = Ring::new(ring, shape, &self.chunks, planes);
            for index in chunks {
                let chunk = self.chunks.get(index);
                let members = chunk.images.len();
                ring.slide(&chunk, members, |y, row, plane_length| {
                    for (member, image) in chunk.images.clone().enumerate() {
                        let writer = Narrowed {
                            halves: bytemuck::cast_slice_mut(&mut row[member..]),
                            strides: Strides {
                                pixel: members,
                                group: plane_length,
                            },
                        };
                        self.source
                            .read_row_with(self.isa, image, y, 0..shape.groups(), writer);
                    }
                });
                // The steps for one block of outputs, without the taps that lie in the padding.
                let blocks = (shape.width * members).div_ceil(BLOCK) * chunk.rows.len();
                let work = blocks * planes * bundle::taps_inside(shape);
                if !self.streams_filter {
                    self.look_ahead_at_maps(sink, index + 1, &mut lookahead);
                    lookahead.spread_over(work * written.len().div_ceil(2));
                }
                for first in written.clone().step_by(groups_at_once) {
                    let groups = first..written.end.min(first + groups_at_once);
                    if self.streams_filter {
                        let next = if groups.end < written.end {
                            groups.end
                        } else {
                            written.start
                        };
                        lookahead.clear();
                        lookahead.push(self.panel(next));
                        lookahead.spread_over(work);
                    }
                    for y in chunk.rows.clone() {
                        self.list_steps(&ring, y, &mut steps);
                        let sums = &mut sums[..groups.len() * sums_plane];
                        self.multiply(tiles, &ring, &steps, groups.clone(), sums, &mut lookahead);
                        let strides = Strides {
                            pixel: members,
                            group: sums_plane,
                        };
                        for (member, image) in chunk.images.clone().enumerate() {
                            let row = &sums[member..];
                            // SAFETY: tasks differ in their slice and rows, or in their groups.
                            unsafe {
                                sink.write_row(slice, image, y, groups.clone(), row, strides)
                            };
                        }
                    }
                }
            }
        });
    }

    /// The filter for the block of outputs that starts at `group`.
    fn panel(&self, group: usize) -> &[Line] {
        let length = panel_length(self.filter);
        &self.filter.buffer[group / 2 * length..][..length]
    }

    fn look_ahead_at_maps(&self, sink: &Sink<'_, Bf16>, index: usize, lookahead: &mut Lookahead) {
        let chunk = self.chunks.get(index);
        lookahead.clear();
        for image in chunk.images.clone() {
            self.source
                .look_ahead::<Bf16>(image, chunk.new_rows(self.shape.height), lookahead);
        }
        for image in chunk.images.clone() {
            sink.look_ahead(image, chunk.rows.clone(), lookahead);
        }
    }

    /// Lists the steps of the first block of row `y`, as `[kx][ky][plane of inputs]`.
    fn list_steps(&self, ring: &Ring<'_>, y: usize, steps: &mut Steps) {
        let planes = self.shape.channels.div_ceil(DEPTH);
        let rows = [0, 1, 2].map(|ky| ring.row_start(y + ky));
        let strides = [ring.plane_length(), BLOCK];
        steps.clear();
        for kx in 0..3 {
            for (ky, row) in rows.iter().enumerate() {
                let Some(row) = row else { continue };
                let tap = (3 * ky + kx) * planes * BLOCK;
                steps.push(row + kx * ring.members(), tap, strides, planes);
            }
        }
    }

    /// Writes `sums[group][position]` for the row whose steps are listed.
    #[inline(never)]
    fn multiply(
        &self,
        tiles: &mut Tiles,
        ring: &Ring<'_>,
        steps: &Steps,
        groups: Range<usize>,
        sums: &mut [Line],
        lookahead: &mut Lookahead,
    ) {
        let members = ring.members();
        let positions = self.shape.width * members;
        let steps_in_kx = steps.len() / 3;
        let at = Placement {
            down: TILE,
            across: sums.len() / groups.len(),
        };
        for (group, sums) in groups
            .clone()
            .step_by(2)
            .zip(sums.chunks_mut(2 * at.across))
        {
            let right = Operand {
                lines: self.panel(group),
                gap: TILE,
            };
            for start in (0..positions).step_by(BLOCK) {
                let left = Operand {
                    lines: &ring.lines()[start..],
                    gap: TILE,
                };
                // A block within the first or the last column has only padding on that side.
                let first_kx = usize::from(positions.min(start + BLOCK) <= members);
                let end_kx = 3 - usize::from(start + members >= positions);
                let some = first_kx * steps_in_kx..end_kx * steps_in_kx;
                tiles.start((positions - start).div_ceil(TILE), groups.end - group);
                tiles.multiply(left, right, steps, some, lookahead);
                tiles.store(&mut sums[start..], at);
            }
        }
    }
}
