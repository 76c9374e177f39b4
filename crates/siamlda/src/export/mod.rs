//! A model as one ONNX file. `docs/export.md` describes its input, outputs and metadata.

mod decision;
mod good_patches;
mod inputs;
mod layers;
mod network;
mod resize;
#[cfg(test)]
mod tests;

use std::path::Path;

use serde_json::{Value, json};

use crate::base::files;
use crate::data::ImageSize;
use crate::model::{Branch, Model, Space};
use crate::onnx::Element;
use crate::{Result, Silent};

impl Model {
    /// The content of an ONNX file that resizes, normalises, describes and classifies images.
    ///
    /// Its input has the given `size`, which should be the camera's. Without one it has that of the
    /// training images, or if those varied, the size that the model resizes all images to.
    ///
    /// It has the output `is_unknown` only if the model has a threshold, and `good_score` and
    /// `passed` only if it has a good class.
    pub fn export_onnx(&self, size: Option<ImageSize>) -> Result<Vec<u8>> {
        self.check_calibration(&Silent)?;
        let (mut graph, descriptors) = layers::descriptors(self, size)?;
        for (name, space) in [
            ("descriptor", Space::Discriminant),
            ("features", Space::Features),
        ] {
            let descriptor = *descriptors.get(space);
            graph.output(name, descriptor, Element::F32, &[self.dim(space)]);
        }
        decision::add_outputs(&mut graph, self, &descriptors);
        for (key, value) in self.onnx_metadata(size) {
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
    pub fn save_onnx(&self, path: impl AsRef<Path>, size: Option<ImageSize>) -> Result<()> {
        files::write(path.as_ref(), self.export_onnx(size)?)
    }

    /// In words, how the caller must resize images for the export of this `size`.
    pub fn export_resize_rule(&self, size: Option<ImageSize>) -> String {
        let preprocess = self.image_preprocess();
        if let Some((height, width)) = inputs::camera_size(preprocess, size) {
            return format!("none: give images of {height}×{width} (height × width) as they are");
        }
        let mut rule = preprocess.resize_rule();
        let mut branches = self.branches.iter().map(Branch::image_preprocess);
        if branches.any(|branch| branch.frame_size() != preprocess.frame_size()) {
            rule += "; resize the original likewise for each further input";
        }
        rule
    }

    /// All that another runtime needs in order to feed the graph and to read its outputs.
    fn onnx_metadata(&self, size: Option<ImageSize>) -> Vec<(&'static str, Value)> {
        let preprocess = self.image_preprocess();
        let mut entries = vec![
            ("class_names", json!(self.classes)),
            ("unknown_threshold", json!(self.decision().threshold)),
            ("resize", json!(preprocess.resize)),
            ("resize_rule", json!(self.export_resize_rule(size))),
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
                3 => "red, green, blue, in the training images' colour profile; grey is repeated",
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
