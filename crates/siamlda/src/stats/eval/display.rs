//! Metrics as a few lines for a terminal, however many classes there are.

use std::collections::BTreeMap;
use std::fmt::{self, Display, Formatter};

use super::{Metrics, PairMetrics};

const LISTED_CLASSES: usize = 3;

impl Display for Metrics {
    fn fmt(&self, formatter: &mut Formatter<'_>) -> fmt::Result {
        let score = |key, value| score(key, value, &self.undefined);
        let interval = self
            .accuracy_interval
            .map(|[low, high]| format!("  (95% interval {low:.4} to {high:.4})"));
        let mut lines = vec![
            ("images", self.count.to_string()),
            (
                "accuracy",
                score("accuracy", self.accuracy) + &interval.unwrap_or_default(),
            ),
        ];
        // One reason covers every score of a kind, so it is given once.
        if self.accuracy.is_some() {
            lines.push((
                "balanced accuracy",
                score("balanced_accuracy", self.balanced_accuracy),
            ));
            lines.push(("log loss (NLL)", score("nll", self.nll)));
            lines.push(("calibration (ECE)", score("ece", self.ece)));
        }
        lines.push((
            "precision at 1",
            score("precision_at_1", self.precision_at_1),
        ));
        if self.precision_at_1.is_some() {
            lines.push(("R-precision", score("r_precision", self.r_precision)));
            lines.push((
                "MAP@R",
                score(
                    "mean_average_precision_at_r",
                    self.mean_average_precision_at_r,
                ),
            ));
            if self.left_out_of_retrieval > 0 {
                let images = images(self.left_out_of_retrieval);
                lines.push((
                    "not in retrieval",
                    format!("{images} with no other of the same class to find"),
                ));
            }
        }
        let name = |class: usize| printable(self.classes.get(class).map_or("?", String::as_str));
        let weakest = self.weakest_classes().into_iter().take(LISTED_CLASSES);
        lines.push((
            "lowest recall",
            list(weakest.map(|(class, recall)| format!("{} {recall:.3}", name(class)))),
        ));
        let confused = self.commonest_confusions().into_iter().take(LISTED_CLASSES);
        lines.push((
            "most confused",
            list(confused.map(|(a, b, n)| format!("{} as {} ({n})", name(a), name(b)))),
        ));
        if self.unseen_count > 0 {
            let names = list(
                self.unseen_classes
                    .iter()
                    .take(LISTED_CLASSES)
                    .map(|name| printable(name)),
            );
            let more = self.unseen_classes.len().saturating_sub(LISTED_CLASSES);
            let more = if more > 0 {
                format!(" and {more} more")
            } else {
                String::new()
            };
            lines.push((
                "unseen classes",
                format!(
                    "{names}{more} ({}, in retrieval only)",
                    images(self.unseen_count)
                ),
            ));
        }
        if let Some(unknowns) = self.unknowns {
            let parts = [
                ("AUROC", unknowns.auroc),
                ("flagged", unknowns.recall),
                ("known flagged", unknowns.false_reject_rate),
            ];
            lines.push((
                "as unknowns",
                list(
                    parts
                        .into_iter()
                        .filter_map(|(name, value)| Some(format!("{name} {:.4}", value?))),
                ),
            ));
        }
        table(formatter, &lines)
    }
}

impl Metrics {
    /// The classes with any error and their recall, lowest first.
    pub(crate) fn weakest_classes(&self) -> Vec<(usize, f64)> {
        let recalls = self
            .per_class_recall
            .iter()
            .enumerate()
            .filter_map(|(class, &recall)| Some((class, recall?)));
        let mut weak: Vec<_> = recalls.filter(|&(_, recall)| recall < 1.0).collect();
        weak.sort_by(|a, b| a.1.total_cmp(&b.1));
        weak
    }

    /// The true class, predicted class and count of each kind of error, commonest first.
    pub(crate) fn commonest_confusions(&self) -> Vec<(usize, usize, usize)> {
        let rows = self.confusion.iter().flatten().enumerate();
        let cells = rows.flat_map(|(label, row)| {
            row.iter()
                .enumerate()
                .map(move |(to, &count)| (label, to, count))
        });
        let mut errors: Vec<_> = cells
            .filter(|&(label, predicted, count)| label != predicted && count > 0)
            .collect();
        errors.sort_by_key(|&(_, _, count)| std::cmp::Reverse(count));
        errors
    }
}

impl Display for PairMetrics {
    fn fmt(&self, formatter: &mut Formatter<'_>) -> fmt::Result {
        let rates = self
            .tar_at_far
            .iter()
            .filter_map(|point| Some(format!("{:.4} at {}", point.tar?, point.far)));
        let lines = [
            (
                "pairs",
                format!(
                    "{} same, {} different",
                    self.same_pairs, self.different_pairs
                ),
            ),
            ("AUROC", score("auroc", self.auroc, &self.undefined)),
            ("equal error rate", score("eer", self.eer, &self.undefined)),
            ("TAR at FAR", list(rates)),
        ];
        table(formatter, &lines)
    }
}

fn score(key: &str, value: Option<f64>, undefined: &BTreeMap<String, String>) -> String {
    match (value, undefined.get(key)) {
        (Some(value), _) => format!("{value:.4}"),
        (None, Some(reason)) => format!("undefined: {reason}"),
        (None, None) => "undefined".to_owned(),
    }
}

fn images(count: usize) -> String {
    format!("{count} image{}", if count == 1 { "" } else { "s" })
}

fn list(items: impl Iterator<Item = String>) -> String {
    items.collect::<Vec<_>>().join(", ")
}

/// A class name must not move the cursor or recolour the terminal.
fn printable(name: &str) -> String {
    name.replace(char::is_control, "\u{fffd}")
}

/// Writes the lines that have a value, with no newline after the last.
fn table(formatter: &mut Formatter<'_>, lines: &[(&str, String)]) -> fmt::Result {
    let lines = lines
        .iter()
        .filter(|(_, value)| !value.is_empty())
        .map(|(name, value)| format!("{name:<19}{value}"));
    formatter.write_str(&lines.collect::<Vec<_>>().join("\n"))
}
