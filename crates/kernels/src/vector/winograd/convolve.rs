//! A convolution between two blocks: the forward pass, and with a mirrored filter the backward
//! pass to the input.

use std::ops::Range;

use super::filter::{self, packed_strip};
use super::window::Window;
use super::{Layout, Tile, large, small};
use crate::buffer::{LANES, Line};
use crate::vector::gemm::Product;
use crate::vector::isa::{AVX512_STRIP, Isa};
use crate::vector::prefetch::Lookahead;
use crate::vector::sink::{Sink, Target};
use crate::vector::source::Source;
use crate::vector::strided::Strides;
use crate::vector::tasks::{MAX_SLICES, for_each_share, part, with_scratch};
use crate::{Filter, Shape};

/// A packed filter of up to this size stays in a 1 MiB L2 cache. A larger one is streamed.
const CACHED_FILTER_BYTES: usize = 1 << 20;
/// Transformed inputs of a channel in a chunk. The small tile then has ten register tiles of six
/// rows, and with 128 channels its input and output planes take 720 KiB of a 1 MiB L2 cache.
const POINTS_IN_CHUNK: usize = 60 * 16;
/// A streamed filter is read once a chunk, so it takes sixteen register tiles to pay for that.
const TILES_IN_STREAMED_CHUNK: usize = 96;
/// Groups of output channels whose planes are held at once: the widest strip of a product.
const PANEL: usize = AVX512_STRIP;
/// With a streamed filter the input planes lie beyond the L2 cache too, and are read once a panel.
const STREAMED_PANEL: usize = 4 * AVX512_STRIP;

/// A band is one row of tiles in one image. Bands are transformed in chunks.
struct Pass<'a, I> {
    isa: I,
    source: &'a Source<'a>,
    filter: &'a Filter,
    tile: Tile,
    shape: Shape,
    streams_filter: bool,
    tiles_across: usize,
    bands_in_image: usize,
    bands_in_chunk: usize,
}

pub(super) fn convolve<I: Isa>(isa: I, source: &Source<'_>, filter: &Filter, target: Target<'_>) {
    let shape = source.shape();
    let tile = filter::tile::<I>(filter);
    let filter_bytes = tile.points() * filter.reads * filter.writes * size_of::<f32>() / I::DEPTH;
    let streams_filter = filter_bytes > CACHED_FILTER_BYTES;
    let tiles_in_chunk = if streams_filter {
        TILES_IN_STREAMED_CHUNK
    } else {
        POINTS_IN_CHUNK / tile.points()
    };
    let tiles_across = tile.count(shape.width);
    let pass = Pass {
        isa,
        source,
        filter,
        tile,
        shape,
        streams_filter,
        tiles_across,
        bands_in_image: tile.count(shape.height),
        bands_in_chunk: tiles_in_chunk.div_ceil(tiles_across),
    };
    let slices = pass.chunks().min(MAX_SLICES);
    let groups = filter.writes.div_ceil(LANES);
    target.fill(isa, slices, |sink| {
        for_each_share(slices, groups, PANEL, &|slice, written| {
            pass.run(sink, slice, part(pass.chunks(), slices, slice), written);
        });
    });
}

impl<I: Isa> Pass<'_, I> {
    fn bands(&self) -> usize {
        self.shape.images * self.bands_in_image
    }

    fn chunks(&self) -> usize {
        self.bands().div_ceil(self.bands_in_chunk)
    }

    /// The (image, row of tiles) of each band of a chunk. A chunk past the end has none.
    fn bands_of(&self, chunk: usize) -> impl ExactSizeIterator<Item = (usize, usize)> {
        let end = self.bands().min((chunk + 1) * self.bands_in_chunk);
        (chunk * self.bands_in_chunk..end)
            .map(|band| (band / self.bands_in_image, band % self.bands_in_image))
    }

    /// Convolves `chunks`, for the output groups in `written`.
    fn run(&self, sink: &Sink<'_, I>, slice: usize, chunks: Range<usize>, written: Range<usize>) {
        let Self { isa, tile, .. } = *self;
        let groups = self.shape.groups();
        let tiles = self.bands_in_chunk.min(self.bands()) * self.tiles_across;
        let panel = if self.streams_filter {
            STREAMED_PANEL
        } else {
            PANEL
        };
        let panel = panel.min(written.len());
        // Planes are an odd number of lines apart, so that they fall in different cache sets.
        let input_plane = (tiles * groups).div_ceil(I::DEPTH) | 1;
        let output_plane = (tiles * panel) | 1;
        let padded_width = tile.side() * self.tiles_across;
        let sizes = [
            Window::size(self.shape, tile, groups),
            tile.points() * input_plane,
            tile.points() * output_plane,
            tile.side() * padded_width * panel,
        ];
        let mut lookahead = Lookahead::default();
        with_scratch(sizes, |[window, inputs, outputs, rows]| {
            let mut window = Window::new(self.source, tile, 0..groups, window);
            for chunk in chunks {
                let tiles = self.bands_of(chunk).len() * self.tiles_across;
                self.transform_inputs(chunk, &mut window, inputs);
                if !self.streams_filter {
                    self.look_ahead_at_maps(sink, chunk, &mut lookahead);
                    lookahead.spread_over(tile.points() * tiles * self.depth() * written.len());
                }
                for first in written.clone().step_by(panel) {
                    let panel = first..written.end.min(first + panel);
                    self.multiply(tiles, inputs, panel.clone(), outputs, &mut lookahead);
                    let layout = Layout {
                        tiles: self.tiles_across,
                        groups: panel.len(),
                        stride: panel.len(),
                        plane: output_plane,
                    };
                    let strides = Strides::channels_last(panel.len());
                    for (nth, (image, tile_row)) in self.bands_of(chunk).enumerate() {
                        let planes = &outputs[nth * self.tiles_across * panel.len()..];
                        if tile.is_large::<I>() {
                            large::transform_output(isa, planes, layout, rows);
                        } else {
                            small::transform_output(isa, planes, layout, rows);
                        }
                        let rows = rows.chunks(padded_width * panel.len());
                        for (y, row) in tile.rows(tile_row, self.shape.height).zip(rows) {
                            // SAFETY: tasks differ in their slice and bands, or in their groups.
                            unsafe { sink.write_row(slice, image, y, panel.clone(), row, strides) };
                        }
                    }
                }
            }
        });
    }

    /// The packed words that hold the input channels.
    fn depth(&self) -> usize {
        self.shape.groups() * LANES / I::DEPTH
    }

    /// Writes `planes[point][tile][channel]`.
    fn transform_inputs(&self, chunk: usize, window: &mut Window<'_>, planes: &mut [Line]) {
        let groups = self.shape.groups();
        let layout = Layout {
            tiles: self.tiles_across,
            groups,
            stride: groups,
            plane: planes.len() / self.tile.points() * I::DEPTH,
        };
        for (nth, (image, tile_row)) in self.bands_of(chunk).enumerate() {
            let rows = window.rows(self.isa, image, tile_row);
            let start = nth * self.tiles_across * groups;
            if self.tile.is_large::<I>() {
                large::transform_input(self.isa, rows, layout, &mut planes[start..]);
            } else {
                let planes = &mut bytemuck::cast_slice_mut(planes)[start..];
                small::transform_input(self.isa, rows, layout, planes);
            }
        }
    }

    /// Lists what `chunk` writes and what the next one reads.
    fn look_ahead_at_maps(&self, sink: &Sink<'_, I>, chunk: usize, lookahead: &mut Lookahead) {
        let height = self.shape.height;
        lookahead.clear();
        for (image, tile_row) in self.bands_of(chunk) {
            sink.look_ahead(image, self.tile.rows(tile_row, height), lookahead);
        }
        for (image, tile_row) in self.bands_of(chunk + 1) {
            let rows = self.tile.new_input_rows(tile_row, height);
            self.source.look_ahead::<I>(image, rows, lookahead);
        }
    }

    /// For each point, `outputs[tile][panel] = inputs[tile][channel] · filter[channel][panel]`.
    fn multiply(
        &self,
        tiles: usize,
        inputs: &[Line],
        panel: Range<usize>,
        outputs: &mut [Line],
        lookahead: &mut Lookahead,
    ) {
        let points = self.tile.points();
        let depth = self.depth();
        let input_plane = inputs.len() / points;
        let strips = panel.len().div_ceil(I::STRIP);
        let strip = |nth: usize, point: usize| {
            packed_strip::<I>(self.filter, self.tile, panel.start + nth * I::STRIP, point)
        };
        for (point, output) in outputs.chunks_mut(outputs.len() / points).enumerate() {
            for nth in 0..strips {
                let (right, groups) = strip(nth, point);
                if self.streams_filter {
                    // The next strip of the filter, and a share of the next plane of inputs.
                    let next_point = (point + 1) % points;
                    let next = if nth + 1 < strips {
                        strip(nth + 1, point)
                    } else {
                        strip(0, next_point)
                    };
                    lookahead.clear();
                    lookahead.push(next.0);
                    let share = part(tiles * depth / LANES, strips, nth);
                    lookahead.push(&inputs[next_point * input_plane..][share]);
                    lookahead.spread_over(tiles * depth * groups);
                }
                let product = Product {
                    rows: tiles,
                    groups,
                    depth,
                    left: bytemuck::cast_slice(&inputs[point * input_plane..]),
                    left_row_stride: depth,
                    left_depth_stride: 1,
                    right,
                    right_stride: groups,
                    out_stride: panel.len(),
                    accumulate: false,
                };
                product.run(self.isa, &mut output[nth * I::STRIP..], lookahead);
            }
        }
    }
}
