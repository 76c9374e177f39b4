//! Tables of labels that lie in a folder of images.
//!
//! Such a table may as well be someone's predictions, so it replaces class folders only under a
//! name that publishers use. Otherwise it is pointed out.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use super::manifest::{self, Manifest};
use super::{extension, first_bytes, stem};
use crate::base::error::ensure;
use crate::data::csv_file::plain;
use crate::data::names::{as_text, examples, words};
use crate::data::opener::{Labelling, Opener};
use crate::data::remarks::ProblemKind;
use crate::data::table_paths::loose_name;
use crate::data::workbook::{self, is_workbook};
use crate::data::{DataOptions, Dataset, Grouping, Split};
use crate::{Error, ErrorKind, Result};

/// Words in the names of published tables of labels, beside the names of splits.
const USUAL_WORDS: [&str; 9] = [
    "metadata",
    "labels",
    "label",
    "annotations",
    "manifest",
    "classes",
    "gt",
    "truth",
    "groundtruth",
];
/// Words in the name of a table, and columns in it, which show that it holds results.
const RESULT_WORDS: [&str; 5] = ["submission", "predictions", "predicted", "preds", "results"];
const RESULT_COLUMNS: [&str; 6] = [
    "confidence",
    "probability",
    "distance",
    "suggested",
    "cluster",
    "rank",
];
/// The start of a table that is searched for the names of images.
const SEARCHED_BYTES: u64 = 1 << 14;

/// The data that the tables among `files` describe, or `None` if the folders' own labels stand.
/// `by_folder` has those, for `images`.
pub(super) fn open(
    root: &Path,
    files: &[PathBuf],
    images: &[PathBuf],
    by_folder: &Dataset,
    opener: &mut Opener<'_>,
) -> Result<Option<Dataset>> {
    let options = opener.options;
    let was_asked = options.describes_a_table();
    if !was_asked && (options.no_guess || !opener.seeks_labels()) {
        return Ok(None);
    }
    let tables = naming_images(files, images);
    let position: HashMap<PathBuf, usize> =
        images.iter().map(|path| absolute(path)).zip(0..).collect();
    let has_class_folders = by_folder.classes().len() > 1;

    let mut usable = Vec::new();
    let mut passed_over = Vec::new();
    for table in tables {
        // A trial, whose remarks and exclusions do not count.
        let trial_options = DataOptions {
            exclude: Vec::new(),
            group: Grouping::Auto,
            ..options.clone()
        };
        let mut trial = Opener::new(&trial_options, Labelling::Required, opener.monitor)?;
        let manifest = match extension(table).as_str() {
            "jsonl" => Err(Error::file(table, "is not a CSV file; save it as one")),
            _ => manifest::open(table, &mut trial),
        };
        match manifest {
            Err(error) if error.kind() == ErrorKind::Interrupted => return Err(error),
            Err(error) => passed_over.push((table, format!("It cannot be read as it is: {error}"))),
            Ok(manifest) if manifest.data.classes().is_empty() => {}
            Ok(manifest) if adds_nothing(&manifest, by_folder, &position) && !was_asked => {}
            Ok(_) if was_asked || !has_class_folders || has_usual_name(table) => usable.push(table),
            Ok(_) => passed_over.push((table, "To use it, give it in place of the folder".into())),
        }
    }
    if !usable.is_empty() {
        return combine(root, &usable, by_folder, &position, opener).map(Some);
    }
    for (table, cure) in passed_over {
        let name = as_text(table);
        let message =
            format!("{name} may label these images, but no labels are taken from it. {cure}");
        opener
            .remarks
            .problem(ProblemKind::UnusedTable, message, vec![name]);
    }
    Ok(None)
}

/// The tables whose start names some of the images, and that are not results.
fn naming_images<'a>(files: &'a [PathBuf], images: &[PathBuf]) -> Vec<&'a Path> {
    let mut tables: Vec<&Path> = files.iter().map(PathBuf::as_path).collect();
    tables.retain(|path| {
        is_workbook(path) || matches!(extension(path).as_str(), "csv" | "tsv" | "jsonl")
    });
    if tables.is_empty() {
        return tables;
    }
    let stems: HashSet<String> = images.iter().map(|path| loose_name(&stem(path))).collect();
    let is_a_stem = |text: &str| stems.contains(&loose_name(text));
    let is_separator = |letter: char| ",;|\t\"\\/\r\n".contains(letter);
    let names_an_image = |line: &&str| {
        let mut cells = line.split(is_separator).map(str::trim);
        cells.any(|cell| !cell.is_empty() && (is_a_stem(cell) || is_a_stem(&stem(Path::new(cell)))))
    };
    let lists_images = |text: &str| {
        let lines = || text.split(['\r', '\n']).filter(|line| !line.is_empty());
        let header = lines().next().unwrap_or_default();
        let mut columns = header.split(is_separator).map(plain);
        let holds_results = columns.any(|name| RESULT_COLUMNS.contains(&name.as_str()));
        !holds_results && 4 * lines().filter(names_an_image).count() >= lines().count().max(1)
    };
    tables.retain(|table| {
        // One that shares an image's name holds measurements of that image, and a run's own table
        // repeats the data.
        let is_sidecar = is_a_stem(&stem(table));
        let is_in_a_run = table.with_file_name("config.toml").exists()
            && table.with_file_name("split.csv").exists();
        if is_sidecar || is_in_a_run || has_word(table, &RESULT_WORDS) {
            return false;
        }
        if is_workbook(table) {
            // One that cannot be read stays, so that it is reported.
            let sheets = workbook::sheets(table).ok();
            return sheets.is_none_or(|sheets| sheets.iter().any(|(_, text)| lists_images(text)));
        }
        let start = first_bytes(table, SEARCHED_BYTES).unwrap_or_default();
        lists_images(&encoding_rs::UTF_8.decode(&start).0)
    });
    tables
}

/// A table may give whole paths, although the folder was named by a relative one.
fn absolute(path: &Path) -> PathBuf {
    std::path::absolute(path).unwrap_or_else(|_| path.to_owned())
}

fn has_word(table: &Path, wanted: &[&str]) -> bool {
    words(&stem(table))
        .iter()
        .any(|word| wanted.contains(&word.as_str()))
}

fn has_usual_name(table: &Path) -> bool {
    has_word(table, &USUAL_WORDS) || split_in_name(table).is_some()
}

/// The split of `train.csv` or `testLabels.csv`, but not of `train_test_split.csv`.
fn split_in_name(table: &Path) -> Option<Split> {
    let words = words(&stem(table));
    let splits: Vec<Split> = words
        .iter()
        .filter_map(|word| Split::from_word(word))
        .collect();
    splits.first().copied().filter(|_| splits.len() == 1)
}

/// Whether a table has the folders' classes and splits, under whatever names, and no groups.
fn adds_nothing(
    manifest: &Manifest,
    by_folder: &Dataset,
    position: &HashMap<PathBuf, usize>,
) -> bool {
    let data = &manifest.data;
    let mut pairings = HashSet::new();
    for (row, path) in manifest.paths.iter().enumerate() {
        let Some(&image) = position.get(&absolute(path)) else {
            continue;
        };
        if data
            .split_of(row)
            .is_some_and(|split| by_folder.split_of(image) != Some(split))
        {
            return false;
        }
        let Some(label) = data.label(row) else {
            continue;
        };
        pairings.insert((label, by_folder.label(image)));
    }
    let labels: HashSet<usize> = pairings.iter().map(|&(label, _)| label).collect();
    let folders: HashSet<usize> = pairings.iter().filter_map(|&(_, folder)| folder).collect();
    data.group_count() == 0 && labels.len() == pairings.len() && folders.len() == pairings.len()
}

/// Joins the tables. An image's split is in its row, or else in its folder's name, or else in its
/// table's.
fn combine(
    root: &Path,
    tables: &[&Path],
    by_folder: &Dataset,
    position: &HashMap<PathBuf, usize>,
    opener: &mut Opener<'_>,
) -> Result<Dataset> {
    let mut table_of_image: Vec<Option<&Path>> = vec![None; by_folder.len()];
    let mut parts = Vec::new();
    for &table in tables {
        let Manifest { data, paths } = manifest::open(table, opener)?;
        let images: Vec<Option<usize>> = paths
            .iter()
            .map(|it| position.get(&absolute(it)).copied())
            .collect();
        for &image in images.iter().flatten() {
            let earlier = table_of_image[image].replace(table).unwrap_or(table);
            ensure!(
                earlier == table,
                "{}: both {} and {} label {}; give one of them in place of the folder",
                root.display(),
                earlier.display(),
                table.display(),
                by_folder.name(image)
            );
        }
        let table_split = split_in_name(table);
        let split_of = |row: usize| {
            let of_folder = || by_folder.split_of(images[row]?);
            data.split_of(row).or_else(of_folder).or(table_split)
        };
        parts.push(data.clone().with_splits(split_of));
    }

    let names = examples(&Vec::from_iter(tables.iter().map(as_text)));
    if !opener.options.describes_a_table() {
        opener.remarks.guess(format!(
            "took the labels from {names}; to take them from the folders, pass `no_guess=True`"
        ));
    }
    // They come last, so that those who need labels leave them out and say so.
    let unlisted = (0..by_folder.len()).filter(|&image| table_of_image[image].is_none());
    let unlisted = by_folder.subset(&Vec::from_iter(unlisted));
    parts.push(unlisted.clone().with_labels(&vec![""; unlisted.len()])?);
    let described = format!("{}: images with labels in {names}", as_text(root));
    Ok(Dataset::concat(&parts).described(described))
}
