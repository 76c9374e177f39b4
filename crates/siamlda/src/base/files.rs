//! Reading and writing whole files, with errors that name them.

use std::fs;
use std::io::{self, Read, Write};
use std::path::Path;

use serde::Serialize;

use super::error::ensure;
use super::staged::Staged;
use crate::{Error, Result};

/// The start of the name of a file that is still being written.
pub(crate) const PARTIAL_PREFIX: &str = ".siamlda-partial-";

pub(crate) fn read(path: &Path) -> Result<Vec<u8>> {
    let attempt = || -> io::Result<Vec<u8>> {
        let mut file = fs::File::open(path)?;
        let mut bytes = Vec::new();
        bytes.try_reserve_exact(file.metadata()?.len() as usize)?;
        // Page faults are most of the time that loading a large model takes.
        siamlda_kernels::ask_for_huge_pages(&mut bytes);
        file.read_to_end(&mut bytes)?;
        Ok(bytes)
    };
    attempt().map_err(|cause| Error::io(path, cause))
}

/// Reads UTF-8, or UTF-16 with a byte-order mark.
pub(crate) fn read_text(path: &Path) -> Result<String> {
    let bytes = read(path)?;
    let (text, _, malformed) = encoding_rs::UTF_8.decode(&bytes);
    if malformed {
        Err(Error::file(path, "is not UTF-8 text; save it as UTF-8"))
    } else {
        Ok(text.into_owned())
    }
}

pub(crate) fn write(path: &Path, bytes: impl AsRef<[u8]>) -> Result<()> {
    write_with(path, |out| out.write_all(bytes.as_ref()))
}

/// A crash or a full disk leaves the old file whole. See [`Staged`].
pub(crate) fn write_with(
    path: &Path,
    fill: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> Result<()> {
    Staged::write(path, fill)?.commit()
}

/// Writes `value` as indented JSON.
pub(crate) fn write_json(path: &Path, value: &impl Serialize) -> Result<()> {
    write_with(path, |out| fill_with_json(out, value))
}

pub(crate) fn fill_with_json(out: &mut dyn Write, value: &impl Serialize) -> io::Result<()> {
    serde_json::to_writer_pretty(&mut *out, value)?;
    writeln!(out)
}

/// Removes a file, if it is there.
pub(crate) fn remove(path: &Path) -> Result<()> {
    match fs::remove_file(path) {
        Err(cause) if cause.kind() != io::ErrorKind::NotFound => Err(Error::io(path, cause)),
        _ => Ok(()),
    }
}

/// The folder that holds `path`, which is `.` for a bare name.
pub(crate) fn folder_of(path: &Path) -> &Path {
    match path.parent() {
        Some(folder) if !folder.as_os_str().is_empty() => folder,
        _ => Path::new("."),
    }
}

/// Fails if both paths lead to one file that exists, however they are spelled.
pub(crate) fn ensure_distinct(output: &Path, input: &Path) -> Result<()> {
    let Ok(target) = output.canonicalize() else {
        return Ok(());
    };
    ensure!(
        input.canonicalize().ok() != Some(target),
        "{}: is also an input, which would be lost; choose another `out=`",
        output.display()
    );
    Ok(())
}
