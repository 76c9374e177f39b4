//! Fetching one file over HTTP, with retries that resume where the last attempt broke off.
//!
//! Proxies and redirects are left to ureq, which sends no token after a redirect.

use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use ureq::http::{Response, StatusCode};
use ureq::tls::{RootCerts, TlsConfig, TlsProvider};
use ureq::{Agent, Body, Proxy};

use super::checksum::Checksum;
use super::failure::Failure;
use super::progress::ProgressReader;
use crate::base::Output;
use crate::base::files::{self, PARTIAL_PREFIX};
use crate::{Error, ErrorKind, Monitor, Result};

/// Attempts in a row that may fail without getting further into the file.
pub(super) const ATTEMPTS: u32 = 4;
/// More than any file in the catalogue, so that a server that never stops cannot fill the disk.
const MAX_BYTES: u64 = 4 << 30;
/// How long a pause may keep Ctrl-C waiting.
const STOP_POLL: Duration = Duration::from_millis(50);

pub(super) struct Client {
    /// An error here fails every download, so that a misspelt proxy is not bypassed.
    pub(super) proxy: Result<Option<Proxy>>,
    /// Limits each silence, not the whole download.
    pub(super) timeout: Duration,
    /// The pause between attempts starts at this, and doubles.
    pub(super) first_pause: Duration,
}

pub(super) struct RemoteFile<'a> {
    pub(super) url: &'a str,
    pub(super) checksum: Checksum<'a>,
    /// A bearer token.
    pub(super) token: Option<&'a str>,
}

impl Client {
    /// Downloads to `path`, which appears only once the whole file has the right checksum. Until
    /// then the bytes lie beside it, where a later run finds them.
    pub(super) fn download(
        &self,
        remote: &RemoteFile,
        path: &Path,
        monitor: &dyn Monitor,
    ) -> Result<()> {
        let _claim = Output::new(path).force(true).claim(monitor)?;
        // Another process may have downloaded it while we waited for the claim.
        if path.exists() {
            return Ok(());
        }
        let name = path.file_name().unwrap_or_default().display();
        let partial = path.with_file_name(format!("{PARTIAL_PREFIX}{name}"));
        let task = format!("downloading {name}");
        let mut failures = 0;
        let mut furthest = 0;
        while let Err(failure) = self.attempt(remote, &partial, &task, monitor) {
            monitor.check_stop()?;
            if length_of(&partial) > furthest {
                furthest = length_of(&partial);
                failures = 0;
            }
            failures += 1;
            let Failure { cause, retry_after } = failure;
            let Some(retry_after) = retry_after.filter(|_| failures < ATTEMPTS) else {
                return Err(cause.about(self.describe_failure(remote.url)));
            };
            let wait = retry_after.max(self.first_pause * 2_u32.pow(failures - 1));
            let seconds = wait.as_secs_f32().ceil();
            monitor.note(format!("{task}: {cause}; trying again in {seconds} s"));
            let end = Instant::now() + wait;
            while Instant::now() < end {
                thread::sleep(STOP_POLL);
                monitor.check_stop()?;
            }
        }
        fs::rename(&partial, path).map_err(|cause| Error::io(path, cause))
    }

    /// Fetches what `partial` lacks, and checks the whole.
    fn attempt(
        &self,
        remote: &RemoteFile,
        partial: &Path,
        task: &str,
        monitor: &dyn Monitor,
    ) -> std::result::Result<(), Failure> {
        let offset = length_of(partial);
        let response = self.get(remote, offset)?;
        let status = response.status();
        // A server that knows no ranges sends the whole file.
        let is_resumed = offset > 0 && status != StatusCode::OK;
        if status.is_success() {
            if !is_resumed {
                files::remove(partial)?;
            }
            append(response.into_body(), partial, task, monitor)?;
        } else if !(is_resumed && status == StatusCode::RANGE_NOT_SATISFIABLE) {
            return Err(Failure::of_status(&response, remote.token.is_some()));
        }
        let Some(mismatch) = remote.checksum.mismatch(partial)? else {
            return Ok(());
        };
        files::remove(partial)?;
        Err(Failure {
            cause: Error::new(ErrorKind::Download, mismatch),
            // Only a file that was pieced together is likely to come out differently next time.
            retry_after: is_resumed.then_some(Duration::ZERO),
        })
    }

    fn get(
        &self,
        remote: &RemoteFile,
        offset: usize,
    ) -> std::result::Result<Response<Body>, Failure> {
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
            .proxy(self.proxy.clone()?)
            .http_status_as_error(false)
            .user_agent(concat!("siamlda/", env!("CARGO_PKG_VERSION")))
            .timeout_resolve(Some(self.timeout))
            .timeout_connect(Some(self.timeout))
            .timeout_per_read(Some(self.timeout))
            .timeout_per_write(Some(self.timeout));
        let mut request = config.build().new_agent().get(remote.url);
        let proxy_can_read =
            self.proxy_for(remote.url).is_some() && !remote.url.starts_with("https:");
        if let Some(token) = remote.token.filter(|_| !proxy_can_read) {
            request = request.header("authorization", format!("Bearer {token}"));
        }
        if offset > 0 {
            request = request.header("range", format!("bytes={offset}-"));
        }
        Ok(request.call()?)
    }

    fn proxy_for(&self, url: &str) -> Option<&Proxy> {
        let proxy = self.proxy.as_ref().ok()?.as_ref()?;
        (!proxy.is_no_proxy(&url.parse().ok()?)).then_some(proxy)
    }

    /// Names the proxy, since "connection refused" would otherwise seem to come from the server.
    fn describe_failure(&self, url: &str) -> String {
        match self.proxy_for(url) {
            Some(proxy) => format!("cannot download {url} through the proxy {}", proxy.host()),
            None => format!("cannot download {url}"),
        }
    }
}

/// 0 for a file that is not there.
fn length_of(path: &Path) -> usize {
    path.metadata().map_or(0, |file| file.len() as usize)
}

fn append(
    body: Body,
    path: &Path,
    task: &str,
    monitor: &dyn Monitor,
) -> std::result::Result<(), Failure> {
    let failed = |cause| Error::io(path, cause);
    let opened = File::options().append(true).create(true).open(path);
    let mut file = opened.map_err(failed)?;
    let done = length_of(path);
    let rest = body.content_length().map(|rest| rest.min(MAX_BYTES));
    let mut reader = ProgressReader {
        inner: body.into_with_config().limit(MAX_BYTES).reader(),
        monitor,
        task,
        done,
        total: rest.map(|rest| done + rest as usize),
    };
    io::copy(&mut reader, &mut file).map_err(ureq::Error::from)?;
    file.sync_all().map_err(failed)?;
    Ok(monitor.progress(task, "bytes", reader.done, reader.done)?)
}
