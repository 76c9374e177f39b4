//! CIFAR-10's binary version: each record is a label byte, then a red, a green and a blue plane of
//! 32×32.

use std::path::{Path, PathBuf};

use super::array::{Array, Dtype, RowLayout};
use super::{class_names, lowercase_name};
use crate::Result;
use crate::data::classes::Labels;
use crate::data::{Dataset, Split};

const CLASSES: [&str; 10] = [
    "airplane",
    "automobile",
    "bird",
    "cat",
    "deer",
    "dog",
    "frog",
    "horse",
    "ship",
    "truck",
];
const IMAGE: RowLayout = RowLayout {
    element: Dtype::BYTE,
    shape: [32, 32, 3],
    strides: [32, 1, 32 * 32],
    is_vector: false,
};

pub(super) fn is_batch(name: &str) -> bool {
    name.starts_with("data_batch") || name.starts_with("test_batch")
}

pub(super) fn open(batches: &[PathBuf]) -> Result<Dataset> {
    let parts: Vec<Dataset> = batches
        .iter()
        .map(|path| open_batch(path))
        .collect::<Result<_>>()?;
    Ok(Dataset::concat(&parts))
}

fn open_batch(path: &Path) -> Result<Dataset> {
    let names = class_names(&path.with_file_name("batches.meta.txt"), &CLASSES)?;
    let split = Split::within(&lowercase_name(path)).unwrap_or(Split::Train);
    let images = Array::filling(path, "CIFAR-10", IMAGE, 1)?;
    let labels = Labels::from_numbers(&images.prefixes()?, 0, &names);
    Ok(Dataset::from_source(images)
        .labelled(labels.map_err(|error| error.about(path.display()))?)?
        .with_splits(|_| Some(split))
        .with_benchmark((names == CLASSES).then_some("cifar10")))
}
