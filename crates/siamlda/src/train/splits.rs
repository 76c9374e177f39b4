//! Checking the images, and deciding which train, which validate and which test.

use crate::base::error::ensure;
use crate::data::image::stable_hash;
use crate::data::{Dataset, Split, hold_out};
use crate::train::settings::Settings;
use crate::{Monitor, Result};

const VALIDATION_SHARE: f64 = 0.1;
/// Small sets give up more than a tenth, towards this many images, so that a threshold can be set.
const WANTED_FOR_VALIDATION: f64 = 50.0;
const MOST_FOR_VALIDATION: f64 = 5000.0;
/// Heads train in seconds, so below this many vectors they use all of them, and are calibrated by
/// cross-fitting.
const CROSS_FIT_BELOW: usize = 2000;

pub(crate) struct Splits {
    pub train: Dataset,
    /// Also holds any classes that `train` lacks.
    pub validation: Option<Dataset>,
    pub test: Option<Dataset>,
    /// The label of each training image.
    pub labels: Vec<usize>,
    /// The fingerprint of each training image.
    pub fingerprints: Vec<u64>,
    pub typical_size: (usize, usize),
    /// The share of the training images that was held out, unless there was a validation split.
    pub held_out_share: Option<f64>,
}

impl Splits {
    pub(crate) fn new(
        data: &Dataset,
        validation: Option<&Dataset>,
        settings: &Settings,
        skip_bad: bool,
        monitor: &dyn Monitor,
    ) -> Result<Self> {
        ensure!(!data.is_empty(), "there are no images to train on");
        let (data, survey) = data.without_bad(skip_bad, monitor)?;
        for warning in survey.warnings() {
            monitor.warn(warning);
        }
        let is_training = |&row: &usize| matches!(data.split_of(row), None | Some(Split::Train));
        let mut rows: Vec<usize> = (0..data.len()).filter(is_training).collect();
        ensure!(
            !rows.is_empty(),
            "{}: there is no training split",
            data.origin()
        );
        check_learnable(&data.subset(&rows))?;

        let mut validation = match validation {
            Some(given) => {
                let given = given.split(Split::Val).unwrap_or_else(|| given.clone());
                Some(given.without_bad(skip_bad, monitor)?.0)
            }
            None => data.split(Split::Val),
        };
        let mut held_out_share = None;
        if validation.is_none() {
            let head_only = data.is_vectors() || settings.backbone.is_some();
            let share = settings
                .val_fraction
                .unwrap_or(usual_share(rows.len(), head_only));
            let (kept, held) = hold_out(&data.subset(&rows), share, settings.seed.unwrap_or(0));
            let held: Vec<usize> = held.iter().map(|&at| rows[at]).collect();
            rows = kept.iter().map(|&at| rows[at]).collect();
            validation = (!held.is_empty()).then(|| data.subset(&held));
            held_out_share = Some(share);
        }
        let train = data.subset(&rows);
        Ok(Self {
            labels: (0..train.len())
                .filter_map(|index| train.label(index))
                .collect(),
            fingerprints: rows
                .iter()
                .map(|&index| survey.fingerprints()[index])
                .collect(),
            train,
            validation,
            test: data.split(Split::Test),
            typical_size: survey.typical_size(),
            held_out_share,
        })
    }

    /// Changes if any training image or label does.
    pub(crate) fn fingerprint(&self) -> u64 {
        let labels: Vec<u64> = self.labels.iter().map(|&label| label as u64).collect();
        stable_hash(&[
            bytemuck::cast_slice(&self.fingerprints),
            bytemuck::cast_slice(&labels),
        ])
    }

    pub(crate) fn describe(&self) -> String {
        let count = |part: &Option<Dataset>| part.as_ref().map_or(0, Dataset::len);
        format!(
            "data: {}; {} classes; {} to train, {} to validate, {} to test",
            self.train.origin(),
            self.train.classes().len(),
            self.train.len(),
            count(&self.validation),
            count(&self.test)
        )
    }
}

/// The share of `images` to hold out when the user names none.
fn usual_share(images: usize, head_only: bool) -> f64 {
    if head_only && images < CROSS_FIT_BELOW {
        return 0.0;
    }
    let enough = VALIDATION_SHARE.max(WANTED_FOR_VALIDATION / images as f64);
    enough
        .min(MOST_FOR_VALIDATION / images as f64)
        .min(2.0 * VALIDATION_SHARE)
}

fn check_learnable(train: &Dataset) -> Result<()> {
    let origin = train.origin();
    ensure!(
        (0..train.len()).all(|index| train.label(index).is_some()),
        "{origin}: every training image needs a label"
    );
    ensure!(
        train.classes().len() > 1,
        "{origin}: there is only one class, {:?}, and training learns what tells classes apart; \
         add another",
        train.classes()[0]
    );
    ensure!(
        train.len() > train.classes().len(),
        "{origin}: every class has one image, so nothing shows how images vary within a class; \
         add more images, or enroll these into a trained model"
    );
    Ok(())
}
