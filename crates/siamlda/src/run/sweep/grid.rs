//! The cells of a sweep, laid out as a table.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Deserialize;
use toml::Spanned;

use crate::base::error::ensure;
use crate::base::files;
use crate::train::settings::{Preset, Settings, text_of};
use crate::{Error, Result};

const MAX_CELLS: usize = 10_000;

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
    axes: Vec<(String, Vec<String>)>,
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

fn in_file_order<T>(table: BTreeMap<String, Spanned<T>>) -> impl Iterator<Item = (String, T)> {
    let mut entries: Vec<_> = table.into_iter().collect();
    entries.sort_by_key(|(_, value)| value.span().start);
    entries
        .into_iter()
        .map(|(key, value)| (key.replace('-', "_"), value.into_inner()))
}

impl Grid {
    /// The grid of the paper's Table 2, 3 or 4.
    pub fn paper(preset: Preset) -> Self {
        let values = match preset {
            Preset::Cifar10 => ["0.1 0.01 0.001", "0.05 0.1 0.15 0.2", "100 500 1000"],
            Preset::Stl10 => ["0.003 0.001 0.002", "0.1 0.3 0.5 0.9", "125 200 250"],
            Preset::Mnist => ["0.01 0.02 0.03", "0.1 0.3 0.5 0.9", "100 500 750"],
        };
        let axis = |(key, values): (&str, &str)| {
            (key.into(), values.split(' ').map(String::from).collect())
        };
        let mut base = Settings::default();
        base.preset = Some(preset);
        Self {
            base,
            seeds: vec![0],
            cases: Vec::new(),
            axes: ["lr", "dropout", "batch_size"]
                .into_iter()
                .zip(values)
                .map(axis)
                .collect(),
        }
    }

    /// Reads a TOML file with `seeds`, `[base]` settings, `[[case]]` variants and `[grid]` lists, all optional.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let file: GridFile =
            toml::from_str(&files::read_text(path)?).map_err(|cause| Error::file(path, cause))?;
        let case = |case| {
            in_file_order(case)
                .map(|(key, value)| (key, text_of(&value)))
                .collect()
        };
        let grid = Self {
            seeds: file.seeds.unwrap_or(vec![file.base.seed.unwrap_or(0)]),
            base: file.base,
            cases: file.case.into_iter().map(case).collect(),
            axes: in_file_order(file.grid)
                .map(|(key, values)| (key, values.iter().map(text_of).collect()))
                .collect(),
        };
        grid.cells().map_err(|error| error.about(path.display()))?;
        Ok(grid)
    }

    /// Lets `settings` beat the grid's own. An axis that they set is dropped, and their seed replaces the seeds.
    #[must_use]
    pub fn overridden(mut self, settings: &Settings) -> Self {
        let given = toml::Table::try_from(settings).unwrap_or_default();
        self.axes.retain(|(key, _)| !given.contains_key(key));
        self.cases
            .iter_mut()
            .for_each(|case| case.retain(|(key, _)| !given.contains_key(key)));
        let seeds = settings.seed.map_or(self.seeds, |seed| vec![seed]);
        Self {
            base: settings.clone().or(&self.base),
            seeds,
            ..self
        }
    }

    /// Trains each cell once with each of these seeds.
    #[must_use]
    pub fn seeds(self, seeds: impl IntoIterator<Item = u64>) -> Self {
        Self {
            seeds: seeds.into_iter().collect(),
            ..self
        }
    }

    pub(super) fn rows(&self) -> Vec<Choices> {
        let cases = if self.cases.is_empty() {
            vec![Choices::new()]
        } else {
            self.cases.clone()
        };
        self.axes.iter().rev().skip(1).rev().fold(cases, crossed)
    }

    pub(super) fn columns(&self) -> Vec<Choices> {
        self.axes
            .last()
            .into_iter()
            .fold(vec![Choices::new()], crossed)
    }

    /// Row by row, each cell's choices and its checked settings.
    pub(super) fn cells(&self) -> Result<Vec<(Choices, Settings)>> {
        let count = self
            .axes
            .iter()
            .fold(self.cases.len().max(1), |count, (_, values)| {
                count.saturating_mul(values.len())
            });
        ensure!(
            count > 0 && !self.seeds.is_empty(),
            "a list of the grid is empty"
        );
        ensure!(
            count.saturating_mul(self.seeds.len()) <= MAX_CELLS,
            "a sweep may have at most {MAX_CELLS} runs"
        );
        let columns = self.columns();
        let cell = |choices: Choices| {
            let mut settings = self.base.clone();
            for (key, value) in &choices {
                ensure!(key != "seed", "give seeds as `seeds = [...]` at the top");
                settings.set(key, value)?;
            }
            settings.validate().map(|()| (choices, settings))
        };
        self.rows()
            .iter()
            .flat_map(|row| columns.iter().map(|column| [&row[..], column].concat()))
            .map(cell)
            .collect()
    }
}

fn crossed(rows: Vec<Choices>, (key, values): &(String, Vec<String>)) -> Vec<Choices> {
    rows.iter()
        .flat_map(|row| {
            values
                .iter()
                .map(|value| [&row[..], &[(key.clone(), value.clone())]].concat())
        })
        .collect()
}

/// Such as `lr=0.01 dropout=0.3`.
pub(super) fn label(choices: &Choices) -> String {
    let pairs: Vec<String> = choices
        .iter()
        .map(|(key, value)| format!("{key}={value}"))
        .collect();
    if pairs.is_empty() {
        "base".into()
    } else {
        pairs.join(" ")
    }
}
