//! IDX, the format of MNIST and Fashion-MNIST, plain or gzipped.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use flate2::read::MultiGzDecoder;

use super::array::{Array, Dtype, NumberKind, RowLayout};
use super::{first_bytes, lowercase_name};
use crate::base::error::ensure;
use crate::data::classes::Labels;
use crate::data::limits::check_count;
use crate::data::store::{Store, cut_off, damaged, damaged_by};
use crate::data::{Dataset, Split};
use crate::{Error, ErrorKind, Result};

const FASHION_CLASSES: [&str; 10] = [
    "T-shirt/top",
    "Trouser",
    "Pullover",
    "Dress",
    "Coat",
    "Sandal",
    "Shirt",
    "Sneaker",
    "Bag",
    "Ankle boot",
];

/// The two sets have the same file names and sizes, so the first labels of each file tell them
/// apart.
const FIRST_LABELS: [(&str, [u8; 12]); 4] = [
    ("mnist", [5, 0, 4, 1, 9, 2, 1, 3, 1, 4, 3, 5]),
    ("mnist", [7, 2, 1, 0, 4, 1, 4, 9, 5, 9, 0, 6]),
    ("fashion-mnist", [9, 0, 0, 3, 0, 2, 7, 2, 5, 5, 0, 9]),
    ("fashion-mnist", [9, 2, 1, 1, 6, 1, 4, 6, 5, 7, 4, 5]),
];

/// A word for the type and the rank, and one for each of at most four axes.
const MAX_HEADER_BYTES: u64 = 20;
const GZIP_SIGNATURE: &[u8] = b"\x1f\x8b";

pub(super) fn is_images(name: &str) -> bool {
    let name = name.trim_end_matches(".gz");
    name.contains("images")
        && name.contains("idx")
        && (name.ends_with("ubyte") || name.ends_with(".idx"))
}

/// `letters` for `emnist-letters-train-images-idx3-ubyte`, and `None` for other publishers' files.
fn emnist_set(path: &Path) -> Option<String> {
    let name = lowercase_name(path);
    Some(name.strip_prefix("emnist-")?.split('-').next()?.to_owned())
}

pub(super) fn open(image_files: &[PathBuf]) -> Result<Dataset> {
    // EMNIST comes as six data sets in one folder, in which one number means different classes.
    let first = &image_files[0];
    if let Some(other) = image_files
        .iter()
        .find(|it| emnist_set(it) != emnist_set(first))
    {
        let reason = format!(
            "is of another data set than {}; give each a folder",
            first.display()
        );
        return Err(Error::file(other, reason));
    }
    // torchvision keeps each file both packed and unpacked.
    let is_packed_copy = |path: &Path| {
        lowercase_name(path).ends_with(".gz") && image_files.contains(&path.with_extension(""))
    };
    let mut files: Vec<&PathBuf> = image_files
        .iter()
        .filter(|path| !is_packed_copy(path))
        .collect();
    files.sort_by_key(|path| Split::within(&lowercase_name(path)));
    let mut parts = Vec::new();
    for path in &files {
        let labels = match labels_beside(path) {
            Ok(labels) => Some(Idx::open(&labels)?),
            // One file alone may be the input of a prediction.
            Err(_) if image_files.len() == 1 => None,
            Err(error) => return Err(error),
        };
        let split = Split::within(&lowercase_name(path));
        let mut images = Idx::open(path)?;
        // EMNIST stores each image column by column.
        if emnist_set(path).is_some() {
            let IdxHeader { record, axes, .. } = &mut images.header;
            *record = RowLayout::with_axes(record.element, axes, true)?;
        }
        parts.push(pair(images, labels, split)?);
    }
    Ok(Dataset::concat(&parts))
}

/// The sample of Fashion-MNIST that is part of the library.
pub(in crate::data) fn demo() -> Result<Dataset> {
    macro_rules! embedded {
        ($name:literal, $file:literal) => {
            Idx::unzip(
                $name.into(),
                &include_bytes!(concat!("../../../assets/demo/", $file))[..],
            )?
        };
    }
    let train_labels = embedded!("demo", "train-labels-idx1-ubyte.gz");
    let train = pair(
        embedded!("demo/train", "train-images-idx3-ubyte.gz"),
        Some(train_labels),
        Some(Split::Train),
    )?;
    let test_labels = embedded!("demo", "t10k-labels-idx1-ubyte.gz");
    let test = pair(
        embedded!("demo/test", "t10k-images-idx3-ubyte.gz"),
        Some(test_labels),
        Some(Split::Test),
    )?;
    Ok(Dataset::concat(&[train, test])
        .with_benchmark(Some("demo"))
        .described("demo: a built-in sample of Fashion-MNIST"))
}

fn labels_beside(images: &Path) -> Result<PathBuf> {
    let images_name = images.file_name().unwrap_or_default().to_string_lossy();
    let mut name = images_name.replace("images", "labels");
    // The digit is the number of axes, and labels have one.
    for rank in ["idx2", "idx3", "idx4"] {
        name = name.replace(rank, "idx1");
    }
    let plain = name.trim_end_matches(".gz");
    let candidates =
        [plain.to_owned(), format!("{plain}.gz")].map(|name| images.with_file_name(name));
    candidates
        .into_iter()
        .find(|path| path != images && path.exists())
        .ok_or_else(|| {
            let message = format!(
                "{}: its labels are missing; put {name} beside it",
                images.display()
            );
            Error::new(ErrorKind::NotFound, message)
        })
}

fn pair(images: Idx, labels: Option<Idx>, split: Option<Split>) -> Result<Dataset> {
    let Idx {
        name,
        header,
        store,
    } = images;
    ensure!(!header.axes.is_empty(), "{name}: holds labels, not images");
    let start = header.bytes();
    let array = Array::new(name.clone(), store, header.record, header.count, start)?;
    let data = Dataset::from_source(array).with_splits(|_| split);
    let Some(labels) = labels else {
        return Ok(data);
    };

    ensure!(
        labels.header.axes.is_empty(),
        "{}: holds images, not labels",
        labels.name
    );
    ensure!(
        labels.header.count == header.count,
        "{} has {} labels, but {name} has {} images; they are not a pair",
        labels.name,
        labels.header.count,
        header.count
    );
    let element = labels.header.record.element;
    let bytes = labels
        .store
        .read(labels.header.bytes(), data.len() * element.bytes)?;
    let known = FIRST_LABELS
        .iter()
        .find(|(_, first)| header.axes == [28, 28] && bytes.starts_with(first));
    let benchmark = known.map(|(name, _)| *name);
    let named = match benchmark {
        Some("fashion-mnist") => {
            let numbers: Vec<i64> = bytes.iter().map(|&byte| byte.into()).collect();
            Labels::from_numbers(&numbers, 0, &FASHION_CLASSES)
        }
        _ => Labels::from_names(
            bytes
                .chunks_exact(element.bytes)
                .map(|bytes| element.name(bytes)),
        ),
    };
    Ok(data
        .labelled(named.map_err(|error| error.about(&labels.name))?)?
        .with_benchmark(benchmark))
}

struct IdxHeader {
    count: u64,
    /// The sizes of the axes after the first.
    axes: Vec<u64>,
    record: RowLayout,
}

impl IdxHeader {
    fn read(reader: &mut impl Read) -> Result<Self> {
        let mut word = || {
            let mut bytes = [0; 4];
            reader
                .read_exact(&mut bytes)
                .map(|()| bytes)
                .map_err(|cause| damaged("its header is incomplete").caused_by(cause))
        };
        let not_idx = || {
            Error::invalid(
                "does not start as an IDX file does; if it is a download, fetch it again",
            )
        };
        let [0, 0, code, rank @ 1..=4] = word()? else {
            return Err(not_idx());
        };
        let (kind, bytes) = match code {
            0x08 => (NumberKind::Unsigned, 1),
            0x09 => (NumberKind::Signed, 1),
            0x0b => (NumberKind::Signed, 2),
            0x0c => (NumberKind::Signed, 4),
            0x0d => (NumberKind::Float, 4),
            0x0e => (NumberKind::Float, 8),
            _ => return Err(not_idx()),
        };
        let mut axes = (0..rank)
            .map(|_| Ok(u32::from_be_bytes(word()?).into()))
            .collect::<Result<Vec<u64>>>()?;
        let count = axes.remove(0);
        check_count(count)?;
        let element = Dtype {
            kind,
            bytes,
            big_endian: true,
        };
        let record = RowLayout::with_axes(element, &axes, false)?;
        Ok(Self {
            count,
            axes,
            record,
        })
    }

    fn bytes(&self) -> u64 {
        8 + 4 * self.axes.len() as u64
    }

    fn file_bytes(&self) -> u64 {
        self.bytes() + self.count * self.record.bytes() as u64
    }
}

/// One file, whose length agrees with its header.
struct Idx {
    name: String,
    header: IdxHeader,
    store: Store,
}

impl Idx {
    fn open(path: &Path) -> Result<Self> {
        let name = path.display().to_string();
        let start = first_bytes(path, MAX_HEADER_BYTES)?;
        if start.starts_with(GZIP_SIGNATURE) {
            let file = File::open(path).map_err(|cause| Error::io(path, cause))?;
            return Self::unzip(name, file);
        }
        let header = IdxHeader::read(&mut &start[..]).map_err(|error| error.about(&name))?;
        Self::checked(name, header, Store::open(path)?)
    }

    fn unzip(name: String, packed: impl Read) -> Result<Self> {
        let unpack = || {
            let mut reader = MultiGzDecoder::new(packed);
            let mut start = Vec::new();
            let mut header_bytes = reader.by_ref().take(MAX_HEADER_BYTES);
            header_bytes.read_to_end(&mut start).map_err(damaged_by)?;
            let header = IdxHeader::read(&mut &start[..])?;
            // Asking for one byte too many reaches gzip's checksum, and shows a file that is too
            // long.
            let store = Store::unpack(start.chain(reader), header.file_bytes() + 1)?;
            Ok((store, header))
        };
        let (store, header) = unpack().map_err(|error: Error| error.about(&name))?;
        Self::checked(name, header, store)
    }

    fn checked(name: String, header: IdxHeader, store: Store) -> Result<Self> {
        let needed = header.file_bytes();
        if store.len() < needed {
            return Err(cut_off(needed, store.len()).about(name));
        }
        ensure!(
            store.len() == needed,
            "{name}: is longer than the {needed} bytes that its header gives; write it again"
        );
        Ok(Self {
            name,
            header,
            store,
        })
    }
}
