//! One file a format, and the choice between them.

mod annotations;
mod array;
mod bare_ids;
mod cifar;
mod folder;
pub(super) mod idx;
mod layout;
mod listing;
mod manifest;
mod masks;
mod npy;
mod numpy;
mod parquet;
mod shard_splits;
mod split_folders;
mod stl;
mod tables_inside;

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use self::listing::Listing;
use super::names::{as_text, below, counted, examples};
use super::opener::Opener;
use super::remarks::ProblemKind;
use super::workbook::is_workbook;
use super::{Dataset, Grouping, Split};
use crate::base::error::ensure;
use crate::base::files;
use crate::{Error, Result};

const EXPECTED: &str = "give a folder of class folders, a CSV manifest, .npy, .npz or Parquet \
                        files, or the binary files of MNIST, CIFAR-10 or STL-10";

/// A kind of file that holds or lists many images.
#[derive(Clone, Copy, PartialEq)]
enum DataFormat {
    Idx,
    Cifar,
    Stl,
    Numpy,
    Parquet,
    Manifest,
}

impl DataFormat {
    fn of(path: &Path) -> Option<Self> {
        let name = lowercase_name(path);
        match extension(path).as_str() {
            "npy" | "npz" => Some(Self::Numpy),
            "parquet" => Some(Self::Parquet),
            "csv" | "tsv" | "tab" | "txt" => Some(Self::Manifest),
            _ if is_workbook(path) => Some(Self::Manifest),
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
    fn open(self, root: &Path, files: &[PathBuf], opener: &mut Opener<'_>) -> Result<Dataset> {
        let (data, layout) = match self {
            Self::Idx => (idx::open(files)?, "IDX files"),
            Self::Cifar => (cifar::open(files)?, "CIFAR-10 binary files"),
            Self::Stl => (stl::open(files)?, "STL-10 binary files"),
            Self::Numpy => (numpy::open(root, files)?, "NumPy arrays"),
            Self::Parquet => {
                let label_column = opener.options.label_column.as_deref();
                opener.read_a_table |= label_column.is_some();
                (parquet::open(files, label_column)?, "Parquet")
            }
            Self::Manifest => (manifest::open(root, opener)?.data, "a manifest"),
        };
        let data = data.described(format!("{}: {layout}", as_text(root)));
        if self == Self::Manifest {
            Ok(data)
        } else {
            group_rows(data, opener)
        }
    }
}

/// Applies the `group` option to the rows of arrays, whose only path is `file#row`.
pub(super) fn group_rows(data: Dataset, opener: &mut Opener<'_>) -> Result<Dataset> {
    ensure!(
        opener.options.group != Grouping::Folder,
        "{}: `group=folder` needs image files in folders; give these rows a column or array of \
         groups",
        data.origin()
    );
    let file_and_row = |index| {
        vec![as_text(
            Path::new(&data.name(index)).file_name().unwrap_or_default(),
        )]
    };
    opener.group_by_path(data.clone(), file_and_row)
}

/// Opens a file or folder that exists. Labels are optional.
pub(super) fn open(path: &Path, opener: &mut Opener<'_>) -> Result<Dataset> {
    if path.is_dir() {
        return open_folder(path, opener);
    }
    match DataFormat::of(path) {
        Some(format) => format.open(path, &[path.to_owned()], opener),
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
        && DataFormat::of(path).is_none()
        && (listing::has_image_extension(path) || listing::starts_as_image(path))
}

/// The cure for data without labels.
pub(super) fn how_to_label(path: &Path) -> &'static str {
    match DataFormat::of(path) {
        Some(DataFormat::Idx | DataFormat::Stl) => "put the file of labels beside it",
        Some(DataFormat::Numpy) => {
            "save them as y beside x in a .npz, or as NAME.labels.npy or NAME.labels.csv beside \
             NAME.npy"
        }
        Some(DataFormat::Parquet | DataFormat::Manifest) => {
            "it needs a column named label, or the name of another in `label_column=`"
        }
        _ => {
            "put each class's images in a folder named after the class, or give a CSV file with \
             columns path,label. To train on good parts alone, give `good=good`"
        }
    }
}

fn open_folder(root: &Path, opener: &mut Opener<'_>) -> Result<Dataset> {
    let listing = Listing::of(root, opener)?;
    let beside_images = !listing.images.is_empty();
    let mut containers: Vec<(DataFormat, &PathBuf)> = listing
        .others
        .iter()
        .filter_map(|path| Some((DataFormat::of(path)?, path)))
        .filter(|(format, path)| format.stands_for(root, path, beside_images))
        .collect();
    if !opener.options.no_guess {
        let shards = containers
            .iter()
            .filter(|(format, _)| *format == DataFormat::Parquet);
        let shards: Vec<&PathBuf> = shards.map(|&(_, path)| path).collect();
        let others = shard_splits::of_other_splits(&shards, &mut opener.remarks);
        containers.retain(|(_, path)| !others.contains(path));
    }
    let Some(&(format, first)) = containers.first() else {
        if !beside_images {
            return Err(nothing_found(root, &listing, opener));
        }
        return folder::open(root, listing, opener);
    };
    for &(kind, other) in &containers {
        ensure!(
            kind == format && home(kind, other) == home(format, first),
            "{}: holds more than one data set ({} and {}); name one",
            root.display(),
            first.display(),
            other.display()
        );
    }
    if beside_images {
        let names: Vec<String> = listing.images.iter().map(as_text).collect();
        let message = format!(
            "the data is {}, so {} beside it went unread: {}",
            as_text(first),
            counted(names.len(), "image file"),
            examples(&names)
        );
        opener.remarks.problem(ProblemKind::NotRead, message, names);
    }
    let files: Vec<PathBuf> = containers.iter().map(|&(_, path)| path.clone()).collect();
    format.open(root, &files, opener)
}

/// The folder that the files of one data set share. Parquet shards may sit one level down, in a
/// folder for each split.
fn home(format: DataFormat, path: &Path) -> Option<&Path> {
    let folder = path.parent()?;
    let is_split_folder =
        format == DataFormat::Parquet && Split::from_word(&lowercase_name(folder)).is_some();
    if is_split_folder {
        folder.parent()
    } else {
        Some(folder)
    }
}

fn nothing_found(root: &Path, listing: &Listing, opener: &Opener<'_>) -> Error {
    if listing.excluded > 0 {
        let patterns = opener.options.exclude.join(", ");
        return Error::file(root, format_args!("`exclude=` leaves no image: {patterns}"));
    }
    if listing.others.is_empty() {
        return Error::file(root, format_args!("is empty; {EXPECTED}"));
    }
    let files = listing.others.iter();
    let names: Vec<String> = files
        .clone()
        .map(|path| below(root, path).join("/"))
        .collect();
    let advice = files
        .map(|path| advice(path))
        .find(|&advice| advice != EXPECTED);
    let names = examples(&names);
    let advice = advice.unwrap_or(EXPECTED);
    Error::file(
        root,
        format_args!("holds no images that can be read, only {names}; {advice}"),
    )
}

fn advice(path: &Path) -> &'static str {
    let name = lowercase_name(path);
    match extension(path).as_str() {
        "csv" | "tsv" | "xlsx" | "xls" | "ods" => {
            "if a table lists the images, give that file rather than its folder"
        }
        "xlsb" | "numbers" => "save the sheet as CSV",
        _ if listing::is_archive(path) => "unpack the archive first",
        _ if listing::is_video(path) => {
            "save the video's frames as images first, as `ffmpeg -i VIDEO frames/%05d.png` does"
        }
        "pkl" | "pickle" | "pt" | "pth" => {
            "pickles are never loaded, since they can run code; use numpy.savez"
        }
        "" if name.starts_with("data_batch") => {
            "this is CIFAR-10's Python version; use its binary version"
        }
        _ if name.contains("labels") && name.contains("idx") => {
            "give the file of images, or the folder with both"
        }
        _ if listing::has_unsupported_extension(path) => "convert the images to PNG or TIFF",
        _ if listing::starts_as_image(path) => {
            "give the images their usual extension, such as .png"
        }
        _ => EXPECTED,
    }
}

fn lowercase_name(path: &Path) -> String {
    path.file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .to_lowercase()
}

/// The name without its extension.
fn stem(path: &Path) -> String {
    as_text(path.file_stem().unwrap_or_default())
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
