//! Which images are taken for photographs, which pretrained networks can help with.

use super::{Dataset, Image};

const LARGEST_THUMBNAIL_AREA: usize = 40 * 40;

pub(crate) fn is_more_than_a_thumbnail((height, width): (usize, usize)) -> bool {
    height.saturating_mul(width) > LARGEST_THUMBNAIL_AREA
}

impl Dataset {
    /// The well-known sets are not, so that their scores can be compared with published ones.
    pub(crate) fn are_photographs(&self, typical_size: (usize, usize)) -> bool {
        !self.is_vectors() && self.benchmark().is_none() && is_more_than_a_thumbnail(typical_size)
    }
}

impl Image {
    /// Pretrained networks read no others.
    pub(crate) fn is_grey_or_colour(&self) -> bool {
        matches!(self.channels(), 1 | 3)
    }
}
