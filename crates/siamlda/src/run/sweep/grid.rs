//! The cells of a sweep, laid out as a table.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Deserialize;
use toml::Spanned;

use crate::base::choices::text_of;
use crate::base::error::ensure;
use crate::base::files;
use crate::train::{Preset, Settings};
use crate::{Error, Result};

/// The most cells × seeds. A larger grid is probably a mistake, and is refused before it is built.
const MAX_RUNS: usize = 10_000;

/// Keys and their values, as the command line would give them.
pub(super) type Choices = Vec<(String, String)>;

/// Settings to try in every combination.
#[derive(Clone, Debug)]
pub struct Grid {
    pub(super) base: Settings,
    pub(super) seeds: Vec<u64>,
    /// Whole variants, which are crossed with the axes.
    cases: Vec<Choices>,
    /// The last axis makes the table's columns.
    axes: Vec<Axis>,
}

/// A key, and the values to try for it.
#[derive(Clone, Debug)]
struct Axis {
    key: String,
    values: Vec<String>,
}

/// One combination of the grid. It is trained once for each seed.
pub(super) struct GridCell {
    /// What it changes in the base settings.
    pub choices: Choices,
    pub settings: Settings,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct GridFile {
    seeds: Option<Vec<u64>>,
    #[serde(default)]
    base: Settings,
    #[serde(default)]
    case: Vec<BTreeMap<String, Spanned<toml::Value>>>,
    #[serde(default)]
    grid: BTreeMap<String, Spanned<Vec<toml::Value>>>,
}

/// The entries as the user ordered them, with `batch-size` spelled `batch_size`.
fn in_file_order<T>(table: BTreeMap<String, Spanned<T>>) -> impl Iterator<Item = (String, T)> {
    let mut entries: Vec<_> = table.into_iter().collect();
    entries.sort_by_key(|(_, value)| value.span().start);
    entries
        .into_iter()
        .map(|(key, value)| (key.replace('-', "_"), value.into_inner()))
}

fn case_choices(case: BTreeMap<String, Spanned<toml::Value>>) -> Choices {
    in_file_order(case)
        .map(|(key, value)| (key, text_of(&value)))
        .collect()
}

impl Grid {
    /// The grid of the paper's Table 2, 3 or 4.
    pub fn paper(preset: Preset) -> Self {
        let [rates, dropouts, batch_sizes] = match preset {
            Preset::Cifar10 => ["0.1 0.01 0.001", "0.05 0.1 0.15 0.2", "100 500 1000"],
            Preset::Stl10 => ["0.003 0.001 0.002", "0.1 0.3 0.5 0.9", "125 200 250"],
            Preset::Mnist => ["0.01 0.02 0.03", "0.1 0.3 0.5 0.9", "100 500 750"],
        };
        let axis = |key: &str, values: &str| Axis {
            key: key.into(),
            values: values.split(' ').map(String::from).collect(),
        };
        let base = Settings {
            preset: Some(preset),
            ..Settings::default()
        };
        Self {
            base,
            seeds: vec![0],
            cases: Vec::new(),
            axes: vec![
                axis("lr", rates),
                axis("dropout", dropouts),
                axis("batch_size", batch_sizes),
            ],
        }
    }

    /// Reads a TOML file with `seeds`, `[base]` settings, `[[case]]` variants and `[grid]` lists,
    /// all optional.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let text = files::read_text(path)?;
        Self::parse(&text).map_err(|error| error.about(path.display()))
    }

    fn parse(text: &str) -> Result<Self> {
        let file: GridFile = toml::from_str(text).map_err(Error::refused)?;
        let base_seed = file.base.seed.unwrap_or(0);
        let axes = in_file_order(file.grid).map(|(key, values)| Axis {
            key,
            values: values.iter().map(text_of).collect(),
        });
        let grid = Self {
            base: file.base,
            seeds: file.seeds.unwrap_or(vec![base_seed]),
            cases: file.case.into_iter().map(case_choices).collect(),
            axes: axes.collect(),
        };
        // Building the cells checks every key and value.
        grid.cells()?;
        Ok(grid)
    }

    /// Lets `settings` override the grid's own. An axis that they set is dropped, and their seed
    /// replaces the seeds.
    #[must_use]
    pub fn overridden(mut self, settings: &Settings) -> Self {
        let given = toml::Table::try_from(settings).unwrap_or_default();
        self.axes.retain(|axis| !given.contains_key(&axis.key));
        for case in &mut self.cases {
            case.retain(|(key, _)| !given.contains_key(key));
        }
        if let Some(seed) = settings.seed {
            self.seeds = vec![seed];
        }
        self.base = settings.clone().or(&self.base);
        self
    }

    /// Trains each cell once with each of these seeds.
    #[must_use]
    pub fn seeds(self, seeds: impl IntoIterator<Item = u64>) -> Self {
        Self {
            seeds: seeds.into_iter().collect(),
            ..self
        }
    }

    /// The table's rows: the cases, crossed with every axis but the last.
    pub(super) fn rows(&self) -> Vec<Choices> {
        let mut rows = self.cases.clone();
        if rows.is_empty() {
            rows.push(Choices::new());
        }
        let row_axes = self.axes.len().saturating_sub(1);
        for axis in &self.axes[..row_axes] {
            rows = crossed(&rows, axis);
        }
        rows
    }

    /// The table's columns: the values of the last axis, or one column if there are no axes.
    pub(super) fn columns(&self) -> Vec<Choices> {
        let one_column = vec![Choices::new()];
        match self.axes.last() {
            Some(axis) => crossed(&one_column, axis),
            None => one_column,
        }
    }

    /// Every cell, row by row, with its settings checked.
    pub(super) fn cells(&self) -> Result<Vec<GridCell>> {
        let mut runs = self.seeds.len().saturating_mul(self.cases.len().max(1));
        for axis in &self.axes {
            runs = runs.saturating_mul(axis.values.len());
        }
        ensure!(runs > 0, "a list of the grid is empty");
        ensure!(runs <= MAX_RUNS, "a sweep may have at most {MAX_RUNS} runs");

        let columns = self.columns();
        let mut cells = Vec::new();
        for row in self.rows() {
            for column in &columns {
                cells.push(self.cell([&row[..], column].concat())?);
            }
        }
        Ok(cells)
    }

    fn cell(&self, choices: Choices) -> Result<GridCell> {
        let mut settings = self.base.clone();
        for (key, value) in &choices {
            ensure!(key != "seed", "give seeds as `seeds = [...]` at the top");
            settings.set(key, value)?;
        }
        settings.validate()?;
        Ok(GridCell { choices, settings })
    }
}

/// The Cartesian product: each of `rows` with each value of `axis`.
fn crossed(rows: &[Choices], axis: &Axis) -> Vec<Choices> {
    let mut product = Vec::new();
    for row in rows {
        for value in &axis.values {
            let mut choices = row.clone();
            choices.push((axis.key.clone(), value.clone()));
            product.push(choices);
        }
    }
    product
}

/// Such as `lr=0.01 dropout=0.3`.
pub(super) fn label(choices: &Choices) -> String {
    if choices.is_empty() {
        return "base".into();
    }
    let pairs: Vec<String> = choices
        .iter()
        .map(|(key, value)| format!("{key}={value}"))
        .collect();
    pairs.join(" ")
}

#[cfg(test)]
mod tests {
    use std::error::Error as _;

    use super::*;

    #[test]
    fn cells_come_row_by_row_in_the_order_of_the_file() {
        let grid = Grid::parse("[grid]\nlr = [0.1, 0.2]\nbatch-size = [10, 20]").unwrap();
        let cells = grid.cells().unwrap();
        let labels: Vec<String> = cells.iter().map(|cell| label(&cell.choices)).collect();
        let expected = [
            "lr=0.1 batch_size=10",
            "lr=0.1 batch_size=20",
            "lr=0.2 batch_size=10",
            "lr=0.2 batch_size=20",
        ];
        assert_eq!(labels, expected);
    }

    #[test]
    fn a_syntax_error_keeps_the_parsers_error_as_its_source() {
        let error = Grid::parse("seeds = [").unwrap_err();
        assert!(error.source().unwrap().is::<toml::de::Error>());
    }
}
