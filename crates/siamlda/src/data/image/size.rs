//! The size that images are resized to.

use std::fmt::{self, Display};
use std::str::FromStr;

use crate::{Error, Result};

/// A height and a width, written `N` or `HxW`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ImageSize {
    /// Rows of pixels.
    pub height: usize,
    /// Columns of pixels.
    pub width: usize,
}

impl ImageSize {
    /// The size `height` × `width`.
    pub fn new(height: usize, width: usize) -> Self {
        Self { height, width }
    }
}

impl FromStr for ImageSize {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (height, width) = text
            .split_once(['x', 'X', '×', ','])
            .unwrap_or((text, text));
        match (height.trim().parse(), width.trim().parse()) {
            (Ok(height @ 1..), Ok(width @ 1..)) => Ok(Self { height, width }),
            _ => Err(Error::invalid(format_args!(
                "an image size is N or HxW, such as 64 or 48x96, not {text}"
            ))),
        }
    }
}

impl Display for ImageSize {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}x{}", self.height, self.width)
    }
}
