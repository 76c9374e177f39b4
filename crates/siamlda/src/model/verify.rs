//! Whether two images show the same class.

use super::{Model, Pairs, Task};
use crate::Result;
use crate::data::Dataset;
use crate::net::Runtime;
use crate::stats::calibrate::distance;

/// What a model makes of two images.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Verification {
    /// Between their descriptors, in within-class standard deviations.
    pub distance: f32,
    /// That they show one class, at even odds. `None` if the model was not calibrated on pairs.
    pub probability: Option<f32>,
    /// The decision at the calibrated false-accept rate. `None` if the model has no threshold.
    pub same: Option<bool>,
}

impl Model {
    /// Compares each image of `a` with the one at its place in `b`. A single image is compared with
    /// all the others.
    ///
    /// The classes need not be the model's.
    pub fn verify(&self, a: &Dataset, b: &Dataset, runtime: &Runtime) -> Result<Vec<Verification>> {
        self.verify_pairs(&Pairs::new(a, b)?, runtime)
    }

    /// Compares the two images of each pair.
    pub fn verify_pairs(&self, pairs: &Pairs, runtime: &Runtime) -> Result<Vec<Verification>> {
        let space = self.space(Task::Pairs);
        let descriptors = self.embed(&pairs.images, space, runtime)?;
        let verifier = self.calibration.fits.get(space).verifier;
        if verifier.is_none_or(|verifier| verifier.threshold.is_none()) {
            let missing = if verifier.is_some() {
                "decision"
            } else {
                "probability or decision"
            };
            runtime.monitor().warn(format!(
                "the model was calibrated on too few pairs, so it gives no {missing}; \
                 run `calibrate` on more images"
            ));
        }
        let verify = |&[a, b]: &[usize; 2]| {
            let distance = distance(descriptors.row(a), descriptors.row(b));
            Verification {
                distance: distance as f32,
                probability: verifier.map(|verifier| verifier.probability(distance) as f32),
                same: verifier.and_then(|verifier| verifier.accepts(distance)),
            }
        };
        Ok(pairs.rows.iter().map(verify).collect())
    }
}
