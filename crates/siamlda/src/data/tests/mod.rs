//! Tests that write small files and open them as a user would.

mod arrays;
mod as_saved;
mod benchmarks;
mod folders;
mod folds;
mod fuzzing;
mod groups;
mod manifests;
mod near_duplicates;
mod preparing;
mod published;
mod shards;
mod tables;

use std::path::{Path, PathBuf};
use std::sync::Mutex;

use super::{DataOptions, Dataset, Split};
use crate::base::rng::Rng;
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

/// Keeps the notes and warnings.
#[derive(Default)]
struct Listener(Mutex<String>);

impl Listener {
    fn heard(&self) -> String {
        self.0.lock().unwrap().clone()
    }
}

impl Monitor for Listener {
    fn event(&self, event: Event<'_>) {
        if let Event::Note(text) | Event::Warning(text) = event {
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
fn open_with(path: impl AsRef<Path>, options: &DataOptions) -> Dataset {
    Dataset::open_with(path, options, &Silent).unwrap()
}

#[track_caller]
fn refusal_with(path: impl AsRef<Path>, options: &DataOptions) -> String {
    Dataset::open_with(path, options, &Silent)
        .unwrap_err()
        .to_string()
}

/// What `check` prints.
#[track_caller]
fn checked(path: impl AsRef<Path>, options: &DataOptions) -> String {
    Dataset::check(path, options, &Silent)
        .unwrap()
        .1
        .to_string()
}

fn grouped_by(text: &str) -> DataOptions {
    DataOptions {
        group: text.parse().unwrap(),
        ..DataOptions::default()
    }
}

fn no_guess() -> DataOptions {
    DataOptions {
        no_guess: true,
        ..DataOptions::default()
    }
}

/// A PNG of colour noise, which has as many colours as a photograph.
fn photo(seed: usize) -> Vec<u8> {
    let mut rng = Rng::new(0, "photo").at(seed);
    let values = (0..8 * 8 * 3).map(|_| rng.below(256) as u8).collect();
    let image = Image::from_u8(8, 8, 3, values).unwrap();
    image.thumbnail_png(&Preprocess::unit(8, 8, 3), 8).unwrap()
}

/// Each image as `split:class`.
fn places(data: &Dataset) -> Vec<String> {
    let place = |(class, split): (&str, Option<Split>)| match split {
        Some(split) => format!("{split}:{class}"),
        None => format!(":{class}"),
    };
    labels(data)
        .into_iter()
        .zip(splits(data))
        .map(place)
        .collect()
}

fn group_names(data: &Dataset) -> Vec<&str> {
    (0..data.len())
        .map(|index| data.group_name(index).unwrap_or(""))
        .collect()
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
