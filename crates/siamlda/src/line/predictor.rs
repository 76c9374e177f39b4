//! Answering one image at a time.

use crate::base::rng::Rng;
use crate::data::image::{Depth, Pixels};
use crate::data::{Dataset, Image};
use crate::model::{Decision, Model, Prediction};
use crate::net::Runtime;
use crate::{Error, Event, Result};
use std::fmt;
use std::path::Path;

/// A model that is ready to answer images as they come. An error concerns only its own image.
pub struct Predictor<'a> {
    model: &'a Model,
    decision: Decision<'a>,
    runtime: Runtime,
}

impl Model {
    /// Prepares the networks, so that the first answer is as quick as the others. It warns, once,
    /// if the calibration is stale.
    pub fn predictor(&self, runtime: &Runtime) -> Result<Predictor<'_>> {
        self.check_calibration(runtime.monitor())?;
        let mut predictor = Predictor {
            model: self,
            decision: self.decision(),
            runtime: runtime.silenced(),
        };
        predictor.predict(&noise_image(self)?)?;
        // One image has no progress to show, but it may be unlike the training images.
        predictor.runtime = runtime.with_relay(|event, monitor| {
            if let Event::Warning(_) = event {
                monitor.event(event);
            }
        });
        Ok(predictor)
    }
}

/// Noise with the size, depth and range of the model's input.
pub(super) fn noise_image(model: &Model) -> Result<Image> {
    let input = model.image_preprocess();
    let [low, high] = input.range;
    let mut rng = Rng::new(0, "noise image");
    let values = (0..input.len()).map(|at| {
        let channel = at % input.channels;
        let unit = input.mean[channel] + rng.within(input.std[channel]);
        (low + unit * (high - low)) * input.depth.white()
    });
    let pixels = match input.depth {
        Depth::U8 => Pixels::U8(values.map(|value| value as u8).collect()),
        Depth::U16 => Pixels::U16(values.map(|value| value as u16).collect()),
        Depth::F32 => Pixels::F32(values.collect()),
    };
    Image::new(input.height, input.width, input.channels, pixels)
}

impl Predictor<'_> {
    /// What [`Model::predict`] gives for this image.
    pub fn predict(&self, image: &Image) -> Result<Prediction> {
        self.predict_only(&Dataset::from_images(vec![image.clone()]))
    }

    /// Reads an image file, and classifies it. An error names the file.
    pub fn predict_file(&self, path: impl AsRef<Path>) -> Result<Prediction> {
        let path = path.as_ref();
        // Reading a pipe or a device might never end.
        if path.metadata().is_ok_and(|found| !found.is_file()) {
            return Err(Error::file(path, "is not a file; name one image file"));
        }
        self.predict_only(&Dataset::from_paths(vec![path.into()]))
    }

    fn predict_only(&self, image: &Dataset) -> Result<Prediction> {
        let mut predictions = self
            .model
            .predict_by(&self.decision, image, &self.runtime)?;
        Ok(predictions.swap_remove(0))
    }
}

impl fmt::Debug for Predictor<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Predictor({:?})", self.runtime)
    }
}
