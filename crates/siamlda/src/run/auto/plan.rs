//! Whether a run tries several methods, and which. `docs/photographs.md` states these rules.

use std::time::Instant;

use super::size::larger_size;
use crate::data::{ImageSize, is_more_than_a_thumbnail};
use crate::model::Frozen;
use crate::model::backbone::{Depths, trainable};
use crate::net::Runtime;
use crate::run::Training;
use crate::train::Splits;
use crate::train::settings::{AUTO, CLOSED_FORM, NONE, Settings, size_with_area};
use crate::{ErrorKind, Result};

/// It has the best frozen features, and takes about twenty times as long as the other.
const STRONG: &str = "dinov2-small";
const QUICK: &str = "mobilenetv4-small";
const STRONG_AREA: f64 = 154.0 * 154.0;
/// DINOv2 reads whole patches of this side.
const PATCH: usize = 14;
/// Of a time budget, the most that the strong backbone may take.
const MOST_FOR_STRONG: f64 = 0.4;
const IMAGES_TO_TIME: usize = 8;

/// The settings of the run, with `candidates` if it tries several methods.
pub(in crate::run) fn plan(
    training: &Training,
    given: Settings,
    runtime: &Runtime,
) -> Result<Settings> {
    let is_open = given.backbone.is_none()
        && given.fine_tune != Some(true)
        && !given.with_preset().tune_one_network();
    if !(is_open || given.asks_for_auto() || given.candidates.is_some()) {
        return Ok(given);
    }
    let splits = Splits::of(&training.screen(runtime)?, &given)?;
    if let Some(candidates) = given.candidates.clone() {
        return Ok(with_candidates(given, candidates, &splits));
    }
    if let Some(earlier) = &splits.earlier {
        return Ok(for_each_branch(given, earlier.branches.len(), &splits));
    }
    let is_large = given
        .img_size
        .is_none_or(|size| is_more_than_a_thumbnail((size.height, size.width)));
    if !(given.asks_for_auto() || (splits.are_photographs() && is_large)) {
        return Ok(given);
    }
    if let Some(reason) = obstacle(&splits, runtime)? {
        runtime
            .monitor()
            .note(format!("plan: train from scratch, since {reason}"));
        return Ok(Settings {
            backbone: Some(NONE.into()),
            ..given
        });
    }
    let candidates = candidates(&given, &splits, runtime)?;
    Ok(with_candidates(given, candidates, &splits))
}

fn for_each_branch(given: Settings, branches: usize, splits: &Splits) -> Settings {
    if branches == 1 || given.init_branch.is_some() {
        return Settings {
            backbone: None,
            ..given
        };
    }
    let of_branch = |number| Settings {
        init_branch: Some(number),
        ..Settings::default()
    };
    with_candidates(given, (1..=branches).map(of_branch).collect(), splits)
}

/// Why no pretrained network can be tried, if so.
fn obstacle(splits: &Splits, runtime: &Runtime) -> Result<Option<String>> {
    if splits.train.is_vectors() || !splits.train.image(0)?.is_grey_or_colour() {
        return Ok(Some(
            "pretrained networks read only grey and colour images".into(),
        ));
    }
    if splits.known_validation().0.is_empty() {
        return Ok(Some("no images are held out to compare methods on".into()));
    }
    for name in [QUICK, STRONG] {
        match trainable::is_available(name, runtime.monitor()) {
            Err(error) if error.kind() != ErrorKind::Interrupted => {
                return Ok(Some(format!(
                    "{name} cannot be downloaded (`backbone={name}` says why)"
                )));
            }
            other => other?,
        }
    }
    Ok(None)
}

/// A frozen network, perhaps another for small details, a fine-tuned one, and one from scratch. The
/// user's size holds for all.
fn candidates(given: &Settings, splits: &Splits, runtime: &Runtime) -> Result<Vec<Settings>> {
    let typical = splits.typical_size;
    let quick_size = given
        .img_size
        .unwrap_or(ImageSize::for_fine_tuning(typical));
    let strong_size = match given.img_size {
        Some(size) => size_with_area(
            (size.height, size.width),
            (size.height * size.width) as f64,
            PATCH,
        ),
        None => size_with_area(typical, STRONG_AREA, PATCH),
    };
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

fn frozen(backbone: &str, size: ImageSize) -> Settings {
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

fn with_candidates(given: Settings, candidates: Vec<Settings>, splits: &Splits) -> Settings {
    Settings {
        backbone: Some(AUTO.into()),
        val_fraction: splits.held_out_share,
        seed: given.seed.or(Some(0)),
        checkpoint_seconds: given.checkpoint_seconds.or(Some(30.0)),
        held_out_units: given.held_out_units.or(Some(true)),
        candidates: Some(candidates),
        ..given
    }
}

/// The settings of a whole run that hold for each of its candidates too.
pub(super) fn shared(run: &Settings) -> Settings {
    Settings {
        backbone: None,
        time: None,
        candidates: None,
        ..run.clone()
    }
}

pub(super) fn takes_steps(candidate: &Settings) -> bool {
    candidate.arch.as_deref() != Some(CLOSED_FORM)
}

/// Such as `dinov2-small, frozen, at 154x154`.
pub(super) fn name_of(candidate: &Settings) -> String {
    let method = match (
        candidate.init_branch,
        candidate.fine_tuned_backbone(),
        candidate.frozen_backbone(),
    ) {
        (Some(number), ..) => format!("branch {number} of the earlier model"),
        (_, Some(name), _) => format!("{name} fine-tuned"),
        (_, _, Some(name)) => format!("{name} frozen"),
        _ if !takes_steps(candidate) => "the LDA of the pixels".into(),
        _ => "a small network from scratch".into(),
    };
    match candidate.img_size {
        Some(size) => format!("{method} at {size}"),
        None => method,
    }
}
