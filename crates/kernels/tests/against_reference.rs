//! Every back end that this CPU supports meets the plain reference, on shapes that fit no tile,
//! strip or group.

use siamlda_kernels::*;

/// (images, height, width, channels of the pixels, of the first block, of the second)
const SHAPES: &[[usize; 6]] = &[
    [1, 1, 1, 1, 1, 1],
    [3, 2, 2, 3, 16, 32],
    [2, 3, 5, 1, 7, 19],
    [5, 7, 7, 3, 33, 50],
    [1, 9, 4, 5, 48, 70],
    [3, 5, 6, 2, 150, 131],
    [2, 2, 3, 1, 270, 290],
    [1, 3, 211, 17, 5, 3],
    [37, 14, 18, 1, 8, 17],
    // Long columns of interleaved images, and a smaller last bundle.
    [67, 2, 2, 1, 40, 20],
    [35, 6, 1, 1, 20, 40],
    // Filters and totals that are streamed, in several chunks.
    [35, 4, 4, 1, 300, 270],
    // Slices that start in the middle of an image.
    [3, 47, 33, 3, 24, 32],
];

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

/// Values on a grid so coarse that the first convolution is exact in bf16. Rounding then cannot
/// flip a ReLU or the winner of a pooling window, and ties between winners do occur.
fn coarse(count: usize, seed: u64) -> Vec<f32> {
    noise(count, seed)
        .iter()
        .map(|value| (value * 1.4).round() / 2.0)
        .collect()
}

fn plain(kernels: &mut dyn Kernels, raw: &Maps) -> Vec<f32> {
    let scale = vec![1.0; raw.shape().channels];
    let shift = vec![0.0; raw.shape().channels];
    let mut out = vec![f32::NAN; raw.shape().values()];
    let function = Function::Identity;
    kernels.activate(
        Activation {
            raw,
            scale: &scale,
            shift: &shift,
            function,
            dropout: None,
            pool: false,
        },
        &mut out,
    );
    out
}

type Results = Vec<(&'static str, Vec<f32>)>;

/// Runs every pass of two blocks.
fn all_passes(
    backend: Backend,
    sizes: [usize; 6],
    function: Function,
    rate: f32,
    pool: bool,
) -> Results {
    let kernels = &mut *backend.kernels();
    let [images, height, width, channels, first, second] = sizes;
    let shape = Shape {
        images,
        height,
        width,
        channels,
    };
    let mut filter = Filter::default();
    let mut sums = ChannelSums::new();
    let mut results = Results::new();
    let [mut lower, mut upper, mut upper_gradient, mut lower_gradient]: [Maps; 4] =
        Default::default();
    let flat = |sums: &ChannelSums| {
        sums.iter()
            .flatten()
            .map(|&sum| sum as f32)
            .collect::<Vec<_>>()
    };

    // Poison the outputs, so that a value that a pass forgets to write shows.
    let most = first.max(second);
    kernels.pack(
        &vec![f32::NAN; 9 * channels * most],
        channels,
        most,
        FilterUse::Pixels,
        &mut filter,
    );
    for maps in [
        &mut lower,
        &mut upper,
        &mut upper_gradient,
        &mut lower_gradient,
    ] {
        kernels.forward(
            Input::Pixels(&vec![f32::NAN; shape.values()], shape),
            &filter,
            maps,
            &mut sums,
        );
    }

    let pixels = coarse(shape.values(), 1);
    let pixels = Input::Pixels(&pixels, shape);
    kernels.pack(
        &coarse(9 * channels * first, 2),
        channels,
        first,
        FilterUse::Pixels,
        &mut filter,
    );
    kernels.forward(pixels, &filter, &mut lower, &mut sums);
    results.extend([
        ("first layer: forward", plain(kernels, &lower)),
        ("first layer: sums", flat(&sums)),
    ]);

    let scale = coarse(first, 3);
    let shift = coarse(first, 4);
    let dropout = Dropout::new(rate, 0x1234_5678_9abc);
    let below = Activation {
        raw: &lower,
        scale: &scale,
        shift: &shift,
        function,
        dropout,
        pool,
    };
    let mut values = vec![f32::NAN; below.shape().values()];
    kernels.activate(below, &mut values);
    results.push(("activation", values));

    let weights = noise(9 * first * second, 5);
    filter.set_map_size(below.shape().height, below.shape().width);
    kernels.pack(&weights, first, second, FilterUse::Forward, &mut filter);
    kernels.forward(Input::Block(below), &filter, &mut upper, &mut sums);
    results.extend([("forward", plain(kernels, &upper)), ("sums", flat(&sums))]);

    let gain = noise(second, 6);
    let slope = noise(second, 7);
    let offset = noise(second, 8);
    let above = Activation {
        raw: &upper,
        scale: &gain,
        shift: &offset,
        function: Function::Identity,
        dropout,
        pool: false,
    };
    kernels.activate_backward(
        above,
        &noise(above.shape().values(), 9),
        &mut upper_gradient,
        &mut sums,
    );
    results.extend([
        ("activation backward", plain(kernels, &upper_gradient)),
        ("its sums", flat(&sums)),
    ]);

    let slope: Vec<_> = slope.iter().map(|slope| slope / 10.0).collect();
    let gradient = Gradient {
        of_normalised: &upper_gradient,
        raw: &upper,
        gain: &gain,
        slope: &slope,
        offset: &offset,
    };
    let mut weight_gradient = vec![f32::NAN; weights.len()];
    kernels.backward_weights(Input::Block(below), gradient, &mut weight_gradient);
    results.push(("weight gradient", weight_gradient));

    kernels.pack(&weights, first, second, FilterUse::Backward, &mut filter);
    kernels.backward_input(gradient, &filter, below, &mut lower_gradient, &mut sums);
    results.extend([
        ("input gradient", plain(kernels, &lower_gradient)),
        ("gradient sums", flat(&sums)),
    ]);

    let gradient = Gradient {
        of_normalised: &lower_gradient,
        raw: &lower,
        gain: &noise(first, 10),
        slope: &scale,
        offset: &shift,
    };
    let mut weight_gradient = vec![f32::NAN; 9 * channels * first];
    kernels.backward_weights(pixels, gradient, &mut weight_gradient);
    results.push(("first layer: weight gradient", weight_gradient));
    results
}

fn assert_close(actual: &[f32], expected: &[f32], bf16: bool, what: &str) {
    assert_eq!(actual.len(), expected.len(), "{what}");
    let largest = expected
        .iter()
        .fold(1e-3_f32, |largest, value| largest.max(value.abs()));
    let tolerance = largest * if bf16 { 2e-2 } else { 2e-5 };
    for (at, (actual, expected)) in actual.iter().zip(expected).enumerate() {
        assert!(
            (actual - expected).abs() <= tolerance,
            "{what}: value {at} is {actual}, not {expected}"
        );
    }
}

fn reference_and_others() -> (Backend, Vec<Backend>) {
    let mut backends: Vec<_> = Backend::available().collect();
    let reference = backends.pop().unwrap();
    assert_eq!(reference.name(), "reference");
    (reference, backends)
}

#[test]
fn every_pass_meets_the_reference() {
    let (reference, backends) = reference_and_others();
    let variants = [
        (Function::Relu, 0.0, false),
        (Function::Relu, 0.3, true),
        (Function::HardGelu, 0.5, false),
        (Function::HardGelu, 0.0, true),
        (Function::Identity, 0.0, true),
    ];
    for &sizes in SHAPES {
        for (function, rate, pool) in variants
            .into_iter()
            .filter(|&(.., pool)| !pool || sizes[1].min(sizes[2]) > 1)
        {
            let expected = all_passes(reference, sizes, function, rate, pool);
            for &backend in &backends {
                for ((pass, actual), (_, expected)) in
                    all_passes(backend, sizes, function, rate, pool)
                        .iter()
                        .zip(&expected)
                {
                    let what = format!(
                        "{pass} on {} with {sizes:?}, {function:?}, {rate}, {pool}",
                        backend.name()
                    );
                    assert_close(actual, expected, backend.is_bf16(), &what);
                }
            }
        }
    }
}

#[test]
fn the_number_of_threads_changes_no_bit() {
    let pools = [1, 2, 64].map(|threads| {
        rayon::ThreadPoolBuilder::new()
            .num_threads(threads)
            .build()
            .unwrap()
    });
    for backend in reference_and_others().1 {
        for sizes in [
            [37, 14, 18, 1, 8, 17],
            [9, 12, 12, 3, 150, 131],
            [41, 4, 4, 1, 300, 270],
        ] {
            let [one, two, many] = pools.each_ref().map(|pool| {
                pool.install(|| all_passes(backend, sizes, Function::Relu, 0.3, false))
            });
            assert!(
                one == two && one == many,
                "{} with {sizes:?}",
                backend.name()
            );
        }
    }
}

#[test]
fn matrix_products_meet_the_reference() {
    let (reference, backends) = reference_and_others();
    for (rows, depth, cols) in [
        (1, 1, 1),
        (1, 130, 9),
        (7, 3, 65),
        (67, 101, 47),
        (130, 257, 131),
    ] {
        let left = noise(rows * depth, 1);
        let right = noise(depth * cols, 2);
        for left in [
            View::new(&left, rows, depth),
            View::new(&left, depth, rows).transpose(),
        ] {
            for right in [
                View::new(&right, depth, cols),
                View::new(&right, cols, depth).transpose(),
            ] {
                let mut expected = vec![f32::NAN; rows * cols];
                reference
                    .kernels()
                    .matmul(left, right, Products::F32, &mut expected);
                for (backend, products) in backends
                    .iter()
                    .flat_map(|backend| [(backend, Products::F32), (backend, Products::Fastest)])
                {
                    let mut actual = vec![f32::NAN; rows * cols];
                    backend.kernels().matmul(left, right, products, &mut actual);
                    let what = format!("{rows}×{depth}×{cols} on {}", backend.name());
                    assert_close(
                        &actual,
                        &expected,
                        backend.is_bf16() && products == Products::Fastest,
                        &what,
                    );
                }
            }
        }
    }
}

#[test]
fn a_product_is_added_to_the_scaled_output() {
    let [rows, depth, cols] = [70, 37, 83];
    let left = noise(rows * depth, 1);
    let right = noise(depth * cols, 2);
    let old = noise(rows * cols, 3);
    let entry = |at: usize| {
        let terms = (0..depth).map(|k| left[at / cols * depth + k] * right[k * cols + at % cols]);
        -3.0 * old[at] + terms.sum::<f32>()
    };
    let expected: Vec<f32> = (0..rows * cols).map(entry).collect();
    let left = View::new(&left, rows, depth);
    let right = View::new(&right, depth, cols);
    for backend in Backend::available() {
        let mut actual = old.clone();
        backend
            .kernels()
            .add_matmul(left, right, Products::Fastest, -3.0, &mut actual);
        assert_close(&actual, &expected, backend.is_bf16(), backend.name());
    }
}

#[test]
fn symmetric_products_meet_the_reference() {
    let (reference, backends) = reference_and_others();
    for (side, depth) in [(1, 1), (15, 40), (33, 7), (64, 64), (99, 131), (150, 33)] {
        let values = noise(side * depth, 1);
        let copy = values.clone();
        let wide = View::new(&values, side, depth);
        let tall = View::new(&values, depth, side);
        let pairs = [
            (wide, wide.transpose()),
            (tall.transpose(), tall),
            (wide, View::new(&copy, side, depth).transpose()),
        ];
        for (left, right) in pairs {
            let mut expected = vec![f32::NAN; side * side];
            reference
                .kernels()
                .matmul(left, right, Products::F32, &mut expected);
            for backend in &backends {
                let mut actual = vec![f32::NAN; side * side];
                backend
                    .kernels()
                    .symmetric_matmul(left, right, Products::Fastest, &mut actual);
                let what = format!("{side}×{depth} on {}", backend.name());
                assert_close(&actual, &expected, backend.is_bf16(), &what);
            }
        }
    }
}

/// The second of two convolutions of `pixels`, with its filter packed for maps of `map_side`.
fn convolved(backend: Backend, pixels: Input<'_>, channels: usize, map_side: usize) -> Vec<f32> {
    let kernels = &mut *backend.kernels();
    let mut filter = Filter::default();
    let mut sums = ChannelSums::new();
    let [mut lower, mut upper]: [Maps; 2] = Default::default();
    let inputs = pixels.shape().channels;
    let weights = coarse(9 * inputs * channels, 2);
    kernels.pack(&weights, inputs, channels, FilterUse::Pixels, &mut filter);
    kernels.forward(pixels, &filter, &mut lower, &mut sums);
    let below = Activation {
        raw: &lower,
        scale: &noise(channels, 3),
        shift: &noise(channels, 4),
        function: Function::Relu,
        dropout: None,
        pool: false,
    };
    filter.set_map_size(map_side, map_side);
    let weights = noise(9 * channels * channels, 5);
    kernels.pack(
        &weights,
        channels,
        channels,
        FilterUse::Forward,
        &mut filter,
    );
    kernels.forward(Input::Block(below), &filter, &mut upper, &mut sums);
    plain(kernels, &upper)
}

#[test]
fn an_image_has_the_same_values_in_any_batch() {
    let one = Shape {
        images: 1,
        height: 4,
        width: 7,
        channels: 3,
    };
    let many = Shape { images: 45, ..one };
    let pixels = noise(many.values(), 1);
    let last = &pixels[many.values() - one.values()..];
    for backend in reference_and_others().1 {
        let alone = convolved(backend, Input::Pixels(last, one), 40, 8);
        let together = convolved(backend, Input::Pixels(&pixels, many), 40, 8);
        assert!(together.ends_with(&alone), "{}", backend.name());
    }
}

/// `--nocapture` shows each back end's error.
#[test]
fn rounding_errors_are_as_stated() {
    let (reference, backends) = reference_and_others();
    let shape = Shape {
        images: 1,
        height: 16,
        width: 16,
        channels: 3,
    };
    let pixels = coarse(shape.values(), 1);
    let pixels = Input::Pixels(&pixels, shape);
    for channels in [32, 512] {
        let expected = convolved(reference, pixels, channels, 0);
        let squares: f32 = expected.iter().map(|value| value * value).sum();
        for &backend in &backends {
            // In f32, a filter for 2×2 maps has Winograd's small tile, and one for 16×16 the large.
            for (map_side, f32_limit) in [(2, 1e-6), (16, 3e-6)] {
                let actual = convolved(backend, pixels, channels, map_side);
                let errors = actual.iter().zip(&expected).map(|(a, b)| (a - b).powi(2));
                let error = (errors.sum::<f32>() / squares).sqrt();
                let name = backend.name();
                println!("{name}, {channels} channels, maps of {map_side}: {error:.1e}");
                assert!(error < if backend.is_bf16() { 6e-3 } else { f32_limit });
            }
        }
    }
}

#[test]
fn dropout_drops_its_share_independently() {
    let masks = [1, 2]
        .map(|key| Dropout::new(0.3, key * 0x9e37_79b9_7f4a_7c15_u64.wrapping_shr(2)).unwrap());
    let share = |dropped: &dyn Fn(usize) -> bool| {
        (0..200_000).filter(|&at| dropped(at)).count() as f64 / 200_000.0
    };
    let dropped = |mask: usize, at: usize| masks[mask].factor(at) == 0.0;
    assert!((share(&|at| dropped(0, at)) - 0.3).abs() < 0.005);
    assert!((share(&|at| dropped(0, at) && dropped(1, at)) - 0.09).abs() < 0.005);
    for gap in [1, 16, 32, 896] {
        assert!(
            (share(&|at| dropped(0, at) && dropped(0, at + gap)) - 0.09).abs() < 0.005,
            "{gap} apart"
        );
    }
}
