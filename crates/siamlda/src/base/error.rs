//! The library's one error type.

use std::fmt::{self, Display};
use std::io;
use std::path::Path;
use std::sync::Arc;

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
///
/// A message names an option as a keyword argument, such as `` `img_size=` `` or
/// `` `force=True` ``. The command line shows these as its flags. The message is complete by
/// itself; `source` has the underlying error, for programs.
#[derive(Clone, Debug)]
pub struct Error {
    kind: ErrorKind,
    message: String,
    source: Option<Arc<dyn std::error::Error + Send + Sync>>,
}

// An error is never changed, so a panic cannot leave one in a broken state.
impl std::panic::UnwindSafe for Error {}
impl std::panic::RefUnwindSafe for Error {}

impl Error {
    /// An error of any kind.
    pub fn new(kind: ErrorKind, message: impl Display) -> Self {
        Self {
            kind,
            message: message.to_string(),
            source: None,
        }
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    pub(crate) fn invalid(message: impl Display) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }

    pub(crate) fn interrupted() -> Self {
        Self::new(ErrorKind::Interrupted, "interrupted")
    }

    /// The content of `path` cannot be used, for a reason in our own words.
    pub(crate) fn file(path: &Path, reason: impl Display) -> Self {
        Self::invalid(reason).about(path.display())
    }

    /// Writing to `path` would destroy something.
    pub(crate) fn exists(path: &Path, reason: impl Display) -> Self {
        Self::new(ErrorKind::Exists, reason).about(path.display())
    }

    /// A parser or another library refused its input, and its words will do.
    pub(crate) fn refused(cause: impl std::error::Error + Send + Sync + 'static) -> Self {
        Self::invalid(&cause).caused_by(cause)
    }

    /// Reading or writing `path` failed.
    pub(crate) fn io(path: &Path, cause: io::Error) -> Self {
        let error = match cause.kind() {
            io::ErrorKind::NotFound => Self::new(ErrorKind::NotFound, "no such file or folder"),
            io::ErrorKind::StorageFull => Self::new(
                ErrorKind::Io,
                "the disk is full; free some space and try again",
            ),
            _ => Self::new(ErrorKind::Io, &cause),
        };
        error.about(path.display()).caused_by(cause)
    }

    /// Keeps the underlying error as the `source`. The message should already say what matters of
    /// it.
    pub(crate) fn caused_by(
        mut self,
        cause: impl std::error::Error + Send + Sync + 'static,
    ) -> Self {
        self.source = Some(Arc::new(cause));
        self
    }

    /// Puts the name of what failed before the message.
    pub(crate) fn about(mut self, subject: impl Display) -> Self {
        self.message = format!("{subject}: {}", self.message);
        self
    }

    /// Adds a sentence after the message.
    pub(crate) fn followed_by(mut self, sentence: impl Display) -> Self {
        self.message = format!("{}. {sentence}", self.message);
        self
    }
}

impl Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(self.source.as_deref()?)
    }
}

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

#[cfg(test)]
mod tests {
    use std::error::Error as _;

    use super::*;

    #[test]
    fn the_underlying_error_survives_added_context() {
        let cause = io::Error::from(io::ErrorKind::PermissionDenied);
        let error = Error::io(Path::new("model"), cause)
            .about("saving")
            .followed_by("Try again");
        assert_eq!(
            error.to_string(),
            "saving: model: permission denied. Try again"
        );
        let source = error.source().unwrap().downcast_ref::<io::Error>().unwrap();
        assert_eq!(source.kind(), io::ErrorKind::PermissionDenied);
    }
}
