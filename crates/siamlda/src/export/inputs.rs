//! The export's inputs, and the way from them to what each branch reads.

use super::resize::Images;
use crate::Result;
use crate::base::error::ensure;
use crate::data::ImageSize;
use crate::data::image::{Preprocess, check_shape};
use crate::model::{Branch, Model};
use crate::onnx::{Element, Graph, Value};

pub(super) enum Inputs {
    Vector(Value),
    /// The images at each size that a branch's first resize gives. A model with a frame has one.
    Images(Vec<Images>),
}

impl Inputs {
    pub(super) fn declare(
        graph: &mut Graph,
        model: &Model,
        size: Option<ImageSize>,
    ) -> Result<Self> {
        let largest = model.image_preprocess();
        if largest.is_vectors() {
            ensure!(
                size.is_none(),
                "the model takes feature vectors; drop `img_size=`"
            );
            return Ok(Self::Vector(graph.input(
                "vector",
                Element::F32,
                &[largest.channels],
            )));
        }
        let branches = || model.branches.iter().map(Branch::image_preprocess);
        let channels = branches().fold(1, |most, branch| most.max(branch.channels));
        let declare = |graph: &mut Graph, name: &str, (height, width)| -> Result<Images> {
            check_shape(height, width, channels)?;
            Ok(Images {
                value: graph.input(name, Element::F32, &[channels, height, width]),
                channels,
                size: (height, width),
            })
        };
        let camera = camera_size(largest, size);
        let camera = camera
            .map(|size| declare(graph, "image", size))
            .transpose()?;

        let mut frames: Vec<Images> = Vec::new();
        for branch in [largest].into_iter().chain(branches()) {
            let size = branch.frame_size();
            if frames.iter().any(|frame| frame.size == size) {
                continue;
            }
            // No size can be made from another without changing the answers, so without the
            // camera's size each is an input.
            frames.push(match (camera, frames.len()) {
                (Some(camera), _) => camera.framed(graph, branch),
                (None, 0) => declare(graph, "image", size)?,
                (None, earlier) => declare(graph, &format!("image_{}", earlier + 1), size)?,
            });
        }
        Ok(Self::Images(frames))
    }

    pub(super) fn conformed(&self, graph: &mut Graph, branch: &Preprocess) -> Value {
        match self {
            Self::Vector(vector) => *vector,
            Self::Images(frames) => {
                let frame = frames
                    .iter()
                    .find(|frame| frame.size == branch.frame_size());
                frame.expect("each is declared").conformed(graph, branch)
            }
        }
    }
}

/// The size of the images that the graph resizes itself, if it does.
pub(super) fn camera_size(
    preprocess: &Preprocess,
    given: Option<ImageSize>,
) -> Option<(usize, usize)> {
    let given = given.map(|size| (size.height, size.width));
    given.or(preprocess.frame.as_ref().and_then(|frame| frame.camera))
}
