//! Which proxy a request goes through, and how a plain `http://` request is put to it.

use ureq::config::Config;
use ureq::http::Uri;
use ureq::unversioned::transport::{
    Buffers, ConnectionDetails, Connector, DefaultConnector, NextTimeout, Transport,
};
use ureq::{Proxy, ProxyProtocol};

use super::environment::Environment;
use crate::{Error, ErrorKind, Result};

/// The proxy variables. ureq would read them too, but goes direct if one is malformed.
pub(super) struct Proxies {
    all: Option<Variable>,
    https: Option<Variable>,
    http: Option<Variable>,
    no_proxy: Option<Variable>,
}

struct Variable {
    name: String,
    value: String,
}

impl Proxies {
    pub(super) fn new(environment: &Environment) -> Self {
        let read = |name: &str| {
            [name.into(), name.to_lowercase()]
                .into_iter()
                .find_map(|name| {
                    let value = environment.text(&name)?;
                    Some(Variable { name, value })
                })
        };
        Self {
            all: read("ALL_PROXY"),
            https: read("HTTPS_PROXY"),
            http: read("HTTP_PROXY"),
            no_proxy: read("NO_PROXY"),
        }
    }

    /// The proxy for `url`, or `None` to connect directly.
    pub(super) fn choose(&self, url: &Uri) -> Result<Option<Proxy>> {
        // The other scheme's proxy comes last: whoever sets only one expects nothing to bypass it.
        let by_precedence = match url.scheme_str() {
            Some("http") => [&self.all, &self.http, &self.https],
            _ => [&self.all, &self.https, &self.http],
        };
        let Some(variable) = by_precedence.into_iter().flatten().next() else {
            return Ok(None);
        };
        if self.is_exempt(url) {
            return Ok(None);
        }
        let proxy = Proxy::new(&variable.value).map_err(|cause| {
            // The value may hold a password, so the message leaves it out.
            let message = format!(
                "{} is not a proxy's address; write it as http://HOST:PORT or socks5h://HOST:PORT",
                variable.name
            );
            Error::new(ErrorKind::Io, message).caused_by(cause)
        })?;
        Ok(Some(proxy))
    }

    fn is_exempt(&self, url: &Uri) -> bool {
        let Some(list) = &self.no_proxy else {
            return false;
        };
        // ureq matches hosts only on behalf of a proxy. This one is never connected to.
        let mut matcher = Proxy::builder(ProxyProtocol::Http);
        for entry in list.value.split(',').flat_map(str::split_whitespace) {
            // As in curl, a domain stands for itself and its subdomains, with or without a dot.
            let domain = entry.trim_start_matches('.');
            matcher = matcher.no_proxy(domain).no_proxy(&format!(".{domain}"));
        }
        matcher
            .build()
            .is_ok_and(|matcher| matcher.is_no_proxy(url))
    }
}

/// Whether `proxy` should be asked for `url` itself, rather than for a tunnel to its host.
///
/// ureq always asks for a tunnel with CONNECT, which Squid and its kin allow only to port 443.
pub(super) fn is_forwarded(url: &Uri, proxy: &Proxy) -> bool {
    let speaks_http = matches!(proxy.protocol(), ProxyProtocol::Http | ProxyProtocol::Https);
    speaks_http && url.scheme_str() == Some("http")
}

/// Connects to a forwarding proxy in place of the URL's host.
#[derive(Debug)]
pub(super) struct ForwardingConnector {
    pub(super) proxy: Proxy,
    /// The settings for reaching the proxy, which therefore name no proxy.
    pub(super) direct: Config,
}

impl Connector for ForwardingConnector {
    type Out = AbsoluteForm;

    fn connect(
        &self,
        target: &ConnectionDetails,
        _: Option<()>,
    ) -> std::result::Result<Option<AbsoluteForm>, ureq::Error> {
        let uri = self.proxy.uri();
        let to_proxy = ConnectionDetails {
            uri,
            addrs: target.resolver.resolve(uri, &self.direct, target.timeout)?,
            config: &self.direct,
            current_time: target.current_time.clone(),
            run_connector: target.run_connector.clone(),
            register_shutdown: target.register_shutdown.clone(),
            ..*target
        };
        let connection = DefaultConnector::new().connect(&to_proxy, None)?;

        let host = target.uri.host().unwrap_or_default();
        let origin = match target.uri.port() {
            Some(port) => format!("http://{host}:{port}"),
            None => format!("http://{host}"),
        };
        Ok(connection.map(|connection| AbsoluteForm {
            connection,
            unsent_origin: Some(origin),
        }))
    }
}

/// A connection for one request, which turns `GET /path` into `GET http://host/path`, as a proxy
/// needs it (RFC 9112, section 3.2.2).
#[derive(Debug)]
pub(super) struct AbsoluteForm {
    connection: Box<dyn Transport>,
    unsent_origin: Option<String>,
}

impl Transport for AbsoluteForm {
    fn transmit_output(
        &mut self,
        mut length: usize,
        timeout: NextTimeout,
    ) -> std::result::Result<(), ureq::Error> {
        if let Some(origin) = self.unsent_origin.take() {
            let buffer = self.connection.buffers().output();
            let (method, rest) = buffer[..length].split_at(length.min(b"GET ".len()));
            let request = [method, origin.as_bytes(), rest].concat();
            length = request.len();
            let Some(room) = buffer.get_mut(..length) else {
                return Err(ureq::Error::BadUri("too long for a proxy".into()));
            };
            room.copy_from_slice(&request);
        }
        self.connection.transmit_output(length, timeout)
    }

    fn buffers(&mut self) -> &mut dyn Buffers {
        self.connection.buffers()
    }

    fn await_input(&mut self, timeout: NextTimeout) -> std::result::Result<bool, ureq::Error> {
        self.connection.await_input(timeout)
    }

    /// Keeps ureq from using the connection for a second request.
    fn is_open(&mut self) -> bool {
        false
    }
}
