//! The sizes beyond which an image is refused before any memory is taken for it.

use crate::Result;
use crate::base::error::ensure;

const MAX_PIXELS: usize = 128_000_000;
/// A resize takes memory for each row and each column, however thin the image is.
const MAX_SIDE: usize = 200_000;
const MAX_VALUES: usize = 4 * MAX_PIXELS;
/// Also the longest feature vector.
pub(super) const MAX_CHANNELS: usize = 65_536;
pub(super) const MAX_FILE_BYTES: u64 = 2 << 30;

/// The number of values in an image of this shape, if that is within the limits.
pub(crate) fn check_shape(height: usize, width: usize, channels: usize) -> Result<usize> {
    ensure!(
        height > 0 && width > 0 && channels > 0,
        "an image of {height}×{width}×{channels} values is empty"
    );
    let pixels = height.saturating_mul(width);
    ensure!(
        pixels <= MAX_PIXELS,
        "{height}×{width} pixels is over the limit of {MAX_PIXELS} an image; shrink it or cut it \
         into tiles"
    );
    ensure!(
        height.max(width) <= MAX_SIDE,
        "{height}×{width} pixels is over the limit of {MAX_SIDE} a side; cut it into tiles"
    );
    ensure!(
        channels <= MAX_CHANNELS,
        "{channels} channels or features is over the limit of {MAX_CHANNELS}"
    );
    let values = pixels.saturating_mul(channels);
    ensure!(
        values <= MAX_VALUES,
        "{height}×{width}×{channels} values is over the limit of {MAX_VALUES} an image; shrink it \
         or keep fewer channels"
    );
    Ok(values)
}

pub(super) fn check_file_size(bytes: u64) -> Result<()> {
    ensure!(
        bytes <= MAX_FILE_BYTES,
        "is over the limit of {} GiB an image file; shrink it",
        MAX_FILE_BYTES >> 30
    );
    Ok(())
}
