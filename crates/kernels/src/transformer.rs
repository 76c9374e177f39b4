//! The weights of a vision transformer, which runs forward only.

use std::ops::{Add, Sub};

use rayon::prelude::*;

/// The channels of one attention head.
pub const HEAD_WIDTH: usize = 64;
/// The side of the Hadamard matrix in [`Weights::Rounded`].
pub const HADAMARD_SIDE: usize = 64;

/// A pre-norm transformer over a class token and the patches of an image.
pub struct Transformer {
    /// From a token's pixels to its channels. The class token's pixels are zeros.
    pub embedding: Linear,
    /// Tokens × channels, added to the embedding.
    pub positions: Vec<f32>,
    pub layers: Vec<Layer>,
    /// Applied to the tokens that are handed out, at any depth.
    pub norm: LayerNorm,
}

/// `x += projection(attention(query_key_value(attention_norm(x))))`, and then
/// `x += contraction(gelu(expansion(mlp_norm(x))))`.
pub struct Layer {
    pub attention_norm: LayerNorm,
    /// The queries come out already divided by the root of [`HEAD_WIDTH`].
    pub query_key_value: Linear,
    pub projection: Linear,
    pub mlp_norm: LayerNorm,
    pub expansion: Linear,
    pub contraction: Linear,
}

pub struct LayerNorm {
    pub gain: Vec<f32>,
    pub bias: Vec<f32>,
}

impl LayerNorm {
    /// DINOv2's.
    pub const EPSILON: f32 = 1e-6;
}

/// A matrix of outputs × inputs.
pub enum Weights {
    Exact(Vec<f32>),
    /// Each run of 64 weights in a row is `scale · H · values`, where H is the Hadamard matrix of
    /// [`hadamard`].
    ///
    /// A few channels of a token are far larger than the rest, and would use up its eight bits. The
    /// kernels multiply the token by H instead of the weights, which spreads those channels out.
    Rounded {
        values: Vec<i8>,
        scales: Vec<f32>,
    },
}

pub struct Linear {
    weights: Weights,
    bias: Vec<f32>,
    /// Of each row of rounded values. It meets the offset of a rounded token.
    pub(crate) row_sums: Vec<f32>,
}

impl Linear {
    /// With more, the integer sums could overflow.
    pub const MAX_INPUTS: usize = 8192;

    /// The outputs, and the inputs of rounded weights, are multiples of 64.
    pub fn new(weights: Weights, bias: Vec<f32>) -> Self {
        let row_sums = match &weights {
            Weights::Exact(_) => vec![0.0; bias.len()],
            Weights::Rounded { values, .. } => {
                let sum = |row: &[i8]| {
                    row.iter()
                        .fold(0, |sum: i32, &value| sum.wrapping_add(value.into()))
                };
                let rows = values.chunks(values.len() / bias.len());
                rows.map(|row| sum(row) as f32).collect()
            }
        };
        Self {
            weights,
            bias,
            row_sums,
        }
    }

    /// Rounds outputs × inputs `weights` to eight bits. Every CPU gives the same values.
    pub fn rounded(mut weights: Vec<f32>, bias: Vec<f32>) -> Self {
        let inputs = weights.len() / bias.len();
        let mut values = vec![0; weights.len()];
        let rows = weights.par_chunks_mut(inputs);
        let rows = rows.zip(values.par_chunks_mut(inputs));
        let scales = rows.map(|(row, out)| round_row(row, out)).collect();
        Self::new(Weights::Rounded { values, scales }, bias)
    }

    pub fn weights(&self) -> &Weights {
        &self.weights
    }

    pub fn bias(&self) -> &[f32] {
        &self.bias
    }

    pub fn outputs(&self) -> usize {
        self.bias.len()
    }

    pub fn inputs(&self) -> usize {
        let count = match &self.weights {
            Weights::Exact(values) => values.len(),
            Weights::Rounded { values, .. } => values.len(),
        };
        count / self.outputs()
    }

    /// The matrix that the weights stand for.
    pub fn to_f32(&self) -> Vec<f32> {
        match &self.weights {
            Weights::Exact(values) => values.clone(),
            Weights::Rounded { values, scales } => {
                let mut matrix = Vec::with_capacity(values.len());
                for (row, scale) in values.chunks(self.inputs()).zip(scales) {
                    matrix.extend(row.iter().map(|&value| scale * f32::from(value)));
                }
                matrix.as_chunks_mut().0.iter_mut().for_each(hadamard);
                matrix
            }
        }
    }
}

impl Transformer {
    /// The channels of a token.
    pub fn width(&self) -> usize {
        self.embedding.outputs()
    }

    /// Those of one image.
    pub fn tokens(&self) -> usize {
        self.positions.len() / self.width()
    }
}

/// Returns the row's scale.
fn round_row(row: &mut [f32], out: &mut [i8]) -> f32 {
    row.as_chunks_mut().0.iter_mut().for_each(hadamard);
    // The bits of magnitudes are ordered as the magnitudes are, and their maximum is vectorised.
    let largest = row.iter().map(|value| value.abs().to_bits()).max();
    let step = (f32::from_bits(largest.unwrap_or(0)) / 127.0).max(f32::MIN_POSITIVE);
    for (out, value) in out.iter_mut().zip(row) {
        // The sum is rounded to an integer, which is left in its lowest bits.
        *out = (*value / step + (3 << 22) as f32).to_bits() as i8;
    }
    // H · H is 64 times the identity.
    step / HADAMARD_SIDE as f32
}

/// Multiplies by Sylvester's Hadamard matrix. Its entry (i, j) is −1 if `i & j` has an odd number
/// of bits set, and otherwise 1.
pub fn hadamard(values: &mut [f32; HADAMARD_SIDE]) {
    butterflies(values);
}

/// The fast Walsh-Hadamard transform.
#[inline(always)]
pub(crate) fn butterflies<T, const N: usize>(values: &mut [T; N])
where
    T: Copy + Add<Output = T> + Sub<Output = T>,
{
    for _ in 0..N.ilog2() {
        let before = *values;
        for pair in 0..N / 2 {
            values[pair] = before[2 * pair] + before[2 * pair + 1];
            values[N / 2 + pair] = before[2 * pair] - before[2 * pair + 1];
        }
    }
}
