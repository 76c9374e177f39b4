//! Many short texts in one buffer, so that a million names load as two tensors.

use crate::base::error::ensure;
use crate::base::tensor_file::{Reader, Writer};
use crate::{Error, Result};

#[derive(Clone, Default)]
pub(super) struct Texts {
    joined: String,
    /// The byte after each text.
    ends: Vec<u64>,
}

impl Texts {
    pub(super) fn push(&mut self, text: &str) {
        self.joined.push_str(text);
        self.ends.push(self.joined.len() as u64);
    }

    pub(super) fn get(&self, index: usize) -> Option<&str> {
        let end = *self.ends.get(index)?;
        let start = index.checked_sub(1).map_or(0, |before| self.ends[before]);
        self.joined.get(start as usize..end as usize)
    }

    pub(super) fn write<'a>(&'a self, file: &mut Writer<'a>, [text, ends]: [&'a str; 2]) {
        file.add(text, &[self.joined.len()], self.joined.as_bytes());
        file.add(ends, &[self.ends.len()], &self.ends);
    }

    pub(super) fn read(file: &Reader<'_>, [text, ends]: [&str; 2], count: usize) -> Result<Self> {
        let joined = str::from_utf8(file.bytes::<u8>(text, None)?).map_err(|cause| {
            Error::invalid(format_args!("the tensor {text} is not UTF-8")).caused_by(cause)
        })?;
        let texts = Self {
            joined: joined.into(),
            ends: file.values(ends, Some(&[count]))?,
        };
        ensure!(
            (0..count).all(|index| texts.get(index).is_some()),
            "the tensor {ends} does not divide {text}"
        );
        Ok(texts)
    }
}
