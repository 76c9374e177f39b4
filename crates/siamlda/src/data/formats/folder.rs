//! Folders of image files.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use super::layout::Layout;
use super::{extension, first_bytes};
use crate::data::Dataset;
use crate::data::classes::{Labels, natural_order};
use crate::data::image::has_image_signature;
use crate::data::problems::examples;
use crate::{Error, ErrorKind, Monitor, Result};

const IMAGE_EXTENSIONS: [&str; 15] = [
    "png", "jpg", "jpeg", "jpe", "jfif", "tif", "tiff", "btf", "webp", "bmp", "pnm", "pbm", "pgm",
    "ppm", "pam",
];
/// Images that a user would expect to count, so that passing over them deserves a warning.
const UNSUPPORTED_EXTENSIONS: [&str; 17] = [
    "gif", "heic", "heif", "avif", "jxl", "jp2", "dcm", "nii", "czi", "nd2", "lif", "fits", "exr",
    "psd", "cr2", "nef", "dng",
];
/// What archivers, file servers and editors leave behind, besides names that start with a dot.
const LITTER: [&str; 5] = [
    "__MACOSX",
    "__pycache__",
    "@eaDir",
    "$RECYCLE.BIN",
    "System Volume Information",
];

/// The files under a folder, in natural order.
#[derive(Default)]
pub(super) struct Listing {
    pub(super) images: Vec<PathBuf>,
    pub(super) others: Vec<PathBuf>,
}

pub(super) fn list(root: &Path, monitor: &dyn Monitor) -> Result<Listing> {
    let walk = WalkDir::new(root)
        .follow_links(true)
        .min_depth(1)
        .sort_by(|left, right| {
            natural_order(
                &left.file_name().to_string_lossy(),
                &right.file_name().to_string_lossy(),
            )
        });
    let mut listing = Listing::default();
    for (count, entry) in walk
        .into_iter()
        .filter_entry(|entry| !is_litter(entry.file_name()))
        .enumerate()
    {
        if count % 1024 == 1023 && monitor.should_stop() {
            return Err(Error::new(ErrorKind::Interrupted, "interrupted"));
        }
        let path = match entry {
            Ok(entry) if entry.file_type().is_file() => entry.into_path(),
            Ok(_) => continue,
            Err(error) if error.loop_ancestor().is_some() => continue,
            Err(error) => {
                let path = error.path().unwrap_or(root).to_owned();
                match error.into_io_error() {
                    _ if path.file_name().is_some_and(is_litter) => continue,
                    // A link to a missing image stays, to be reported with the other bad files.
                    _ if path.is_symlink() && has_image_extension(&path) => path,
                    Some(cause) => return Err(Error::io(&path, cause)),
                    None => continue,
                }
            }
        };
        if is_image(&path) {
            listing.images.push(path)
        } else {
            listing.others.push(path)
        }
    }
    Ok(listing)
}

pub(super) fn open(root: &Path, listing: Listing, monitor: &dyn Monitor) -> Result<Dataset> {
    let unsupported = listing
        .others
        .iter()
        .filter(|path| is_unsupported_image(path));
    let unsupported: Vec<String> = unsupported.map(|path| path.display().to_string()).collect();
    if !unsupported.is_empty() {
        monitor.warn(format!(
            "passed over, until converted to PNG or TIFF: {}",
            examples(&unsupported)
        ));
    }

    // The layout is found from the folders, of which there are far fewer than images.
    let mut folders: Vec<Vec<String>> = Vec::new();
    let mut folder_of_image = Vec::with_capacity(listing.images.len());
    for run in listing
        .images
        .chunk_by(|left, right| left.parent() == right.parent())
    {
        let inside = run[0]
            .parent()
            .and_then(|folder| folder.strip_prefix(root).ok())
            .unwrap_or(Path::new(""));
        folder_of_image.extend(std::iter::repeat_n(folders.len(), run.len()));
        folders.push(
            inside
                .iter()
                .map(|name| name.to_string_lossy().into_owned())
                .collect(),
        );
    }
    let layout = Layout::find(&folders);
    let labels = Labels::from_names(
        folder_of_image
            .iter()
            .map(|&folder| &layout.classes[folder]),
    );
    Ok(Dataset::from_source(listing.images)
        .labelled(labels.map_err(|error| error.about(root.display()))?)?
        .with_splits(|index| layout.splits[folder_of_image[index]])
        .described(format!("{}: {}", root.display(), layout.description)))
}

pub(super) fn has_image_extension(path: &Path) -> bool {
    IMAGE_EXTENSIONS.contains(&extension(path).as_str())
}

pub(super) fn is_unsupported_image(path: &Path) -> bool {
    UNSUPPORTED_EXTENSIONS.contains(&extension(path).as_str())
}

pub(super) fn starts_as_image(path: &Path) -> bool {
    path.is_file() && first_bytes(path, 16).is_ok_and(|start| has_image_signature(&start))
}

/// Content decides only where the name says nothing: `a.png.bak` is no sample, but `frame.0001` may
/// be.
fn is_image(path: &Path) -> bool {
    has_image_extension(path)
        || !extension(path).starts_with(char::is_alphabetic) && starts_as_image(path)
}

fn is_litter(name: &OsStr) -> bool {
    name.as_encoded_bytes().starts_with(b".") || LITTER.iter().any(|litter| name == *litter)
}
