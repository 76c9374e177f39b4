use siamlda_kernels::Backend;

use super::{Engine, Mode};
use crate::base::rng::Rng;
use crate::net::{Activation, Architecture, ConvPlan, GraphBuilder, Network, Pooling, Role, norm};

/// A tensor that `tools/graph_oracle.py` wrote.
fn oracle(name: &str) -> Vec<f32> {
    let file = safetensors::SafeTensors::deserialize(include_bytes!("oracle.safetensors")).unwrap();
    let (words, _) = file.tensor(name).unwrap().data().as_chunks();
    words.iter().copied().map(f32::from_le_bytes).collect()
}

/// The script's network, which has every kind of node.
fn network() -> Network {
    let mut graph = GraphBuilder::new([45, 38, 3]);
    let conv = |graph: &mut GraphBuilder, input, plan| graph.conv(["conv", "norm"], input, plan);
    let stem = conv(&mut graph, GraphBuilder::INPUT, ConvPlan::new(7, 2, 6));
    let pooled = graph.max_pool(stem, 3);

    let hidden = conv(&mut graph, pooled, ConvPlan::new(3, 1, 6).linear());
    let first = graph.add([hidden, pooled], Activation::Relu);
    let hidden = conv(&mut graph, first, ConvPlan::new(3, 2, 9));
    let shortcut = conv(&mut graph, first, ConvPlan::new(1, 2, 9).linear());
    let second = graph.add([hidden, shortcut], Activation::Relu);

    let mut top = conv(
        &mut graph,
        second,
        ConvPlan::new(5, 1, 9).depthwise().linear(),
    );
    top = conv(&mut graph, top, ConvPlan::new(1, 1, 20));
    top = conv(&mut graph, top, ConvPlan::new(3, 2, 20).depthwise());
    let narrow = conv(&mut graph, top, ConvPlan::new(1, 1, 7).linear());
    top = conv(&mut graph, narrow, ConvPlan::new(3, 1, 7).depthwise());
    top = graph.add([top, narrow], Activation::None);

    top = graph.max_pool(top, 2);
    top = graph.global_pool(top, Pooling::Average);
    top = conv(&mut graph, top, ConvPlan::new(1, 1, 11));
    top = graph.flatten(top);
    graph.linear("linear", top, 4, false);
    Network::from_graph(graph)
        .with_weights(oracle("weights"))
        .unwrap()
}

fn relative_error(actual: &[f32], expected: &[f32]) -> f64 {
    assert_eq!(actual.len(), expected.len());
    let differences: Vec<f32> = actual.iter().zip(expected).map(|(a, b)| a - b).collect();
    norm(&differences) / norm(expected)
}

/// The outputs and the gradient of a training step.
fn step(engine: &mut Engine, network: &Network) -> (Vec<f32>, Vec<f32>) {
    let pixels = oracle("pixels");
    let mode = Mode::Train(Rng::new(0, "dropout"));
    engine.load(network);
    let outputs = engine.forward(network, &pixels, &mode).to_vec();
    let slopes: Vec<f64> = oracle("slopes").into_iter().map(f64::from).collect();
    let mut gradient = vec![0.0; network.weight_count()];
    engine.backward(network, &pixels, &slopes, &mut gradient);
    (outputs, gradient)
}

#[test]
fn every_kind_of_node_matches_pytorch_on_every_back_end() {
    let network = network();
    let expected = oracle("gradient");
    for backend in Backend::available() {
        let name = backend.name();
        let mut engine = Engine::on(backend);
        let (outputs, gradient) = step(&mut engine, &network);
        let inferred = engine.forward(&network, &oracle("pixels"), &Mode::Infer);
        let tolerance = if backend.is_bf16() { 0.05 } else { 1e-4 };
        for (actual, key) in [(&outputs[..], "outputs"), (inferred, "inferred")] {
            let error = relative_error(actual, &oracle(key));
            assert!(error < tolerance, "{name}: {key} are off by {error}");
        }

        // In bf16, rounding flips a few ReLUs and winners, and each flip moves the whole gradient.
        let tolerance = if backend.is_bf16() { 0.35 } else { 1e-4 };
        let error = relative_error(&gradient, &expected);
        assert!(error < tolerance, "{name}: the gradient is off by {error}");
        for slot in network.slots().filter(|slot| slot.role == Role::Filter) {
            let error = relative_error(slot.of(&gradient), slot.of(&expected));
            let shape = &slot.shape;
            assert!(
                error < 2.0 * tolerance,
                "{name}: {shape:?} is off by {error}"
            );
        }
        // Inference took the same buffers in another order.
        assert!(step(&mut engine, &network) == (outputs, gradient), "{name}");
    }
}

#[test]
fn the_well_known_networks_have_timms_parameters() {
    // timm's counts with `num_classes=9`.
    for (name, parameters, features) in [
        ("resnet18", 11_181_129, 512),
        ("mobilenetv4-small", 2_504_553, 1280),
    ] {
        let architecture = Architecture::well_known(name).unwrap();
        let text = toml::to_string(&architecture).unwrap();
        assert_eq!(toml::from_str(&text), Ok(architecture.clone()));
        let network = Network::plan(architecture, [33, 1, 3], 9).unwrap();
        let trained = network.slots().filter(|slot| slot.role != Role::Fixed);
        let count: usize = trained.map(|slot| slot.range().len()).sum();
        assert_eq!((count, network.features()), (parameters, features));
    }
    let (plain, _) = Architecture::paper("mnist").unwrap();
    assert!(!serde_json::to_string(&plain).unwrap().contains("body"));
}
