//! Making an existing model part of a new one.

use super::{Graph, Model, Value, proto};
use crate::Result;
use crate::base::error::ensure;

impl Graph {
    /// An empty graph that `model` can be spliced into: it has the same operator set and any fixed batch size.
    pub(crate) fn around(model: &Model) -> Self {
        Self::new(model.opset).with_batch(model.fixed_batch())
    }

    /// Feeds `input` to a copy of `model`, and returns its first output.
    pub(crate) fn splice(&mut self, model: Model, input: Value) -> Result<Value> {
        let Model {
            header,
            mut graph,
            opset,
        } = model;
        // One model has one version of each operator set, and operators change their meaning between versions.
        ensure!(
            opset == self.opset,
            "a network of ONNX opset {opset} cannot join one of opset {}",
            self.opset
        );
        self.merge_header(header)?;

        let inner_input = graph.input.remove(0);
        let renaming = Renaming {
            prefix: self.fresh_name("model/"),
            input: (inner_input.name(), self.name(input)),
        };
        renaming.graph(&mut graph);
        let output = self.value(graph.output[0].name().into());

        // Declared shapes go: they are only hints, and are wrong where the input's size differs from the exporter's.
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
        Ok(output)
    }

    fn merge_header(&mut self, header: proto::Model) -> Result<()> {
        let ours = &mut self.model;
        for opset in header
            .opset_import
            .into_iter()
            .filter(|opset| !opset.is_standard())
        {
            match ours
                .opset_import
                .iter()
                .find(|known| known.domain == opset.domain)
            {
                Some(known) => {
                    ensure!(
                        known.version == opset.version,
                        "two versions of '{}' are in use",
                        opset.domain()
                    )
                }
                None => ours.opset_import.push(opset),
            }
        }
        ours.ir_version = ours.ir_version.max(header.ir_version);
        ours.doc_string = ours.doc_string.take().or(header.doc_string);
        add_new_entries(&mut ours.metadata_props, header.metadata_props);
        // Names inside a function are its own, so they need no renaming.
        for (list, additions) in [
            (&mut ours.functions, header.functions),
            (&mut ours.configuration, header.configuration),
        ] {
            let additions: Vec<_> = additions
                .into_iter()
                .filter(|addition| !list.contains(addition))
                .collect();
            list.extend(additions);
        }
        Ok(())
    }
}

fn add_new_entries(entries: &mut Vec<proto::Entry>, mut additions: Vec<proto::Entry>) {
    additions.retain(|addition| entries.iter().all(|entry| entry.key != addition.key));
    entries.extend(additions);
}

/// Puts a prefix before every name but the input's, which becomes that of the value fed to it.
struct Renaming<'a> {
    prefix: String,
    input: (&'a str, &'a str),
}

impl Renaming<'_> {
    fn value(&self, name: &mut String) {
        if name == self.input.0 {
            *name = self.input.1.into()
        } else {
            self.add_prefix(name)
        }
    }

    fn add_prefix(&self, name: &mut String) {
        // An empty name stands for an optional input or output that is left out.
        if !name.is_empty() {
            name.insert_str(0, &self.prefix);
        }
    }

    fn graph(&self, graph: &mut proto::Graph) {
        let declared = graph
            .input
            .iter_mut()
            .chain(&mut graph.output)
            .chain(&mut graph.value_info);
        let sparse = graph
            .sparse_initializer
            .iter_mut()
            .flat_map(|tensor| &mut tensor.values);
        let constants = graph
            .initializer
            .iter_mut()
            .chain(sparse)
            .map(|tensor| &mut tensor.name);
        let annotated = graph
            .quantization_annotation
            .iter_mut()
            .flat_map(|annotation| {
                let parameters = annotation
                    .quant_parameter_tensor_names
                    .iter_mut()
                    .map(|entry| &mut entry.value);
                parameters.chain([&mut annotation.tensor_name])
            });
        let names = declared
            .map(|value| &mut value.name)
            .chain(constants)
            .chain(annotated);
        names.flatten().for_each(|name| self.value(name));

        for node in &mut graph.node {
            node.name.iter_mut().for_each(|name| self.add_prefix(name));
            node.input
                .iter_mut()
                .chain(&mut node.output)
                .for_each(|name| self.value(name));
            // The bodies of `If` and `Loop` read the outer graph's values by name.
            for attribute in &mut node.attribute {
                attribute
                    .g
                    .iter_mut()
                    .chain(&mut attribute.graphs)
                    .for_each(|body| self.graph(body));
            }
        }
    }
}
