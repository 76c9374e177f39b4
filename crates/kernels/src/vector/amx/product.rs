//! The product of the graph's convolutions, on tiles that are loaded straight from its operands.

use std::arch::asm;

use super::tiles::Permit;
use crate::buffer::{LANES, Line};
use crate::vector::graph::{Multiplication, TILE_WORK, TileProduct};
use crate::vector::prefetch::Lookahead;

pub(super) const TILE_PRODUCT: TileProduct = TileProduct(multiply);

fn multiply(product: &Multiplication<'_>, out: &mut [Line], lookahead: &mut Lookahead) {
    let Multiplication { groups, .. } = *product;
    let rows = product.rows.next_multiple_of(LANES);
    let depth = product.depth.next_multiple_of(LANES);
    assert!(rows > 0 && groups > 0 && depth > 0 && product.left_depth_stride == 1);
    assert!((rows - 1) * product.left_row_stride + depth <= product.left.len());
    for group in groups.saturating_sub(2)..groups {
        let top = group / 2 * product.panel_stride + group % 2;
        assert!(top + (depth - 1) * product.right_stride < product.right.len());
    }
    assert!((rows - 1) * product.out_stride + groups <= out.len());

    let permit = Permit::request().expect("only the AMX back end has this product");
    permit.with_tiles(|_| {
        let out = out.as_mut_ptr();
        for group in (0..groups).step_by(2) {
            for row in (0..rows).step_by(2 * LANES) {
                // SAFETY: the registers are configured, and the assertions cover every tile.
                unsafe {
                    match (rows - row > LANES, groups - group > 1) {
                        (true, true) => block::<true, true>(product, row, group, out, lookahead),
                        (true, false) => block::<true, false>(product, row, group, out, lookahead),
                        (false, true) => block::<false, true>(product, row, group, out, lookahead),
                        _ => block::<false, false>(product, row, group, out, lookahead),
                    }
                }
            }
        }
    });
}

/// One or two tiles of sums each way. Registers 0 to 3 hold the sums, 4 and 5 the left operand, and
/// 6 and 7 the right one.
#[inline(always)]
unsafe fn block<const TALL: bool, const WIDE: bool>(
    product: &Multiplication<'_>,
    row: usize,
    group: usize,
    out: *mut Line,
    lookahead: &mut Lookahead,
) {
    let left_stride = product.left_row_stride;
    let right_stride = product.right_stride;
    let out_stride = product.out_stride;
    let mut left = product.left.as_ptr().wrapping_add(row * left_stride);
    let panel = group / 2 * product.panel_stride;
    let mut right = product.right.as_ptr().wrapping_add(panel);
    let upper = out.wrapping_add(row * out_stride + group);
    let lower = upper.wrapping_add(LANES * out_stride);
    // SAFETY: the caller keeps the block inside the operands.
    unsafe {
        begin::<0>(product.accumulate, upper, out_stride);
        begin::<1>(product.accumulate && WIDE, upper.add(1), out_stride);
        begin::<2>(product.accumulate && TALL, lower, out_stride);
        let corner = lower.wrapping_add(1);
        begin::<3>(product.accumulate && TALL && WIDE, corner, out_stride);
        for _ in 0..product.depth.div_ceil(LANES) {
            load::<4, _>(left, left_stride);
            load::<6, _>(right, right_stride);
            dot::<0, 4, 6>();
            if WIDE {
                load::<7, _>(right.add(1), right_stride);
                dot::<1, 4, 7>();
            }
            if TALL {
                load::<5, _>(left.add(LANES * left_stride), left_stride);
                dot::<2, 5, 6>();
            }
            if TALL && WIDE {
                dot::<3, 5, 7>();
            }
            left = left.wrapping_add(LANES);
            right = right.wrapping_add(LANES * right_stride);
            lookahead.advance(TILE_WORK << (usize::from(TALL) + usize::from(WIDE)));
        }
        store::<0>(upper, out_stride);
        if WIDE {
            store::<1>(upper.add(1), out_stride);
        }
        if TALL {
            store::<2>(lower, out_stride);
        }
        if TALL && WIDE {
            store::<3>(corner, out_stride);
        }
    }
}

/// Starts a tile of sums from memory, or from zero.
#[inline(always)]
unsafe fn begin<const REGISTER: usize>(resume: bool, start: *const Line, stride: usize) {
    // SAFETY: as for `load`.
    unsafe {
        if resume {
            load::<REGISTER, _>(start, stride);
        } else {
            asm!("tilezero tmm{}", const REGISTER, options(nostack, nomem, preserves_flags));
        }
    }
}

/// Loads sixteen lines that start `stride` values apart.
#[inline(always)]
unsafe fn load<const REGISTER: usize, T>(start: *const T, stride: usize) {
    // SAFETY: the caller vouches for the registers and the memory.
    unsafe {
        asm!(
            "tileloadd tmm{register}, [{start} + {stride} * 1]",
            register = const REGISTER,
            start = in(reg) start,
            stride = in(reg) stride * size_of::<T>(),
            options(nostack, readonly, preserves_flags),
        );
    }
}

#[inline(always)]
unsafe fn store<const REGISTER: usize>(start: *mut Line, stride: usize) {
    // SAFETY: as for `load`.
    unsafe {
        asm!(
            "tilestored [{start} + {stride} * 1], tmm{register}",
            register = const REGISTER,
            start = in(reg) start,
            stride = in(reg) stride * size_of::<Line>(),
            options(nostack, preserves_flags),
        );
    }
}

#[inline(always)]
unsafe fn dot<const SUMS: usize, const LEFT: usize, const RIGHT: usize>() {
    // SAFETY: the caller has configured the registers, all with one shape.
    unsafe {
        asm!(
            "tdpbf16ps tmm{}, tmm{}, tmm{}",
            const SUMS,
            const LEFT,
            const RIGHT,
            options(nostack, nomem, preserves_flags),
        );
    }
}
