//! STL-10's binary version: 96×96 colour planes stored column by column, and labels from 1 in a
//! second file.

use std::path::{Path, PathBuf};

use super::array::{Array, Dtype, RowLayout};
use super::{class_names, lowercase_name};
use crate::Result;
use crate::base::error::ensure;
use crate::data::classes::Labels;
use crate::data::store::Store;
use crate::data::{Dataset, Split};

const CLASSES: [&str; 10] = [
    "airplane", "bird", "car", "cat", "deer", "dog", "horse", "monkey", "ship", "truck",
];
const IMAGE: RowLayout = RowLayout {
    element: Dtype::BYTE,
    shape: [96, 96, 3],
    strides: [1, 96, 96 * 96],
    is_vector: false,
};
const IMAGES_SUFFIX: &str = "_x.bin";

pub(super) fn is_images(name: &str) -> bool {
    name.ends_with(IMAGES_SUFFIX)
}

pub(super) fn open(image_files: &[PathBuf]) -> Result<Dataset> {
    // The 100,000 images without labels are opened only when named.
    let is_unlabelled = |path: &Path| lowercase_name(path).starts_with("unlabel");
    let mut files: Vec<&PathBuf> = image_files
        .iter()
        .filter(|path| image_files.len() == 1 || !is_unlabelled(path))
        .collect();
    files.sort_by_key(|path| Split::within(&lowercase_name(path)));
    let parts: Vec<Dataset> = files
        .iter()
        .map(|path| open_part(path, image_files.len() > 1))
        .collect::<Result<_>>()?;
    Ok(Dataset::concat(&parts))
}

fn open_part(path: &Path, needs_labels: bool) -> Result<Dataset> {
    let array = Array::filling(path, "STL-10", IMAGE, 0)?;
    let split = Split::within(&lowercase_name(path));
    let data = Dataset::from_source(array).with_splits(|_| split);

    let file_name = path.file_name().unwrap_or_default().to_string_lossy();
    let prefix = file_name.rsplit_once('_').map_or("", |(prefix, _)| prefix);
    let labels_path = path.with_file_name(format!("{prefix}_y.bin"));
    if !needs_labels && !labels_path.exists() {
        return Ok(data);
    }
    let labels_name = labels_path.display();
    let labels = Store::open(&labels_path)?;
    ensure!(
        labels.len() == data.len() as u64,
        "{labels_name} has {} labels, but {} has {} images",
        labels.len(),
        path.display(),
        data.len()
    );
    let bytes = labels.read(0, data.len())?;
    let numbers: Vec<i64> = bytes.iter().map(|&byte| byte.into()).collect();
    let names = class_names(&path.with_file_name("class_names.txt"), &CLASSES)?;
    let labels =
        Labels::from_numbers(&numbers, 1, &names).map_err(|error| error.about(&labels_name))?;
    Ok(data
        .labelled(labels)?
        .with_benchmark((names == CLASSES).then_some("stl10")))
}
