//! Replacing a file only when its new content is whole.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use tempfile::{NamedTempFile, TempPath};

use super::files::{PARTIAL_PREFIX, folder_of};
use crate::{Error, Result};

/// Linux gives up after as many.
const MOST_LINKS: usize = 40;
/// These name what a process already has open, even if that is a plain file.
const OPEN_STREAMS: [&str; 4] = ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc/self/fd"];

/// A file's new content, whole and on the disk beside it. Dropping this leaves the old file.
///
/// A link stays a link, and the file keeps its permissions. A pipe or a device has no old content
/// to keep, so it is written to at once.
#[derive(Debug)]
#[must_use = "the file is not replaced until this is committed"]
pub struct Staged {
    /// As the user wrote it.
    path: PathBuf,
    /// Where the links lead.
    target: PathBuf,
    /// `None` for a stream.
    content: Option<TempPath>,
}

impl Staged {
    pub(crate) fn write(
        path: &Path,
        fill: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> Result<Self> {
        let attempt = || -> io::Result<Self> {
            if is_stream(path) {
                fill_buffered(&File::options().append(true).open(path)?, fill)?;
                return Ok(Self {
                    path: path.into(),
                    target: path.into(),
                    content: None,
                });
            }
            let target = behind_links(path)?;
            let file = new_file_like(&target)?;
            fill_buffered(file.as_file(), fill)?;
            file.as_file().sync_all()?;
            Ok(Self {
                path: path.into(),
                target,
                content: Some(file.into_temp_path()),
            })
        };
        attempt().map_err(|cause| Error::io(path, cause))
    }

    /// Puts the new content in the file's place.
    pub fn commit(self) -> Result<()> {
        let Some(content) = self.content else {
            return Ok(());
        };
        content
            .persist(&self.target)
            .map_err(|failure| Error::io(&self.path, failure.error))
    }

    /// Commits files that belong together. If one cannot be replaced, all keep their old content.
    pub fn commit_together(files: impl IntoIterator<Item = Self>) -> Result<()> {
        let mut replaced: Vec<Backup> = Vec::new();
        for file in files {
            if file.content.is_none() {
                continue;
            }
            let attempt = Backup::of(&file.target)
                .map_err(|cause| Error::io(&file.path, cause))
                .and_then(|backup| file.commit().map(|()| backup));
            match attempt {
                Ok(backup) => replaced.push(backup),
                Err(error) => {
                    for backup in replaced {
                        backup.restore();
                    }
                    return Err(error);
                }
            }
        }
        Ok(())
    }
}

/// What was at `target` before it was replaced.
struct Backup {
    target: PathBuf,
    old: Option<TempPath>,
}

impl Backup {
    fn of(target: &Path) -> io::Result<Self> {
        let keep = |name: &Path| match fs::hard_link(target, name) {
            // Not every file system has hard links.
            Err(cause) if cause.kind() != io::ErrorKind::AlreadyExists => {
                fs::copy(target, name).map(drop)
            }
            linked => linked,
        };
        let old = if target.is_file() {
            Some(make_beside(target, keep)?.into_temp_path())
        } else {
            None
        };
        Ok(Self {
            target: target.into(),
            old,
        })
    }

    /// Does what it can. The user is told of the failure that made this necessary.
    fn restore(self) {
        match self.old {
            Some(old) => drop(old.persist(&self.target)),
            None => drop(fs::remove_file(&self.target)),
        }
    }
}

/// Whether `path` is a pipe, a device or the like, which is written to and never replaced.
pub(super) fn is_stream(path: &Path) -> bool {
    let is_special = |found: fs::Metadata| !found.is_file() && !found.is_dir();
    OPEN_STREAMS.iter().any(|stream| path.starts_with(stream))
        || fs::metadata(path).is_ok_and(is_special)
}

/// Where the symbolic links at `path` lead. Nothing need be there yet.
pub(super) fn behind_links(path: &Path) -> io::Result<PathBuf> {
    let mut target = path.to_path_buf();
    for _ in 0..MOST_LINKS {
        if !target.is_symlink() {
            return Ok(target);
        }
        target = folder_of(&target).join(fs::read_link(&target)?);
    }
    Err(io::Error::other("its links lead in a circle"))
}

fn make_beside<T>(
    target: &Path,
    make: impl FnMut(&Path) -> io::Result<T>,
) -> io::Result<NamedTempFile<T>> {
    tempfile::Builder::new()
        .prefix(PARTIAL_PREFIX)
        .make_in(folder_of(target), make)
}

/// An empty file beside `target`, which the same people may read.
fn new_file_like(target: &Path) -> io::Result<NamedTempFile> {
    fs::create_dir_all(folder_of(target))?;
    // `File::create_new` keeps the user's umask, where a temporary file would be private.
    let file = make_beside(target, |name| File::create_new(name))?;
    if let Ok(old) = fs::metadata(target) {
        copy_access(&old, file.as_file());
    }
    Ok(file)
}

/// As far as it is allowed: only root may give a file away, and FAT has no permissions.
fn copy_access(old: &fs::Metadata, new: &File) {
    #[cfg(unix)]
    {
        use std::os::unix::fs::{MetadataExt, fchown};
        let _ = fchown(new, None, Some(old.gid()));
        let _ = fchown(new, Some(old.uid()), None);
    }
    let _ = new.set_permissions(old.permissions());
}

fn fill_buffered(
    file: &File,
    fill: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> io::Result<()> {
    let mut out = BufWriter::new(file);
    fill(&mut out)?;
    out.flush()
}
