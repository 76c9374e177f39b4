//! Finding the files that a table names, without ever choosing between two.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsString;
use std::fs;
use std::path::{Component, Path, PathBuf};

use super::classes::composed;
use super::names::{as_text, from_text};
use crate::base::lists::grouped;

/// A cell that could name more than one file, or cannot name any here.
pub(super) struct Ambiguity {
    /// Its position among the cells.
    pub(super) row: usize,
    pub(super) reason: String,
}

/// The file that each cell names, or the path to report as missing.
///
/// Paths start from the table's `folder`, or else all of them from the `working` folder. They may
/// have `\` for `/`. Where no file has the exact name, its [`loose_name`] decides.
pub(super) fn locate(
    folder: &Path,
    working: &Path,
    cells: &[impl AsRef<str>],
) -> Result<Vec<PathBuf>, Ambiguity> {
    let mut finder = Finder {
        bases: [folder, working],
        bases_differ: !is_same(folder, working),
        first_from: [None, None],
        listings: HashMap::new(),
    };
    let mut paths = Vec::with_capacity(cells.len());
    let mut loosely_matched = Vec::new();
    for (row, cell) in cells.iter().map(AsRef::as_ref).enumerate() {
        let ambiguous = |reason| Ambiguity { row, reason };
        if let Some(path) = finder.exactly(cell).map_err(ambiguous)? {
            paths.push(path);
        } else if let Some(path) = finder.loosely(cell).map_err(ambiguous)? {
            loosely_matched.push(row);
            paths.push(path);
        } else if has_drive(cell) && !cfg!(windows) {
            return Err(ambiguous(format!(
                "'{cell}' is a path on a Windows computer; move the table to the images, or write \
                 paths that start from its folder"
            )));
        } else {
            paths.push(folder.join(portable(cell)));
        }
    }
    check_distinct(cells, &paths, &loosely_matched)?;
    Ok(paths)
}

/// A file's name without what other systems change: letter case, the spelling of accents, and the
/// leading zeros of a number, which spreadsheets drop.
pub(super) fn loose_name(name: &str) -> String {
    let stem = name.split('.').next().unwrap_or_default();
    let is_number = stem.bytes().all(|byte| byte.is_ascii_digit());
    let name = if is_number {
        name.trim_start_matches('0')
    } else {
        name
    };
    composed(name).to_lowercase()
}

/// For whole paths from another computer: the folder there that `folder` is here, if there is one.
pub(super) fn former_folder<'a>(folder: &Path, cells: &[&'a str]) -> Option<&'a str> {
    let first = *cells.first()?;
    let is_whole = has_drive(first) || first.starts_with(['/', '\\']);
    if !is_whole || cells.iter().any(|cell| portable(cell).exists()) {
        return None;
    }
    let leads_to_a_file = |start: &&str| {
        let mut rests = cells.iter().map(|cell| portable(&cell[start.len()..]));
        rests.any(|rest| rest.is_relative() && folder.join(rest).is_file())
    };
    let starts = first
        .match_indices(['/', '\\'])
        .map(|(at, _)| &first[..=at]);
    starts
        .take_while(|start| cells.iter().all(|cell| cell.starts_with(start)))
        .find(leads_to_a_file)
}

fn has_drive(cell: &str) -> bool {
    matches!(
        cell.as_bytes(),
        [b'A'..=b'Z' | b'a'..=b'z', b':', b'\\' | b'/', ..]
    )
}

/// A missing `A.png` must not be replaced by an `a.png` that has a row of its own.
pub(super) fn check_distinct(
    cells: &[impl AsRef<str>],
    paths: &[PathBuf],
    loosely_matched: &[usize],
) -> Result<(), Ambiguity> {
    let guessed: HashMap<&PathBuf, usize> = loosely_matched
        .iter()
        .map(|&row| (&paths[row], row))
        .collect();
    for (other, path) in cells.iter().map(AsRef::as_ref).zip(paths) {
        let Some(&row) = guessed.get(path) else {
            continue;
        };
        let cell = cells[row].as_ref();
        if portable(cell) != portable(other) {
            let reason = format!(
                "there is no file '{cell}', and {} is also listed as '{other}'; correct the name",
                as_text(path)
            );
            return Err(Ambiguity { row, reason });
        }
    }
    Ok(())
}

struct Finder<'a> {
    /// The table's folder and the working folder.
    bases: [&'a Path; 2],
    bases_differ: bool,
    /// For each base, the first cell that was found only there.
    first_from: [Option<String>; 2],
    /// The names in each folder, by their [`loose_name`].
    listings: HashMap<PathBuf, BTreeMap<String, Vec<OsString>>>,
}

impl Finder<'_> {
    fn exactly(&mut self, cell: &str) -> Result<Option<PathBuf>, String> {
        let mut spellings = vec![portable(cell), cell.into()];
        spellings.dedup();
        spellings.extend(from_text(cell));
        let has_two_bases = self.bases_differ && spellings[0].is_relative();
        let mut found = Vec::new();
        for base in 0..1 + usize::from(has_two_bases) {
            let paths = spellings.iter().map(|path| self.bases[base].join(path));
            found.extend(paths.filter(|path| path.exists()).map(|path| (base, path)));
        }
        let Some(((base, path), others)) = found.split_first() else {
            return Ok(None);
        };
        if let Some((_, other)) = others.iter().find(|(_, other)| !is_same(path, other)) {
            let [path, other] =
                [path, other].map(|it| as_text(std::path::absolute(it).as_ref().unwrap_or(it)));
            return Err(format!(
                "'{cell}' is ambiguous: it could be {path} or {other}; write the whole path, or \
                 work in the table's folder"
            ));
        }
        if has_two_bases && others.is_empty() {
            self.note_base(*base, cell)?;
        }
        Ok(Some(path.clone()))
    }

    /// With two starting points, a missing file would silently be replaced by its namesake.
    fn note_base(&mut self, base: usize, cell: &str) -> Result<(), String> {
        self.first_from[base].get_or_insert_with(|| cell.to_owned());
        match &self.first_from {
            [Some(beside), Some(working)] => Err(format!(
                "the paths are ambiguous: '{beside}' is found only from the table's folder, and \
                 '{working}' only from the working folder; make all of them start from one"
            )),
            _ => Ok(()),
        }
    }

    fn loosely(&mut self, cell: &str) -> Result<Option<PathBuf>, String> {
        let relative = portable(cell);
        let mut candidates = vec![self.bases[0].to_owned()];
        for component in relative.components() {
            let mut deeper = Vec::new();
            for folder in candidates {
                let Component::Normal(name) = component else {
                    deeper.push(folder.join(component));
                    continue;
                };
                let listing = self
                    .listings
                    .entry(folder.clone())
                    .or_insert_with(|| list(&folder));
                let names = listing.get(&loose_name(&as_text(name)));
                deeper.extend(names.into_iter().flatten().map(|name| folder.join(name)));
            }
            candidates = deeper;
        }
        candidates.sort();
        if let [first, second, ..] = &candidates[..] {
            return Err(format!(
                "'{cell}' is ambiguous: it could be {} or {}; correct the name",
                as_text(first),
                as_text(second)
            ));
        }
        if !candidates.is_empty() && relative.is_relative() {
            self.note_base(0, cell)?;
        }
        Ok(candidates.pop())
    }
}

fn portable(cell: &str) -> PathBuf {
    cell.replace('\\', "/").into()
}

/// The parent of a bare file name is the empty path, which the operating system does not take.
pub(super) fn or_here(folder: &Path) -> &Path {
    if folder.as_os_str().is_empty() {
        Path::new(".")
    } else {
        folder
    }
}

fn is_same(first: &Path, second: &Path) -> bool {
    let [first, second] = [first, second].map(|path| or_here(path).canonicalize().ok());
    first.is_some() && first == second
}

fn list(folder: &Path) -> BTreeMap<String, Vec<OsString>> {
    let entries = fs::read_dir(or_here(folder)).into_iter().flatten();
    let names = entries.flatten().map(|entry| entry.file_name());
    grouped(names.map(|name| (loose_name(&as_text(&name)), name)))
}
