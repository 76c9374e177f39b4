//! Tables that list images with their labels, splits and groups.

use std::path::{Path, PathBuf};

use super::{annotations, bare_ids};
use crate::base::error::ensure;
use crate::data::classes::{plain_spaces, without_float_spelling};
use crate::data::csv_file::{CsvRow, plain};
use crate::data::names::{as_text, below};
use crate::data::opener::{Labelling, Opener};
use crate::data::table_paths::former_folder;
use crate::data::{Column, CsvFile, DataOptions, Dataset, Split};
use crate::{Error, Result};

const PATH_NAMES: &[&str] = &[
    "path",
    "filepath",
    "imagepath",
    "file",
    "filename",
    "imagefile",
    "image",
    "imagename",
    "imgfilename",
    "imgpath",
    "imgname",
    "img",
    "imageid",
    "imgid",
    "id",
];
const LABEL_NAMES: &[&str] = &[
    "label",
    "class",
    "classname",
    "labels",
    "category",
    "objectannotationcategory",
    "target",
];
const SPLIT_COLUMN: Column<'_> = Column::optional(&["split"]);
const GROUP_COLUMN: Column<'_> = Column::optional(&["group", "groupid"]);

// The order in which the columns are asked for.
const LABEL: usize = 0;
const SPLIT: usize = 1;
const GROUP: usize = 2;
const PATH: usize = 3;

pub(super) struct Manifest {
    pub(super) data: Dataset,
    /// The file of each image of `data`.
    pub(super) paths: Vec<PathBuf>,
}

pub(super) fn open(path: &Path, opener: &mut Opener<'_>) -> Result<Manifest> {
    let table = read(path, opener.options)?;
    let mut labels = labels_of(&table, path, opener)?;
    let paths = image_paths(&table, path, opener)?;
    annotations::check_boxes(&table, &paths, &mut opener.remarks)?;
    // Classes that came from folders called `1.0` and `2.0` keep those names.
    let cells = table.column(LABEL);
    let names_its_folder = |(label, path): (&&str, &PathBuf)| {
        path.parent()
            .is_some_and(|folder| !label.is_empty() && folder.ends_with(label))
    };
    if cells.iter().zip(&paths).all(names_its_folder) {
        labels = cells.into_iter().map(String::from).collect();
    }
    let data = annotate(Dataset::from_paths(paths.clone()), &labels, &table, path)?;

    let mut kept = Vec::from_iter(0..paths.len());
    kept.retain(|&row| !opener.exclusions.leave_out(table.folder(), &paths[row]));
    let paths: Vec<PathBuf> = kept.iter().map(|&row| paths[row].clone()).collect();
    let names_of = |index: usize| below(table.folder(), &paths[index]);
    let data = opener.group_by_path(data.subset(&kept), names_of)?;
    opener.read_a_table = true;
    Ok(Manifest { data, paths })
}

/// Labels the rows of an array from a table with one row for each.
pub(super) fn label_from(data: Dataset, path: &Path) -> Result<Dataset> {
    let table = CsvFile::read(
        path,
        [Column::required(LABEL_NAMES), SPLIT_COLUMN, GROUP_COLUMN],
    )?;
    annotate(data, &as_names(&table.column(LABEL)), &table, path)
}

fn read(path: &Path, options: &DataOptions) -> Result<CsvFile<4>> {
    let given =
        [&options.path_column, &options.label_column].map(|name| name.as_deref().map(plain));
    let [given_path, given_label] = given.each_ref().map(Option::as_deref);
    let path_names = if given_path.is_some() {
        given_path.as_slice()
    } else {
        PATH_NAMES
    };
    let label_names = if given_label.is_some() {
        given_label.as_slice()
    } else {
        LABEL_NAMES
    };
    let columns = [
        Column::optional(label_names).named_by("`label_column=`"),
        SPLIT_COLUMN,
        GROUP_COLUMN,
        Column::required(path_names).named_by("`path_column=`"),
    ];
    CsvFile::read(path, columns)
}

/// From the column of labels, or else from one-hot columns. A row without a label gives "".
fn labels_of(table: &CsvFile<4>, path: &Path, opener: &mut Opener<'_>) -> Result<Vec<String>> {
    let options = opener.options;
    let is_named = options.label_column.is_some();
    let is_required = is_named || opener.labelling == Labelling::Required;
    if !table.has[LABEL] && !is_named && !options.no_guess {
        match annotations::one_hot_labels(table) {
            Ok(Some(labels)) => {
                opener.remarks.guess(format!(
                    "took each column of 0 and 1 in {} for a class; if the labels are in one \
                     column, name it with `label_column=`",
                    as_text(path)
                ));
                return Ok(labels.into_iter().map(plain_spaces).collect());
            }
            Err(error) if is_required => return Err(error),
            _ => {}
        }
    }
    if !table.has[LABEL] && is_required {
        let wanted = options.label_column.as_deref().unwrap_or("label");
        let reason = format!(
            "has no labels; it needs a column named {wanted}, but has {}. Name the columns to use \
             with `path_column=` and `label_column=`",
            table.header.join(", ")
        );
        return Err(Error::file(path, reason));
    }
    // Unlike the other names, this one often stands beside the real labels.
    if !is_named && plain(table.name_of(LABEL)) == "target" {
        opener.remarks.guess(format!(
            "took the column '{}' of {} for the labels; name another with `label_column=`",
            table.name_of(LABEL),
            as_text(path)
        ));
    }
    Ok(as_names(&table.column(LABEL)))
}

/// The cells as names of classes or groups, without differences that a spreadsheet does not show.
fn as_names(cells: &[&str]) -> Vec<String> {
    let cells = without_float_spelling(cells);
    cells.iter().map(|cell| plain_spaces(cell)).collect()
}

fn image_paths(table: &CsvFile<4>, path: &Path, opener: &mut Opener<'_>) -> Result<Vec<PathBuf>> {
    let cells = table.column(PATH);
    if let Some(pattern) = &opener.options.path_pattern {
        let ids = without_float_spelling(&cells);
        return table.locate(&Vec::from_iter(
            ids.iter().map(|id| pattern.replace("{}", id)),
        ));
    }
    if let Some(former) = former_folder(table.folder(), &cells).filter(|_| !opener.options.no_guess)
    {
        opener.remarks.guess(format!(
            "took {former}, which has none of the images here, for the folder of {}",
            as_text(path)
        ));
        return table.locate(&Vec::from_iter(
            cells.iter().map(|cell| &cell[former.len()..]),
        ));
    }
    let mut paths = table.paths(PATH)?;
    if paths.iter().any(|path| path.is_file()) {
        return Ok(paths);
    }
    let is_row_of_array = |cell: &&str| {
        cell.rsplit_once('#')
            .is_some_and(|(_, row)| row.parse::<usize>().is_ok())
    };
    ensure!(
        !cells.iter().all(is_row_of_array),
        "{}: lists rows such as '{}', not image files; give the data that they are rows of",
        path.display(),
        cells[0]
    );
    if !opener.options.no_guess {
        bare_ids::find(
            table,
            path,
            &without_float_spelling(&cells),
            &mut paths,
            opener,
        )?;
    }
    Ok(paths)
}

/// Gives `data` its labels, and the table's groups and splits.
fn annotate<const N: usize>(
    data: Dataset,
    labels: &[String],
    table: &CsvFile<N>,
    path: &Path,
) -> Result<Dataset> {
    let groups = as_names(&table.column(GROUP));
    let data = data
        .with_labels(labels)
        .and_then(|data| data.with_groups(&groups));
    let data = data.map_err(|error| error.about(path.display()))?;
    if table.rows.iter().all(|row| row.cells[SPLIT].is_empty()) {
        return Ok(data);
    }
    let split = |row: &CsvRow<N>| match row.cells[SPLIT].as_str() {
        "" => Err(table.error(
            row,
            "the split is empty; write train, val or test in every row, or in none",
        )),
        word => word.parse().map_err(|cause| table.error(row, cause)),
    };
    let splits: Vec<Split> = table.rows.iter().map(split).collect::<Result<_>>()?;
    Ok(data.with_splits(|index| Some(splits[index])))
}
