//! Times each pass of a chain of blocks on one back end, for tuning. Times are minima.
//!
//! ```console
//! cargo run --release -p siamlda-kernels --example layers -- avx2 500 28 1 32 32p 64 64p
//! ```
//!
//! The arguments are the back end, the batch, the side and channels of the images, and each
//! block's channels, with `p` for pooling and `g` for hard GELU. `RAYON_NUM_THREADS` sets threads.

use std::time::{Duration, Instant};

use siamlda_kernels::{
    Activation, Backend, ChannelSums, Filter, FilterUse, Function, Gradient, Input, Kernels, Maps,
    Shape,
};

const LEAST_TIME: Duration = Duration::from_secs(1);
const LEAST_STEPS: usize = 3;
const PASSES: [&str; 4] = ["packing", "forward", "weights", "input"];

struct Block {
    input: Shape,
    outputs: usize,
    function: Function,
    pool: bool,
    weights: Vec<f32>,
    scale: Vec<f32>,
    shift: Vec<f32>,
    raw: Maps,
}

impl Block {
    fn parse(text: &str, input: Shape) -> Self {
        let outputs = text
            .trim_end_matches(['p', 'g'])
            .parse()
            .expect("a number of channels");
        Self {
            input,
            outputs,
            function: if text.contains('g') {
                Function::HardGelu
            } else {
                Function::Relu
            },
            pool: text.contains('p'),
            weights: noise(9 * input.channels * outputs),
            scale: vec![(input.channels as f32).sqrt().recip(); outputs],
            shift: noise(outputs),
            raw: Maps::default(),
        }
    }

    fn output(&self) -> Shape {
        let shape = Shape {
            channels: self.outputs,
            ..self.input
        };
        if self.pool { shape.pooled() } else { shape }
    }

    fn activation(&self) -> Activation<'_> {
        Activation {
            raw: &self.raw,
            scale: &self.scale,
            shift: &self.shift,
            function: self.function,
            dropout: None,
            pool: self.pool,
        }
    }

    fn pack(&self, kernels: &mut dyn Kernels, purpose: FilterUse, filter: &mut Filter) {
        filter.set_map_size(self.input.height, self.input.width);
        kernels.pack(
            &self.weights,
            self.input.channels,
            self.outputs,
            purpose,
            filter,
        );
    }
}

fn noise(count: usize) -> Vec<f32> {
    (0..count as u32)
        .map(|at| at.wrapping_mul(at).wrapping_mul(0x9e37_79b1) as i32 as f32 / i32::MAX as f32)
        .collect()
}

fn milliseconds(work: impl FnOnce()) -> f64 {
    let started = Instant::now();
    work();
    started.elapsed().as_secs_f64() * 1e3
}

/// Runs training steps. Returns the least time of each block's passes.
fn measure(kernels: &mut dyn Kernels, blocks: &mut [Block]) -> Vec<[f64; 4]> {
    let pixels = noise(blocks[0].input.values());
    let pixels = Input::Pixels(&pixels, blocks[0].input);
    let top_gradient = noise(blocks[blocks.len() - 1].output().values());
    let mut filter = Filter::default();
    let mut sums = ChannelSums::new();
    let [mut current, mut next]: [Maps; 2] = Default::default();
    let mut weight_gradient = Vec::new();
    let mut least = vec![[f64::INFINITY; 4]; blocks.len()];
    let started = Instant::now();
    for _ in (0..).take_while(|&step| step < LEAST_STEPS || started.elapsed() < LEAST_TIME) {
        let mut times = vec![[0.0; 4]; blocks.len()];
        for (index, times) in times.iter_mut().enumerate() {
            let (below, [block, ..]) = blocks.split_at_mut(index) else {
                unreachable!()
            };
            let input = below
                .last()
                .map_or(pixels, |below| Input::Block(below.activation()));
            let purpose = if index == 0 {
                FilterUse::Pixels
            } else {
                FilterUse::Forward
            };
            times[0] = milliseconds(|| block.pack(kernels, purpose, &mut filter));
            times[1] = milliseconds(|| kernels.forward(input, &filter, &mut block.raw, &mut sums));
        }
        let top = blocks[blocks.len() - 1].activation();
        kernels.activate_backward(top, &top_gradient, &mut current, &mut sums);
        for (index, block) in blocks.iter().enumerate().rev() {
            let times = &mut times[index];
            let below = blocks[..index].last().map(Block::activation);
            let gradient = Gradient {
                of_normalised: &current,
                raw: &block.raw,
                gain: &block.scale,
                slope: &block.scale,
                offset: &block.shift,
            };
            weight_gradient.resize(block.weights.len(), 0.0);
            let input = below.map_or(pixels, Input::Block);
            times[2] =
                milliseconds(|| kernels.backward_weights(input, gradient, &mut weight_gradient));
            let Some(below) = below else { break };
            times[0] += milliseconds(|| block.pack(kernels, FilterUse::Backward, &mut filter));
            times[3] = milliseconds(|| {
                kernels.backward_input(gradient, &filter, below, &mut next, &mut sums)
            });
            std::mem::swap(&mut current, &mut next);
        }
        for (least, time) in least
            .as_flattened_mut()
            .iter_mut()
            .zip(times.as_flattened())
        {
            *least = least.min(*time);
        }
    }
    least
}

fn main() {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [name, images, side, channels, descriptions @ ..] = arguments.as_slice() else {
        return eprintln!("usage: layers BACKEND BATCH SIDE CHANNELS BLOCK...");
    };
    let backend = Backend::available().find(|backend| backend.name() == name);
    let mut kernels = backend.expect("a back end that this CPU runs").kernels();
    let [images, side, channels] = [images, side, channels].map(|n| n.parse().expect("a number"));
    let mut shape = Shape {
        images,
        height: side,
        width: side,
        channels,
    };
    let mut blocks = Vec::new();
    for description in descriptions {
        let block = Block::parse(description, shape);
        shape = block.output();
        blocks.push(block);
    }
    let least = rayon::scope(|_| measure(&mut *kernels, &mut blocks));
    println!(
        "milliseconds   {} GFLOP/s",
        PASSES.map(|pass| format!("{pass:>8}")).concat()
    );
    for (block, times) in blocks.iter().zip(&least) {
        let Shape {
            channels, width, ..
        } = block.input;
        let passes = if times[3] > 0.0 { 3 } else { 2 };
        let operations = (passes * 2 * block.weights.len() * block.input.pixels()) as f64;
        let rate = operations / times.iter().sum::<f64>() / 1e6;
        let times = times.map(|time| format!("{time:8.2}")).concat();
        println!(
            "{channels:3}→{:3} at {width:3} {times} {rate:7.0}",
            block.outputs
        );
    }
    let total: f64 = least.as_flattened().iter().sum();
    println!("{total:.1} ms, {:.0} images/s", 1e3 * images as f64 / total);
}
