//! Stopping gently on Ctrl-C, SIGTERM and SIGHUP.

use std::sync::OnceLock;
use std::time::{Duration, Instant};

/// `timeout`, a shell that hangs up and some schedulers each send their signal twice at once. That
/// is one request, and must not cut the saving short.
const ECHO: Duration = Duration::from_millis(200);
/// What a shell reports for a process that Ctrl-C ended.
const INTERRUPTED: i32 = 130;

static FIRST_SIGNAL: OnceLock<Instant> = OnceLock::new();

/// From now on the first signal asks the work to save and stop, and a second ends the process.
pub(crate) fn stop_gently() {
    let handler = || {
        if FIRST_SIGNAL.get_or_init(Instant::now).elapsed() > ECHO {
            std::process::exit(INTERRUPTED);
        }
    };
    // Without a handler a signal still ends the process, and the last checkpoint stands.
    respecting_nohup(|| drop(ctrlc::set_handler(handler)));
}

pub(crate) fn asked_to_stop() -> bool {
    FIRST_SIGNAL.get().is_some()
}

/// `ctrlc` takes SIGHUP even from a process that was told to ignore it.
#[cfg(unix)]
#[allow(unsafe_code)]
fn respecting_nohup(set_handlers: impl FnOnce()) {
    // SAFETY: ignoring a signal installs no code and touches no memory.
    let ignore_hangups = || unsafe { libc::signal(libc::SIGHUP, libc::SIG_IGN) };
    let before = ignore_hangups();
    set_handlers();
    if before == libc::SIG_IGN {
        ignore_hangups();
    }
}

#[cfg(not(unix))]
fn respecting_nohup(set_handlers: impl FnOnce()) {
    set_handlers();
}
