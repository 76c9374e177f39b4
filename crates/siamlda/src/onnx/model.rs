//! Reading an existing ONNX model with one input.

use std::collections::HashSet;
use std::fs;
use std::path::Path;

use prost::Message;

use super::defaults::write_defaults;
use super::external::ExternalData;
use super::graph::{Element, MAX_MODEL_BYTES};
use super::proto;
use crate::base::error::ensure;
use crate::base::files;
use crate::{Error, Result};

/// Earlier operator sets broadcast by other rules, so nodes that we add would mean something else.
const OLDEST_OPSET: i64 = 7;
/// The field number of `proto::Model::graph`.
const GRAPH_FIELD: u32 = 7;

/// A whole model with one float32 input. Of its outputs only the first counts.
pub(crate) struct Model {
    /// Everything but the graph.
    pub(super) header: proto::Model,
    pub(super) graph: proto::Graph,
    pub(super) opset: i64,
}

impl Model {
    pub(crate) fn opset(&self) -> i64 {
        self.opset
    }

    /// Reads a user's file, with any weights that it keeps in files beside it.
    pub(crate) fn read(path: &Path) -> Result<Self> {
        let metadata = fs::metadata(path).map_err(|cause| Error::io(path, cause))?;
        let Some(spare_bytes) = (MAX_MODEL_BYTES as u64).checked_sub(metadata.len()) else {
            return Err(Error::file(path, "exceeds ONNX's 2 GB a file"));
        };
        let name_file = |error: Error| error.about(path.display());
        let mut model = Self::from_bytes(&files::read(path)?).map_err(name_file)?;
        let mut external = ExternalData {
            folder: path.parent().unwrap_or(Path::new(".")),
            spare_bytes,
        };
        external.embed_in(&mut model.graph).map_err(name_file)?;
        write_defaults(&mut model.graph).map_err(name_file)?;
        Ok(model)
    }

    pub(crate) fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let not_onnx =
            || Error::invalid("is not an ONNX model, or is cut short; export or copy it again");
        let mut header =
            proto::Model::decode(bytes).map_err(|cause| not_onnx().caused_by(cause))?;
        let mut graph = header.graph.take().ok_or_else(not_onnx)?;
        if graph.output.is_empty() {
            return Err(not_onnx());
        }
        let standard = header.opset_import.iter().find(|opset| opset.is_standard());
        let opset = standard.ok_or_else(not_onnx)?.version();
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
        graph.input[0].check_is_f32()?;
        graph.output[0].check_is_f32()?;

        // Some exporters write an open axis as 0 or −1, which a runtime would take for its size.
        if let Some(shape) = graph.input[0].shape_mut() {
            for axis in &mut shape.dim {
                axis.dim_value = axis.dim_value.filter(|&size| size > 0);
            }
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
        prost::encoding::message::encode(GRAPH_FIELD, &self.graph, &mut bytes);
        bytes
    }

    /// The size of each axis of the input, where it is fixed. Empty if the model declares no shape.
    pub(crate) fn input_shape(&self) -> Vec<Option<usize>> {
        let Some(shape) = self.graph.input[0].shape() else {
            return Vec::new();
        };
        let size = |axis: &proto::Dimension| usize::try_from(axis.dim_value?).ok();
        shape.dim.iter().map(size).collect()
    }

    /// The only batch size that the model takes, if it declares one.
    pub(crate) fn fixed_batch(&self) -> Option<usize> {
        self.input_shape().first().copied().flatten()
    }

    /// Whether this is a trained model of ours, which takes pixels that are not normalised.
    pub(crate) fn is_our_export(&self) -> bool {
        let mut keys = self.header.metadata_props.iter().map(proto::Entry::key);
        self.header.producer_name() == "siamlda" && keys.any(|key| key == "class_names")
    }
}

impl proto::Opset {
    pub(super) fn is_standard(&self) -> bool {
        matches!(self.domain(), "" | "ai.onnx")
    }
}

impl proto::Attribute {
    /// The bodies of an `If` or a `Loop`.
    pub(super) fn subgraphs(&mut self) -> impl Iterator<Item = &mut proto::Graph> {
        self.g.iter_mut().chain(&mut self.graphs)
    }
}

impl proto::ValueInfo {
    fn tensor_type(&self) -> Option<&proto::TensorType> {
        self.kind.as_ref()?.tensor_type.as_ref()
    }

    fn shape(&self) -> Option<&proto::Shape> {
        self.tensor_type()?.shape.as_ref()
    }

    fn shape_mut(&mut self) -> Option<&mut proto::Shape> {
        self.kind.as_mut()?.tensor_type.as_mut()?.shape.as_mut()
    }

    fn check_is_f32(&self) -> Result<()> {
        let element = self.tensor_type().map(proto::TensorType::elem_type);
        ensure!(
            element == Some(Element::F32 as i32),
            "'{}' is not a float32 tensor; export the network with a float32 input and output",
            self.name()
        );
        Ok(())
    }
}
