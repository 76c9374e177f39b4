//! Checking the images before any split is made: which can be read, and which belong together.

use std::collections::{BTreeSet, HashSet};

use crate::base::error::ensure;
use crate::data::{Dataset, Split};
use crate::{Monitor, Result, Silent};

/// The most groups that a warning names.
const NAMED_GROUPS: usize = 5;

/// Readable images, with near-duplicates in one group.
#[derive(Clone)]
pub(crate) struct Screened {
    pub data: Dataset,
    /// The same images with only the user's own groups.
    pub as_given: Dataset,
    /// One for each image.
    pub fingerprints: Vec<u64>,
    /// Rows of `data`. A subset has none.
    pub near_duplicate_sets: Vec<Vec<usize>>,
    pub typical_size: (usize, usize),
    /// Validation images that were given apart from `data`.
    pub validation: Option<Dataset>,
}

impl Screened {
    /// Decodes every image, and warns of what may spoil a score.
    pub(crate) fn new(
        data: &Dataset,
        validation: Option<&Dataset>,
        skip_bad: bool,
        monitor: &dyn Monitor,
    ) -> Result<Self> {
        ensure!(!data.is_empty(), "there are no images to train on");
        let (as_given, survey) = data.screened(skip_bad, monitor)?;
        for warning in survey.warnings() {
            monitor.warn(warning);
        }
        let mut screened = Self {
            data: as_given.grouped_by_near_duplicates(&survey, monitor)?,
            as_given,
            fingerprints: survey.fingerprints().to_vec(),
            near_duplicate_sets: survey.near_duplicate_sets().to_vec(),
            typical_size: survey.typical_size(),
            validation: None,
        };
        if let Some(given) = validation {
            let given = given.split(Split::Val).unwrap_or_else(|| given.clone());
            let (given, survey) = given.screened(skip_bad, monitor)?;
            let train = screened.as_given.subset(&screened.training_rows());
            warn_of_overlap(&given, &train, monitor)?;
            // Nothing divides these, but the intervals of their scores allow for groups.
            screened.validation = Some(given.grouped_by_near_duplicates(&survey, &Silent)?);
        }
        Ok(screened)
    }

    /// The images that the source puts in no other split.
    pub(crate) fn training_rows(&self) -> Vec<usize> {
        let is_training =
            |&row: &usize| matches!(self.data.split_of(row), None | Some(Split::Train));
        (0..self.data.len()).filter(is_training).collect()
    }

    pub(crate) fn subset(&self, rows: &[usize]) -> Self {
        Self {
            data: self.data.subset(rows),
            as_given: self.as_given.subset(rows),
            fingerprints: rows.iter().map(|&row| self.fingerprints[row]).collect(),
            near_duplicate_sets: Vec::new(),
            typical_size: self.typical_size,
            validation: self.validation.clone(),
        }
    }

    /// As if no near-duplicates had been found.
    pub(crate) fn with_given_groups_only(&self) -> Self {
        Self {
            data: self.as_given.clone(),
            ..self.clone()
        }
    }
}

fn warn_of_overlap(validation: &Dataset, train: &Dataset, monitor: &dyn Monitor) -> Result<()> {
    let repeated = validation.near_duplicates_in(train, monitor)?;
    if repeated > 0 {
        monitor.warn(format!(
            "{repeated} of the {} validation images have a copy or near-duplicate among the \
             training images, which flatters the score",
            validation.len()
        ));
    }
    let trained: HashSet<&str> = group_names(train).collect();
    let shared: BTreeSet<&str> = group_names(validation)
        .filter(|name| trained.contains(name))
        .collect();
    if !shared.is_empty() {
        let examples: Vec<&str> = shared.iter().copied().take(NAMED_GROUPS).collect();
        monitor.warn(format!(
            "groups with both training and validation images flatter the score: {}; {} in all",
            examples.join(", "),
            shared.len()
        ));
    }
    Ok(())
}

fn group_names(data: &Dataset) -> impl Iterator<Item = &str> {
    (0..data.len()).filter_map(|index| data.group_name(index))
}
