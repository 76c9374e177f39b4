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
            .filter(|&(.., pool)| !pool || sizes[1] > 1)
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
        for sizes in [[37, 14, 18, 1, 8, 17], [9, 12, 12, 3, 150, 131]] {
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
