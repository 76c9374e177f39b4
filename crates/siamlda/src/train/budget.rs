//! Turning a time into a number of steps, which a run stores so that it can resume exactly.

use std::time::Instant;

use super::bench::median_time;
use super::cross_fit::FOLDS;
use super::fit::images_in_fit;
use super::trainer::images_in_validations;
use super::{Job, Progress, Trainer, duration_in_words, initial_state};
use crate::Result;
use crate::net::Runtime;

/// The share of the budget that goes to timing steps, up to the limit below.
const SHARE_FOR_TIMING: f64 = 0.02;
const MOST_TIMING_SECONDS: f64 = 10.0;
/// A network learns next to nothing in fewer.
const FEWEST_STEPS: usize = 20;
/// A step is a forward pass and two gradients, each of about the same cost.
const PASSES_IN_STEP: f64 = 3.0;
/// About how many training images a report describes.
const IMAGES_IN_REPORT: usize = 5000;

/// The seconds that one image takes, as far as they have been measured.
#[derive(Clone, Copy, Default)]
pub(crate) struct Pace {
    /// Decoding, and any backbone.
    loading: f64,
    /// A forward pass.
    pass: f64,
}

impl Pace {
    pub(super) fn loading(seconds: f64) -> Self {
        Self {
            loading: seconds,
            pass: 0.0,
        }
    }
}

impl Job {
    /// What scoring the test images and writing the report will take with this network.
    pub(crate) fn seconds_to_deliver(&self) -> f64 {
        let [train, _, test] = self.splits.counts();
        let views = 1 + usize::from(self.recipe.mirror_view);
        self.pace.loading * test as f64
            + self.pace.pass * (views * (train.min(IMAGES_IN_REPORT) + test)) as f64
    }

    /// The steps after which the job, and scoring with it, will end at the `deadline`.
    pub(super) fn steps_until(&mut self, deadline: Instant, runtime: &Runtime) -> Result<usize> {
        if self.recipe.closed_form {
            return Ok(1);
        }
        let seconds_left = || {
            deadline
                .saturating_duration_since(Instant::now())
                .as_secs_f64()
        };
        let timing = (SHARE_FOR_TIMING * seconds_left()).min(MOST_TIMING_SECONDS);
        let step = self.time_a_step(timing, runtime)?;
        let pass = step / (PASSES_IN_STEP * self.recipe.batch_size() as f64);
        let networks = 1 + if self.folds().is_some() { FOLDS } else { 0 };

        self.pace.pass = pass;

        let [train, validation, _] = self.splits.counts();
        let fitting = pass * images_in_fit(&self.recipe, train + validation) as f64;
        let left = seconds_left() - fitting - self.seconds_to_deliver();
        let rough_steps = (left / (step * networks as f64)).max(0.0) as usize;
        let validating =
            pass * images_in_validations(&self.recipe, rough_steps, train, validation) as f64;
        let steps = ((left - validating) / (step * networks as f64)).max(0.0) as usize;
        if steps < FEWEST_STEPS {
            let lacking = validating + step * (networks * FEWEST_STEPS) as f64 - left;
            runtime.monitor().warn(format!(
                "`time=` is too short for these images; the shortest run takes about {} more",
                duration_in_words(lacking.max(1.0))
            ));
        }
        Ok(steps.max(FEWEST_STEPS))
    }

    /// The median time, on a learner that is then thrown away.
    fn time_a_step(&self, seconds: f64, runtime: &Runtime) -> Result<f64> {
        let rows = self.training_rows();
        let mut learner = self
            .recipe
            .learner(initial_state(&self.recipe, &rows)?, runtime)?;
        let mut trainer = Trainer::new(&self.recipe, &rows, &mut *learner, Progress::default());
        // The first step allocates the buffers.
        trainer.step()?;
        let (time, _) = median_time(seconds, runtime, || trainer.step())?;
        Ok(time)
    }
}
