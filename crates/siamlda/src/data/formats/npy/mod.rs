//! One NumPy array, in a `.npy` file or inside a `.npz`.

mod header;
mod literal;

use std::fs::File;
use std::io::BufReader;
use std::ops::Range;
use std::path::Path;

use zip::{CompressionMethod, ZipArchive};

use super::array::{Array, RowLayout};
use crate::base::error::ensure;
use crate::data::image::catch_panic;
use crate::data::store::{Store, cut_off, damaged};
use crate::{Error, Result};
use header::{Content, NpyHeader};

/// The bytes of an array that are rearranged or turned into names at once.
const BLOCK_BYTES: usize = 16 << 20;

/// An array whose data is all there.
pub(super) struct Npy {
    name: String,
    header: NpyHeader,
    store: Store,
    /// The byte of `store` at which the data starts.
    start: u64,
}

impl Npy {
    pub(super) fn open(path: &Path) -> Result<Self> {
        let name = path.display().to_string();
        let store = Store::open(path)?;
        let mut file = File::open(path).map_err(|cause| Error::io(path, cause))?;
        let header = NpyHeader::read(&mut file).map_err(|error| error.about(&name))?;
        let data = header.bytes..store.len();
        Self::checked(name, header, store, data)
    }

    /// The keys of the arrays in a `.npz` file.
    pub(super) fn keys(path: &Path) -> Result<Vec<String>> {
        let archive = open_archive(path)?;
        Ok(archive
            .file_names()
            .flatten()
            .filter_map(|name| Some(name.strip_suffix(".npy")?.to_owned()))
            .collect())
    }

    pub(super) fn open_member(path: &Path, key: &str) -> Result<Self> {
        let name = format!("{}:{key}", path.display());
        let mut archive = open_archive(path)?;
        let mut locate = || {
            let mut member = archive.by_name(&format!("{key}.npy")).map_err(damaged)?;
            let header = NpyHeader::read(&mut member)?;
            if member.compression() == CompressionMethod::Stored
                && let Some(first) = member.data_start()
            {
                let store = Store::open(path)?;
                let start = first.saturating_add(header.bytes);
                let end = first.saturating_add(member.size()).min(store.len());
                return Ok((header, store, start..end));
            }
            // Asking for one byte too many reaches the checksum.
            let store = Store::unpack(member, header.data_bytes.saturating_add(1))?;
            let data = 0..store.len();
            Ok((header, store, data))
        };
        let (header, store, data) = locate().map_err(|error: Error| error.about(&name))?;
        Self::checked(name, header, store, data)
    }

    /// `data` is the part of `store` that follows the header.
    fn checked(name: String, header: NpyHeader, store: Store, data: Range<u64>) -> Result<Self> {
        let Range { start, end } = data;
        let needed = start.saturating_add(header.data_bytes);
        if needed > end {
            return Err(cut_off(needed, end).about(name));
        }
        let array = Self {
            name,
            header,
            store,
            start,
        };
        if array.header.column_major {
            array.with_contiguous_rows()
        } else {
            Ok(array)
        }
    }

    pub(super) fn name(&self) -> &str {
        &self.name
    }

    /// The rows as images or feature vectors.
    pub(super) fn into_source(self) -> Result<Array> {
        let Self {
            name,
            header,
            store,
            start,
        } = self;
        let Content::Number(element) = header.content else {
            return Err(Error::invalid(format_args!(
                "{name}: holds text, not images or feature vectors"
            )));
        };
        let record = RowLayout::with_axes(element, &header.axes, header.column_major)?;
        Array::new(name, store, record, header.count as u64, start)
    }

    /// Each row as a name. A row of several numbers must be one-hot, and is named by the position
    /// of its 1.
    pub(super) fn names(&self) -> Result<Vec<String>> {
        let count = self.header.count;
        let row_bytes = self.header.row_bytes();
        let block = (BLOCK_BYTES / row_bytes).max(1);
        let mut names = Vec::new();
        for first in (0..count).step_by(block) {
            let rows = block.min(count - first);
            let offset = self.start + first as u64 * row_bytes as u64;
            let bytes = self.store.read(offset, rows * row_bytes)?;
            for (bytes, row) in bytes.chunks_exact(row_bytes).zip(first..) {
                names.push(self.name_of_row(row, bytes)?);
            }
        }
        Ok(names)
    }

    fn name_of_row(&self, row: usize, bytes: &[u8]) -> Result<String> {
        match self.header.content {
            content if bytes.len() == content.bytes() => Ok(content.name(bytes)),
            Content::Number(element) if self.header.axes.len() == 1 => {
                let numbers = element.numbers(bytes).enumerate();
                let non_zero: Vec<_> = numbers.filter(|(_, value)| *value != 0.0).collect();
                ensure!(
                    matches!(non_zero[..], [(_, 1.0)]),
                    "{}: row {row} is not one-hot; give one label a row",
                    self.name
                );
                Ok(non_zero[0].0.to_string())
            }
            _ => Err(Error::invalid(format_args!(
                "{}: has several values in a row; give one label a row",
                self.name
            ))),
        }
    }

    /// pandas and MATLAB save columns first, which scatters each row over the whole file.
    fn with_contiguous_rows(self) -> Result<Self> {
        let count = self.header.count;
        let value_bytes = self.header.content.bytes();
        let row_bytes = self.header.row_bytes();
        let mut store = Store::for_unpacking()?;
        let block = (BLOCK_BYTES / row_bytes).max(1);
        for first in (0..count).step_by(block) {
            let rows = block.min(count - first);
            let mut out = vec![0; rows * row_bytes];
            for column in 0..row_bytes / value_bytes {
                let offset = (column as u64 * count as u64 + first as u64) * value_bytes as u64;
                let values = self.store.read(self.start + offset, rows * value_bytes)?;
                let out_rows = out.chunks_exact_mut(row_bytes);
                for (row, value) in out_rows.zip(values.chunks_exact(value_bytes)) {
                    row[column * value_bytes..][..value_bytes].copy_from_slice(value);
                }
            }
            store.append(&out)?;
        }
        Ok(Self {
            store,
            start: 0,
            ..self
        })
    }
}

fn open_archive(path: &Path) -> Result<ZipArchive<BufReader<File>>> {
    let file = File::open(path).map_err(|cause| Error::io(path, cause))?;
    catch_panic(|| ZipArchive::new(BufReader::new(file)).map_err(damaged))
        .map_err(|error| error.about(path.display()))
}
