//! A lock between processes, which the system releases if its holder dies.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};

use super::files::folder_of;

/// Dropping it removes its file, and any folders that were made for it and are still empty.
#[derive(Debug)]
pub(crate) struct Lock {
    path: PathBuf,
    /// Innermost first.
    new_folders: Vec<PathBuf>,
    _held: File,
}

impl Lock {
    /// Locks the file at `path`, which is made if need be. `None` if it is already locked.
    pub(crate) fn try_take(path: &Path) -> io::Result<Option<Self>> {
        let folder = folder_of(path);
        let new_folders: Vec<PathBuf> = folder
            .ancestors()
            .take_while(|folder| !folder.exists())
            .map(PathBuf::from)
            .collect();
        loop {
            fs::create_dir_all(folder)?;
            // Windows cannot lock a file that is open only to append.
            let file = File::options()
                .read(true)
                .append(true)
                .create(true)
                .open(path)?;
            // Any other failure means a file system without locks, which is no reason to refuse.
            if matches!(file.try_lock(), Err(TryLockError::WouldBlock)) {
                return Ok(None);
            }
            // The last holder may have removed the file between our opening and locking it.
            if is_still_at(&file, path) {
                return Ok(Some(Self {
                    path: path.into(),
                    new_folders,
                    _held: file,
                }));
            }
        }
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        // An empty file that stays behind does no harm.
        let _ = fs::remove_file(&self.path);
        for folder in &self.new_folders {
            let _ = fs::remove_dir(folder);
        }
    }
}

#[cfg(unix)]
fn is_still_at(file: &File, path: &Path) -> bool {
    use std::os::unix::fs::MetadataExt;
    match (file.metadata(), fs::metadata(path)) {
        (Ok(open), Ok(named)) => open.ino() == named.ino(),
        _ => false,
    }
}

#[cfg(not(unix))]
fn is_still_at(_: &File, path: &Path) -> bool {
    path.exists()
}
