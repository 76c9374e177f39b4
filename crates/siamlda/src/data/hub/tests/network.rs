//! Proxies, servers that ask to wait, and downloads that are taken up by a later run.

use std::error::Error as _;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::SystemTime;

use super::*;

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
fn downloads_at_the_same_time_fetch_the_file_once() {
    let setup = Setup::new(TEXT, &[CutAfter(20), Honest]);
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| setup.hub.dataset(&ONE_FILE, &Silent).unwrap());
        }
    });
    assert_eq!(setup.requests_until_success(), ["/a.gz", "/a.gz from 20"]);
}

#[test]
fn a_rate_limit_is_waited_for_until_ctrl_c() {
    let date = httpdate::fmt_http_date(SystemTime::now() + Duration::from_secs(200));
    for (header, seconds) in [
        (format!("Retry-After: {date}"), 140..=200),
        ("Retry-After: 120".into(), 120..=120),
        (r#"RateLimit: "resolvers";r=0;t=55"#.into(), 55..=55),
    ] {
        let setup = Setup::new(TEXT, &[TooMany(header), Honest]);
        let monitor = StopsWaiting::default();
        let error = setup.hub.dataset(&ONE_FILE, &monitor).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Interrupted);
        let note = monitor.note.into_inner().unwrap();
        let (_, wait) = note.split_once("HTTP 429; trying again in ").unwrap();
        assert!(
            seconds.contains(&wait.trim_end_matches(" s").parse().unwrap()),
            "{note}"
        );
        assert_eq!(setup.server.requests().len(), 1);
    }
}

#[test]
fn a_download_goes_on_after_a_short_past_or_unreadable_retry_after() {
    let past = "Fri, 31 Dec 1999 12:00:00 GMT";
    let refusal = |when| TooMany(format!("Retry-After: {when}"));
    let script = [refusal("1"), refusal(past), refusal("soon"), Honest];
    assert_eq!(Setup::new(TEXT, &script).requests_until_success().len(), 4);
}

#[test]
fn a_very_long_retry_after_is_reported_at_once() {
    let setup = Setup::new(TEXT, &[TooMany("Retry-After: 3600".into()), Honest]);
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
fn an_http_proxy_is_asked_for_a_tunnel() {
    let proxy = Server::start(TEXT, &[Honest]);
    let setup = Setup::new(TEXT, &[Honest]).with(&[("ALL_PROXY", &proxy.url())]);
    assert!(setup.requests_until_success().is_empty());
    assert_eq!(
        proxy.requests(),
        [&setup.server.address.to_string(), "/a.gz"]
    );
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
        ("socks5", "through the proxy 127.0.0.1"),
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
