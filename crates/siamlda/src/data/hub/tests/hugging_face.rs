//! The variables and the cache that are shared with `huggingface_hub`.

use super::*;

const MODEL: Pretrained = Pretrained {
    repository: "maker/net",
    revision: "0123",
    checksum: ABC_SHA256,
    licence: "MIT",
};
const TOKEN: (&str, &str) = ("HF_TOKEN", "made-up");

fn put_in_cache(cache: &Path, commit: &str, content: &str) -> PathBuf {
    let snapshots = cache.join("models--maker--net").join("snapshots");
    let path = snapshots.join(commit).join(WEIGHTS_FILE);
    files::write(&path, content).unwrap();
    path
}

#[test]
fn the_token_follows_no_redirect() {
    let storage = Server::start(b"abc", &[Honest]);
    let setup = Setup::new(b"", &[Redirect(storage.url())]).with(&[TOKEN]);
    setup.hub.weights(&MODEL, &Silent).unwrap();
    assert_eq!(setup.server.headers("authorization"), ["Bearer made-up"]);
    assert_eq!(storage.headers("authorization"), [""]);
}

#[test]
fn a_download_names_the_licence() {
    let setup = Setup::new(b"abc", &[Honest]);
    let recorder = Recorder::default();
    setup.hub.weights(&MODEL, &recorder).unwrap();
    assert_eq!(*recorder.notes.lock().unwrap(), "the licence of net: MIT");
}

#[test]
fn neither_a_data_mirror_nor_a_proxy_sees_the_token() {
    let setup = Setup::new(TEXT, &[Honest]).with(&[TOKEN]);
    setup.requests_until_success();
    assert_eq!(setup.server.headers("authorization"), [""]);

    let proxy = Server::start(b"abc", &[Honest]);
    let setup = setup.with(&[TOKEN, ("ALL_PROXY", &proxy.url())]);
    setup.hub.weights(&MODEL, &Silent).unwrap();
    assert_eq!(proxy.headers("authorization"), [""; 2]);
}

#[test]
fn a_refused_token_is_named_but_not_shown() {
    let setup = Setup::new(b"", &[Status(401)]).with(&[TOKEN]);
    let message = setup.hub.weights(&MODEL, &Silent).unwrap_err().to_string();
    assert!(message.contains("HTTP 401; check HF_TOKEN"), "{message}");
    assert!(!message.contains("made-up"), "{message}");
}

#[test]
fn offline_mode_asks_for_no_weights_and_uses_those_that_are_there() {
    for value in ["1", "true", "ON", "Yes"] {
        let setup = Setup::new(b"abc", &[Honest]).with(&[("HF_HUB_OFFLINE", value)]);
        let message = setup.hub.weights(&MODEL, &Silent).unwrap_err().to_string();
        assert!(message.contains("HF_HUB_OFFLINE is set"), "{message}");
        assert!(message.ends_with("/maker/net/resolve/0123/model.safetensors"));
        assert!(setup.server.requests().is_empty());

        let setup = setup.with(&[("HF_HUB_OFFLINE", "0")]);
        let path = setup.hub.weights(&MODEL, &Silent).unwrap();
        let setup = setup.with(&[("HF_HUB_OFFLINE", value)]);
        assert_eq!(setup.hub.weights(&MODEL, &Silent).unwrap(), path);
    }
}

#[test]
fn weights_in_the_hugging_face_cache_are_used_where_they_lie() {
    for (variable, inner) in [
        ("HF_HUB_CACHE", ""),
        ("HUGGINGFACE_HUB_CACHE", ""),
        ("HF_HOME", "hub"),
        ("XDG_CACHE_HOME", "huggingface/hub"),
        ("HOME", ".cache/huggingface/hub"),
    ] {
        let folder = tempfile::tempdir().unwrap();
        let cache = folder.path().join(inner);
        put_in_cache(&cache, "0000", "older weights");
        let path = put_in_cache(&cache, "4567", "abc");
        let setup = Setup::new(b"", &[HangUp]).with(&[
            (variable, folder.path().to_str().unwrap()),
            ("HF_HUB_OFFLINE", "1"),
        ]);
        assert_eq!(setup.hub.weights(&MODEL, &Silent).unwrap(), path);
    }
}

#[test]
fn other_weights_in_the_hugging_face_cache_are_left_alone() {
    let setup = Setup::new(b"abc", &[Honest]).with(&[("HF_HUB_CACHE", "~/theirs")]);
    let cache = setup.cache.path().join("theirs");
    let theirs = put_in_cache(&cache, MODEL.revision, "ab");
    let ours = setup.hub.weights(&MODEL, &Silent).unwrap();
    assert_eq!(fs::read(ours).unwrap(), b"abc");
    assert_eq!(fs::read(theirs).unwrap(), b"ab");
}
