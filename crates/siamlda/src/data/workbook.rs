//! Excel and OpenDocument workbooks, whose sheets are read as if they had been saved as CSV.

use std::io::Cursor;
use std::path::Path;

use calamine::{Data, Range, Reader};

use super::image::catch_panic;
use crate::base::files;
use crate::{Error, Result};

pub(super) fn is_workbook(path: &Path) -> bool {
    let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
    matches!(extension.to_str(), Some("xlsx" | "xlsm" | "xls" | "ods"))
}

/// The name and the CSV text of each sheet.
pub(super) fn sheets(path: &Path) -> Result<Vec<(String, String)>> {
    let bytes = files::read(path)?;
    let read = || {
        let opened = calamine::open_workbook_auto_from_rs(Cursor::new(&bytes));
        let mut workbook = opened.map_err(Error::refused)?;
        let mut sheets = Vec::new();
        for name in workbook.sheet_names() {
            let cells = workbook.worksheet_range(&name).map_err(Error::refused)?;
            sheets.push((name, as_csv(&cells)));
        }
        Ok(sheets)
    };
    catch_panic(read).map_err(|error| {
        let error = error.followed_by("Save the sheet as CSV, without a password");
        error.about(format_args!(
            "{}: cannot be read as a workbook",
            path.display()
        ))
    })
}

fn as_csv(cells: &Range<Data>) -> String {
    // The empty rows at the top stay, so that a message counts lines as the sheet does.
    let (first_row, _) = cells.start().unwrap_or_default();
    let mut text = "\n".repeat(first_row as usize);
    for row in cells.rows() {
        let quoted = |cell: &Data| format!("\"{}\"", cell.to_string().replace('"', "\"\""));
        text += &Vec::from_iter(row.iter().map(quoted)).join(",");
        text.push('\n');
    }
    text
}
