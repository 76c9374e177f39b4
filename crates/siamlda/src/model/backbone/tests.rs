mod cache;
mod custom;
mod depths;
mod stored;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use safetensors::Dtype;
use safetensors::tensor::TensorView;

use super::*;
use crate::data::hub;
use crate::net::{Body, GraphBuilder, Network};
use crate::onnx::{Constants, Element, Graph, Value};
use crate::{Event, Monitor};

type Shapes = BTreeMap<String, Vec<usize>>;
type Layers = fn(&mut Graph, Value) -> Value;

#[derive(Default)]
struct Warnings(Mutex<String>);

impl Monitor for Warnings {
    fn event(&self, event: Event<'_>) {
        if let Event::Warning(text) = event {
            self.0.lock().unwrap().push_str(text);
        }
    }
}

fn exact(threads: usize) -> Runtime {
    Runtime::new(Some(threads), Precision::F32).unwrap()
}

fn fastest(threads: usize) -> Runtime {
    Runtime::new(Some(threads), Precision::Auto).unwrap()
}

/// Features from torchvision and transformers, written by `tools/backbone_oracle.py`.
fn oracle(case: &str) -> Vec<f32> {
    let cases: BTreeMap<&str, Vec<f32>> =
        serde_json::from_str(include_str!("oracle.json")).unwrap();
    cases[case].clone()
}

/// Irregular values, from a formula that `tools/backbone_oracle.py` repeats.
fn pattern(name: &str, shape: &[usize]) -> Vec<f32> {
    let seed: u64 = name
        .bytes()
        .zip(1..)
        .map(|(byte, place)| u64::from(byte) * place)
        .sum();
    let length: usize = shape.iter().product();
    let values = (seed..)
        .take(length)
        .map(|i| ((i * i * 31 + i * 17) % 1009) as f32 / 504.0 - 1.0);
    let fit = |value: f32| match shape {
        [_] if name.ends_with("weight") || name.ends_with("running_var") => 1.0 + value / 2.0,
        [_] => value / 2.0,
        _ if name.ends_with("weight") => value * 2.0 / ((length / shape[0]) as f32).sqrt(),
        _ => value,
    };
    values.map(fit).collect()
}

/// ResNet-18's layout with 4, 5, 6 and 7 channels.
fn tiny_resnet() -> Shapes {
    let mut shapes = Shapes::new();
    let mut layer = |convolution: &str, norm: &str, outputs, inputs, kernel| {
        shapes.insert(
            format!("{convolution}.weight"),
            vec![outputs, inputs, kernel, kernel],
        );
        shapes.extend(
            ["weight", "bias", "running_mean", "running_var"]
                .map(|p| (format!("{norm}.{p}"), vec![outputs])),
        );
    };
    layer("conv1", "bn1", 4, 3, 7);
    for (stage, block) in (1..=4).flat_map(|stage| [(stage, 0), (stage, 1)]) {
        let part = |part| format!("layer{stage}.{block}.{part}");
        let outputs = stage + 3;
        let widens = stage > 1 && block == 0;
        layer(
            &part("conv1"),
            &part("bn1"),
            outputs,
            outputs - usize::from(widens),
            3,
        );
        layer(&part("conv2"), &part("bn2"), outputs, outputs, 3);
        if widens {
            layer(
                &part("downsample.0"),
                &part("downsample.1"),
                outputs,
                outputs - 1,
                1,
            );
        }
    }
    shapes.insert("fc.weight".into(), vec![10, 7]);
    shapes
}

/// Two layers with two heads, made for 3 × 3 patches of 4 pixels.
fn tiny_dinov2() -> Shapes {
    let mut shapes = Shapes::from([
        ("embeddings.cls_token".into(), vec![1, 1, 128]),
        ("embeddings.mask_token".into(), vec![1, 128]),
        ("embeddings.position_embeddings".into(), vec![1, 10, 128]),
    ]);
    let mut layers = vec![
        (
            "embeddings.patch_embeddings.projection".to_string(),
            vec![128, 3, 4, 4],
        ),
        ("layernorm".to_string(), vec![128]),
    ];
    for index in 0..2 {
        let part = |part: &str| format!("encoder.layer.{index}.{part}");
        let squares = [
            "attention.query",
            "attention.key",
            "attention.value",
            "output.dense",
        ];
        layers.extend(squares.map(|name| (part(&format!("attention.{name}")), vec![128, 128])));
        layers.extend([
            (part("mlp.fc1"), vec![256, 128]),
            (part("mlp.fc2"), vec![128, 256]),
        ]);
        layers.extend(["norm1", "norm2"].map(|name| (part(name), vec![128])));
        shapes.extend(
            ["layer_scale1.lambda1", "layer_scale2.lambda1"].map(|name| (part(name), vec![128])),
        );
    }
    for (name, shape) in layers {
        shapes.extend([
            (format!("{name}.bias"), vec![shape[0]]),
            (format!("{name}.weight"), shape),
        ]);
    }
    shapes
}

fn safetensors(shapes: &Shapes) -> Vec<u8> {
    let bytes = |(name, shape): (&String, &Vec<_>)| {
        pattern(name, shape)
            .iter()
            .flat_map(|v| v.to_le_bytes())
            .collect()
    };
    let data: Vec<Vec<u8>> = shapes.iter().map(bytes).collect();
    let views = shapes.iter().zip(&data);
    let views = views.map(|((name, shape), data)| {
        (
            name,
            TensorView::new(Dtype::F32, shape.clone(), data).unwrap(),
        )
    });
    safetensors::serialize(views, None).unwrap()
}

/// Opens a file with this content, or the folder around it if it is `model.safetensors`. Also gives
/// the warnings.
fn open(name: &str, content: &[u8], size: Option<(usize, usize)>) -> Result<(Backbone, String)> {
    open_at(name, content, size, Depths::Last)
}

fn open_at(
    name: &str,
    content: &[u8],
    size: Option<(usize, usize)>,
    depths: Depths,
) -> Result<(Backbone, String)> {
    let folder = tempfile::tempdir().unwrap();
    let warnings = Arc::new(Warnings::default());
    let runtime = exact(1).with_monitor(warnings.clone());
    files::write(&folder.path().join(name), content)?;
    let spec = if name == hub::WEIGHTS_FILE {
        folder.path().into()
    } else {
        folder.path().join(name)
    };
    let backbone = Backbone::open(spec.to_str().unwrap(), size, depths, &runtime)?;
    let warnings = warnings.0.lock().unwrap().clone();
    Ok((backbone, warnings))
}

fn open_weights(shapes: &Shapes, size: (usize, usize)) -> Result<(Backbone, String)> {
    open(hub::WEIGHTS_FILE, &safetensors(shapes), Some(size))
}

fn network(batch: Option<usize>, image: &[usize], body: Layers) -> Vec<u8> {
    let mut graph = Graph::new(13).with_batch(batch);
    let input = graph.input("image", Element::F32, image);
    let output = body(&mut graph, input);
    // The declared shape of the output is not to be trusted, so here it is wrong.
    graph.output("features", output, Element::F32, &[99]);
    graph.into_bytes().unwrap()
}

fn assert_close(found: &[f32], expected: &[f32]) {
    let is_close = |(found, expected): (&f32, &f32)| {
        (found - expected).abs() <= 1e-4 * expected.abs().max(1.0)
    };
    assert!(
        found.len() == expected.len() && found.iter().zip(expected).all(is_close),
        "{found:?} ≠ {expected:?}"
    );
}

fn assert_refused<T: fmt::Debug>(result: Result<T>, reason: &str) {
    let message = result.unwrap_err().to_string();
    assert!(message.contains(reason), "{message}");
}

#[test]
fn a_resnet_matches_torchvision() {
    let (backbone, _) = open_weights(&tiny_resnet(), (70, 45)).unwrap();
    assert_eq!(
        (&*backbone.info().name, backbone.info().dim),
        ("resnet18", 7)
    );
    let images = pattern("images", &[2, 70, 45, 3]);
    for backbone in [&backbone, &as_onnx(&backbone, Constants::Compact)] {
        let features = backbone.features(&images, &exact(1)).unwrap();
        assert_close(&features, &oracle("resnet 70x45"));
    }
}

/// The backbone's export, run on rten.
fn as_onnx(backbone: &Backbone, constants: Constants) -> Backbone {
    let info = BackboneInfo {
        layers: None,
        ..backbone.info().clone()
    };
    let bytes = backbone.to_onnx(constants).unwrap().to_bytes();
    let network = OnnxNetwork::load(&info, bytes).unwrap();
    Backbone::new(info, Kind::Onnx(network.into()))
}

/// The backbone as it comes back from a file, whose description has been through `change`.
fn stored(backbone: &Backbone, change: impl FnOnce(&mut serde_json::Value)) -> Result<Backbone> {
    let bytes = backbone.identity()?;
    let format = Format {
        kind: "backbone",
        version: 1,
    };
    let (file, mut info) = Reader::open(&bytes, format)?;
    change(&mut info);
    Backbone::read(serde_json::from_value(info).unwrap(), &file, "")
}

/// Our names and shapes. The oracle's values come from timm's, so any difference shows.
fn mobilenet() -> Shapes {
    let mut graph = GraphBuilder::new([32, 32, 3]);
    Body::MobileNetV4Small.lower(&mut graph, true);
    let mut shapes = Shapes::from([("classifier.bias".into(), vec![10])]);
    for (_, conv) in Network::from_graph(graph).convs() {
        let ([name, norm], shape) = weights::stored_as(conv);
        shapes.insert(format!("{name}.weight"), shape.into());
        for part in ["weight", "bias", "running_mean", "running_var"] {
            shapes.insert(format!("{norm}.{part}"), vec![shape[0]]);
        }
    }
    shapes
}

#[test]
fn a_mobilenet_matches_timm() {
    let (backbone, _) = open_weights(&mobilenet(), (70, 45)).unwrap();
    assert_eq!(backbone.info().name, "mobilenetv4-small");
    let images = pattern("images", &[2, 70, 45, 3]);
    let expected = oracle("mobilenet 70x45");
    let largest = expected.iter().copied().fold(0.0, f32::max);
    let relative = |value: &f32| value / largest;
    for backbone in [&backbone, &as_onnx(&backbone, Constants::Compact)] {
        let features = backbone.features(&images, &exact(2)).unwrap();
        let sample: Vec<f32> = features.iter().step_by(32).map(relative).collect();
        assert_close(&sample, &expected.iter().map(relative).collect::<Vec<_>>());
    }
}

#[test]
fn a_frozen_network_takes_bf16_only_when_asked() {
    let (backbone, _) = open_weights(&mobilenet(), (70, 45)).unwrap();
    let images = pattern("images", &[1, 70, 45, 3]);
    let expected = backbone.features(&images, &exact(1)).unwrap();
    let largest = expected.iter().copied().fold(0.0, f32::max);
    let error = |runtime: &Runtime| {
        let found = backbone.features(&images, runtime).unwrap();
        let errors = found.iter().zip(&expected).map(|(a, b)| (a - b).abs());
        errors.fold(0.0, f32::max) / largest
    };
    let by_default = error(&fastest(1));
    assert!(by_default < 1e-3, "{by_default}");
    let asked = Runtime::new(Some(1), Precision::Bf16).ok();
    if let Some(runtime) = asked.filter(|runtime| runtime.backend().is_bf16()) {
        assert!(error(&runtime) > 1e-3);
    }
    assert_eq!(error(&exact(1)), 0.0);
}

#[test]
fn dinov2_matches_transformers_at_its_own_size_and_another() {
    for (height, width) in [(12, 12), (9, 20)] {
        let (backbone, _) = open_weights(&tiny_dinov2(), (height, width)).unwrap();
        for backbone in [&backbone, &as_onnx(&backbone, Constants::Compact)] {
            let images = whole_patches(height, width);
            let features = backbone.features(&images, &exact(2)).unwrap();
            let sample: Vec<f32> = features.into_iter().step_by(32).collect();
            assert_close(&sample, &oracle(&format!("dinov2 {height}x{width}")));
        }
    }
}

/// The rows of the oracle's two images that transformers reads: those of whole patches.
fn whole_patches(height: usize, width: usize) -> Vec<f32> {
    let images = pattern("images", &[2, height, width, 3]);
    let images = images.chunks(height * width * 3);
    images
        .flat_map(|image| &image[..height / 4 * 4 * width * 3])
        .copied()
        .collect()
}

#[test]
fn a_size_is_rounded_to_whole_patches() {
    let (backbone, warnings) = open_weights(&tiny_dinov2(), (9, 23)).unwrap();
    assert_eq!((backbone.info().height, backbone.info().width), (8, 24));
    assert_eq!(warnings, "");
}

#[test]
fn old_and_new_names_of_attention_tensors_give_one_network() {
    let with_names = |new: [&str; 4]| {
        let old = [
            "attention.query",
            "attention.key",
            "attention.value",
            "output.dense",
        ];
        let rename = |name: String| {
            let pairs = old.iter().zip(new);
            pairs.fold(name, |name, (old, new)| {
                name.replace(&format!("attention.{old}"), &format!("attention.{new}"))
            })
        };
        let original = safetensors(&tiny_dinov2());
        let tensors = safetensors::SafeTensors::deserialize(&original)
            .unwrap()
            .tensors();
        let renamed = tensors
            .into_iter()
            .map(|(name, tensor)| (rename(name), tensor));
        let file = safetensors::serialize(renamed, None).unwrap();
        open(hub::WEIGHTS_FILE, &file, Some((4, 4)))?.0.identity()
    };
    let old = open_weights(&tiny_dinov2(), (4, 4))
        .unwrap()
        .0
        .identity()
        .unwrap();
    assert!(with_names(["q_proj", "k_proj", "v_proj", "o_proj"]).unwrap() == old);
    assert!(with_names(["k_proj", "q_proj", "v_proj", "o_proj"]).unwrap() != old);
    assert_refused(
        with_names(["q_proj", "k_proj", "v_proj", "output.dense"]),
        "o_proj",
    );
}

#[test]
fn local_weights_keep_their_normalisation() {
    let with_config = |name: &str, config: &str| {
        let folder = tempfile::tempdir().unwrap();
        files::write(
            &folder.path().join(hub::WEIGHTS_FILE),
            safetensors(&tiny_resnet()),
        )?;
        files::write(&folder.path().join(name), config)?;
        let spec = folder.path().to_str().unwrap();
        let info = Backbone::open(spec, None, Depths::Last, &exact(1))?.info;
        Ok([info.mean, info.std].concat())
    };
    let timm = r#"{"pretrained_cfg": {"mean": [0.1, 0.2, 0.3], "std": [1, 2, 3]}}"#;
    let timm = format!("\u{feff}{timm}");
    let transformers = r#"{"image_mean": 0.5, "image_std": [1, 2, 3]}"#;
    for (name, config, expected) in [
        ("config.json", &*timm, [0.1, 0.2, 0.3, 1.0, 2.0, 3.0]),
        (
            "config.json",
            "{}",
            [0.485, 0.456, 0.406, 0.229, 0.224, 0.225],
        ),
        (
            "preprocessor_config.json",
            transformers,
            [0.5, 0.5, 0.5, 1.0, 2.0, 3.0],
        ),
        (
            "preprocessor_config.json",
            r#"{"do_normalize": false}"#,
            [0.0, 0.0, 0.0, 1.0, 1.0, 1.0],
        ),
    ] {
        assert_eq!(with_config(name, config).unwrap(), expected);
    }
    assert_refused(with_config("config.json", "{"), "config.json: is not JSON");
    assert_refused(
        with_config("config.json", r#"{"mean": 1, "std": 0}"#),
        "needs a mean",
    );
}

#[test]
fn unknown_variants_are_refused_rather_than_run_wrongly() {
    let with = |mut shapes: Shapes, name: &str, shape: &[usize]| {
        shapes.insert(name.into(), shape.into());
        open_weights(&shapes, (12, 12))
    };
    assert_refused(
        with(tiny_resnet(), "layer1.0.se.fc1.weight", &[2, 4]),
        "with a tensor 'layer1.0.se.fc1.weight'",
    );
    assert_refused(
        with(tiny_resnet(), "layer1.0.conv1.weight", &[4, 4, 1, 1]),
        "has the shape [4, 4, 1, 1]",
    );
    assert_refused(
        with(tiny_dinov2(), "embeddings.register_tokens", &[1, 4, 128]),
        "register_tokens",
    );
    assert_refused(
        with(
            tiny_dinov2(),
            "encoder.layer.2.layer_scale1.lambda1",
            &[128],
        ),
        "without 'encoder.layer.2",
    );
    assert_refused(
        with(Shapes::new(), "head.weight", &[2, 2]),
        "model.safetensors: holds neither",
    );
    assert_refused(
        open(
            hub::WEIGHTS_FILE,
            &safetensors(&tiny_resnet())[..9000],
            None,
        ),
        "not a whole safetensors",
    );
    assert_refused(
        Backbone::open("resnet-18", None, Depths::Last, &exact(1)),
        "give mobilenetv4-small, resnet18, dinov2-small, dinov2-base, a folder",
    );
}

#[test]
fn impossible_sizes_are_refused() {
    assert_refused(open_weights(&tiny_resnet(), (0, 8)), "choose a larger size");
    assert_refused(
        open_weights(&tiny_resnet(), (usize::MAX, 8)),
        "choose a smaller image size",
    );
}
