//! Which methods a run tries where the user names none. `docs/training.md` states these rules.

use std::time::Instant;

use super::DataProfile;
use super::profile::is_more_than_a_thumbnail;
use super::size::best_size;
use crate::data::ImageSize;
use crate::model::Frozen;
use crate::model::backbone::{Depths, trainable};
use crate::net::Runtime;
use crate::train::patches::MOST_CLASSES;
use crate::train::recipe::network::CLOSED_FORM;
use crate::train::recipe::size_with_area;
use crate::train::{NONE, Settings, Splits};
use crate::{ErrorKind, Monitor, Result};

pub(crate) const BACKBONE: &str = "dinov2-small";
/// The most pixels that it reads, unless held-out images gain from more.
pub(super) const USUAL_AREA: f64 = 280.0 * 280.0;
/// It needs about so many to see anything, so smaller images are enlarged to that.
const LEAST_AREA: f64 = 154.0 * 154.0;
/// DINOv2 reads whole patches of this side.
pub(crate) const PATCH: usize = 14;
/// Of a time budget, the most that the backbone may take.
const MOST_FOR_BACKBONE: f64 = 0.4;
const IMAGES_TO_TIME: usize = 8;

/// The settings of each candidate, or `None` if the run trains one network by `given`.
pub(super) fn choose(
    given: &Settings,
    splits: &Splits,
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
    download(monitor)?;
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
            download(monitor)?;
            self.img_size = Some(backbone_size(&self, profile, LEAST_AREA));
            self.backbone = Some(BACKBONE.into());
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
fn download(monitor: &dyn Monitor) -> Result<()> {
    trainable::is_available(BACKBONE, monitor).map_err(|error| match error.kind() {
        ErrorKind::Interrupted => error,
        _ => error.followed_by(
            "Photographs need this pretrained network. To train a less accurate model without it, \
             give `backbone=none`",
        ),
    })
}

/// The user's size, or else the images' own up to the `largest` area, in whole patches.
fn backbone_size(given: &Settings, profile: &DataProfile, largest: f64) -> ImageSize {
    let shape = given.img_size.map(|size| (size.height, size.width));
    let (height, width) = shape.unwrap_or(profile.typical_size);
    let own_area = (height * width) as f64;
    let area = match given.img_size {
        Some(_) => own_area,
        None => own_area.max(LEAST_AREA).min(largest),
    };
    size_with_area((height, width), area, PATCH)
}

/// One pass of the frozen backbone, and a small network from scratch. The user's size holds for
/// both.
fn for_photographs(given: &Settings, splits: &Splits, runtime: &Runtime) -> Result<Vec<Settings>> {
    let usual = backbone_size(given, &splits.profile, USUAL_AREA);
    let size = match (given.img_size, given.time) {
        (Some(_), _) => usual,
        (None, Some(budget)) => {
            let affordable =
                MOST_FOR_BACKBONE * budget.seconds / seconds_at(usual, splits, runtime)?;
            let area = (usual.height * usual.width) as f64 * affordable.min(1.0);
            backbone_size(given, &splits.profile, area)
        }
        (None, None) => best_size(usual, splits, given.seed, runtime)?,
    };
    let has_few_classes = splits.train.classes().len() <= MOST_CLASSES;
    let scratch = Settings {
        backbone: Some(NONE.into()),
        ..Settings::default()
    };
    Ok(vec![
        frozen(size, given.patches.unwrap_or(has_few_classes)),
        scratch,
    ])
}

pub(super) fn frozen(size: ImageSize, on_patches: bool) -> Settings {
    Settings {
        backbone: Some(BACKBONE.into()),
        patches: Some(on_patches),
        arch: Some(CLOSED_FORM.into()),
        img_size: Some(size),
        // A backbone's features cannot be changed, whatever the user wants for the other network.
        augment: Some(Default::default()),
        mirror_view: Some(false),
        ..Settings::default()
    }
}

/// The backbone's time for all of the run's images, from that of a few.
fn seconds_at(size: ImageSize, splits: &Splits, runtime: &Runtime) -> Result<f64> {
    let few = splits.sample(IMAGES_TO_TIME).train;
    let frozen = Frozen::open(BACKBONE, Some(size), &few, Depths::Several, runtime)?;
    let started = Instant::now();
    frozen.features(&few, &runtime.silenced())?;
    let images: usize = splits.counts().iter().sum();
    Ok(started.elapsed().as_secs_f64() * images as f64 / few.len() as f64)
}
