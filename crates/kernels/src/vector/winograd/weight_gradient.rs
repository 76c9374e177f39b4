//! The gradient of a convolution's weights: `Gᵀ [Σ_tiles (Bᵀ d B) ⊙ (A y Aᵀ)] G`.

use std::ops::Range;

use super::window::Window;
use super::{Layout, Rows, Tile, large, small};
use crate::Shape;
use crate::block::TAPS;
use crate::buffer::{Buffer, LANES, Line};
use crate::vector::gemm::Product;
use crate::vector::isa::{Isa, vectorised};
use crate::vector::partials::{self, add_partials, for_each_block};
use crate::vector::prefetch::Lookahead;
use crate::vector::source::Source;
use crate::vector::tasks::{Shared, part, pieces, with_scratch};

/// Groups of channels on each side of a task's block. Each block transforms its maps again, so it
/// is large: a plane of 512 × 512 totals is 1 MiB, a whole L2 cache.
const BLOCK_SIDE: usize = 32;
/// Totals of up to this size stay in the L2 cache beside the planes. Larger ones are streamed.
const CACHED_TOTALS_BYTES: usize = 640 << 10;
/// Transformed words of a channel in a chunk. With 64 channels on each side, the planes take
/// 768 KiB of a 1 MiB L2 cache.
const POINTS_IN_CHUNK: usize = 96 * 16;
/// Streamed totals are read and written once a chunk, so it is as deep as the L1 cache allows: for
/// a strip of four groups these words take 24 KiB of 32.
const WORDS_IN_STREAMED_CHUNK: usize = 96;

/// A band is one row of tiles in the images that share packed words.
struct Pass<'a, I> {
    isa: I,
    input: &'a Source<'a>,
    gradient: &'a Source<'a>,
    tile: Tile,
    shape: Shape,
    output_groups: usize,
    streams_totals: bool,
    /// `[slice][tap][input][output group]`
    partials: Shared<'a, Line>,
}

/// The transformed tiles of one chunk, as `[point][tile][group]`.
struct Planes<'a> {
    layout: Layout,
    lines: &'a mut [Line],
}

pub(super) fn weight_gradient<I: Isa>(
    isa: I,
    input: &Source<'_>,
    gradient: &Source<'_>,
    scratch: &mut Buffer,
    out: &mut [f32],
) {
    let shape = input.shape();
    let tile = Tile::for_maps::<I>(shape.height, shape.width);
    let output_groups = gradient.shape().groups();
    let lines = TAPS * shape.channels * output_groups;
    let bands = shape.images.div_ceil(I::DEPTH) * tile.count(shape.height);
    let slices = partials::slices(shape, bands, lines);
    let totals_bytes = tile.points() * shape.channels * output_groups * size_of::<Line>();
    let partials = scratch.take(slices * lines);
    let pass = Pass {
        isa,
        input,
        gradient,
        tile,
        shape,
        output_groups,
        streams_totals: totals_bytes > CACHED_TOTALS_BYTES,
        partials: Shared::new(partials),
    };
    let groups = [shape.groups(), output_groups];
    for_each_block(slices, groups, BLOCK_SIDE, &|slice, inputs, outputs| {
        pass.run(slice, part(bands, slices, slice), inputs, outputs);
    });
    let outputs = gradient.shape().channels;
    add_partials(
        partials,
        slices,
        &|row| row * output_groups,
        1,
        outputs,
        out,
    );
}

impl<I: Isa> Pass<'_, I> {
    fn run(&self, slice: usize, bands: Range<usize>, inputs: Range<usize>, outputs: Range<usize>) {
        let Self {
            isa, tile, shape, ..
        } = *self;
        let tiles = tile.count(shape.width);
        let words_in_chunk = if self.streams_totals {
            WORDS_IN_STREAMED_CHUNK
        } else {
            POINTS_IN_CHUNK / tile.points()
        };
        let bands_in_chunk = words_in_chunk.div_ceil(tiles);
        // Odd strides spread the rows and planes over the cache sets.
        let layout = |groups: usize| {
            let stride = if groups > 2 { groups | 1 } else { groups };
            let plane = (bands_in_chunk * tiles * stride) | 1;
            Layout {
                tiles,
                groups,
                stride,
                plane,
            }
        };
        let left = layout(inputs.len());
        let right = layout(outputs.len());
        let channels = inputs.start * LANES..shape.channels.min(inputs.end * LANES);
        let total_plane = (channels.len() * outputs.len()) | 1;
        let sizes = [
            I::DEPTH * Window::size(shape, tile, inputs.len()),
            I::DEPTH * Window::size(shape, tile, outputs.len()),
            tile.points() * left.plane,
            tile.points() * right.plane,
            tile.points() * total_plane,
        ];
        let mut lookahead = Lookahead::default();
        with_scratch(
            sizes,
            |[input_rows, gradient_rows, left_lines, right_lines, totals]| {
                let mut input_windows = self.windows(self.input, &inputs, input_rows);
                let mut gradient_windows = self.windows(self.gradient, &outputs, gradient_rows);
                let left = Planes {
                    layout: left,
                    lines: left_lines,
                };
                let right = Planes {
                    layout: right,
                    lines: right_lines,
                };
                for chunk in pieces(bands.clone(), bands_in_chunk) {
                    for (nth, band) in chunk.clone().enumerate() {
                        let input = self.rows(&mut input_windows, band);
                        let gradient = self.rows(&mut gradient_windows, band);
                        let left_band = &mut left.lines[nth * tiles * left.layout.stride..];
                        let right_band = &mut right.lines[nth * tiles * right.layout.stride..];
                        if tile.is_large::<I>() {
                            large::transform_input(isa, input[0], left.layout, left_band);
                            large::transform_gradient(isa, gradient[0], right.layout, right_band);
                        } else {
                            small::transform_input_pair(isa, input, left.layout, left_band);
                            small::transform_gradient_pair(isa, gradient, right.layout, right_band);
                        }
                    }
                    let depth = chunk.len() * tiles;
                    let work = channels.len() * outputs.len() * depth;
                    if !self.streams_totals {
                        let next = chunk.end..bands.end.min(chunk.end + bands_in_chunk);
                        self.look_ahead_at_maps(next, &mut lookahead);
                        lookahead.spread_over(tile.points() * work);
                    }
                    for point in 0..tile.points() {
                        if self.streams_totals {
                            let next = (point + 1) % tile.points();
                            lookahead.clear();
                            lookahead.push(left.plane(next, depth));
                            lookahead.push(right.plane(next, depth));
                            lookahead.push(&totals[next * total_plane..][..total_plane]);
                            lookahead.spread_over(work);
                        }
                        // totals[input][output] += left[tile][input]ᵀ · right[tile][output]
                        let product = Product {
                            rows: channels.len(),
                            groups: outputs.len(),
                            depth,
                            left: bytemuck::cast_slice(left.plane(point, depth)),
                            left_row_stride: 1,
                            left_depth_stride: left.layout.stride * LANES,
                            right: right.plane(point, depth),
                            right_stride: right.layout.stride,
                            out_stride: outputs.len(),
                            accumulate: chunk.start > bands.start,
                        };
                        product.run(isa, &mut totals[point * total_plane..], &mut lookahead);
                    }
                }
                vectorised!(isa, {
                    if tile.is_large::<I>() {
                        self.write_taps(
                            totals,
                            slice,
                            channels,
                            outputs,
                            #[inline(always)]
                            |u| large::gather_taps(u),
                        );
                    } else {
                        self.write_taps(
                            totals,
                            slice,
                            channels,
                            outputs,
                            #[inline(always)]
                            |u| small::gather_taps(u),
                        );
                    }
                });
            },
        );
    }

    /// A window for each of the images that share packed words.
    fn windows<'a>(
        &self,
        source: &'a Source<'a>,
        groups: &Range<usize>,
        memory: &'a mut [Line],
    ) -> Vec<Window<'a>> {
        let parts = memory.chunks_mut(memory.len() / I::DEPTH);
        parts
            .map(|memory| Window::new(source, self.tile, groups.clone(), memory))
            .collect()
    }

    /// The first image of a band, and its row of tiles.
    fn place(&self, band: usize) -> (usize, usize) {
        let bands_in_image = self.tile.count(self.shape.height);
        (band / bands_in_image * I::DEPTH, band % bands_in_image)
    }

    /// The rows of a band in its two images with bf16, and in its one, given twice, with f32.
    fn rows<'a>(&self, windows: &'a mut [Window<'_>], band: usize) -> [Rows<'a>; 2] {
        let (image, tile_row) = self.place(band);
        match windows {
            [first, second] => [
                first.rows(self.isa, image, tile_row),
                second.rows(self.isa, image + 1, tile_row),
            ],
            _ => [windows[0].rows(self.isa, image, tile_row); 2],
        }
    }

    fn look_ahead_at_maps(&self, bands: Range<usize>, lookahead: &mut Lookahead) {
        lookahead.clear();
        for band in bands {
            let (first, tile_row) = self.place(band);
            let rows = self.tile.new_input_rows(tile_row, self.shape.height);
            for image in first..self.shape.images.min(first + I::DEPTH) {
                self.input.look_ahead::<I>(image, rows.clone(), lookahead);
                self.gradient
                    .look_ahead::<I>(image, rows.clone(), lookahead);
            }
        }
    }

    /// Transforms `totals[point][input][output group]` back to the nine taps. `gather` is `Gᵀ u`
    /// along one axis.
    #[inline(always)]
    fn write_taps<const N: usize>(
        &self,
        totals: &[Line],
        slice: usize,
        inputs: Range<usize>,
        outputs: Range<usize>,
        gather: impl Fn([I::Lanes; N]) -> [I::Lanes; 3],
    ) {
        let isa = self.isa;
        let zero = isa.splat(0.0);
        let plane = totals.len() / (N * N);
        for (row, input) in inputs.enumerate() {
            for (column, group) in outputs.clone().enumerate() {
                let at = row * outputs.len() + column;
                // `[kx][point down]`
                let mut halves = [[zero; N]; 3];
                for down in 0..N {
                    let mut points = [zero; N];
                    for across in 0..N {
                        points[across] = isa.load(&totals[(N * down + across) * plane + at]);
                    }
                    let taps = gather(points);
                    for kx in 0..3 {
                        halves[kx][down] = taps[kx];
                    }
                }
                for kx in 0..3 {
                    let taps = gather(halves[kx]);
                    for ky in 0..3 {
                        let row = (slice * TAPS + 3 * ky + kx) * self.shape.channels + input;
                        // SAFETY: tasks differ in their slice, their inputs or their outputs.
                        let out = unsafe { self.partials.at(row * self.output_groups + group) };
                        *out = isa.line(taps[ky]);
                    }
                }
            }
        }
    }
}

impl Planes<'_> {
    /// The first `tiles` of one point.
    fn plane(&self, point: usize, tiles: usize) -> &[Line] {
        &self.lines[point * self.layout.plane..][..tiles * self.layout.stride]
    }
}
