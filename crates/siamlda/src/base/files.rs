//! Reading and writing whole files, with errors that name them.

use std::fs;
use std::io::{self, BufWriter, Read, Write};
use std::path::Path;

use crate::{Error, Result};

/// The start of the name of a file that is still being written.
pub(crate) const PARTIAL_PREFIX: &str = ".siamlda-partial-";

pub(crate) fn read(path: &Path) -> Result<Vec<u8>> {
    let attempt = || -> io::Result<Vec<u8>> {
        let (mut file, mut bytes) = (fs::File::open(path)?, Vec::new());
        bytes.try_reserve_exact(file.metadata()?.len() as usize)?;
        // Page faults are most of the time that loading a large model takes.
        siamlda_kernels::ask_for_huge_pages(&mut bytes);
        file.read_to_end(&mut bytes).map(|_| bytes)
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

/// Writes beside `path` and then renames, so that a crash or a full disk leaves the old file whole.
pub(crate) fn write_with(
    path: &Path,
    fill: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> Result<()> {
    let folder = path
        .parent()
        .filter(|folder| !folder.as_os_str().is_empty())
        .unwrap_or(Path::new("."));
    let attempt = || -> io::Result<()> {
        fs::create_dir_all(folder)?;
        // `File::create_new` keeps the user's umask, where a temporary file would be private.
        let file = tempfile::Builder::new()
            .prefix(PARTIAL_PREFIX)
            .make_in(folder, |name| fs::File::create_new(name))?;
        let mut out = BufWriter::new(file.as_file());
        fill(&mut out)?;
        out.into_inner()?.sync_all()?;
        file.persist(path)?;
        Ok(())
    };
    attempt().map_err(|cause| Error::io(path, cause))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failed_write_leaves_the_old_file_and_no_litter() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("model");
        write(&path, "old").unwrap();
        let error = write_with(&path, |out| {
            out.write_all(b"new")
                .and(Err(io::ErrorKind::StorageFull.into()))
        });
        assert!(
            error
                .unwrap_err()
                .to_string()
                .contains("model: the disk is full")
        );
        assert_eq!(read_text(&path).unwrap(), "old");
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    }
}
