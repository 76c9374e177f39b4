//! The files under a folder, and which of them are images.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use walkdir::{DirEntry, WalkDir};

use super::{extension, first_bytes};
use crate::data::classes::natural_order;
use crate::data::image::has_image_signature;
use crate::data::names::{as_text, counted, examples};
use crate::data::opener::Opener;
use crate::data::remarks::{ProblemKind, Remarks};
use crate::{Error, Result};

const IMAGE_EXTENSIONS: &str =
    "png jpg jpeg jpe jfif gif tif tiff btf webp bmp pnm pbm pgm ppm pam";
/// Images that a user would expect to count: from phones and the web, from scanners and
/// microscopes, and cameras' raw files.
const UNSUPPORTED_EXTENSIONS: &str = "heic heif hif avif jxl jxr jp2 j2k jpf jpx svg ico tga pcx \
    psd xcf dds qoi exr hdr pfm sgi ras dcm dicom ima nii nrrd mha mhd mrc dm3 dm4 czi lsm nd2 \
    lif oib oir ims vsi svs ndpi scn mrxs fits fit fts raw dng cr2 cr3 crw nef nrw arw orf raf \
    rw2 pef srw";
const ARCHIVE_EXTENSIONS: &str = "zip tar tgz txz tbz2 7z rar";
const VIDEO_EXTENSIONS: &str = "mp4 m4v mov avi mkv webm wmv mpg mpeg mts m2ts flv 3gp";
/// What commonly lies beside every image, and need not be opened to see that it is none.
const SIDECAR_EXTENSIONS: [&str; 7] = ["txt", "xml", "json", "csv", "xmp", "npy", "mat"];
/// What archivers, file servers and editors leave behind, besides names that start with a dot.
const LITTER: [&str; 5] = [
    "__MACOSX",
    "__pycache__",
    "@eaDir",
    "$RECYCLE.BIN",
    "System Volume Information",
];
/// Enough for the signature of every format.
const SIGNATURE_BYTES: u64 = 16;

/// The files under a folder, in natural order.
#[derive(Default)]
pub(super) struct Listing {
    pub(super) images: Vec<PathBuf>,
    pub(super) others: Vec<PathBuf>,
    /// Links to nothing, which may have stood for a folder of images.
    broken_links: Vec<PathBuf>,
    /// The number of files that the user left out.
    pub(super) excluded: usize,
}

impl Listing {
    pub(super) fn of(root: &Path, opener: &mut Opener<'_>) -> Result<Self> {
        let by_name = |left: &DirEntry, right: &DirEntry| {
            let [left, right] = [left, right].map(DirEntry::file_name);
            natural_order(&left.to_string_lossy(), &right.to_string_lossy()).then(left.cmp(right))
        };
        let walk = WalkDir::new(root)
            .follow_links(true)
            .min_depth(1)
            .sort_by(by_name);
        let mut listing = Self::default();
        let entries = walk
            .into_iter()
            .filter_entry(|entry| !is_litter(entry.file_name()));
        for (count, entry) in entries.enumerate() {
            if count % 1024 == 1023 {
                opener.monitor.check_stop()?;
            }
            let (path, failure) = match entry {
                Ok(entry) if entry.file_type().is_file() => (entry.into_path(), None),
                Ok(_) => continue,
                Err(error) if error.loop_ancestor().is_some() => continue,
                Err(error) => (
                    error.path().unwrap_or(root).to_owned(),
                    error.into_io_error(),
                ),
            };
            if path != root && path.file_name().is_some_and(is_litter) {
                continue;
            }
            if opener.exclusions.leave_out(root, &path) {
                listing.excluded += 1;
                continue;
            }
            match failure {
                Some(cause) if !path.is_symlink() || path.exists() => {
                    return Err(Error::io(&path, cause));
                }
                // A link to a missing image stays, to be reported with the other bad files.
                _ if is_image(&path) => listing.images.push(path),
                Some(_) => listing.broken_links.push(path),
                None => listing.others.push(path),
            }
        }
        Ok(listing)
    }

    /// Lists what may be images and is not read.
    pub(super) fn report_unread(&self, remarks: &mut Remarks) {
        let mut unsupported = Vec::new();
        let mut misnamed = Vec::new();
        let mut archives = Vec::new();
        let mut videos = Vec::new();
        for path in &self.others {
            if has_unsupported_extension(path) {
                unsupported.push(as_text(path));
            } else if is_video(path) {
                videos.push(as_text(path));
            } else if is_archive(path) {
                // Beside a folder of its name, it has been unpacked.
                let unpacked = path.with_file_name(path.file_prefix().unwrap_or_default());
                archives.extend((!unpacked.is_dir()).then(|| as_text(path)));
            } else if !SIDECAR_EXTENSIONS.contains(&extension(path).as_str())
                && starts_as_image(path)
            {
                misnamed.push(as_text(path));
            }
        }
        let broken = self.broken_links.iter().map(as_text).collect();
        for (names, noun, reason) in [
            (unsupported, "image", "until converted to PNG or TIFF"),
            (misnamed, "image", "until given the usual extension"),
            (archives, "archive", "until unpacked"),
            (videos, "video", "until the frames are saved as images"),
            (broken, "link", "whose target is missing"),
        ] {
            if !names.is_empty() {
                let count = counted(names.len(), noun);
                let message = format!("passed over {count}, {reason}: {}", examples(&names));
                remarks.problem(ProblemKind::NotRead, message, names);
            }
        }
    }
}

/// Looks past the extension of a compressor, as in `scan.nii.gz` and `cats.tar.xz`.
fn is_packed_among(extensions: &str, path: &Path) -> bool {
    is_among(extensions, path)
        || is_among("gz bz2 xz zst", path) && is_among(extensions, &path.with_extension(""))
}

fn is_among(extensions: &str, path: &Path) -> bool {
    let extension = extension(path);
    extensions.split(' ').any(|known| known == extension)
}

pub(super) fn has_image_extension(path: &Path) -> bool {
    is_among(IMAGE_EXTENSIONS, path)
}

pub(super) fn has_unsupported_extension(path: &Path) -> bool {
    is_packed_among(UNSUPPORTED_EXTENSIONS, path)
}

pub(super) fn is_archive(path: &Path) -> bool {
    is_packed_among(ARCHIVE_EXTENSIONS, path)
}

pub(super) fn is_video(path: &Path) -> bool {
    is_among(VIDEO_EXTENSIONS, path)
}

pub(super) fn starts_as_image(path: &Path) -> bool {
    path.is_file() && first_bytes(path, SIGNATURE_BYTES).is_ok_and(|it| has_image_signature(&it))
}

/// Content decides only where the name says nothing: `a.png.bak` is no sample, but `frame.0001` may
/// be.
fn is_image(path: &Path) -> bool {
    has_image_extension(path)
        || !extension(path).starts_with(char::is_alphabetic) && starts_as_image(path)
}

fn is_litter(name: &OsStr) -> bool {
    // Excel keeps `~$labels.xlsx` beside a workbook that is open.
    matches!(name.as_encoded_bytes(), [b'.', ..] | [b'~', b'$', ..])
        || LITTER.iter().any(|litter| name == *litter)
}
