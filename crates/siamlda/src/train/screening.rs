//! Checking the images before any split is made: which can be read, and which belong together.

use std::collections::HashSet;

use super::DataProfile;
use crate::base::error::ensure;
use crate::data::{Dataset, Split, Survey};
use crate::model::Model;
use crate::{Monitor, Result, Silent};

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
    /// The user's own validation and test images, less those that would flatter their scores.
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
        let fresh = |data: &Dataset, survey: &Survey, repeats: &HashSet<usize>, split, name| {
            let rows = (0..data.len()).filter(|&row| match split {
                Some(split) => data.split_of(row) == Some(split),
                None => true,
            });
            let is_repeat = |row: &usize| {
                repeats.contains(row) || trained.contains(&survey.fingerprints()[*row])
            };
            let (repeats, rows): (Vec<usize>, Vec<usize>) = rows.partition(is_repeat);
            if let Some(&first) = repeats.first() {
                monitor.note(format!(
                    "{} of the {} {name} images are not scored, since training sees a copy, a \
                     near-duplicate or another image of their group; one is {}",
                    repeats.len(),
                    repeats.len() + rows.len(),
                    data.name(first)
                ));
            }
            (!rows.is_empty()).then(|| data.subset(&rows))
        };
        let as_given = &screened.as_given;
        let repeats = as_given.repeats_of(&training_rows, survey.near_duplicate_sets());
        let own = |split, name| fresh(&screened.data, &survey, &repeats, Some(split), name);
        let test = own(Split::Test, "test");
        screened.validation = match validation {
            None => own(Split::Val, "validation"),
            Some(given) => {
                let given = given.split(Split::Val).unwrap_or_else(|| given.clone());
                let (given, survey) = given.screened(skip_bad, monitor)?;
                let repeats = given.repeats_in(&as_given.subset(&training_rows), monitor)?;
                // Nothing divides these, but the intervals of their scores allow for groups.
                let given = given.grouped_by_near_duplicates(&survey, &Silent)?;
                fresh(&given, &survey, &repeats, None, "validation")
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::rng::Rng;

    /// Nine vectors in groups of three. The last of the second group is no longer for training.
    fn with_a_divided_group(last: Split) -> Dataset {
        let mut rng = Rng::new(0, "test");
        let data = Dataset::from_vectors(2, (0..18).map(|_| rng.normal()).collect()).unwrap();
        let labels = Vec::from_iter((0..9).map(|row| format!("class {}", row % 2)));
        let groups = Vec::from_iter((0..9).map(|row| format!("group {}", row / 3)));
        let data = data.with_labels(&labels).unwrap().with_groups(&groups);
        let split_of = |row| Some(if row < 5 { Split::Train } else { last });
        data.unwrap().with_splits(split_of)
    }

    #[test]
    fn an_image_of_a_group_that_training_sees_is_not_scored() {
        let screen = |data: &Dataset, given| Screened::new(data, given, false, &Silent).unwrap();
        let whole = with_a_divided_group(Split::Val);
        let [train, given] = [Split::Train, Split::Val].map(|it| whole.split(it).unwrap());
        for scored in [
            screen(&with_a_divided_group(Split::Test), None).test,
            screen(&whole, None).validation,
            screen(&train, Some(&given)).validation,
        ] {
            let scored = scored.unwrap();
            let groups = Vec::from_iter((0..scored.len()).map(|row| scored.group_name(row)));
            assert_eq!(groups, [Some("group 2"); 3]);
        }
    }
}
