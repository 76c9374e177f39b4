//! Pairs of images to verify, from two data sets or from a table.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use crate::base::error::ensure;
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
    /// Places in `images`.
    pub(super) rows: Vec<[usize; 2]>,
    same: Option<Vec<bool>>,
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
            "{} images cannot be paired with {}; give the same number on both sides, or one on \
             either",
            a.len(),
            b.len()
        );
        let images = Dataset::concat(&[a.clone(), b.clone()]);
        let rows: Vec<[usize; 2]> = (0..count)
            .map(|pair| [pair % a.len(), a.len() + pair % b.len()])
            .collect();
        let same = rows
            .iter()
            .map(|&[a, b]| Some(images.label(a)? == images.label(b)?))
            .collect();
        Ok(Self { images, rows, same })
    }

    /// Reads a table with the columns `a` and `b`, and perhaps `same`. Paths are relative to the
    /// table.
    ///
    /// It fails with a list of the images that cannot be read, or with `skip_bad` leaves their
    /// pairs out.
    pub fn read(path: impl AsRef<Path>, skip_bad: bool, monitor: &dyn Monitor) -> Result<Self> {
        let table = CsvFile::read(path.as_ref(), [A, B, SAME])?;
        let [_, _, has_same] = table.has;
        let labelled = has_same && table.rows.iter().any(|row| !row.cells[2].is_empty());
        let mut paths = Vec::new();
        let mut place_of = HashMap::new();
        let mut rows = Vec::new();
        let mut same = Vec::new();
        let sides = table.paths(0)?.into_iter().zip(table.paths(1)?);
        for (row, (a, b)) in table.rows.iter().zip(sides) {
            let [_, _, word] = &row.cells;
            for path in [&a, &b] {
                if !place_of.contains_key(path) {
                    place_of.insert(path.clone(), paths.len());
                    paths.push(path.clone());
                }
            }
            rows.push([place_of[&a], place_of[&b]]);
            if labelled {
                let cause = format_args!(
                    "'same' is {word:?}; write true or false in every row, or in none"
                );
                same.push(truth(word).ok_or_else(|| table.error(row, cause))?);
            }
        }
        let pairs = Self {
            images: Dataset::from_paths(paths),
            rows,
            same: labelled.then_some(same),
        };
        pairs
            .without_bad(skip_bad, monitor)
            .map_err(|error| error.about(path.as_ref().display()))
    }

    /// Checks that every image can be read. If some cannot, this fails with a list of them, or with
    /// `skip_bad` warns and leaves their pairs out.
    pub fn without_bad(&self, skip_bad: bool, monitor: &dyn Monitor) -> Result<Self> {
        let images = self.images.without_bad(skip_bad, monitor)?.0;
        let readable: HashSet<String> = (0..images.len()).map(|index| images.name(index)).collect();
        // Where each image now lies, if it is still there.
        let mut places = vec![None; self.images.len()];
        let mut next_place = 0;
        for (index, place) in places.iter_mut().enumerate() {
            if readable.contains(&self.images.name(index)) {
                *place = Some(next_place);
                next_place += 1;
            }
        }
        ensure!(
            next_place == images.len(),
            "a readable and an unreadable image share a name"
        );

        let mut kept = Vec::new();
        let mut rows = Vec::new();
        for (pair, &[a, b]) in self.rows.iter().enumerate() {
            if let (Some(a), Some(b)) = (places[a], places[b]) {
                kept.push(pair);
                rows.push([a, b]);
            }
        }
        let same = self
            .same
            .as_ref()
            .map(|same| kept.iter().map(|&pair| same[pair]).collect());
        Ok(Self { images, rows, same })
    }

    /// The names of the two images of each pair.
    pub fn names(&self) -> impl ExactSizeIterator<Item = [String; 2]> {
        self.rows
            .iter()
            .map(|pair| pair.map(|index| self.images.name(index)))
    }

    /// Whether each pair shows one class, if that is known.
    pub fn same(&self) -> Option<&[bool]> {
        self.same.as_deref()
    }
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
