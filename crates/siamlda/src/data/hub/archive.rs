//! Taking named files out of a gzipped tar archive.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use flate2::read::GzDecoder;

use super::progress::ProgressReader;
use crate::base::files;
use crate::{Error, Monitor, Result};

/// Writes the regular files with these names straight into `folder`. No path from the archive is
/// ever written to.
pub(super) fn unpack(
    path: &Path,
    members: &[&str],
    folder: &Path,
    monitor: &dyn Monitor,
) -> Result<()> {
    let failed = |cause| Error::io(path, cause);
    let file = File::open(path).map_err(failed)?;
    let total = file.metadata().map_err(failed)?.len() as usize;
    let name = path.file_name().unwrap_or_default();
    let task = format!("unpacking {}", name.display());
    let reader = ProgressReader {
        inner: file,
        monitor,
        task: &task,
        done: 0,
        total: Some(total),
    };
    let unpacked = copy_members(reader, path, members, folder);
    monitor.check_stop()?;
    unpacked?;
    monitor.progress(&task, "bytes", total, total)
}

fn copy_members(compressed: impl Read, path: &Path, members: &[&str], folder: &Path) -> Result<()> {
    let damaged = |cause: io::Error| {
        let reason = format!("cannot be unpacked ({cause}); delete it and try again");
        Error::file(path, reason).caused_by(cause)
    };
    let mut wanted = members.to_vec();
    let mut archive = tar::Archive::new(GzDecoder::new(compressed));
    for entry in archive.entries().map_err(damaged)? {
        let mut entry = entry.map_err(damaged)?;
        let inner_path = entry.path().map_err(damaged)?;
        let index = wanted
            .iter()
            .position(|name| inner_path.file_name() == Some(name.as_ref()));
        if let Some(index) = index
            && entry.header().entry_type().is_file()
        {
            let destination = folder.join(wanted.swap_remove(index));
            files::write_with(&destination, |out| io::copy(&mut entry, out).map(drop))?;
        }
        if wanted.is_empty() {
            return Ok(());
        }
    }
    Err(Error::file(
        path,
        format_args!("lacks {}; delete it and try again", wanted.join(", ")),
    ))
}
