//! Many runs in a row, whose notes would bury those of the work that they are part of.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};

use crate::net::Runtime;
use crate::{Event, Monitor};

struct Quiet {
    loud: Runtime,
    shows_notes: bool,
    said: Mutex<HashSet<String>>,
}

/// The same runtime, with progress, each warning once, and no notes.
pub(crate) fn without_notes(runtime: &Runtime) -> Runtime {
    quietened(runtime, false)
}

/// The same runtime, with progress, and each note and warning once.
pub(crate) fn without_repeats(runtime: &Runtime) -> Runtime {
    quietened(runtime, true)
}

fn quietened(runtime: &Runtime, shows_notes: bool) -> Runtime {
    let monitor = Quiet {
        loud: runtime.clone(),
        shows_notes,
        said: Mutex::default(),
    };
    runtime.clone().with_monitor(Arc::new(monitor))
}

impl Monitor for Quiet {
    fn event(&self, event: Event<'_>) {
        let is_shown = match event {
            Event::Progress { .. } => true,
            Event::Note(_) if !self.shows_notes => false,
            Event::Note(text) | Event::Warning(text) => {
                let said = self.said.lock();
                said.is_ok_and(|mut said| said.insert(text.into()))
            }
        };
        if is_shown {
            self.loud.monitor().event(event);
        }
    }

    fn should_stop(&self) -> bool {
        self.loud.monitor().should_stop()
    }
}
