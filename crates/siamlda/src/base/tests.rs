//! Claiming and replacing outputs.

use std::fs;
use std::io;
use std::path::Path;
use std::thread;

use super::files::{read_text, write, write_with};
use super::{ErrorKind, Output, Silent, Staged};

fn entries(folder: &Path) -> usize {
    fs::read_dir(folder).unwrap().count()
}

#[test]
fn a_failed_write_leaves_the_old_file_and_no_litter() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("model");
    write(&path, "old").unwrap();
    let error = write_with(&path, |out| {
        out.write_all(b"new")?;
        Err(io::ErrorKind::StorageFull.into())
    });
    let message = error.unwrap_err().to_string();
    assert!(message.contains("model: the disk is full"));
    assert_eq!(read_text(&path).unwrap(), "old");
    assert_eq!(entries(folder.path()), 1);
}

#[test]
fn files_that_belong_together_are_all_replaced_or_none() {
    let folder = tempfile::tempdir().unwrap();
    let paths = ["old", "new", "blocked"].map(|name| folder.path().join(name));
    let stage = |path| Staged::write(path, |out| out.write_all(b"second")).unwrap();
    write(&paths[0], "first").unwrap();
    let staged = paths.each_ref().map(|path| stage(path));
    fs::create_dir(&paths[2]).unwrap();
    Staged::commit_together(staged).unwrap_err();
    assert_eq!(read_text(&paths[0]).unwrap(), "first");
    assert_eq!(entries(folder.path()), 2);

    fs::remove_dir(&paths[2]).unwrap();
    Staged::commit_together(paths.each_ref().map(|path| stage(path))).unwrap();
    for path in &paths {
        assert_eq!(read_text(path).unwrap(), "second");
    }
    assert_eq!(entries(folder.path()), 3);
}

#[test]
fn a_claim_keeps_others_out_and_an_unused_one_leaves_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let output = Output::new(folder.path().join("new/folders/index"));
    let claim = output.claim(&Silent).unwrap();
    assert_eq!(output.claim(&Silent).unwrap_err().kind(), ErrorKind::Exists);
    drop(claim);
    assert_eq!(entries(folder.path()), 0);

    let claim = output.claim(&Silent).unwrap();
    claim.write(|out| out.write_all(b"whole")).unwrap();
    drop(claim);
    let message = output.claim(&Silent).unwrap_err().to_string();
    assert!(message.contains("already exists"), "{message}");
}

#[test]
fn updates_at_the_same_time_take_turns() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("tally");
    write(&path, "").unwrap();
    let add_a_mark = || {
        let claim = Output::new(&path).force(true).claim(&Silent).unwrap();
        let marks = read_text(claim.path()).unwrap();
        claim.write(|out| write!(out, "{marks}|")).unwrap();
    };
    thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(add_a_mark);
        }
    });
    assert_eq!(read_text(&path).unwrap().len(), 8);
    assert_eq!(entries(folder.path()), 1);
}

#[test]
fn an_input_is_never_an_output_however_it_is_spelled() {
    let folder = tempfile::tempdir().unwrap();
    let model = folder.path().join("run/model");
    write(&model, "weights").unwrap();
    let output = Output::new(folder.path().join("run/../run/model")).force(true);
    let message = output.reading([&model]).claim(&Silent).unwrap_err();
    assert!(message.to_string().contains("is also an input"));
}

#[cfg(unix)]
#[test]
fn links_and_permissions_stay() {
    use std::os::unix::fs::{PermissionsExt, symlink};

    let folder = tempfile::tempdir().unwrap();
    let real = folder.path().join("real");
    let link = folder.path().join("link");
    symlink("real", &link).unwrap();
    write(&link, "first").unwrap();
    fs::set_permissions(&real, fs::Permissions::from_mode(0o640)).unwrap();
    write(&link, "second").unwrap();
    assert!(link.is_symlink());
    assert_eq!(read_text(&real).unwrap(), "second");
    let mode = fs::metadata(&real).unwrap().permissions().mode();
    assert_eq!(mode & 0o777, 0o640);

    let _claim = Output::new(&link).force(true).claim(&Silent).unwrap();
    let message = Output::new(&real).claim(&Silent).unwrap_err().to_string();
    assert!(message.contains("another process"), "{message}");
}

#[cfg(unix)]
#[test]
fn a_pipe_is_written_to_and_not_replaced() {
    let folder = tempfile::tempdir().unwrap();
    let pipe = folder.path().join("pipe");
    let made = std::process::Command::new("mkfifo").arg(&pipe).status();
    assert!(made.unwrap().success());
    let claim = Output::new(&pipe).claim(&Silent).unwrap();
    let reader = thread::spawn(move || fs::read_to_string(pipe).unwrap());
    claim.write(|out| out.write_all(b"rows")).unwrap();
    assert!(!claim.path().is_file());
    assert_eq!(reader.join().unwrap(), "rows");
}
