//! What a sweep has found so far, as a CSV, tables in the paper's layout, and a heat map.

use std::path::Path;

use serde::{Deserialize, Serialize};

use super::grid::{Choices, Grid, label};
use crate::Result;
use crate::base::files;
use crate::base::lists::numbered;
use crate::base::table::{Cell, Table};
use crate::report;
use crate::stats::eval::Metrics;

pub(super) const OUTPUTS: [&str; 3] = ["results.csv", "table.md", "heat_map.svg"];

/// The stored result of one run. A run that diverged has no scores.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Record {
    /// Every setting, resolved, as TOML.
    pub settings: String,
    /// Those before any trial or timing changed them, and the hash of the files that the weights
    /// started from. They show whether the result is out of date. Earlier releases stored neither.
    pub planned: Option<String>,
    pub first_weights: Option<u64>,
    pub seconds: Option<f64>,
    pub validation: Scores,
    pub test: Scores,
    pub failure: Option<String>,
}

impl Record {
    /// Its validation accuracy or its failure, in words.
    pub(super) fn outcome(&self) -> String {
        match self.validation.accuracy {
            Some(accuracy) => format!("validation accuracy {accuracy:.4}"),
            None => self.failure.clone().unwrap_or_default(),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(super) struct Scores {
    pub accuracy: Option<f64>,
    pub mean_average_precision_at_r: Option<f64>,
}

impl Scores {
    pub(super) fn of(metrics: Option<&Metrics>) -> Self {
        Self {
            accuracy: metrics.and_then(|all| all.accuracy),
            mean_average_precision_at_r: metrics.and_then(|all| all.mean_average_precision_at_r),
        }
    }
}

/// A score that has a column in the CSV and a table of its own.
struct Measure {
    column: &'static str,
    title: &'static str,
    /// In a table of MAP@R, bold would read as the best there.
    marks_chosen_cell: bool,
    value: fn(&Record) -> Option<f64>,
}

/// The measure by which the best cell is chosen.
const VALIDATION_ACCURACY: Measure = Measure {
    column: "validation_accuracy",
    title: "Validation accuracy",
    marks_chosen_cell: true,
    value: |record| record.validation.accuracy,
};

const MEASURES: [Measure; 4] = [
    VALIDATION_ACCURACY,
    Measure {
        column: "validation_map_at_r",
        title: "Validation MAP@R",
        marks_chosen_cell: false,
        value: |record| record.validation.mean_average_precision_at_r,
    },
    Measure {
        column: "test_accuracy",
        title: "Test accuracy",
        marks_chosen_cell: true,
        value: |record| record.test.accuracy,
    },
    Measure {
        column: "test_map_at_r",
        title: "Test MAP@R",
        marks_chosen_cell: false,
        value: |record| record.test.mean_average_precision_at_r,
    },
];

/// One cell, and for each seed its result if it has run.
pub(super) struct CellResults {
    pub choices: Choices,
    pub records: Vec<Option<Record>>,
}

impl CellResults {
    /// The number of seeds that have not run.
    pub(super) fn missing(&self) -> usize {
        self.records.len() - self.finished().count()
    }

    fn finished(&self) -> impl Iterator<Item = &Record> {
        self.records.iter().flatten()
    }

    /// The score of each seed in percent, once every seed has one.
    fn percentages(&self, measure: &Measure) -> Option<Vec<f64>> {
        let percentage = |record: &Option<Record>| Some(100.0 * (measure.value)(record.as_ref()?)?);
        self.records.iter().map(percentage).collect()
    }

    fn mean(&self, measure: &Measure) -> Option<f64> {
        self.percentages(measure).map(|scores| mean(&scores))
    }

    /// Its entry in the table of `measure`.
    fn text(&self, measure: &Measure) -> String {
        let diverged = self.finished().any(|record| record.failure.is_some());
        match self.percentages(measure).as_deref() {
            Some([only]) => format!("{only:.2}"),
            Some(scores) => format!("{:.2} ± {:.2}", mean(scores), standard_deviation(scores)),
            None if diverged => "diverged".into(),
            None => "–".into(),
        }
    }
}

fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

/// The sample standard deviation of two or more values.
fn standard_deviation(values: &[f64]) -> f64 {
    let mean = mean(values);
    let sum_of_squares: f64 = values.iter().map(|value| (value - mean).powi(2)).sum();
    (sum_of_squares / (values.len() as f64 - 1.0)).sqrt()
}

/// The cell with the best mean validation accuracy. The first of equals wins.
pub(super) fn best(cells: &[CellResults]) -> Option<usize> {
    let accuracy = |index: usize| Some((index, cells[index].mean(&VALIDATION_ACCURACY)?));
    let scored = (0..cells.len()).filter_map(accuracy);
    let (best, _) = scored.min_by(|left, right| right.1.total_cmp(&left.1))?;
    Some(best)
}

/// Writes the three outputs, and returns the text of the tables. `cells` come row by row.
pub(super) fn write(folder: &Path, grid: &Grid, cells: &[CellResults]) -> Result<String> {
    let [csv_path, markdown_path, svg_path] = OUTPUTS.map(|name| folder.join(name));
    write_csv(&csv_path, &grid.seeds, cells)?;
    files::write(&svg_path, heat_map(grid, cells))?;
    let tables = markdown(grid, cells);
    files::write(&markdown_path, &tables)?;
    Ok(tables)
}

/// One row for each finished run.
fn write_csv(path: &Path, seeds: &[u64], cells: &[CellResults]) -> Result<()> {
    let keys = distinct_keys(cells.iter().map(|cell| &cell.choices));
    let mut header = keys.clone();
    header.push("seed");
    header.extend(MEASURES.map(|measure| measure.column));
    header.extend(["seconds", "failure"]);
    let mut rows = Vec::new();
    for cell in cells {
        for (&seed, record) in seeds.iter().zip(&cell.records) {
            let Some(record) = record else { continue };
            let mut row: Vec<Cell> = Vec::new();
            row.extend(keys.iter().map(|key| value_of(&cell.choices, key).into()));
            row.push(seed.into());
            row.extend(MEASURES.map(|measure| (measure.value)(record).into()));
            row.push(record.seconds.into());
            row.push(record.failure.as_deref().into());
            rows.push(row);
        }
    }
    Table::save(path, &header, rows)
}

fn heat_map(grid: &Grid, cells: &[CellResults]) -> String {
    let row_labels: Vec<String> = grid.rows().iter().map(label).collect();
    let column_labels: Vec<String> = grid.columns().iter().map(label).collect();
    let accuracy = |cell: &CellResults| cell.mean(&VALIDATION_ACCURACY);
    let accuracies: Vec<Vec<Option<f64>>> = cells
        .chunks(column_labels.len())
        .map(|row| row.iter().map(accuracy).collect())
        .collect();
    let title = "Validation accuracy, %";
    report::heat_map_svg(&row_labels, &column_labels, &accuracies, title)
}

/// A table for each measure that some cell has, and then a line that names the best cell.
fn markdown(grid: &Grid, cells: &[CellResults]) -> String {
    let chosen = best(cells);
    let mut text = String::new();
    for measure in &MEASURES {
        if cells.iter().any(|cell| cell.mean(measure).is_some()) {
            let bold = chosen.filter(|_| measure.marks_chosen_cell);
            let table = markdown_table(grid, cells, measure, bold);
            text += &format!("{}, %\n\n{table}\n", measure.title);
        }
    }
    text += &match chosen {
        Some(chosen) => format!(
            "Bold: {}, the best in validation accuracy. Seeds: {:?}.\n",
            escaped(&label(&cells[chosen].choices)),
            grid.seeds
        ),
        None => "No cell has a score for every seed yet.\n".into(),
    };
    text
}

/// Each row starts with its own choices, one key a column. `bold` is an index into `cells`.
fn markdown_table(
    grid: &Grid,
    cells: &[CellResults],
    measure: &Measure,
    bold: Option<usize>,
) -> String {
    let rows = grid.rows();
    let columns = grid.columns();
    let keys = distinct_keys(rows.iter());

    let mut header: Vec<String> = keys.iter().map(|&key| key.into()).collect();
    header.extend(columns.iter().map(|column| escaped(&label(column))));
    let mut text = markdown_row(&header);
    text += &markdown_row(&vec!["---".into(); header.len()]);
    for (row, choices) in rows.iter().enumerate() {
        let mut entries = Vec::new();
        for key in &keys {
            entries.push(escaped(value_of(choices, key).unwrap_or_default()));
        }
        for column in 0..columns.len() {
            let index = row * columns.len() + column;
            let score = cells[index].text(measure);
            let emphasis = if bold == Some(index) { "**" } else { "" };
            entries.push(format!("{emphasis}{score}{emphasis}"));
        }
        text += &markdown_row(&entries);
    }
    text
}

fn markdown_row(entries: &[String]) -> String {
    format!("| {} |\n", entries.join(" | "))
}

/// Text that can neither end a Markdown table's cell nor open an HTML tag.
fn escaped(text: &str) -> String {
    text.replace('|', "\\|").replace('<', "\\<")
}

/// If a case and an axis both give `key`, the later one holds, as it does in the settings.
fn value_of<'a>(choices: &'a Choices, key: &str) -> Option<&'a str> {
    choices
        .iter()
        .rfind(|(known, _)| known == key)
        .map(|(_, value)| value.as_str())
}

/// In the order of their first use.
fn distinct_keys<'a>(all: impl Iterator<Item = &'a Choices>) -> Vec<&'a str> {
    numbered(all.flatten().map(|(key, _)| key.as_str())).0
}
