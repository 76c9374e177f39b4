//! Checking the images before any split is made: which can be read, and which belong together.

use std::collections::{BTreeSet, HashSet};

use super::DataProfile;
use crate::base::error::ensure;
use crate::data::{Dataset, Split};
use crate::model::Model;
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
    pub profile: DataProfile,
    /// The user's own validation and test images, less the copies that would flatter their scores.
    pub validation: Option<Dataset>,
    pub test: Option<Dataset>,
}

impl Screened {
    /// Decodes every image, and warns of what may spoil a score. `validation` takes the place of
    /// any validation split of `data`.
    pub(crate) fn new(
        data: &Dataset,
        validation: Option<&Dataset>,
        skip_bad: bool,
        monitor: &dyn Monitor,
    ) -> Result<Self> {
        ensure!(!data.is_empty(), Data: "there are no images to train on");
        let (as_given, survey) = data.screened(skip_bad, monitor)?;
        for warning in survey.warnings() {
            monitor.warn(warning);
        }
        let mut screened = Self {
            data: as_given.grouped_by_near_duplicates(&survey, monitor)?,
            fingerprints: survey.fingerprints().to_vec(),
            near_duplicate_sets: survey.near_duplicate_sets().to_vec(),
            profile: DataProfile::measure(&as_given, survey.typical_size())?,
            as_given,
            validation: None,
            test: None,
        };
        let training_rows = screened.training_rows();
        let trained = training_rows.iter().map(|&row| screened.fingerprints[row]);
        let trained: HashSet<u64> = trained.collect();
        let fresh = |data: &Dataset, fingerprints: &[u64], split: Option<Split>, name: &str| {
            let is_in_split = |&row: &usize| split.is_none() || data.split_of(row) == split;
            let rows = (0..data.len()).filter(is_in_split);
            let (copies, rows): (Vec<usize>, Vec<usize>) =
                rows.partition(|&row| trained.contains(&fingerprints[row]));
            if !copies.is_empty() {
                monitor.note(format!(
                    "{} of the {} {name} images are copies of training images, and are not scored",
                    copies.len(),
                    copies.len() + rows.len()
                ));
            }
            (!rows.is_empty()).then(|| data.subset(&rows))
        };
        let own = |split, name| fresh(&screened.data, &screened.fingerprints, Some(split), name);
        let test = own(Split::Test, "test");
        screened.validation = match validation {
            None => own(Split::Val, "validation"),
            Some(given) => {
                let given = given.split(Split::Val).unwrap_or_else(|| given.clone());
                let (given, survey) = given.screened(skip_bad, monitor)?;
                warn_of_overlap(&given, &screened.as_given.subset(&training_rows), monitor)?;
                // Nothing divides these, but the intervals of their scores allow for groups.
                let given = given.grouped_by_near_duplicates(&survey, &Silent)?;
                fresh(&given, survey.fingerprints(), None, "validation")
            }
        };
        screened.test = test;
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
            profile: self.profile,
            validation: self.validation.clone(),
            test: self.test.clone(),
        }
    }

    /// The rows that `model` has not learnt from, nor from any other image of their group.
    pub(crate) fn rows_unseen_by(&self, model: &Model) -> Vec<usize> {
        let groups = self.data.group_numbers();
        let rows = 0..self.data.len();
        let seen = rows
            .clone()
            .filter(|&row| model.has_seen(self.fingerprints[row]));
        let seen_groups: HashSet<usize> = seen.map(|row| groups[row]).collect();
        rows.filter(|&row| !seen_groups.contains(&groups[row]))
            .collect()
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
