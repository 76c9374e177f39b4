//! Deciding which images train, which validate and which test.

use std::collections::HashMap;
use std::fs;

use super::held_out::{Parts, hold_out_classes, hold_out_unseen};
use super::{DataProfile, Folds, Screened, Settings};
use crate::Result;
use crate::base::error::ensure;
use crate::data::image::stable_hash;
use crate::data::sample_rows;
use crate::data::{Dataset, ImageSize, hold_out};
use crate::model::Model;

const VALIDATION_SHARE: f64 = 0.1;
/// Small sets give up more than a tenth, towards this many images, so that a threshold can be set.
const WANTED_FOR_VALIDATION: f64 = 50.0;
const MOST_FOR_VALIDATION: f64 = 5000.0;
/// Heads train in seconds, so below this many vectors they use all of them, and are validated and
/// calibrated by cross-fitting.
const CROSS_FIT_BELOW: usize = 2000;

#[derive(Clone)]
pub(crate) struct Splits {
    pub train: Dataset,
    /// Also holds any classes that `train` lacks.
    pub validation: Option<Dataset>,
    pub test: Option<Dataset>,
    /// The label of each training image.
    pub labels: Vec<usize>,
    /// The fingerprint of each training image.
    pub fingerprints: Vec<u64>,
    pub profile: DataProfile,
    /// The share of the training images that was held out, unless there was a validation split.
    pub held_out_share: Option<f64>,
    /// The model that training starts from. None of its images is held out.
    pub earlier: Option<Model>,
}

impl Splits {
    pub(crate) fn of(screened: &Screened, settings: &Settings) -> Result<Self> {
        let data = &screened.data;
        let mut rows = screened.training_rows();
        ensure!(
            !rows.is_empty(),
            "{}: there is no training split",
            data.origin()
        );
        check_learnable(&data.subset(&rows))?;

        let earlier = settings.init.as_ref().map(Model::load).transpose()?;
        let earlier = earlier.map(Model::into_trained_branches).transpose()?;
        let mut validation = screened.validation.clone();
        let mut held_out_share = None;
        let val_classes = settings.val_classes.unwrap_or(0);
        if validation.is_none() {
            let seed = settings.seed.unwrap_or(0);
            let all = data.subset(&rows);
            let parts = hold_out_classes(&all, val_classes, earlier.as_ref(), seed)?;
            let mut held = move_out(&mut rows, parts);

            let reads_vectors = data.is_vectors() || settings.frozen_backbone().is_some();
            let can_cross_fit = reads_vectors && earlier.is_none() && val_classes == 0;
            let share = settings
                .val_fraction
                .unwrap_or(usual_share(rows.len(), can_cross_fit));
            let parts = match &earlier {
                Some(model) => hold_out_unseen(&screened.subset(&rows), model, share, seed),
                None => hold_out(&data.subset(&rows), share, seed),
            };
            held.extend(move_out(&mut rows, parts));
            validation = (!held.is_empty()).then(|| data.subset(&held));
            held_out_share = Some(share);
        } else {
            ensure!(
                val_classes == 0,
                "the data has its own validation images, so drop `val_classes=`; any class that \
                 only they have is scored in the same way"
            );
        }
        Ok(Self {
            validation,
            test: screened.test.clone(),
            held_out_share,
            earlier,
            ..Self::training_on(screened, &rows)
        })
    }

    /// With no training image held out.
    pub(crate) fn whole(screened: &Screened) -> Self {
        Self {
            validation: screened.validation.clone(),
            test: screened.test.clone(),
            ..Self::training_on(screened, &screened.training_rows())
        }
    }

    fn training_on(screened: &Screened, rows: &[usize]) -> Self {
        let train = screened.data.subset(rows);
        Self {
            labels: (0..train.len()).filter_map(|at| train.label(at)).collect(),
            fingerprints: rows.iter().map(|&row| screened.fingerprints[row]).collect(),
            train,
            validation: None,
            test: None,
            profile: screened.profile,
            held_out_share: None,
            earlier: None,
        }
    }

    /// These splits, but with the images of these names trained on and held out. `None` unless they
    /// are the very images that these splits divide.
    pub(crate) fn as_recorded(
        &self,
        screened: &Screened,
        train: &[String],
        held_out: &[String],
    ) -> Option<Self> {
        let data = &screened.data;
        let named = screened.training_rows().into_iter();
        // A file is the same however its path is spelled.
        let real = |name: &str| fs::canonicalize(name).unwrap_or_else(|_| name.into());
        let mut unused: HashMap<_, _> = named.map(|row| (real(&data.name(row)), row)).collect();
        let mut rows_of = |names: &[String]| -> Option<Vec<usize>> {
            names
                .iter()
                .map(|name| unused.remove(&real(name)))
                .collect()
        };
        let (train, held_out) = (rows_of(train)?, rows_of(held_out)?);
        unused.is_empty().then(|| Self {
            validation: (!held_out.is_empty()).then(|| data.subset(&held_out)),
            test: self.test.clone(),
            held_out_share: self.held_out_share,
            earlier: self.earlier.clone(),
            ..Self::training_on(screened, &train)
        })
    }

    /// The same splits, each image resized once for all branches of these input `sizes`.
    pub(crate) fn framed(&self, sizes: &[ImageSize]) -> Result<Self> {
        self.framed_like(&self.train.framed(sizes)?)
    }

    /// The same splits, with the frame of `other`.
    pub(crate) fn framed_like(&self, other: &Dataset) -> Result<Self> {
        let framed = |data: &Dataset| data.framed_like(other);
        Ok(Self {
            train: framed(&self.train)?,
            validation: self.validation.as_ref().map(framed).transpose()?,
            test: self.test.as_ref().map(framed).transpose()?,
            ..self.clone()
        })
    }

    /// With the images that were held out among the training images. `None` if the user gave the
    /// validation images, or if those have classes of their own.
    pub(crate) fn without_holding_out(&self) -> Result<Option<Self>> {
        let (Some(held_out), Some(_)) = (&self.validation, self.held_out_share) else {
            return Ok(None);
        };
        let train = Dataset::concat(&[self.train.clone(), held_out.clone()]);
        if train.classes() != self.train.classes() {
            return Ok(None);
        }
        let fingerprint = |index| train.traits(index).map(|traits| traits.fingerprint);
        Ok(Some(Self {
            labels: (0..train.len()).filter_map(|at| train.label(at)).collect(),
            fingerprints: (0..train.len()).map(fingerprint).collect::<Result<_>>()?,
            train,
            validation: None,
            ..self.clone()
        }))
    }

    /// Changes if any training image or label does.
    pub(crate) fn fingerprint(&self) -> u64 {
        let labels: Vec<u64> = self.labels.iter().map(|&label| label as u64).collect();
        stable_hash(&[
            bytemuck::cast_slice(&self.fingerprints),
            bytemuck::cast_slice(&labels),
        ])
    }

    /// At most so many of the training images, from each class in turn, and no others.
    pub(crate) fn sample(&self, most: usize) -> Self {
        let rows = sample_rows(&self.labels, most);
        let train = self.train.subset(&rows);
        Self {
            labels: (0..train.len()).filter_map(|at| train.label(at)).collect(),
            fingerprints: rows.iter().map(|&row| self.fingerprints[row]).collect(),
            train,
            validation: None,
            test: None,
            profile: self.profile,
            held_out_share: None,
            earlier: None,
        }
    }

    /// The numbers of training, validation and test images.
    pub(crate) fn counts(&self) -> [usize; 3] {
        let count = |part: &Option<Dataset>| part.as_ref().map_or(0, Dataset::len);
        [self.train.len(), count(&self.validation), count(&self.test)]
    }

    /// The rows of the validation images whose classes are trained, and their labels.
    pub(crate) fn known_validation(&self) -> (Vec<usize>, Vec<usize>) {
        let labels = self.validation.iter();
        let labels = labels.flat_map(|data| data.labels_in(self.train.classes()));
        let known = labels
            .enumerate()
            .filter_map(|(row, label)| Some((row, label?)));
        known.unzip()
    }

    /// The counts, for the user. With `folds`, the training images also validate.
    pub(crate) fn describe(&self, folds: Option<&Folds>) -> String {
        let [train, validation, test] = self.counts();
        let validated = match folds {
            Some(folds) => format!("each also validated in one of {} folds", folds.count),
            None => format!("{validation} to validate"),
        };
        format!(
            "data: {}; {} classes; {train} to train, {validated}, {test} to test",
            self.train.origin(),
            self.train.classes().len(),
        )
    }

    /// How the validation images were kept from training, if there are any.
    pub(crate) fn method(&self) -> Option<String> {
        let validation = self.validation.as_ref()?;
        if self.held_out_share.is_none() {
            return Some("the validation split that was given".into());
        }
        let grouped = self.train.group_count() + validation.group_count() > 0;
        Some(format!("held out from training, {}", manner(grouped)))
    }
}

pub(super) fn manner(grouped: bool) -> &'static str {
    if grouped {
        "stratified, with each group on one side"
    } else {
        "stratified"
    }
}

/// Leaves the kept ones in `rows`, and returns the others. `parts` has places in `rows`.
fn move_out(rows: &mut Vec<usize>, (kept, held): Parts) -> Vec<usize> {
    let held = held.iter().map(|&at| rows[at]).collect();
    *rows = kept.iter().map(|&at| rows[at]).collect();
    held
}

/// The share of `images` to hold out when the user names none.
fn usual_share(images: usize, can_cross_fit: bool) -> f64 {
    if can_cross_fit && images < CROSS_FIT_BELOW {
        return 0.0;
    }
    let enough = VALIDATION_SHARE.max(WANTED_FOR_VALIDATION / images as f64);
    enough
        .min(MOST_FOR_VALIDATION / images as f64)
        .min(2.0 * VALIDATION_SHARE)
}

pub(super) fn check_learnable(train: &Dataset) -> Result<()> {
    let origin = train.origin();
    ensure!(
        (0..train.len()).all(|index| train.label(index).is_some()),
        "{origin}: every training image needs a label; if none has one and all are good parts, \
         give `good=good`"
    );
    ensure!(
        train.classes().len() > 1,
        "{origin}: there is only one class, {:?}, and this learns what tells classes apart; add \
         another. Only `train` learns from good parts alone, from grey or colour images and with a \
         backbone",
        train.classes()[0]
    );
    ensure!(
        train.len() > train.classes().len(),
        "{origin}: every class has one image, so nothing shows how images vary within a class; \
         add more images, or enroll these into a trained model"
    );
    Ok(())
}
