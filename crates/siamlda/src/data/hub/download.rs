//! Fetching one file over HTTP, with retries that resume where the last attempt broke off.

use std::io::{self, Read};
use std::path::Path;
use std::thread;
use std::time::Duration;

use ureq::Body;
use ureq::http::StatusCode;

use super::checksum::Checksum;
use super::environment::Environment;
use super::failure::Failure;
use super::partial::Partial;
use super::proxy::Proxies;
use super::request::Requester;
use crate::{Error, ErrorKind, Monitor, Result};

/// Attempts in a row that may fail without getting further into the file.
pub(super) const ATTEMPTS: u32 = 4;
/// More than any file in the catalogue, so that a server that never stops cannot fill the disk.
const MAX_BYTES: u64 = 4 << 30;
/// How long a pause may keep Ctrl-C waiting.
const STOP_POLL: Duration = Duration::from_millis(50);

pub(super) struct Client {
    pub(super) requester: Requester,
    /// The pause between attempts starts at this, and doubles.
    pub(super) first_pause: Duration,
}

/// A file on a server.
pub(super) struct Source<'a> {
    pub(super) url: &'a str,
    pub(super) checksum: Checksum<'a>,
    /// A bearer token, for the URL's own server alone.
    pub(super) token: Option<&'a str>,
}

impl Client {
    pub(super) fn new(environment: &Environment) -> Self {
        let requester = Requester {
            proxies: Proxies::new(environment),
            timeout: Duration::from_secs(20),
        };
        Self {
            requester,
            first_pause: Duration::from_millis(500),
        }
    }

    /// Downloads to `path`, which appears only once the whole file has the right checksum.
    pub(super) fn download(
        &self,
        source: &Source,
        path: &Path,
        monitor: &dyn Monitor,
    ) -> Result<()> {
        let mut partial = Partial::beside(path)?;
        let name = path.file_name().unwrap_or_default();
        let task = format!("downloading {}", name.display());
        let give_up = |cause: Error| cause.about(format_args!("cannot download {}", source.url));
        let mut failures = 0;
        let mut furthest = 0;
        loop {
            let (cause, retry_after) = match self.attempt(source, &mut partial, &task, monitor) {
                Ok(()) => return partial.finish(),
                Err(Failure::Transient { cause, retry_after }) => (cause, retry_after),
                Err(Failure::Permanent(cause)) => return Err(give_up(cause)),
                Err(Failure::Local(error)) => return Err(error),
            };
            if partial.length() > furthest {
                furthest = partial.length();
                failures = 0;
            }
            failures += 1;
            if failures == ATTEMPTS {
                return Err(give_up(cause));
            }
            let backoff = self.first_pause * 2_u32.pow(failures - 1);
            let wait = backoff.max(retry_after);
            let seconds = wait.as_secs_f32().ceil();
            monitor.note(format!("{task}: {cause}; trying again in {seconds} s"));
            pause(wait, monitor)?;
        }
    }

    /// Fetches what `partial` lacks, and checks the whole.
    fn attempt(
        &self,
        source: &Source,
        partial: &mut Partial,
        task: &str,
        monitor: &dyn Monitor,
    ) -> std::result::Result<(), Failure> {
        let offset = partial.length();
        let response = self.requester.get(source.url, source.token, offset)?;
        let is_resumed = match response.status() {
            // Nothing lies beyond the offset, so the file may be whole already.
            StatusCode::RANGE_NOT_SATISFIABLE if offset > 0 => true,
            StatusCode::PARTIAL_CONTENT => {
                receive(response.into_body(), partial, task, monitor)?;
                offset > 0
            }
            // A server that knows no ranges sends the whole file.
            status if status.is_success() => {
                partial.clear()?;
                receive(response.into_body(), partial, task, monitor)?;
                false
            }
            _ => return Err(Failure::refusal(&response, source.token.is_some())),
        };
        let Some(mismatch) = partial.mismatch(source.checksum)? else {
            return Ok(());
        };
        partial.clear()?;
        let cause = Error::new(ErrorKind::Io, mismatch);
        // Only a file that was pieced together is likely to come out differently next time.
        if is_resumed {
            Err(Failure::transient(cause))
        } else {
            Err(Failure::Permanent(cause))
        }
    }
}

fn receive(
    body: Body,
    partial: &mut Partial,
    task: &str,
    monitor: &dyn Monitor,
) -> std::result::Result<(), Failure> {
    let rest = body.content_length().map(|rest| rest.min(MAX_BYTES));
    let stated_total = rest.map(|rest| partial.length() + rest as usize);
    let mut reader = body.into_with_config().limit(MAX_BYTES).reader();
    let mut buffer = vec![0; 1 << 16];
    loop {
        let done = partial.length();
        // Without a stated length the total stays just ahead, since reaching it would end the task.
        let total = stated_total.unwrap_or(done + 1);
        if done < total {
            monitor.progress(task, "bytes", done, total)?;
        }
        match reader.read(&mut buffer) {
            Ok(0) => return Ok(monitor.progress(task, "bytes", done, done)?),
            Ok(length) => partial.append(&buffer[..length])?,
            Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {}
            Err(cause) => return Err(ureq::Error::from(cause).into()),
        }
    }
}

fn pause(mut remaining: Duration, monitor: &dyn Monitor) -> Result<()> {
    monitor.check_stop()?;
    while !remaining.is_zero() {
        let step = remaining.min(STOP_POLL);
        thread::sleep(step);
        remaining -= step;
        monitor.check_stop()?;
    }
    Ok(())
}
