//! A folder of results: claiming it, telling new work from work that stopped or finished, and
//! replacing old results only when the new ones are whole.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;

use walkdir::WalkDir;

use super::request::Request;
use super::split_file;
use crate::base::error::ensure;
use crate::base::lock::Lock;
use crate::base::{Staged, files};
use crate::model::{MODEL_FILE, Model};
use crate::train::{Settings, is_a_record, read_table};
use crate::{Error, ErrorKind, Monitor, Result};

pub(super) const CONFIG: &str = "config.toml";
pub(super) const SPLIT: &str = "split.csv";
pub(super) const HISTORY: &str = "history.csv";
pub(super) const PROJECTION: &str = "projection.svg";
pub(super) const KL_MATRIX: &str = "kl_matrix.svg";
pub(super) const REPORT: &str = "report.html";
pub(super) const METRICS: &str = "metrics.json";
const CHECKPOINT: &str = "checkpoint.safetensors";
const LAST_GOOD: &str = "last-good.safetensors";
const LOCK: &str = ".siamlda-lock";
/// The folder in which each of several candidates keeps its checkpoint.
const CANDIDATES: &str = ".siamlda-candidates";

const START_AGAIN: &str = "choose another `out=`, or replace it with `force=True`";

/// What a folder is for.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Kind {
    /// Such as "cross-validation".
    name: &'static str,
    /// The last is written last, so it marks finished work.
    results: &'static [&'static str],
    /// The files that come and go, or that the results can do without.
    others: &'static [&'static str],
    /// The folder within, where the work goes on while old results must stay whole.
    staging: &'static str,
    /// The file that records the plan.
    plan: &'static str,
}

impl Kind {
    pub(super) const RUN: Self = Self {
        name: "run",
        results: &[
            CONFIG, SPLIT, MODEL_FILE, PROJECTION, KL_MATRIX, REPORT, METRICS,
        ],
        others: &[HISTORY, CHECKPOINT, LAST_GOOD],
        staging: ".siamlda-new-run",
        plan: CONFIG,
    };

    /// Work that trains a model for each fold, and keeps none of them.
    pub(super) const fn of_folds(name: &'static str, results: &'static [&'static str]) -> Self {
        Self {
            name,
            results,
            others: &[],
            staging: ".siamlda-folds",
            plan: "plan.toml",
        }
    }

    fn files(self) -> impl Iterator<Item = &'static str> {
        self.results.iter().chain(self.others).copied()
    }
}

pub(super) struct RunFolder {
    pub path: PathBuf,
    /// Where the work is written: `path` itself for a run that replaces nothing, or else staging.
    pub work: PathBuf,
    kind: Kind,
    resuming: bool,
    pub has_warned_of_history: AtomicBool,
    /// Keeps a second process out until the work is over.
    _lock: Lock,
}

/// Fails if writing the files of these `names` in `folder` would destroy one of the `inputs`.
pub(super) fn ensure_no_input_is_lost<'a>(
    inputs: &[PathBuf],
    folder: &Path,
    names: impl IntoIterator<Item = &'a str>,
) -> Result<()> {
    for name in names {
        for input in inputs {
            files::ensure_distinct(&folder.join(name), input)?;
        }
    }
    Ok(())
}

/// Removes a folder of our own with all that is in it, if it is there.
fn discard(folder: &Path) -> Result<()> {
    if !folder.exists() {
        return Ok(());
    }
    fs::remove_dir_all(folder).map_err(|cause| Error::io(folder, cause))
}

fn lock(path: &Path) -> Result<Lock> {
    ensure!(
        !path.is_file(),
        "{}: is a file, and a run needs a folder",
        path.display()
    );
    let lock = Lock::try_take(&path.join(LOCK)).map_err(|cause| Error::io(path, cause))?;
    lock.ok_or_else(|| Error::file(path, "another run is using it"))
}

impl RunFolder {
    /// Takes the folder, and changes no file. Resuming where nothing has begun starts afresh.
    pub(super) fn claim(path: &Path, kind: Kind, request: &Request) -> Result<Self> {
        ensure!(
            !(request.resume && request.force),
            Setting: "a run can be resumed or replaced, not both"
        );
        let lock = lock(path)?;
        let has = |name: &str| path.join(name).exists();
        let is_a_run = kind == Kind::RUN;
        if !is_a_run && (has(MODEL_FILE) || has(CHECKPOINT)) {
            let reason = "holds a training run, whose scores would be lost; choose another `out=`";
            return Err(Error::exists(path, reason));
        }
        // Training again from a run's own settings keeps them, so that loses nothing.
        let is_recorded = is_a_record(&path.join(CONFIG));
        let at_risk = kind.files().filter(|&name| name != CONFIG || !is_recorded);
        let inputs = [request.inputs.clone(), request.settings.files()].concat();
        ensure_no_input_is_lost(&inputs, path, at_risk)?;

        let staging = path.join(kind.staging);
        let is_staged = staging.join(kind.plan).exists();
        let is_occupied = kind.files().any(has);
        let is_finished = kind.results.last().is_some_and(|last| has(last))
            && !has(CHECKPOINT)
            && !has(CANDIDATES);
        let is_stopped = is_staged || (is_a_run && !is_finished && has_a_run_begun(path));
        let name = kind.name;
        let obstacle = match (is_stopped, is_occupied) {
            _ if request.force => None,
            (true, _) if request.resume => None,
            (true, _) => Some(format!("holds a stopped {name}; go on with `resume=True`,")),
            (_, true) if is_finished => Some(format!("holds a finished {name};")),
            (_, true) => Some("is not a run, but has files with the names that one writes;".into()),
            (false, false) => None,
        };
        if let Some(obstacle) = obstacle {
            return Err(Error::exists(path, format!("{obstacle} {START_AGAIN}")));
        }
        let is_in_place = is_a_run && !is_staged && !(request.force && is_occupied);
        Ok(Self {
            path: path.into(),
            work: if is_in_place { path.into() } else { staging },
            kind,
            resuming: request.resume && is_stopped,
            has_warned_of_history: AtomicBool::new(false),
            _lock: lock,
        })
    }

    /// The settings to train with: the stored ones when resuming, which `given` must not
    /// contradict.
    pub(super) fn settings(&self, given: &Settings) -> Result<Settings> {
        if !self.resuming {
            return Ok(given.clone());
        }
        let path = self.work.join(self.kind.plan);
        let mut table = read_table(&path)?;
        table.remove("folds");
        let stored = Settings::from_table(table);
        let mut stored = stored.map_err(|error| error.about(path.display()))?;
        if let Some(setting) = given.first_not_in(&stored) {
            return Err(self.began_otherwise(&setting));
        }
        stored.checkpoint_seconds = given.checkpoint_seconds.or(stored.checkpoint_seconds);
        Ok(stored)
    }

    fn began_otherwise(&self, setting: &str) -> Error {
        let cause = format!(
            "the {} did not begin with {setting}; give the settings that it began with, or start \
             again with `force=True`",
            self.kind.name
        );
        Error::file(&self.path, cause).or_kind(ErrorKind::Setting)
    }

    /// Whether there are checkpoints to go on from.
    pub(super) fn continues_saved_work(&self) -> bool {
        self.resuming && self.has_saved_work()
    }

    /// Clears what earlier work left, and records the plan, unless saved work is to go on. Call it
    /// once little can still go wrong. `folds` is their number, if there are any.
    pub(super) fn begin(&self, settings: &Settings, folds: Option<usize>) -> Result<()> {
        let plan = self.work.join(self.kind.plan);
        if !self.resuming {
            discard(&self.work.join(CANDIDATES))?;
            if self.is_staged() {
                discard(&self.work)?;
            }
        }
        self.remove_partial_files()?;
        let count = folds.map(|count| toml::Value::Integer(count as i64));
        if !self.has_saved_work() {
            let folds = count.map_or(String::new(), |count| format!("folds = {count}\n"));
            return files::write(&plan, folds + &settings.to_record());
        }
        match count {
            Some(count) if read_table(&plan)?.get("folds") != Some(&count) => {
                Err(self.began_otherwise(&format!("`folds={count}`")))
            }
            _ => Ok(()),
        }
    }

    /// Where a candidate keeps its checkpoint. A fold or a candidate has a number only if it is one
    /// of several.
    pub(super) fn checkpoint(&self, fold: Option<usize>, candidate: Option<usize>) -> PathBuf {
        let mut path = self.work.clone();
        path.extend(fold.map(|index| (index + 1).to_string()));
        if let Some(index) = candidate {
            path.extend([CANDIDATES, &(index + 1).to_string()]);
        }
        path.join(CHECKPOINT)
    }

    fn has_saved_work(&self) -> bool {
        // The user's own folders may lie beside a run's files, but not within these.
        let ours = if self.is_staged() {
            self.work.clone()
        } else {
            self.work.join(CANDIDATES)
        };
        let mut entries = WalkDir::new(ours).into_iter().flatten();
        self.work.join(CHECKPOINT).exists() || entries.any(|entry| entry.file_name() == CHECKPOINT)
    }

    /// Adds to an error that the work is not lost, where that is so. Staged work that cannot go on
    /// is cleared away.
    pub(super) fn after_failure(&self, error: Error) -> Error {
        let is_saved = self.has_saved_work();
        if self.is_staged() && (!is_saved || error.kind() == ErrorKind::Diverged) {
            // The first error is the one to report.
            let _ = discard(&self.work);
        }
        let may_pass = [ErrorKind::Interrupted, ErrorKind::Io, ErrorKind::Download];
        if !(is_saved && may_pass.contains(&error.kind())) {
            return error;
        }
        let (name, path) = (self.kind.name, self.path.display());
        let has_old_results = self.kind.files().any(|file| self.path.join(file).exists());
        error.followed_by(if self.is_staged() && has_old_results {
            format!(
                "The new {name} is saved, and {path} still has the old one; give `resume=True` in \
                 place of `force=True` to go on"
            )
        } else {
            format!("The {name} is saved in {path}; add `resume=True` to go on")
        })
    }

    /// Keeps the last good weights of a run that diverged, and returns their path.
    pub(super) fn save_last_good(&self, model: &Model) -> Result<PathBuf> {
        let path = self.path.join(LAST_GOOD);
        model.save(&path)?;
        Ok(path)
    }

    /// Ends work whose results are all written. The checkpoints go last, so work that fails or is
    /// killed here can be resumed.
    pub(super) fn close(&self, monitor: &dyn Monitor) -> Result<()> {
        if self.is_staged() {
            self.publish(monitor)?;
            // Without its plan, whatever else stays behind cannot be resumed.
            files::remove(&self.work.join(self.kind.plan))?;
            discard(&self.work)?;
        }
        discard(&self.path.join(CANDIDATES))?;
        files::remove(&self.path.join(CHECKPOINT))
    }

    /// Puts the staged results in place together, and removes old files that have no successor.
    fn publish(&self, monitor: &dyn Monitor) -> Result<()> {
        // Copied and not moved, so that links and permissions stay.
        let copy = |name: &str| {
            let content = files::read(&self.work.join(name))?;
            Staged::write(&self.path.join(name), |out| out.write_all(&content))
        };
        let is_written = |name: &&str| self.work.join(name).exists();
        let results = self.kind.results.iter().copied().filter(is_written);
        Staged::commit_together(results.map(copy).collect::<Result<Vec<_>>>()?)?;
        if is_written(&HISTORY)
            && let Err(error) = copy(HISTORY).and_then(Staged::commit)
        {
            monitor.warn(format!("{error}; it is still the old run's"));
        }
        let mut outdated = self.kind.files().filter(|name| !is_written(name));
        outdated.try_for_each(|name| files::remove(&self.path.join(name)))
    }

    fn is_staged(&self) -> bool {
        self.work != self.path
    }

    /// A process that is killed while it writes leaves these.
    fn remove_partial_files(&self) -> Result<()> {
        for entry in fs::read_dir(&self.work).into_iter().flatten().flatten() {
            let name = entry.file_name();
            if name.to_string_lossy().starts_with(files::PARTIAL_PREFIX) {
                files::remove(&entry.path())?;
            }
        }
        Ok(())
    }
}

/// Whether the files in `folder` are a run's, and not the user's own of the same names.
fn has_a_run_begun(folder: &Path) -> bool {
    let has = |name: &str| folder.join(name).exists();
    if has(CHECKPOINT) {
        return has(CONFIG);
    }
    // A run writes its settings first, and then its split.
    let rest_is_a_runs = if has(SPLIT) {
        split_file::is_a_runs(&folder.join(SPLIT))
    } else {
        !Kind::RUN.files().any(|name| name != CONFIG && has(name))
    };
    rest_is_a_runs && is_a_record(&folder.join(CONFIG))
}

/// Whether `folder` has a stopped run of version 0.1, which guessed nothing about its data.
pub(super) fn has_a_stopped_run_of_version_1(folder: &Path) -> bool {
    folder.join(CHECKPOINT).exists()
        && !folder.join(Kind::RUN.staging).exists()
        && split_file::is_of_the_first_version(&folder.join(SPLIT))
}
