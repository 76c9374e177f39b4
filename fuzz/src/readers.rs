//! Each function hands bytes to one parser, through the public interface, and uses what it read.
//!
//! `crates/siamlda/tests/fuzz_readers.rs` includes this file, so the usual tests keep it working.

use std::fs;
use std::path::Path;
use std::sync::LazyLock;

use siamlda::{
    DataOptions, Dataset, Image, Index, Model, Precision, Result, Runtime, Settings, Silent,
};

/// A file of a few bytes may hold millions of empty images.
const MAX_IMAGES_READ: usize = 64;

static RUNTIME: LazyLock<Runtime> =
    LazyLock::new(|| Runtime::new(Some(1), Precision::F32).expect("a thread"));

pub fn idx(bytes: &[u8]) -> Result<()> {
    with_file("train-images-idx3-ubyte", bytes, |path| {
        let two_labels = [0, 0, 8, 1, 0, 0, 0, 2, 0, 1];
        let labels_path = path.with_file_name("train-labels-idx1-ubyte");
        fs::write(labels_path, two_labels).expect("a temporary file");
        read_images(&Dataset::open(path, &Silent)?)
    })
}

pub fn image(bytes: &[u8]) -> Result<()> {
    // The content decides the format, whatever the name.
    with_file("image.tif", bytes, |path| Image::open(path).map(drop))
}

pub fn index(bytes: &[u8]) -> Result<()> {
    let index = Index::from_bytes(bytes)?;
    index.search(&one_image()?, 1, &RUNTIME).map(drop)
}

/// The images are not read, since a changed path may name any file.
pub fn manifest(bytes: &[u8]) -> Result<()> {
    with_file("manifest.csv", bytes, |path| {
        Dataset::open(path, &Silent).map(drop)
    })
}

pub fn model(bytes: &[u8]) -> Result<()> {
    let model = Model::from_bytes(bytes)?;
    model.predict(&one_image()?, &RUNTIME).map(drop)
}

pub fn npy(bytes: &[u8]) -> Result<()> {
    with_file("images.npy", bytes, |path| {
        read_images(&Dataset::open_inputs(
            &[path.to_owned()],
            &DataOptions::default(),
            &Silent,
        )?)
    })
}

pub fn settings(bytes: &[u8]) -> Result<()> {
    with_file("config.toml", bytes, |path| Settings::read(path).map(drop))
}

fn with_file(name: &str, bytes: &[u8], read: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
    let folder = tempfile::tempdir().expect("a temporary folder");
    let path = folder.path().join(name);
    fs::write(&path, bytes).expect("a temporary file");
    read(&path)
}

fn read_images(data: &Dataset) -> Result<()> {
    for index in 0..data.len().min(MAX_IMAGES_READ) {
        data.image(index)?;
    }
    Ok(())
}

fn one_image() -> Result<Dataset> {
    let image = Image::from_u8(4, 4, 1, (0..16).collect())?;
    Ok(Dataset::from_images(vec![image]))
}
