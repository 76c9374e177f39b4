//! Making an existing model part of a new one.

use super::{Graph, Model, Value, proto};
use crate::Result;
use crate::base::error::ensure;

/// These have meant the same since [`STABLE_SINCE`], and are all that our convolutional backbones use.
const STABLE_OPERATORS: [&str; 9] = [
    "Add",
    "Concat",
    "Conv",
    "Flatten",
    "GlobalAveragePool",
    "GlobalMaxPool",
    "Identity",
    "MaxPool",
    "Relu",
];
const STABLE_SINCE: i64 = 13;

impl Graph {
    /// An empty graph that `model` can be spliced into: it has the same operator set and any fixed
    /// batch size.
    pub(crate) fn around(model: &Model) -> Self {
        Self::new(model.opset).with_batch(model.fixed_batch())
    }

    /// Feeds `input` to a copy of `model`, and returns its first output.
    pub(crate) fn splice(&mut self, model: Model, input: Value) -> Result<Value> {
        Ok(self.splice_all(model, input)?[0])
    }

    /// As [`Self::splice`], with every output.
    pub(crate) fn splice_all(&mut self, model: Model, input: Value) -> Result<Vec<Value>> {
        let Model {
            header,
            mut graph,
            opset,
        } = model;
        // One model has one version of each operator set, and operators change their meaning
        // between versions.
        let is_stable = |node: &proto::Node| STABLE_OPERATORS.contains(&node.op_type());
        let can_move_up =
            (STABLE_SINCE..self.opset).contains(&opset) && graph.node.iter().all(is_stable);
        ensure!(
            opset == self.opset || can_move_up,
            "a network of ONNX opset {opset} cannot join one of opset {}",
            self.opset
        );
        self.merge_header(header)?;

        let inner_input = graph.input.remove(0);
        let renaming = Renaming {
            prefix: self.fresh_name("model/"),
            inner_input: inner_input.name(),
            outer_input: self.name(input),
        };
        renaming.rename_graph(&mut graph);
        let names = graph.output.iter().map(|output| output.name().into());
        let outputs = names.map(|name| self.add_value(name)).collect();

        // Declared shapes go: they are only hints, and are wrong where the input's size differs
        // from the exporter's.
        let proto::Graph {
            input: _,
            output: _,
            value_info: _,
            name: _,
            node,
            initializer,
            doc_string,
            quantization_annotation,
            sparse_initializer,
            metadata_props,
        } = graph;
        self.graph.node.extend(node);
        self.graph.initializer.extend(initializer);
        self.graph.sparse_initializer.extend(sparse_initializer);
        self.graph
            .quantization_annotation
            .extend(quantization_annotation);
        self.graph.doc_string = self.graph.doc_string.take().or(doc_string);
        add_new_entries(&mut self.graph.metadata_props, metadata_props);
        Ok(outputs)
    }

    fn merge_header(&mut self, header: proto::Model) -> Result<()> {
        let ours = &mut self.model;
        for opset in header.opset_import {
            if opset.is_standard() {
                continue;
            }
            let same_domain = |known: &&proto::Opset| known.domain == opset.domain;
            match ours.opset_import.iter().find(same_domain) {
                Some(known) => ensure!(
                    known.version == opset.version,
                    "two versions of '{}' are in use",
                    opset.domain()
                ),
                None => ours.opset_import.push(opset),
            }
        }
        ours.ir_version = ours.ir_version.max(header.ir_version);
        ours.doc_string = ours.doc_string.take().or(header.doc_string);
        add_new_entries(&mut ours.metadata_props, header.metadata_props);
        // Names inside a function are its own, so they need no renaming.
        add_new_messages(&mut ours.functions, header.functions);
        add_new_messages(&mut ours.configuration, header.configuration);
        Ok(())
    }
}

fn add_new_entries(entries: &mut Vec<proto::Entry>, mut additions: Vec<proto::Entry>) {
    additions.retain(|addition| entries.iter().all(|entry| entry.key != addition.key));
    entries.extend(additions);
}

fn add_new_messages(messages: &mut Vec<Vec<u8>>, mut additions: Vec<Vec<u8>>) {
    additions.retain(|addition| !messages.contains(addition));
    messages.extend(additions);
}

/// Puts a prefix before every name but the input's, which becomes that of the value fed to it.
struct Renaming<'a> {
    prefix: String,
    inner_input: &'a str,
    outer_input: &'a str,
}

impl Renaming<'_> {
    fn rename_graph(&self, graph: &mut proto::Graph) {
        for declarations in [&mut graph.input, &mut graph.output, &mut graph.value_info] {
            for declaration in declarations {
                self.rename_if_named(&mut declaration.name);
            }
        }
        for tensor in &mut graph.initializer {
            self.rename_if_named(&mut tensor.name);
        }
        for sparse in &mut graph.sparse_initializer {
            if let Some(tensor) = &mut sparse.values {
                self.rename_if_named(&mut tensor.name);
            }
        }
        for annotation in &mut graph.quantization_annotation {
            self.rename_if_named(&mut annotation.tensor_name);
            for parameter in &mut annotation.quant_parameter_tensor_names {
                self.rename_if_named(&mut parameter.value);
            }
        }
        for node in &mut graph.node {
            self.rename_node(node);
        }
    }

    fn rename_node(&self, node: &mut proto::Node) {
        if let Some(name) = &mut node.name {
            self.add_prefix(name);
        }
        for name in node.input.iter_mut().chain(&mut node.output) {
            self.rename_value(name);
        }
        // The bodies of `If` and `Loop` read the outer graph's values by name.
        for attribute in &mut node.attribute {
            for body in attribute.subgraphs() {
                self.rename_graph(body);
            }
        }
    }

    fn rename_if_named(&self, name: &mut Option<String>) {
        if let Some(name) = name {
            self.rename_value(name);
        }
    }

    fn rename_value(&self, name: &mut String) {
        if name == self.inner_input {
            *name = self.outer_input.into();
        } else {
            self.add_prefix(name);
        }
    }

    fn add_prefix(&self, name: &mut String) {
        // An empty name stands for an optional input or output that is left out.
        if !name.is_empty() {
            name.insert_str(0, &self.prefix);
        }
    }
}
