//! One NumPy array, in a `.npy` file or inside a `.npz`.

use std::fs::File;
use std::io::{BufReader, Read};
use std::path::Path;

use npyz::{DType, Endianness, NpyHeader, Order, TypeChar};
use zip::{CompressionMethod, ZipArchive};

use super::array::{Array, Element, Kind, Record};
use crate::base::error::ensure;
use crate::data::image::catch_panic;
use crate::data::limits::check_count;
use crate::data::store::{Store, cut_off, damaged};
use crate::{Error, Result};

const MAGIC: &[u8] = b"\x93NUMPY";
/// NumPy's own limit is 10,000, and a plain array needs 128.
const MAX_HEADER_BYTES: usize = 4096;
const MAX_LABEL_BYTES: usize = 4096;
/// The bytes of a column-major array that are rearranged at once.
const TRANSPOSE_BYTES: usize = 16 << 20;

#[derive(Clone, Copy)]
enum Content {
    Number(Element),
    /// Text padded with zeros: `letters` of `Element`, which is a byte or a UTF-32 code.
    Text {
        letters: usize,
        letter: Element,
    },
}

impl Content {
    fn bytes(self) -> usize {
        match self {
            Self::Number(element) => element.bytes,
            Self::Text { letters, letter } => letters * letter.bytes,
        }
    }

    fn name(self, bytes: &[u8]) -> String {
        match self {
            Self::Number(element) => element.name(bytes),
            Self::Text {
                letter: Element::BYTE,
                ..
            } => String::from_utf8_lossy(bytes).trim_end_matches('\0').into(),
            Self::Text { letter, .. } => {
                let codes = letter.numbers(bytes).take_while(|&code| code != 0.0);
                codes
                    .map(|code| char::from_u32(code as u32).unwrap_or(char::REPLACEMENT_CHARACTER))
                    .collect()
            }
        }
    }
}

struct Header {
    content: Content,
    count: usize,
    /// The sizes of the axes after the first.
    axes: Vec<u64>,
    column_major: bool,
    bytes: u64,
    data_bytes: u64,
}

impl Header {
    fn read(reader: &mut impl Read) -> Result<Self> {
        let raw = read_raw_header(reader)?;
        let header = catch_panic(|| {
            NpyHeader::from_reader(&raw[..]).map_err(|_| damaged("its header is malformed"))
        })?;
        let content = content_of(header.dtype())?;
        let Some((&count, axes)) = header.shape().split_first() else {
            return Err(Error::invalid(
                "holds a single value; save an array with one row an image",
            ));
        };
        let data_bytes = header
            .shape()
            .iter()
            .fold(content.bytes() as u64, |bytes, &axis| {
                bytes.saturating_mul(axis)
            });
        let (axes, column_major) = (
            axes.to_vec(),
            header.order() == Order::Fortran && !axes.is_empty(),
        );
        // Even an array of labels must have rows of a sane size.
        Record::with_axes(Element::BYTE, &axes, false)?;
        Ok(Self {
            content,
            count: check_count(count)?,
            axes,
            column_major,
            bytes: raw.len() as u64,
            data_bytes,
        })
    }
}

/// The parser allocates whatever length the file claims, and its time is exponential in the depth of brackets.
fn read_raw_header(reader: &mut impl Read) -> Result<Vec<u8>> {
    let mut raw = Vec::new();
    let mut extend_to = |raw: &mut Vec<u8>, len: usize| {
        reader
            .by_ref()
            .take(len.saturating_sub(raw.len()) as u64)
            .read_to_end(raw)
            .map_err(damaged)?;
        if raw.len() < len {
            Err(damaged("its header is incomplete"))
        } else {
            Ok(())
        }
    };
    extend_to(&mut raw, 12)?;
    ensure!(
        raw.starts_with(MAGIC),
        "is not a NumPy array; write it with numpy.save"
    );
    let (start, len) = match raw[6] {
        1 => (10, u16::from_le_bytes([raw[8], raw[9]]).into()),
        _ => (
            12,
            u32::from_le_bytes([raw[8], raw[9], raw[10], raw[11]]) as usize,
        ),
    };
    ensure!(
        len <= MAX_HEADER_BYTES,
        "has a header of {len} bytes, over the limit of {MAX_HEADER_BYTES}"
    );
    extend_to(&mut raw, start + len)?;
    let brackets = raw[start..]
        .iter()
        .filter(|byte| b"([{".contains(byte))
        .count();
    ensure!(
        brackets <= 2,
        "is an array of records; save a plain array of numbers"
    );
    Ok(raw)
}

fn content_of(dtype: DType) -> Result<Content> {
    let DType::Plain(plain) = dtype else {
        return Err(Error::invalid(
            "is an array of records; save a plain array of numbers",
        ));
    };
    let (size, big_endian) = (plain.size_field(), plain.endianness() == Endianness::Big);
    let number = |kind| {
        Ok(Content::Number(Element {
            kind,
            bytes: size as usize,
            big_endian,
        }))
    };
    let is_short_text = (1..=MAX_LABEL_BYTES as u64).contains(&size);
    match (plain.type_char(), size) {
        (TypeChar::Bool, 1) => number(Kind::Bool),
        (TypeChar::Uint, 1 | 2 | 4 | 8) => number(Kind::Unsigned),
        (TypeChar::Int, 1 | 2 | 4 | 8) => number(Kind::Signed),
        (TypeChar::Float, 2 | 4 | 8) => number(Kind::Float),
        (TypeChar::ByteStr, _) if is_short_text => Ok(Content::Text {
            letters: size as usize,
            letter: Element::BYTE,
        }),
        (TypeChar::UnicodeStr, _) if is_short_text => Ok(Content::Text {
            letters: size as usize,
            letter: Element {
                kind: Kind::Unsigned,
                bytes: 4,
                big_endian,
            },
        }),
        (TypeChar::Object, _) => Err(Error::invalid(
            "holds pickled Python objects, which are never loaded; save it after .astype(str) or .astype('float32')",
        )),
        _ => Err(Error::invalid(format_args!(
            "has the type {plain}; save it after .astype('float32')"
        ))),
    }
}

/// An array whose data is all there.
pub(super) struct Npy {
    name: String,
    header: Header,
    store: Store,
    /// The byte of `store` at which the data starts.
    start: u64,
}

impl Npy {
    pub(super) fn open(path: &Path) -> Result<Self> {
        let (name, store) = (path.display().to_string(), Store::open(path)?);
        let mut file = File::open(path).map_err(|cause| Error::io(path, cause))?;
        let header = Header::read(&mut file).map_err(|error| error.about(&name))?;
        let (start, end) = (header.bytes, store.len());
        Self::checked(name, header, store, start, end)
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
        let (name, mut archive) = (format!("{}:{key}", path.display()), open_archive(path)?);
        let mut locate = || {
            let mut member = archive.by_name(&format!("{key}.npy")).map_err(damaged)?;
            let header = Header::read(&mut member)?;
            if let (CompressionMethod::Stored, Some(first)) =
                (member.compression(), member.data_start())
            {
                let (store, start) = (Store::open(path)?, first.saturating_add(header.bytes));
                let end = first.saturating_add(member.size()).min(store.len());
                return Ok((header, store, start, end));
            }
            // Asking for one byte too many reaches the checksum.
            let store = Store::unpack(member, header.data_bytes.saturating_add(1))?;
            let end = store.len();
            Ok((header, store, 0, end))
        };
        let (header, store, start, end) = locate().map_err(|error: Error| error.about(&name))?;
        Self::checked(name, header, store, start, end)
    }

    fn checked(name: String, header: Header, store: Store, start: u64, end: u64) -> Result<Self> {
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
        let record = Record::with_axes(element, &header.axes, header.column_major)?;
        Array::new(name, store, record, header.count as u64, start)
    }

    /// Each row as a name. A row of several numbers must be one-hot, and is named by the position of its 1.
    pub(super) fn names(&self) -> Result<Vec<String>> {
        let Header { content, count, .. } = self.header;
        let row_bytes = self.row_bytes();
        let name = |row: usize, bytes: &[u8]| match content {
            _ if row_bytes == content.bytes() => Ok(content.name(bytes)),
            Content::Number(element) if self.header.axes.len() == 1 => {
                let set: Vec<(usize, f64)> = element
                    .numbers(bytes)
                    .enumerate()
                    .filter(|(_, value)| *value != 0.0)
                    .collect();
                ensure!(
                    matches!(set[..], [(_, 1.0)]),
                    "{}: row {row} is not one-hot; give one label a row",
                    self.name
                );
                Ok(set[0].0.to_string())
            }
            _ => Err(Error::invalid(format_args!(
                "{}: has several values in a row; give one label a row",
                self.name
            ))),
        };
        let mut names = Vec::new();
        let block = (TRANSPOSE_BYTES / row_bytes).max(1);
        for first in (0..count).step_by(block) {
            let rows = block.min(count - first);
            let bytes = self.store.read(
                self.start + first as u64 * row_bytes as u64,
                rows * row_bytes,
            )?;
            for (bytes, row) in bytes.chunks_exact(row_bytes).zip(first..) {
                names.push(name(row, bytes)?);
            }
        }
        Ok(names)
    }

    fn row_bytes(&self) -> usize {
        self.header.axes.iter().product::<u64>() as usize * self.header.content.bytes()
    }

    /// pandas and MATLAB save columns first, which scatters each row over the whole file.
    fn with_contiguous_rows(self) -> Result<Self> {
        let (count, value_bytes, row_bytes) = (
            self.header.count,
            self.header.content.bytes(),
            self.row_bytes(),
        );
        let mut store = Store::for_unpacking()?;
        let block = (TRANSPOSE_BYTES / row_bytes).max(1);
        for first in (0..count).step_by(block) {
            let rows = block.min(count - first);
            let mut out = vec![0; rows * row_bytes];
            for column in 0..row_bytes / value_bytes {
                let offset = (column as u64 * count as u64 + first as u64) * value_bytes as u64;
                let values = self.store.read(self.start + offset, rows * value_bytes)?;
                for (row, value) in out
                    .chunks_exact_mut(row_bytes)
                    .zip(values.chunks_exact(value_bytes))
                {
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
