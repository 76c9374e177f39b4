//! What kind of images a data set has.

use crate::Result;
use crate::data::Dataset;

const LARGEST_THUMBNAIL_AREA: usize = 40 * 40;

pub(super) fn is_more_than_a_thumbnail((height, width): (usize, usize)) -> bool {
    height.saturating_mul(width) > LARGEST_THUMBNAIL_AREA
}

/// Facts about all of a run's images, which are measured once. Defaults follow from these, and
/// never from what a data set is called.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct DataProfile {
    /// The median height and width.
    pub typical_size: (usize, usize),
    /// Whether they are images, and more than thumbnails.
    pub are_photographs: bool,
    /// Pretrained networks read no others.
    pub are_grey_or_colour: bool,
}

impl DataProfile {
    pub(crate) fn measure(data: &Dataset, typical_size: (usize, usize)) -> Result<Self> {
        let are_images = !data.is_vectors();
        Ok(Self {
            typical_size,
            are_photographs: are_images && is_more_than_a_thumbnail(typical_size),
            are_grey_or_colour: are_images && matches!(data.traits(0)?.channels, 1 | 3),
        })
    }
}
