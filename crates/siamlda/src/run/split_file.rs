//! `split.csv`: what each image was used for. It is also a manifest.

use std::fs::File;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::folder::SPLIT;
use crate::Result;
use crate::base::table::unguarded;
use crate::base::{Cell, Table};
use crate::data::{Dataset, Split};
use crate::train::{Folds, Splits};

/// Only a cross-fitted run has the last.
const COLUMNS: [&str; 5] = ["path", "label", "split", "group", "fold"];
/// Version 0.1 wrote this many of them.
const FIRST_COLUMNS: usize = 3;

pub(super) fn write(path: &Path, splits: &Splits, folds: Option<Folds>) -> Result<()> {
    let columns = COLUMNS.len() - usize::from(folds.is_none());
    let parts = [
        (Some(&splits.train), Split::Train, folds.as_ref()),
        (splits.validation.as_ref(), Split::Val, None),
        (splits.test.as_ref(), Split::Test, None),
    ];
    let mut rows = Vec::new();
    for (data, split, folds) in parts {
        let Some(data) = data else { continue };
        for index in 0..data.len() {
            let cells: [Cell; 5] = [
                data.name(index).into(),
                data.class_name(index).into(),
                split.to_string().into(),
                data.group_name(index).into(),
                folds.map(|folds| folds.of_image[index] + 1).into(),
            ];
            rows.push(cells.into_iter().take(columns));
        }
    }
    Table::save(path, &COLUMNS[..columns], rows)
}

/// Whether the table has a run's columns, and no others.
pub(super) fn is_a_runs(path: &Path) -> bool {
    (FIRST_COLUMNS..=COLUMNS.len()).any(|count| has_columns(path, count))
}

/// Whether version 0.1 wrote the table.
pub(super) fn is_of_the_first_version(path: &Path) -> bool {
    has_columns(path, FIRST_COLUMNS)
}

fn has_columns(path: &Path, count: usize) -> bool {
    let matches = |mut reader: csv::Reader<File>| {
        let header = reader.headers();
        header.is_ok_and(|header| header == COLUMNS[..count])
    };
    csv::Reader::from_path(path).is_ok_and(matches)
}

#[derive(Deserialize)]
struct Row {
    path: String,
    label: String,
    split: String,
}

fn read(path: &Path) -> Option<Vec<Row>> {
    let reader = csv::Reader::from_path(path).ok()?;
    reader.into_deserialize().collect::<csv::Result<_>>().ok()
}

impl Row {
    fn is_in(&self, split: Split) -> bool {
        self.split.parse().ok() == Some(split)
    }
}

/// The names of the training images and of the validation images.
pub(super) fn read_names(path: &Path) -> Option<[Vec<String>; 2]> {
    let rows = read(path)?;
    Some([Split::Train, Split::Val].map(|split| {
        let own = rows.iter().filter(|row| row.is_in(split));
        own.map(|row| unguarded(&row.path).to_owned()).collect()
    }))
}

impl Dataset {
    /// The images that the run in a folder was trained on, if they are image files and are all
    /// still there.
    pub fn trained_in(run: impl AsRef<Path>) -> Option<Self> {
        let rows = read(&run.as_ref().join(SPLIT))?;
        let mut paths = Vec::new();
        let mut labels = Vec::new();
        for row in rows.iter().filter(|row| row.is_in(Split::Train)) {
            let path = PathBuf::from(unguarded(&row.path));
            if !path.is_file() {
                return None;
            }
            paths.push(path);
            labels.push(unguarded(&row.label).to_owned());
        }
        let data = Self::from_paths(paths).with_labels(&labels).ok()?;
        (!data.is_empty()).then_some(data)
    }
}
