//! Many runs in a row, whose notes would bury those of the work that they are part of.

use std::collections::HashSet;
use std::sync::Mutex;

use crate::Event;
use crate::net::Runtime;

/// The same runtime, with progress, each warning once, and no notes.
pub(crate) fn without_notes(runtime: &Runtime) -> Runtime {
    quietened(runtime, false)
}

/// The same runtime, with progress, and each note and warning once.
pub(crate) fn without_repeats(runtime: &Runtime) -> Runtime {
    quietened(runtime, true)
}

fn quietened(runtime: &Runtime, shows_notes: bool) -> Runtime {
    let said = Mutex::new(HashSet::new());
    runtime.with_relay(move |event, loud| {
        let is_shown = match event {
            Event::Progress { .. } => true,
            Event::Note(_) if !shows_notes => false,
            Event::Note(text) | Event::Warning(text) => {
                let said = said.lock();
                said.is_ok_and(|mut said| said.insert(text.to_owned()))
            }
        };
        if is_shown {
            loud.event(event);
        }
    })
}
