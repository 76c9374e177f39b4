//! Tables that list images with their labels, splits and groups.

use std::path::Path;

use crate::Result;
use crate::data::csv_file::Row;
use crate::data::{Column, CsvFile, Dataset, Split};

const PATH: &[&str] = &[
    "path",
    "filepath",
    "imagepath",
    "file",
    "filename",
    "imagefile",
    "image",
];
const LABEL: &[&str] = &["label", "class", "classname", "labels", "category"];
const SPLIT: Column = Column::optional(&["split"]);
const GROUP: Column = Column::optional(&["group", "groupid"]);

pub(super) fn open(path: &Path) -> Result<Dataset> {
    let table = CsvFile::read(
        path,
        [
            Column::optional(LABEL),
            SPLIT,
            GROUP,
            Column::required(PATH),
        ],
    )?;
    let paths = table
        .rows
        .iter()
        .map(|row| table.resolve(&row.cells[3]))
        .collect();
    annotate(Dataset::from_paths(paths), &table, path)
}

/// Labels the rows of an array from a table with one row for each.
pub(super) fn label_from(data: Dataset, path: &Path) -> Result<Dataset> {
    annotate(
        data,
        &CsvFile::read(path, [Column::required(LABEL), SPLIT, GROUP])?,
        path,
    )
}

/// The table's first three columns are the label, the split and the group.
fn annotate<const N: usize>(data: Dataset, table: &CsvFile<N>, path: &Path) -> Result<Dataset> {
    let column = |index: usize| {
        table
            .rows
            .iter()
            .map(|row| row.cells[index].as_str())
            .collect::<Vec<_>>()
    };
    let data = data
        .with_labels(&column(0))
        .and_then(|data| data.with_groups(&column(2)));
    let data = data.map_err(|error| error.about(path.display()))?;
    if table.rows.iter().all(|row| row.cells[1].is_empty()) {
        return Ok(data);
    }
    let split = |row: &Row<N>| match row.cells[1].as_str() {
        "" => Err(table.error(
            row,
            "the split is empty; write train, val or test in every row, or in none",
        )),
        word => word.parse().map_err(|cause| table.error(row, cause)),
    };
    let splits: Vec<Split> = table.rows.iter().map(split).collect::<Result<_>>()?;
    Ok(data.with_splits(|index| Some(splits[index])))
}
