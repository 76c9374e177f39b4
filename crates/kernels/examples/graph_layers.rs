//! Times the graph's other passes on one thread, for tuning: the best of a few runs, on layers of
//! MobileNetV4-small at 192×192 and ResNet-18 at 128×128.
//!
//! `cargo run --release -p siamlda-kernels --example graph_layers -- BACKEND [IMAGES]`

use std::time::Instant;

use siamlda_kernels::*;

/// (side of the input, inputs, outputs, kernel, stride). No outputs means depthwise, and three
/// inputs are pixels.
const LAYERS: [[usize; 5]; 17] = [
    [192, 3, 32, 3, 2],
    [96, 32, 32, 3, 2],
    [48, 32, 32, 1, 1],
    [48, 32, 96, 3, 2],
    [24, 64, 192, 1, 1],
    [24, 192, 0, 5, 2],
    [12, 96, 192, 1, 1],
    [12, 192, 0, 3, 1],
    [12, 192, 96, 1, 1],
    [6, 128, 512, 1, 1],
    [6, 512, 0, 5, 1],
    [6, 512, 128, 1, 1],
    [128, 3, 64, 7, 2],
    [32, 64, 128, 3, 2],
    [32, 64, 128, 1, 2],
    [16, 128, 256, 3, 2],
    [8, 256, 512, 3, 2],
];
const RUNS: usize = 4;

fn milliseconds(mut pass: impl FnMut()) -> f64 {
    let times = (0..RUNS).map(|_| {
        let started = Instant::now();
        pass();
        started.elapsed().as_secs_f64() * 1e3
    });
    times.fold(f64::INFINITY, f64::min)
}

fn values(count: usize) -> Vec<f32> {
    (0..count).map(|at| (at % 13) as f32 * 0.1 - 0.6).collect()
}

fn time_layer(kernels: &mut dyn Kernels, images: usize, layer: [usize; 5]) {
    let [side, inputs, outputs, kernel, stride] = layer;
    let convolution = Convolution {
        window: Window { kernel, stride },
        inputs,
        outputs: if outputs == 0 { inputs } else { outputs },
        depthwise: outputs == 0,
    };
    let shape = Shape {
        images,
        height: side,
        width: side,
        channels: inputs,
    };
    let [mut below, mut raw, mut slopes, mut out]: [Maps; 4] = Default::default();
    let sums = &mut ChannelSums::new();
    let pixels = values(shape.values());
    let table = values(inputs.max(outputs));
    let input = if inputs == 3 {
        Input::Pixels(&pixels, shape)
    } else {
        let maps = &mut below;
        kernels.store(&pixels, shape, Written { maps, sums });
        Input::Block(Activation {
            raw: &below,
            scale: &table[..inputs],
            shift: &table[..inputs],
            function: Function::Relu,
            dropout: None,
            pool: false,
        })
    };
    let weights = values(convolution.weights());
    let filter = &mut GraphFilter::default();
    let pack =
        milliseconds(|| kernels.pack_convolution(convolution, &weights, inputs == 3, filter));
    let maps = &mut raw;
    let forward = milliseconds(|| kernels.convolve(input, filter, Written { maps, sums }));
    let maps = &mut slopes;
    kernels.convolve(input, filter, Written { maps, sums });

    let table = &table[..convolution.outputs];
    let pass = Backward {
        convolution,
        weights: &weights,
        input,
        gradient: Gradient {
            of_normalised: &slopes,
            raw: &raw,
            gain: table,
            slope: table,
            offset: table,
        },
    };
    let gradient = &mut weights.clone();
    let maps = &mut out;
    let backward =
        milliseconds(|| kernels.convolve_backward(pass, gradient, Written { maps, sums }));
    let gflops = 2e-6 * (raw.shape().pixels() * weights.len()) as f64 / forward;
    println!(
        "{:<22} pack {pack:5.2}  forward {forward:6.2} ({gflops:4.0} GFLOP/s)  backward {backward:6.2}",
        format!("{layer:?}")
    );
}

fn main() {
    let mut arguments = std::env::args().skip(1);
    let name = arguments.next().expect("the name of a back end");
    let images = arguments.next().map_or(48, |count| count.parse().unwrap());
    let backend = Backend::available().find(|backend| backend.name() == name);
    let backend = backend.expect("a back end that this CPU runs");
    let pool = rayon::ThreadPoolBuilder::new().num_threads(1).build();
    pool.unwrap().install(|| {
        let kernels = &mut *backend.kernels();
        for layer in LAYERS {
            time_layer(kernels, images, layer);
        }
    });
}
