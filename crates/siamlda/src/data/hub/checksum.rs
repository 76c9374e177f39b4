//! Comparing a file with its published checksum.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use sha2::Digest;

use crate::{Error, Result};

/// A digest in lower-case hexadecimal.
#[derive(Clone, Copy)]
pub(super) enum Checksum<'a> {
    Md5(&'a str),
    Sha256(&'a str),
}

impl Checksum<'_> {
    /// Says how the file's checksum differs from this one, if it does.
    pub(super) fn mismatch(self, path: &Path) -> Result<Option<String>> {
        let failed = |cause| Error::io(path, cause);
        let file = File::open(path).map_err(failed)?;
        self.mismatch_in(file).map_err(failed)
    }

    pub(super) fn mismatch_in(self, content: impl Read) -> io::Result<Option<String>> {
        let (algorithm, expected, found) = match self {
            Self::Md5(expected) => ("MD5", expected, digest::<md5::Md5>(content)?),
            Self::Sha256(expected) => ("SHA-256", expected, digest::<sha2::Sha256>(content)?),
        };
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
        match self.mismatch(path)? {
            Some(cause) => Err(Error::file(
                path,
                format_args!("{cause}; delete the file to download it again"),
            )),
            None => Ok(()),
        }
    }
}

fn digest<D: Digest>(content: impl Read) -> io::Result<String> {
    let mut reader = BufReader::with_capacity(1 << 16, content);
    let mut hasher = D::new();
    loop {
        let chunk = reader.fill_buf()?;
        if chunk.is_empty() {
            break;
        }
        hasher.update(chunk);
        let length = chunk.len();
        reader.consume(length);
    }
    let digest = hasher.finalize();
    Ok(digest.iter().map(|byte| format!("{byte:02x}")).collect())
}
