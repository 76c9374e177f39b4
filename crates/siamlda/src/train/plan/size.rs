//! How many pixels the backbone should read. It takes more only where held-out images gain from
//! them, since every later use of the model pays for that too.

use super::Plan;
use super::candidates::{PATCH, USUAL_AREA, frozen};
use crate::Result;
use crate::data::ImageSize;
use crate::net::Runtime;
use crate::train::recipe::size_with_area;
use crate::train::trial::Trial;
use crate::train::{Job, Settings, Splits, without_notes};

/// Each size has four times the area of the last, unless the images have less than three times.
const GROWTH: f64 = 4.0;
const LEAST_GROWTH: f64 = 3.0;
const LARGEST_AREA: f64 = 2000.0 * 2000.0;
/// The sample has this many images of each class, within the bounds below. That bounds the time.
const IMAGES_OF_A_CLASS: usize = 6;
const FEWEST_IMAGES: usize = 120;
const MOST_IMAGES: usize = 360;
const STANDARD_ERRORS: f64 = 2.5;

/// Tries ever larger sizes on a sample, as long as each gains or none has yet shown anything.
pub(super) fn best_size(
    usual: ImageSize,
    splits: &Splits,
    seed: Option<u64>,
    runtime: &Runtime,
) -> Result<ImageSize> {
    let typical = splits.profile.typical_size;
    let own_area = ((typical.0 * typical.1) as f64).min(LARGEST_AREA);
    if own_area < LEAST_GROWTH * USUAL_AREA {
        return Ok(usual);
    }
    let classes = splits.train.classes().len();
    let sample = splits.sample((IMAGES_OF_A_CLASS * classes).clamp(FEWEST_IMAGES, MOST_IMAGES));
    let try_size = |size| -> Result<Option<Trial>> {
        let quiet = without_notes(runtime);
        let settings = Settings {
            seed,
            ..frozen(size, true)
        };
        let job = Job::untried(
            &Plan::of_one_network(settings, sample.clone(), &quiet)?,
            &quiet,
        )?;
        let trial = job.trial(&job.recipe, &quiet)?;
        if let Some(accuracy) = trial.as_ref().map(Trial::accuracy) {
            let note = format!("size: a sample scores {accuracy:.2} at {size}");
            runtime.monitor().note(note);
        }
        Ok(trial)
    };

    let Some(mut best_trial) = try_size(usual)? else {
        return Ok(usual);
    };
    let mut best = usual;
    let mut area = USUAL_AREA;
    while LEAST_GROWTH * area <= own_area && best_trial.could_be_beaten(STANDARD_ERRORS) {
        area = own_area.min(GROWTH * area);
        let size = size_with_area(typical, area, PATCH);
        match try_size(size)? {
            Some(trial) if trial.beats(&best_trial, STANDARD_ERRORS) => {
                (best, best_trial) = (size, trial)
            }
            _ if best_trial.beats_chance(classes, STANDARD_ERRORS) => break,
            _ => {}
        }
    }
    Ok(best)
}
