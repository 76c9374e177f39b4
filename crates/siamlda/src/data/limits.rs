//! The sizes beyond which a data set is refused before any memory is taken for it.

use crate::base::error::ensure;
use crate::{Error, Result};

const MAX_IMAGES: u64 = 50_000_000;
const MAX_CLASSES: usize = 100_000;
const MEMORY_VARIABLE: &str = "SIAMLDA_MEMORY_MB";
const DEFAULT_MEMORY_MB: usize = 1024;

pub(super) fn check_count(images: u64) -> Result<usize> {
    ensure!(
        images <= MAX_IMAGES,
        Data: "{images} images is over the limit of {MAX_IMAGES} in a data set"
    );
    Ok(images as usize)
}

pub(super) fn check_classes(classes: usize) -> Result<()> {
    ensure!(
        classes <= MAX_CLASSES,
        Data: "has more than the limit of {MAX_CLASSES} classes; are these really the labels?"
    );
    Ok(())
}

/// The bytes of prepared images that may stay in memory.
pub(crate) fn memory_budget() -> Result<usize> {
    let Some(text) = std::env::var_os(MEMORY_VARIABLE).filter(|text| !text.is_empty()) else {
        return Ok(DEFAULT_MEMORY_MB << 20);
    };
    let text = text.to_string_lossy();
    let megabytes = text.trim().parse::<usize>().map_err(|cause| {
        let cure = "set it to a whole number of megabytes, such as 2048";
        Error::invalid(format_args!("{MEMORY_VARIABLE} is '{text}'; {cure}")).caused_by(cause)
    })?;
    Ok(megabytes.saturating_mul(1 << 20))
}
