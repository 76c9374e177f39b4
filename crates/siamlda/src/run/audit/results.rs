//! What an audit gives, and its files.

use std::fmt::{self, Display};
use std::path::Path;

use serde::Serialize;

use crate::Result;
use crate::base::names::printable;
use crate::base::{Cell, Table, files};
use crate::data::Dataset;
use crate::report::Findings;
use crate::run::folder::{Kind, REPORT};
use crate::stats::eval::Metrics;

const SUSPECTS: &str = "suspects.csv";
const SUMMARY: &str = "audit.json";
const PROBABILITIES: &str = "probabilities.csv";
pub(super) const KIND: Kind = Kind::of_folds("audit", &[SUSPECTS, PROBABILITIES, REPORT, SUMMARY]);
/// The most lines of each list that people are shown. The files have them all.
const SHOWN: usize = 10;

/// The result of an audit. `Serialize` gives `audit.json`.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Audited {
    /// Every image, from the one whose label is likeliest to be wrong.
    #[serde(skip)]
    pub suspects: Vec<Suspect>,
    /// How many of the first suspects are more likely wrong than right.
    pub likely_wrong: usize,
    /// The names in each set of copies or near-duplicates that has more than one label.
    pub conflicting_copies: Vec<Vec<String>>,
    /// The names of the images that lie far from every class, the farthest first.
    pub outliers: Vec<String>,
    /// The out-of-fold scores, against the labels as they were given.
    pub metrics: Metrics,
}

/// What an audit makes of one label.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Suspect {
    /// The image's path, or `file#row`.
    pub name: String,
    /// Its class, as given.
    pub label: String,
    /// The likeliest other class.
    pub suggested: String,
    /// The estimated chance that the label is wrong.
    pub score: f64,
    /// If they were asked for, the out-of-fold probability of each of the metrics' classes.
    pub probabilities: Option<Vec<f32>>,
}

impl Audited {
    pub(super) fn new(
        data: &Dataset,
        ranking: &[usize],
        findings: &Findings,
        mut probabilities: Option<Vec<Vec<f32>>>,
        metrics: Metrics,
    ) -> Self {
        let classes = data.classes();
        let suspect = |&row: &usize| {
            let (score, suggested) = findings.doubts[row];
            Suspect {
                name: data.name(row),
                label: data.class_name(row).unwrap_or_default().into(),
                suggested: classes[suggested].clone(),
                score,
                probabilities: probabilities
                    .as_mut()
                    .map(|all| std::mem::take(&mut all[row])),
            }
        };
        let names = |rows: &Vec<usize>| rows.iter().map(|&row| data.name(row)).collect();
        Self {
            suspects: ranking.iter().map(suspect).collect(),
            likely_wrong: findings.wrong_labels.len(),
            conflicting_copies: findings.copies.iter().map(names).collect(),
            outliers: names(&findings.outliers),
            metrics,
        }
    }

    pub(super) fn save(&self, folder: &Path) -> Result<()> {
        let row = |suspect: &Suspect| -> [Cell; 4] {
            [
                suspect.name.as_str().into(),
                suspect.label.as_str().into(),
                suspect.suggested.as_str().into(),
                (suspect.score as f32).into(),
            ]
        };
        let header = ["path", "label", "suggested", "score"];
        Table::save(
            folder.join(SUSPECTS),
            &header,
            self.suspects.iter().map(row),
        )?;
        if self.suspects.iter().any(|it| it.probabilities.is_some()) {
            let mut header = vec!["path"];
            header.extend(self.metrics.classes.iter().map(String::as_str));
            let rows = self.suspects.iter().map(|suspect| {
                let values = suspect.probabilities.iter().flatten().copied();
                std::iter::once(suspect.name.as_str().into()).chain(values.map(Cell::from))
            });
            Table::save(folder.join(PROBABILITIES), &header, rows)?;
        }
        files::write_json(&folder.join(SUMMARY), self)
    }
}

impl Display for Audited {
    /// The first few of each list.
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let wrong = self.suspects.iter().take(self.likely_wrong).map(|it| {
            let Suspect {
                name,
                label,
                suggested,
                score,
                ..
            } = it;
            format!("{score:.3}  {name}: {label}, but it looks like {suggested}")
        });
        let heading = format!("likely wrong labels, of {}", self.suspects.len());
        write_list(out, &heading, wrong.collect())?;
        let sets = self.conflicting_copies.iter().map(|set| set.join(", "));
        write_list(out, "sets of copies with different labels", sets.collect())?;
        write_list(out, "outliers", self.outliers.clone())
    }
}

fn write_list(out: &mut fmt::Formatter<'_>, heading: &str, lines: Vec<String>) -> fmt::Result {
    writeln!(out, "{heading}: {}", lines.len())?;
    for line in lines.iter().take(SHOWN) {
        writeln!(out, "  {}", printable(line))?;
    }
    match lines.len().saturating_sub(SHOWN) {
        0 => Ok(()),
        more => writeln!(out, "  and {more} more"),
    }
}
