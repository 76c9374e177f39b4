//! How an audit trains, where the user has left that open.

use crate::model::backbone::trainable::is_available;
use crate::train::Screened;
use crate::train::settings::{CLOSED_FORM, NONE, Settings, size_with_area};
use crate::{ErrorKind, Monitor, Result};

const BACKBONE: &str = "dinov2-small";
/// The backbone sees about this many pixels, in whole patches of this side.
const AREA: f64 = 160.0 * 160.0;
const PATCH: usize = 14;

/// Photographs get a frozen backbone and the closed-form LDA. All folds then share one pass of the
/// backbone, and class means hardly move for a few wrong labels.
pub(super) fn choose(
    given: &Settings,
    images: &Screened,
    monitor: &dyn Monitor,
) -> Result<Settings> {
    let mut settings = given.clone();
    let is_tuned = given.with_preset().tune_one_network();
    let is_open = given.backbone.is_none() && given.fine_tune.is_none() && given.init.is_none();
    if is_open && !is_tuned && suit_a_backbone(images)? {
        match is_available(BACKBONE, monitor) {
            Ok(()) => {
                let size = size_with_area(images.typical_size, AREA, PATCH);
                settings.img_size.get_or_insert(size);
                settings.backbone = Some(BACKBONE.into());
            }
            Err(error) if error.kind() == ErrorKind::Interrupted => return Err(error),
            Err(error) => {
                monitor.warn(format!(
                    "each fold trains from scratch, which is slower and finds fewer wrong labels, \
                     since {BACKBONE} cannot be had: {error}"
                ));
                settings.backbone = Some(NONE.into());
            }
        }
    }
    if settings.frozen_backbone().is_some() && !is_tuned && !given.has_length() {
        settings.arch = Some(CLOSED_FORM.into());
    }
    Ok(settings)
}

fn suit_a_backbone(images: &Screened) -> Result<bool> {
    let data = &images.data;
    Ok(data.are_photographs(images.typical_size) && data.image(0)?.is_grey_or_colour())
}
