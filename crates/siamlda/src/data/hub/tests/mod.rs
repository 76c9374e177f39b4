mod hugging_face;
mod network;

use std::sync::Mutex;

use sha2::Digest;
use tempfile::TempDir;

use super::catalogue::Archive;
use super::checksum::Checksum::{self, Sha256};
use super::download::ATTEMPTS;
use super::test_server::{Reply, Reply::*, Server};
use super::*;
use crate::base::files;
use crate::{Event, Silent};

// Test vectors from RFC 1321 and FIPS 180.
const TEXT: &[u8] = b"abcdefghijklmnopqrstuvwxyz";
const TEXT_MD5: &str = "c3fcd3d76192e4007dfb496cca67e13b";
const ABC_SHA256: Checksum =
    Sha256("ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");

const ONE_FILE: Benchmark = Benchmark {
    name: "toy",
    base_url: "",
    files: &["a.gz"],
    md5: &[TEXT_MD5],
    archive: None,
};
const TWO_FILES: Benchmark = Benchmark {
    files: &["a.gz", "b.gz"],
    md5: &[TEXT_MD5; 2],
    ..ONE_FILE
};

struct Setup {
    server: Server,
    hub: Hub,
    cache: TempDir,
}

impl Setup {
    fn new(file: &[u8], script: &[Reply]) -> Self {
        let server = Server::start(file, script);
        let cache = tempfile::tempdir().unwrap();
        let hub = Self::hub(&server, &cache, &[]);
        Self { server, hub, cache }
    }

    /// The same server and cache, in a run that has these environment variables.
    fn with(self, variables: &[(&str, &str)]) -> Self {
        let hub = Self::hub(&self.server, &self.cache, variables);
        Self { hub, ..self }
    }

    /// Every source is the test's own server, and the home folder is the test's own too.
    fn hub(server: &Server, cache: &TempDir, variables: &[(&str, &str)]) -> Hub {
        let url = server.url() + "/";
        let own = [
            ("SIAMLDA_DATA_MIRROR", url.as_str()),
            ("HF_ENDPOINT", url.as_str()),
            ("HOME", cache.path().to_str().unwrap()),
        ];
        let variable = |wanted: &str| {
            let (_, value) = own
                .iter()
                .chain(variables)
                .rfind(|(name, _)| *name == wanted)?;
            Some(value.to_string())
        };
        let proxy = variable("ALL_PROXY").and_then(|address| Proxy::new(&address).ok());
        let mut hub = Hub::new(cache.path().into(), &variable, proxy);
        hub.client.first_pause = Duration::ZERO;
        hub
    }

    /// The message with which the download of `ONE_FILE` fails.
    fn failure(&self) -> String {
        let error = self.hub.dataset(&ONE_FILE, &Silent).unwrap_err();
        error.to_string()
    }

    fn folder(&self) -> PathBuf {
        self.cache.path().join("toy")
    }

    fn cached_files(&self) -> Vec<String> {
        let entries = fs::read_dir(self.folder()).into_iter().flatten();
        let mut names: Vec<_> = entries
            .map(|entry| entry.unwrap().file_name().into_string().unwrap())
            .collect();
        names.sort();
        names
    }

    /// Downloads `ONE_FILE`, checks what arrived and returns the requests that it took.
    fn requests_until_success(&self) -> Vec<String> {
        let folder = self.hub.dataset(&ONE_FILE, &Silent).unwrap();
        assert_eq!(fs::read(folder.join("a.gz")).unwrap(), TEXT);
        assert_eq!(self.cached_files(), ["a.gz"]);
        self.server.requests()
    }

    fn unpack(&self, archive: &[u8], monitor: &dyn Monitor) -> Result<PathBuf> {
        let md5: String = md5::Md5::digest(archive)
            .iter()
            .map(|byte| format!("{byte:02x}"))
            .collect();
        let archive = Some(Archive {
            inner_folder: "inner",
            members: &["x.bin", "y.bin"],
        });
        self.hub.dataset(
            &Benchmark {
                files: &["toy.tar.gz"],
                md5: &[&md5],
                archive,
                ..ONE_FILE
            },
            monitor,
        )
    }
}

/// Records progress, and asks to stop once a task whose name starts with `stop_at` has begun.
#[derive(Default)]
struct Recorder {
    progress: Mutex<Vec<(String, u64, u64)>>,
    notes: Mutex<String>,
    stop_at: Option<&'static str>,
}

impl Monitor for Recorder {
    fn event(&self, event: Event<'_>) {
        if let Event::Note(note) = event {
            self.notes.lock().unwrap().push_str(note);
        }
        if let Event::Progress {
            task, done, total, ..
        } = event
        {
            self.progress
                .lock()
                .unwrap()
                .push((task.into(), done, total));
        }
    }

    fn should_stop(&self) -> bool {
        self.stop_at.is_some_and(|name| {
            self.progress
                .lock()
                .unwrap()
                .iter()
                .any(|(task, ..)| task.starts_with(name))
        })
    }
}

/// A gzipped tar archive whose files hold their own paths. A path that starts with `@` is a
/// symbolic link.
fn tar_gz(paths: &[&str]) -> Vec<u8> {
    let mut builder = tar::Builder::new(flate2::write::GzEncoder::new(
        Vec::new(),
        flate2::Compression::fast(),
    ));
    for path in paths {
        let mut header = tar::Header::new_gnu();
        let (name, content) = path
            .strip_prefix('@')
            .map_or((*path, *path), |link| (link, ""));
        if content.is_empty() {
            header.set_entry_type(tar::EntryType::Symlink);
            header.set_link_name("elsewhere").unwrap();
        }
        // `set_path` would refuse `..`.
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        header.set_size(content.len() as u64);
        header.set_cksum();
        builder.append(&header, content.as_bytes()).unwrap();
    }
    builder.into_inner().unwrap().finish().unwrap()
}

#[test]
fn a_download_reports_progress_and_is_cached() {
    let setup = Setup::new(TEXT, &[Honest]);
    let recorder = Recorder::default();
    assert_eq!(
        setup.hub.dataset(&ONE_FILE, &recorder).unwrap(),
        setup.folder()
    );
    let progress = recorder.progress.into_inner().unwrap();
    assert_eq!(progress.first(), Some(&("downloading a.gz".into(), 0, 26)));
    assert_eq!(progress.last(), Some(&("downloading a.gz".into(), 26, 26)));
    assert_eq!(setup.requests_until_success(), ["/a.gz"]);
}

#[test]
fn a_flaky_server_is_tried_again() {
    let setup = Setup::new(
        TEXT,
        &[
            Status(503),
            HangUp,
            Status(429),
            Redirect("/moved".into()),
            Honest,
        ],
    );
    assert_eq!(
        setup.requests_until_success(),
        ["/a.gz", "/a.gz", "/a.gz", "/a.gz", "/moved"]
    );
}

#[test]
fn a_cut_off_body_resumes_for_as_long_as_it_gets_further() {
    let requests = Setup::new(TEXT, &[CutAfter(5)]).requests_until_success();
    assert_eq!(
        requests[1..],
        [5, 10, 15, 20, 25].map(|start| format!("/a.gz from {start}"))
    );
}

#[test]
fn a_server_without_ranges_starts_over() {
    assert_eq!(
        Setup::new(TEXT, &[CutAfter(5), IgnoreRange]).requests_until_success(),
        ["/a.gz", "/a.gz from 5"]
    );
    let requests = Setup::new(TEXT, &[CutAfter(5), Status(416), Honest]).requests_until_success();
    assert_eq!(requests, ["/a.gz", "/a.gz from 5", "/a.gz"]);
}

#[test]
fn a_stalled_body_times_out_and_resumes() {
    let mut setup = Setup::new(TEXT, &[StallAfter(7), Honest]);
    setup.hub.client.timeout = Duration::from_secs(1);
    assert_eq!(
        setup.requests_until_success().last().unwrap(),
        "/a.gz from 7"
    );
}

#[test]
fn a_wrong_checksum_leaves_nothing_behind() {
    let setup = Setup::new(b"<html>Please log in</html>", &[Honest]);
    let message = setup.failure();
    assert!(message.contains("not the published c3fcd3d7"), "{message}");
    assert_eq!(
        (setup.server.requests().len(), setup.cached_files().len()),
        (1, 0)
    );
}

#[test]
fn a_missing_file_is_not_asked_for_twice() {
    let setup = Setup::new(TEXT, &[Status(404)]);
    assert!(setup.failure().contains("HTTP 404"));
    assert_eq!(setup.server.requests().len(), 1);
}

#[test]
fn offline_the_error_says_which_files_to_put_where_and_they_are_used() {
    let setup = Setup::new(TEXT, &[HangUp]);
    let error = setup.hub.dataset(&TWO_FILES, &Silent).unwrap_err();
    let steps = format!(
        "put them in {}:\n  {url}/a.gz\n  {url}/b.gz",
        setup.folder().display(),
        url = setup.server.url()
    );
    assert!(
        error.kind() == ErrorKind::Download && error.to_string().ends_with(&steps),
        "{error}"
    );

    for name in ["a.gz", "b.gz"] {
        files::write(&setup.folder().join(name), "compressed in another way").unwrap();
    }
    assert_eq!(
        setup.hub.dataset(&TWO_FILES, &Silent).unwrap(),
        setup.folder()
    );
    assert_eq!(setup.server.requests().len(), ATTEMPTS as usize);
}

#[test]
fn only_missing_files_come_from_a_mirror_with_a_folder_for_each_data_set() {
    let mut setup = Setup::new(TEXT, &[Honest]);
    setup.hub.data_mirror = Some(setup.server.url() + "/sets/{name}/");
    files::write(&setup.folder().join("a.gz"), TEXT).unwrap();
    setup.hub.dataset(&TWO_FILES, &Silent).unwrap();
    assert_eq!(setup.server.requests(), ["/sets/toy/b.gz"]);
}

#[test]
fn a_failed_tls_handshake_is_an_error() {
    let mut setup = Setup::new(TEXT, &[HangUp]);
    setup.hub.data_mirror = Some(setup.server.url().replace("http", "https"));
    setup.hub.client.timeout = Duration::from_millis(200);
    let message = setup.failure();
    assert!(
        message.starts_with("cannot download https://127.0.0.1"),
        "{message}"
    );
}

#[test]
fn stopping_leaves_only_what_the_next_run_continues() {
    let archive = tar_gz(&["x.bin", "y.bin"]);
    for (task, left) in [
        ("downloading", ".siamlda-partial-toy.tar.gz"),
        ("unpacking", "toy.tar.gz"),
    ] {
        let setup = Setup::new(&archive, &[Honest]);
        let error = setup
            .unpack(
                &archive,
                &Recorder {
                    stop_at: Some(task),
                    ..Recorder::default()
                },
            )
            .unwrap_err();
        assert_eq!(
            (error.kind(), error.to_string().as_str()),
            (ErrorKind::Interrupted, "interrupted")
        );
        assert_eq!(setup.cached_files(), [left]);
    }
}

#[test]
fn an_archive_gives_only_the_needed_files_and_only_inside_the_folder() {
    let archive = tar_gz(&[
        "inner/unlabelled.bin",
        "@inner/x.bin",
        "inner/x.bin",
        "../y.bin",
    ]);
    let setup = Setup::new(&archive, &[Honest]);
    for _ in 0..2 {
        assert_eq!(setup.unpack(&archive, &Silent).unwrap(), setup.folder());
    }
    assert_eq!(setup.cached_files(), ["x.bin", "y.bin"]);
    assert_eq!(
        fs::read(setup.folder().join("x.bin")).unwrap(),
        b"inner/x.bin"
    );
    assert!(!setup.cache.path().join("y.bin").exists());
    assert_eq!(setup.server.requests(), ["/toy.tar.gz"]);
}

#[test]
fn an_archive_without_a_needed_file_is_an_error() {
    let archive = tar_gz(&["inner/x.bin"]);
    let message = Setup::new(&archive, &[Honest])
        .unpack(&archive, &Silent)
        .unwrap_err()
        .to_string();
    assert!(message.contains("toy.tar.gz: lacks y.bin"), "{message}");
}

#[test]
fn an_archive_put_there_by_hand_is_checked_used_and_kept() {
    let archive = tar_gz(&["inner/x.bin", "inner/y.bin"]);
    let setup = Setup::new(b"", &[HangUp]);
    files::write(&setup.folder().join("toy.tar.gz"), &archive[..40]).unwrap();
    assert!(
        setup
            .unpack(&archive, &Silent)
            .unwrap_err()
            .to_string()
            .contains("delete the file")
    );
    files::write(&setup.folder().join("toy.tar.gz"), &archive).unwrap();
    setup.unpack(&archive, &Silent).unwrap();
    assert_eq!(setup.cached_files(), ["toy.tar.gz", "x.bin", "y.bin"]);
    assert!(setup.server.requests().is_empty());
}

#[test]
fn an_archive_unpacked_by_hand_is_used() {
    let setup = Setup::new(b"", &[HangUp]);
    for name in ["inner/x.bin", "inner/y.bin"] {
        files::write(&setup.folder().join(name), TEXT).unwrap();
    }
    assert_eq!(
        setup.unpack(b"", &Silent).unwrap(),
        setup.folder().join("inner")
    );
}

#[test]
fn weights_come_from_a_pinned_revision_and_are_checked_on_every_use() {
    let setup = Setup::new(b"abc", &[Honest]);
    let model = Pretrained {
        repository: "maker/net",
        revision: "0123",
        checksum: ABC_SHA256,
        licence: "MIT",
    };
    let path = setup.hub.weights(&model, &Silent).unwrap();
    assert_eq!(
        path,
        setup.cache.path().join("models/net/model.safetensors")
    );
    assert_eq!(setup.hub.weights(&model, &Silent).unwrap(), path);
    files::write(&path, "ab").unwrap();
    assert!(
        setup
            .hub
            .weights(&model, &Silent)
            .unwrap_err()
            .to_string()
            .contains("its SHA-256 checksum is")
    );
    assert_eq!(
        setup.server.requests(),
        ["/maker/net/resolve/0123/model.safetensors"]
    );
}
