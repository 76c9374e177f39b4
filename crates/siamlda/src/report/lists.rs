//! The lists of images that a report shows. No image is in two of them.

use std::collections::{BTreeMap, HashSet};

use serde::Serialize;

use super::catalogue::Catalogue;
use super::selection::worst_errors;
use super::{Findings, Subject};
use crate::score::Sorted;
use crate::stats::clusters::cluster;

/// Nobody works through more in one sitting.
pub(super) const LONGEST_LIST: usize = 1_000;

/// Rows are those of the catalogue, and the most pressing come first.
#[derive(Default)]
pub(super) struct Lists {
    pub escapes: Vec<usize>,
    /// Of a model that compares parts with good ones: the good and the defective images that do not
    /// pass, and the oddest training images.
    pub false_alarms: Vec<usize>,
    pub caught: Vec<usize>,
    pub oddest: Vec<usize>,
    pub copies: Vec<Vec<usize>>,
    pub wrong_labels: Vec<usize>,
    /// How many scored images' labels are likely wrong, in whichever list they are.
    pub doubted: usize,
    /// The likely wrong labels of references that were not scored.
    pub training_labels: Vec<usize>,
    pub outliers: Vec<usize>,
    pub errors: Vec<usize>,
    /// The unlabelled images.
    pub gallery: Vec<Group>,
}

#[derive(Serialize)]
pub(super) struct Group {
    #[serde(flatten)]
    pub kind: Kind,
    pub rows: Vec<usize>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Kind {
    /// Unknown images that resemble each other, the most typical first.
    Cluster(usize),
    /// The images that were predicted as this class, the least certain first.
    Class(usize),
}

impl Lists {
    /// Without `findings`, the likely wrong labels are the rows of the `suspects`.
    pub(super) fn new(
        catalogue: &Catalogue,
        subject: Subject<'_>,
        findings: Option<&Findings>,
        suspects: Vec<usize>,
    ) -> Self {
        let mut lists = Self::default();
        if let Some((_, sorted)) = subject.unlabelled {
            lists.gallery = gallery(sorted, &catalogue.unlabelled);
        }
        let Some((_, evaluation)) = subject.scored else {
            return lists;
        };
        let outputs = &evaluation.outputs;
        let mut listed = HashSet::new();
        let mut take = |rows: &[usize]| -> Vec<usize> {
            rows.iter()
                .copied()
                .filter(|&row| listed.insert(row))
                .collect()
        };
        lists.escapes = take(&outputs.escapes);
        if let Some(findings) = findings {
            lists.copies = findings.copies.iter().map(|set| take(set)).collect();
            lists.copies.retain(|set| !set.is_empty());
            lists.doubted = findings.wrong_labels.len();
            lists.wrong_labels = take(&findings.wrong_labels);
            lists.outliers = take(&findings.outliers);
        } else {
            let scored: Vec<usize>;
            (scored, lists.training_labels) = suspects
                .into_iter()
                .partition(|&row| row < catalogue.scored.len());
            lists.doubted = scored.len();
            lists.wrong_labels = take(&scored);
        }
        lists.errors = take(&worst_errors(&outputs.verdicts));
        lists
    }

    /// For a model that compares parts with good ones.
    pub(super) fn add_rejections(&mut self, catalogue: &Catalogue, subject: Subject<'_>) {
        self.oddest.clone_from(&catalogue.oddest);
        let Some((_, evaluation)) = subject.scored else {
            return;
        };
        let (images, metrics) = (&evaluation.inspected, &evaluation.metrics);
        let mut rows = Vec::from_iter((0..images.len()).filter(|&row| !images[row].passed));
        rows.retain(|row| !self.oddest.contains(row) && !self.wrong_labels.contains(row));
        rows.sort_by(|&a, &b| images[a].score.total_cmp(&images[b].score));
        let good = metrics.inspection.as_ref().map(|it| &it.good_class);
        let is_good = |&row: &usize| Some(&metrics.classes[evaluation.labels[row]]) == good;
        (self.false_alarms, self.caught) = rows.into_iter().partition(is_good);
        self.errors.retain(|row| !self.false_alarms.contains(row));
        self.caught.retain(|row| !self.errors.contains(row));
    }

    /// The plain lists, by their names in the page.
    pub(super) fn named(&self) -> [(&'static str, &[usize]); 8] {
        [
            ("escapes", &self.escapes),
            ("false_alarms", &self.false_alarms),
            ("caught", &self.caught),
            ("oddest", &self.oddest),
            ("wrong_labels", &self.wrong_labels),
            ("training_labels", &self.training_labels),
            ("outliers", &self.outliers),
            ("errors", &self.errors),
        ]
    }

    /// Every row that the page lists, in the order in which a user is likely to open them: the
    /// first of each list, then the second of each, and so on.
    pub(super) fn by_importance(&self) -> Vec<usize> {
        let copies = self.copies.concat();
        let mut lists: Vec<&[usize]> = self.named().map(|(_, rows)| within_limit(rows)).into();
        lists.push(&copies);
        lists.extend(self.gallery.iter().map(|group| &group.rows[..]));
        let mut ranked = Vec::new();
        for list in lists {
            ranked.extend(list.iter().copied().enumerate());
        }
        ranked.sort_by_key(|&(rank, _)| rank);
        ranked.into_iter().map(|(_, row)| row).collect()
    }
}

pub(super) fn within_limit(rows: &[usize]) -> &[usize] {
    &rows[..rows.len().min(LONGEST_LIST)]
}

/// The clusters of unknowns, and then the classes. `rows` has the row of each sorted image.
fn gallery(sorted: &Sorted, rows: &[usize]) -> Vec<Group> {
    let mut classes: BTreeMap<usize, Vec<(f32, usize)>> = BTreeMap::new();
    let mut unknown_rows = Vec::new();
    for (answer, &row) in sorted.answers.iter().zip(rows) {
        if answer.is_unknown {
            unknown_rows.push(row);
        } else {
            let members = classes.entry(answer.class).or_default();
            members.push((answer.probability, row));
        }
    }
    let features = &sorted.features_of_unknowns;
    let found = cluster(features.values(), features.dim(), None);
    let mut clusters = vec![Vec::new(); found.count];
    for (at, row) in unknown_rows.into_iter().enumerate() {
        clusters[found.labels[at]].push((found.distances[at], row));
    }

    let group = |kind: Kind, mut members: Vec<(f32, usize)>| {
        members.sort_by(|a, b| a.0.total_cmp(&b.0));
        let rows = members.into_iter().map(|(_, row)| row).collect();
        Group { kind, rows }
    };
    let mut groups = Vec::new();
    for (number, members) in clusters.into_iter().enumerate() {
        groups.push(group(Kind::Cluster(number), members));
    }
    for (class, members) in classes {
        groups.push(group(Kind::Class(class), members));
    }
    groups
}
