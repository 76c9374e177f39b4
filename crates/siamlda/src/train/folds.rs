//! Dividing images for cross-validation.

use super::splits::{check_learnable, manner};
use crate::data::Dataset;
use crate::{Monitor, Result};

/// A data set's images, divided for cross-validation.
pub(crate) struct Folds {
    pub count: usize,
    /// Each image's fold, from 0.
    pub of_image: Vec<usize>,
    grouped: bool,
}

/// One turn of a cross-validation. Its rows are in order.
pub(crate) struct Fold {
    pub index: usize,
    pub train: Vec<usize>,
    pub held: Vec<usize>,
}

impl Folds {
    /// Fails unless the images outside each fold can train a model.
    pub(crate) fn new(data: &Dataset, count: usize, seed: u64) -> Result<Self> {
        check_learnable(data)?;
        let folds = Self {
            count,
            of_image: data.folds(count, seed)?,
            grouped: data.group_count() > 0,
        };
        folds.each(|fold| {
            let others = data.subset(&fold.train);
            check_learnable(&others).map_err(|error| error.about("without it"))
        })?;
        Ok(folds)
    }

    /// Deals the groups out in turn. No fold need be able to train a model, or have any image.
    pub(crate) fn of_groups(data: &Dataset, count: usize) -> Self {
        let groups = data.group_numbers();
        Self {
            count,
            of_image: groups.iter().map(|group| group % count).collect(),
            grouped: data.group_count() > 0,
        }
    }

    /// The one loop over folds. An error names the fold that it came from.
    pub(crate) fn each<T>(&self, mut work: impl FnMut(Fold) -> Result<T>) -> Result<Vec<T>> {
        let mut results = Vec::new();
        for index in 0..self.count {
            let rows = 0..self.of_image.len();
            let (train, held) = rows.partition(|&row| self.of_image[row] != index);
            let result = work(Fold { index, train, held });
            results.push(result.map_err(|error| error.about(self.name(index)))?);
        }
        Ok(results)
    }

    /// Such as `fold 2/5`.
    pub(crate) fn name(&self, index: usize) -> String {
        format!("fold {}/{}", index + 1, self.count)
    }

    pub(crate) fn method(&self) -> String {
        let manner = manner(self.grouped);
        format!("{}-fold cross-validation, {manner}", self.count)
    }

    /// Warns if all of a class is in one fold, since the model that scores it has never seen it.
    pub(crate) fn warn_of_lone_classes(&self, data: &Dataset, monitor: &dyn Monitor) {
        let mut first_fold = vec![None; data.classes().len()];
        let mut is_lone = vec![true; data.classes().len()];
        for (row, &fold) in self.of_image.iter().enumerate() {
            let Some(class) = data.label(row) else {
                continue;
            };
            is_lone[class] &= *first_fold[class].get_or_insert(fold) == fold;
        }
        let Some(first) = is_lone.iter().position(|&is_lone| is_lone) else {
            return;
        };
        let name = &data.classes()[first];
        let which = match is_lone.iter().filter(|&&is_lone| is_lone).count() {
            1 => format!("the class {name:?} has"),
            count => format!("{count} classes, such as {name:?}, have"),
        };
        monitor.warn(format!(
            "{which} only one image or group, which nothing else can teach, so it counts as \
             wrong in validation"
        ));
    }
}
