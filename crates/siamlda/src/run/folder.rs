//! A run folder: claiming it, and telling a new run from one that stopped or finished.

use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};

use crate::base::error::ensure;
use crate::base::files;
use crate::model::{MODEL_FILE, Model};
use crate::train::Job;
use crate::train::settings::Settings;
use crate::{Error, ErrorKind, Result};

pub(super) const CONFIG: &str = "config.toml";
pub(super) const SPLIT: &str = "split.csv";
pub(super) const HISTORY: &str = "history.csv";
pub(super) const PROJECTION: &str = "projection.svg";
pub(super) const KL_MATRIX: &str = "kl_matrix.svg";
pub(super) const REPORT: &str = "report.html";
/// Written last, so it marks a finished run.
pub(super) const METRICS: &str = "metrics.json";
const CHECKPOINT: &str = "checkpoint.safetensors";
const LAST_GOOD: &str = "last-good.safetensors";
const LOCK: &str = ".lock";
/// In the order of removal: a run that is killed halfway through must not leave a checkpoint without its settings.
const RUN_FILES: [&str; 10] = [
    CHECKPOINT, METRICS, MODEL_FILE, LAST_GOOD, REPORT, KL_MATRIX, PROJECTION, HISTORY, SPLIT,
    CONFIG,
];

pub(super) struct RunFolder {
    pub path: PathBuf,
    resuming: bool,
    /// Keeps a second process out until this one ends.
    lock: Option<File>,
}

impl RunFolder {
    /// Changes nothing on disk. Resuming a folder in which no run has begun starts one.
    pub(super) fn open(path: &Path, resume: bool, force: bool) -> Result<Self> {
        ensure!(
            !(resume && force),
            "a run can be resumed or replaced, not both"
        );
        ensure!(
            !path.is_file(),
            "{}: is a file, and a run needs a folder",
            path.display()
        );
        let has = |name: &str| path.join(name).exists();
        let refuse = |cause| Err(Error::new(ErrorKind::Exists, cause).about(path.display()));
        let resuming = resume && has(CONFIG);
        if !force && has(METRICS) && !has(CHECKPOINT) {
            return refuse(
                "holds a finished run; choose another `out=`, or replace it with `force=True`",
            );
        }
        if !force && !resuming && RUN_FILES.into_iter().any(has) {
            return refuse(
                "already holds a run; go on with `resume=True`, choose another `out=`, or replace it with `force=True`",
            );
        }
        Ok(Self {
            path: path.into(),
            resuming,
            lock: None,
        })
    }

    /// The settings to train with: the stored ones when resuming, which `given` must not contradict.
    pub(super) fn settings(&self, given: &Settings) -> Result<Settings> {
        if !self.resuming {
            return Ok(given.clone());
        }
        let mut stored = Settings::read(self.path.join(CONFIG))?;
        stored.checkpoint_seconds = given.checkpoint_seconds.or(stored.checkpoint_seconds);
        let (given, known) = (given.to_toml(), stored.to_toml());
        if let Some(line) = given
            .lines()
            .find(|line| !known.lines().any(|known| known == *line))
        {
            let cause = format!(
                "the run did not begin with `{line}`; leave it out, or start again with `force=True`"
            );
            return Err(Error::file(&self.path, cause));
        }
        Ok(stored)
    }

    /// Clears what an old run left, and records the new one. The data has loaded, so little can still go wrong.
    pub(super) fn begin(&mut self, job: &Job) -> Result<()> {
        let failed = |cause| Error::io(&self.path, cause);
        fs::create_dir_all(&self.path).map_err(failed)?;
        let lock = File::create(self.path.join(LOCK)).map_err(failed)?;
        // A file system without locks is no reason to refuse.
        ensure!(
            !matches!(lock.try_lock(), Err(TryLockError::WouldBlock)),
            "{}: another run is using it",
            self.path.display()
        );
        for entry in fs::read_dir(&self.path).map_err(failed)?.flatten() {
            if entry
                .file_name()
                .to_string_lossy()
                .starts_with(files::PARTIAL_PREFIX)
            {
                fs::remove_file(entry.path()).map_err(failed)?;
            }
        }
        self.lock = Some(lock);
        if !self.resuming {
            RUN_FILES
                .into_iter()
                .try_for_each(|name| self.remove(name))?;
            files::write(&self.path.join(CONFIG), job.recipe.settings.to_toml())?;
        }
        if self.checkpoint().exists() {
            Ok(())
        } else {
            self.write_split(&job.splits)
        }
    }

    pub(super) fn checkpoint(&self) -> PathBuf {
        self.path.join(CHECKPOINT)
    }

    pub(super) fn save_model(&self, model: &Model) -> Result<()> {
        model.save(self.path.join(MODEL_FILE))
    }

    pub(super) fn save_last_good(&self, model: &Model) -> Result<PathBuf> {
        let path = self.path.join(LAST_GOOD);
        model.save(&path).map(|()| path)
    }

    pub(super) fn close(&self) -> Result<()> {
        self.remove(CHECKPOINT)?;
        // Windows will not remove a file that is open, and an empty lock file does no harm.
        let _ = self.remove(LOCK);
        Ok(())
    }

    fn remove(&self, name: &str) -> Result<()> {
        files::remove(&self.path.join(name))
    }
}
