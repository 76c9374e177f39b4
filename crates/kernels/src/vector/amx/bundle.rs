//! How the direct convolutions lay out their maps.
//!
//! A tile wants sixteen pixels that lie one after another, even where a map is two pixels wide. So
//! the images of a *bundle* are interleaved: position `x · members + member` of a row. A tap's
//! neighbour is then `members` positions to the side, and the padding is `members` zeros at each
//! end, which are read but never computed.

use std::ops::Range;

use super::tiles::TILE;
use crate::Shape;
use crate::buffer::Line;
use crate::vector::tasks::part;

/// The members that a bundle needs for rows of `width` to come to at least `least` positions, and
/// to fill blocks of `block` positions to at least `percent`.
pub(super) fn members(width: usize, least: usize, block: usize, percent: usize) -> usize {
    let fills = |members: &usize| {
        let positions = members * width;
        100 * positions >= percent * positions.next_multiple_of(block)
    };
    let fewest = least.div_ceil(width).max(1);
    (fewest..)
        .find(fills)
        .expect("a multiple of `block` fills its blocks")
}

/// About how many of a pixel's taps are multiplied, as those in the padding may be skipped.
pub(super) fn taps_inside(shape: Shape) -> usize {
    (3 * shape.height - 2) * (3 * shape.width - 2) / (shape.height * shape.width)
}

/// A batch cut into bundles, and those into chunks of rows.
#[derive(Clone, Copy)]
pub(super) struct Chunks {
    shape: Shape,
    images_in_bundle: usize,
    chunks_in_bundle: usize,
}

/// Some rows of the images of one bundle.
pub(super) struct Chunk {
    pub images: Range<usize>,
    pub rows: Range<usize>,
}

impl Chunks {
    /// Chunks of about `pixels`, and at least a row.
    pub(super) fn new(shape: Shape, images_in_bundle: usize, pixels: usize) -> Self {
        let images_in_bundle = images_in_bundle.min(shape.images).max(1);
        let rows = pixels.div_ceil(images_in_bundle * shape.width);
        Self {
            shape,
            images_in_bundle,
            chunks_in_bundle: shape.height.div_ceil(rows),
        }
    }

    pub(super) fn len(&self) -> usize {
        self.shape.images.div_ceil(self.images_in_bundle) * self.chunks_in_bundle
    }

    pub(super) fn most_images(&self) -> usize {
        self.images_in_bundle
    }

    pub(super) fn most_rows(&self) -> usize {
        self.shape.height.div_ceil(self.chunks_in_bundle)
    }

    /// A chunk past the end has no images.
    pub(super) fn get(&self, index: usize) -> Chunk {
        let first = index / self.chunks_in_bundle * self.images_in_bundle;
        Chunk {
            images: first..self.shape.images.min(first + self.images_in_bundle),
            rows: part(
                self.shape.height,
                self.chunks_in_bundle,
                index % self.chunks_in_bundle,
            ),
        }
    }
}

impl Chunk {
    /// The rows that [`Ring::slide`] reads when it comes here from the chunk before.
    pub(super) fn new_rows(&self, height: usize) -> Range<usize> {
        let first = if self.rows.start == 0 {
            0
        } else {
            self.rows.start + 1
        };
        first..height.min(self.rows.end + 1)
    }
}

/// The zero-padded rows under a chunk, as `[y, modulo the slots][plane][position]`. A plane holds
/// the channels of one line.
pub(super) struct Ring<'a> {
    lines: &'a mut [Line],
    shape: Shape,
    slots: usize,
    planes: usize,
    members: usize,
    /// The first image of the bundle whose rows are held, and the first row not yet read.
    held: Option<(usize, usize)>,
}

impl<'a> Ring<'a> {
    /// The lines of memory that a ring needs.
    pub(super) fn size(shape: Shape, chunks: &Chunks, planes: usize, members: usize) -> usize {
        slots(shape, chunks) * planes * plane_length(shape.width, members)
    }

    pub(super) fn new(lines: &'a mut [Line], shape: Shape, chunks: &Chunks, planes: usize) -> Self {
        Self {
            lines,
            shape,
            slots: slots(shape, chunks),
            planes,
            members: 0,
            held: None,
        }
    }

    pub(super) fn members(&self) -> usize {
        self.members
    }

    /// Lines from one plane of a row to the next.
    pub(super) fn plane_length(&self) -> usize {
        plane_length(self.shape.width, self.members)
    }

    /// Brings in the rows of `chunk` and their neighbours. `read(y, lines, plane_length)` writes a
    /// row, whose first pixel is at the start of `lines`.
    pub(super) fn slide(
        &mut self,
        chunk: &Chunk,
        members: usize,
        mut read: impl FnMut(usize, &mut [Line], usize),
    ) {
        let plane_length = plane_length(self.shape.width, members);
        let row_length = self.planes * plane_length;
        if members != self.members {
            self.members = members;
            self.lines[..self.slots * row_length].fill(Line::default());
        }
        let first = match self.held {
            Some((image, next)) if image == chunk.images.start => next,
            _ => chunk.rows.start.saturating_sub(1),
        };
        let end = self.shape.height.min(chunk.rows.end + 1);
        for y in first..end {
            let row = &mut self.lines[y % self.slots * row_length..][..row_length];
            read(y, &mut row[members..], plane_length);
        }
        self.held = Some((chunk.images.start, end));
    }

    pub(super) fn lines(&self) -> &[Line] {
        self.lines
    }

    /// Where the left padding of row `padded_y − 1` starts. The padding above and below has no row.
    #[inline]
    pub(super) fn row_start(&self, padded_y: usize) -> Option<usize> {
        let y = padded_y.checked_sub(1).filter(|&y| y < self.shape.height)?;
        Some(y % self.slots * self.planes * self.plane_length())
    }
}

fn slots(shape: Shape, chunks: &Chunks) -> usize {
    shape.height.min(chunks.most_rows() + 2)
}

/// Whole tiles and the padding. It is odd, so that planes fall in different cache sets.
fn plane_length(width: usize, members: usize) -> usize {
    ((width * members).next_multiple_of(TILE) + 2 * members) | 1
}
