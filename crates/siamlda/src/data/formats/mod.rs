//! One file a format, and the choice between them.

mod array;
mod cifar;
mod folder;
pub(super) mod idx;
mod layout;
mod manifest;
mod npy;
mod numpy;
mod parquet;
mod stl;

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use super::problems::examples;
use super::{Dataset, Split};
use crate::base::files;
use crate::{Error, Monitor, Result};

const EXPECTED: &str = "give a folder of class folders, a CSV manifest, .npy, .npz or Parquet \
                        files, or the binary files of MNIST, CIFAR-10 or STL-10";

/// A kind of file that holds or lists many images.
#[derive(Clone, Copy, PartialEq)]
enum Format {
    Idx,
    Cifar,
    Stl,
    Numpy,
    Parquet,
    Manifest,
}

impl Format {
    fn of(path: &Path) -> Option<Self> {
        let name = lowercase_name(path);
        match extension(path).as_str() {
            "npy" | "npz" => Some(Self::Numpy),
            "parquet" => Some(Self::Parquet),
            "csv" | "tsv" | "tab" | "txt" => Some(Self::Manifest),
            "bin" if stl::is_images(&name) => Some(Self::Stl),
            "bin" if cifar::is_batch(&name) => Some(Self::Cifar),
            _ if idx::is_images(&name) => Some(Self::Idx),
            _ => None,
        }
    }

    /// Whether such a file is the data of the folder `root`. Beside image files only a publisher's
    /// own files are, since any other array or table there is more likely a result.
    fn stands_for(self, root: &Path, path: &Path, beside_images: bool) -> bool {
        match self {
            Self::Idx | Self::Cifar | Self::Stl => !beside_images || path.parent() == Some(root),
            Self::Parquet => !beside_images || lowercase_name(path).contains("-of-"),
            Self::Numpy => !beside_images,
            Self::Manifest => false,
        }
    }

    /// Opens `files`, which are all that `root` holds in this format.
    fn open(self, root: &Path, files: &[PathBuf]) -> Result<Dataset> {
        let (data, layout) = match self {
            Self::Idx => (idx::open(files)?, "IDX files"),
            Self::Cifar => (cifar::open(files)?, "CIFAR-10 binary files"),
            Self::Stl => (stl::open(files)?, "STL-10 binary files"),
            Self::Numpy => (numpy::open(root, files)?, "NumPy arrays"),
            Self::Parquet => (parquet::open(files)?, "Parquet"),
            Self::Manifest => (manifest::open(root)?, "a manifest"),
        };
        Ok(data.described(format!("{}: {layout}", root.display())))
    }
}

/// Opens a file or folder that exists. Labels are optional.
pub(super) fn open(path: &Path, monitor: &dyn Monitor) -> Result<Dataset> {
    if path.is_dir() {
        return open_folder(path, monitor);
    }
    match Format::of(path) {
        Some(format) => format.open(path, &[path.to_owned()]),
        None if is_single_image(path) => Ok(Dataset::from_paths(vec![path.to_owned()])),
        None => Err(Error::file(
            path,
            format_args!("is not in a format that can be read; {}", advice(path)),
        )),
    }
}

/// Whether `path` is one image. A missing or damaged one counts, so that it is reported with the
/// other bad files.
pub(super) fn is_single_image(path: &Path) -> bool {
    !path.is_dir()
        && Format::of(path).is_none()
        && (folder::has_image_extension(path) || folder::starts_as_image(path))
}

/// The cure for data without labels.
pub(super) fn how_to_label(path: &Path) -> &'static str {
    match Format::of(path) {
        Some(Format::Idx | Format::Stl) => "put the file of labels beside it",
        Some(Format::Numpy) => {
            "save them as y beside x in a .npz, or as NAME.labels.npy or NAME.labels.csv beside \
             NAME.npy"
        }
        Some(Format::Parquet | Format::Manifest) => "it needs a column named label",
        _ => {
            "put each class's images in a folder named after the class, or give a CSV file with \
             columns path,label"
        }
    }
}

fn open_folder(root: &Path, monitor: &dyn Monitor) -> Result<Dataset> {
    let listing = folder::list(root, monitor)?;
    let containers = listing
        .others
        .iter()
        .filter_map(|path| Some((Format::of(path)?, path)));
    let containers: Vec<(Format, &PathBuf)> = containers
        .filter(|(format, path)| format.stands_for(root, path, !listing.images.is_empty()))
        .collect();
    let Some(&(format, first)) = containers.first() else {
        return match listing.images.is_empty() {
            false => folder::open(root, listing, monitor),
            true => Err(nothing_found(root, &listing.others)),
        };
    };
    if let Some((_, other)) = containers
        .iter()
        .find(|(kind, path)| *kind != format || home(*kind, path) != home(format, first))
    {
        let (first, other) = (first.display(), other.display());
        return Err(Error::file(
            root,
            format_args!("holds more than one data set ({first} and {other}); name one"),
        ));
    }
    format.open(
        root,
        &containers
            .into_iter()
            .map(|(_, path)| path.clone())
            .collect::<Vec<_>>(),
    )
}

/// The folder that the files of one data set share. Parquet shards may sit one level down, in a
/// folder for each split.
fn home(format: Format, path: &Path) -> Option<&Path> {
    let folder = path.parent()?;
    let is_split_folder =
        format == Format::Parquet && Split::from_word(&lowercase_name(folder)).is_some();
    if is_split_folder {
        folder.parent()
    } else {
        Some(folder)
    }
}

fn nothing_found(root: &Path, others: &[PathBuf]) -> Error {
    let Some(first) = others.first() else {
        return Error::file(root, format_args!("is empty; {EXPECTED}"));
    };
    let names: Vec<String> = others
        .iter()
        .map(|path| {
            path.strip_prefix(root)
                .unwrap_or(path)
                .display()
                .to_string()
        })
        .collect();
    let advice = others
        .iter()
        .map(|path| advice(path))
        .find(|advice| *advice != EXPECTED)
        .unwrap_or(advice(first));
    Error::file(
        root,
        format_args!(
            "holds no images that can be read, only {}; {advice}",
            examples(&names)
        ),
    )
}

fn advice(path: &Path) -> &'static str {
    let name = lowercase_name(path);
    match extension(path).as_str() {
        "csv" | "tsv" => "if a table lists the images, give that file rather than its folder",
        "xlsx" | "xls" | "ods" | "numbers" => "save the sheet as CSV",
        "zip" | "tar" | "tgz" | "7z" | "rar" => "unpack the archive first",
        "gz" if name.ends_with(".tar.gz") => "unpack the archive first",
        "pkl" | "pickle" | "pt" | "pth" => {
            "pickles are never loaded, since they can run code; use numpy.savez"
        }
        "" if name.starts_with("data_batch") => {
            "this is CIFAR-10's Python version; use its binary version"
        }
        _ if name.contains("labels") && name.contains("idx") => {
            "give the file of images, or the folder with both"
        }
        _ if folder::is_unsupported_image(path) => "convert the images to PNG or TIFF",
        _ => EXPECTED,
    }
}

fn lowercase_name(path: &Path) -> String {
    path.file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .to_lowercase()
}

fn extension(path: &Path) -> String {
    path.extension()
        .unwrap_or_default()
        .to_string_lossy()
        .to_lowercase()
}

/// The first `count` bytes of a file, or fewer if it ends.
fn first_bytes(path: &Path, count: u64) -> Result<Vec<u8>> {
    let mut start = Vec::new();
    File::open(path)
        .and_then(|file| file.take(count).read_to_end(&mut start))
        .map_err(|cause| Error::io(path, cause))?;
    Ok(start)
}

/// The class names in a text file, one a line, or `usual` if there is no such file.
fn class_names(path: &Path, usual: &[&str]) -> Result<Vec<String>> {
    if !path.exists() {
        return Ok(usual.iter().map(|&name| name.to_owned()).collect());
    }
    Ok(files::read_text(path)?
        .lines()
        .map(str::trim)
        .filter(|name| !name.is_empty())
        .map(String::from)
        .collect())
}
