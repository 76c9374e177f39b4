//! The one rule for an output: claim it before the work starts, and replace the old one only when
//! the new one is whole.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::thread;
use std::time::Duration;

use super::error::ensure;
use super::files;
use super::lock::Lock;
use super::staged::{Staged, behind_links, is_stream};
use crate::{Error, Monitor, Result};

/// How long to wait before asking again for an output that another process has.
const POLL: Duration = Duration::from_millis(50);

/// A file that some work is going to write.
///
/// ```
/// use siamlda::{Output, Silent};
///
/// # let folder = tempfile::tempdir().unwrap();
/// # let path = folder.path().join("answer.txt");
/// let claim = Output::new(&path).reading(["question.txt"]).claim(&Silent)?;
/// claim.write(|out| writeln!(out, "{}", 6 * 7))?;
/// # Ok::<(), siamlda::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Output {
    path: PathBuf,
    force: bool,
    inputs: Vec<PathBuf>,
}

/// The right to write one file. Until it is dropped, nobody else can claim that file.
#[derive(Debug)]
#[must_use = "dropping a claim gives it up"]
pub struct Claim {
    path: PathBuf,
    /// `None` for a pipe or a device.
    _lock: Option<Lock>,
}

impl Output {
    /// A file that does not exist yet, or a pipe or a device.
    pub fn new(path: impl AsRef<Path>) -> Self {
        Self {
            path: path.as_ref().into(),
            force: false,
            inputs: Vec::new(),
        }
    }

    /// Allows replacing or updating a file that exists.
    pub fn force(self, force: bool) -> Self {
        Self { force, ..self }
    }

    /// Names files that the work reads, which not even [`Self::force`] allows it to replace. To
    /// update a file in place, leave it out, and read it after claiming it.
    pub fn reading(mut self, inputs: impl IntoIterator<Item = impl AsRef<Path>>) -> Self {
        let inputs = inputs.into_iter().map(|input| input.as_ref().into());
        self.inputs.extend(inputs);
        self
    }

    /// Claims the file. If another process has it, this waits its turn with [`Self::force`], and
    /// fails without.
    pub fn claim(&self, monitor: &dyn Monitor) -> Result<Claim> {
        let path = self.path.clone();
        ensure!(
            !path.is_dir(),
            "{}: is a folder; give the name of a file to write",
            path.display()
        );
        if is_stream(&path) {
            return Ok(Claim { path, _lock: None });
        }
        let claim = Claim {
            path,
            _lock: Some(self.lock(monitor)?),
        };
        for input in &self.inputs {
            files::ensure_distinct(&self.path, input)?;
        }
        if !self.force && self.path.exists() {
            let reason = "already exists; replace it with `force=True`";
            return Err(Error::exists(&self.path, reason));
        }
        Ok(claim)
    }

    fn lock(&self, monitor: &dyn Monitor) -> Result<Lock> {
        let failed = |cause| Error::io(&self.path, cause);
        let lock_file = lock_file_of(&behind_links(&self.path).map_err(failed)?);
        let mut has_told = false;
        loop {
            if let Some(lock) = Lock::try_take(&lock_file).map_err(failed)? {
                return Ok(lock);
            }
            if !self.force {
                let reason = "another process is writing it; choose another `out=`";
                return Err(Error::exists(&self.path, reason));
            }
            if !has_told {
                let path = self.path.display();
                monitor.note(format!(
                    "waiting for another process that is writing {path}"
                ));
                has_told = true;
            }
            monitor.check_stop()?;
            thread::sleep(POLL);
        }
    }
}

/// The output cannot carry the lock itself, since it is replaced. A name with a prefix before it
/// may be too long, so it is hashed.
fn lock_file_of(target: &Path) -> PathBuf {
    let mut hasher = DefaultHasher::new();
    target.file_name().hash(&mut hasher);
    target.with_file_name(format!(".siamlda-lock-{:016x}", hasher.finish()))
}

impl Claim {
    /// The file. Any `save` method of this library may write it.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Replaces the file with what `fill` writes, unless that fails.
    pub fn write(&self, fill: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
        self.stage(fill)?.commit()
    }

    /// Writes the new content without replacing the file yet, for [`Staged::commit_together`].
    pub fn stage(&self, fill: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<Staged> {
        Staged::write(&self.path, fill)
    }
}
