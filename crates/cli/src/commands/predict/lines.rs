//! Reading a path from each line of a stream.

use std::io::{self, BufRead, Read};
use std::path::PathBuf;

use siamlda::{Error, ErrorKind};

/// In bytes. Windows has the longest paths: 32,767 characters, of up to three bytes each.
const LONGEST: usize = 100_000;
/// The answer to a longer line shows this much of it.
const SHOWN: usize = 100;

pub(super) struct Line {
    pub path: PathBuf,
    /// Why the line names no file.
    fault: Option<&'static str>,
}

impl Line {
    /// Programs on Windows add a byte-order mark and a carriage return.
    fn new(bytes: &[u8]) -> Self {
        let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
        let bytes = bytes.strip_suffix(b"\n").unwrap_or(bytes);
        let bytes = bytes.strip_suffix(b"\r").unwrap_or(bytes);
        #[cfg(unix)]
        let path = <std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(bytes).into();
        #[cfg(not(unix))]
        let path = PathBuf::from(&*String::from_utf8_lossy(bytes));
        // A pipe does not say which code page it is in, so none is guessed.
        let fault = str::from_utf8(bytes)
            .is_err()
            .then_some("is not UTF-8; make the sender write that, as `chcp 65001` does on Windows");
        Self { path, fault }
    }

    pub(super) fn check(&self) -> siamlda::Result<()> {
        // On Unix a name may be any bytes.
        match self.fault.filter(|_| !self.path.exists()) {
            Some(fault) => Err(Error::new(ErrorKind::Invalid, format!("the line {fault}"))),
            None => Ok(()),
        }
    }
}

/// The lines that are not empty.
pub(super) fn paths(mut input: impl BufRead) -> impl Iterator<Item = io::Result<Line>> {
    let mut next = move || {
        let mut bytes = Vec::new();
        let mut start = input.by_ref().take(LONGEST as u64);
        start.read_until(b'\n', &mut bytes)?;
        if bytes.len() < LONGEST || bytes.ends_with(b"\n") {
            return Ok((!bytes.is_empty()).then(|| Line::new(&bytes)));
        }
        input.skip_until(b'\n')?;
        Ok(Some(Line {
            path: format!("{}…", String::from_utf8_lossy(&bytes[..SHOWN])).into(),
            fault: Some("is longer than any path; send one path a line"),
        }))
    };
    let is_empty = |line: &Line| line.path.as_os_str().is_empty();
    std::iter::from_fn(move || next().transpose())
        .filter(move |line| !line.as_ref().is_ok_and(is_empty))
}
