//! The zero-padded input rows under one row of output tiles, sliding down an image.

use std::ops::Range;

use super::{Rows, Tile};
use crate::Shape;
use crate::buffer::Line;
use crate::vector::isa::Isa;
use crate::vector::source::Source;

pub(super) struct Window<'a> {
    source: &'a Source<'a>,
    shape: Shape,
    tile: Tile,
    groups: Range<usize>,
    /// `[padded y, modulo the window's height][x + 1][group]`
    ring: &'a mut [Line],
    /// The (image, row of tiles) whose rows are held.
    held: Option<(usize, usize)>,
}

impl<'a> Window<'a> {
    /// The lines of memory that a window needs.
    pub fn size(shape: Shape, tile: Tile, groups: usize) -> usize {
        (tile.side() + 2) * (shape.width.next_multiple_of(tile.side()) + 2) * groups
    }

    pub fn new(
        source: &'a Source<'a>,
        tile: Tile,
        groups: Range<usize>,
        memory: &'a mut [Line],
    ) -> Self {
        let shape = source.shape();
        let ring = &mut memory[..Self::size(shape, tile, groups.len())];
        ring.fill(Line::default());
        Self {
            source,
            shape,
            tile,
            groups,
            ring,
            held: None,
        }
    }

    /// The rows of a row of tiles, and one above and one below. An image past the end is all zeros.
    pub fn rows<I: Isa>(&mut self, isa: I, image: usize, tile_row: usize) -> Rows<'_> {
        let top = tile_row * self.tile.side();
        let height = self.tile.side() + 2;
        let length = self.ring.len() / height;
        let count = self.groups.len();
        let slides = tile_row > 0 && self.held == Some((image, tile_row - 1));
        let kept = if slides { 2 } else { 0 };
        for padded_y in top + kept..top + height {
            let start = padded_y % height * length + count;
            let inside = &mut self.ring[start..][..self.shape.width * count];
            if image < self.shape.images && (1..=self.shape.height).contains(&padded_y) {
                self.source
                    .read_row(isa, image, padded_y - 1, self.groups.clone(), inside);
            } else {
                inside.fill(Line::default());
            }
        }
        self.held = Some((image, tile_row));
        std::array::from_fn(|row| &self.ring[(top + row) % height * length..][..length])
    }
}
