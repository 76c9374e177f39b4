//! A dense convolution's input as a matrix with a row for each output pixel (im2col). Only a chunk
//! of it exists at a time, in the cache.

use std::ops::Range;

use super::multiply::{Multiplication, Multiplier, Rows, clear_row_ends, row_stride};
use super::rows::{LINE_WORK, Ring, covered, newly_covered, places, read_factors};
use crate::buffer::{LANES, Line};
use crate::vector::fixed_point::FixedPoint;
use crate::vector::isa::{Isa, vectorised};
use crate::vector::prefetch::Lookahead;
use crate::vector::source::Source;
use crate::{Convolution, Input, Shape, Window};

const LINE_BYTES: usize = size_of::<Line>();

/// The factors of one patch: `[ky][kx][channel]`.
#[derive(Clone, Copy)]
pub(super) struct Patch {
    pub window: Window,
    channels: usize,
    /// The factors of a tap. Those of maps are padded to whole groups, and those of pixels are not.
    pitch: usize,
}

impl Patch {
    pub(super) fn new(convolution: Convolution, reads_pixels: bool) -> Self {
        let channels = convolution.inputs;
        let unit = if reads_pixels { 1 } else { LANES };
        Self {
            window: convolution.window,
            channels,
            pitch: channels.next_multiple_of(unit),
        }
    }

    pub(super) fn factors(self) -> usize {
        self.window.taps() * self.pitch
    }

    pub(super) fn groups(self) -> usize {
        self.factors().div_ceil(LANES)
    }

    /// The factor that meets a row of the weights.
    pub(super) fn factor(self, row: usize) -> usize {
        row / self.channels * self.pitch + row % self.channels
    }

    /// The rows of the weights that a group of factors meets. Its other factors are padding.
    pub(super) fn weight_rows(self, group: usize) -> Range<usize> {
        let first = group * LANES;
        if first >= self.factors() {
            0..0
        } else if self.pitch == self.channels {
            first..self.factors().min(first + LANES)
        } else {
            let tap = first / self.pitch * self.channels;
            let channel = first % self.pitch;
            tap + channel..tap + self.channels.min(channel + LANES)
        }
    }
}

pub(super) struct Patches<'a, I> {
    isa: I,
    input: Input<'a>,
    patch: Patch,
    output: Shape,
    /// Input rows as factors, with the window's padding at both ends.
    ring: Ring<'a>,
    matrix: &'a mut [Line],
}

impl<'a, I: Isa> Patches<'a, I> {
    const FACTOR_BYTES: usize = size_of::<f32>() / I::DEPTH;

    /// The lines of memory for chunks of up to `pixels`.
    pub(super) fn size(patch: Patch, input: Shape, pixels: usize) -> usize {
        // The last patch's copy may run over by a line.
        let matrix = pixels.next_multiple_of(LANES) * row_stride::<I>(patch.factors()) + 1;
        Ring::size(patch.window.kernel, Self::row_length(patch, input)) + matrix
    }

    fn row_length(patch: Patch, input: Shape) -> usize {
        let factors = (input.width + 2 * patch.window.padding()) * patch.pitch;
        // Copies of whole lines read beyond the end.
        (factors * Self::FACTOR_BYTES).div_ceil(LINE_BYTES) + 1
    }

    pub(super) fn new(isa: I, input: Input<'a>, patch: Patch, memory: &'a mut [Line]) -> Self {
        let kernel = patch.window.kernel;
        let row_length = Self::row_length(patch, input.shape());
        let (ring, matrix) = memory.split_at_mut(Ring::size(kernel, row_length));
        clear_row_ends::<I>(matrix, patch.factors());
        Self {
            isa,
            input,
            patch,
            output: patch.window.output(input.shape(), 1),
            ring: Ring::new(ring, kernel, row_length),
            matrix,
        }
    }

    /// Lists the memory that [`Self::read`] needs for `rows`, after those before them.
    pub(super) fn look_ahead(&self, rows: Range<usize>, lookahead: &mut Lookahead) {
        let shape = self.input.shape();
        for (image, y) in places(self.output, rows) {
            let rows = newly_covered(self.patch.window, y, shape.height);
            match self.input {
                Input::Block(block) => {
                    Source::Activation(block).look_ahead::<I>(image, rows, lookahead);
                }
                Input::Pixels(pixels, _) => {
                    let at = |y| shape.pixel(image, y, 0) * shape.channels;
                    lookahead.push(&pixels[at(rows.start)..at(rows.end)]);
                }
            }
        }
    }

    pub(super) fn factors(&self) -> usize {
        self.patch.factors()
    }

    /// The units of work that [`Self::read`] tells a lookahead of, for each row.
    pub(super) fn row_work(&self) -> usize {
        self.output.width * self.patch.groups() * LINE_WORK
    }

    /// The patches of some output rows, which are counted through the batch.
    pub(super) fn read<'b>(
        &'b mut self,
        rows: Range<usize>,
        fixed_point: Option<&'b dyn FixedPoint>,
        lookahead: &mut Lookahead,
    ) -> Rows<'b> {
        let window = self.patch.window;
        let stride = row_stride::<I>(self.patch.factors());
        let row_length = self.output.width * stride;
        for (nth, (image, y)) in places(self.output, rows.clone()).enumerate() {
            match self.input {
                Input::Block(block) if window.kernel == 1 && window.stride == 1 => {
                    let out = bytemuck::cast_slice_mut(&mut self.matrix[nth * row_length..]);
                    let source = Source::Activation(block);
                    read_factors(self.isa, &source, (image, y), out, stride * I::DEPTH);
                }
                _ => {
                    self.slide(image, y);
                    self.copy_patches(y, nth * row_length);
                }
            }
            lookahead.advance(self.row_work());
        }
        if let Some(fixed_point) = fixed_point {
            let lines = &mut self.matrix[..rows.len() * row_length];
            fixed_point.round_rows(lines, stride, self.patch.factors());
        }
        Rows {
            fixed_point,
            lines: self.matrix,
            count: rows.len() * self.output.width,
            stride,
            factors: self.patch.factors(),
        }
    }

    /// `out[x][group]` for one output row, with no copy of its patches: in f32, the product can read
    /// each of their rows where it lies in the ring. `product` is that with the filter.
    pub(super) fn multiply_in_place(
        &mut self,
        multiplier: Multiplier<I>,
        product: Multiplication<'_>,
        (image, y): (usize, usize),
        out: &mut [Line],
        lookahead: &mut Lookahead,
    ) {
        assert_eq!(I::DEPTH, 1);
        self.slide(image, y);
        let Patch { window, pitch, .. } = self.patch;
        let depth = window.kernel * pitch;
        let rows = covered(window, y, self.input.shape().height);
        for row in rows.clone() {
            let ky = row + window.padding() - y * window.stride;
            let part = Multiplication {
                rows: self.output.width,
                depth,
                left: bytemuck::cast_slice(self.ring.row(row)),
                left_row_stride: window.stride * pitch,
                right: &product.right[ky * depth * product.right_stride..],
                accumulate: row > rows.start,
                ..product
            };
            multiplier.run(&part, out, lookahead);
        }
    }

    /// Brings the input rows under output row `y` into the ring.
    fn slide(&mut self, image: usize, y: usize) {
        let Self {
            isa, input, patch, ..
        } = *self;
        let shape = input.shape();
        let margin = patch.window.padding() * patch.pitch;
        let rows = covered(patch.window, y, shape.height);
        self.ring.slide(image, rows, |y, row| match input {
            Input::Block(block) => {
                let out = &mut bytemuck::cast_slice_mut(row)[margin / LANES..];
                let source = Source::Activation(block);
                read_factors(isa, &source, (image, y), out, shape.groups());
            }
            Input::Pixels(pixels, _) => {
                let start = shape.pixel(image, y, 0) * shape.channels;
                let values = &pixels[start..][..shape.width * shape.channels];
                let out = &mut bytemuck::cast_slice_mut(row)[margin * Self::FACTOR_BYTES..];
                narrow_pixels(isa, values, out);
            }
        });
    }

    /// Writes the patches of output row `y`, from line `start` of the matrix.
    ///
    /// Each row of a patch is one run in the ring. It is copied in whole lines, and the next run
    /// overwrites the excess. What the last one leaves meets zeros in the filter.
    fn copy_patches(&mut self, y: usize, start: usize) {
        let Patch { window, pitch, .. } = self.patch;
        let width = self.output.width;
        let run = window.kernel * pitch * Self::FACTOR_BYTES;
        let lines = run.div_ceil(LINE_BYTES);
        let source_step = window.stride * pitch * Self::FACTOR_BYTES;
        let out_step = row_stride::<I>(self.patch.factors()) * LINE_BYTES;
        let out: &mut [u8] = bytemuck::cast_slice_mut(&mut self.matrix[start..]);
        let last_run = (width - 1) * out_step + (window.kernel - 1) * run;
        assert!(last_run + lines * LINE_BYTES <= out.len());

        let height = self.input.shape().height;
        let mut sources = [None; Window::MAX_KERNEL];
        for (ky, source) in sources.iter_mut().enumerate().take(window.kernel) {
            let Some(y) = window.under(y, ky, height) else {
                continue;
            };
            let row: &[u8] = bytemuck::cast_slice(self.ring.row(y));
            assert!((width - 1) * source_step + lines * LINE_BYTES <= row.len());
            *source = Some(row);
        }
        let out = out.as_mut_ptr();
        vectorised!(self.isa, {
            for x in 0..width {
                for (ky, source) in sources[..window.kernel].iter().enumerate() {
                    for offset in (0..lines).map(|line| line * LINE_BYTES) {
                        // SAFETY: the assertions cover the last line of the last pixel.
                        unsafe {
                            let line = source.map_or(Line::default(), |row| {
                                let from = row.as_ptr().add(x * source_step + offset);
                                from.cast::<Line>().read_unaligned()
                            });
                            let to = out.add(x * out_step + ky * run + offset);
                            let line = self.isa.line(self.isa.load(&line));
                            to.cast::<Line>().write_unaligned(line);
                        }
                    }
                }
            }
        });
    }
}

/// Writes `values` as factors, and zeros up to the end of their last group.
fn narrow_pixels<I: Isa>(isa: I, values: &[f32], out: &mut [u8]) {
    vectorised!(isa, {
        let groups = out.chunks_exact_mut(size_of::<I::Stored>());
        for (values, out) in values.chunks(LANES).zip(groups) {
            out.copy_from_slice(bytemuck::bytes_of(&isa.narrow(isa.load_padded(values))));
        }
    });
}
