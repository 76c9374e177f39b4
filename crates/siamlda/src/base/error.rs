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
    /// An argument of the call cannot be used, and no other kind says more.
    Invalid,
    /// A training setting is unknown, out of its range, or at odds with another or with the data.
    Setting,
    /// A data set cannot be used as it is: its layout, a table, an array or its labels.
    Data,
    /// An image cannot be decoded. The other images may well be sound.
    Image,
    /// A model, index or checkpoint is cut off or damaged, or is some other kind of file.
    Damaged,
    /// A later release of siamlda stored this file.
    TooNew,
    /// The model lacks a threshold that the call needs, or its threshold no longer holds.
    /// [`Model::calibrate`](crate::Model::calibrate) sets it.
    Uncalibrated,
    /// A file or folder is missing.
    NotFound,
    /// An output is already there, and overwriting was not asked for.
    Exists,
    /// The operating system failed to read or write.
    Io,
    /// A download failed. Trying again later may help.
    Download,
    /// The work needs more memory than there is.
    OutOfMemory,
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

    /// Gives an [`ErrorKind::Invalid`] error a kind that says more. Any other keeps its own, so a
    /// module can call this once, where its errors leave it.
    pub(crate) fn or_kind(mut self, kind: ErrorKind) -> Self {
        if self.kind == ErrorKind::Invalid {
            self.kind = kind;
        }
        self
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
            io::ErrorKind::OutOfMemory => Self::new(ErrorKind::OutOfMemory, &cause),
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

/// Returns an error with the formatted message unless the condition holds. It is
/// [`ErrorKind::Invalid`], or of the kind that is named: `ensure!(fits, OutOfMemory: "…")`.
macro_rules! ensure {
    ($condition:expr, $kind:ident: $($message:tt)+) => {
        match $condition {
            true => {}
            false => {
                return Err($crate::Error::new($crate::ErrorKind::$kind, format_args!($($message)+)));
            }
        }
    };
    ($condition:expr, $($message:tt)+) => {
        $crate::base::error::ensure!($condition, Invalid: $($message)+)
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
