//! The library's one error type.

use std::fmt::{self, Display};
use std::io;
use std::path::Path;

/// The result of anything in this library that can fail.
pub type Result<T> = std::result::Result<T, Error>;

/// What went wrong, for callers that react differently to different failures.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A setting, or the content of a file or array, cannot be used.
    Invalid,
    /// A file or folder is missing.
    NotFound,
    /// An output is already there, and overwriting was not asked for.
    Exists,
    /// The operating system or the network failed.
    Io,
    /// Training produced numbers that are not finite.
    Diverged,
    /// The [`Monitor`](crate::Monitor) asked to stop.
    Interrupted,
}

/// A failure, with a message for the user that names the file, the cause and the cure.
#[derive(Clone, Debug)]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

impl Error {
    /// An error of any kind.
    pub fn new(kind: ErrorKind, message: impl Display) -> Self {
        Self { kind, message: message.to_string() }
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    pub(crate) fn invalid(message: impl Display) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }

    /// The content of `path` cannot be used.
    pub(crate) fn file(path: &Path, cause: impl Display) -> Self {
        Self::invalid(cause).about(path.display())
    }

    /// Reading or writing `path` failed.
    pub(crate) fn io(path: &Path, cause: io::Error) -> Self {
        match cause.kind() {
            io::ErrorKind::NotFound => Self::new(ErrorKind::NotFound, "no such file or folder"),
            io::ErrorKind::StorageFull => Self::new(ErrorKind::Io, "the disk is full; free some space and try again"),
            _ => Self::new(ErrorKind::Io, cause),
        }
        .about(path.display())
    }

    /// Puts the name of what failed before the message.
    pub(crate) fn about(self, subject: impl Display) -> Self {
        Self::new(self.kind, format_args!("{subject}: {}", self.message))
    }
}

impl Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

/// Returns an [`ErrorKind::Invalid`] error with the formatted message unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($message:tt)+) => {
        match $condition {
            true => {}
            false => return Err($crate::Error::invalid(format_args!($($message)+))),
        }
    };
}
pub(crate) use ensure;
