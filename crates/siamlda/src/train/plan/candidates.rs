//! Which methods a run tries where the user names none. `docs/photographs.md` states these rules.

use std::time::Instant;

use super::DataProfile;
use super::profile::is_more_than_a_thumbnail;
use super::size::larger_size;
use crate::data::ImageSize;
use crate::model::Frozen;
use crate::model::backbone::{Depths, trainable};
use crate::net::Runtime;
use crate::train::recipe::network::CLOSED_FORM;
use crate::train::recipe::size_with_area;
use crate::train::{NONE, Settings, Splits};
use crate::{ErrorKind, Monitor, Result};

/// It has the best frozen features, and takes about twenty times as long as the other.
const STRONG: &str = "dinov2-small";
const QUICK: &str = "mobilenetv4-small";
const STRONG_AREA: f64 = 154.0 * 154.0;
/// DINOv2 reads whole patches of this side.
const PATCH: usize = 14;
/// Of a time budget, the most that the strong backbone may take.
const MOST_FOR_STRONG: f64 = 0.4;
const IMAGES_TO_TIME: usize = 8;

/// The settings of each candidate, or `None` if the run trains one network by `given`.
pub(super) fn choose(
    given: &Settings,
    splits: &mut Splits,
    runtime: &Runtime,
) -> Result<Option<Vec<Settings>>> {
    if given.candidates.is_some() {
        return Ok(given.candidates.clone());
    }
    if !given.leave_the_method_open() && !given.asks_for_auto() {
        return Ok(None);
    }
    if let Some(earlier) = &splits.earlier {
        return Ok(each_branch(given, earlier.branches.len()));
    }
    if !given.asks_for_auto() && !reads_photographs(given, &splits.profile) {
        return Ok(None);
    }
    let monitor = runtime.monitor();
    if let Some(reason) = obstacle(splits) {
        monitor.note(format!("plan: train from scratch, since {reason}"));
        return Ok(None);
    }
    download(STRONG, monitor)?;
    download(QUICK, monitor)?;
    for_photographs(given, splits, runtime).map(Some)
}

impl Settings {
    /// An audit gives photographs a frozen backbone and the closed-form LDA. All folds then share
    /// one pass of the backbone, and class means hardly move for a few wrong labels.
    pub(crate) fn for_audit(
        mut self,
        profile: &DataProfile,
        monitor: &dyn Monitor,
    ) -> Result<Self> {
        let is_open = self.leave_the_method_open() && self.init.is_none();
        if is_open && reads_photographs(&self, profile) && profile.are_grey_or_colour {
            download(STRONG, monitor)?;
            self.img_size = Some(strong_size(&self, profile));
            self.backbone = Some(STRONG.into());
        }
        if self.frozen_backbone().is_some() && !self.tune_one_network() && !self.has_length() {
            self.arch = Some(CLOSED_FORM.into());
        }
        Ok(self)
    }
}

/// Photographs, unless the user shrinks them to thumbnails.
fn reads_photographs(given: &Settings, profile: &DataProfile) -> bool {
    let is_large = |size: ImageSize| is_more_than_a_thumbnail((size.height, size.width));
    profile.are_photographs && given.img_size.is_none_or(is_large)
}

fn each_branch(given: &Settings, branches: usize) -> Option<Vec<Settings>> {
    let of_branch = |number| Settings {
        init_branch: Some(number),
        ..Settings::default()
    };
    let trains_all = branches > 1 && given.init_branch.is_none();
    trains_all.then(|| (1..=branches).map(of_branch).collect())
}

/// Why no pretrained network can be tried, if so.
fn obstacle(splits: &Splits) -> Option<&'static str> {
    if !splits.profile.are_grey_or_colour {
        Some("pretrained networks read only grey and colour images")
    } else if splits.known_validation().0.is_empty() {
        Some("no images are held out to compare methods on")
    } else {
        None
    }
}

/// A model without the network would be much worse, so the user must ask for that.
fn download(backbone: &str, monitor: &dyn Monitor) -> Result<()> {
    trainable::is_available(backbone, monitor).map_err(|error| match error.kind() {
        ErrorKind::Interrupted => error,
        _ => error.followed_by(
            "Photographs need this pretrained network. To train a less accurate model without it, \
             give `backbone=none`",
        ),
    })
}

/// The user's size or else the usual one, in whole patches.
fn strong_size(given: &Settings, profile: &DataProfile) -> ImageSize {
    match given.img_size {
        Some(ImageSize { height, width, .. }) => {
            size_with_area((height, width), (height * width) as f64, PATCH)
        }
        None => size_with_area(profile.typical_size, STRONG_AREA, PATCH),
    }
}

/// A frozen network, perhaps another for small details, a fine-tuned one, and one from scratch. The
/// user's size holds for all.
fn for_photographs(
    given: &Settings,
    splits: &mut Splits,
    runtime: &Runtime,
) -> Result<Vec<Settings>> {
    let typical = splits.profile.typical_size;
    let quick_size = given
        .img_size
        .unwrap_or(ImageSize::for_fine_tuning(typical));
    let strong_size = strong_size(given, &splits.profile);
    *splits = splits.framed(&[strong_size, quick_size])?;
    let is_short_of_time = match given.time {
        Some(budget) => {
            seconds_for_strong(strong_size, splits, runtime)? > MOST_FOR_STRONG * budget.seconds
        }
        None => false,
    };
    let mut candidates = vec![if is_short_of_time {
        frozen(QUICK, quick_size)
    } else {
        frozen(STRONG, strong_size)
    }];
    if given.img_size.is_none() && given.time.is_none() {
        let detailed_size = larger_size(QUICK, splits, given.seed, runtime)?;
        candidates.extend(detailed_size.map(|size| frozen(QUICK, size)));
    }
    let fine_tuned = Settings {
        backbone: Some(QUICK.into()),
        fine_tune: Some(true),
        img_size: Some(quick_size),
        ..Settings::default()
    };
    let scratch = Settings {
        backbone: Some(NONE.into()),
        ..Settings::default()
    };
    candidates.extend([fine_tuned, scratch]);
    Ok(candidates)
}

pub(super) fn frozen(backbone: &str, size: ImageSize) -> Settings {
    Settings {
        backbone: Some(backbone.into()),
        arch: Some(CLOSED_FORM.into()),
        img_size: Some(size),
        // A backbone's features cannot be changed, whatever the user wants for the others.
        augment: Some(Default::default()),
        mirror_view: Some(false),
        ..Settings::default()
    }
}

/// For all of the run's images, from the time of a few.
fn seconds_for_strong(size: ImageSize, splits: &Splits, runtime: &Runtime) -> Result<f64> {
    let few = splits.sample(IMAGES_TO_TIME).train;
    let frozen = Frozen::open(STRONG, Some(size), &few, Depths::Several, runtime)?;
    let started = Instant::now();
    frozen.features(&few, &runtime.silenced())?;
    let images: usize = splits.counts().iter().sum();
    Ok(started.elapsed().as_secs_f64() * images as f64 / few.len() as f64)
}
