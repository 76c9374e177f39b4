//! `split.csv`: what each image was used for. It is also a manifest.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::folder::SPLIT;
use crate::Result;
use crate::base::{Cell, Table};
use crate::data::{Dataset, Split, unguarded};
use crate::train::{Folds, Splits};

/// Only a cross-fitted run has the last.
const COLUMNS: [&str; 5] = ["path", "label", "split", "group", "fold"];
/// Version 0.1 wrote this many of them.
const FIRST_COLUMNS: usize = 3;

pub(super) fn write(path: &Path, splits: &Splits, folds: Option<Folds>) -> Result<()> {
    let columns = COLUMNS.len() - usize::from(folds.is_none());
    let add = |table: &mut Table<'_>, data: &Dataset, split: Split, folds: Option<&Folds>| {
        for index in 0..data.len() {
            let label = data.label(index).map(|label| &*data.classes()[label]);
            let cells: [Cell; 5] = [
                data.name(index).into(),
                label.into(),
                split.to_string().into(),
                data.group_name(index).into(),
                folds.map(|folds| folds.of_image[index] + 1).into(),
            ];
            table.row(cells.into_iter().take(columns))?;
        }
        io::Result::Ok(())
    };
    Table::save(path, &COLUMNS[..columns], |table| {
        add(table, &splits.train, Split::Train, folds.as_ref())?;
        if let Some(validation) = &splits.validation {
            add(table, validation, Split::Val, None)?;
        }
        if let Some(test) = &splits.test {
            add(table, test, Split::Test, None)?;
        }
        Ok(())
    })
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

impl Dataset {
    /// The images that the run in a folder was trained on, if they are image files and are all
    /// still there.
    pub fn trained_in(run: impl AsRef<Path>) -> Option<Self> {
        let reader = csv::Reader::from_path(run.as_ref().join(SPLIT)).ok()?;
        let mut paths = Vec::new();
        let mut labels = Vec::new();
        for row in reader.into_deserialize() {
            let row: Row = row.ok()?;
            if row.split.parse().ok() != Some(Split::Train) {
                continue;
            }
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
