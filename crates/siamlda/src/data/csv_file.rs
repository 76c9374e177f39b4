//! Tables with named columns, as spreadsheets save them.

use std::path::{Path, PathBuf};

use csv::{ReaderBuilder, StringRecord};

use super::{table_paths, workbook};
use crate::base::error::ensure;
use crate::base::files;
use crate::base::table::unguarded;
use crate::{Error, ErrorKind, Result};

const MAX_BYTES: u64 = 1 << 30;
const SEPARATORS: [u8; 4] = *b",;\t|";
/// The header may follow this many rows of titles and notes.
const MOST_ROWS_BEFORE_HEADER: usize = 50;

/// A column to look for. Letter case, spaces and punctuation in the header do not matter.
#[derive(Clone, Copy)]
pub(crate) struct Column<'a> {
    /// In lower case without punctuation, best first.
    names: &'a [&'a str],
    required: bool,
    /// The option by which a user names another column.
    option: Option<&'a str>,
}

impl<'a> Column<'a> {
    pub(crate) const fn required(names: &'a [&'a str]) -> Self {
        Self {
            names,
            required: true,
            option: None,
        }
    }

    pub(crate) const fn optional(names: &'a [&'a str]) -> Self {
        Self {
            names,
            required: false,
            option: None,
        }
    }

    pub(super) const fn named_by(self, option: &'a str) -> Self {
        Self {
            option: Some(option),
            ..self
        }
    }

    /// The cells that have the best of the names that occur.
    fn matches(&self, header: &[String]) -> Vec<usize> {
        let named = |name: &&str| {
            (0..header.len())
                .filter(|&index| header[index] == *name)
                .collect::<Vec<_>>()
        };
        self.names
            .iter()
            .map(named)
            .find(|found| !found.is_empty())
            .unwrap_or_default()
    }
}

/// The `N` columns that were asked for, from every row that is not blank.
pub(crate) struct CsvFile<const N: usize> {
    pub(crate) rows: Vec<CsvRow<N>>,
    /// Whether the header has each column.
    pub(crate) has: [bool; N],
    /// The name of every column of the file, as it is written.
    pub(super) header: Vec<String>,
    /// Where in `header` each column was found.
    positions: [Option<usize>; N],
    path: PathBuf,
}

pub(crate) struct CsvRow<const N: usize> {
    /// Counted from 1.
    pub(crate) line: usize,
    /// Trimmed. A cell is empty only in an optional column.
    pub(crate) cells: [String; N],
    /// Every cell, as it is written.
    record: StringRecord,
}

impl<const N: usize> CsvFile<N> {
    /// Reads a workbook, or UTF-8 or UTF-16 with any of the usual separators. The header is the
    /// first row with every required column.
    pub(crate) fn read(path: &Path, columns: [Column<'_>; N]) -> Result<Self> {
        let size = path
            .metadata()
            .map_err(|cause| Error::io(path, cause))?
            .len();
        ensure!(
            size <= MAX_BYTES,
            "{}: is over the limit of {} GiB for a table",
            path.display(),
            MAX_BYTES >> 30
        );
        let table = if workbook::is_workbook(path) {
            Self::read_workbook(path, &columns)
        } else {
            files::read_text(path).and_then(|text| {
                Self::parse(path, &text, &columns).map_err(|error| error.about(path.display()))
            })
        };
        table.map_err(|error| error.or_kind(ErrorKind::Data))
    }

    /// Takes the only sheet that has the required columns.
    fn read_workbook(path: &Path, columns: &[Column<'_>; N]) -> Result<Self> {
        let sheets = workbook::sheets(path)?;
        let mut fitting = sheets
            .iter()
            .filter(|(_, text)| find_header(text, columns).is_ok());
        let Some((name, text)) = fitting.next().or(sheets.first()) else {
            return Err(Error::file(path, "has no sheet"));
        };
        if let Some((other, _)) = fitting.next() {
            let reason = format!("both sheets '{name}' and '{other}' list images; save one as CSV");
            return Err(Error::file(path, reason));
        }
        let table = Self::parse(path, text, columns);
        table.map_err(|error| error.about(format_args!("{}, sheet '{name}'", path.display())))
    }

    /// An error about one row.
    pub(crate) fn error(&self, row: &CsvRow<N>, cause: impl std::fmt::Display) -> Error {
        Error::file(&self.path, format_args!("line {}: {cause}", row.line)).or_kind(ErrorKind::Data)
    }

    /// The file that each row names in a column, or the path to report as missing. Paths are
    /// relative to the table, or else all to the working folder. One that could name two files is
    /// an error.
    pub(crate) fn paths(&self, column: usize) -> Result<Vec<PathBuf>> {
        self.locate(&self.column(column))
    }

    /// As [`Self::paths`], for one path a row that was made from the cells.
    pub(super) fn locate(&self, cells: &[impl AsRef<str>]) -> Result<Vec<PathBuf>> {
        table_paths::locate(self.folder(), Path::new(""), cells)
            .map_err(|ambiguity| self.error(&self.rows[ambiguity.row], ambiguity.reason))
    }

    pub(super) fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(Path::new(""))
    }

    pub(super) fn column(&self, column: usize) -> Vec<&str> {
        self.rows
            .iter()
            .map(|row| row.cells[column].as_str())
            .collect()
    }

    /// The name and the cells of each named column that was not asked for.
    pub(super) fn other_columns(&self) -> impl Iterator<Item = (&str, Vec<String>)> {
        let is_other =
            |&at: &usize| !self.positions.contains(&Some(at)) && !self.header[at].is_empty();
        (0..self.header.len()).filter(is_other).map(|at| {
            let cell = |row: &CsvRow<N>| clean(row.record.get(at).unwrap_or(""));
            (
                self.header[at].as_str(),
                self.rows.iter().map(cell).collect(),
            )
        })
    }

    /// What the file calls a column, or nothing if it lacks it.
    pub(super) fn name_of(&self, column: usize) -> &str {
        self.positions[column].map_or("", |position| &self.header[position])
    }

    fn parse(path: &Path, text: &str, columns: &[Column<'_>; N]) -> Result<Self> {
        ensure!(
            !text.contains('\0'),
            "is not UTF-8 text; save it as CSV in UTF-8"
        );
        let text = &text.replace("\r\n", "\n").replace('\r', "\n");
        let header = find_header(text, columns)?;
        let mut positions = [None; N];
        for (position, column) in positions.iter_mut().zip(columns) {
            let found = column.matches(&header.names);
            ensure!(
                found.len() < 2,
                "line {}: {} columns are named '{}'; keep one",
                header.line,
                found.len(),
                header.names[found[0]]
            );
            *position = found.first().copied();
        }

        let mut rows = Vec::new();
        for (line, record) in records(text, header.separator) {
            // Tables that were pasted together repeat their header.
            let is_heading = line <= header.line || header.is_repeated_by(&record);
            if is_heading || is_blank(record.iter()) || names_types(&record) {
                continue;
            }
            ensure!(
                is_blank(record.iter().skip(header.names.len())),
                "line {line} has {} cells but the header has {}; put quotes around a cell that \
                 contains '{}'",
                record.len(),
                header.names.len(),
                char::from(header.separator).escape_default()
            );
            let cell_at = |position: Option<usize>| position.and_then(|at| record.get(at));
            let cells = positions.map(|position| clean(cell_at(position).unwrap_or("")));
            // An open quote swallows the rows after it. A note may have several lines and a few
            // separators, but a name with both is not believed.
            let has_later_line_of = |cell: &str, fields: usize| {
                let mut later_lines = cell.lines().skip(1);
                later_lines.any(|line| line.split(char::from(header.separator)).count() >= fields)
            };
            ensure!(
                !record
                    .iter()
                    .any(|cell| has_later_line_of(cell, header.names.len()))
                    && !cells.iter().any(|cell| has_later_line_of(cell, 2)),
                "line {line}: a cell runs over several lines; look for a quote that is not closed"
            );
            for (cell, column) in cells.iter().zip(columns) {
                ensure!(
                    !(column.required && cell.is_empty()),
                    "line {line} has no '{}'; fill it in or remove the row",
                    column.names[0]
                );
                ensure!(
                    !is_rounded_id(cell),
                    "line {line}: '{cell}' is a long number that a spreadsheet has rounded; import \
                     the original with that column as text"
                );
            }
            rows.push(CsvRow {
                line,
                cells,
                record,
            });
        }
        ensure!(
            !rows.is_empty(),
            "has no rows below its header on line {}",
            header.line
        );
        Ok(Self {
            rows,
            has: positions.map(|position| position.is_some()),
            header: header.record.iter().map(clean).collect(),
            positions,
            path: path.to_owned(),
        })
    }
}

struct HeaderRow {
    separator: u8,
    line: usize,
    record: StringRecord,
    /// The cells in [`plain`] form.
    names: Vec<String>,
}

impl HeaderRow {
    fn has(&self, column: &Column<'_>) -> bool {
        !column.matches(&self.names).is_empty()
    }

    fn is_repeated_by(&self, record: &StringRecord) -> bool {
        let mut pairs = record.iter().zip(&self.names);
        record.len() == self.names.len() && pairs.all(|(cell, name)| plain(cell) == *name)
    }
}

/// Of the rows with every required column, under any separator, the first with the most wanted
/// columns.
fn find_header(text: &str, columns: &[Column<'_>]) -> Result<HeaderRow> {
    let mut candidates = Vec::new();
    for separator in SEPARATORS {
        for (line, record) in records(text, separator).take(MOST_ROWS_BEFORE_HEADER + 1) {
            let names = record.iter().map(plain).collect();
            candidates.push(HeaderRow {
                separator,
                line,
                record,
                names,
            });
        }
    }
    candidates.retain(|header| columns.iter().all(|it| !it.required || header.has(it)));
    let missing = |header: &HeaderRow| columns.iter().filter(|it| !header.has(it)).count();
    let best = candidates
        .into_iter()
        .min_by_key(|header| (missing(header), header.line));
    best.ok_or_else(|| no_header(text, columns))
}

fn no_header(text: &str, columns: &[Column<'_>]) -> Error {
    const SHOWN_LETTERS: usize = 200;
    let names = |required: bool| {
        let chosen = columns.iter().filter(|column| column.required == required);
        chosen
            .map(|column| column.names[0])
            .collect::<Vec<_>>()
            .join(",")
    };
    let mut message = format!("has no header row; one must name {}", names(true));
    if !names(false).is_empty() {
        message += &format!(", and may name {}", names(false));
    }
    let first_line = text
        .lines()
        .find(|line| !line.trim().is_empty())
        .unwrap_or("");
    let start: String = first_line.chars().take(SHOWN_LETTERS).collect();
    message += &format!(". It starts with {start:?}");
    let options: Vec<&str> = columns
        .iter()
        .rev()
        .filter_map(|column| column.option)
        .collect();
    if !options.is_empty() {
        message += &format!(". Name other columns with {}", options.join(" and "));
    }
    Error::invalid(message)
}

/// Each record, with the line on which it starts.
fn records(text: &str, separator: u8) -> impl Iterator<Item = (usize, StringRecord)> {
    let reader = ReaderBuilder::new()
        .delimiter(separator)
        .has_headers(false)
        .flexible(true)
        .from_reader(text.as_bytes());
    // Valid UTF-8 in memory, with rows of any length, leaves the reader nothing to fail on.
    reader.into_records().flatten().map(move |record| {
        // The reader's position is before the empty lines that it skipped.
        let start = record.position();
        let line = start.map_or(1, |start| start.line() as usize);
        let byte = start.map_or(0, |start| start.byte() as usize);
        let skipped = text.as_bytes()[byte..]
            .iter()
            .take_while(|&&byte| byte == b'\n');
        (line + skipped.count(), record)
    })
}

/// Whether this is a row of types or units, such as the `[t]` and `[f]` below EcoTaxa's header.
fn names_types(record: &StringRecord) -> bool {
    let mut cells = record.iter().map(str::trim).filter(|cell| !cell.is_empty());
    cells.all(|cell| cell.starts_with('[') && cell.ends_with(']'))
}

/// Spreadsheets save a number of twelve or more digits as `1.23457E+11`.
fn is_rounded_id(cell: &str) -> bool {
    let Some((mantissa, exponent)) = cell.split_once("E+") else {
        return false;
    };
    let is_number = mantissa.replace(',', ".").parse::<f64>().is_ok();
    is_number && exponent.parse().is_ok_and(|exponent: u32| exponent >= 11)
}

fn is_blank<'a>(mut cells: impl Iterator<Item = &'a str>) -> bool {
    cells.all(|cell| clean(cell).is_empty())
}

fn clean(cell: &str) -> String {
    let trimmed = cell.trim_matches(|letter: char| {
        letter.is_whitespace() || matches!(letter, '\u{feff}' | '\u{200b}')
    });
    // After `, ` the reader takes quotes as part of the cell.
    let inner = trimmed
        .strip_prefix('"')
        .and_then(|rest| rest.strip_suffix('"'));
    let inner = inner.filter(|inner| cell.starts_with(' ') && !inner.contains('"'));
    unguarded(inner.unwrap_or(trimmed)).to_owned()
}

/// The name of a column in lower case, without spaces and punctuation.
pub(super) fn plain(name: &str) -> String {
    name.chars()
        .filter(|letter| letter.is_alphanumeric())
        .flat_map(char::to_lowercase)
        .collect()
}
