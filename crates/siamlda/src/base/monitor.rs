//! How long work reports to its caller. The library itself never prints.

use crate::{Error, Result};

/// Something that a user watching the work would want to see.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Event<'a> {
    /// `done` of `total` units of a task are finished. In a task's last event they are equal.
    #[non_exhaustive]
    Progress {
        /// What is being done, such as "training".
        task: &'a str,
        /// What is counted, such as "images" or "bytes".
        unit: &'a str,
        /// Units finished.
        done: u64,
        /// Units in all.
        total: u64,
    },
    /// A choice that was made, or a result on the way.
    Note(&'a str),
    /// Something that may make the result worse than it looks.
    Warning(&'a str),
}

/// Receives events, possibly from several threads, and can stop the work.
pub trait Monitor: Sync {
    /// Called for each event.
    fn event(&self, event: Event<'_>);

    /// Polled between steps. Once true, the work ends with
    /// [`ErrorKind::Interrupted`](crate::ErrorKind::Interrupted); training saves first.
    fn should_stop(&self) -> bool {
        false
    }
}

/// A monitor that shows nothing and never stops the work.
#[derive(Clone, Copy, Debug, Default)]
pub struct Silent;

impl Monitor for Silent {
    fn event(&self, _: Event<'_>) {}
}

impl dyn Monitor + '_ {
    pub(crate) fn note(&self, message: impl AsRef<str>) {
        self.event(Event::Note(message.as_ref()));
    }

    pub(crate) fn warn(&self, message: impl AsRef<str>) {
        self.event(Event::Warning(message.as_ref()));
    }

    /// Reports progress, and fails if the caller wants to stop.
    pub(crate) fn progress(&self, task: &str, unit: &str, done: usize, total: usize) -> Result<()> {
        self.event(Event::Progress {
            task,
            unit,
            done: done as u64,
            total: total as u64,
        });
        self.check_stop()
    }

    pub(crate) fn check_stop(&self) -> Result<()> {
        if self.should_stop() {
            Err(Error::interrupted())
        } else {
            Ok(())
        }
    }
}
