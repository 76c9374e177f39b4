//! Whether the images hold small details that a larger input would show.
//!
//! A quick frozen network reads a sample of the training images at the size that it was made for
//! and nearly at their own, and cross-validation compares the two.

use super::Plan;
use super::candidates::frozen;
use crate::Result;
use crate::data::ImageSize;
use crate::net::Runtime;
use crate::train::recipe::size_with_area;
use crate::train::trial::Trial;
use crate::train::{Job, Settings, Splits, without_notes};

/// Below this a pretrained network loses accuracy on any images, which says nothing of their details.
const USUAL_AREA: usize = 224 * 224;
const LARGEST_AREA: usize = 512 * 512;
/// Images that shrink by less than this in area lose too little to be worth a look.
const LEAST_LOSS_OF_AREA: usize = 3;
/// The sample has this many images of each class, within the bounds below.
const IMAGES_OF_A_CLASS: usize = 6;
const FEWEST_IMAGES: usize = 200;
const MOST_IMAGES: usize = 600;
/// A larger input slows every later use of the model, so the gain must be beyond doubt.
const STANDARD_ERRORS: f64 = 3.0;

/// The larger size, if `backbone` classifies clearly better at that one. Then `splits` get a frame
/// of that size.
pub(super) fn larger_size(
    backbone: &str,
    splits: &mut Splits,
    seed: Option<u64>,
    runtime: &Runtime,
) -> Result<Option<ImageSize>> {
    let (height, width) = splits.profile.typical_size;
    let usual = size_with_area(splits.profile.typical_size, USUAL_AREA as f64, 32);
    let area = (height * width).min(LARGEST_AREA);
    if area < LEAST_LOSS_OF_AREA * USUAL_AREA {
        return Ok(None);
    }
    let large = size_with_area(splits.profile.typical_size, area as f64, 32);
    let images =
        (IMAGES_OF_A_CLASS * splits.train.classes().len()).clamp(FEWEST_IMAGES, MOST_IMAGES);
    let detailed = splits.framed(&[large])?;
    let quiet = without_notes(runtime);
    let try_size = |size| -> Result<Option<Trial>> {
        let settings = Settings {
            seed,
            ..frozen(backbone, size)
        };
        let plan = Plan::of_one_network(settings, detailed.sample(images), &quiet)?;
        let job = Job::untried(&plan, &quiet)?;
        job.trial(&job.recipe, &quiet)
    };
    let Some(at_usual) = try_size(usual)? else {
        return Ok(None);
    };
    let Some(at_large) = try_size(large)? else {
        return Ok(None);
    };
    let matters = at_large.beats(&at_usual, STANDARD_ERRORS);
    runtime.monitor().note(format!(
        "size: a quick model scores {:.2} at {usual} and {:.2} at {large}, so small details {}",
        at_usual.accuracy(),
        at_large.accuracy(),
        if matters { "matter" } else { "add little" }
    ));
    if matters {
        *splits = detailed;
    }
    Ok(matters.then_some(large))
}
