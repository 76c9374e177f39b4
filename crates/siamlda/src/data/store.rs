//! Bytes that many threads read by offset: a user's file, or our own data in memory or in a
//! temporary file.

use std::borrow::Cow;
use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use super::limits::memory_budget;
use crate::data::hub;
use crate::{Error, Result};

pub(super) struct Store {
    backing: Backing,
    len: u64,
    /// The file that is read, or the folder for the temporary file.
    location: PathBuf,
}

enum Backing {
    Memory { bytes: Vec<u8>, budget: usize },
    File(File),
}

impl Store {
    pub(super) fn open(path: &Path) -> Result<Self> {
        let failed = |cause| Error::io(path, cause);
        let file = File::open(path).map_err(failed)?;
        let len = file.metadata().map_err(failed)?.len();
        Ok(Self {
            backing: Backing::File(file),
            len,
            location: path.to_owned(),
        })
    }

    /// An empty store that moves to a temporary file in `folder` when it outgrows `budget` bytes.
    pub(super) fn growing(budget: usize, folder: PathBuf) -> Self {
        Self {
            backing: Backing::Memory {
                bytes: Vec::new(),
                budget,
            },
            len: 0,
            location: folder,
        }
    }

    /// An empty store for the content of a compressed file. A data set may need several, so each
    /// gets a small share of the budget. The system's temporary folder is avoided because it is
    /// often memory too.
    pub(super) fn for_unpacking() -> Result<Self> {
        Ok(Self::growing(memory_budget()? / 16, hub::cache_dir()))
    }

    /// Reads `reader` to its end, or up to `most` bytes.
    pub(super) fn unpack(reader: impl Read, most: u64) -> Result<Self> {
        let mut store = Self::for_unpacking()?;
        let mut reader = reader.take(most);
        let mut block = vec![0; 1 << 16];
        loop {
            match reader.read(&mut block) {
                Ok(0) => return Ok(store),
                Ok(count) => store.append(&block[..count])?,
                Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {}
                Err(cause) => return Err(damaged_by(cause)),
            }
        }
    }

    pub(super) fn len(&self) -> u64 {
        self.len
    }

    /// Makes room for `more` bytes, on disk if they would pass the budget.
    pub(super) fn reserve(&mut self, more: u64) -> Result<()> {
        let Backing::Memory { bytes, budget } = &mut self.backing else {
            return Ok(());
        };
        if self.len.saturating_add(more) <= *budget as u64
            && bytes.try_reserve(more as usize).is_ok()
        {
            return Ok(());
        }
        let spill = || {
            fs::create_dir_all(&self.location)?;
            let mut file = tempfile::tempfile_in(&self.location)?;
            file.write_all(bytes).map(|()| file)
        };
        self.backing = Backing::File(spill().map_err(|cause| spill_failed(&self.location, cause))?);
        Ok(())
    }

    pub(super) fn append(&mut self, more: &[u8]) -> Result<()> {
        self.reserve(more.len() as u64)?;
        match &mut self.backing {
            Backing::Memory { bytes, .. } => bytes.extend_from_slice(more),
            Backing::File(file) => {
                // On Windows a read by offset moves the cursor, so find the end again.
                let end = file.seek(SeekFrom::Start(self.len));
                let written = end.and_then(|_| file.write_all(more));
                written.map_err(|cause| spill_failed(&self.location, cause))?;
            }
        }
        self.len += more.len() as u64;
        Ok(())
    }

    pub(super) fn is_on_disk(&self) -> bool {
        matches!(self.backing, Backing::File(_))
    }

    pub(super) fn read(&self, offset: u64, len: usize) -> Result<Cow<'_, [u8]>> {
        let end = offset.saturating_add(len as u64);
        if end > self.len {
            return Err(cut_off(end, self.len));
        }
        match &self.backing {
            Backing::Memory { bytes, .. } => Ok(bytes[offset as usize..][..len].into()),
            Backing::File(file) => {
                let mut bytes = vec![0; len];
                read_at(file, offset, &mut bytes)
                    .map_err(|cause| Error::io(&self.location, cause))?;
                Ok(bytes.into())
            }
        }
    }
}

pub(super) fn cut_off(needed: u64, present: u64) -> Error {
    Error::invalid(format_args!(
        "is cut off: it needs {needed} bytes but has {present}; copy or download it again"
    ))
}

pub(super) fn damaged(cause: impl std::fmt::Display) -> Error {
    Error::invalid(format_args!(
        "is damaged or cut off ({cause}); copy or download it again"
    ))
}

/// As [`damaged`], keeping a decoder's error as the source.
pub(super) fn damaged_by(cause: impl std::error::Error + Send + Sync + 'static) -> Error {
    damaged(&cause).caused_by(cause)
}

fn spill_failed(folder: &Path, cause: io::Error) -> Error {
    Error::io(folder, cause)
        .about("cannot keep the data beyond SIAMLDA_MEMORY_MB in the cache folder")
}

#[cfg(unix)]
fn read_at(file: &File, offset: u64, bytes: &mut [u8]) -> io::Result<()> {
    std::os::unix::fs::FileExt::read_exact_at(file, bytes, offset)
}

#[cfg(windows)]
fn read_at(file: &File, offset: u64, bytes: &mut [u8]) -> io::Result<()> {
    let mut done = 0;
    while done < bytes.len() {
        let start = offset + done as u64;
        match std::os::windows::fs::FileExt::seek_read(file, &mut bytes[done..], start)? {
            0 => return Err(io::ErrorKind::UnexpectedEof.into()),
            count => done += count,
        }
    }
    Ok(())
}
