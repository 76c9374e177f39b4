//! Training a grid of settings over seeds, and choosing among them on validation data.

mod grid;
mod results;

use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use self::grid::Grid;
use self::grid::label;
use self::results::{CellResults, OUTPUTS, Record, Scores};
use crate::base::error::ensure;
use crate::base::files;
use crate::data::Dataset;
use crate::data::image::stable_hash;
use crate::net::Runtime;
use crate::run::Training;
use crate::train::settings::{Recipe, Settings};
use crate::train::{Job, duration_in_words};
use crate::{Error, ErrorKind, Event, Monitor, Result};

/// The folder of results. Each is named by a hash of its data and settings, so folders merge by copying.
const RECORDS: &str = "cells";

/// A sweep, before it starts. Running it again trains only what its folder lacks.
#[derive(Clone, Debug)]
#[must_use]
pub struct Sweep {
    data: Dataset,
    grid: Grid,
    folder: PathBuf,
    shard: (usize, usize),
    force: bool,
    skip_bad: bool,
}

/// The state of a sweep's folder.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Swept {
    /// The tables, in Markdown.
    pub tables: String,
    /// The settings of the cell with the best mean validation accuracy, among those that are complete.
    pub best: Option<Settings>,
    /// The runs that are still missing, such as those of other shards.
    pub missing: usize,
}

/// One cell with one seed.
struct Run {
    name: String,
    settings: Settings,
    record: PathBuf,
}

impl Sweep {
    /// Keeps its results in `folder`.
    pub fn new(data: &Dataset, grid: Grid, folder: impl AsRef<Path>) -> Self {
        Self {
            data: data.clone(),
            grid,
            folder: folder.as_ref().into(),
            shard: (1, 1),
            force: false,
            skip_bad: false,
        }
    }

    /// Trains only every `count`th run, starting with number `index`, which counts from 1.
    pub fn shard(self, index: usize, count: usize) -> Self {
        Self {
            shard: (index, count),
            ..self
        }
    }

    /// Trains every run again, and replaces whatever is in the way.
    pub fn force(self, force: bool) -> Self {
        Self { force, ..self }
    }

    /// Leaves unreadable images out.
    pub fn skip_bad(self, skip_bad: bool) -> Self {
        Self { skip_bad, ..self }
    }

    /// The seconds of training that are left, from a few timed steps. It is also given to the monitor as a note.
    pub fn estimate(&self, runtime: &Runtime) -> Result<f64> {
        runtime.install(|| {
            let (data, runs) = self.plan(runtime)?;
            estimate(&data, &self.pending(&runs), runtime)
        })
    }

    /// Estimates the cost, trains the missing runs, and writes `results.csv`, `table.md` and `heat_map.svg`.
    pub fn run(&self, runtime: &Runtime) -> Result<Swept> {
        runtime.install(|| {
            let (data, runs) = self.plan(runtime)?;
            let pending = self.pending(&runs);
            estimate(&data, &pending, runtime)?;
            for (index, run) in pending.iter().enumerate() {
                let record = train(&data, run, &without_notes(runtime))?;
                files::write(
                    &run.record,
                    serde_json::to_string_pretty(&record).map_err(Error::invalid)?,
                )?;
                let result = record
                    .validation
                    .accuracy
                    .map(|accuracy| format!("validation accuracy {accuracy:.4}"));
                let result = result.or(record.failure).unwrap_or_default();
                runtime.monitor().note(format!(
                    "run {}/{}: {}: {result}",
                    index + 1,
                    pending.len(),
                    run.name
                ));
                self.summarise(&runs)?;
            }
            self.summarise(&runs)
        })
    }

    /// The checked data, and every run: all cells with the first seed, then all with the next.
    fn plan(&self, runtime: &Runtime) -> Result<(Dataset, Vec<Run>)> {
        let ((index, count), cells) = (self.shard, self.grid.cells()?);
        ensure!(
            (1..=count).contains(&index),
            "a shard is I/N with I from 1 to N, not {index}/{count}"
        );
        let is_ours = self.force || self.folder.join(RECORDS).is_dir();
        if let Some(path) = OUTPUTS
            .iter()
            .map(|name| self.folder.join(name))
            .find(|path| path.exists() && !is_ours)
        {
            return Err(Error::new(
                ErrorKind::Exists,
                "already exists; replace it with `force=True`",
            )
            .about(path.display()));
        }
        let (data, survey) = self.data.without_bad(self.skip_bad, runtime.monitor())?;
        survey
            .warnings()
            .iter()
            .for_each(|warning| runtime.monitor().warn(warning));
        let roles: String = (0..data.len())
            .map(|at| {
                format!(
                    "{:?}{:?}{:?}",
                    data.label(at),
                    data.split_of(at),
                    data.group(at)
                )
            })
            .collect();
        let images = stable_hash(&[
            bytemuck::cast_slice(survey.fingerprints()),
            roles.as_bytes(),
        ]);
        let mut runs = Vec::new();
        for &seed in &self.grid.seeds {
            for (choices, settings) in &cells {
                let mut settings = settings.clone();
                settings.seed = Some(seed);
                settings.validate()?;
                let hash = stable_hash(&[&images.to_le_bytes(), settings.to_toml().as_bytes()]);
                let record = self.folder.join(RECORDS).join(format!("{hash:016x}.json"));
                runs.push(Run {
                    name: format!("{} seed={seed}", label(choices)),
                    settings,
                    record,
                });
            }
        }
        Ok((data, runs))
    }

    fn pending<'a>(&self, runs: &'a [Run]) -> Vec<&'a Run> {
        runs.iter()
            .skip(self.shard.0 - 1)
            .step_by(self.shard.1)
            .filter(|run| self.force || !run.record.exists())
            .collect()
    }

    fn summarise(&self, runs: &[Run]) -> Result<Swept> {
        let read = |run: &Run| {
            let parse = |bytes: Vec<u8>| {
                serde_json::from_slice(&bytes).map_err(|cause| Error::file(&run.record, cause))
            };
            run.record
                .exists()
                .then(|| files::read(&run.record).and_then(parse))
                .transpose()
        };
        let (cells, mut results) = (self.grid.cells()?, Vec::new());
        for (index, (choices, _)) in cells.iter().enumerate() {
            let records = runs
                .iter()
                .skip(index)
                .step_by(cells.len())
                .map(read)
                .collect::<Result<_>>()?;
            results.push(CellResults {
                choices: choices.clone(),
                records,
            });
        }
        Ok(Swept {
            tables: results::write(&self.folder, &self.grid, &results)?,
            best: results::best(&results).map(|index| cells[index].1.clone()),
            missing: results
                .iter()
                .flat_map(|cell| &cell.records)
                .filter(|record| record.is_none())
                .count(),
        })
    }
}

fn estimate(data: &Dataset, pending: &[&Run], runtime: &Runtime) -> Result<f64> {
    let Some(first) = pending.first() else {
        runtime.monitor().note("there is nothing left to train");
        return Ok(0.0);
    };
    let job = Job::prepare(data, None, &first.settings, false, &without_notes(runtime))?;
    let mut work = 0.0;
    for run in pending {
        let recipe = Recipe::new(run.settings.with_preset(), &job.facts)
            .map_err(|error| error.about(&run.name))?;
        work += recipe.network.multiplications() * (recipe.steps() * recipe.batch_size()) as f64;
    }
    let seconds = work / job.measure_rate(runtime)?;
    runtime.monitor().note(format!(
        "{} runs to train, about {} of training steps",
        pending.len(),
        duration_in_words(seconds)
    ));
    Ok(seconds)
}

fn train(data: &Dataset, run: &Run, runtime: &Runtime) -> Result<Record> {
    match Training::new(data)
        .settings(run.settings.clone())
        .run(runtime)
    {
        Ok(trained) => {
            ensure!(
                trained.validation.is_some(),
                "a sweep chooses on validation images, and none were held out"
            );
            Ok(Record {
                settings: trained.settings.to_toml(),
                seconds: Some(trained.training_seconds),
                validation: Scores::of(trained.validation.as_ref()),
                test: Scores::of(trained.test.as_ref()),
                failure: None,
            })
        }
        Err(error) if error.kind() == ErrorKind::Diverged => Ok(Record {
            settings: run.settings.to_toml(),
            failure: Some(error.to_string()),
            ..Record::default()
        }),
        Err(error) => Err(error.about(&run.name)),
    }
}

/// Each run's notes and warnings would bury the sweep's own.
fn without_notes(runtime: &Runtime) -> Runtime {
    struct ProgressOnly(Runtime);

    impl Monitor for ProgressOnly {
        fn event(&self, event: Event<'_>) {
            if let Event::Progress { .. } = event {
                self.0.monitor().event(event);
            }
        }

        fn should_stop(&self) -> bool {
            self.0.monitor().should_stop()
        }
    }

    runtime
        .clone()
        .with_monitor(Arc::new(ProgressOnly(runtime.clone())))
}
