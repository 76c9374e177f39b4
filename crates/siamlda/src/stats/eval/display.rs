//! Metrics as a few lines for a terminal, however many classes there are.

use std::collections::BTreeMap;
use std::fmt::{self, Display, Formatter};

use super::{EnrolmentMetrics, InspectionMetrics, Metrics, PairMetrics, Share};
use crate::base::names::{counted, printable};

/// A line of the summary names this many classes.
const LISTED_CLASSES: usize = 3;
/// A class with fewer images is named beside the accuracy, which hides it.
const FEW_IMAGES: usize = 5;
/// The table of classes has at most this many rows.
const TABLE_CLASSES: usize = 20;

/// Named values, one to a line.
#[derive(Default)]
struct Lines(Vec<String>);

impl Lines {
    /// An empty value gets no line.
    fn add(&mut self, name: &str, value: impl AsRef<str>) {
        if !value.as_ref().is_empty() {
            self.0.push(format!("{name:<19}{}", value.as_ref()));
        }
    }

    /// Writes no newline after the last.
    fn write(&self, formatter: &mut Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0.join("\n"))
    }
}

/// A summary. The alternate form, `{:#}`, adds a table of the classes.
impl Display for Metrics {
    fn fmt(&self, formatter: &mut Formatter<'_>) -> fmt::Result {
        let mut lines = Lines::default();
        let groups = self
            .groups
            .map(|count| format!(", in {}", counted(count, "group")));
        lines.add(
            "images",
            self.count.to_string() + &groups.unwrap_or_default(),
        );
        lines.add(
            "method",
            printable(self.method.as_deref().unwrap_or_default()),
        );
        self.list_classification(&mut lines);
        self.list_retrieval(&mut lines);
        self.list_errors(&mut lines);
        self.list_unseen(&mut lines);
        if let Some(inspection) = &self.inspection {
            inspection.list(&mut lines);
        }
        lines.write(formatter)?;
        if formatter.alternate() && self.accuracy.is_some() {
            self.write_class_table(formatter)?;
        }
        Ok(())
    }
}

impl Display for EnrolmentMetrics {
    fn fmt(&self, formatter: &mut Formatter<'_>) -> fmt::Result {
        let images = counted(self.images_per_class, "image");
        write!(
            formatter,
            "from {images} each, accuracy {:.4} beside the old classes and {:.4} in their place",
            self.accuracy, self.accuracy_replacing
        )
    }
}

impl Metrics {
    fn list_classification(&self, lines: &mut Lines) {
        let score = |key, value| score(key, value, &self.undefined);
        let accuracy = score("accuracy", self.accuracy);
        lines.add("accuracy", accuracy + &interval(self.accuracy_interval));
        // One reason covers every score of a kind, so it is given once.
        if self.accuracy.is_none() {
            return;
        }
        lines.add("too few to tell", self.rarest_class().unwrap_or_default());
        let majority = score("majority_accuracy", self.majority_accuracy);
        lines.add("majority class", majority);
        let balanced = score("balanced_accuracy", self.balanced_accuracy);
        let range = interval(self.balanced_accuracy_interval);
        lines.add("balanced accuracy", balanced + &range);
        lines.add("macro F1", score("macro_f1", self.macro_f1));
        lines.add("macro AUROC", score("macro_auroc", self.macro_auroc));
        lines.add("log loss (NLL)", score("nll", self.nll));
        lines.add("calibration (ECE)", score("ece", self.ece));
    }

    /// What little is known of the class with the fewest images, if the others outweigh it.
    fn rarest_class(&self) -> Option<String> {
        let counts = self.per_class_count.iter().copied();
        let scored = counts.clone().zip(0..).filter(|&(count, _)| count > 0);
        let (count, class): (usize, usize) = scored.min()?;
        if count >= FEW_IMAGES || counts.max()? < 2 * FEW_IMAGES {
            return None;
        }
        let hits = (self.per_class_recall[class]? * count as f64).round() as usize;
        let [low, high] = Share::of((0..count).map(|row| (row, row < hits)), None).interval()?;
        Some(format!(
            "{} has {}, so its recall may be anywhere from {low:.2} to {high:.2}",
            printable(&self.classes[class]),
            counted(count, "image")
        ))
    }

    fn list_retrieval(&self, lines: &mut Lines) {
        let score = |key, value| score(key, value, &self.undefined);
        let first = score("precision_at_1", self.precision_at_1);
        lines.add("precision at 1", first);
        if self.precision_at_1.is_none() {
            return;
        }
        let recall = score("class_recall_at_5", self.class_recall_at_5);
        lines.add("class recall at 5", recall);
        lines.add("R-precision", score("r_precision", self.r_precision));
        let map_at_r = self.mean_average_precision_at_r;
        lines.add("MAP@R", score("mean_average_precision_at_r", map_at_r));
        if let Some(count) = self.sampled_queries {
            lines.add("queries", format!("a random sample of {count} images"));
        }
        if self.left_out_of_retrieval > 0 {
            let images = counted(self.left_out_of_retrieval, "image");
            let remark = format!("{images} whose class is in no other group");
            lines.add("not in retrieval", remark);
        }
    }

    fn list_errors(&self, lines: &mut Lines) {
        let name = |class: usize| printable(&self.classes[class]);
        let with_errors = self.classes_by_recall().into_iter().map_while(|class| {
            let recall = self
                .per_class_recall
                .get(class)?
                .filter(|&recall| recall < 1.0)?;
            Some(format!("{} {recall:.3}", name(class)))
        });
        lines.add("lowest recall", list(with_errors.take(LISTED_CLASSES)));
        let confused = self
            .commonest_confusions()
            .into_iter()
            .map(|(label, error)| {
                format!("{} as {} ({})", name(label), name(error.class), error.count)
            });
        lines.add("most confused", list(confused.take(LISTED_CLASSES)));
    }

    fn list_unseen(&self, lines: &mut Lines) {
        if self.unseen_count > 0 {
            let names = self.unseen_classes.iter().map(|name| printable(name));
            let mut names = list(names.take(LISTED_CLASSES));
            if let more @ 1.. = self.unseen_classes.len().saturating_sub(LISTED_CLASSES) {
                names += &format!(" and {more} more");
            }
            let images = counted(self.unseen_count, "image");
            let used = match self.inspection {
                Some(_) => "in retrieval and as defects",
                None => "in retrieval only",
            };
            lines.add("unseen classes", format!("{names} ({images}, {used})"));
        }
        if let Some(unknowns) = self.unknowns {
            let scores = [
                ("AUROC", unknowns.auroc),
                ("flagged", unknowns.recall),
                ("known flagged", unknowns.false_reject_rate),
            ];
            let named = |(name, value): (&str, Option<f64>)| Some(format!("{name} {:.4}", value?));
            lines.add("as unknowns", list(scores.into_iter().filter_map(named)));
        }
        for enrolment in &self.enrolment {
            lines.add("if enrolled", enrolment.to_string());
        }
    }

    /// Names come last, because nothing can align columns after letters of unknown width.
    fn write_class_table(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let mut classes: Vec<usize> = (0..self.known()).collect();
        if classes.len() > TABLE_CLASSES {
            classes = self.classes_by_recall();
            classes.truncate(TABLE_CLASSES);
        }
        write!(
            out,
            "\n\n   images  precision     recall         F1      AUROC  class"
        )?;
        let columns = [
            &self.per_class_precision,
            &self.per_class_recall,
            &self.per_class_f1,
            &self.per_class_auroc,
        ];
        for &class in &classes {
            write!(out, "\n{:>9}", self.per_class_count[class])?;
            for column in columns {
                match column[class] {
                    Some(value) => write!(out, "{value:>11.4}")?,
                    None => write!(out, "{:>11}", "-")?,
                }
            }
            write!(out, "  {}", printable(&self.classes[class]))?;
        }
        match self.known() - classes.len() {
            0 => Ok(()),
            more => write!(out, "\n  and {more} more, none with a lower recall"),
        }
    }
}

impl InspectionMetrics {
    fn list(&self, lines: &mut Lines) {
        let rate = |rate: Option<f64>, range, count: usize, total: usize, kind: &str| match rate {
            Some(rate) => format!("{rate:.4}{}  {count} of {total} {kind}", interval(range)),
            None => format!("undefined: no image is {kind}"),
        };
        let passes = match self.target_escape_rate {
            Some(target) => format!("with a threshold for an escape rate of {target}"),
            None => "passing when it is the likeliest".into(),
        };
        lines.add(
            "good class",
            format!("{}, {passes}", printable(&self.good_class)),
        );
        let escapes = rate(
            self.escape_rate,
            self.escape_interval,
            self.escapes,
            self.defective_count,
            "defective",
        );
        lines.add("escapes", escapes);
        let false_alarms = rate(
            self.false_alarm_rate,
            self.false_alarm_interval,
            self.false_alarms,
            self.good_count,
            "good",
        );
        lines.add("false alarms", false_alarms);
        if let Some(strictest) = self.trade_off.first() {
            let cost = strictest.false_alarm_rate;
            lines.add(
                "with no escape",
                format!("{cost:.4} false alarms, on these images"),
            );
        }
    }
}

impl Display for PairMetrics {
    fn fmt(&self, formatter: &mut Formatter<'_>) -> fmt::Result {
        let mut lines = Lines::default();
        let pairs = format!(
            "{} same, {} different",
            self.same_pairs, self.different_pairs
        );
        lines.add("pairs", pairs);
        lines.add("AUROC", score("auroc", self.auroc, &self.undefined));
        lines.add("equal error rate", score("eer", self.eer, &self.undefined));
        let points = self.tar_at_far.iter();
        let rates = points.filter_map(|point| Some(format!("{:.4} at {}", point.tar?, point.far)));
        lines.add("TAR at FAR", list(rates));
        lines.write(formatter)
    }
}

fn score(key: &str, value: Option<f64>, undefined: &BTreeMap<String, String>) -> String {
    match (value, undefined.get(key)) {
        (Some(value), _) => format!("{value:.4}"),
        (None, Some(reason)) => format!("undefined: {reason}"),
        (None, None) => "undefined".to_owned(),
    }
}

fn interval(range: Option<[f64; 2]>) -> String {
    let text = |[low, high]: [f64; 2]| format!("  (95% interval {low:.4} to {high:.4})");
    range.map(text).unwrap_or_default()
}

fn list(items: impl Iterator<Item = String>) -> String {
    items.collect::<Vec<_>>().join(", ")
}
