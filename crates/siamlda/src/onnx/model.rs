//! Reading an existing ONNX model with one input.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{Read, Seek, SeekFrom};
use std::path::{Component, Path};

use prost::Message;

use super::graph::{Element, MAX_MODEL_BYTES};
use super::proto;
use crate::base::error::ensure;
use crate::base::files;
use crate::{Error, Result};

/// Earlier operator sets broadcast by other rules, so nodes that we add would mean something else.
const OLDEST_OPSET: i64 = 7;
/// The `data_location` of a tensor whose values are in another file.
const EXTERNAL: i32 = 1;

/// A whole model with one float32 input. Of its outputs only the first counts.
pub(crate) struct Model {
    /// Everything but the graph.
    pub(super) header: proto::Model,
    pub(super) graph: proto::Graph,
    pub(super) opset: i64,
}

impl Model {
    /// Reads a file, and takes in any weights that it keeps in files beside it, as PyTorch's exporter does.
    pub(crate) fn read(path: &Path) -> Result<Self> {
        let length = fs::metadata(path)
            .map_err(|cause| Error::io(path, cause))?
            .len();
        ensure!(
            length <= MAX_MODEL_BYTES as u64,
            "{}: exceeds ONNX's 2 GB a file",
            path.display()
        );
        let mut model =
            Self::from_bytes(&files::read(path)?).map_err(|error| error.about(path.display()))?;
        let mut room = MAX_MODEL_BYTES as u64 - length;
        let embedded = embed_weights(
            &mut model.graph,
            path.parent().unwrap_or(Path::new(".")),
            &mut room,
        );
        embedded
            .map(|()| model)
            .map_err(|error| error.about(path.display()))
    }

    pub(crate) fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let not_onnx =
            || Error::invalid("is not an ONNX model, or is cut short; export or copy it again");
        let mut header = proto::Model::decode(bytes).map_err(|_| not_onnx())?;
        let mut graph = header
            .graph
            .take()
            .filter(|graph| !graph.output.is_empty())
            .ok_or_else(not_onnx)?;
        let opset = header
            .opset_import
            .iter()
            .find(|opset| opset.is_standard())
            .ok_or_else(not_onnx)?
            .version();
        ensure!(
            opset >= OLDEST_OPSET,
            "uses ONNX opset {opset}; export it with opset {OLDEST_OPSET} or later"
        );

        // Old exporters list every weight as an input too.
        let weights: HashSet<_> = graph.initializer.iter().map(proto::Tensor::name).collect();
        graph.input.retain(|input| !weights.contains(input.name()));
        let names: Vec<_> = graph.input.iter().map(proto::ValueInfo::name).collect();
        ensure!(
            names.len() == 1,
            "has the inputs {names:?}; export it with one input, the image"
        );
        for end in [&graph.input[0], &graph.output[0]] {
            let is_f32 = end
                .tensor_type()
                .is_some_and(|tensor| tensor.elem_type() == Element::F32 as i32);
            ensure!(
                is_f32,
                "'{}' is not a float32 tensor; export the network with a float32 input and output",
                end.name()
            );
        }
        // Some exporters write an open axis as 0 or −1, which a runtime would take for its size.
        let shape = graph.input[0]
            .kind
            .as_mut()
            .and_then(|kind| kind.tensor_type.as_mut()?.shape.as_mut());
        for axis in shape.into_iter().flat_map(|shape| &mut shape.dim) {
            axis.dim_value = axis.dim_value.filter(|&size| size > 0);
        }
        Ok(Self {
            header,
            graph,
            opset,
        })
    }

    pub(crate) fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = self.header.encode_to_vec();
        // Appending the field spares a copy of the weights.
        prost::encoding::message::encode(7, &self.graph, &mut bytes);
        bytes
    }

    /// The size of each axis of the input, where it is fixed. Empty if the model declares no shape.
    pub(crate) fn input_shape(&self) -> Vec<Option<usize>> {
        let axes = self.graph.input[0]
            .tensor_type()
            .and_then(|tensor| tensor.shape.as_ref())
            .map(|shape| &shape.dim);
        let size = |axis: &proto::Dimension| usize::try_from(axis.dim_value?).ok();
        axes.into_iter().flatten().map(size).collect()
    }

    /// The only batch size that the model takes, if it declares one.
    pub(crate) fn fixed_batch(&self) -> Option<usize> {
        self.input_shape().first().copied().flatten()
    }

    /// Whether some node applies `operator` with this text attribute.
    pub(crate) fn has_node(&self, operator: &str, attribute: &str, text: &str) -> bool {
        let nodes = self
            .graph
            .node
            .iter()
            .filter(|node| node.op_type() == operator);
        nodes
            .flat_map(|node| &node.attribute)
            .any(|found| found.name() == attribute && found.s() == text.as_bytes())
    }
}

impl proto::Opset {
    pub(super) fn is_standard(&self) -> bool {
        matches!(self.domain(), "" | "ai.onnx")
    }
}

impl proto::ValueInfo {
    fn tensor_type(&self) -> Option<&proto::TensorType> {
        self.kind.as_ref()?.tensor_type.as_ref()
    }
}

fn embed_weights(graph: &mut proto::Graph, folder: &Path, room: &mut u64) -> Result<()> {
    graph
        .initializer
        .iter_mut()
        .try_for_each(|tensor| embed(tensor, folder, room))?;
    for attribute in graph.node.iter_mut().flat_map(|node| &mut node.attribute) {
        attribute
            .t
            .iter_mut()
            .chain(&mut attribute.tensors)
            .try_for_each(|tensor| embed(tensor, folder, room))?;
        attribute
            .g
            .iter_mut()
            .chain(&mut attribute.graphs)
            .try_for_each(|inner| embed_weights(inner, folder, room))?;
    }
    Ok(())
}

/// Reads a tensor's values into it if they are in another file. `room` is how many bytes the model may still grow.
fn embed(tensor: &mut proto::Tensor, folder: &Path, room: &mut u64) -> Result<()> {
    if tensor.data_location() != EXTERNAL {
        return Ok(());
    }
    let field = |key| {
        tensor
            .external_data
            .iter()
            .find(|entry| entry.key() == key)
            .map(proto::Entry::value)
    };
    let location = field("location").unwrap_or_default();
    // Otherwise a stranger's model could copy any file of the user's into ours.
    let is_inside = Path::new(location)
        .components()
        .all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
    ensure!(
        is_inside,
        "keeps weights outside its own folder, in '{location}'; export it again"
    );

    let path = folder.join(location);
    let failed = |cause| {
        Error::new(
            Error::io(&path, cause).kind(),
            format_args!(
                "cannot read its weights from {}; keep that file beside the model",
                path.display()
            ),
        )
    };
    let mut file = File::open(&path).map_err(failed)?;
    let size = file.metadata().map_err(failed)?.len();
    let number = |key, default| field(key).map_or(Some(default), |text| text.parse::<u64>().ok());
    let range = number("offset", 0).and_then(|offset| {
        let rest = size.checked_sub(offset)?;
        Some((
            offset,
            number("length", rest).filter(|&length| length <= rest)?,
        ))
    });
    let Some((offset, length)) = range else {
        return Err(Error::file(
            &path,
            format_args!("does not hold all of '{}'; copy it again", tensor.name()),
        ));
    };
    ensure!(
        length <= *room,
        "exceeds 2 GB with its weights; use a smaller network"
    );
    *room -= length;

    let mut bytes = vec![0; length as usize];
    file.seek(SeekFrom::Start(offset))
        .and_then(|_| file.read_exact(&mut bytes))
        .map_err(failed)?;
    (tensor.raw_data, tensor.data_location, tensor.external_data) = (Some(bytes), None, Vec::new());
    Ok(())
}
