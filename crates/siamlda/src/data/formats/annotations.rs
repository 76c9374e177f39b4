//! The tables of annotation tools: a column of 0 and 1 for each class, or a box on each row.

use std::collections::HashSet;
use std::path::PathBuf;

use crate::Result;
use crate::data::CsvFile;
use crate::data::classes::{means_missing, whole_number};
use crate::data::csv_file::plain;
use crate::data::remarks::{ProblemKind, Remarks};

/// The last letters of the four columns of a box, as in `xmin`, `bbox_xmin` and `Roi.X1`.
const BOX_COLUMNS: [[&str; 4]; 5] = [
    ["xmin", "ymin", "xmax", "ymax"],
    ["x1", "y1", "x2", "y2"],
    ["left", "top", "right", "bottom"],
    ["boxx", "boxy", "boxwidth", "boxheight"],
    ["boxx", "boxy", "boxw", "boxh"],
];
/// These are too short or too common to be matched by their last letters.
const WHOLE_BOX_COLUMNS: [&[&str]; 4] = [
    &["x", "y", "w", "h"],
    &["x", "y", "width", "height"],
    &["left", "top", "width", "height"],
    &["bbox"],
];

/// Each row's label, if the table's columns of 0 and 1 mark a class in most rows.
pub(super) fn one_hot_labels<const N: usize>(table: &CsvFile<N>) -> Result<Option<Vec<&str>>> {
    let mut marked: Vec<Vec<&str>> = vec![Vec::new(); table.rows.len()];
    for (name, cells) in table.other_columns() {
        let is_flag =
            |cell: &&String| !cell.is_empty() && !means_missing(cell) && flag(cell).is_some();
        let is_text = |cell: &String| flag(cell).is_none() && cell.parse::<f64>().is_err();
        // Passing over such a column would lose a whole class for one slip.
        if 2 * cells.iter().filter(is_flag).count() > cells.len()
            && let Some(at) = cells.iter().position(is_text)
        {
            let reason = format!("'{name}' is '{}'; write 0 or 1", cells[at]);
            return Err(table.error(&table.rows[at], reason));
        }
        let flags: Option<Vec<bool>> = cells.iter().map(|cell| flag(cell)).collect();
        for (classes, is_marked) in marked.iter_mut().zip(flags.unwrap_or_default()) {
            classes.extend(is_marked.then_some(name));
        }
    }
    let classes: HashSet<&&str> = marked.iter().flatten().collect();
    let unmarked = marked.iter().filter(|classes| classes.is_empty()).count();
    if classes.len() < 2 || 2 * unmarked > marked.len() {
        return Ok(None);
    }
    let mut labels = Vec::new();
    for (row, classes) in table.rows.iter().zip(marked) {
        if let [first, second, ..] = classes[..] {
            let reason = format!(
                "both '{first}' and '{second}' are marked, but an image has one class; add a \
                 column named label, or name one column with `label_column=`"
            );
            return Err(table.error(row, reason));
        }
        labels.push(classes.first().copied().unwrap_or_default());
    }
    Ok(Some(labels))
}

/// A missing value marks nothing.
fn flag(cell: &str) -> Option<bool> {
    let number = whole_number(cell).unwrap_or_else(|| cell.to_lowercase().into());
    match &*number {
        "1" | "true" => Some(true),
        "0" | "false" | "" => Some(false),
        _ => means_missing(cell).then_some(false),
    }
}

/// Nothing is cropped. An image with one box may be a crop already, but one with several is not.
pub(super) fn check_boxes<const N: usize>(
    table: &CsvFile<N>,
    paths: &[PathBuf],
    remarks: &mut Remarks,
) -> Result<()> {
    let header: Vec<String> = table.header.iter().map(|name| plain(name)).collect();
    let has_end = |end: &&str| header.iter().any(|name| name.ends_with(end));
    let has_name = |wanted: &&str| header.iter().any(|name| name == wanted);
    let by_end = BOX_COLUMNS.iter().find(|ends| ends.iter().all(has_end));
    let by_name = WHOLE_BOX_COLUMNS
        .into_iter()
        .find(|names| names.iter().all(has_name));
    let Some(columns) = by_end.map(|ends| &ends[..]).or(by_name) else {
        return Ok(());
    };
    let advice = format!(
        "the table's boxes ({}) are not used, since each row stands for a whole image; unless the \
         images are crops already, save each box as an image of its own",
        columns.join(", ")
    );
    let mut seen = HashSet::new();
    if let Some(row) = paths.iter().position(|path| !seen.insert(path)) {
        let reason = format!("{} has a second box, but {advice}", paths[row].display());
        return Err(table.error(&table.rows[row], reason));
    }
    remarks.problem(ProblemKind::UnusedBoxes, advice, Vec::new());
    Ok(())
}
