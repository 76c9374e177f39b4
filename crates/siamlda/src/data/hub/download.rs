//! Fetching one file over HTTP, with retries that resume where the last attempt broke off.

use std::fs::{self, File};
use std::io::{self, Read, Seek, Write};
use std::path::Path;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use tempfile::NamedTempFile;
use ureq::tls::{RootCerts, TlsConfig, TlsProvider};
use ureq::{Agent, Proxy};

use super::checksum::Checksum;
use crate::base::files::PARTIAL_PREFIX;
use crate::{Error, ErrorKind, Monitor, Result};

/// Attempts in a row that may fail without getting further into the file.
pub(super) const ATTEMPTS: u32 = 4;
/// More than any file in the catalogue, so that a server that never stops cannot fill the disk.
const MAX_BYTES: u64 = 4 << 30;

pub(super) struct Client {
    agent: Agent,
    first_pause: Duration,
}

enum Failure {
    /// The network or the server failed in a way that may pass.
    Transient(String),
    /// The server would give the same answer again.
    Permanent(String),
    /// The disk failed, or the user asked to stop.
    Local(Error),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Local(error)
    }
}

impl From<ureq::Error> for Failure {
    fn from(error: ureq::Error) -> Self {
        use ureq::Error::*;
        match error {
            StatusCode(code @ (408 | 429 | 500..)) => {
                Self::Transient(format!("the server answered HTTP {code}"))
            }
            StatusCode(code) => Self::Permanent(format!("the server answered HTTP {code}")),
            BadUri(_) | Http(_) | InvalidProxyUrl | TooManyRedirects | BodyExceedsLimit(_) => {
                Self::Permanent(error.to_string())
            }
            Io(cause) => Self::Transient(cause.to_string()),
            _ => Self::Transient(error.to_string()),
        }
    }
}

impl Client {
    pub(super) fn from_env() -> Self {
        Self::new(
            Proxy::try_from_env(),
            Duration::from_secs(20),
            Duration::from_millis(500),
        )
    }

    /// `patience` limits each silence, not the whole download. The pause between attempts doubles.
    pub(super) fn new(proxy: Option<Proxy>, patience: Duration, first_pause: Duration) -> Self {
        #[expect(
            deprecated,
            reason = "ring lacks post-quantum key exchange, but these files are public"
        )]
        let cryptography = Arc::new(rustls::crypto::ring::default_provider());
        let tls = TlsConfig::builder()
            .provider(TlsProvider::Rustls)
            .unversioned_rustls_crypto_provider(cryptography)
            .root_certs(RootCerts::PlatformVerifier);
        let config = Agent::config_builder()
            .tls_config(tls.build())
            .proxy(proxy)
            .user_agent(concat!("siamlda/", env!("CARGO_PKG_VERSION")))
            .timeout_resolve(Some(patience))
            .timeout_connect(Some(patience))
            .timeout_per_read(Some(patience))
            .timeout_per_write(Some(patience));
        Self {
            agent: config.build().new_agent(),
            first_pause,
        }
    }

    /// Downloads `url` to `path`, which appears only once the whole file has the right checksum.
    pub(super) fn download(
        &self,
        url: &str,
        checksum: Checksum,
        path: &Path,
        monitor: &dyn Monitor,
    ) -> Result<()> {
        let mut partial = Partial::beside(path)?;
        let task = format!(
            "downloading {}",
            path.file_name().unwrap_or_default().display()
        );
        let mut failures = 0;
        let mut furthest = 0;
        let cause = loop {
            let cause = match self.fetch_rest(url, &mut partial, &task, monitor) {
                Ok(()) => match checksum.mismatch(partial.file.path())? {
                    None => return partial.keep(),
                    // Only a file that was pieced together is likely to come out differently next
                    // time.
                    Some(mismatch) if partial.is_resumed => partial.clear().map(|()| mismatch)?,
                    Some(mismatch) => break mismatch,
                },
                Err(Failure::Transient(cause)) => cause,
                Err(Failure::Permanent(cause)) => break cause,
                Err(Failure::Local(error)) => return Err(error),
            };
            failures = if partial.length > furthest {
                1
            } else {
                failures + 1
            };
            furthest = furthest.max(partial.length);
            if failures == ATTEMPTS {
                break cause;
            }
            monitor.note(format!("{task}: {cause}; trying again"));
            pause(self.first_pause * (1 << (failures - 1)), monitor)?;
        };
        Err(Error::new(
            ErrorKind::Io,
            format_args!("cannot download {url}: {cause}"),
        ))
    }

    fn fetch_rest(
        &self,
        url: &str,
        partial: &mut Partial,
        task: &str,
        monitor: &dyn Monitor,
    ) -> std::result::Result<(), Failure> {
        let mut request = self.agent.get(url);
        if partial.length > 0 {
            request = request.header("Range", format!("bytes={}-", partial.length));
        }
        let response = match request.call() {
            Err(ureq::Error::StatusCode(416)) if partial.length > 0 => {
                partial.clear()?;
                return Err(Failure::Transient(
                    "the server cannot resume the download".into(),
                ));
            }
            response => response?,
        };
        if response.status() != 206 {
            partial.clear()?;
        }
        partial.is_resumed = partial.length > 0;
        let total = response
            .body()
            .content_length()
            .map(|rest| partial.length + rest.min(MAX_BYTES) as usize);
        let mut body = response
            .into_body()
            .into_with_config()
            .limit(MAX_BYTES)
            .reader();
        let mut buffer = vec![0; 1 << 16];
        loop {
            // Without a stated length the total stays just ahead, since reaching it would end the
            // task.
            let total = total.unwrap_or(partial.length + 1);
            if partial.length < total {
                monitor.progress(task, "bytes", partial.length, total)?;
            }
            match body.read(&mut buffer) {
                Ok(0) => {
                    return Ok(monitor.progress(task, "bytes", partial.length, partial.length)?);
                }
                Ok(length) => partial.append(&buffer[..length])?,
                Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {}
                Err(cause) => return Err(ureq::Error::from(cause).into()),
            }
        }
    }
}

/// Sleeps in short steps, so that Ctrl-C is not kept waiting.
fn pause(duration: Duration, monitor: &dyn Monitor) -> Result<()> {
    const STEPS: u32 = 20;
    for _ in 0..STEPS {
        monitor.check_stop()?;
        thread::sleep(duration / STEPS);
    }
    Ok(())
}

/// What has arrived so far, in a file that is deleted unless it is kept.
struct Partial<'a> {
    file: NamedTempFile,
    destination: &'a Path,
    length: usize,
    is_resumed: bool,
}

impl<'a> Partial<'a> {
    fn beside(destination: &'a Path) -> Result<Self> {
        let folder = destination.parent().unwrap_or(Path::new("."));
        let create = || {
            fs::create_dir_all(folder)?;
            // `File::create_new` keeps the user's umask, so that a cache can be shared.
            tempfile::Builder::new()
                .prefix(PARTIAL_PREFIX)
                .make_in(folder, |name| File::create_new(name))
        };
        let file = create().map_err(|cause| {
            let cure = "set SIAMLDA_CACHE to a folder that you can write to";
            Error::new(
                ErrorKind::Io,
                format_args!("{}: {cause}; {cure}", folder.display()),
            )
            .caused_by(cause)
        })?;
        Ok(Self {
            file,
            destination,
            length: 0,
            is_resumed: false,
        })
    }

    fn append(&mut self, bytes: &[u8]) -> Result<()> {
        self.length += bytes.len();
        self.file
            .as_file()
            .write_all(bytes)
            .map_err(|cause| Error::io(self.destination, cause))
    }

    fn clear(&mut self) -> Result<()> {
        self.length = 0;
        let mut file = self.file.as_file();
        file.set_len(0)
            .and_then(|()| file.rewind())
            .map_err(|cause| Error::io(self.destination, cause))
    }

    fn keep(self) -> Result<()> {
        let failed = |cause| Error::io(self.destination, cause);
        self.file.as_file().sync_all().map_err(failed)?;
        self.file
            .persist(self.destination)
            .map(drop)
            .map_err(|cause| failed(cause.error))
    }
}
