//! A model as one ONNX file. `docs/export.md` describes its input, outputs and metadata.

mod decision;
mod layers;
mod network;
mod resize;
#[cfg(test)]
mod tests;

use std::path::Path;

use serde_json::{Value, json};

use crate::Result;
use crate::base::files;
use crate::model::{Model, Space};
use crate::onnx::Element;

impl Model {
    /// The content of an ONNX file that normalises, describes and classifies resized images.
    ///
    /// It has the output `is_unknown` only if the model has a threshold, and `good_score` and
    /// `passed` only if it has a good class.
    pub fn export_onnx(&self) -> Result<Vec<u8>> {
        let (mut graph, descriptors) = layers::descriptors(self)?;
        for (name, space) in [
            ("descriptor", Space::Discriminant),
            ("features", Space::Features),
        ] {
            let descriptor = *descriptors.get(space);
            graph.output(name, descriptor, Element::F32, &[self.dim(space)]);
        }
        decision::add_outputs(&mut graph, self, &descriptors);
        for (key, value) in self.onnx_metadata() {
            // Text goes in without JSON's quotes.
            match value {
                Value::String(text) => graph.metadata(key, &text),
                _ => graph.metadata(key, &value.to_string()),
            }
        }
        graph.into_bytes()
    }

    /// Writes [`Model::export_onnx`]'s bytes. An old file at `path` stays whole until the new one
    /// is complete.
    pub fn save_onnx(&self, path: impl AsRef<Path>) -> Result<()> {
        files::write(path.as_ref(), self.export_onnx()?)
    }

    /// All that another runtime needs in order to feed the graph and to read its outputs.
    fn onnx_metadata(&self) -> Vec<(&'static str, Value)> {
        let preprocess = self.image_preprocess();
        let mut entries = vec![
            ("class_names", json!(self.classes)),
            ("unknown_threshold", json!(self.decision().threshold)),
            ("resize", json!(preprocess.resize)),
            ("resize_rule", json!(preprocess.resize_rule())),
        ];
        if let Some(rule) = self.decision().pass_rule {
            entries.extend([
                ("good_class", json!(self.classes[rule.good])),
                ("pass_threshold", json!(rule.threshold)),
                ("escape_rate", json!(rule.escape_rate)),
            ]);
        }
        if !preprocess.is_vectors() {
            let white = preprocess.depth.white();
            let colours = match preprocess.channels {
                1 => "grey; colour becomes 0.299 R + 0.587 G + 0.114 B",
                3 => "red, green, blue; grey is repeated",
                _ => "in the order of the training images",
            };
            let rule = format!(
                "float32, batch × channels × height × width; channels: {colours}; \
                 {} values divided by {white}; upright by the EXIF orientation; \
                 anything transparent laid over white",
                preprocess.depth
            );
            entries.extend([
                ("input_rule", json!(rule)),
                ("pixel_divisor", json!(white as u32)),
                ("pad_value", json!(preprocess.range[0])),
            ]);
        }
        entries
    }
}
