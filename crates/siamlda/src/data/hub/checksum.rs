//! Comparing a file with its published checksum.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::Path;

use sha2::Digest;

use crate::{Error, ErrorKind, Result};

/// A digest in lower-case hexadecimal.
#[derive(Clone, Copy)]
pub(super) enum Checksum<'a> {
    Md5(&'a str),
    Sha256(&'a str),
}

impl Checksum<'_> {
    /// Says how the file's checksum differs from this one, if it does.
    pub(super) fn mismatch(self, path: &Path) -> Result<Option<String>> {
        let (algorithm, expected, found) = match self {
            Self::Md5(expected) => ("MD5", expected, digest::<md5::Md5>(path)),
            Self::Sha256(expected) => ("SHA-256", expected, digest::<sha2::Sha256>(path)),
        };
        let found = found.map_err(|cause| Error::io(path, cause))?;
        if found == expected {
            return Ok(None);
        }
        Ok(Some(format!(
            "its {algorithm} checksum is {found}, not the published {expected}"
        )))
    }

    /// Checks a file in the cache. A bad one is not deleted, because the user may have put it
    /// there.
    pub(super) fn verify(self, path: &Path) -> Result<()> {
        let Some(cause) = self.mismatch(path)? else {
            return Ok(());
        };
        let reason = format!("{cause}; delete the file to download it again");
        Err(Error::file(path, reason).or_kind(ErrorKind::Damaged))
    }
}

fn digest<D: Digest>(path: &Path) -> io::Result<String> {
    let mut reader = BufReader::with_capacity(1 << 16, File::open(path)?);
    let mut hasher = D::new();
    while !reader.fill_buf()?.is_empty() {
        hasher.update(reader.buffer());
        reader.consume(reader.buffer().len());
    }
    let digest = hasher.finalize();
    Ok(digest.iter().map(|byte| format!("{byte:02x}")).collect())
}
