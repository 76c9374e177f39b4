//! Pairs of images to verify, from two data sets or from a table.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use crate::base::error::ensure;
use crate::base::lists::grouped;
use crate::data::{Column, CsvFile, Dataset};
use crate::{Monitor, Result};

const A: Column = Column::required(&[
    "a", "patha", "imagea", "filea", "path1", "image1", "img1", "file1", "left",
]);
const B: Column = Column::required(&[
    "b", "pathb", "imageb", "fileb", "path2", "image2", "img2", "file2", "right",
]);
const SAME: Column = Column::optional(&["same", "issame", "match", "label"]);

/// Pairs of images, perhaps with the truth about each. An image in many pairs is read once.
#[derive(Clone, Debug)]
pub struct Pairs {
    pub(super) images: Dataset,
    pub(super) pairs: Vec<Pair>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Pair {
    /// Places among the images.
    pub rows: [usize; 2],
    pub same: Option<bool>,
}

impl Pairs {
    /// Each image of `a` with the one at its place in `b`, or a single image with each of the
    /// others.
    ///
    /// If every image has a label, a pair is the same where the two names are.
    pub fn new(a: &Dataset, b: &Dataset) -> Result<Self> {
        let count = if a.len() == 1 { b.len() } else { a.len() };
        ensure!(
            b.len() == count || b.len() == 1,
            Data: "{} images cannot be paired with {}; give the same number on both sides, or one \
             on either",
            a.len(),
            b.len()
        );
        let images = Dataset::concat(&[a.clone(), b.clone()]);
        let pair = |place: usize| {
            let rows = [place % a.len(), a.len() + place % b.len()];
            let labels = images.label(rows[0]).zip(images.label(rows[1]));
            let same = labels.map(|(a, b)| a == b);
            Pair { rows, same }
        };
        let pairs = (0..count).map(pair).collect();
        Ok(Self { images, pairs })
    }

    /// For two folders: each file of `a` with the one of its name in `b`, whatever their
    /// extensions. A single image, and the rows of arrays, are paired as by [`Pairs::new`].
    pub fn by_name(a: &Dataset, b: &Dataset) -> Result<Self> {
        let (Some(names), Some(other_names)) = (short_names(a), short_names(b)) else {
            return Self::new(a, b);
        };
        // Files that differ only in their extension are taken in order.
        let mut free = grouped(
            (0..other_names.len())
                .rev()
                .map(|row| (&other_names[row], row)),
        );
        let partners: Vec<_> = names.iter().map(|name| free.get_mut(name)?.pop()).collect();
        let lone_in_a = partners.iter().position(Option::is_none);
        let lone_in_b = free.values().flatten().min().map(|&row| b.name(row));
        let lone = lone_in_a.map(|row| a.name(row)).or(lone_in_b);
        ensure!(
            lone.is_none(),
            Data: "{}: the other folder has no file of this name to pair it with; rename the \
             files, or list the pairs",
            lone.unwrap_or_default()
        );
        Self::new(
            a,
            &b.subset(&Vec::from_iter(partners.into_iter().flatten())),
        )
    }

    /// Reads a table with the columns `a` and `b`, and perhaps `same`. Paths are relative to the
    /// table.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        let table = CsvFile::read(path.as_ref(), [A, B, SAME])?;
        let is_labelled = table.rows.iter().any(|row| !row.cells[2].is_empty());
        let mut paths = Vec::new();
        let mut place_of = HashMap::new();
        let mut pairs = Vec::new();
        let sides = table.paths(0)?.into_iter().zip(table.paths(1)?);
        for (row, (a, b)) in table.rows.iter().zip(sides) {
            let rows = [a, b].map(|path| {
                *place_of.entry(path).or_insert_with_key(|path| {
                    paths.push(path.clone());
                    paths.len() - 1
                })
            });
            let [_, _, word] = &row.cells;
            let same = truth(word);
            if is_labelled && same.is_none() {
                let cure = "write true or false in every row, or in none";
                return Err(table.error(row, format_args!("'same' is {word:?}; {cure}")));
            }
            pairs.push(Pair { rows, same });
        }
        let images = Dataset::from_paths(paths);
        Ok(Self { images, pairs })
    }

    /// Checks that every image can be read. If some cannot, this fails with a list of them, or with
    /// `skip_bad` warns and leaves their pairs out.
    pub fn without_bad(&self, skip_bad: bool, monitor: &dyn Monitor) -> Result<Self> {
        let images = self.images.without_bad(skip_bad, monitor)?.0;
        let readable: HashSet<String> = (0..images.len()).map(|index| images.name(index)).collect();
        let old_rows = 0..self.images.len();
        let kept = old_rows.filter(|&row| readable.contains(&self.images.name(row)));
        let kept: Vec<usize> = kept.collect();
        ensure!(
            kept.len() == images.len(),
            Data: "a readable and an unreadable image share a name"
        );
        let renumbered = |pair: &Pair| {
            let [a, b] = pair.rows.map(|row| kept.binary_search(&row).ok());
            let rows = [a?, b?];
            Some(Pair { rows, ..*pair })
        };
        let pairs = self.pairs.iter().filter_map(renumbered).collect();
        Ok(Self { images, pairs })
    }

    /// The names of the two images of each pair.
    pub fn names(&self) -> impl ExactSizeIterator<Item = [String; 2]> {
        let names = |pair: &Pair| pair.rows.map(|index| self.images.name(index));
        self.pairs.iter().map(names)
    }
}

/// Each path without its extension and the folders that all have in common. `None` unless there
/// are several files.
fn short_names(data: &Dataset) -> Option<Vec<PathBuf>> {
    let paths: Option<Vec<&Path>> = (0..data.len()).map(|index| data.path(index)).collect();
    let paths = paths.filter(|paths| paths.len() > 1)?;
    let holds_all = |folder: &&Path| paths.iter().all(|path| path.starts_with(folder));
    let common = paths[0].ancestors().find(holds_all)?;
    let short_name = |path: &&Path| Some(path.strip_prefix(common).ok()?.with_extension(""));
    paths.iter().map(short_name).collect()
}

fn truth(word: &str) -> Option<bool> {
    match word.to_lowercase().as_str() {
        "true" | "t" | "yes" | "y" | "same" => Some(true),
        "false" | "f" | "no" | "n" | "different" => Some(false),
        // A spreadsheet may write 1 as 1.0 or 1,00.
        number => match number.replace(',', ".").parse() {
            Ok(1.0) => Some(true),
            Ok(0.0) => Some(false),
            _ => None,
        },
    }
}
