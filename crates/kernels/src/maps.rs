//! Feature maps in the storage format of the kernels that wrote them.

use std::ops::Range;

use bytemuck::Pod;

use crate::buffer::{Buffer, LANES, Line};

/// The size of a batch of feature maps.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Shape {
    pub images: usize,
    pub height: usize,
    pub width: usize,
    pub channels: usize,
}

impl Shape {
    pub fn pixels(&self) -> usize {
        self.images * self.height * self.width
    }

    pub fn values(&self) -> usize {
        self.pixels() * self.channels
    }

    /// After 2×2 pooling, which drops an odd last row or column.
    pub fn pooled(self) -> Self {
        Self {
            height: self.height / 2,
            width: self.width / 2,
            ..self
        }
    }

    /// Groups of sixteen channels in a pixel.
    pub(crate) fn groups(&self) -> usize {
        self.channels.div_ceil(LANES)
    }

    /// The groups that some rows of an image hold.
    pub(crate) fn groups_of_rows(&self, image: usize, rows: Range<usize>) -> Range<usize> {
        let start = self.pixel(image, rows.start, 0) * self.groups();
        start..start + rows.len() * self.width * self.groups()
    }

    /// How many groups from its corner the places of a 2×2 pooling window lie.
    pub(crate) fn pooling_window(&self) -> [usize; 4] {
        let right = self.groups();
        let down = right * self.width;
        [0, right, down, down + right]
    }

    /// The index of a pixel in the batch.
    pub(crate) fn pixel(&self, image: usize, y: usize, x: usize) -> usize {
        (image * self.height + y) * self.width + x
    }
}

/// A batch of feature maps: channels last, padded with zeros to whole groups, in f32 or bf16.
#[derive(Debug, Default)]
pub struct Maps {
    shape: Shape,
    buffer: Buffer,
}

impl Maps {
    pub fn shape(&self) -> Shape {
        self.shape
    }

    /// The maps as `[image][y][x][group]`, where `Group` holds sixteen channels of one pixel.
    pub(crate) fn groups<Group: Pod>(&self) -> &[Group] {
        &bytemuck::cast_slice(&self.buffer)[..self.shape.pixels() * self.shape.groups()]
    }

    pub(crate) fn reshape<Group: Pod>(&mut self, shape: Shape) -> &mut [Group] {
        self.shape = shape;
        let count = shape.pixels() * shape.groups();
        let bytes = count * size_of::<Group>();
        let lines = self.buffer.take(bytes.div_ceil(size_of::<Line>()));
        &mut bytemuck::cast_slice_mut(lines)[..count]
    }
}
