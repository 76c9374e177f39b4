//! Writing out the attributes that ONNX lets a node leave out, and rten does not.
//!
//! Strides and dilations default to one and padding to zero, along each spatial axis. rten learns
//! the number of those axes only from `kernel_shape`, which a convolution need not have, and it
//! gives a pooling no default stride at all.
//!
//! The same walk refuses the nodes that rten would run otherwise than ONNX defines them.

use std::collections::HashMap;

use super::{Attribute, proto};
use crate::Result;
use crate::base::error::ensure;

/// For a convolution whose weight is computed. A wrong guess fails when it runs, and never gives a
/// wrong result.
const IMAGE_AXES: usize = 2;

/// The number of axes of those values for which it is plain to see.
type Ranks = HashMap<String, usize>;

pub(super) fn write_defaults(graph: &mut proto::Graph) -> Result<()> {
    write_in_scope(graph, Ranks::new())
}

/// `ranks` starts with the values of the graphs around this one.
fn write_in_scope(graph: &mut proto::Graph, mut ranks: Ranks) -> Result<()> {
    for tensor in &graph.initializer {
        ranks.insert(tensor.name().into(), tensor.dims.len());
    }
    for node in &mut graph.node {
        if let Some(rank) = output_rank(node, &ranks)
            && let Some(output) = node.output.first()
        {
            ranks.insert(output.clone(), rank);
        }
        match node.op_type() {
            "Conv" | "ConvInteger" | "ConvTranspose" => complete_convolution(node, &ranks),
            "MaxPool" | "AveragePool" => complete_pooling(node),
            _ => {}
        }
        check_is_run_rightly(node)?;
        for attribute in &mut node.attribute {
            for body in attribute.subgraphs() {
                write_in_scope(body, ranks.clone())?;
            }
        }
    }
    Ok(())
}

/// rten runs a cubic `Resize` as a linear one, and `SAME_LOWER` as `SAME_UPPER`.
fn check_is_run_rightly(node: &proto::Node) -> Result<()> {
    let has_text = |name, text: &[u8]| node.find(name).is_some_and(|found| found.s() == text);
    ensure!(
        !(node.op_type() == "Resize" && has_text("mode", b"cubic")),
        "has a cubic Resize, which cannot run here; if it resizes a position table, export the \
         network for one image size, with the resized table as a constant"
    );
    // An odd window with a stride of one is padded alike at both ends.
    let mut strides = node
        .find("strides")
        .into_iter()
        .flat_map(|found| &found.ints);
    let is_odd = |kernel: &proto::Attribute| kernel.ints.iter().all(|side| side % 2 == 1);
    let is_symmetric =
        strides.all(|&stride| stride == 1) && node.find("kernel_shape").is_some_and(is_odd);
    ensure!(
        is_symmetric || !has_text("auto_pad", b"SAME_LOWER"),
        "has a {} with auto_pad=SAME_LOWER, which cannot run here; export it with explicit pads",
        node.op_type()
    );
    Ok(())
}

/// Follows a weight through the operators that exporters put between it and its convolution.
fn output_rank(node: &proto::Node, ranks: &Ranks) -> Option<usize> {
    match node.op_type() {
        "Constant" => Some(node.find("value")?.t.as_ref()?.dims.len()),
        "Identity" | "Cast" | "QuantizeLinear" | "DequantizeLinear" => {
            ranks.get(node.input.first()?).copied()
        }
        _ => None,
    }
}

fn complete_convolution(node: &mut proto::Node, ranks: &Ranks) {
    if node.find("kernel_shape").is_some() {
        return;
    }
    let length = |name| Some(node.find(name)?.ints.len());
    // A weight has two axes for channels, and then the spatial ones.
    let of_weight = || ranks.get(node.input.get(1)?)?.checked_sub(2);
    let axes = of_weight()
        .or(length("strides"))
        .or(length("dilations"))
        .or(length("pads").map(|ends| ends / 2))
        .unwrap_or(IMAGE_AXES);
    node.set_default("strides", &vec![1; axes]);
    node.set_default("dilations", &vec![1; axes]);

    // ONNX forbids `pads` beside `auto_pad`, and VALID only means no padding.
    let is_same = |mode: &proto::Attribute| mode.s().starts_with(b"SAME");
    if !node.find("auto_pad").is_some_and(is_same) {
        node.attribute.retain(|found| found.name() != "auto_pad");
        node.set_default("pads", &vec![0; 2 * axes]);
    }
}

fn complete_pooling(node: &mut proto::Node) {
    if let Some(kernel_shape) = node.find("kernel_shape") {
        let strides = vec![1; kernel_shape.ints.len()];
        node.set_default("strides", &strides);
    }
}

impl proto::Node {
    fn find(&self, name: &str) -> Option<&proto::Attribute> {
        self.attribute.iter().find(|found| found.name() == name)
    }

    fn set_default(&mut self, name: &str, values: &[i64]) {
        if self.find(name).is_none() {
            self.attribute.push(Attribute::Ints(values).to_proto(name));
        }
    }
}
