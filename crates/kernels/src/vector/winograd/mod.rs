//! Convolutions by Winograd's method: `Y = Aᵀ [(G g Gᵀ) ⊙ (Bᵀ d B)] A` for each tile of outputs.
//!
//! Each point of the transform is a plane, and a plane is one matrix product over tiles and
//! channels. For a pair of channels, an output costs 4 products with 2×2 tiles and 2.25 with 4×4
//! tiles, where the direct form costs 9.

#![allow(
    clippy::redundant_closure,
    reason = "a call through a function item cannot be marked `inline(always)`"
)]

mod convolve;
mod filter;
mod large;
mod small;
mod weight_gradient;
mod window;

use std::ops::Range;

use super::isa::Isa;
use super::matmul::{self, Operands};
use super::sink::Target;
use super::source::Source;
use super::{Method, gemm};
use crate::Filter;
use crate::buffer::{Buffer, Line};

pub(crate) struct Winograd<I>(pub(crate) I);

impl<I: Isa> Method for Winograd<I> {
    type Isa = I;

    fn isa(&self) -> I {
        self.0
    }

    fn pack(&self, weights: &[f32], filter: &mut Filter) {
        filter::pack(self.0, weights, filter);
    }

    fn convolve(&self, source: &Source<'_>, filter: &Filter, target: Target<'_>) {
        convolve::convolve(self.0, source, filter, target);
    }

    fn weight_gradient(
        &self,
        input: &Source<'_>,
        gradient: &Source<'_>,
        scratch: &mut Buffer,
        out: &mut [f32],
    ) {
        weight_gradient::weight_gradient(self.0, input, gradient, scratch, out);
    }

    fn matmul(&self, operands: Operands<'_>, scratch: &mut Buffer, out: &mut [f32]) {
        matmul::matmul(self.0, operands, scratch, out);
    }

    fn peak_flops_loop(&self, rounds: usize) -> f64 {
        gemm::peak_flops_loop(self.0, rounds)
    }
}

/// The large tile is used where it needs at most this many hundredths of the small tile's
/// products. Nearer to even, its larger filter costs more than it saves.
const LARGE_TILE_PERCENT: usize = 85;

/// Input rows as `[x + 1][group]`, from the one above a row of tiles. The small tile uses four.
type Rows<'a> = [&'a [Line]; large::INPUTS];

/// The outputs that one transform gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Tile {
    /// F(2×2, 3×3)
    Small,
    /// F(4×4, 3×3)
    Large,
}

impl Tile {
    /// The tile for maps of this size. The number of images has no say, so that an image's values
    /// do not depend on its batch.
    fn for_maps<I: Isa>(height: usize, width: usize) -> Self {
        let products = |tile: Self| tile.points() * tile.count(height) * tile.count(width);
        let pays = 100 * products(Self::Large) < LARGE_TILE_PERCENT * products(Self::Small);
        // The large tile's transforms magnify rounding too much for bf16.
        if pays && I::DEPTH == 1 {
            Self::Large
        } else {
            Self::Small
        }
    }

    fn side(self) -> usize {
        match self {
            Self::Small => 2,
            Self::Large => 4,
        }
    }

    fn points(self) -> usize {
        (self.side() + 2).pow(2)
    }

    /// The tiles that cover `length` pixels.
    fn count(self, length: usize) -> usize {
        length.div_ceil(self.side())
    }

    /// The rows of a map of `height` that row `tile_row` of tiles covers.
    fn rows(self, tile_row: usize, height: usize) -> Range<usize> {
        tile_row * self.side()..height.min((tile_row + 1) * self.side())
    }

    /// The rows that a sliding window reads when it comes to `tile_row`.
    fn new_input_rows(self, tile_row: usize, height: usize) -> Range<usize> {
        let rows = self.rows(tile_row, height);
        let first = if tile_row == 0 { 0 } else { rows.start + 1 };
        first..height.min(rows.end + 1)
    }

    /// Whether this is the large tile. For bf16 it is a constant, so its code is left out.
    #[inline(always)]
    fn is_large<I: Isa>(self) -> bool {
        I::DEPTH == 1 && self == Self::Large
    }
}

/// Where a row of tiles lies in the planes: `point · plane + tile · stride + group`.
#[derive(Clone, Copy)]
struct Layout {
    tiles: usize,
    groups: usize,
    stride: usize,
    plane: usize,
}

impl Layout {
    /// Checks the lengths of the planes and of padded rows once, for the unchecked loops.
    fn check(&self, tile: Tile, planes: usize, rows: &[&[Line]]) {
        let last_tile = (tile.points() - 1) * self.plane + (self.tiles - 1) * self.stride;
        assert!(last_tile + self.groups <= planes);
        let row_length = (tile.side() * self.tiles + 2) * self.groups;
        assert!(rows.iter().all(|row| row.len() >= row_length));
    }
}

#[cfg(all(test, target_arch = "x86_64"))]
mod tests {
    use super::*;
    use crate::vector::{Avx512, Bf16};

    #[test]
    fn the_large_tile_is_for_f32_maps_that_it_covers_well() {
        let large: Vec<_> = (1..=16)
            .filter(|&side| Tile::for_maps::<Avx512>(side, side) == Tile::Large)
            .collect();
        assert_eq!(large, [3, 4, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16]);
        assert_eq!(Tile::for_maps::<Avx512>(0, 0), Tile::Small);
        assert_eq!(Tile::for_maps::<Bf16>(32, 32), Tile::Small);
    }
}
