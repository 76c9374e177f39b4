//! Why an attempt at a download failed, and so whether another is worth making.

use std::fmt::Display;
use std::time::{Duration, SystemTime};

use ureq::http::{Response, header};

use crate::{Error, ErrorKind};

/// The longest `Retry-After` that is waited for. Hugging Face counts requests over five minutes.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(5 * 60);

pub(super) enum Failure {
    /// The network or the server failed in a way that may pass.
    Transient {
        cause: Error,
        /// How long the server asked us to stay away.
        retry_after: Duration,
    },
    /// The server would give the same answer again.
    Permanent(Error),
    /// The disk failed, or the user asked to stop.
    Local(Error),
}

impl Failure {
    pub(super) fn transient(cause: Error) -> Self {
        Self::Transient {
            cause,
            retry_after: Duration::ZERO,
        }
    }

    /// For a response whose status is no success.
    pub(super) fn refusal<Body>(response: &Response<Body>, has_token: bool) -> Self {
        let status = response.status().as_u16();
        let cause = |more: &str| {
            let message = format!("the server answered HTTP {status}{more}");
            Error::new(ErrorKind::Io, message).caused_by(ureq::Error::StatusCode(status))
        };
        let retry_after = retry_after(response).unwrap_or_default();
        match status {
            408 | 429 | 500.. if retry_after > MAX_RETRY_AFTER => {
                let minutes = retry_after.as_secs().div_ceil(60);
                Self::Permanent(cause(&format!(", and asks to wait {minutes} minutes")))
            }
            408 | 429 | 500.. => Self::Transient {
                cause: cause(""),
                retry_after,
            },
            401 | 403 if has_token => Self::Permanent(cause("; check HF_TOKEN, or unset it")),
            407 => Self::Permanent(cause(
                "; give the proxy's address as http://USER:PASSWORD@HOST:PORT",
            )),
            _ => Self::Permanent(cause("")),
        }
    }

    /// Puts `subject` before the message.
    pub(super) fn about(self, subject: impl Display) -> Self {
        match self {
            Self::Transient { cause, retry_after } => Self::Transient {
                cause: cause.about(subject),
                retry_after,
            },
            Self::Permanent(cause) => Self::Permanent(cause.about(subject)),
            Self::Local(cause) => Self::Local(cause.about(subject)),
        }
    }
}

/// The header holds a number of seconds or a date.
fn retry_after<Body>(response: &Response<Body>) -> Option<Duration> {
    let text = |name| response.headers().get(name)?.to_str().ok();
    let date = |name| httpdate::parse_http_date(text(name)?).ok();
    if let Ok(seconds) = text(header::RETRY_AFTER)?.parse() {
        return Some(Duration::from_secs(seconds));
    }
    // The server's clock may differ from ours.
    let now = date(header::DATE).unwrap_or_else(SystemTime::now);
    date(header::RETRY_AFTER)?.duration_since(now).ok()
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Local(error)
    }
}

impl From<ureq::Error> for Failure {
    fn from(error: ureq::Error) -> Self {
        use ureq::Error::*;
        let is_permanent = matches!(
            error,
            BadUri(_) | Http(_) | TooManyRedirects | BodyExceedsLimit(_)
        );
        let cause = match error {
            // Spares the message ureq's prefix, "io: ".
            Io(cause) => Error::new(ErrorKind::Io, &cause).caused_by(cause),
            _ => Error::new(ErrorKind::Io, &error).caused_by(error),
        };
        if is_permanent {
            Self::Permanent(cause)
        } else {
            Self::transient(cause)
        }
    }
}
