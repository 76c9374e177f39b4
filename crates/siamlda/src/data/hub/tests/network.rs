//! Proxies, servers that ask to wait, and downloads that are taken up by a later run.

use std::error::Error as _;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::*;
use crate::data::hub::partial::Partial;
use crate::data::hub::proxy::Proxies;

const PARTIAL: &str = ".siamlda-partial-a.gz";

/// Presses Ctrl-C once some bytes have arrived.
#[derive(Default)]
struct StopsMidway(AtomicUsize);

impl Monitor for StopsMidway {
    fn event(&self, event: Event<'_>) {
        if let Event::Progress { done, .. } = event {
            self.0.store(done as usize, Ordering::SeqCst);
        }
    }

    fn should_stop(&self) -> bool {
        self.0.load(Ordering::SeqCst) > 0
    }
}

/// Keeps the note before a pause, and presses Ctrl-C when the pause has asked a few times.
#[derive(Default)]
struct StopsWaiting {
    note: Mutex<String>,
    polls: AtomicUsize,
}

impl Monitor for StopsWaiting {
    fn event(&self, event: Event<'_>) {
        if let Event::Note(note) = event {
            *self.note.lock().unwrap() = note.into();
        }
    }

    fn should_stop(&self) -> bool {
        self.polls.fetch_add(1, Ordering::SeqCst) >= 3
    }
}

#[test]
fn the_next_run_continues_after_ctrl_c() {
    let setup = Setup::new(TEXT, &[StallAfter(7), Honest]);
    let monitor = StopsMidway::default();
    let error = setup.hub.dataset(&ONE_FILE, &monitor).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Interrupted);
    assert_eq!(setup.cached_files(), [PARTIAL]);
    let rest = format!("/a.gz from {}", monitor.0.into_inner());
    assert_eq!(setup.requests_until_success(), ["/a.gz", &rest]);
}

#[test]
fn the_next_run_continues_after_a_failure() {
    let setup = Setup::new(TEXT, &[CutAfter(9), Status(404), Honest]);
    assert!(setup.failure().contains("HTTP 404"));
    assert_eq!(setup.requests_until_success()[2..], ["/a.gz from 9"]);
}

#[test]
fn a_partial_file_is_trusted_only_as_far_as_the_checksum_goes() {
    let cases: [(&[u8], &[&str]); 3] = [
        (TEXT, &["/a.gz from 26"]),
        (b"<html>", &["/a.gz from 6", "/a.gz"]),
        (&[0; 99], &["/a.gz from 99", "/a.gz"]),
    ];
    for (left, requests) in cases {
        let setup = Setup::new(TEXT, &[Honest]);
        files::write(&setup.folder().join(PARTIAL), left).unwrap();
        assert_eq!(setup.requests_until_success(), requests);
    }
}

#[test]
fn two_downloads_at_once_keep_out_of_each_others_file() {
    let setup = Setup::new(TEXT, &[Honest]);
    let destination = setup.folder().join("a.gz");
    let mut other = Partial::beside(&destination).unwrap();
    other.append(&TEXT[..3]).unwrap();

    setup.hub.dataset(&ONE_FILE, &Silent).unwrap();
    assert_eq!(fs::read(&destination).unwrap(), TEXT);
    other.append(&TEXT[3..]).unwrap();
    other.finish().unwrap();
    assert_eq!(setup.requests_until_success(), ["/a.gz"]);
}

#[test]
fn retry_after_is_waited_for_until_ctrl_c() {
    for when in ["120", "Sat, 01 Jan 2000 12:02:00 GMT"] {
        let setup = Setup::new(TEXT, &[RetryAfter(when), Honest]);
        let monitor = StopsWaiting::default();
        let error = setup.hub.dataset(&ONE_FILE, &monitor).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Interrupted);
        let note = monitor.note.into_inner().unwrap();
        assert!(note.ends_with("HTTP 429; trying again in 120 s"), "{note}");
        assert_eq!(setup.server.requests().len(), 1);
    }
}

#[test]
fn a_download_goes_on_after_a_short_past_or_unreadable_retry_after() {
    let past = "Fri, 31 Dec 1999 12:00:00 GMT";
    let script = [
        RetryAfter("1"),
        RetryAfter(past),
        RetryAfter("soon"),
        Honest,
    ];
    assert_eq!(Setup::new(TEXT, &script).requests_until_success().len(), 4);
}

#[test]
fn a_very_long_retry_after_is_reported_at_once() {
    let setup = Setup::new(TEXT, &[RetryAfter("3600"), Honest]);
    assert!(setup.failure().contains("asks to wait 60 minutes"));
    assert_eq!(setup.server.requests().len(), 1);
}

#[test]
fn a_loop_of_redirects_ends_and_the_error_keeps_its_source() {
    let setup = Setup::new(TEXT, &[Redirect("a.gz".into())]);
    let error = setup.hub.dataset(&ONE_FILE, &Silent).unwrap_err();
    let source = error.source().unwrap().source().unwrap().downcast_ref();
    assert!(matches!(source, Some(ureq::Error::TooManyRedirects)));
}

#[test]
fn plain_http_goes_through_a_proxy_that_refuses_tunnels() {
    let proxy = Server::start(TEXT, &[CutAfter(5), Redirect("/moved".into()), Honest]);
    let address = format!("http://me:p%40ss@{}", proxy.address);
    let setup = Setup::new(TEXT, &[Honest]).with(&[("http_proxy", &address)]);
    assert!(setup.requests_until_success().is_empty());

    let paths = ["/a.gz", "/a.gz from 5", "/moved from 5"];
    assert_eq!(
        proxy.requests(),
        paths.map(|path| setup.server.url() + path)
    );
    assert_eq!(proxy.headers("host")[0], setup.server.address.to_string());
    // `printf me:p@ss | base64`
    let login = "Basic bWU6cEBzcw==";
    assert_eq!(proxy.headers("proxy-authorization"), [login; 3]);
}

#[test]
fn https_asks_the_proxy_for_a_tunnel() {
    let proxy = Server::start(TEXT, &[Honest]);
    let setup = Setup::new(TEXT, &[Honest]);
    let target = setup.server.address.to_string();
    let setup = setup.with(&[
        ("SIAMLDA_DATA_MIRROR", &format!("https://{target}")),
        ("HTTPS_PROXY", &proxy.url()),
    ]);
    assert!(setup.failure().contains("403"));
    assert_eq!(proxy.requests()[0], target);
}

#[test]
fn a_socks_proxy_is_used() {
    for scheme in ["socks5", "socks5h"] {
        let proxy = Server::start(TEXT, &[Socks]);
        let address = format!("{scheme}://{}", proxy.address);
        let setup = Setup::new(TEXT, &[Honest]).with(&[("ALL_PROXY", &address)]);
        assert!(setup.requests_until_success().is_empty());
        assert_eq!(proxy.requests(), ["/a.gz"]);
    }
}

#[test]
fn a_proxy_that_fails_or_is_misspelt_is_never_bypassed() {
    // It hangs up on a SOCKS client that offers to log in.
    let proxy = Server::start(TEXT, &[Socks]);
    for (scheme, reason) in [
        ("socks5", "through the proxy 127.0.0.1:"),
        ("socks6", "ALL_PROXY is not a proxy's address"),
    ] {
        let address = format!("{scheme}://me:secret@{}", proxy.address);
        let setup = Setup::new(TEXT, &[Honest]).with(&[("ALL_PROXY", &address)]);
        let message = setup.failure();
        assert!(message.contains(reason), "{message}");
        assert!(!message.contains("secret"), "{message}");
        assert!(setup.server.requests().is_empty());
    }
}

#[test]
fn no_proxy_may_have_spaces() {
    let proxy = Server::start(TEXT, &[Honest]);
    let setup = Setup::new(TEXT, &[Honest]).with(&[
        ("HTTP_PROXY", &proxy.url()),
        ("NO_PROXY", "files.test, 127.0.0.1"),
    ]);
    assert_eq!(setup.requests_until_success(), ["/a.gz"]);
    assert!(proxy.requests().is_empty());
}

/// Only reads the variables; nothing is looked up or connected to.
#[test]
fn each_url_gets_its_proxy() {
    let choose = |variables: &[(&str, &str)], url: &str| {
        let proxies = Proxies::new(&Environment::new(variables.iter().copied()));
        let proxy = proxies.choose(&url.parse().unwrap()).unwrap();
        proxy.map_or("direct".to_string(), |proxy| proxy.host().into())
    };
    let variables = [
        ("HTTPS_PROXY", "secure.test:1"),
        ("http_proxy", "plain.test:1"),
        ("ALL_PROXY", ""),
        ("no_proxy", " a.test ,.b.test *.c.test,"),
    ];
    for (url, expected) in [
        ("https://x.test", "secure.test"),
        ("http://x.test", "plain.test"),
        ("http://A.test:81", "direct"),
        ("http://www.a.test", "direct"),
        ("http://data.test", "plain.test"),
        ("http://b.test", "direct"),
        ("http://www.c.test", "direct"),
    ] {
        assert_eq!(choose(&variables, url), expected, "{url}");
    }
    assert_eq!(choose(&variables[..1], "http://x.test"), "secure.test");
    let all = [variables[0], ("all_proxy", "socks5h://all.test")];
    assert_eq!(choose(&all, "https://x.test"), "all.test");
    let none = [variables[0], ("NO_PROXY", "*")];
    assert_eq!(choose(&none, "https://x.test"), "direct");
}
