//! Writing rows of a pass's output. Batch norm's sums are taken here, and gradients are carried
//! back through pooling, dropout and the activation function.

use std::ops::Range;

use fearless_simd::prelude::*;

use super::isa::{Isa, Lanes, vectorised};
use super::pointwise::Pointwise;
use super::prefetch::prefetch_ahead;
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
pub(super) struct Target<'a> {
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
    /// Takes row `y` of an image as `row[x][group]`.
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
    ) {
        let isa = self.isa;
        let count = groups.len();
        if groups.start == 0 {
            self.prefetch(image, y);
        }
        vectorised!(isa, {
            for (column, group) in groups.enumerate() {
                let row = Column {
                    lines: &row[column..],
                    stride: count,
                };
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
    fn prefetch(&self, image: usize, y: usize) {
        let pooled = self.through.is_some_and(|below| below.pool);
        let rows = if pooled { 2 } else { 1 };
        let groups = self.shape.groups();
        let start = self.shape.pixel(image, rows * y, 0) * groups;
        let count = rows * self.shape.width * groups;
        prefetch_ahead(self.out.as_ptr().wrapping_add(start), count);
        if let Some(below) = &self.through {
            prefetch_ahead(&below.raw.groups::<I::Stored>()[start], count);
        }
    }

    #[inline(always)]
    unsafe fn write_raw(
        &self,
        image: usize,
        y: usize,
        group: usize,
        row: Column<'_>,
    ) -> [Lanes<I>; 2] {
        let isa = self.isa;
        let right = self.shape.groups();
        let start = self.shape.pixel(image, y, 0) * right + group;
        let mut sums = [isa.splat(0.0); 2];
        for x in 0..self.shape.width {
            let value = row.at(isa, x);
            sums = [sums[0] + value, value.mul_add(value, sums[1])];
            // SAFETY: as for `write_row`.
            unsafe { *self.out.at(start + x * right) = isa.narrow(value) };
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
        row: Column<'_>,
    ) -> [Lanes<I>; 2] {
        let isa = self.isa;
        let right = self.shape.groups();
        let pointwise = Pointwise::new(isa, below, group);
        let raw = below.raw.groups::<I::Stored>();
        let start = self.shape.pixel(image, y, 0) * right + group;
        let mut sums = [isa.splat(0.0); 2];
        for x in 0..self.shape.width {
            let at = start + x * right;
            let raw = isa.widen(&raw[at]);
            let gradient = row.at(isa, x) * pointwise.apply(raw, at).1;
            sums = [sums[0] + gradient, gradient.mul_add(raw, sums[1])];
            // SAFETY: as for `write_row`.
            unsafe { *self.out.at(at) = isa.narrow(gradient) };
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
        row: Column<'_>,
    ) -> [Lanes<I>; 2] {
        let Self { isa, shape, .. } = *self;
        let zero = isa.splat(0.0);
        // The distances in the maps to the next pixel and to the next row.
        let right = shape.groups();
        let down = right * shape.width;
        let pointwise = Pointwise::new(isa, below, group);
        let raw = below.raw.groups::<I::Stored>();
        let start = shape.pixel(image, 2 * y, 0) * right + group;
        let mut sums = [zero; 2];
        for x in 0..shape.width / 2 {
            let corner = start + 2 * x * right;
            let window = [corner, corner + right, corner + down, corner + down + right];
            let mut winner = zero;
            let mut winner_raw = isa.widen(&raw[corner]);
            let (mut best, mut winner_slope) = pointwise.apply(winner_raw, corner);
            for (place, &at) in window.iter().enumerate().skip(1) {
                let raw = isa.widen(&raw[at]);
                let (value, slope) = pointwise.apply(raw, at);
                let wins = value.simd_gt(best);
                best = best.max(value);
                winner = wins.select(isa.splat(place as f32), winner);
                winner_raw = wins.select(raw, winner_raw);
                winner_slope = wins.select(slope, winner_slope);
            }
            let gradient = row.at(isa, x) * winner_slope;
            sums = [sums[0] + gradient, gradient.mul_add(winner_raw, sums[1])];
            for (place, &at) in window.iter().enumerate() {
                let routed = winner.simd_eq(place as f32).select(gradient, zero);
                // SAFETY: the two rows under a pooled row belong to its writer.
                unsafe { *self.out.at(at) = isa.narrow(routed) };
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

/// One group of channels along a row.
#[derive(Clone, Copy)]
struct Column<'a> {
    lines: &'a [Line],
    stride: usize,
}

impl Column<'_> {
    #[inline(always)]
    fn at<I: Isa>(&self, isa: I, x: usize) -> Lanes<I> {
        isa.load(&self.lines[x * self.stride])
    }
}
