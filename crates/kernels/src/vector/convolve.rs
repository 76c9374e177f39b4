//! A convolution between two blocks: the forward pass, and with a mirrored filter the backward
//! pass to the input.

use std::ops::Range;

use super::filter::packed_strip;
use super::gemm::Product;
use super::isa::Isa;
use super::sink::{Sink, Target};
use super::source::{Source, Window};
use super::tasks::{MAX_SLICES, for_each_task, part, pieces, with_scratch};
use super::winograd::{Layout, POINTS, transform_input, transform_output};
use crate::buffer::{LANES, Line};
use crate::{Filter, Shape};

/// Groups of output channels whose sixteen planes are held at once: the widest strip of a product.
const PANEL: usize = 4;
/// Tiles in a chunk: ten register tiles of six rows. With 128 channels, its input and output
/// planes take 720 KiB of a 1 MiB L2 cache in f32.
const TILES_IN_CHUNK: usize = 60;
/// The most pairs of channels whose sixteen planes of weights fit a 1 MiB L2 cache in f32.
const CACHED_FILTER: usize = 128 * 128;
/// A larger filter is streamed once a chunk, so it takes sixteen register tiles to pay for that.
const TILES_IN_STREAMED_CHUNK: usize = 96;
/// Tasks for each thread, so that threads which finish early find more work.
const TASKS_PER_THREAD: usize = 4;

/// A band is one row of tiles in one image. Bands are transformed in chunks.
struct Pass<'a, I> {
    isa: I,
    source: &'a Source<'a>,
    filter: &'a Filter,
    shape: Shape,
    tiles_across: usize,
    bands_in_image: usize,
    bands_in_chunk: usize,
}

pub(super) fn convolve<I: Isa>(isa: I, source: &Source<'_>, filter: &Filter, target: Target<'_>) {
    let shape = source.shape();
    let tiles_across = shape.width.div_ceil(2);
    let bands_in_image = shape.height.div_ceil(2);
    let tiles_in_chunk = if filter.reads * filter.writes > CACHED_FILTER {
        TILES_IN_STREAMED_CHUNK
    } else {
        TILES_IN_CHUNK
    };
    let bands_in_chunk = (tiles_in_chunk / tiles_across).max(1);
    let pass = Pass {
        isa,
        source,
        filter,
        shape,
        tiles_across,
        bands_in_image,
        bands_in_chunk,
    };

    let bands = shape.images * bands_in_image;
    let chunks = bands.div_ceil(bands_in_chunk);
    let slices = chunks.min(MAX_SLICES);
    // With few images, threads share out the output channels too. That changes no sum's order.
    let groups = filter.writes.div_ceil(LANES);
    let panels = groups.div_ceil(PANEL);
    let tasks_per_thread = if slices > 1 { TASKS_PER_THREAD } else { 1 };
    let tasks = tasks_per_thread * rayon::current_num_threads();
    let shares = tasks.div_ceil(slices).min(panels);
    target.fill(isa, slices, |sink| {
        for_each_task(slices * shares, &|task| {
            let slice = task / shares;
            let panels = part(panels, shares, task % shares);
            let chunks = part(chunks, slices, slice);
            let bands = chunks.start * bands_in_chunk..bands.min(chunks.end * bands_in_chunk);
            let written = panels.start * PANEL..groups.min(panels.end * PANEL);
            pass.run(sink, slice, bands, written);
        });
    });
}

impl<I: Isa> Pass<'_, I> {
    /// Convolves `bands`, for the output groups in `written`.
    fn run(&self, sink: &Sink<'_, I>, slice: usize, bands: Range<usize>, written: Range<usize>) {
        let groups = self.shape.groups();
        let tiles = self.bands_in_chunk * self.tiles_across;
        // Planes are an odd number of lines apart, so that they fall in different cache sets.
        let input_plane = (tiles * groups).div_ceil(I::DEPTH) | 1;
        let output_plane = (tiles * PANEL.min(written.len())) | 1;
        let row = 2 * self.tiles_across * PANEL;
        let sizes = [
            Window::size(self.shape, groups),
            POINTS * input_plane,
            POINTS * output_plane,
            row,
            row,
        ];
        with_scratch(sizes, |[window, inputs, outputs, top, bottom]| {
            let mut window = Window::new(self.source, 0..groups, window);
            for chunk in pieces(bands, self.bands_in_chunk) {
                let layout = Layout {
                    tiles: self.tiles_across,
                    groups,
                    stride: groups,
                    plane: input_plane * I::DEPTH,
                };
                for (nth, band) in chunk.clone().enumerate() {
                    let image = band / self.bands_in_image;
                    let rows = window.rows(self.isa, image, band % self.bands_in_image);
                    let planes =
                        &mut bytemuck::cast_slice_mut(inputs)[nth * self.tiles_across * groups..];
                    transform_input(self.isa, rows, layout, planes);
                }
                for first in written.clone().step_by(PANEL) {
                    let panel = first..written.end.min(first + PANEL);
                    let tiles = chunk.len() * self.tiles_across;
                    self.multiply(tiles, inputs, panel.clone(), outputs);
                    let layout = Layout {
                        groups: panel.len(),
                        stride: panel.len(),
                        plane: output_plane,
                        ..layout
                    };
                    for (nth, band) in chunk.clone().enumerate() {
                        let planes = &outputs[nth * self.tiles_across * panel.len()..];
                        transform_output(self.isa, planes, layout, [top, bottom]);
                        let image = band / self.bands_in_image;
                        let y = band % self.bands_in_image * 2;
                        for (y, row) in (y..self.shape.height).zip([&*top, &*bottom]) {
                            // SAFETY: tasks differ in their slice and bands, or in their panels.
                            unsafe { sink.write_row(slice, image, y, panel.clone(), row) };
                        }
                    }
                }
            }
        });
    }

    /// For each point, `outputs[tile][panel] = inputs[tile][channel] · filter[channel][panel]`.
    fn multiply(&self, tiles: usize, inputs: &[Line], panel: Range<usize>, outputs: &mut [Line]) {
        let depth = self.shape.groups() * LANES / I::DEPTH;
        let planes = inputs
            .chunks(inputs.len() / POINTS)
            .zip(outputs.chunks_mut(outputs.len() / POINTS));
        for (point, (input, output)) in planes.enumerate() {
            for first in panel.clone().step_by(I::STRIP) {
                let (right, groups) = packed_strip::<I>(self.filter, first, point);
                let product = Product {
                    rows: tiles,
                    groups,
                    depth,
                    left: bytemuck::cast_slice(input),
                    left_row_stride: depth,
                    left_depth_stride: 1,
                    right,
                    right_stride: groups,
                    out_stride: panel.len(),
                    accumulate: false,
                };
                product.run::<I, true>(self.isa, &mut output[first - panel.start..]);
            }
        }
    }
}
