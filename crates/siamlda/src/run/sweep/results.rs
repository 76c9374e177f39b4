//! What a sweep has found so far, as a CSV, tables in the paper's layout, and a heat map.

use std::path::Path;

use serde::{Deserialize, Serialize};

use super::grid::{Choices, Grid, label};
use crate::Result;
use crate::base::files;
use crate::base::table::{Cell, Table};
use crate::report;
use crate::stats::eval::Metrics;

pub(super) const OUTPUTS: [&str; 3] = ["results.csv", "table.md", "heat_map.svg"];

/// The stored result of one run. A run that diverged has no scores.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Record {
    /// Every setting, resolved, as TOML.
    pub settings: String,
    pub seconds: Option<f64>,
    pub validation: Scores,
    pub test: Scores,
    pub failure: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(super) struct Scores {
    pub accuracy: Option<f64>,
    pub mean_average_precision_at_r: Option<f64>,
}

impl Scores {
    pub(super) fn of(metrics: Option<&Metrics>) -> Self {
        let scores = |all: &Metrics| Self {
            accuracy: all.accuracy,
            mean_average_precision_at_r: all.mean_average_precision_at_r,
        };
        metrics.map(scores).unwrap_or_default()
    }
}

struct Measure {
    column: &'static str,
    title: &'static str,
    /// In a table of MAP@R, bold would read as the best there.
    marks_chosen_cell: bool,
    value: fn(&Record) -> Option<f64>,
}

/// The measure that chooses.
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
    /// The mean and standard deviation in percent, once every seed has a score.
    fn statistics(&self, measure: &Measure) -> Option<(f64, f64)> {
        let values: Vec<f64> = self
            .records
            .iter()
            .map(|record| Some(100.0 * (measure.value)(record.as_ref()?)?))
            .collect::<Option<_>>()?;
        let (count, mean) = (
            values.len() as f64,
            values.iter().sum::<f64>() / values.len() as f64,
        );
        Some((
            mean,
            (values
                .iter()
                .map(|value| (value - mean).powi(2))
                .sum::<f64>()
                / (count - 1.0).max(1.0))
            .sqrt(),
        ))
    }

    fn text(&self, measure: &Measure) -> String {
        match self.statistics(measure) {
            Some((mean, _)) if self.records.len() == 1 => format!("{mean:.2}"),
            Some((mean, deviation)) => format!("{mean:.2} ± {deviation:.2}"),
            None if self
                .records
                .iter()
                .flatten()
                .any(|record| record.failure.is_some()) =>
            {
                "diverged".into()
            }
            None => "–".into(),
        }
    }
}

/// The cell with the best mean validation accuracy. The first of equals wins.
pub(super) fn best(cells: &[CellResults]) -> Option<usize> {
    let scored = cells
        .iter()
        .enumerate()
        .filter_map(|(index, cell)| Some((index, cell.statistics(&VALIDATION_ACCURACY)?.0)));
    scored
        .rev()
        .max_by(|a, b| a.1.total_cmp(&b.1))
        .map(|(index, _)| index)
}

/// Writes the three outputs, and returns the text of the tables.
pub(super) fn write(folder: &Path, grid: &Grid, cells: &[CellResults]) -> Result<String> {
    let [csv, markdown, svg] = OUTPUTS.map(|name| folder.join(name));
    let keys = distinct_keys(cells.iter().map(|cell| &cell.choices));
    let header: Vec<&str> = keys
        .iter()
        .copied()
        .chain(["seed"])
        .chain(MEASURES.map(|measure| measure.column))
        .chain(["seconds", "failure"])
        .collect();
    Table::save(csv, &header, |table| {
        for cell in cells {
            for (&seed, record) in grid.seeds.iter().zip(&cell.records) {
                let Some(record) = record else { continue };
                let mut row: Vec<Cell> = keys
                    .iter()
                    .map(|key| value_of(&cell.choices, key).into())
                    .collect();
                row.push(seed.into());
                row.extend(MEASURES.map(|measure| (measure.value)(record).into()));
                table.row(
                    row.into_iter()
                        .chain([record.seconds.into(), record.failure.as_deref().into()]),
                )?;
            }
        }
        Ok(())
    })?;

    let [rows, columns]: [Vec<String>; 2] =
        [grid.rows(), grid.columns()].map(|side| side.iter().map(label).collect());
    let means = |row: &[CellResults]| {
        row.iter()
            .map(|cell| Some(cell.statistics(&VALIDATION_ACCURACY)?.0))
            .collect()
    };
    let means: Vec<_> = cells.chunks(columns.len()).map(means).collect();
    files::write(
        &svg,
        report::heat_map_svg(&rows, &columns, &means, "Validation accuracy, %"),
    )?;

    let measured = MEASURES
        .iter()
        .filter(|measure| cells.iter().any(|cell| cell.statistics(measure).is_some()));
    let chosen = best(cells);
    let titled = |measure: &Measure| {
        let bold = chosen.filter(|_| measure.marks_chosen_cell);
        format!(
            "{}, %\n\n{}\n",
            measure.title,
            table(grid, cells, measure, bold)
        )
    };
    let mut text: String = measured.map(titled).collect();
    text += &match chosen {
        Some(chosen) => format!(
            "Bold: {}, the best in validation accuracy. Seeds: {:?}.\n",
            escaped(&label(&cells[chosen].choices)),
            grid.seeds
        ),
        None => "No cell has a score for every seed yet.\n".into(),
    };
    files::write(&markdown, &text).map(|()| text)
}

fn table(grid: &Grid, cells: &[CellResults], measure: &Measure, bold: Option<usize>) -> String {
    let (rows, columns) = (grid.rows(), grid.columns());
    let keys = distinct_keys(rows.iter());
    let line = |texts: Vec<String>| format!("| {} |\n", texts.join(" | "));
    let mut text = line(
        keys.iter()
            .map(|&key| key.into())
            .chain(columns.iter().map(|column| escaped(&label(column))))
            .collect(),
    );
    text += &line(vec!["---".into(); keys.len() + columns.len()]);
    for (row, choices) in rows.iter().enumerate() {
        let score = |index: usize| {
            if bold == Some(index) {
                format!("**{}**", cells[index].text(measure))
            } else {
                cells[index].text(measure)
            }
        };
        let values = keys
            .iter()
            .map(|key| escaped(value_of(choices, key).unwrap_or_default()));
        text += &line(
            values
                .chain((row * columns.len()..(row + 1) * columns.len()).map(score))
                .collect(),
        );
    }
    text
}

fn escaped(text: &str) -> String {
    text.replace('|', "\\|").replace('<', "\\<")
}

fn value_of<'a>(choices: &'a Choices, key: &str) -> Option<&'a str> {
    choices
        .iter()
        .rfind(|(known, _)| known == key)
        .map(|(_, value)| value.as_str())
}

fn distinct_keys<'a>(all: impl Iterator<Item = &'a Choices>) -> Vec<&'a str> {
    let mut keys = Vec::new();
    for (key, _) in all.flatten() {
        if !keys.contains(&key.as_str()) {
            keys.push(key);
        }
    }
    keys
}
