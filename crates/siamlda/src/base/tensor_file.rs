//! The container of models, indexes and checkpoints: safetensors, with a versioned JSON header
//! under one key.

use std::collections::HashMap;
use std::path::Path;

use bytemuck::Pod;
use safetensors::tensor::{Metadata, TensorView};
use safetensors::{Dtype, SafeTensorError, SafeTensors};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::base::error::ensure;
use crate::base::files;
use crate::{Error, ErrorKind, Result};

const KEY: &str = "siamlda";
/// A safetensors file starts with the length of its header, as a u64.
const LENGTH_BYTES: usize = 8;
const _: () = assert!(
    cfg!(target_endian = "little"),
    "tensors are stored as they lie in memory"
);

/// What a file holds, and the newest version of it that this release reads and writes.
#[derive(Clone, Copy)]
pub(crate) struct Format {
    pub kind: &'static str,
    pub version: u32,
}

#[derive(Serialize, Deserialize)]
struct Envelope<Content> {
    kind: String,
    format_version: u32,
    content: Content,
}

pub(crate) trait Element: Pod {
    const DTYPE: Dtype;
}

impl Element for f32 {
    const DTYPE: Dtype = Dtype::F32;
}

impl Element for u64 {
    const DTYPE: Dtype = Dtype::U64;
}

impl Element for i8 {
    const DTYPE: Dtype = Dtype::I8;
}

impl Element for u8 {
    const DTYPE: Dtype = Dtype::U8;
}

#[derive(Default)]
pub(crate) struct Writer<'a> {
    tensors: Vec<(String, TensorView<'a>)>,
}

impl<'a> Writer<'a> {
    pub(crate) fn add<T: Element>(&mut self, name: &str, shape: &[usize], values: &'a [T]) {
        let view = TensorView::new(T::DTYPE, shape.to_vec(), bytemuck::cast_slice(values));
        self.tensors.push((
            name.into(),
            view.expect("a tensor's shape matches its values"),
        ));
    }

    pub(crate) fn finish(self, format: Format, content: &impl Serialize) -> Result<Vec<u8>> {
        let envelope = Envelope {
            kind: format.kind.into(),
            format_version: format.version,
            content,
        };
        let header = serde_json::to_string(&envelope).map_err(Error::refused)?;
        safetensors::serialize(self.tensors, Some(HashMap::from([(KEY.into(), header)])))
            .map_err(Error::refused)
    }
}

pub(crate) struct Reader<'a> {
    metadata: Metadata,
    data: &'a [u8],
}

impl<'a> Reader<'a> {
    /// Checks the container, the kind and the version, and returns the header's content.
    pub(crate) fn open<Content: DeserializeOwned>(
        bytes: &'a [u8],
        format: Format,
    ) -> Result<(Self, Content)> {
        let Format { kind, version } = format;
        let (length, metadata) =
            SafeTensors::read_metadata(bytes).map_err(|cause| refusal(bytes, kind, cause))?;
        let entries = metadata.metadata().as_ref();
        let Some(header) = entries.and_then(|entries| entries.get(KEY)) else {
            let message = format!("holds tensors, but is not a siamlda {kind}");
            return Err(Error::new(ErrorKind::Damaged, message));
        };
        let damaged = |cause: serde_json::Error| {
            Error::new(
                ErrorKind::Damaged,
                format_args!("has a damaged header ({cause})"),
            )
            .caused_by(cause)
        };
        let envelope: Envelope<serde_json::Value> =
            serde_json::from_str(header).map_err(damaged)?;
        ensure!(
            envelope.kind == kind,
            Damaged: "is a siamlda {}, where a siamlda {kind} is needed",
            envelope.kind
        );
        ensure!(
            (1..=version).contains(&envelope.format_version),
            TooNew: "has format version {}, and this release reads up to {version}; update siamlda",
            envelope.format_version
        );
        let content = serde_json::from_value(envelope.content).map_err(damaged)?;
        let data = &bytes[LENGTH_BYTES + length..];
        Ok((Self { metadata, data }, content))
    }

    /// The NumPy type of the labels, where Python noted it beside a header of version 1 or 2.
    pub(crate) fn noted_label_type(&self) -> Option<String> {
        let note = self.metadata.metadata().as_ref()?.get("siamlda.python")?;
        let note: serde_json::Value = serde_json::from_str(note).ok()?;
        let name = note["label_type"]
            .as_str()
            .filter(|name| !name.contains('U'));
        name.map(String::from)
    }

    /// The size of all tensors together.
    pub(crate) fn tensor_bytes(&self) -> usize {
        self.data.len()
    }

    /// The bytes of a tensor that must have this type, and this shape if one is given.
    pub(crate) fn bytes<T: Element>(
        &self,
        name: &str,
        shape: Option<&[usize]>,
    ) -> Result<&'a [u8]> {
        let info = self
            .metadata
            .info(name)
            .ok_or_else(|| Error::invalid(format_args!("lacks the tensor {name}")))?;
        let shape = shape.unwrap_or(&info.shape);
        ensure!(
            info.dtype == T::DTYPE && info.shape == shape,
            "the tensor {name} is {:?} {:?}, not {:?} {shape:?}",
            info.dtype,
            info.shape,
            T::DTYPE
        );
        Ok(&self.data[info.data_offsets.0..info.data_offsets.1])
    }

    pub(crate) fn values<T: Element>(&self, name: &str, shape: Option<&[usize]>) -> Result<Vec<T>> {
        let values = self.bytes::<T>(name, shape)?.chunks_exact(size_of::<T>());
        Ok(values.map(bytemuck::pod_read_unaligned).collect())
    }

    /// Appends an f32 tensor whose values must all be finite.
    pub(crate) fn append_finite(
        &self,
        name: &str,
        shape: &[usize],
        out: &mut Vec<f32>,
    ) -> Result<()> {
        let start = out.len();
        if start == 0 {
            siamlda_kernels::ask_for_huge_pages(out);
        }
        let (values, _) = self.bytes::<f32>(name, Some(shape))?.as_chunks();
        out.extend(values.iter().map(|&bytes| f32::from_le_bytes(bytes)));
        // A fold without an early exit is vectorised.
        let finite = out[start..]
            .iter()
            .fold(true, |finite, value| finite & value.is_finite());
        ensure!(
            finite,
            "the tensor {name} holds numbers that are not finite"
        );
        Ok(())
    }

    pub(crate) fn finite(&self, name: &str, shape: &[usize]) -> Result<Vec<f32>> {
        let mut values = Vec::new();
        self.append_finite(name, shape, &mut values)?;
        Ok(values)
    }
}

/// Reads a file and parses it, with the path in every error.
pub(crate) fn load<T>(path: &Path, parse: impl FnOnce(&[u8]) -> Result<T>) -> Result<T> {
    let parsed = parse(&files::read(path)?);
    parsed.map_err(|error| error.or_kind(ErrorKind::Damaged).about(path.display()))
}

/// Why `bytes` are no safetensors file.
fn refusal(bytes: &[u8], kind: &str, cause: SafeTensorError) -> Error {
    // PyTorch saves a zip archive, and a bare pickle starts with its protocol.
    let starts_like_a_pickle = matches!(bytes, [b'P', b'K', 3, 4, ..] | [0x80, 2..=5, ..]);
    let has_our_header = bytes.get(LENGTH_BYTES) == Some(&b'{');
    let message = if starts_like_a_pickle && !has_our_header {
        format!(
            "is a pickle or PyTorch file, which can run code and is never opened; give a siamlda \
             {kind} (.safetensors)"
        )
    } else {
        format!("is cut off or is not a siamlda {kind} ({cause})")
    };
    Error::new(ErrorKind::Damaged, message).caused_by(cause)
}
