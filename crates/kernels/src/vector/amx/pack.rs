//! Cutting f32 matrices into bf16 tiles.

use super::tiles::{DEPTH, TILE};
use crate::View;
use crate::buffer::{LANES, Line};
use crate::vector::Bf16;
use crate::vector::isa::{Isa, vectorised};
use crate::vector::square::{read_line, transpose};

/// Which operand of a product a tile is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Side {
    /// A line is 32 values of depth, for one row of the product.
    Left,
    /// A line is two values of depth, interleaved, for 16 columns of the product.
    Right,
}

/// Packs 32 columns of `view` from `first` as `[step of depth][half of the columns][line]`.
///
/// The rows of `view` are the depth, so a left operand is given transposed.
pub(super) fn pack_panel(isa: Bf16, view: &View<'_>, first: usize, side: Side, out: &mut [Line]) {
    pack_tiles(isa, view, side, out, |tile| {
        [tile / 2 * DEPTH, first + tile % 2 * TILE]
    });
}

/// Packs the 32 rows of `view` from `depth` as `[sixteen columns][line]`.
pub(super) fn pack_step(isa: Bf16, view: &View<'_>, depth: usize, side: Side, out: &mut [Line]) {
    pack_tiles(isa, view, side, out, |tile| [depth, tile * TILE]);
}

/// `corner` gives the row and the column of `view` at which each tile of `out` starts.
#[inline(never)]
fn pack_tiles(
    isa: Bf16,
    view: &View<'_>,
    side: Side,
    out: &mut [Line],
    corner: impl Fn(usize) -> [usize; 2],
) {
    // A tile of one side, taken as 16 × 16 words, is the transpose of the other side's. So it is
    // packed for the side whose lines run along the stored rows, and then turned if need be.
    let stored = view.stored();
    let natural = if view.transposed {
        Side::Left
    } else {
        Side::Right
    };
    vectorised!(isa, {
        for (index, tile) in out.as_chunks_mut::<TILE>().0.iter_mut().enumerate() {
            let [depth, column] = corner(index);
            for (nth, line) in tile.iter_mut().enumerate() {
                *line = if natural == Side::Left {
                    let low = isa.narrow(read_line(isa, &stored, column + nth, depth));
                    let high = isa.narrow(read_line(isa, &stored, column + nth, depth + LANES));
                    bytemuck::cast([low, high])
                } else {
                    let even = read_line(isa, &stored, depth + 2 * nth, column);
                    let odd = read_line(isa, &stored, depth + 2 * nth + 1, column);
                    isa.line(isa.pack(even, odd))
                };
            }
            if side != natural {
                transpose(isa, tile);
            }
        }
    });
}
