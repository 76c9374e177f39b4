//! Whether two images show the same class.

mod pairs;

pub use self::pairs::Pairs;
use crate::Result;
use crate::data::Dataset;
use crate::model::{Model, Task, groups_with_copies};
use crate::net::Runtime;
use crate::stats::PairMetrics;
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
    /// all the others. [`Pairs`] has other ways to pair them.
    pub fn verify(&self, a: &Dataset, b: &Dataset, runtime: &Runtime) -> Result<Vec<Verification>> {
        Pairs::new(a, b)?.verify(self, runtime)
    }
}

impl Pairs {
    /// Compares the two images of each pair. Their classes need not be the model's.
    pub fn verify(&self, model: &Model, runtime: &Runtime) -> Result<Vec<Verification>> {
        let descriptors = model.embed(&self.images, model.space(Task::Pairs), runtime)?;
        let verifier = model.calibration.verifier();
        if verifier.is_none_or(|verifier| verifier.threshold.is_none()) {
            runtime.monitor().warn(
                "the model was calibrated on too few pairs, so it gives no decision; run \
                 `calibrate` on more images",
            );
        }
        let verify = |pair: &pairs::Pair| {
            let [a, b] = pair.rows.map(|row| descriptors.row(row));
            let distance = distance(a, b);
            Verification {
                distance: distance as f32,
                probability: verifier.map(|verifier| verifier.probability(distance) as f32),
                same: verifier.and_then(|verifier| verifier.accepts(distance)),
            }
        };
        Ok(self.pairs.iter().map(verify).collect())
    }

    /// Scores the `results` of [`Pairs::verify`], if the truth about the pairs is known. A pair of
    /// copies, or from one group, is left out.
    pub fn score(
        &self,
        results: &[Verification],
        runtime: &Runtime,
    ) -> Result<Option<PairMetrics>> {
        if self.pairs.iter().any(|pair| pair.same.is_none()) {
            return Ok(None);
        }
        let groups = groups_with_copies(&self.images, runtime)?;
        let pairs = self.pairs.iter().zip(results);
        let apart = pairs.filter(|(pair, _)| groups[pair.rows[0]] != groups[pair.rows[1]]);
        let scored = apart.map(|(pair, result)| (result.distance, pair.same == Some(true)));
        let (distances, same): (Vec<f32>, Vec<bool>) = scored.unzip();
        if let left_out @ 1.. = self.pairs.len() - same.len() {
            runtime.monitor().note(format!(
                "the scores leave out {left_out} pairs of copies or from one group"
            ));
        }
        Ok(Some(PairMetrics::new(&distances, &same)))
    }
}
