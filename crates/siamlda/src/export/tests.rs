//! The Python tests run exports in onnxruntime. These need only rten.

use std::sync::Arc;

use super::decision::log_one_plus;
use crate::base::rng::Rng;
use crate::data::Dataset;
use crate::model::{Model, Rates};
use crate::net::Precision;
use crate::net::Runtime;
use crate::onnx::{Element, Graph};
use crate::run::Training;
use crate::train::settings::Settings;

const DIM: usize = 4;

fn points() -> (Vec<f32>, Dataset) {
    let mut rng = Rng::new(0, "test");
    let values: Vec<f32> = (0..90 * DIM)
        .map(|at| rng.normal() + 2.0 * f32::from(at % DIM == at / DIM % 3))
        .collect();
    let labels: Vec<String> = (0..90).map(|row| (row % 3).to_string()).collect();
    let data = Dataset::from_vectors(DIM, values.clone()).unwrap();
    (values, data.with_labels(&labels).unwrap())
}

fn run(onnx: Vec<u8>, vectors: &[f32], output: &str) -> rten::Value {
    let onnx = rten::ModelOptions::with_all_ops()
        .enable_optimization(false)
        .load(onnx)
        .unwrap();
    let input = rten::ValueView::from_shape([vectors.len() / DIM, DIM], vectors).unwrap();
    let options = rten::RunOptions::default()
        .with_thread_pool(Some(Arc::new(rten::ThreadPool::with_num_threads(1))));
    let [from, to] = ["vector", output].map(|name| onnx.node_id(name).unwrap());
    let [found] = onnx
        .run_n(vec![(from, input.into())], [to], Some(options))
        .unwrap();
    found
}

fn matrix(value: rten::Value) -> Vec<f32> {
    value.into_shape_vec::<f32, 2>().unwrap().1
}

fn assert_same_probabilities(model: &Model, runtime: &Runtime) {
    let (values, data) = points();
    let found = matrix(run(
        model.export_onnx(None).unwrap(),
        &values,
        "probabilities",
    ));
    let expected: Vec<f32> = model
        .predict(&data, runtime)
        .unwrap()
        .into_iter()
        .flat_map(|p| p.probabilities)
        .collect();
    assert_eq!(found.len(), expected.len());
    assert!(
        found
            .iter()
            .zip(&expected)
            .all(|(found, expected)| (found - expected).abs() < 1e-5)
    );
}

#[test]
fn priors_and_enrolled_classes_survive() {
    let runtime = Runtime::new(Some(1), Precision::F32).unwrap();
    let mut settings = Settings::default();
    settings.set("arch", "lda").unwrap();
    let model = Training::new(&points().1)
        .settings(settings)
        .run(&runtime)
        .unwrap()
        .model;
    assert_same_probabilities(&model, &runtime);

    let new = Dataset::from_vectors(DIM, vec![1.0; DIM])
        .unwrap()
        .with_labels(&["new"])
        .unwrap();
    let enrolled = model
        .enroll(&new, crate::Enrollment::New, &runtime)
        .unwrap()
        .with_priors(&[1.0, 2.0, 3.0, 4.0])
        .unwrap();
    assert_same_probabilities(&enrolled, &runtime);
}

#[test]
fn the_decision_to_pass_survives_with_and_without_an_escape_rate() {
    let runtime = Runtime::new(Some(1), Precision::F32).unwrap();
    let mut settings = Settings::default();
    settings.set("arch", "lda").unwrap();
    let (values, data) = points();
    let training = Training::new(&data.subset(&Vec::from_iter(0..30))).settings(settings);
    let model = training.run(&runtime).unwrap().model;
    let model = model.with_priors(&[9.0, 1.0, 3.0]).unwrap();
    let model = model.with_good_class("1").unwrap();
    for escape_rate in [None, Some(0.05)] {
        let rates = Rates {
            escape_rate,
            false_reject_rate: Some(0.3),
            ..Rates::default()
        };
        let model = model.calibrate(&data, rates, &runtime).unwrap();
        let output = |name| run(model.export_onnx(None).unwrap(), &values, name);
        let scores = output("good_score").into_shape_vec::<f32, 1>().unwrap().1;
        let passed = output("passed").into_shape_vec::<i32, 1>().unwrap().1;
        let expected = model.predict(&data, &runtime).unwrap();
        for (row, native) in expected.iter().enumerate() {
            assert!((scores[row] - native.good_score.unwrap()).abs() < 1e-3);
            assert_eq!(Some(passed[row] == 1), native.passed);
        }
        // Some pass, and some fail only because they are unknown.
        let threshold = model.info().pass_threshold.unwrap() as f32;
        let above = scores.iter().filter(|&&score| score > threshold).count();
        assert!((1..above).contains(&(passed.iter().sum::<i32>() as usize)));
    }
}

#[test]
fn the_logarithm_keeps_tiny_ratios() {
    let ratios = [1e-12_f32, 3e-7, 0.5, 1e20];
    let mut graph = Graph::new(13);
    let input = graph.input("vector", Element::F32, &[DIM]);
    let logarithm = log_one_plus(&mut graph, input);
    graph.output("logarithm", logarithm, Element::F32, &[DIM]);
    let logarithms = matrix(run(graph.into_bytes().unwrap(), &ratios, "logarithm"));
    for (found, ratio) in logarithms.into_iter().zip(ratios) {
        assert!(
            (found / ratio.ln_1p() - 1.0).abs() < 1e-6,
            "{found} for {ratio}"
        );
    }
}
