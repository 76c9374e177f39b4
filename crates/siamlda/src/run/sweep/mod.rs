//! Training a grid of settings over seeds, and choosing among them on validation data.

mod grid;
mod results;

use std::collections::HashMap;
use std::path::{Path, PathBuf};

pub use self::grid::Grid;
use self::grid::label;
use self::results::{CellResults, OUTPUTS, Record, Scores};
use crate::base::error::ensure;
use crate::base::{Output, files};
use crate::data::Dataset;
use crate::data::image::stable_hash;
use crate::net::Runtime;
use crate::run::execution::Execution;
use crate::run::folder::ensure_no_input_is_lost;
use crate::run::training::{Finished, deliver};
use crate::train::{
    Job, NONE, Plan, Recipe, Screened, Settings, Splits, duration_in_words, without_notes,
};
use crate::{Error, ErrorKind, Monitor, Result};

/// The folder of results. Each is named by a hash of its data and settings, so folders merge by
/// copying.
const RECORDS: &str = "cells";

/// A sweep, before it starts. Running it again trains only what its folder lacks.
#[derive(Clone, Debug)]
#[must_use]
pub struct Sweep {
    data: Dataset,
    grid: Grid,
    folder: PathBuf,
    inputs: Vec<PathBuf>,
    /// Counts from 1.
    shard_index: usize,
    shard_count: usize,
    force: bool,
    skip_bad: bool,
}

/// The state of a sweep's folder.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Swept {
    /// The tables, in Markdown.
    pub tables: String,
    /// The settings of the cell with the best mean validation accuracy, among those that are
    /// complete.
    pub best: Option<Settings>,
    /// The runs that are still missing, such as those of other shards.
    pub missing: usize,
}

/// One cell with one seed.
struct Run {
    name: String,
    settings: Settings,
    /// What those settings give today. Only a trial or a time budget may still change it.
    recipe: Recipe,
    /// A hash of the user's files that the weights start from.
    first_weights: u64,
    record_path: PathBuf,
}

impl Run {
    /// `None` if it has not been trained yet, or was trained by another recipe than today's.
    fn read_record(&self) -> Result<Option<Record>> {
        let path = &self.record_path;
        if !path.exists() {
            return Ok(None);
        }
        let record: Record = serde_json::from_slice(&files::read(path)?)
            .map_err(|cause| Error::refused(cause).about(path.display()))?;
        let recorded = Settings::from_toml(record.planned.as_ref().unwrap_or(&record.settings));
        let is_current = recorded?.first_not_in(&self.recipe.settings).is_none()
            && record
                .first_weights
                .is_none_or(|hash| hash == self.first_weights);
        Ok(is_current.then_some(record))
    }
}

impl Sweep {
    /// Keeps its results in `folder`.
    pub fn new(data: &Dataset, grid: Grid, folder: impl AsRef<Path>) -> Self {
        Self {
            data: data.clone(),
            grid,
            folder: folder.as_ref().into(),
            inputs: Vec::new(),
            shard_index: 1,
            shard_count: 1,
            force: false,
            skip_bad: false,
        }
    }

    /// Trains only every `count`th run, starting with number `index`, which counts from 1.
    pub fn shard(self, index: usize, count: usize) -> Self {
        Self {
            shard_index: index,
            shard_count: count,
            ..self
        }
    }

    /// As [`Training::reading`](crate::Training::reading).
    pub fn reading(mut self, inputs: impl IntoIterator<Item = impl AsRef<Path>>) -> Self {
        let inputs = inputs.into_iter().map(|input| input.as_ref().into());
        self.inputs.extend(inputs);
        self
    }

    /// Trains every run again, and replaces whatever is in the way.
    pub fn force(self, force: bool) -> Self {
        Self { force, ..self }
    }

    /// Leaves unreadable images out.
    pub fn skip_bad(self, skip_bad: bool) -> Self {
        Self { skip_bad, ..self }
    }

    /// The seconds of training that are left, from a few timed steps. It is also given to the
    /// monitor as a note.
    pub fn estimate(&self, runtime: &Runtime) -> Result<f64> {
        runtime.install(|| {
            let (data, runs) = self.plan(runtime)?;
            estimate(&data, &self.pending(&runs, runtime.monitor())?, runtime)
        })
    }

    /// Estimates the cost, trains the missing runs, and writes `results.csv`, `table.md` and
    /// `heat_map.svg`.
    pub fn run(&self, runtime: &Runtime) -> Result<Swept> {
        runtime.install(|| {
            let (data, runs) = self.plan(runtime)?;
            let pending = self.pending(&runs, runtime.monitor())?;
            let quiet = without_notes(runtime);
            estimate(&data, &pending, runtime)?;
            for (index, run) in pending.iter().enumerate() {
                let record = train(&data, run, &quiet)?;
                files::write_json(&run.record_path, &record)?;
                let number = index + 1;
                runtime.monitor().note(format!(
                    "run {number}/{}: {}: {}",
                    pending.len(),
                    run.name,
                    record.outcome()
                ));
                // So that the tables are current if the sweep is stopped.
                if let Err(error) = self.summarise(&runs, runtime.monitor()) {
                    quiet.monitor().warn(format!("{error}; the sweep goes on"));
                }
            }
            self.summarise(&runs, runtime.monitor())
        })
    }

    /// The checked data, and every run: all cells with the first seed, then all with the next.
    fn plan(&self, runtime: &Runtime) -> Result<(Screened, Vec<Run>)> {
        let cells = self.grid.cells()?;
        ensure!(
            (1..=self.shard_count).contains(&self.shard_index),
            "a shard is I/N with I from 1 to N, not {}/{}",
            self.shard_index,
            self.shard_count
        );
        self.check_outputs_are_free()?;
        let data = Screened::new(&self.data, None, self.skip_bad, runtime.monitor())?;

        let data_hash = hash_of(&data).to_le_bytes();
        let quiet = without_notes(runtime);
        let mut facts = HashMap::new();
        let mut runs = Vec::new();
        for &seed in &self.grid.seeds {
            for cell in &cells {
                let mut settings = cell.settings.clone();
                settings.seed = Some(seed);
                settings.validate()?;
                let hash = stable_hash(&[&data_hash, settings.to_toml().as_bytes()]);
                let name = format!("{} seed={seed}", label(&cell.choices));
                let settings = of_one_network(settings);
                let inputs = settings.of_the_inputs().to_toml();
                if !facts.contains_key(&inputs) {
                    let job = load(&data, &settings, &quiet);
                    facts.insert(
                        inputs.clone(),
                        job.map_err(|error| error.about(&name))?.facts,
                    );
                }
                let recipe = Recipe::new(settings.clone(), &facts[&inputs]);
                runs.push(Run {
                    recipe: recipe.map_err(|error| error.about(&name))?,
                    first_weights: settings.hash_of_weight_files()?,
                    name,
                    settings,
                    record_path: self.folder.join(RECORDS).join(format!("{hash:016x}.json")),
                });
            }
        }
        Ok((data, runs))
    }

    /// A sweep may rewrite its own tables, but no other files of their names.
    fn check_outputs_are_free(&self) -> Result<()> {
        ensure_no_input_is_lost(&self.inputs, &self.folder, OUTPUTS)?;
        let is_a_sweeps_folder = self.folder.join(RECORDS).is_dir();
        if self.force || is_a_sweeps_folder {
            return Ok(());
        }
        for name in OUTPUTS {
            let path = self.folder.join(name);
            if path.exists() {
                let message = "already exists; replace it with `force=True`";
                return Err(Error::exists(&path, message));
            }
        }
        Ok(())
    }

    /// The runs of this shard that are still to be trained.
    fn pending<'a>(&self, runs: &'a [Run], monitor: &dyn Monitor) -> Result<Vec<&'a Run>> {
        let mut pending = Vec::new();
        for run in runs
            .iter()
            .skip(self.shard_index - 1)
            .step_by(self.shard_count)
        {
            if self.force || run.read_record()?.is_none() {
                pending.push(run);
            }
        }
        let outdated = pending.iter().filter(|run| run.record_path.exists());
        if let (false, count @ 1..) = (self.force, outdated.count()) {
            monitor.note(format!(
                "{count} results are of another recipe than their settings give today, and will \
                 be replaced"
            ));
        }
        Ok(pending)
    }

    /// Writes the outputs from the records that exist, whichever shard made them.
    fn summarise(&self, runs: &[Run], monitor: &dyn Monitor) -> Result<Swept> {
        // Shards may share a folder. They take turns, so that the last tables have every record.
        let tables = Output::new(self.folder.join(OUTPUTS[0])).force(true);
        let _turn = tables.claim(monitor)?;
        let cells = self.grid.cells()?;
        let mut results = Vec::new();
        for (index, cell) in cells.iter().enumerate() {
            // `runs` is seeds × cells.
            let one_for_each_seed = runs.iter().skip(index).step_by(cells.len());
            let records = one_for_each_seed.map(Run::read_record);
            results.push(CellResults {
                choices: cell.choices.clone(),
                records: records.collect::<Result<_>>()?,
            });
        }
        Ok(Swept {
            tables: results::write(&self.folder, &self.grid, &results)?,
            best: results::best(&results).map(|index| cells[index].settings.clone()),
            missing: results.iter().map(CellResults::missing).sum(),
        })
    }
}

/// A hash of each image's pixels, label, split and group. The names of stored records depend on it.
fn hash_of(screened: &Screened) -> u64 {
    let data = &screened.as_given;
    let mut annotations = String::new();
    for at in 0..data.len() {
        let label = data.label(at);
        let split = data.split_of(at);
        let group = data.group_name(at);
        let group = group.map(|name| stable_hash(&[name.as_bytes()]));
        annotations += &format!("{label:?}{split:?}{group:?}");
    }
    // Records from splits that divided near-duplicates must not be mixed with these.
    let groups = screened.data.group_numbers();
    if groups != data.group_numbers() {
        annotations += &format!("{groups:?}");
    }
    let pixel_hashes = bytemuck::cast_slice(&screened.fingerprints);
    stable_hash(&[pixel_hashes, annotations.as_bytes()])
}

/// A sweep compares recipes, so each run is one network.
fn of_one_network(settings: Settings) -> Settings {
    let mut settings = settings.with_preset();
    if settings.fine_tune != Some(true) {
        settings.backbone.get_or_insert(NONE.into());
    }
    settings
}

fn plan(data: &Screened, settings: &Settings, runtime: &Runtime) -> Result<Plan> {
    Plan::of_one_network(settings.clone(), Splits::of(data, settings)?, runtime)
}

fn load(data: &Screened, settings: &Settings, runtime: &Runtime) -> Result<Job> {
    Job::untried(&plan(data, settings, runtime)?, runtime)
}

/// Times a few steps of the first run, and scales that by the multiplications of all the runs.
fn estimate(data: &Screened, pending: &[&Run], runtime: &Runtime) -> Result<f64> {
    let Some(first) = pending.first() else {
        runtime.monitor().note("there is nothing left to train");
        return Ok(0.0);
    };
    let mut multiplications = 0.0;
    for Run { recipe, .. } in pending {
        let images = recipe.steps() * recipe.batch_size();
        multiplications += recipe.network.multiplications() * images as f64;
    }
    let job = load(data, &first.settings, &without_notes(runtime))?;
    let seconds = multiplications / job.measure_rate(runtime)?;
    runtime.monitor().note(format!(
        "{} runs to train, about {} of training steps",
        pending.len(),
        duration_in_words(seconds)
    ));
    Ok(seconds)
}

/// A run that diverges is a result of the sweep. Any other error ends it.
fn train(data: &Screened, run: &Run, runtime: &Runtime) -> Result<Record> {
    let execution = Execution {
        deadline: None,
        plan: &plan(data, &run.settings, runtime)?,
        folder: None,
        fold: None,
    };
    let planned = Record {
        settings: run.recipe.settings.to_record(),
        planned: Some(run.recipe.settings.to_record()),
        first_weights: Some(run.first_weights),
        ..Record::default()
    };
    let executed = execution.run(runtime);
    let finished = executed.and_then(|executed| Finished::of(executed, false, runtime));
    match finished.and_then(|finished| deliver(finished, None, runtime)) {
        Ok(trained) => {
            ensure!(
                trained.validation.is_some(),
                "a sweep chooses on validation images, and none were held out"
            );
            Ok(Record {
                settings: trained.settings.to_record(),
                seconds: Some(trained.training_seconds),
                validation: Scores::of(trained.validation.as_ref()),
                test: Scores::of(trained.test.as_ref()),
                ..planned
            })
        }
        Err(error) if error.kind() == ErrorKind::Diverged => Ok(Record {
            failure: Some(error.to_string()),
            ..planned
        }),
        Err(error) => Err(error.about(&run.name)),
    }
}
