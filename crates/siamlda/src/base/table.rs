//! Writing CSV in which a user's text stays text when a spreadsheet opens it.

use std::io::{self, Write};
use std::path::Path;

use crate::Result;
use crate::base::files;

/// One value of a [`Table`]: text, a number, a truth value, or nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Cell(String);

impl From<&str> for Cell {
    /// Text that a spreadsheet would run as a formula gets an apostrophe before it. A label such as
    /// `-1` is left alone.
    fn from(text: &str) -> Self {
        Self(if needs_guard(text) {
            format!("'{text}")
        } else {
            text.into()
        })
    }
}

/// Text that looks guarded already is guarded again, so that reading it back is exact.
fn needs_guard(text: &str) -> bool {
    let bare = text.trim_start_matches('\'');
    let is_number = bare.parse::<f64>().is_ok_and(f64::is_finite);
    let is_formula =
        bare.starts_with(['\t', '\r']) || bare.trim_start().starts_with(['=', '+', '-', '@']);
    is_formula && !is_number
}

/// A cell's text, without the apostrophe that [`Cell`] puts before a formula.
pub(crate) fn unguarded(cell: &str) -> &str {
    let text = cell.strip_prefix('\'');
    text.filter(|text| needs_guard(text)).unwrap_or(cell)
}

impl From<String> for Cell {
    fn from(text: String) -> Self {
        text.as_str().into()
    }
}

impl<T: Into<Self>> From<Option<T>> for Cell {
    fn from(value: Option<T>) -> Self {
        value.map(Into::into).unwrap_or_default()
    }
}

macro_rules! plain_cells {
    ($($kind:ty),*) => {$(
        impl From<$kind> for Cell {
            fn from(value: $kind) -> Self {
                // `Debug` writes very small and very large floats with an exponent.
                Self(format!("{value:?}"))
            }
        }
    )*};
}
plain_cells!(bool, usize, u64, f32, f64);

/// A CSV writer.
pub struct Table<'a>(csv::Writer<&'a mut dyn Write>);

impl Table<'_> {
    /// Writes the header to `out`, and then the rows that `fill` adds.
    pub fn write(
        out: &mut dyn Write,
        header: &[&str],
        fill: impl FnOnce(&mut Table<'_>) -> io::Result<()>,
    ) -> io::Result<()> {
        let mut table = Table(csv::Writer::from_writer(out));
        table.row(header.iter().map(|&name| name.into()))?;
        fill(&mut table)?;
        table.0.flush()
    }

    /// Writes the header and the `rows` to `out`.
    pub fn write_rows(
        out: &mut dyn Write,
        header: &[&str],
        rows: impl IntoIterator<Item: IntoIterator<Item = Cell>>,
    ) -> io::Result<()> {
        let mut rows = rows.into_iter();
        Self::write(out, header, |table| rows.try_for_each(|row| table.row(row)))
    }

    /// As [`Table::write_rows`], to a file that appears only once it is complete.
    pub(crate) fn save(
        path: impl AsRef<Path>,
        header: &[&str],
        rows: impl IntoIterator<Item: IntoIterator<Item = Cell>>,
    ) -> Result<()> {
        files::write_with(path.as_ref(), |out| Self::write_rows(out, header, rows))
    }

    /// Adds a row, which must have as many cells as the header.
    pub fn row(&mut self, cells: impl IntoIterator<Item = Cell>) -> io::Result<()> {
        // The kind of error must survive, so that a closed pipe and a full disk are recognised.
        self.0
            .write_record(cells.into_iter().map(|cell| cell.0))
            .map_err(|error| match error.kind() {
                csv::ErrorKind::Io(cause) => io::Error::new(cause.kind(), error),
                _ => io::Error::other(error),
            })
    }

    /// Passes on the rows so far, for a reader that waits for them.
    pub fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_stay_text_and_numbers_stay_numbers() {
        let mut out = Vec::new();
        let names = ["<b>x", "=1+1", "a,\"b\"", "猫", "-1", " @x", "'=x", "'tis"];
        Table::write(&mut out, &["name", "score"], |table| {
            names
                .iter()
                .try_for_each(|&name| table.row([name.into(), (-0.5_f32).into()]))
        })
        .unwrap();
        let expected = "name,score\n<b>x,-0.5\n'=1+1,-0.5\n\"a,\"\"b\"\"\",-0.5\n\
                        猫,-0.5\n-1,-0.5\n' @x,-0.5\n''=x,-0.5\n'tis,-0.5\n";
        assert_eq!(String::from_utf8(out).unwrap(), expected);
    }
}
