//! Every back end's transformer against the textbook formulas in f64.

use siamlda_kernels::transformer::*;
use siamlda_kernels::{Backend, Integers};

type Tokens = Vec<Vec<f64>>;

const WIDTH: usize = 128;
const PIXELS: usize = 27;

/// The generator of Numerical Recipes.
struct Noise(u32);

impl Noise {
    fn take(&mut self, count: usize, spread: f32) -> Vec<f32> {
        let next = |_| {
            self.0 = self.0.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
            spread * self.0.cast_signed() as f32 / i32::MAX as f32
        };
        (0..count).map(next).collect()
    }

    fn linear(&mut self, inputs: usize, outputs: usize, rounded: bool) -> Linear {
        let weights = self.take(inputs * outputs, (inputs as f32).sqrt().recip());
        let bias = self.take(outputs, 0.5);
        if rounded {
            Linear::rounded(weights, bias)
        } else {
            Linear::new(Weights::Exact(weights), bias)
        }
    }

    fn norm(&mut self) -> LayerNorm {
        LayerNorm {
            gain: self.take(WIDTH, 2.0),
            bias: self.take(WIDTH, 0.5),
        }
    }

    fn transformer(&mut self, tokens: usize, rounded: bool) -> Transformer {
        let layer = |hidden| Layer {
            attention_norm: self.norm(),
            query_key_value: self.linear(WIDTH, 3 * WIDTH, rounded),
            projection: self.linear(WIDTH, WIDTH, rounded),
            mlp_norm: self.norm(),
            expansion: self.linear(WIDTH, hidden, rounded),
            contraction: self.linear(hidden, WIDTH, rounded),
        };
        Transformer {
            layers: [448, 64].map(layer).into(),
            embedding: self.linear(PIXELS, WIDTH, false),
            positions: self.take(tokens * WIDTH, 1.0),
            norm: self.norm(),
        }
    }
}

fn rows(values: &[f32], length: usize) -> Tokens {
    let row = |row: &[f32]| row.iter().map(|&value| value.into()).collect();
    values.chunks(length).map(row).collect()
}

fn dot(left: &[f64], right: &[f64]) -> f64 {
    left.iter().zip(right).map(|(a, b)| a * b).sum()
}

fn apply(linear: &Linear, tokens: &Tokens) -> Tokens {
    let matrix = rows(&linear.to_f32(), linear.inputs());
    let token = |token: &Vec<f64>| {
        let outputs = matrix.iter().zip(linear.bias());
        outputs
            .map(|(row, &bias)| dot(row, token) + f64::from(bias))
            .collect()
    };
    tokens.iter().map(token).collect()
}

fn normalise(norm: &LayerNorm, tokens: &Tokens) -> Tokens {
    let token = |token: &Vec<f64>| {
        let mean = token.iter().sum::<f64>() / WIDTH as f64;
        let deviation = (dot(token, token) / WIDTH as f64 - mean * mean + 1e-6).sqrt();
        let channel = |at: usize| {
            (token[at] - mean) / deviation * f64::from(norm.gain[at]) + f64::from(norm.bias[at])
        };
        (0..WIDTH).map(channel).collect()
    };
    tokens.iter().map(token).collect()
}

fn attend(tokens: &Tokens) -> Tokens {
    let mut out = vec![vec![0.0; WIDTH]; tokens.len()];
    for (query, out) in tokens.iter().zip(&mut out) {
        for head in (0..WIDTH).step_by(HEAD_WIDTH) {
            let query = &query[head..][..HEAD_WIDTH];
            let weight = |key: &Vec<f64>| dot(query, &key[WIDTH + head..]).exp();
            let weights: Vec<f64> = tokens.iter().map(weight).collect();
            let total: f64 = weights.iter().sum();
            for (token, weight) in tokens.iter().zip(weights) {
                for channel in head..head + HEAD_WIDTH {
                    out[channel] += weight / total * token[2 * WIDTH + channel];
                }
            }
        }
    }
    out
}

/// Φ by its power series, whose terms all have one sign.
fn gelu(x: f64) -> f64 {
    let mut term = x * (-x * x / 2.0).exp() / std::f64::consts::TAU.sqrt();
    let mut phi = 0.5;
    for odd in (3..200).step_by(2) {
        phi += term;
        term *= x * x / f64::from(odd);
    }
    x * phi
}

fn add(tokens: &mut Tokens, update: Tokens) {
    let pairs = tokens.iter_mut().flatten().zip(update.concat());
    pairs.for_each(|(value, update)| *value += update);
}

/// The tokens after each layer.
fn expected(transformer: &Transformer, pixels: &[f32]) -> Tokens {
    let mut tokens = rows(&transformer.positions, WIDTH);
    add(
        &mut tokens,
        apply(&transformer.embedding, &rows(pixels, PIXELS)),
    );
    let mut out = Vec::new();
    for layer in &transformer.layers {
        let normalised = normalise(&layer.attention_norm, &tokens);
        let attended = attend(&apply(&layer.query_key_value, &normalised));
        add(&mut tokens, apply(&layer.projection, &attended));
        let mut hidden = apply(&layer.expansion, &normalise(&layer.mlp_norm, &tokens));
        hidden.iter_mut().flatten().for_each(|x| *x = gelu(*x));
        add(&mut tokens, apply(&layer.contraction, &hidden));
        out.extend(normalise(&transformer.norm, &tokens));
    }
    out
}

/// The largest error of a token, as a share of its length.
fn worst_error(found: &Tokens, expected: &Tokens) -> f64 {
    assert_eq!(found.len(), expected.len());
    let error = |(found, expected): (&Vec<f64>, &Vec<f64>)| {
        let errors: Vec<f64> = found.iter().zip(expected).map(|(a, b)| a - b).collect();
        (dot(&errors, &errors) / dot(expected, expected)).sqrt()
    };
    let errors = found.iter().zip(expected).map(error);
    errors.map(f64::abs).max_by(f64::total_cmp).unwrap()
}

fn variants() -> impl Iterator<Item = (Backend, Option<Integers>)> {
    let with_integers =
        Backend::available().filter_map(|backend| Some((backend, Some(backend.integers()?))));
    Backend::available()
        .map(|backend| (backend, None))
        .chain(with_integers)
}

#[test]
fn every_back_end_gives_the_textbook_tokens() {
    let mut noise = Noise(1);
    for (tokens, rounded) in [(2, true), (16, false), (25, true), (65, false), (77, true)] {
        let transformer = noise.transformer(tokens, rounded);
        let pixels = noise.take(tokens * PIXELS, 2.0);
        let expected = expected(&transformer, &pixels);
        for (backend, integers) in variants() {
            let kernels = backend.kernels();
            let found = kernels
                .encode(&transformer, integers.as_ref(), &pixels, &[1, 2], 1)
                .concat();
            let tolerance = match (integers.is_some(), rounded) {
                _ if backend.is_bf16() => 0.05,
                (true, true) => 0.05,
                // Only attention can be in integers.
                (true, false) => 2e-3,
                (false, _) => 2e-5,
            };
            let error = worst_error(&rows(&found, WIDTH), &expected);
            assert!(error < tolerance, "{backend:?}, {tokens} tokens: {error}");
        }
    }
}

#[test]
fn integers_round_the_first_layer_finely() {
    let mut noise = Noise(4);
    let transformer = noise.transformer(40, true);
    let pixels = noise.take(40 * PIXELS, 2.0);
    let expected = &expected(&transformer, &pixels)[..40].to_vec();
    for (backend, integers) in variants().filter(|(backend, _)| !backend.is_bf16()) {
        let found = backend
            .kernels()
            .encode(&transformer, integers.as_ref(), &pixels, &[1], 1);
        let error = worst_error(&rows(&found[0], WIDTH), expected);
        // One byte gives about 0.01.
        assert!(error < 3e-3, "{backend:?}: {error}");
    }
}

#[test]
fn neither_threads_nor_other_depths_change_a_bit() {
    let mut noise = Noise(2);
    let transformer = noise.transformer(70, true);
    let pixels = noise.take(70 * PIXELS, 2.0);
    for (backend, integers) in variants() {
        let encode = |threads, depths: &[usize]| {
            let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build();
            let run = || {
                backend
                    .kernels()
                    .encode(&transformer, integers.as_ref(), &pixels, depths, threads)
            };
            pool.unwrap().install(run)
        };
        let both = encode(1, &[2, 1]);
        for threads in [3, 5] {
            assert!(encode(threads, &[1]) == both[1..], "{backend:?}");
        }
    }
}

#[test]
fn rounding_keeps_the_small_weights_beside_a_large_one() {
    let mut weights = Noise(3).take(64 * WIDTH, 1.0);
    weights
        .iter_mut()
        .step_by(WIDTH)
        .for_each(|weight| *weight = 100.0);
    let rounded = Linear::rounded(weights.clone(), vec![0.0; 64]).to_f32();
    // Without the Hadamard matrix, a step would be 0.8 and the error 0.025.
    assert!(worst_error(&rows(&rounded, WIDTH), &rows(&weights, WIDTH)) < 0.006);
}
