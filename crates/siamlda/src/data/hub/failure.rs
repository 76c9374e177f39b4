//! Why an attempt at a download failed, and so whether another is worth making.

use std::time::{Duration, SystemTime};

use ureq::Body;
use ureq::http::Response;

use crate::{Error, ErrorKind};

/// The longest wait that a server may ask for. Hugging Face counts requests over five minutes.
const MAX_WAIT: Duration = Duration::from_secs(5 * 60);

pub(super) struct Failure {
    pub(super) cause: Error,
    /// The least time before another attempt. `None` if that would fail in the same way.
    pub(super) retry_after: Option<Duration>,
}

impl Failure {
    /// For a response whose status is no success.
    pub(super) fn of_status(response: &Response<Body>, has_token: bool) -> Self {
        let status = response.status().as_u16();
        let wait = requested_wait(response).unwrap_or_default();
        let minutes = wait.as_secs().div_ceil(60);
        let (advice, retry_after) = match status {
            408 | 429 | 500.. if wait <= MAX_WAIT => (String::new(), Some(wait)),
            408 | 429 | 500.. => (format!(", and asks to wait {minutes} minutes"), None),
            401 | 403 if has_token => ("; check HF_TOKEN, or unset it".into(), None),
            _ => (String::new(), None),
        };
        let message = format!("the server answered HTTP {status}{advice}");
        let cause = Error::new(ErrorKind::Download, message);
        Self { cause, retry_after }
    }
}

/// `Retry-After` has seconds or a date. Hugging Face sends `RateLimit: "resolvers";r=0;t=55` in its
/// place, where `t` is the seconds until requests are counted anew.
fn requested_wait(response: &Response<Body>) -> Option<Duration> {
    let header = |name: &str| response.headers().get(name)?.to_str().ok();
    let seconds = |text: &str| text.parse().ok().map(Duration::from_secs);
    if let Some(text) = header("retry-after") {
        let date = httpdate::parse_http_date(text).ok();
        return seconds(text).or_else(|| date?.duration_since(SystemTime::now()).ok());
    }
    let limits = header("ratelimit").filter(|_| response.status() == 429)?;
    let parameters = limits.split([';', ',']).map(str::trim);
    parameters
        .filter_map(|parameter| seconds(parameter.strip_prefix("t=")?))
        .max()
}

impl From<Error> for Failure {
    fn from(cause: Error) -> Self {
        let retry_after = None;
        Self { cause, retry_after }
    }
}

impl From<ureq::Error> for Failure {
    fn from(error: ureq::Error) -> Self {
        use ureq::Error::{BadUri, BodyExceedsLimit, Http, TooManyRedirects};
        let retry_after = match error {
            BadUri(_) | Http(_) | TooManyRedirects | BodyExceedsLimit(_) => None,
            _ => Some(Duration::ZERO),
        };
        let cause = Error::new(ErrorKind::Download, &error).caused_by(error);
        Self { cause, retry_after }
    }
}
