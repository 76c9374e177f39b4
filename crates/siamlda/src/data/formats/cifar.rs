//! CIFAR-10's binary version: each record is a label byte, then a red, a green and a blue plane of
//! 32×32.

use std::path::{Path, PathBuf};

use super::array::{Array, Dtype, RowLayout};
use super::{class_names, lowercase_name};
use crate::Result;
use crate::base::error::ensure;
use crate::data::classes::Labels;
use crate::data::limits::check_count;
use crate::data::store::Store;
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
const RECORD_BYTES: u64 = 1 + 3 * 32 * 32;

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
    let store = Store::open(path)?;
    let data = read_records(path, store, &names).map_err(|error| error.about(path.display()))?;
    Ok(data
        .with_splits(|_| Some(split))
        .with_benchmark((names == CLASSES).then_some("cifar10")))
}

fn read_records(path: &Path, store: Store, class_names: &[String]) -> Result<Dataset> {
    let size = store.len();
    let count = size / RECORD_BYTES;
    ensure!(
        count > 0 && size.is_multiple_of(RECORD_BYTES),
        "is cut off or not CIFAR-10: its {size} bytes are not whole records of {RECORD_BYTES}; \
         copy it again"
    );
    check_count(count)?;
    let label = |row: u64| Ok(store.read(row * RECORD_BYTES, 1)?[0].into());
    let numbers: Vec<i64> = (0..count).map(label).collect::<Result<_>>()?;
    let labels = Labels::from_numbers(&numbers, 0, class_names)?;
    let name = path.display().to_string();
    // The pixels start after the label byte.
    let images = Array::spaced(name, store, IMAGE, count, 1, RECORD_BYTES)?;
    Dataset::from_source(images).labelled(labels)
}
