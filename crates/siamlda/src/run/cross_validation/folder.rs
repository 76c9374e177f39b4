//! The folder of a cross-validation or an audit: its results, and until they exist each fold's
//! checkpoint.

use std::path::{Path, PathBuf};

use crate::base::error::ensure;
use crate::base::lock::Lock;
use crate::base::{Staged, files};
use crate::model::MODEL_FILE;
use crate::run::folder::{CHECKPOINT, Intent, discard, lock, spare};
use crate::train::settings::Settings;
use crate::{Error, Result};

/// Has a run folder for each fold, and the plan.
const FOLDS: &str = ".siamlda-folds";
/// What was asked for, so that every fold is trained alike.
const PLAN: &str = "plan.toml";

/// What a folder is for.
#[derive(Clone, Copy)]
pub(in crate::run) struct Purpose {
    /// Such as "a cross-validation".
    pub work: &'static str,
    /// The files that it writes.
    pub results: &'static [&'static str],
}

pub(in crate::run) struct Folder {
    pub path: PathBuf,
    resuming: bool,
    /// Whether an earlier cross-validation had stopped here.
    was_stopped: bool,
    _lock: Lock,
}

impl Folder {
    /// Takes the folder, and changes no file.
    pub(super) fn claim(
        path: &Path,
        purpose: Purpose,
        intent: Intent,
        inputs: &[PathBuf],
    ) -> Result<Self> {
        let lock = lock(path, intent)?;
        spare(inputs, path, purpose.results)?;
        let has = |name: &str| path.join(name).exists();
        if has(MODEL_FILE) || has(CHECKPOINT) {
            let reason = "holds a training run, whose scores would be lost; choose another `out=`";
            return Err(Error::exists(path, reason));
        }
        let was_stopped = path.join(FOLDS).join(PLAN).exists();
        let resuming = intent.resume && was_stopped;
        if !resuming && !intent.force {
            if was_stopped {
                let reason = format!(
                    "holds {} that stopped; go on with `resume=True`, or start again with \
                     `force=True`",
                    purpose.work
                );
                return Err(Error::exists(path, reason));
            }
            if let Some(name) = purpose.results.iter().find(|name| has(name)) {
                let reason = "already exists; choose another `out=`, or replace it with \
                              `force=True`";
                return Err(Error::exists(&path.join(name), reason));
            }
        }
        Ok(Self {
            path: path.into(),
            resuming,
            was_stopped,
            _lock: lock,
        })
    }

    pub(super) fn begin(&self, folds: usize, settings: &Settings) -> Result<()> {
        let mut settings = settings.clone();
        // It changes no result.
        settings.checkpoint_seconds = None;
        let plan = format!("folds = {folds}\n{}", settings.to_toml());
        let path = self.path.join(FOLDS).join(PLAN);
        if !self.resuming {
            discard(&self.path.join(FOLDS))?;
            return files::write(&path, plan);
        }
        ensure!(
            files::read_text(&path)? == plan,
            "the cross-validation began with other settings; give those in {}, or start again \
             with `force=True`",
            path.display()
        );
        Ok(())
    }

    /// Where a fold keeps its checkpoint.
    pub(super) fn of_fold(&self, fold: usize) -> PathBuf {
        self.path.join(FOLDS).join((fold + 1).to_string())
    }

    /// Puts the staged results in place together.
    pub(in crate::run) fn finish(&self, results: impl IntoIterator<Item = Staged>) -> Result<()> {
        Staged::commit_together(results)?;
        discard(&self.path.join(FOLDS))
    }

    /// Adds to an error that the work is not lost, where that is so.
    pub(super) fn explain(&self, error: Error) -> Error {
        if !self.path.join(FOLDS).join(PLAN).exists() {
            return error;
        }
        let path = self.path.display();
        error.followed_by(format!(
            "The folds so far are saved in {path}; go on with `resume=True`"
        ))
    }

    /// After an error that resuming would meet again, leaves the folder free for the next attempt.
    pub(super) fn give_up(&self, error: Error) -> Error {
        if !self.was_stopped {
            // The first error is the one to report.
            let _ = discard(&self.path.join(FOLDS));
        }
        error
    }
}
