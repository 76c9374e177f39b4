use std::fs;
use std::path::Path;
use std::sync::Arc;

use prost::Message;

use super::*;
use crate::Result;

/// Runs a model whose input and first output are matrices with rows of two.
fn run(bytes: Vec<u8>, rows: &[f32]) -> Vec<f32> {
    let model = rten::ModelOptions::with_all_ops()
        .enable_optimization(false)
        .load(bytes)
        .unwrap();
    let input = rten::ValueView::from_shape([rows.len() / 2, 2], rows).unwrap();
    let options = rten::RunOptions::default()
        .with_thread_pool(Some(Arc::new(rten::ThreadPool::with_num_threads(1))));
    model
        .run_one(input.into(), Some(options))
        .unwrap()
        .into_shape_vec::<f32, 2>()
        .unwrap()
        .1
}

/// (a, b) → (a + 2b + 10, 3a + 4b + 20).
fn affine(opset: i64) -> proto::Model {
    let mut graph = Graph::new(opset);
    let x = graph.input("x", Element::F32, &[2]);
    let y = graph.linear(x, &[1.0, 2.0, 3.0, 4.0], &[10.0, 20.0]);
    graph.output("y", y, Element::F32, &[2]);
    proto::Model::decode(&*graph.into_bytes().unwrap()).unwrap()
}

fn entry(key: &str, value: &str) -> proto::Entry {
    proto::Entry {
        key: Some(key.into()),
        value: Some(value.into()),
    }
}

fn reopen(model: &proto::Model) -> Result<Model> {
    Model::from_bytes(&model.encode_to_vec())
}

/// Applies `model` twice to an input, under the names that `affine` uses too.
fn twice(model: &proto::Model) -> Vec<u8> {
    let mut graph = Graph::around(&reopen(model).unwrap());
    graph.metadata("task", "ours");
    let x = graph.input("x", Element::F32, &[2]);
    let once = graph.splice(reopen(model).unwrap(), x).unwrap();
    let y = graph.splice(reopen(model).unwrap(), once).unwrap();
    graph.output("y", y, Element::F32, &[2]);
    graph.into_bytes().unwrap()
}

#[test]
fn a_built_graph_takes_any_batch() {
    assert_eq!(run(affine(17).encode_to_vec(), &[1.0, 1.0]), [13.0, 27.0]);
    assert_eq!(
        run(affine(17).encode_to_vec(), &[1.0, 0.0, 0.0, 1.0]),
        [11.0, 23.0, 12.0, 24.0]
    );
}

#[test]
fn reductions_give_their_axes_as_the_opset_demands() {
    for (operator, opset, inputs, expected) in [
        ("ReduceSum", 12, 1, 8.0),
        ("ReduceSum", 13, 2, 8.0),
        ("ReduceMin", 17, 1, 3.0),
        ("ReduceMin", 18, 2, 3.0),
    ] {
        let mut graph = Graph::new(opset);
        let x = graph.input("x", Element::F32, &[2]);
        let y = graph.reduce(operator, x, &[1]);
        graph.output("y", y, Element::F32, &[1]);
        assert_eq!(graph.graph.node[0].input.len(), inputs);
        assert_eq!(run(graph.into_bytes().unwrap(), &[5.0, 3.0]), [expected]);
    }
}

#[test]
fn spliced_names_do_not_clash() {
    let bytes = twice(&affine(11));
    assert_eq!(run(bytes.clone(), &[1.0, 1.0]), [77.0, 167.0]);
    let Model { graph, opset, .. } = Model::from_bytes(&bytes).unwrap();
    let mut names: Vec<_> = graph
        .node
        .iter()
        .flat_map(|node| [node.name(), &node.output[0]])
        .collect();
    names.extend(graph.initializer.iter().map(proto::Tensor::name));
    assert_eq!(
        names.iter().collect::<std::collections::HashSet<_>>().len(),
        names.len()
    );
    assert_eq!(opset, 11);
}

#[test]
fn branches_that_read_outer_values_are_renamed_too() {
    let mut model = affine(17);
    let graph = model.graph.as_mut().unwrap();
    let body = proto::Graph {
        node: graph.node.split_off(0),
        output: graph.output.clone(),
        ..Default::default()
    };
    let branch = |name: &str| proto::Attribute {
        name: Some(name.into()),
        kind: Some(5),
        g: Some(body.clone()),
        ..Default::default()
    };
    graph.initializer.push(proto::Tensor {
        name: Some("yes".into()),
        data_type: Some(Element::Bool as i32),
        raw_data: Some(vec![1]),
        ..Default::default()
    });
    graph.node.push(proto::Node {
        input: vec!["yes".into()],
        output: vec!["chosen".into()],
        op_type: Some("If".into()),
        attribute: vec![branch("then_branch"), branch("else_branch")],
        ..Default::default()
    });
    graph.output[0].name = Some("chosen".into());
    assert_eq!(run(twice(&model), &[1.0, 1.0]), [77.0, 167.0]);
}

#[test]
fn splicing_keeps_what_the_model_says_about_itself() {
    let mut model = affine(17);
    model.ir_version = Some(10);
    model.doc_string = Some(b"licence".into());
    model.functions = vec![b"\x0a\x01f".into()];
    model.metadata_props = vec![entry("task", "theirs"), entry("author", "someone")];
    model.opset_import.push(proto::Opset {
        domain: Some("custom".into()),
        version: Some(2),
    });
    model.graph.as_mut().unwrap().node[0]
        .input
        .push(String::new());

    let joined = Model::from_bytes(&twice(&model)).unwrap();
    let metadata_props = vec![entry("task", "ours"), entry("author", "someone")];
    assert_eq!(
        joined.header,
        proto::Model {
            graph: None,
            metadata_props,
            ..model
        }
    );
    assert_eq!(joined.graph.node[0].input[3], "");
}

#[test]
fn models_of_different_opsets_do_not_join() {
    let mut graph = Graph::new(17);
    let x = graph.input("x", Element::F32, &[2]);
    assert!(
        graph
            .splice(reopen(&affine(11)).unwrap(), x)
            .unwrap_err()
            .to_string()
            .contains("opset 11")
    );
}

#[test]
fn weights_listed_as_inputs_are_not_inputs() {
    let mut model = affine(7);
    let graph = model.graph.as_mut().unwrap();
    graph.input.insert(
        0,
        proto::ValueInfo {
            name: graph.initializer[0].name.clone(),
            ..Default::default()
        },
    );
    assert_eq!(reopen(&model).unwrap().input_shape(), [None, Some(2)]);
    assert_eq!(run(twice(&model), &[1.0, 1.0]), [77.0, 167.0]);
}

#[test]
fn unusable_models_are_refused_with_the_reason() {
    let mut two_inputs = Graph::new(17);
    let x = two_inputs.input("x", Element::F32, &[2]);
    two_inputs.input("mask", Element::Bool, &[2]);
    two_inputs.output("y", x, Element::F32, &[2]);
    let mut integers = Graph::new(17);
    let x = integers.input("tokens", Element::I64, &[2]);
    integers.output("y", x, Element::I64, &[2]);
    for (bytes, reason) in [
        (Vec::new(), "not an ONNX model"),
        (affine(17).encode_to_vec()[..60].to_vec(), "cut short"),
        (affine(6).encode_to_vec(), "opset 7 or later"),
        (two_inputs.into_bytes().unwrap(), r#"["x", "mask"]"#),
        (
            integers.into_bytes().unwrap(),
            "'tokens' is not a float32 tensor",
        ),
    ] {
        let message = Model::from_bytes(&bytes).err().unwrap().to_string();
        assert!(message.contains(reason), "{message}");
    }
}

/// Reads `affine` from a folder where its weight lies four bytes into `net.data`, though the model
/// says otherwise.
fn read_with_external_weight(
    folder: &Path,
    location: &str,
    offset: &str,
    length: &str,
) -> Result<Model> {
    let mut model = affine(17);
    let weight = &mut model.graph.as_mut().unwrap().initializer[0];
    fs::write(
        folder.join("net.data"),
        [b"skip", &weight.raw_data.take().unwrap()[..], b"more"].concat(),
    )
    .unwrap();
    weight.data_location = Some(1);
    weight.external_data = vec![
        entry("location", location),
        entry("offset", offset),
        entry("length", length),
    ];
    fs::write(folder.join("net.onnx"), model.encode_to_vec()).unwrap();
    Model::read(&folder.join("net.onnx"))
}

#[test]
fn weights_beside_the_model_are_taken_in() {
    let folder = tempfile::tempdir().unwrap();
    let model = read_with_external_weight(folder.path(), "net.data", "4", "16").unwrap();
    assert_eq!(run(model.to_bytes(), &[1.0, 1.0]), [13.0, 27.0]);
    for (location, offset, length, reason) in [
        (
            "lost.data",
            "4",
            "16",
            "lost.data; keep that file beside the model",
        ),
        ("../net.data", "4", "16", "outside its own folder"),
        ("net.data", "4", "99999999999", "does not hold all of"),
        ("net.data", "25", "0", "does not hold all of"),
    ] {
        let message = read_with_external_weight(folder.path(), location, offset, length)
            .err()
            .unwrap()
            .to_string();
        assert!(
            message.contains("net.onnx: ") && message.contains(reason),
            "{message}"
        );
    }
}

/// Reads, as from a user's file, a model that does `body` to the image [[1, 2, 3], [4, 5, 6]].
fn output_of(body: impl Fn(&mut Graph, Value) -> Value) -> Vec<f32> {
    let mut graph = Graph::new(13);
    let image = graph.input("image", Element::F32, &[1, 2, 3]);
    let output = body(&mut graph, image);
    graph.output("output", output, Element::F32, &[]);
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, graph.into_bytes().unwrap()).unwrap();

    let session = Session::load(Model::read(file.path()).unwrap().to_bytes()).unwrap();
    let image = [1.0, 2.0, 3.0, 4.0, 5.0, 6.0];
    let output = session.run([1, 1, 2, 3], &image, &ThreadPool::new(1));
    output.unwrap().values
}

#[test]
fn a_convolution_may_leave_out_any_attribute() {
    use Attribute::{Ints, Text};
    let check = |operator, attributes: &[(&str, Attribute)], expected: &[f32]| {
        let found = output_of(|graph, image| {
            let ones = graph.floats(&[1, 1, 2, 2], &[1.0; 4]);
            graph.node(operator, &[image, ones], attributes)
        });
        assert_eq!(found, expected, "{operator} with {attributes:?}");
    };
    check("Conv", &[], &[12.0, 16.0]);
    check("Conv", &[("strides", Ints(&[1, 2]))], &[12.0]);
    check("Conv", &[("dilations", Ints(&[1, 2]))], &[14.0]);
    check("Conv", &[("pads", Ints(&[0, 1, 0, 0]))], &[5.0, 12.0, 16.0]);
    check("Conv", &[("auto_pad", Text("VALID"))], &[12.0, 16.0]);
    let same = [12.0, 16.0, 9.0, 9.0, 11.0, 6.0];
    check("Conv", &[("auto_pad", Text("SAME_UPPER"))], &same);
    let spread = [
        [1.0, 3.0, 5.0, 3.0],
        [5.0, 12.0, 16.0, 9.0],
        [4.0, 9.0, 11.0, 6.0],
    ];
    check("ConvTranspose", &[], spread.as_flattened());
}

#[test]
fn a_bare_convolution_may_have_one_axis_or_a_computed_weight() {
    let along_one_axis = output_of(|graph, image| {
        let line = graph.reshape(image, &[1, 1, 6]);
        let ones = graph.floats(&[1, 1, 5], &[1.0; 5]);
        let ones = graph.node("Identity", &[ones], &[]);
        graph.node("Conv", &[line, ones], &[])
    });
    assert_eq!(along_one_axis, [15.0, 20.0]);
    let computed = output_of(|graph, image| {
        let ones = graph.floats(&[4], &[1.0; 4]);
        let ones = graph.reshape(ones, &[1, 1, 2, 2]);
        graph.node("Conv", &[image, ones], &[])
    });
    assert_eq!(computed, [12.0, 16.0]);
}

#[test]
fn a_pooling_may_leave_out_its_strides() {
    let window = [("kernel_shape", Attribute::Ints(&[2, 2]))];
    for (operator, expected) in [("MaxPool", [5.0, 6.0]), ("AveragePool", [3.0, 4.0])] {
        let found = output_of(|graph, image| graph.node(operator, &[image], &window));
        assert_eq!(found, expected);
    }
}
