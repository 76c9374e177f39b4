//! The graph's other passes meet the plain reference on every back end that this CPU supports, on
//! shapes that fit no tile, run or group.

use siamlda_kernels::*;

/// (images, height, width, inputs, outputs)
const SHAPES: &[[usize; 5]] = &[
    [1, 1, 1, 1, 1],
    [2, 3, 5, 3, 19],
    [3, 7, 7, 33, 50],
    [1, 14, 13, 48, 17],
    [2, 2, 4, 150, 131],
    [1, 3, 211, 5, 3],
    // Rows that are wide enough to be multiplied in place.
    [2, 6, 49, 18, 67],
    [67, 1, 1, 40, 70],
    // Several slices, which start in the middle of an image.
    [5, 31, 18, 3, 17],
];
/// Filters and partial gradients that are streamed, in several chunks.
const WIDE_SHAPE: [usize; 5] = [15, 6, 7, 530, 520];
/// (kernel, stride)
const WINDOWS: [(usize, usize); 7] = [(1, 1), (1, 2), (3, 1), (3, 2), (5, 1), (5, 2), (7, 2)];

type Results = Vec<(&'static str, Vec<f32>)>;

fn noise(count: usize, seed: u64) -> Vec<f32> {
    let mut state = seed;
    let mut next = move || {
        state = state
            .wrapping_mul(6364136223846793005)
            .wrapping_add(1442695040888963407);
        (state >> 40) as f32 / (1 << 23) as f32 - 1.0
    };
    (0..count).map(|_| next()).collect()
}

/// Values that are exact in bf16, so that rounding flips no ReLU and no winner, and ties do occur.
fn coarse(count: usize, seed: u64) -> Vec<f32> {
    let round = |value: &f32| (value * 4.0).round() / 4.0;
    noise(count, seed).iter().map(round).collect()
}

/// Maps with a scale and shift of their own.
struct Block {
    raw: Maps,
    scale: Vec<f32>,
    shift: Vec<f32>,
}

impl Block {
    fn activation(&self, function: Function) -> Activation<'_> {
        Activation {
            raw: &self.raw,
            scale: &self.scale,
            shift: &self.shift,
            function,
            dropout: None,
            pool: false,
        }
    }
}

/// Runs passes, and keeps what each wrote.
struct Recorder {
    kernels: Box<dyn Kernels>,
    results: Results,
}

impl Recorder {
    fn new(backend: Backend) -> Self {
        Self {
            kernels: backend.kernels(),
            results: Results::new(),
        }
    }

    fn maps(&mut self, values: &[f32], shape: Shape) -> Maps {
        let mut maps = Maps::default();
        let out = Written {
            maps: &mut maps,
            sums: &mut ChannelSums::new(),
        };
        self.kernels.store(values, shape, out);
        maps
    }

    fn block(&mut self, shape: Shape, seed: u64) -> Block {
        Block {
            raw: self.maps(&coarse(shape.values(), seed), shape),
            scale: coarse(shape.channels, seed + 1),
            shift: coarse(shape.channels, seed + 2),
        }
    }

    /// Records a pass that writes maps of `shape`. They start as NaN, as does this thread's scratch
    /// memory, so that whatever the pass forgets to write shows.
    fn run(&mut self, name: &'static str, shape: Shape, pass: impl FnOnce(&mut Self, Written<'_>)) {
        let long_row = Shape {
            images: 1,
            height: 1,
            width: 1 << 13,
            channels: 16,
        };
        self.maps(&vec![f32::NAN; long_row.values()], long_row);
        let mut block = Block {
            raw: self.maps(&vec![f32::NAN; shape.values()], shape),
            scale: vec![1.0; shape.channels],
            shift: vec![0.0; shape.channels],
        };
        let mut sums = ChannelSums::new();
        let out = Written {
            maps: &mut block.raw,
            sums: &mut sums,
        };
        pass(self, out);
        assert_eq!(block.raw.shape(), shape, "{name}");
        let mut values = vec![f32::NAN; shape.values()];
        let written = block.activation(Function::Identity);
        self.kernels.activate(written, &mut values);
        self.results.push((name, values));
        let sums = sums.iter().flatten().map(|&sum| sum as f32);
        self.results.push(("the sums", sums.collect()));
    }

    fn convolution(&mut self, convolution: Convolution, input: Input<'_>) {
        let weights = noise(convolution.weights(), 10);
        let mut filter = GraphFilter::default();
        let reads_pixels = matches!(input, Input::Pixels(..));
        self.kernels
            .pack_convolution(convolution, &weights, reads_pixels, &mut filter);
        let shape = convolution
            .window
            .output(input.shape(), convolution.outputs);
        self.run("forward", shape, |recorder, out| {
            recorder.kernels.convolve(input, &filter, out);
        });

        let above = self.block(shape, 20);
        let slopes = self.block(shape, 30);
        let gradient = Gradient {
            of_normalised: &slopes.raw,
            raw: &above.raw,
            gain: &noise(shape.channels, 40),
            slope: &above.scale,
            offset: &above.shift,
        };
        let pass = Backward {
            convolution,
            weights: &weights,
            input,
            gradient,
        };
        let mut of_weights = vec![f32::NAN; weights.len()];
        if let Input::Block(below) = input {
            self.run("input gradient", below.raw.shape(), |recorder, out| {
                let kernels = &mut recorder.kernels;
                kernels.convolve_backward(pass, &mut of_weights, out);
            });
        } else {
            let out = Written {
                maps: &mut Maps::default(),
                sums: &mut ChannelSums::new(),
            };
            self.kernels.convolve_backward(pass, &mut of_weights, out);
        }
        self.results.push(("weight gradient", of_weights));
    }
}

fn shape_of([images, height, width, channels, _]: [usize; 5]) -> Shape {
    Shape {
        images,
        height,
        width,
        channels,
    }
}

/// A dense convolution of maps and of pixels, a depthwise one, and both after 2×2 pooling.
fn convolutions(backend: Backend, sizes: [usize; 5], (kernel, stride): (usize, usize)) -> Results {
    let mut recorder = Recorder::new(backend);
    let shape = shape_of(sizes);
    let dense = Convolution {
        window: Window { kernel, stride },
        inputs: shape.channels,
        outputs: sizes[4],
        depthwise: false,
    };
    let depthwise = Convolution {
        outputs: shape.channels,
        depthwise: true,
        ..dense
    };
    let below = recorder.block(shape, 1);
    let mut inputs = vec![below.activation(Function::Relu)];
    if shape.height.min(shape.width) > 1 {
        inputs.push(Activation {
            pool: true,
            dropout: Dropout::new(0.5, 0x1234_5678_9abc),
            ..below.activation(Function::Identity)
        });
    }
    for input in inputs {
        recorder.convolution(dense, Input::Block(input));
        recorder.convolution(depthwise, Input::Block(input));
    }
    if shape.channels < 50 {
        recorder.convolution(dense, Input::Pixels(&noise(shape.values(), 5), shape));
    }
    recorder.results
}

fn joins_and_pooling(backend: Backend, sizes: [usize; 5]) -> Results {
    let mut recorder = Recorder::new(backend);
    let shape = shape_of(sizes);
    let [first, second] = [1, 4].map(|seed| recorder.block(shape, seed));
    let first = first.activation(Function::Relu);
    let second = second.activation(Function::Identity);
    recorder.run("join", shape, |recorder, out| {
        recorder.kernels.add(&[first, second], None, out);
    });
    recorder.run("join backward", shape, |recorder, out| {
        recorder.kernels.add(&[second], Some(first), out);
    });
    let pooled = Window::POOLING.output(shape, shape.channels);
    let gradient = recorder.block(pooled, 7);
    for input in [first, second] {
        recorder.run("pooling", pooled, |recorder, out| {
            recorder.kernels.max_pool(input, out);
        });
        recorder.run("pooling backward", shape, |recorder, out| {
            let gradient = gradient.activation(Function::Identity);
            recorder.kernels.max_pool_backward(input, gradient, out);
        });
    }
    recorder.results
}

fn pool_of(threads: usize) -> rayon::ThreadPool {
    let builder = rayon::ThreadPoolBuilder::new().num_threads(threads);
    builder.build().unwrap()
}

fn assert_meets_the_reference(what: &str, passes: impl Fn(Backend) -> Results + Sync) {
    let mut backends: Vec<_> = Backend::available().collect();
    let expected = passes(backends.pop().unwrap());
    let pool = pool_of(1);
    for backend in backends {
        let actual = pool.install(|| passes(backend));
        for (nth, ((pass, actual), (_, expected))) in actual.iter().zip(&expected).enumerate() {
            let what = format!("result {nth}, {pass}, on {} with {what}", backend.name());
            assert_eq!(actual.len(), expected.len(), "{what}");
            let sizes = expected.iter().map(|value| value.abs());
            let largest = sizes.fold(0.1, f32::max);
            let tolerance = largest * if backend.is_bf16() { 2e-2 } else { 2e-5 };
            for (at, (actual, expected)) in actual.iter().zip(expected).enumerate() {
                assert!(
                    (actual - expected).abs() <= tolerance,
                    "{what}: value {at} is {actual}, not {expected}"
                );
            }
        }
    }
}

#[test]
fn convolutions_meet_the_reference() {
    let cases = SHAPES
        .iter()
        .flat_map(|&sizes| WINDOWS.map(|window| (sizes, window)));
    for (sizes, window) in cases.chain([(WIDE_SHAPE, (1, 1))]) {
        let what = format!("{sizes:?}, {window:?}");
        assert_meets_the_reference(&what, |backend| convolutions(backend, sizes, window));
    }
}

/// A dense convolution, with or without [`GraphKernels::round_filter`].
fn forward(
    backend: Backend,
    sizes: [usize; 5],
    window: Window,
    size: f32,
    round: bool,
) -> Vec<f32> {
    let mut recorder = Recorder::new(backend);
    let shape = shape_of(sizes);
    let convolution = Convolution {
        window,
        inputs: shape.channels,
        outputs: sizes[4],
        depthwise: false,
    };
    let mut below = recorder.block(shape, 1);
    for factor in below.scale.iter_mut().chain(&mut below.shift) {
        *factor *= size;
    }
    let weights = noise(convolution.weights(), 10);
    let filter = &mut GraphFilter::default();
    let kernels = &mut recorder.kernels;
    kernels.pack_convolution(convolution, &weights, false, filter);
    if round {
        kernels.round_filter(filter);
    }
    let input = Input::Block(below.activation(Function::Relu));
    recorder.run(
        "forward",
        window.output(shape, sizes[4]),
        |recorder, out| {
            recorder.kernels.convolve(input, filter, out);
        },
    );
    recorder.results.remove(0).1
}

#[test]
fn rounded_filters_keep_three_digits_of_inputs_of_any_size() {
    let length = |values: &[f32]| values.iter().fold(0.0, |sum: f32, &value| sum.hypot(value));
    let pool = pool_of(1);
    for backend in Backend::available().filter(|backend| backend.name() != "reference") {
        let mut changed = false;
        for (&sizes, size) in SHAPES.iter().zip([1.0, 1e-9, 1e9, 0.0].iter().cycle()) {
            for (kernel, stride) in WINDOWS {
                let run = |round| forward(backend, sizes, Window { kernel, stride }, *size, round);
                let [exact, rounded] = pool.install(|| [false, true].map(run));
                let errors: Vec<f32> = exact.iter().zip(&rounded).map(|(a, b)| a - b).collect();
                assert!(
                    length(&errors) <= 1e-3 * length(&exact),
                    "{backend:?}, {sizes:?}, {kernel}, {stride}"
                );
                changed |= exact != rounded;
            }
        }
        let has_fixed_point = backend.name().starts_with("avx") && !backend.is_bf16();
        assert_eq!(changed, has_fixed_point && backend.integers().is_some());
    }
}

#[test]
fn joins_and_pooling_meet_the_reference() {
    for &sizes in SHAPES.iter().chain([&[9, 30, 21, 40, 0]]) {
        let what = format!("{sizes:?}");
        assert_meets_the_reference(&what, |backend| joins_and_pooling(backend, sizes));
    }
}

#[test]
fn the_number_of_threads_changes_no_bit() {
    let pools = [1, 2, 16].map(pool_of);
    let sizes = [9, 23, 18, 35, 70];
    for backend in Backend::available().filter(|backend| backend.name() != "reference") {
        let passes = || {
            let mut results = joins_and_pooling(backend, sizes);
            results.extend(convolutions(backend, sizes, (1, 1)));
            results.extend(convolutions(backend, sizes, (3, 2)));
            results
        };
        let [one, two, many] = pools.each_ref().map(|pool| pool.install(passes));
        assert!(one == two && one == many, "{}", backend.name());
    }
}
