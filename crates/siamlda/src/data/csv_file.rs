//! Tables with named columns, as spreadsheets save them.

use std::cell::RefCell;
use std::collections::HashMap;
use std::fs;
use std::path::{Component, Path, PathBuf};

use csv::{ReaderBuilder, StringRecord};

use crate::base::error::ensure;
use crate::base::files;
use crate::{Error, Result};

const MAX_BYTES: u64 = 1 << 30;
const SEPARATORS: [u8; 4] = *b",;\t|";
/// The header may follow this many rows of titles and notes.
const MOST_ROWS_BEFORE_HEADER: usize = 50;

/// A column to look for. Letter case, spaces and punctuation in the header do not matter.
#[derive(Clone, Copy)]
pub(crate) struct Column {
    /// In lower case without punctuation, best first.
    names: &'static [&'static str],
    required: bool,
}

impl Column {
    pub(crate) const fn required(names: &'static [&'static str]) -> Self {
        Self {
            names,
            required: true,
        }
    }

    pub(crate) const fn optional(names: &'static [&'static str]) -> Self {
        Self {
            names,
            required: false,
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
    pub(crate) rows: Vec<Row<N>>,
    /// Whether the header has each column.
    pub(crate) has: [bool; N],
    path: PathBuf,
    listings: RefCell<HashMap<PathBuf, Listing>>,
}

pub(crate) struct Row<const N: usize> {
    /// Counted from 1.
    pub(crate) line: usize,
    /// Trimmed. A cell is empty only in an optional column.
    pub(crate) cells: [String; N],
}

/// A folder's names by their lower case. A name is `None` where two share it.
type Listing = HashMap<String, Option<PathBuf>>;

impl<const N: usize> CsvFile<N> {
    /// Reads UTF-8 or UTF-16 with any of the usual separators. The header is the first row with
    /// every required column.
    pub(crate) fn read(path: &Path, columns: [Column; N]) -> Result<Self> {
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
        let text = files::read_text(path)?
            .replace("\r\n", "\n")
            .replace('\r', "\n");
        let (has, rows) = parse(&text, &columns).map_err(|error| error.about(path.display()))?;
        Ok(Self {
            rows,
            has,
            path: path.to_owned(),
            listings: RefCell::default(),
        })
    }

    /// An error about one row.
    pub(crate) fn error(&self, row: &Row<N>, cause: impl std::fmt::Display) -> Error {
        Error::file(&self.path, format_args!("line {}: {cause}", row.line))
    }

    /// The file that a cell names: relative to the table, or failing that to the working folder. A
    /// table from Windows may have `\` and another letter case. If nothing exists, this is the path
    /// to report as missing.
    pub(crate) fn resolve(&self, cell: &str) -> PathBuf {
        let folder = self.path.parent().unwrap_or(Path::new(""));
        let portable = PathBuf::from(cell.replace('\\', "/"));
        let expected = folder.join(&portable);
        let exact = [&expected, &folder.join(cell), &portable]
            .into_iter()
            .find(|path| path.exists())
            .cloned();
        exact
            .or_else(|| self.in_any_case(folder, &portable))
            .unwrap_or(expected)
    }

    fn in_any_case(&self, folder: &Path, relative: &Path) -> Option<PathBuf> {
        let mut listings = self.listings.borrow_mut();
        relative
            .components()
            .try_fold(folder.to_owned(), |folder, component| match component {
                Component::Normal(name) if !folder.join(name).exists() => {
                    let listing = listings
                        .entry(folder.clone())
                        .or_insert_with(|| list(&folder));
                    Some(
                        folder.join(
                            listing
                                .get(&name.to_string_lossy().to_lowercase())?
                                .as_ref()?,
                        ),
                    )
                }
                other => Some(folder.join(other)),
            })
    }
}

fn list(folder: &Path) -> Listing {
    let mut listing = Listing::new();
    let folder = if folder.as_os_str().is_empty() {
        Path::new(".")
    } else {
        folder
    };
    for name in fs::read_dir(folder)
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.file_name())
    {
        let key = name.to_string_lossy().to_lowercase();
        listing
            .entry(key)
            .and_modify(|shared| *shared = None)
            .or_insert(Some(name.into()));
    }
    listing
}

fn parse<const N: usize>(text: &str, columns: &[Column; N]) -> Result<([bool; N], Vec<Row<N>>)> {
    ensure!(
        !text.contains('\0'),
        "is not UTF-8 text; save it as CSV in UTF-8"
    );
    let Header {
        separator,
        line: header_line,
        names,
    } = find_header(text, columns)?;
    let mut positions = [None; N];
    for (position, column) in positions.iter_mut().zip(columns) {
        let found = column.matches(&names);
        ensure!(
            found.len() < 2,
            "line {header_line}: {} columns are named '{}'; keep one",
            found.len(),
            names[found[0]]
        );
        *position = found.first().copied();
    }

    let mut rows = Vec::new();
    for (line, record) in records(text, separator).filter(|(line, _)| *line > header_line) {
        let cells = positions
            .map(|position| clean(position.and_then(|index| record.get(index)).unwrap_or("")));
        // Tables that were pasted together repeat their header.
        let repeats_header = record.len() == names.len()
            && record
                .iter()
                .zip(&names)
                .all(|(cell, name)| plain(cell) == *name);
        if repeats_header || record.iter().all(|cell| clean(cell).is_empty()) {
            continue;
        }
        ensure!(
            record
                .iter()
                .skip(names.len())
                .all(|cell| clean(cell).is_empty()),
            "line {line} has {} cells but the header has {}; put quotes around a cell that \
             contains '{}'",
            record.len(),
            names.len(),
            char::from(separator).escape_default()
        );
        ensure!(
            !cells.iter().any(|cell| cell.contains('\n')),
            "line {line}: a cell runs over several lines; look for a quote that is not closed"
        );
        if let Some((_, column)) = cells
            .iter()
            .zip(columns)
            .find(|(cell, column)| column.required && cell.is_empty())
        {
            return Err(Error::invalid(format_args!(
                "line {line} has no '{}'; fill it in or remove the row",
                column.names[0]
            )));
        }
        rows.push(Row { line, cells });
    }
    ensure!(
        !rows.is_empty(),
        "has no rows below its header on line {header_line}"
    );
    Ok((positions.map(|position| position.is_some()), rows))
}

struct Header {
    separator: u8,
    line: usize,
    names: Vec<String>,
}

/// Of the rows with every required column, under any separator, the first with the most wanted
/// columns.
fn find_header(text: &str, columns: &[Column]) -> Result<Header> {
    let candidates = SEPARATORS.into_iter().flat_map(|separator| {
        let rows = records(text, separator).take(MOST_ROWS_BEFORE_HEADER + 1);
        rows.map(move |(line, record)| Header {
            separator,
            line,
            names: record.iter().map(plain).collect(),
        })
    });
    let has = |header: &Header, column: &Column| !column.matches(&header.names).is_empty();
    let complete = candidates.filter(|header| {
        columns
            .iter()
            .all(|column| !column.required || has(header, column))
    });
    let missing = |header: &Header| columns.iter().filter(|column| !has(header, column)).count();
    complete
        .min_by_key(|header| (missing(header), header.line))
        .ok_or_else(|| {
            let names = |required: bool| {
                let chosen = columns.iter().filter(|column| column.required == required);
                chosen
                    .map(|column| column.names[0])
                    .collect::<Vec<_>>()
                    .join(",")
            };
            let optional = if names(false).is_empty() {
                String::new()
            } else {
                format!(", and may name {}", names(false))
            };
            let first: String = text
                .lines()
                .find(|line| !line.trim().is_empty())
                .unwrap_or("")
                .chars()
                .take(80)
                .collect();
            Error::invalid(format_args!(
                "has no header row; one must name {}{optional}. It starts with {first:?}",
                names(true)
            ))
        })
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
        let (line, byte) = record.position().map_or((1, 0), |start| {
            (start.line() as usize, start.byte() as usize)
        });
        (
            line + text.as_bytes()[byte..]
                .iter()
                .take_while(|&&byte| byte == b'\n')
                .count(),
            record,
        )
    })
}

fn clean(cell: &str) -> String {
    let trimmed = cell.trim_matches(|letter: char| {
        letter.is_whitespace() || matches!(letter, '\u{feff}' | '\u{200b}')
    });
    // After `, ` the reader takes quotes as part of the cell.
    let inner = trimmed
        .strip_prefix('"')
        .and_then(|rest| rest.strip_suffix('"'));
    inner
        .filter(|inner| cell.starts_with(' ') && !inner.contains('"'))
        .unwrap_or(trimmed)
        .to_owned()
}

fn plain(name: &str) -> String {
    name.chars()
        .filter(|letter| letter.is_alphanumeric())
        .flat_map(char::to_lowercase)
        .collect()
}
