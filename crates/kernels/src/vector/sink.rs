//! Writing rows of a pass's output. Batch norm's sums are taken here, and gradients are carried
//! back through pooling, dropout and the activation function.

use std::ops::Range;

use super::isa::{Isa, LaneOps, Lanes, vectorised};
use super::pointwise::Pointwise;
use super::prefetch::Lookahead;
use super::strided::{Strided, Strides};
use super::tasks::Shared;
use crate::buffer::{Buffer, LANES, Line};
use crate::{Activation, ChannelSums, Maps, Shape};

pub(super) struct Sink<'a, I: Isa> {
    isa: I,
    /// With an activation, rows are the gradient of its values and are carried back through it.
    through: Option<Activation<'a>>,
    shape: Shape,
    out: Shared<'a, I::Stored>,
    /// `[slice][group]`
    partial_sums: Shared<'a, [Line; 2]>,
}

/// Where the rows of a pass go.
pub(crate) struct Target<'a> {
    pub through: Option<Activation<'a>>,
    pub shape: Shape,
    pub maps: &'a mut Maps,
    pub sums: &'a mut ChannelSums,
    pub scratch: &'a mut Buffer,
}

impl Target<'_> {
    /// Lets `pass` write every row, in `slices` runs of rows whose sums are then added in order.
    pub(super) fn fill<I: Isa>(self, isa: I, slices: usize, pass: impl FnOnce(&Sink<'_, I>)) {
        let shape = self.shape;
        let groups = shape.groups();
        let lines = self.scratch.zeroed(2 * slices * groups);
        let partial_sums: &mut [[Line; 2]] = lines.as_chunks_mut().0;
        let out = Shared::new(self.maps.reshape(shape));
        pass(&Sink {
            isa,
            through: self.through,
            shape,
            out,
            partial_sums: Shared::new(partial_sums),
        });
        self.sums.clear();
        self.sums.resize(shape.channels, [0.0; 2]);
        for slice in partial_sums.chunks(groups) {
            for (totals, [plain, products]) in self.sums.chunks_mut(LANES).zip(slice) {
                for (lane, total) in totals.iter_mut().enumerate() {
                    total[0] += f64::from(plain.0[lane]);
                    total[1] += f64::from(products.0[lane]);
                }
            }
        }
    }
}

impl<I: Isa> Sink<'_, I> {
    /// Lists the memory that writing some rows of an image touches.
    pub(super) fn look_ahead(&self, image: usize, rows: Range<usize>, lookahead: &mut Lookahead) {
        let groups = match &self.through {
            None => self.shape.groups_of_rows(image, rows),
            Some(below) => {
                let groups = below.raw_groups(image, rows);
                lookahead.push(&below.raw.groups::<I::Stored>()[groups.clone()]);
                groups
            }
        };
        lookahead.push_raw(self.out.as_ptr().wrapping_add(groups.start), groups.len());
    }

    /// Takes `groups` of row `y` of an image.
    ///
    /// # Safety
    /// Tasks that run together must differ in their groups, or else in both their slice and their
    /// rows.
    #[inline(never)]
    pub(super) unsafe fn write_row(
        &self,
        slice: usize,
        image: usize,
        y: usize,
        groups: Range<usize>,
        row: &[Line],
        strides: Strides,
    ) {
        let isa = self.isa;
        let width = self.through.map_or(self.shape, |below| below.shape()).width;
        vectorised!(isa, {
            for (column, group) in groups.enumerate() {
                let row = Strided::new(row, column * strides.group, strides.pixel, width);
                // SAFETY: the caller owns this row and this slice of the group.
                unsafe {
                    let sums = match &self.through {
                        None => self.write_raw(image, y, group, row),
                        Some(below) if below.pool => {
                            self.write_unpooled(below, image, y, group, row)
                        }
                        Some(below) => self.write_gradient(below, image, y, group, row),
                    };
                    let totals = self.partial_sums.at(slice * self.shape.groups() + group);
                    totals[0] = isa.line(isa.load(&totals[0]) + sums[0]);
                    totals[1] = isa.line(isa.load(&totals[1]) + sums[1]);
                }
            }
        });
    }

    #[inline(always)]
    unsafe fn write_raw(
        &self,
        image: usize,
        y: usize,
        group: usize,
        row: Strided<'_, Line>,
    ) -> [Lanes<I>; 2] {
        let isa = self.isa;
        let right = self.shape.groups();
        let start = self.shape.pixel(image, y, 0) * right + group;
        // SAFETY: as for `write_row`.
        let mut out = unsafe { self.out.strided(start, right, row.len()) };
        let mut sums = [isa.splat(0.0); 2];
        for x in 0..row.len() {
            let value = isa.load(row.at(x));
            sums = [sums[0] + value, value.mul_add(value, sums[1])];
            out.set(x, isa.narrow(value));
        }
        sums
    }

    #[inline(always)]
    unsafe fn write_gradient(
        &self,
        below: &Activation<'_>,
        image: usize,
        y: usize,
        group: usize,
        row: Strided<'_, Line>,
    ) -> [Lanes<I>; 2] {
        let isa = self.isa;
        let right = self.shape.groups();
        let pointwise = Pointwise::new(isa, below, group);
        let raw = below.raw.groups::<I::Stored>();
        let start = self.shape.pixel(image, y, 0) * right + group;
        let raw = Strided::new(raw, start, right, row.len());
        // SAFETY: as for `write_row`.
        let mut out = unsafe { self.out.strided(start, right, row.len()) };
        let mut sums = [isa.splat(0.0); 2];
        for x in 0..row.len() {
            let at = start + x * right;
            let raw = isa.widen(raw.at(x));
            let gradient = isa.load(row.at(x)) * pointwise.apply(raw, at).1;
            sums = [sums[0] + gradient, gradient.mul_add(raw, sums[1])];
            out.set(x, isa.narrow(gradient));
        }
        sums
    }

    /// The winner of each pooling window is found again, which costs less than storing it.
    #[inline(always)]
    unsafe fn write_unpooled(
        &self,
        below: &Activation<'_>,
        image: usize,
        y: usize,
        group: usize,
        row: Strided<'_, Line>,
    ) -> [Lanes<I>; 2] {
        let Self { isa, shape, .. } = *self;
        let zero = isa.splat(0.0);
        // The distances in the maps to the next pixel and to the next row.
        let right = shape.groups();
        let down = right * shape.width;
        let pointwise = Pointwise::new(isa, below, group);
        let raw = below.raw.groups::<I::Stored>();
        let start = shape.pixel(image, 2 * y, 0) * right + group;
        let window = shape.pooling_window();
        let raw = Strided::windows(raw, start, window, 2 * right, row.len());
        // SAFETY: the two rows under a pooled row belong to its writer.
        let mut out = unsafe {
            [
                self.out.strided(start + window[0], 2 * right, row.len()),
                self.out.strided(start + window[1], 2 * right, row.len()),
                self.out.strided(start + window[2], 2 * right, row.len()),
                self.out.strided(start + window[3], 2 * right, row.len()),
            ]
        };
        let mut sums = [zero; 2];
        for x in 0..row.len() {
            let corner = start + 2 * x * right;
            let mut winner = zero;
            let mut winner_raw = isa.widen(raw[0].at(x));
            let (mut best, mut winner_slope) = pointwise.apply(winner_raw, corner);
            for place in 1..4 {
                let raw = isa.widen(raw[place].at(x));
                let (value, slope) = pointwise.apply(raw, corner + window[place]);
                let wins = value.exceeds(best);
                best = best.max(value);
                winner = LaneOps::select(wins, isa.splat(place as f32), winner);
                winner_raw = LaneOps::select(wins, raw, winner_raw);
                winner_slope = LaneOps::select(wins, slope, winner_slope);
            }
            let gradient = isa.load(row.at(x)) * winner_slope;
            sums = [sums[0] + gradient, gradient.mul_add(winner_raw, sums[1])];
            for place in 0..4 {
                let won = winner.equals(isa.splat(place as f32));
                out[place].set(x, isa.narrow(LaneOps::select(won, gradient, zero)));
            }
        }
        // Pooling drops an odd last column and row, so their gradient is zero.
        // SAFETY: the writer of the last pooled row also owns the odd row below it.
        unsafe {
            if shape.width % 2 == 1 {
                *self.out.at(start + down - right) = isa.narrow(zero);
                *self.out.at(start + 2 * down - right) = isa.narrow(zero);
            }
            if 2 * y + 3 == shape.height {
                for x in 0..shape.width {
                    *self.out.at(start + 2 * down + x * right) = isa.narrow(zero);
                }
            }
        }
        sums
    }
}
