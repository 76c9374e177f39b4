//! Many runs in a row, whose notes would bury those of the sweep or the cross-validation.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};

use crate::net::Runtime;
use crate::{Event, Monitor};

struct Quiet {
    loud: Runtime,
    warned: Mutex<HashSet<String>>,
}

/// The same runtime, with progress, each warning once, and no notes.
pub(super) fn without_notes(runtime: &Runtime) -> Runtime {
    let monitor = Quiet {
        loud: runtime.clone(),
        warned: Mutex::default(),
    };
    runtime.clone().with_monitor(Arc::new(monitor))
}

impl Monitor for Quiet {
    fn event(&self, event: Event<'_>) {
        let is_shown = match event {
            Event::Progress { .. } => true,
            Event::Note(_) => false,
            Event::Warning(warning) => {
                let warned = self.warned.lock();
                warned.is_ok_and(|mut warned| warned.insert(warning.into()))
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
