//! Converting between ICC colour profiles.

use moxcms::{CmsError, ColorProfile, Layout::Rgb, TransformOptions};

use super::{Image, Pixels};

impl Image {
    /// Notes the profile that a file has. A colour file without one is in sRGB.
    pub(super) fn with_profile(mut self, profile: Option<Vec<u8>>) -> Self {
        self.profile = (self.channels == 3).then(|| profile.unwrap_or_default().into());
        self
    }

    /// The same colours as values of the ICC profile `target`, which is empty for sRGB.
    pub(super) fn in_profile(mut self, target: &[u8]) -> Self {
        let Some(source) = self.profile.take().filter(|source| **source != *target) else {
            return self;
        };
        // Viewers also show the values as they are when a profile is damaged or is not for RGB.
        match convert(self.pixels(), &source, target) {
            Ok(pixels) => self.with_pixels(3, pixels),
            Err(_) => self,
        }
    }
}

fn convert(pixels: &Pixels, source: &[u8], target: &[u8]) -> Result<Pixels, CmsError> {
    let parse = |profile: &[u8]| match profile {
        [] => Ok(ColorProfile::new_srgb()),
        _ => ColorProfile::new_from_slice(profile),
    };
    let (source, target) = (parse(source)?, parse(target)?);
    let options = TransformOptions::default();
    let mut converted = pixels.clone();
    match (pixels, &mut converted) {
        (Pixels::U8(from), Pixels::U8(to)) => source
            .create_transform_8bit(Rgb, &target, Rgb, options)?
            .transform(from, to)?,
        (Pixels::U16(from), Pixels::U16(to)) => source
            .create_transform_16bit(Rgb, &target, Rgb, options)?
            .transform(from, to)?,
        // Floats are measurements on a scale of their own.
        _ => {}
    }
    Ok(converted)
}
