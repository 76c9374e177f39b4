//! One HTTP GET with its redirects. Each hop gets its own proxy, and a token only if it is due.

use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use ureq::config::Config;
use ureq::http::{Response, Uri, header};
use ureq::tls::{RootCerts, TlsConfig, TlsProvider};
use ureq::unversioned::resolver::DefaultResolver;
use ureq::{Agent, Body, Proxy};

use super::failure::Failure;
use super::proxy::{self, ForwardingConnector, Proxies};

/// As many as ureq would follow by itself.
const MAX_REDIRECTS: usize = 10;

pub(super) struct Requester {
    pub(super) proxies: Proxies,
    /// Limits each silence, not the whole download.
    pub(super) timeout: Duration,
}

impl Requester {
    /// Asks for `url` from byte `offset` on. The response may have any status but a redirect's.
    pub(super) fn get(
        &self,
        url: &str,
        token: Option<&str>,
        offset: usize,
    ) -> Result<Response<Body>, Failure> {
        let first = parse(url)?;
        let mut url = first.clone();
        for _ in 0..=MAX_REDIRECTS {
            let token = token.filter(|_| origin(&url) == origin(&first));
            let response = self.get_once(&url, token, offset)?;
            let location = response.headers().get(header::LOCATION);
            match location.filter(|_| response.status().is_redirection()) {
                Some(location) => url = join(&url, &String::from_utf8_lossy(location.as_bytes()))?,
                None => return Ok(response),
            }
        }
        Err(ureq::Error::TooManyRedirects.into())
    }

    fn get_once(
        &self,
        url: &Uri,
        token: Option<&str>,
        offset: usize,
    ) -> Result<Response<Body>, Failure> {
        let proxy = self.proxies.choose(url).map_err(Failure::Permanent)?;
        let config = self.config(proxy.clone());
        let mut request = match &proxy {
            Some(proxy) if proxy::is_forwarded(url, proxy) => {
                let connector = ForwardingConnector {
                    proxy: proxy.clone(),
                    direct: self.config(None),
                };
                let agent = Agent::with_parts(config, connector, DefaultResolver::default());
                match credentials(proxy) {
                    Some(login) => agent.get(url).header(header::PROXY_AUTHORIZATION, login),
                    None => agent.get(url),
                }
            }
            _ => config.new_agent().get(url),
        };
        let proxy_can_read = proxy.is_some() && url.scheme_str() != Some("https");
        if let Some(token) = token.filter(|_| !proxy_can_read) {
            request = request.header(header::AUTHORIZATION, format!("Bearer {token}"));
        }
        if offset > 0 {
            request = request.header(header::RANGE, format!("bytes={offset}-"));
        }
        request.call().map_err(|cause| match &proxy {
            // Otherwise "connection refused" would seem to come from the server.
            Some(proxy) => Failure::from(cause).about(format_args!(
                "through the proxy {}:{}",
                proxy.host(),
                proxy.port()
            )),
            None => cause.into(),
        })
    }

    fn config(&self, proxy: Option<Proxy>) -> Config {
        #[expect(
            deprecated,
            reason = "ring lacks post-quantum key exchange, but these files are public"
        )]
        let cryptography = Arc::new(rustls::crypto::ring::default_provider());
        let tls = TlsConfig::builder()
            .provider(TlsProvider::Rustls)
            .unversioned_rustls_crypto_provider(cryptography)
            .root_certs(RootCerts::PlatformVerifier);
        Agent::config_builder()
            .tls_config(tls.build())
            .proxy(proxy)
            .max_redirects(0)
            .http_status_as_error(false)
            .user_agent(concat!("siamlda/", env!("CARGO_PKG_VERSION")))
            .timeout_resolve(Some(self.timeout))
            .timeout_connect(Some(self.timeout))
            .timeout_per_read(Some(self.timeout))
            .timeout_per_write(Some(self.timeout))
            .build()
    }
}

fn parse(url: &str) -> Result<Uri, ureq::Error> {
    Uri::try_from(url).map_err(|cause| ureq::Error::Http(cause.into()))
}

/// Scheme, host and port. Two URLs belong to one server only if all three are equal.
fn origin(url: &Uri) -> (Option<&str>, Option<String>, u16) {
    let scheme = url.scheme_str();
    let default_port = if scheme == Some("https") { 443 } else { 80 };
    let host = url.host().map(str::to_lowercase);
    (scheme, host, url.port_u16().unwrap_or(default_port))
}

/// The URL that a `Location` header stands for, which may be relative to the request's.
fn join(base: &Uri, location: &str) -> Result<Uri, ureq::Error> {
    if let Ok(url) = parse(location)
        && url.scheme().is_some()
    {
        return Ok(url);
    }
    let scheme = base.scheme_str().unwrap_or_default();
    let authority = base.authority().map_or("", |authority| authority.as_str());
    let (folder, _) = base.path().rsplit_once('/').unwrap_or_default();
    let url = match location.as_bytes() {
        [b'/', b'/', ..] => format!("{scheme}:{location}"),
        [b'/', ..] => format!("{scheme}://{authority}{location}"),
        [b'?', ..] => format!("{scheme}://{authority}{}{location}", base.path()),
        _ => format!("{scheme}://{authority}{folder}/{location}"),
    };
    parse(&url)
}

/// The user and password in a proxy's address, as the value of a header.
fn credentials(proxy: &Proxy) -> Option<String> {
    let password = proxy.password().unwrap_or_default();
    let login = format!("{}:{password}", proxy.username()?);
    Some(format!("Basic {}", BASE64_STANDARD.encode(login)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn locations_are_joined_as_in_rfc_3986() {
        let base = parse("http://a/b/c/d;p?q").unwrap();
        for (location, expected) in [
            ("g", "http://a/b/c/g"),
            ("/g", "http://a/g"),
            ("//g/", "http://g/"),
            ("?y", "http://a/b/c/d;p?y"),
            ("g?y", "http://a/b/c/g?y"),
            ("https://g/h", "https://g/h"),
        ] {
            assert_eq!(join(&base, location).unwrap().to_string(), expected);
        }
    }

    #[test]
    fn an_origin_is_a_scheme_a_host_and_a_port() {
        let own = parse("https://hub.test/a").unwrap();
        for (url, is_same) in [
            ("https://HUB.test:443/b", true),
            ("http://hub.test/a", false),
            ("http://hub.test:443/a", false),
            ("https://hub.test:8443/a", false),
            ("https://cdn.hub.test/a", false),
        ] {
            let url = parse(url).unwrap();
            assert_eq!(origin(&url) == origin(&own), is_same, "{url}");
        }
    }
}
