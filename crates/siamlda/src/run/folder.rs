//! A run folder: claiming it, telling a new run from one that stopped or finished, and replacing an
//! old run only when the new one is whole.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;

use super::split_file;
use crate::base::error::ensure;
use crate::base::lock::Lock;
use crate::base::{Staged, files};
use crate::model::{MODEL_FILE, Model};
use crate::train::settings::Settings;
use crate::train::{Folds, Splits};
use crate::{Error, ErrorKind, Monitor, Result};

pub(super) const CONFIG: &str = "config.toml";
pub(super) const SPLIT: &str = "split.csv";
pub(super) const HISTORY: &str = "history.csv";
pub(super) const PROJECTION: &str = "projection.svg";
pub(super) const KL_MATRIX: &str = "kl_matrix.svg";
pub(super) const REPORT: &str = "report.html";
/// Written last, so it marks a finished run.
pub(super) const METRICS: &str = "metrics.json";
pub(super) const CHECKPOINT: &str = "checkpoint.safetensors";
const LAST_GOOD: &str = "last-good.safetensors";
const LOCK: &str = ".lock";
/// The folder, within a run's, in which its replacement is trained.
pub(super) const REPLACEMENT: &str = ".siamlda-new-run";
/// The folder, within a run's, in which each of several candidates keeps its checkpoint.
const CANDIDATES: &str = ".siamlda-candidates";
/// What a finished run has, besides its history.
const RESULTS: [&str; 7] = [
    CONFIG, SPLIT, MODEL_FILE, PROJECTION, KL_MATRIX, REPORT, METRICS,
];
const OTHER_FILES: [&str; 3] = [HISTORY, CHECKPOINT, LAST_GOOD];

const START_AGAIN: &str = "choose another `out=`, or replace it with `force=True`";

/// What to do with a run that is already in the folder.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Intent {
    pub resume: bool,
    pub force: bool,
}

pub(super) struct RunFolder {
    pub path: PathBuf,
    /// Where this run writes: `path`, or the replacement's folder while an old run is there.
    pub work: PathBuf,
    resuming: bool,
    pub has_warned_of_history: AtomicBool,
    /// Keeps a second process out until this run is over.
    _lock: Lock,
}

/// Locks a folder of results, which is made if need be.
pub(super) fn lock(path: &Path, intent: Intent) -> Result<Lock> {
    ensure!(
        !(intent.resume && intent.force),
        "a run can be resumed or replaced, not both"
    );
    ensure!(
        !path.is_file(),
        "{}: is a file, and a run needs a folder",
        path.display()
    );
    let lock = Lock::try_take(&path.join(LOCK)).map_err(|cause| Error::io(path, cause))?;
    lock.ok_or_else(|| Error::file(path, "another run is using it"))
}

/// Fails if writing the files of these `names` in `folder` would destroy one of the `inputs`.
pub(super) fn spare(inputs: &[PathBuf], folder: &Path, names: &[&str]) -> Result<()> {
    for name in names {
        for input in inputs {
            files::ensure_distinct(&folder.join(name), input)?;
        }
    }
    Ok(())
}

/// Removes a folder of our own with all that is in it, if it is there.
pub(super) fn discard(folder: &Path) -> Result<()> {
    if !folder.exists() {
        return Ok(());
    }
    fs::remove_dir_all(folder).map_err(|cause| Error::io(folder, cause))
}

fn file_names() -> impl Iterator<Item = &'static str> {
    RESULTS.into_iter().chain(OTHER_FILES)
}

impl RunFolder {
    /// Takes the folder for one run, and changes no file. Resuming a folder in which no run has
    /// begun starts one.
    pub(super) fn claim(path: &Path, intent: Intent, inputs: &[PathBuf]) -> Result<Self> {
        let lock = lock(path, intent)?;
        let has = |name: &str| path.join(name).exists();
        let replacement = path.join(REPLACEMENT);
        let is_being_replaced = replacement.join(CONFIG).exists();
        let is_taken = is_being_replaced || file_names().any(has);
        let is_finished =
            has(METRICS) && !has(CHECKPOINT) && !has(CANDIDATES) && !is_being_replaced;
        let work = if is_being_replaced || (intent.force && is_taken) {
            replacement
        } else {
            path.into()
        };

        // Training again from a run's own settings keeps them, so that loses nothing.
        let is_recorded = is_a_runs_config(&path.join(CONFIG));
        let at_risk = file_names().filter(|&name| name != CONFIG || !is_recorded);
        spare(inputs, path, &at_risk.collect::<Vec<_>>())?;
        if is_taken && !intent.force {
            let obstacle = if is_finished {
                Some("holds a finished run;")
            } else if !has_begun(&work) {
                Some("is not a run, but has files with the names that a run writes;")
            } else if !intent.resume {
                Some("already holds a run; go on with `resume=True`,")
            } else {
                None
            };
            if let Some(obstacle) = obstacle {
                return Err(Error::exists(path, format!("{obstacle} {START_AGAIN}")));
            }
        }
        Ok(Self {
            path: path.into(),
            work,
            resuming: intent.resume && is_taken,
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
        let mut stored = Settings::read(self.work.join(CONFIG))?;
        if let Some(setting) = given.first_not_in(&stored) {
            let cause = format!(
                "the run did not begin with {setting}; leave it out, or start again with \
                 `force=True`"
            );
            return Err(Error::file(&self.path, cause));
        }
        stored.checkpoint_seconds = given.checkpoint_seconds.or(stored.checkpoint_seconds);
        Ok(stored)
    }

    /// The checkpoint to go on from, if there is one.
    pub(super) fn checkpoint_to_resume(&self) -> Option<PathBuf> {
        Some(self.checkpoint()).filter(|path| self.resuming && path.exists())
    }

    /// Records the run. The data has loaded, so little can still go wrong.
    pub(super) fn begin(
        &self,
        settings: &Settings,
        splits: &Splits,
        folds: Option<Folds>,
    ) -> Result<()> {
        if !self.resuming {
            discard(&self.work.join(CANDIDATES))?;
            if self.is_a_replacement() {
                discard(&self.work)?;
            }
        }
        self.remove_partial_files()?;
        if self.has_saved_work() {
            return Ok(());
        }
        if !self.resuming {
            self.record(settings)?;
        }
        split_file::write(&self.work.join(SPLIT), splits, folds)
    }

    pub(super) fn record(&self, settings: &Settings) -> Result<()> {
        files::write(&self.work.join(CONFIG), settings.to_toml())
    }

    fn has_saved_work(&self) -> bool {
        self.checkpoint().exists() || self.work.join(CANDIDATES).exists()
    }

    /// The run folder of one of several candidates.
    pub(super) fn of_candidate(&self, index: usize) -> PathBuf {
        self.work.join(CANDIDATES).join((index + 1).to_string())
    }

    /// Adds to an error that the run is not lost, where that is so.
    pub(super) fn explain(&self, error: Error) -> Error {
        let can_go_on = matches!(error.kind(), ErrorKind::Interrupted | ErrorKind::Io);
        if !(can_go_on && self.has_saved_work()) {
            return error;
        }
        let path = self.path.display();
        error.followed_by(if self.is_a_replacement() {
            format!(
                "The new run is saved, and {path} still has the old one; give `resume=True` in \
                 place of `force=True` to go on"
            )
        } else {
            format!("The run is saved in {path}; add `resume=True` to go on")
        })
    }

    pub(super) fn checkpoint(&self) -> PathBuf {
        self.work.join(CHECKPOINT)
    }

    pub(super) fn save_model(&self, model: &Model) -> Result<()> {
        model.save(self.work.join(MODEL_FILE))
    }

    /// Ends a run that diverged, and returns the path of its last good weights. It replaces no run.
    pub(super) fn give_up(&self, last_good: &Model) -> Result<PathBuf> {
        let path = self.path.join(LAST_GOOD);
        last_good.save(&path)?;
        if self.is_a_replacement() {
            discard(&self.work)?;
        }
        Ok(path)
    }

    /// Ends a run whose results are all written. The checkpoint goes last, so a run that fails or
    /// is killed here can be resumed.
    pub(super) fn close(&self, monitor: &dyn Monitor) -> Result<()> {
        if !self.is_a_replacement() {
            discard(&self.work.join(CANDIDATES))?;
            return files::remove(&self.checkpoint());
        }
        // Copied and not moved, so that links and permissions stay.
        let copy = |name: &str| {
            let content = files::read(&self.work.join(name))?;
            Staged::write(&self.path.join(name), |out| out.write_all(&content))
        };
        let results: Result<Vec<Staged>> = RESULTS.into_iter().map(copy).collect();
        Staged::commit_together(results?)?;
        if let Err(error) = copy(HISTORY).and_then(Staged::commit) {
            monitor.warn(format!("{error}; it is still the old run's"));
        }
        files::remove(&self.path.join(CHECKPOINT))?;
        files::remove(&self.path.join(LAST_GOOD))?;
        discard(&self.path.join(CANDIDATES))?;
        // Without its settings, whatever else stays behind is no run.
        files::remove(&self.work.join(CONFIG))?;
        discard(&self.work)
    }

    pub(super) fn is_a_replacement(&self) -> bool {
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
fn has_begun(folder: &Path) -> bool {
    let has = |name: &str| folder.join(name).exists();
    if has(CHECKPOINT) {
        return has(CONFIG);
    }
    // A run writes its settings first, and then its split.
    let rest_is_a_runs = if has(SPLIT) {
        split_file::is_a_runs(&folder.join(SPLIT))
    } else {
        !file_names().any(|name| name != CONFIG && has(name))
    };
    rest_is_a_runs && is_a_runs_config(&folder.join(CONFIG))
}

fn is_a_runs_config(path: &Path) -> bool {
    Settings::read(path).is_ok_and(|settings| settings.are_resolved())
}
