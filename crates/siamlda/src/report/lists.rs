//! The lists of images that a report shows. No image is in two of them.

use std::collections::{BTreeMap, HashSet};

use serde::Serialize;

use super::catalogue::Catalogue;
use super::neighbours::Neighbours;
use super::selection::{likely_wrong_labels, worst_errors};
use super::{Findings, Subject};
use crate::model::{Sorted, Space};
use crate::stats::clusters::cluster;

/// Nobody works through more in one sitting.
pub(super) const LONGEST_LIST: usize = 1_000;

/// Rows are those of the catalogue, and the most pressing come first.
#[derive(Default)]
pub(super) struct Lists {
    pub escapes: Vec<usize>,
    pub copies: Vec<Vec<usize>>,
    pub wrong_labels: Vec<usize>,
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
    /// The references' neighbours vote on their labels in the space `for_pairs`.
    pub(super) fn new(
        catalogue: &Catalogue,
        subject: Subject<'_>,
        findings: Option<&Findings>,
        for_pairs: Space,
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
        let mut take = |indices: &[usize]| -> Vec<usize> {
            let rows = indices.iter().map(|&index| catalogue.scored[index]);
            rows.filter(|&row| listed.insert(row)).collect()
        };
        lists.escapes = take(&outputs.escapes);
        if let Some(findings) = findings {
            lists.copies = findings.copies.iter().map(|set| take(set)).collect();
            lists.copies.retain(|set| !set.is_empty());
            lists.wrong_labels = take(&findings.wrong_labels);
            lists.outliers = take(&findings.outliers);
        } else {
            let labels = &evaluation.labels;
            let suspects = likely_wrong_labels(&outputs.verdicts, &outputs.descriptors, labels);
            lists.wrong_labels = take(&suspects);
        }
        lists.errors = take(&worst_errors(&outputs.verdicts));

        if let Some(references) = subject.references.filter(|_| findings.is_none()) {
            let described = references.described;
            let descriptors = described.descriptors.get(for_pairs);
            let suspects = likely_wrong_labels(&described.verdicts, descriptors, references.labels);
            // A reference that was also scored has had its turn.
            let scored: HashSet<&usize> = catalogue.scored.iter().collect();
            let rows = suspects.iter().map(|&index| catalogue.references[index]);
            let rows = rows.filter(|row| !scored.contains(row));
            lists.wrong_labels.extend(rows);
        }
        lists
    }

    /// Takes back each likely wrong label whose look-alikes, which the page shows beside it, do not
    /// mostly side with the model. Neighbours in the model's own space tend to, even when it errs.
    pub(super) fn clear_unconfirmed(&mut self, catalogue: &Catalogue, neighbours: &Neighbours) {
        let is_confirmed = |row: &usize| {
            let predicted = catalogue.entries[*row].guess.map(|guess| guess.predicted);
            let agrees = |near: &&(usize, f32)| catalogue.entries[near.0].label == predicted;
            let near = neighbours.get(row);
            near.is_none_or(|near| 2 * near.iter().filter(agrees).count() > near.len())
        };
        let (confirmed, mut cleared): (Vec<usize>, Vec<usize>) =
            self.wrong_labels.iter().copied().partition(is_confirmed);
        let scored: HashSet<&usize> = catalogue.scored.iter().collect();
        cleared.retain(|row| scored.contains(row));
        self.wrong_labels = confirmed;
        self.errors.splice(..0, cleared);
    }

    /// The plain lists, by their names in the page.
    pub(super) fn named(&self) -> [(&'static str, &[usize]); 4] {
        [
            ("escapes", &self.escapes),
            ("wrong_labels", &self.wrong_labels),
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
