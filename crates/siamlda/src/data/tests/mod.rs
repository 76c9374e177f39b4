//! Tests that write small files and open them as a user would.

mod arrays;
mod benchmarks;
mod folders;
mod fuzzing;
mod manifests;
mod preparing;
mod shards;

use std::path::{Path, PathBuf};
use std::sync::Mutex;

use super::{Dataset, Split};
use crate::data::image::{Image, Pixels, Preprocess};
use crate::{Event, Monitor, Silent};

struct Scratch(tempfile::TempDir);

impl Scratch {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// A folder with a different image at each path.
    fn with_images(paths: &[&str]) -> Self {
        let scratch = Self::new();
        for (path, shade) in paths.iter().zip(0..) {
            scratch.write(path, png(shade));
        }
        scratch
    }

    fn root(&self) -> &Path {
        self.0.path()
    }

    fn write(&self, name: &str, bytes: impl AsRef<[u8]>) -> PathBuf {
        let path = self.root().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(&path, bytes).unwrap();
        path
    }
}

/// Keeps the warnings.
#[derive(Default)]
struct Listener(Mutex<String>);

impl Monitor for Listener {
    fn event(&self, event: Event<'_>) {
        if let Event::Warning(text) = event {
            self.0.lock().unwrap().push_str(text);
        }
    }
}

fn flat(shade: u8) -> Image {
    Image::from_u8(4, 4, 1, vec![shade; 16]).unwrap()
}

fn png(shade: u8) -> Vec<u8> {
    flat(shade)
        .thumbnail_png(&Preprocess::unit(4, 4, 1), 4)
        .unwrap()
}

#[track_caller]
fn open(path: impl AsRef<Path>) -> Dataset {
    Dataset::open(path, &Silent).unwrap()
}

#[track_caller]
fn refusal(path: impl AsRef<Path>) -> String {
    Dataset::open(path, &Silent).unwrap_err().to_string()
}

#[track_caller]
fn assert_mentions(message: &str, parts: &[&str]) {
    for part in parts {
        assert!(message.contains(part), "{part:?} is not in {message:?}");
    }
}

/// The class name of each image.
fn labels(data: &Dataset) -> Vec<&str> {
    (0..data.len())
        .map(|index| data.label(index).map_or("", |label| &data.classes()[label]))
        .collect()
}

fn splits(data: &Dataset) -> Vec<Option<Split>> {
    (0..data.len()).map(|index| data.split_of(index)).collect()
}

fn bytes_of(data: &Dataset, index: usize) -> Vec<u8> {
    match data.image(index).unwrap().pixels() {
        Pixels::U8(values) => values.clone(),
        other => panic!("expected 8 bits, not {}", other.depth()),
    }
}
