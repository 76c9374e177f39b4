//! Data sets of NumPy arrays, which are matched by their names: `x_train` with `y_train`, `images`
//! with `labels`.

use std::fs;
use std::path::{Path, PathBuf};

use super::npy::Npy;
use super::{extension, manifest};
use crate::base::error::ensure;
use crate::base::files::folder_of;
use crate::data::classes::Labels;
use crate::data::names::examples;
use crate::data::{Dataset, Split};
use crate::{Error, Result};

/// What an array is for. When a name has words of two roles, as `X.labels` does, the later role
/// wins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum ArrayRole {
    Unknown,
    Data,
    Labels,
    Groups,
    ClassNames,
}

impl ArrayRole {
    fn from_word(word: &str) -> Option<Self> {
        match word {
            "x" | "data" | "images" | "image" | "imgs" | "features" | "feats" | "embeddings"
            | "vectors" => Some(Self::Data),
            "y" | "labels" | "label" | "targets" | "target" => Some(Self::Labels),
            "groups" | "group" => Some(Self::Groups),
            "classes" | "classnames" => Some(Self::ClassNames),
            _ => None,
        }
    }
}

/// An array that is not opened yet, and what its name says.
struct NamedArray {
    path: PathBuf,
    /// Its key, if it is inside a `.npz`.
    key: Option<String>,
    role: ArrayRole,
    split: Option<Split>,
    /// The other words of its name, which its companions share.
    subject: Vec<String>,
}

impl NamedArray {
    fn new(path: &Path, key: Option<String>) -> Self {
        let stem = path.file_stem().unwrap_or_default().to_string_lossy();
        let mut name = match key.as_deref() {
            // What numpy.savez calls arguments without keywords.
            Some("arr_0") => "x".to_owned(),
            Some("arr_1") => "y".to_owned(),
            other => other.unwrap_or(&stem).to_lowercase(),
        };
        for long in ["class_names", "label_names", "target_names"] {
            name = name.replace(long, "classes");
        }
        let mut entry = Self {
            path: path.to_owned(),
            key,
            role: ArrayRole::Unknown,
            split: None,
            subject: Vec::new(),
        };
        let words = name.split(|letter: char| !letter.is_alphanumeric());
        for word in words.flat_map(separate) {
            match (ArrayRole::from_word(word), Split::from_word(word)) {
                (Some(role), _) => entry.role = entry.role.max(role),
                (_, Some(split)) => entry.split = Some(split),
                _ => entry.subject.push(word.to_owned()),
            }
        }
        entry
    }

    fn name(&self) -> String {
        let file_name = self.path.file_name().unwrap_or_default().to_string_lossy();
        self.key.clone().unwrap_or_else(|| file_name.into_owned())
    }

    fn open(&self) -> Result<Npy> {
        match &self.key {
            Some(key) => Npy::open_member(&self.path, key),
            None => Npy::open(&self.path),
        }
    }
}

/// Parts a word such as `trainx` or `ytest` in two.
fn separate(word: &str) -> Vec<&str> {
    let fits = |role: &str, split: &str| {
        ArrayRole::from_word(role).is_some() && Split::from_word(split).is_some()
    };
    let mut halves = (1..word.len().min(16)).filter_map(|middle| word.split_at_checked(middle));
    halves
        .find(|(left, right)| fits(left, right) || fits(right, left))
        .map_or(vec![word], |pair| vec![pair.0, pair.1])
}

/// Opens `.npz` files, or `.npy` files of one folder. A lone `.npy` finds its labels beside it.
pub(super) fn open(root: &Path, files: &[PathBuf]) -> Result<Dataset> {
    let (archives, loose): (Vec<&PathBuf>, Vec<&PathBuf>) =
        files.iter().partition(|path| extension(path) == "npz");
    let mut parts = Vec::new();
    if let [only] = loose[..] {
        parts.push(open_part(&NamedArray::new(only, None), &neighbours(only))?);
    } else if !loose.is_empty() {
        let entries: Vec<NamedArray> = loose
            .iter()
            .map(|path| NamedArray::new(path, None))
            .collect();
        parts.extend(open_parts(root, &entries)?);
    }
    for path in &archives {
        let entries: Vec<NamedArray> = Npy::keys(path)?
            .into_iter()
            .map(|key| NamedArray::new(path, Some(key)))
            .collect();
        let file_split = NamedArray::new(path, None).split;
        ensure!(
            file_split.is_some() || files.len() == 1,
            "{}: holds more than one data set ({} and others); name one",
            root.display(),
            path.display()
        );
        for part in open_parts(path, &entries)? {
            let is_unsplit = part.is_empty() || part.split_of(0).is_none();
            parts.push(if is_unsplit {
                part.with_splits(|_| file_split)
            } else {
                part
            });
        }
    }
    Ok(Dataset::concat(&parts))
}

/// The other visible `.npy` files of the same folder.
fn neighbours(path: &Path) -> Vec<NamedArray> {
    let paths = fs::read_dir(folder_of(path))
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| path.with_file_name(entry.file_name()));
    let is_hidden = |other: &Path| {
        other
            .file_name()
            .is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
    };
    let mut paths: Vec<PathBuf> = paths
        .filter(|other| other != path && extension(other) == "npy" && !is_hidden(other))
        .collect();
    paths.sort();
    paths
        .iter()
        .map(|other| NamedArray::new(other, None))
        .collect()
}

/// One part for each split among `entries`.
fn open_parts(root: &Path, entries: &[NamedArray]) -> Result<Vec<Dataset>> {
    let with_role = |role| {
        entries
            .iter()
            .filter(|entry| entry.role == role)
            .collect::<Vec<_>>()
    };
    let mut data = with_role(ArrayRole::Data);
    if data.is_empty() {
        data = with_role(ArrayRole::Unknown);
    }
    data.sort_by_key(|entry| entry.split);
    let is_one_a_split = data
        .windows(2)
        .all(|pair| pair[0].split.is_some() && pair[0].split != pair[1].split);
    ensure!(
        !data.is_empty() && is_one_a_split,
        "{}: cannot tell which array holds the images or features, among [{}]; name it x and its \
         labels y, or x_train, y_train and so on",
        root.display(),
        examples(&entries.iter().map(NamedArray::name).collect::<Vec<_>>())
    );
    data.into_iter()
        .map(|entry| open_part(entry, entries))
        .collect()
}

fn open_part(entry: &NamedArray, others: &[NamedArray]) -> Result<Dataset> {
    let mut data = Dataset::from_source(entry.open()?.into_source()?).with_splits(|_| entry.split);
    let table = entry.path.with_extension("labels.csv");
    if entry.key.is_none() && table.exists() {
        return manifest::label_from(data, &table);
    }
    if let Some(labels) = companion(entry, ArrayRole::Labels, others)? {
        let class_names = companion(entry, ArrayRole::ClassNames, others)?;
        let rows = labels.names()?;
        let class_names = class_names.map(|array| array.names()).transpose()?;
        data = name_classes(&rows, class_names)
            .and_then(|named| data.labelled(named))
            .map_err(about(&labels))?;
    }
    if let Some(groups) = companion(entry, ArrayRole::Groups, others)? {
        data = data.with_groups(&groups.names()?).map_err(about(&groups))?;
    }
    Ok(data)
}

fn about(array: &Npy) -> impl Fn(Error) -> Error {
    |error| error.about(array.name())
}

fn companion(entry: &NamedArray, role: ArrayRole, others: &[NamedArray]) -> Result<Option<Npy>> {
    let belongs = |other: &&NamedArray| {
        let is_bare = other.subject.is_empty();
        match role {
            // One list of names serves every split.
            ArrayRole::ClassNames => is_bare || other.subject == entry.subject,
            // Inside one archive, a bare `labels` belongs to the data whatever that is called.
            _ => {
                other.split == entry.split
                    && (other.subject == entry.subject || is_bare && entry.key.is_some())
            }
        }
    };
    let mut found: Vec<&NamedArray> = others
        .iter()
        .filter(|other| other.role == role)
        .filter(belongs)
        .collect();
    if let [first, second, ..] = found[..] {
        let message = format!(
            "both {} and {} could belong to {}; keep one",
            first.name(),
            second.name(),
            entry.name()
        );
        return Err(Error::file(&entry.path, message));
    }
    found.pop().map(NamedArray::open).transpose()
}

/// Whole numbers count into `class_names`, if there are any. Other labels are names themselves.
fn name_classes(rows: &[String], class_names: Option<Vec<String>>) -> Result<Labels> {
    let numbers: Option<Vec<i64>> = rows.iter().map(|label| label.parse().ok()).collect();
    // scikit-learn's `classes` lists the label values, and names nothing.
    let class_names =
        class_names.filter(|names| names.iter().any(|name| name.parse::<f64>().is_err()));
    match (numbers, class_names) {
        (Some(numbers), Some(names)) => Labels::from_numbers(&numbers, 0, &names),
        _ => Labels::from_names(rows),
    }
}
