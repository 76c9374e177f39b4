//! What a run, a cross-validation and an audit are all given.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use super::folder::{Kind, RunFolder};
use crate::Result;
use crate::base::error::ensure;
use crate::data::Dataset;
use crate::net::Runtime;
use crate::train::Settings;

#[derive(Clone, Debug)]
pub(super) struct Request {
    pub data: Dataset,
    pub settings: Settings,
    pub folder: Option<PathBuf>,
    /// Files that must not be replaced.
    pub inputs: Vec<PathBuf>,
    pub resume: bool,
    pub force: bool,
    pub skip_bad: bool,
}

/// A request that has its folder.
pub(super) struct Started {
    pub folder: Option<RunFolder>,
    /// The stored ones when resuming. They have their preset, and are valid.
    pub settings: Settings,
    /// When the time budget ends, if there is one.
    pub deadline: Option<Instant>,
}

impl Request {
    pub(super) fn new(data: &Dataset) -> Self {
        Self {
            data: data.clone(),
            settings: Settings::default(),
            folder: None,
            inputs: Vec::new(),
            resume: false,
            force: false,
            skip_bad: false,
        }
    }

    /// Takes the folder, if there is one, before any image is read.
    pub(super) fn start(&self, kind: Kind) -> Result<Started> {
        ensure!(
            self.folder.is_some() || !self.resume,
            Setting: "there is no folder to resume from"
        );
        let claim = |path: &PathBuf| RunFolder::claim(path, kind, self);
        let folder = self.folder.as_ref().map(claim).transpose()?;
        let settings = match &folder {
            Some(folder) => folder.settings(&self.settings)?.with_preset(),
            None => self.settings.with_preset(),
        };
        settings.validate()?;
        let from_now = |seconds| Instant::now() + Duration::from_secs_f64(seconds);
        Ok(Started {
            folder,
            deadline: settings.time.map(|budget| from_now(budget.seconds)),
            settings,
        })
    }

    /// Starts, and does `work` on the runtime's threads.
    pub(super) fn carry_out<T: Send>(
        &self,
        kind: Kind,
        runtime: &Runtime,
        work: impl FnOnce(&Started) -> Result<T> + Send,
    ) -> Result<T> {
        let started = self.start(kind)?;
        started.explain(runtime.install(|| work(&started)))
    }
}

impl Started {
    /// Adds to an error what has become of the work.
    pub(super) fn explain<T>(&self, result: Result<T>) -> Result<T> {
        result.map_err(|error| match &self.folder {
            Some(folder) => folder.after_failure(error),
            None => error,
        })
    }
}

/// The builder's methods of a type that keeps a [`Request`] in the given field.
macro_rules! request_methods {
    ($($field:ident).+) => {
        /// Trains with these settings. What they leave open is chosen from the data.
        pub fn settings(mut self, settings: $crate::train::Settings) -> Self {
            self.$($field).+.settings = settings;
            self
        }

        /// Writes the results to a folder, and keeps checkpoints there until they are whole.
        pub fn folder(mut self, path: impl AsRef<std::path::Path>) -> Self {
            self.$($field).+.folder = Some(path.as_ref().into());
            self
        }

        /// Names files that the data or the settings came from. It fails rather than replace one.
        pub fn reading(
            mut self,
            inputs: impl IntoIterator<Item = impl AsRef<std::path::Path>>,
        ) -> Self {
            let inputs = inputs.into_iter().map(|input| input.as_ref().into());
            self.$($field).+.inputs.extend(inputs);
            self
        }

        /// Goes on with the work in the folder, to the same result as if it had never stopped.
        pub fn resume(mut self, resume: bool) -> Self {
            self.$($field).+.resume = resume;
            self
        }

        /// Replaces the results that are in the folder, once the new ones are whole.
        pub fn force(mut self, force: bool) -> Self {
            self.$($field).+.force = force;
            self
        }

        /// Leaves unreadable images out, where they would otherwise stop the work before it starts.
        pub fn skip_bad(mut self, skip_bad: bool) -> Self {
            self.$($field).+.skip_bad = skip_bad;
            self
        }
    };
}
pub(super) use request_methods;
