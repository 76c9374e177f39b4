//! Whether a run tries several methods, and which. `docs/photographs.md` states these rules.

use crate::data::ImageSize;
use crate::model::backbone::trainable;
use crate::net::Runtime;
use crate::run::Training;
use crate::train::Splits;
use crate::train::settings::{AUTO, CLOSED_FORM, NONE, Settings, are_photographs, size_with_area};
use crate::{ErrorKind, Result};

const FROZEN: &str = "dinov2-small";
const FINE_TUNED: &str = "mobilenetv4-small";
const FROZEN_AREA: f64 = 160.0 * 160.0;
/// DINOv2 reads whole patches of this side.
const PATCH: usize = 14;

/// The settings of the run: with `candidates` if it tries several methods.
pub(in crate::run) fn plan(
    training: &Training,
    given: Settings,
    runtime: &Runtime,
) -> Result<Settings> {
    let monitor = runtime.monitor();
    let is_open = given.backbone.is_none()
        && given.fine_tune.is_none()
        && !given.with_preset().tune_one_network();
    if given.candidates.is_some() || !(is_open || given.asks_for_auto()) {
        return Ok(given);
    }
    let splits = Splits::of(&training.screen(runtime)?, &given)?;
    if let Some(earlier) = &splits.earlier {
        let branches = earlier.branches.len();
        if branches == 1 || given.init_branch.is_some() {
            return Ok(Settings {
                backbone: None,
                ..given
            });
        }
        let of_branch = |number| Settings {
            init_branch: Some(number),
            ..Settings::default()
        };
        return Ok(with_candidates(
            given,
            (1..=branches).map(of_branch).collect(),
            &splits,
        ));
    }
    let is_large = given
        .img_size
        .is_none_or(|size| are_photographs((size.height, size.width)));
    if !(given.asks_for_auto() || splits.are_photographs() && is_large) {
        return Ok(given);
    }
    let from_scratch = |reason: &str, given: Settings| {
        monitor.note(format!("plan: train from scratch, since {reason}"));
        Ok(Settings {
            backbone: Some(NONE.into()),
            ..given
        })
    };
    if splits.train.is_vectors() || ![1, 3].contains(&splits.train.image(0)?.channels()) {
        return from_scratch(
            "pretrained networks read only grey and colour images",
            given,
        );
    }
    for name in [FINE_TUNED, FROZEN] {
        match trainable::is_available(name, monitor) {
            Err(error) if error.kind() != ErrorKind::Interrupted => {
                return from_scratch(&format!("{name} cannot be downloaded"), given);
            }
            other => other?,
        }
    }
    let typical = splits.typical_size;
    let frozen = Settings {
        backbone: Some(FROZEN.into()),
        arch: Some(CLOSED_FORM.into()),
        img_size: Some(size_with_area(typical, FROZEN_AREA, PATCH)),
        ..Settings::default()
    };
    let fine_tuned = Settings {
        backbone: Some(FINE_TUNED.into()),
        fine_tune: Some(true),
        img_size: Some(ImageSize::for_fine_tuning(typical)),
        ..Settings::default()
    };
    let scratch = Settings {
        backbone: Some(NONE.into()),
        ..Settings::default()
    };
    Ok(with_candidates(
        given,
        vec![frozen, fine_tuned, scratch],
        &splits,
    ))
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
        _ => "a small network from scratch".into(),
    };
    match candidate.img_size {
        Some(size) => format!("{method} at {size}"),
        None => method,
    }
}
