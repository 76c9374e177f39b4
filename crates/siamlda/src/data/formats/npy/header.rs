//! What the start of a NumPy array says about the rest.

use std::io::Read;

use super::literal::{Fields, malformed};
use crate::base::error::ensure;
use crate::data::formats::array::{Dtype, NumberKind, RowLayout};
use crate::data::limits::check_count;
use crate::data::store::damaged;
use crate::{Error, Result};

const MAGIC: &[u8] = b"\x93NUMPY";
/// NumPy's own limit is 10,000, and a plain array needs 128.
const MAX_HEADER_BYTES: usize = 4096;
const MAX_LABEL_LETTERS: usize = 4096;

pub(super) struct NpyHeader {
    pub(super) content: Content,
    /// The size of the first axis.
    pub(super) count: usize,
    /// The sizes of the axes after the first.
    pub(super) axes: Vec<u64>,
    pub(super) column_major: bool,
    /// From the start of the file to the data.
    pub(super) bytes: u64,
    pub(super) data_bytes: u64,
}

impl NpyHeader {
    pub(super) fn read(reader: &mut impl Read) -> Result<Self> {
        let start = read_bytes(reader, MAGIC.len() + 2)?;
        ensure!(
            start.starts_with(MAGIC),
            "is not a NumPy array; write it with numpy.save"
        );
        // The version of the format decides how many bytes state the length of the text.
        let length_bytes = match start[MAGIC.len()..] {
            [1, 0] => 2,
            [2 | 3, 0] => 4,
            _ => return Err(malformed()),
        };
        let mut length = [0; 4];
        length[..length_bytes].copy_from_slice(&read_bytes(reader, length_bytes)?);
        let length = u32::from_le_bytes(length) as usize;
        ensure!(
            length <= MAX_HEADER_BYTES,
            "has a header of {length} bytes, over the limit of {MAX_HEADER_BYTES}"
        );
        let text = read_bytes(reader, length)?;
        let text = String::from_utf8_lossy(&text);
        Self::new(&Fields::parse(&text)?, start.len() + length_bytes + length)
    }

    fn new(fields: &Fields<'_>, bytes: usize) -> Result<Self> {
        let content = Content::parse(fields.descr)?;
        let Some((&count, axes)) = fields.shape.split_first() else {
            return Err(Error::invalid(
                "holds a single value; save an array with one row an image",
            ));
        };
        // Even an array of labels must have rows of a sane size.
        RowLayout::with_axes(Dtype::BYTE, axes, false)?;
        let values = axes.iter().copied().fold(count, u64::saturating_mul);
        Ok(Self {
            content,
            count: check_count(count)?,
            axes: axes.to_vec(),
            column_major: fields.fortran_order && !axes.is_empty(),
            bytes: bytes as u64,
            data_bytes: values.saturating_mul(content.bytes() as u64),
        })
    }

    pub(super) fn row_bytes(&self) -> usize {
        self.axes.iter().product::<u64>() as usize * self.content.bytes()
    }
}

fn read_bytes(reader: &mut impl Read, count: usize) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let mut limited = reader.take(count as u64);
    limited.read_to_end(&mut bytes).map_err(damaged)?;
    if bytes.len() < count {
        return Err(damaged("its header is incomplete"));
    }
    Ok(bytes)
}

/// The type of one value.
#[derive(Clone, Copy)]
pub(super) enum Content {
    Number(Dtype),
    /// Text padded with zeros: `letters` of `Dtype`, which is a byte or a UTF-32 code.
    Text {
        letters: usize,
        letter: Dtype,
    },
}

impl Content {
    /// `descr` is a byte order, a letter for the kind, and a size, such as `<f4`.
    fn parse(descr: &str) -> Result<Self> {
        let unsupported = || {
            Error::invalid(format_args!(
                "has the type {}; save it after .astype('float32')",
                descr.escape_debug()
            ))
        };
        let Some(kind_and_size) = descr.strip_prefix(['<', '>', '|']) else {
            return Err(malformed());
        };
        let (kind, size) = kind_and_size.split_at_checked(1).ok_or_else(malformed)?;
        ensure!(
            kind != "O",
            "holds pickled Python objects, which are never loaded; save it after .astype(str) or \
             .astype('float32')"
        );
        let size: usize = size.parse().map_err(|_| unsupported())?;
        // `|` says that the order does not matter, which is true only of single bytes.
        if descr.starts_with('|') && !matches!(kind, "S" | "a" | "V") && (size > 1 || kind == "U") {
            return Err(malformed());
        }
        let element = |kind, bytes| Dtype {
            kind,
            bytes,
            big_endian: descr.starts_with('>'),
        };
        let text = |letter| Self::Text {
            letters: size,
            letter,
        };
        Ok(match (kind, size) {
            ("b", 1) => Self::Number(element(NumberKind::Bool, size)),
            ("u", 1 | 2 | 4 | 8) => Self::Number(element(NumberKind::Unsigned, size)),
            ("i", 1 | 2 | 4 | 8) => Self::Number(element(NumberKind::Signed, size)),
            ("f", 2 | 4 | 8) => Self::Number(element(NumberKind::Float, size)),
            ("S" | "a", 1..=MAX_LABEL_LETTERS) => text(Dtype::BYTE),
            ("U", 1..=MAX_LABEL_LETTERS) => text(element(NumberKind::Unsigned, 4)),
            _ => return Err(unsupported()),
        })
    }

    pub(super) fn bytes(self) -> usize {
        match self {
            Self::Number(element) => element.bytes,
            Self::Text { letters, letter } => letters * letter.bytes,
        }
    }

    /// One value as a label.
    pub(super) fn name(self, bytes: &[u8]) -> String {
        match self {
            Self::Number(element) => element.name(bytes),
            Self::Text {
                letter: Dtype::BYTE,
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
