//! Progress, and a way to stop, for work that reads one long stream.

use std::io::{self, Read};

use crate::Monitor;

/// Reports the bytes that pass through it, and fails once the monitor asks to stop. To whoever
/// reads, that looks like any other failure, so ask the monitor before reporting one.
pub(super) struct ProgressReader<'a, R> {
    pub(super) inner: R,
    pub(super) monitor: &'a dyn Monitor,
    pub(super) task: &'a str,
    pub(super) done: usize,
    /// `None` if the length is not known.
    pub(super) total: Option<usize>,
}

impl<R: Read> Read for ProgressReader<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        // An unknown total stays just ahead, since reaching it would end the task.
        let total = self.total.unwrap_or(self.done + 1);
        if self.done < total {
            let reported = self.monitor.progress(self.task, "bytes", self.done, total);
            reported.map_err(io::Error::other)?;
        }
        let length = self.inner.read(buffer)?;
        self.done += length;
        Ok(length)
    }
}
