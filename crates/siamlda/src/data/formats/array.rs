//! Records of one size, read by offset: what IDX, CIFAR-10, STL-10 and NumPy files have in common.

use std::path::Path;

use crate::Result;
use crate::base::error::ensure;
use crate::data::image::{Image, Pixels, check_shape};
use crate::data::limits::check_count;
use crate::data::source::Source;
use crate::data::store::{Store, cut_off};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum NumberKind {
    Bool,
    Unsigned,
    Signed,
    Float,
}

/// How one number is stored, which NumPy calls its dtype.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Dtype {
    pub(super) kind: NumberKind,
    /// 1, 2, 4 or 8.
    pub(super) bytes: usize,
    pub(super) big_endian: bool,
}

impl Dtype {
    pub(super) const BYTE: Self = Self {
        kind: NumberKind::Unsigned,
        bytes: 1,
        big_endian: false,
    };

    pub(super) fn numbers(self, bytes: &[u8]) -> impl Iterator<Item = f64> {
        bytes
            .chunks_exact(self.bytes)
            .map(move |bytes| self.number(bytes))
    }

    /// The number as a class or group name. Integers are exact, and `3.0` is `3`. NaN is no name.
    pub(super) fn name(self, bytes: &[u8]) -> String {
        match self.kind {
            NumberKind::Unsigned => self.bits(bytes).to_string(),
            NumberKind::Signed => self.signed(bytes).to_string(),
            NumberKind::Float if self.number(bytes).is_nan() => String::new(),
            // Adding zero turns −0 into 0.
            NumberKind::Bool | NumberKind::Float => (self.number(bytes) + 0.0).to_string(),
        }
    }

    fn bits(self, bytes: &[u8]) -> u64 {
        let push = |bits: u64, &byte: &u8| bits << 8 | u64::from(byte);
        if self.big_endian {
            bytes.iter().fold(0, push)
        } else {
            bytes.iter().rfold(0, push)
        }
    }

    fn signed(self, bytes: &[u8]) -> i64 {
        // Shifting up and back down copies the sign bit into the unused bits.
        let unused = 64 - 8 * self.bytes;
        (self.bits(bytes) << unused) as i64 >> unused
    }

    fn number(self, bytes: &[u8]) -> f64 {
        match (self.kind, self.bytes) {
            (NumberKind::Bool, _) => f64::from(self.bits(bytes) != 0),
            (NumberKind::Unsigned, _) => self.bits(bytes) as f64,
            (NumberKind::Signed, _) => self.signed(bytes) as f64,
            (NumberKind::Float, 2) => half::f16::from_bits(self.bits(bytes) as u16).into(),
            (NumberKind::Float, 4) => f32::from_bits(self.bits(bytes) as u32).into(),
            (NumberKind::Float, _) => f64::from_bits(self.bits(bytes)),
        }
    }

    /// Types that images do not have become floats of the same value.
    fn pixels(self, bytes: &[u8], as_floats: bool) -> Pixels {
        match (self.kind, self.bytes, as_floats) {
            (NumberKind::Bool, _, false) => Pixels::U8(
                bytes
                    .iter()
                    .map(|&byte| if byte == 0 { 0 } else { 255 })
                    .collect(),
            ),
            (NumberKind::Unsigned, 1, false) => Pixels::U8(bytes.to_vec()),
            (NumberKind::Unsigned, 2, false) => Pixels::U16(
                bytes
                    .chunks_exact(2)
                    .map(|pair| self.bits(pair) as u16)
                    .collect(),
            ),
            (NumberKind::Float, 4, _) if !self.big_endian => Pixels::F32(
                bytes
                    .as_chunks()
                    .0
                    .iter()
                    .map(|&word| f32::from_le_bytes(word))
                    .collect(),
            ),
            _ => Pixels::F32(self.numbers(bytes).map(|number| number as f32).collect()),
        }
    }
}

/// How the numbers of one record make an image.
#[derive(Clone, Copy)]
pub(super) struct RowLayout {
    pub(super) element: Dtype,
    /// Height, width and channels.
    pub(super) shape: [usize; 3],
    /// The elements between neighbours along each of those.
    pub(super) strides: [usize; 3],
    pub(super) is_vector: bool,
}

impl RowLayout {
    /// The record of an array whose axes after the first are `axes`: features, or the sides and
    /// channels of an image.
    pub(super) fn with_axes(element: Dtype, axes: &[u64], column_major: bool) -> Result<Self> {
        ensure!(
            axes.len() <= 3,
            "has {} axes, but images have at most four: N×H×W×C or N×C×H×W",
            axes.len() + 1
        );
        let axes: Vec<usize> = axes
            .iter()
            .map(|&axis| usize::try_from(axis).unwrap_or(usize::MAX))
            .collect();
        // Which axis is the height, the width and the channels.
        let roles = match axes[..] {
            [] => [None; 3],
            [_] => [None, None, Some(0)],
            [_, _] => [Some(0), Some(1), None],
            [first, middle, last] if has_channels_first(first, middle, last) => {
                [Some(1), Some(2), Some(0)]
            }
            _ => [Some(0), Some(1), Some(2)],
        };
        let shape = roles.map(|role| role.map_or(1, |axis| axes[axis]));
        check_shape(shape[0], shape[1], shape[2])?;
        let stride = |axis: usize| {
            let faster_axes = if column_major {
                &axes[..axis]
            } else {
                &axes[axis + 1..]
            };
            faster_axes.iter().product()
        };
        Ok(Self {
            element,
            shape,
            strides: roles.map(|role| role.map_or(1, stride)),
            is_vector: axes.len() < 2,
        })
    }

    pub(super) fn bytes(&self) -> usize {
        self.shape.iter().product::<usize>() * self.element.bytes
    }

    fn image(&self, bytes: &[u8]) -> Result<Image> {
        let [height, width, channels] = self.shape;
        let mut pixels = self.element.pixels(bytes, self.is_vector);
        let channels_last = [width * channels, channels, 1];
        if (0..3).any(|axis| self.shape[axis] > 1 && self.strides[axis] != channels_last[axis]) {
            pixels = pixels.gather(self.shape, 0, self.strides.map(|stride| stride as isize));
        }
        Image::new(height, width, channels, pixels)
    }
}

/// The channels are the end that has at most four, or else the odd one out beside a square, or else
/// the shorter end.
fn has_channels_first(first: usize, middle: usize, last: usize) -> bool {
    last > 4 && (first <= 4 || first != middle && (middle == last || first < last))
}

pub(super) struct Array {
    name: String,
    store: Store,
    record: RowLayout,
    count: usize,
    /// The byte at which the first record starts, and the bytes from one to the next.
    start: u64,
    step: u64,
}

impl Array {
    /// Records that follow one another from byte `start`.
    pub(super) fn new(
        name: String,
        store: Store,
        record: RowLayout,
        count: u64,
        start: u64,
    ) -> Result<Self> {
        let rows = check_count(count).map_err(|error| error.about(&name))?;
        let step = record.bytes() as u64;
        let end = start + count * step;
        if end > store.len() {
            return Err(cut_off(end, store.len()).about(name));
        }
        Ok(Self {
            name,
            store,
            record,
            count: rows,
            start,
            step,
        })
    }

    /// A file without a header, in which each record comes after `prefix` bytes of its own.
    pub(super) fn filling(
        path: &Path,
        format: &str,
        record: RowLayout,
        prefix: u64,
    ) -> Result<Self> {
        let name = path.display().to_string();
        let store = Store::open(path)?;
        let (size, step) = (store.len(), prefix + record.bytes() as u64);
        ensure!(
            size > 0 && size.is_multiple_of(step),
            "{name}: is cut off or not {format}: its {size} bytes are not whole records of {step}; \
             copy it again"
        );
        let array = Self::new(name, store, record, size / step, prefix)?;
        Ok(Self { step, ..array })
    }

    /// The byte before each record.
    pub(super) fn prefixes(&self) -> Result<Vec<i64>> {
        let prefix = |row| Ok(self.store.read(row * self.step, 1)?[0].into());
        (0..self.count as u64).map(prefix).collect()
    }
}

impl Source for Array {
    fn len(&self) -> usize {
        self.count
    }

    fn image(&self, row: usize) -> Result<Image> {
        let bytes = self
            .store
            .read(self.start + row as u64 * self.step, self.record.bytes());
        bytes
            .and_then(|bytes| self.record.image(&bytes))
            .map_err(|error| error.about(self.name(row)))
    }

    fn name(&self, row: usize) -> String {
        format!("{}#{row}", self.name)
    }

    fn is_vectors(&self) -> bool {
        self.record.is_vector
    }
}
