//! The part of a download that has arrived, in a file that the next run can continue.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use super::checksum::Checksum;
use crate::base::files::PARTIAL_PREFIX;
use crate::{Error, ErrorKind, Result};

pub(super) struct Partial<'a> {
    file: File,
    path: PathBuf,
    destination: &'a Path,
    length: usize,
    /// Whether it has the name that the next run looks for, rather than a random one.
    is_resumable: bool,
    is_finished: bool,
}

impl<'a> Partial<'a> {
    /// Takes up what an earlier run left of `destination`, or starts an empty file.
    pub(super) fn beside(destination: &'a Path) -> Result<Self> {
        let folder = destination.parent().unwrap_or(Path::new("."));
        let open = || {
            fs::create_dir_all(folder)?;
            // The usual file may be in use by another process, belong to another user, or lie on a
            // file system without locks.
            Self::resumable(destination).or_else(|_| Self::private(destination, folder))
        };
        open().map_err(|cause| {
            let cure = "set SIAMLDA_CACHE to a folder that you can write to";
            let message = format!("{}: {cause}; {cure}", folder.display());
            Error::new(ErrorKind::Io, message).caused_by(cause)
        })
    }

    fn resumable(destination: &'a Path) -> io::Result<Self> {
        let mut name = OsString::from(PARTIAL_PREFIX);
        name.push(destination.file_name().unwrap_or_default());
        let path = destination.with_file_name(name);
        let mut file = File::options()
            .read(true)
            .write(true)
            .create(true)
            .truncate(false)
            .open(&path)?;
        file.try_lock()?;
        // Between our opening and locking it, its last holder may have renamed or deleted it.
        if destination.exists() || !path.exists() {
            return Err(io::ErrorKind::ResourceBusy.into());
        }
        let length = file.seek(SeekFrom::End(0))? as usize;
        Ok(Self {
            file,
            path,
            destination,
            length,
            is_resumable: true,
            is_finished: false,
        })
    }

    fn private(destination: &'a Path, folder: &Path) -> io::Result<Self> {
        // `File::create_new` keeps the user's umask, so that a cache can be shared.
        let (file, path) = tempfile::Builder::new()
            .prefix(PARTIAL_PREFIX)
            .make_in(folder, |name| File::create_new(name))?
            .keep()?;
        Ok(Self {
            file,
            path,
            destination,
            length: 0,
            is_resumable: false,
            is_finished: false,
        })
    }

    /// The number of bytes so far.
    pub(super) fn length(&self) -> usize {
        self.length
    }

    pub(super) fn append(&mut self, bytes: &[u8]) -> Result<()> {
        let written = self.file.write_all(bytes);
        written.map_err(|cause| self.failed(cause))?;
        self.length += bytes.len();
        Ok(())
    }

    pub(super) fn clear(&mut self) -> Result<()> {
        self.length = 0;
        self.file.set_len(0).map_err(|cause| self.failed(cause))?;
        self.file.rewind().map_err(|cause| self.failed(cause))
    }

    /// Says how the checksum differs, if it does. Windows lets no other handle read a locked file.
    pub(super) fn mismatch(&mut self, checksum: Checksum) -> Result<Option<String>> {
        self.file.rewind().map_err(|cause| self.failed(cause))?;
        let mismatch = checksum.mismatch_in(&self.file);
        mismatch.map_err(|cause| self.failed(cause))
    }

    /// Gives the file its real name.
    pub(super) fn finish(mut self) -> Result<()> {
        self.file.sync_all().map_err(|cause| self.failed(cause))?;
        fs::rename(&self.path, self.destination).map_err(|cause| self.failed(cause))?;
        self.is_finished = true;
        Ok(())
    }

    fn failed(&self, cause: io::Error) -> Error {
        Error::io(self.destination, cause)
    }
}

impl Drop for Partial<'_> {
    fn drop(&mut self) {
        let is_worth_keeping = self.is_resumable && self.length > 0;
        if !self.is_finished && !is_worth_keeping {
            // A file that stays behind only wastes space.
            let _ = fs::remove_file(&self.path);
        }
        // Closing is not enough if a forked process has a copy of the handle.
        let _ = self.file.unlock();
    }
}
