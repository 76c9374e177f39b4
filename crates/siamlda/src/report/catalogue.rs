//! One table of every image that a report knows, whichever data set it came from. Lists refer to
//! its rows, and the corrected manifest is written from it.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;

use serde::Serialize;
use serde_json::{Value as Json, json};

use super::{Context, Subject};
use crate::Result;
use crate::base::lists::numbered;
use crate::data::image::Image;
use crate::data::{Dataset, Split};
use crate::stats::eval::Verdict;

/// The names of more images than this would swell the page beyond 20 MB.
const MOST_NAMES: usize = 200_000;

pub(super) struct Catalogue {
    /// The model's classes, and then any others.
    pub classes: Vec<String>,
    pub entries: Vec<Entry>,
    /// The row here of each of the subject's images. The scored ones come first, so their rows are
    /// their places in the evaluation.
    pub scored: Vec<usize>,
    pub unlabelled: Vec<usize>,
    pub references: Vec<usize>,
    pub oddest: Vec<usize>,
    /// Whether every image is a file of its own, and none a row of an array.
    pub are_files: bool,
    parts: Vec<Dataset>,
    rows_by_path: HashMap<PathBuf, usize>,
}

pub(super) struct Entry {
    pub name: String,
    pub label: Option<usize>,
    pub guess: Option<Guess>,
    split: Option<Split>,
    group: Option<String>,
    /// The image is at `index` of this one of the parts.
    part: usize,
    index: usize,
}

/// What the model made of an image.
#[derive(Clone, Copy)]
pub(super) struct Guess {
    pub predicted: usize,
    pub probability: f32,
    pub unknown: bool,
}

/// What the page has of an image that it can show. Pictures are data URIs.
#[derive(Default, Serialize)]
pub(super) struct Shown {
    /// The chance that the label is wrong, from an audit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub doubt: Option<f64>,
    /// Rows with their distances, nearest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub neighbours: Vec<(usize, f32)>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub thumbnail: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub large: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub heat: Option<String>,
}

impl From<&Verdict> for Guess {
    fn from(verdict: &Verdict) -> Self {
        Self {
            predicted: verdict.predicted,
            probability: verdict.confidence() as f32,
            unknown: false,
        }
    }
}

impl Catalogue {
    /// `known` are the model's classes.
    pub(super) fn new(known: &[String], subject: Subject<'_>, context: &Context) -> Self {
        let classes = subject
            .scored
            .map_or(known, |(_, evaluation)| &evaluation.metrics.classes);
        let mut catalogue = Self {
            classes: classes.to_vec(),
            entries: Vec::new(),
            scored: Vec::new(),
            unlabelled: Vec::new(),
            references: Vec::new(),
            oddest: Vec::new(),
            are_files: true,
            parts: Vec::new(),
            rows_by_path: HashMap::new(),
        };
        if let Some((data, evaluation)) = subject.scored {
            // Beside training images, these must not slip into the next training set.
            let split = subject.references.map(|_| Split::Test);
            catalogue.scored = catalogue.add(data, split);
            let guesses = evaluation.outputs.verdicts.iter().map(Guess::from);
            catalogue.note(&catalogue.scored.clone(), guesses);
        }
        if let Some((data, sorted)) = subject.unlabelled {
            catalogue.unlabelled = catalogue.add(data, None);
            let guesses = sorted.answers.iter().map(|answer| Guess {
                predicted: answer.class,
                probability: answer.probability,
                unknown: answer.is_unknown,
            });
            catalogue.note(&catalogue.unlabelled.clone(), guesses);
        }
        if let Some(references) = subject.references {
            catalogue.references = catalogue.add(references.data, None);
            let guesses = references.described.verdicts.iter().map(Guess::from);
            catalogue.note(&catalogue.references.clone(), guesses);
        }
        if let Some(oddest) = &context.oddest {
            catalogue.oddest = catalogue.add(&oddest.images, None);
        }
        if catalogue.are_files {
            for (data, split) in &context.manifest {
                catalogue.add(data, *split);
            }
        }
        catalogue
    }

    /// Returns the row of each image. One that is already here keeps its row and its label, and
    /// takes this split and group.
    fn add(&mut self, data: &Dataset, usual_split: Option<Split>) -> Vec<usize> {
        let names: Vec<String> = (0..data.len()).map(|index| data.name(index)).collect();
        let paths: Vec<PathBuf> = names.iter().map(|name| absolute(name)).collect();
        let are_files = (0..data.len()).all(|index| data.path(index).is_some());
        let mut earlier: Vec<Option<usize>> = paths
            .iter()
            .map(|path| self.rows_by_path.get(path).copied())
            .collect();
        if !are_files && !self.has_the_same_pixels(data, &earlier) {
            earlier.fill(None);
        }
        self.are_files &= are_files;
        self.classes.extend(data.unseen_classes(&self.classes));
        let labels = data.labels_in(&self.classes);

        let mut rows = Vec::with_capacity(data.len());
        for (index, (name, path)) in names.into_iter().zip(paths).enumerate() {
            let row = earlier[index].unwrap_or(self.entries.len());
            if row == self.entries.len() {
                self.rows_by_path.entry(path).or_insert(row);
                self.entries.push(Entry {
                    name,
                    label: None,
                    guess: None,
                    split: None,
                    group: None,
                    part: self.parts.len(),
                    index,
                });
            }
            let entry = &mut self.entries[row];
            entry.label = entry.label.or(labels[index]);
            entry.split = data.split_of(index).or(usual_split);
            entry.group = data.group_name(index).map(String::from);
            rows.push(row);
        }
        self.parts.push(data.clone());
        rows
    }

    /// Two arrays in memory name their rows alike, so the first and the last namesake are compared.
    fn has_the_same_pixels(&self, data: &Dataset, earlier: &[Option<usize>]) -> bool {
        let rows = earlier.iter().enumerate();
        let mut namesakes = rows.filter_map(|(index, row)| Some((index, (*row)?)));
        let mut compared = [namesakes.next(), namesakes.next_back()]
            .into_iter()
            .flatten();
        let fingerprint = |data: &Dataset, index| Some(data.traits(index).ok()?.fingerprint);
        compared.all(|(index, row)| {
            let entry = &self.entries[row];
            fingerprint(data, index) == fingerprint(&self.parts[entry.part], entry.index)
        })
    }

    /// An image keeps its first guess, which may be one from out of fold.
    fn note(&mut self, rows: &[usize], guesses: impl Iterator<Item = Guess>) {
        for (&row, guess) in rows.iter().zip(guesses) {
            self.entries[row].guess.get_or_insert(guess);
        }
    }

    pub(super) fn image(&self, row: usize) -> Result<Image> {
        let entry = &self.entries[row];
        self.parts[entry.part].image(entry.index)
    }

    /// These rows, in this order.
    pub(super) fn subset(&self, rows: &[usize]) -> Dataset {
        let mut starts = vec![0];
        for part in &self.parts {
            starts.push(starts[starts.len() - 1] + part.len());
        }
        let index = |&row: &usize| starts[self.entries[row].part] + self.entries[row].index;
        Dataset::concat(&self.parts).subset(&Vec::from_iter(rows.iter().map(index)))
    }

    /// What was wrong with any of the data when it was opened and checked, each thing once.
    pub(super) fn problems(&self) -> Vec<String> {
        let all: Vec<String> = self.parts.iter().flat_map(Dataset::problems).collect();
        numbered(&all).0.into_iter().cloned().collect()
    }

    /// The table by columns, for the page's scripts. The scored images are its first rows. Of very
    /// many images, only the `shown` ones have names, and there is no manifest.
    pub(super) fn columns(&self, shown: &BTreeMap<usize, Shown>) -> Json {
        let has_all_names = self.entries.len() <= MOST_NAMES;
        let has_manifest = self.are_files && has_all_names;
        let column = |cell: &dyn Fn(&Entry) -> Json| Vec::from_iter(self.entries.iter().map(cell));
        let for_manifest = |mut cells: Vec<Json>| {
            if !has_manifest || cells.iter().all(Json::is_null) {
                cells.clear();
            }
            cells
        };
        let rows = || 0..self.entries.len();
        let name =
            |row| (has_all_names || shown.contains_key(&row)).then(|| &self.entries[row].name);
        let is_unknown = |&row: &usize| self.entries[row].guess.is_some_and(|it| it.unknown);
        let probability = |guess: Guess| (f64::from(guess.probability) * 1e6).round() / 1e6;
        let split = |entry: &Entry| json!(entry.split.map(|split| split.to_string()));
        json!({
            "areFiles": self.are_files,
            "hasManifest": has_manifest,
            "scored": self.scored.len(),
            "classes": self.classes,
            "names": Vec::from_iter(rows().map(name)),
            "labels": column(&|entry| json!(entry.label)),
            "predicted": column(&|entry| json!(entry.guess.map(|guess| guess.predicted))),
            "probabilities": column(&|entry| json!(entry.guess.map(probability))),
            "unknown": Vec::from_iter(rows().filter(is_unknown)),
            "splits": for_manifest(column(&split)),
            "groups": for_manifest(column(&|entry| json!(entry.group))),
        })
    }
}

fn absolute(name: &str) -> PathBuf {
    std::path::absolute(name).unwrap_or_else(|_| name.into())
}
