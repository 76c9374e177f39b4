//! What is worth remembering of an image once its pixels are dropped.

use std::collections::HashSet;
use std::sync::Arc;

use super::{Depth, Image};

#[derive(Clone)]
pub(crate) struct Traits {
    /// [`Image::fingerprint`].
    pub fingerprint: u64,
    pub height: usize,
    pub width: usize,
    pub channels: usize,
    pub depth: Depth,
    /// Whether the file had a channel that was taken for alpha, but may have been a measurement.
    pub lost_doubtful_alpha: bool,
    pub(super) has_colour: bool,
    /// The low bits that are zero throughout a 16-bit image: 4 if 12 bits are aligned left.
    pub(super) zero_bits: u32,
    pub(super) profile: Option<Arc<[u8]>>,
}

impl Image {
    pub(crate) fn traits(&self) -> Traits {
        Traits {
            fingerprint: self.fingerprint(),
            height: self.height,
            width: self.width,
            channels: self.channels,
            depth: self.depth(),
            lost_doubtful_alpha: self.lost_doubtful_alpha,
            has_colour: self.has_colour(),
            zero_bits: self.zero_bits,
            profile: self.profile.clone(),
        }
    }

    /// Grey that is stored as three equal channels has none.
    pub(super) fn has_colour(&self) -> bool {
        self.channels == 3 && self.pixels.has_colour()
    }
}

impl Traits {
    /// A camera puts the same kilobytes in every file, and one copy is enough.
    pub(in crate::data) fn share_profile(&mut self, seen: &mut HashSet<Arc<[u8]>>) {
        let Some(profile) = &mut self.profile else {
            return;
        };
        match seen.get(profile) {
            Some(earlier) => *profile = earlier.clone(),
            None => drop(seen.insert(profile.clone())),
        }
    }
}
