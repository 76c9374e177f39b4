//! Times a transformer of DINOv2-small's shape, for tuning: the best of a few runs.
//!
//! `cargo run --release -p siamlda-kernels --example transformer -- BACKEND int8|float [SIDE]`
//!
//! `RAYON_NUM_THREADS` sets the threads.

use std::time::Instant;

use siamlda_kernels::Backend;
use siamlda_kernels::transformer::{Layer, LayerNorm, Linear, Transformer, Weights};

const WIDTH: usize = 384;
const LAYERS: usize = 12;
const PATCH: usize = 14;
const RUNS: usize = 8;

fn values(count: usize) -> Vec<f32> {
    (0..count)
        .map(|at| (at % 13) as f32 * 0.01 - 0.06)
        .collect()
}

fn main() {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let backend = Backend::available().find(|backend| backend.name() == arguments[0]);
    let backend = backend.expect("a back end that this CPU runs");
    let integers = backend.integers().filter(|_| arguments[1] == "int8");
    let side: usize = arguments.get(2).map_or(224, |side| side.parse().unwrap());
    let tokens = 1 + (side / PATCH).pow(2);

    let linear = |inputs, outputs| Linear::rounded(values(inputs * outputs), values(outputs));
    let norm = || LayerNorm {
        gain: values(WIDTH),
        bias: values(WIDTH),
    };
    let layer = |_| Layer {
        attention_norm: norm(),
        query_key_value: linear(WIDTH, 3 * WIDTH),
        projection: linear(WIDTH, WIDTH),
        mlp_norm: norm(),
        expansion: linear(WIDTH, 4 * WIDTH),
        contraction: linear(4 * WIDTH, WIDTH),
    };
    let inputs = 3 * PATCH * PATCH;
    let transformer = Transformer {
        embedding: Linear::new(Weights::Exact(values(inputs * WIDTH)), values(WIDTH)),
        positions: values(tokens * WIDTH),
        layers: (0..LAYERS).map(layer).collect(),
        norm: norm(),
    };
    let pixels = values(tokens * inputs);
    let threads = rayon::current_num_threads();
    let times = (0..RUNS).map(|_| {
        let started = Instant::now();
        backend.kernels().encode(
            &transformer,
            integers.as_ref(),
            &pixels,
            &[LAYERS / 2, LAYERS],
            threads,
        );
        started.elapsed().as_secs_f64()
    });
    let seconds = rayon::scope(|_| times.fold(f64::INFINITY, f64::min));
    let products = tokens * (inputs * WIDTH + LAYERS * WIDTH * (12 * WIDTH + 2 * tokens));
    let rate = 2e-9 * products as f64 / seconds;
    println!("{:.2} ms an image, {rate:.0} GOP/s", 1e3 * seconds);
}
