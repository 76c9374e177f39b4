//! Which images are taken for photographs, which pretrained networks can help with.

const LARGEST_THUMBNAIL_AREA: usize = 40 * 40;

pub(crate) fn is_more_than_a_thumbnail((height, width): (usize, usize)) -> bool {
    height.saturating_mul(width) > LARGEST_THUMBNAIL_AREA
}
