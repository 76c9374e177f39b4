//! What an index knows of each image besides its descriptor.

use std::collections::HashSet;
use std::path::Path;

use crate::base::error::ensure;
use crate::base::tensor_file::Reader;
use crate::data::Dataset;
use crate::{Error, Result};

#[derive(Clone, Default)]
pub(super) struct Row {
    /// The path as it was given.
    pub name: String,
    /// Empty without one.
    pub label: String,
    /// Empty for an image from memory.
    pub real_path: String,
    /// Of the pixels. 0 if it is not known.
    pub fingerprint: u64,
}

/// The real path of a file, or of a row of an array file as `file#row`.
pub(super) fn real_path(name: &str) -> String {
    let real = |file: &str| {
        Path::new(file)
            .canonicalize()
            .ok()
            .filter(|path| path.is_file())
    };
    let of_file = real(name).map(|path| path.display().to_string());
    let of_row = || {
        let (file, row) = name.rsplit_once('#')?;
        Some(format!("{}#{row}", real(file)?.display()))
    };
    of_file.or_else(of_row).unwrap_or_default()
}

impl Row {
    pub(super) fn of(data: &Dataset, fingerprints: Vec<u64>) -> Vec<Self> {
        let row = |(index, fingerprint)| Self {
            name: data.name(index),
            label: data.class_name(index).unwrap_or_default().into(),
            real_path: real_path(&data.name(index)),
            fingerprint,
        };
        fingerprints.into_iter().enumerate().map(row).collect()
    }

    /// The name of the image's folder, and the folder that holds that.
    fn folders(&self) -> Option<(&str, &Path)> {
        let folder = Path::new(&self.real_path).parent()?;
        Some((folder.file_name()?.to_str()?, folder.parent()?))
    }
}

/// One class's folder, given alone, brings no labels. It gets its name as the label if that is one
/// of the `classes` or of the `old` labels, or if it lies beside the class folders of the old rows.
pub(super) fn label_by_folder(new: &mut [Row], old: &[Row], classes: &[String]) {
    let labels = old.iter().map(|row| &row.label).chain(classes);
    let labels: HashSet<&str> = labels.map(String::as_str).collect();
    let mut roots = HashSet::new();
    for row in old {
        let class_folder = row.folders().filter(|(name, _)| *name == row.label);
        roots.extend(class_folder.map(|(_, root)| root));
    }
    for row in new.iter_mut().filter(|row| row.label.is_empty()) {
        let is_class = |(name, root): &(&str, &Path)| labels.contains(name) || roots.contains(root);
        if let Some((name, _)) = row.folders().filter(is_class) {
            row.label = name.to_owned();
        }
    }
}

/// Texts as they are stored: one after another, and the byte after each.
pub(super) fn packed<'a>(texts: impl Iterator<Item = &'a String>) -> (String, Vec<u64>) {
    let mut joined = String::new();
    let mut ends = Vec::new();
    for text in texts {
        joined += text;
        ends.push(joined.len() as u64);
    }
    (joined, ends)
}

/// Reads the tensors `COLUMN.text` and `COLUMN.ends`.
pub(super) fn unpacked(file: &Reader<'_>, column: &str, count: usize) -> Result<Vec<String>> {
    let joined = file.bytes::<u8>(&format!("{column}.text"), None)?;
    let joined = str::from_utf8(joined).map_err(Error::refused)?;
    let mut texts = Vec::new();
    let mut start = 0;
    for end in file.values::<u64>(&format!("{column}.ends"), Some(&[count]))? {
        texts.extend(joined.get(start..end as usize).map(String::from));
        start = end as usize;
    }
    ensure!(texts.len() == count, "has damaged {column}");
    Ok(texts)
}
