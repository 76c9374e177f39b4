//! External data: weights that a model keeps in files beside it, as PyTorch's exporter does.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::{Component, Path};

use super::proto;
use crate::base::error::ensure;
use crate::{Error, Result};

/// The `data_location` of a tensor whose values are in another file.
const EXTERNAL: i32 = 1;

/// Reads external data into the tensors that point to it.
pub(super) struct ExternalData<'a> {
    /// The model's own folder.
    pub(super) folder: &'a Path,
    /// How many bytes the model may still grow.
    pub(super) spare_bytes: u64,
}

impl ExternalData<'_> {
    pub(super) fn embed_in(&mut self, graph: &mut proto::Graph) -> Result<()> {
        for tensor in &mut graph.initializer {
            self.embed(tensor)?;
        }
        for attribute in graph.node.iter_mut().flat_map(|node| &mut node.attribute) {
            for tensor in attribute.t.iter_mut().chain(&mut attribute.tensors) {
                self.embed(tensor)?;
            }
            for subgraph in attribute.subgraphs() {
                self.embed_in(subgraph)?;
            }
        }
        Ok(())
    }

    fn embed(&mut self, tensor: &mut proto::Tensor) -> Result<()> {
        if tensor.data_location() != EXTERNAL {
            return Ok(());
        }
        let location = field(tensor, "location").unwrap_or_default();
        // Otherwise a stranger's model could copy any file of the user's into ours.
        let is_inside = Path::new(location)
            .components()
            .all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
        ensure!(
            is_inside,
            "keeps weights outside its own folder, in '{location}'; export it again"
        );

        let path = self.folder.join(location);
        let failed = |cause| unreadable(&path, cause);
        let mut file = File::open(&path).map_err(failed)?;
        let file_length = file.metadata().map_err(failed)?.len();
        let Some(range) = byte_range(tensor, file_length) else {
            let reason = format!("does not hold all of '{}'; copy it again", tensor.name());
            return Err(Error::file(&path, reason));
        };
        let length = range.end - range.start;
        ensure!(
            length <= self.spare_bytes,
            "exceeds 2 GB with its weights; use a smaller network"
        );
        self.spare_bytes -= length;

        let mut bytes = vec![0; length as usize];
        file.seek(SeekFrom::Start(range.start)).map_err(failed)?;
        file.read_exact(&mut bytes).map_err(failed)?;
        tensor.raw_data = Some(bytes);
        tensor.data_location = None;
        tensor.external_data.clear();
        Ok(())
    }
}

fn field<'a>(tensor: &'a proto::Tensor, key: &str) -> Option<&'a str> {
    let entry = tensor.external_data.iter().find(|entry| entry.key() == key);
    entry.map(proto::Entry::value)
}

/// Where the tensor's values lie, if that is inside the file. By default they fill it.
fn byte_range(tensor: &proto::Tensor, file_length: u64) -> Option<Range<u64>> {
    let start: u64 = field(tensor, "offset").unwrap_or("0").parse().ok()?;
    let end = match field(tensor, "length") {
        Some(length) => start.checked_add(length.parse().ok()?)?,
        None => file_length,
    };
    (start <= end && end <= file_length).then_some(start..end)
}

fn unreadable(path: &Path, cause: io::Error) -> Error {
    let cause = Error::io(path, cause);
    let message = format!(
        "cannot read its weights from {}; keep that file beside the model",
        path.display()
    );
    Error::new(cause.kind(), message).caused_by(cause)
}
